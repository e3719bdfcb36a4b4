//! Computers, networks and sample files for the tests.

mod computer;
mod files;
#[cfg(target_os = "linux")]
pub mod linux;

use std::time::{Duration, Instant};

pub use computer::{Computer, mesh};
use covey_mock_engine::MockEngine;
pub use files::{SAMPLE, converted, python, stand_in_image_model, whisper_tiny};
use serde_json::Value;

/// Generous, because it only bounds how long a broken test hangs.
const PATIENCE: Duration = Duration::from_secs(90);

/// Waits for `test` to give something.
#[track_caller]
pub fn eventually<T>(what: &str, mut test: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(found) = test() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(30));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut test: impl FnMut() -> bool) {
    eventually(what, || test().then_some(()));
}

#[track_caller]
pub fn assert_says(text: impl AsRef<str>, expected: &str) {
    assert!(text.as_ref().contains(expected), "{expected:?} is not in:\n{}", text.as_ref());
}

#[track_caller]
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text"))
}

#[track_caller]
pub fn items(value: &Value) -> &[Value] {
    value.as_array().unwrap_or_else(|| panic!("{value} is not a list"))
}

/// Each attempt at a job's first piece, as "computer state".
pub fn attempts(job: &Value) -> Vec<String> {
    let describe =
        |attempt: &Value| format!("{} {}", text(&attempt["node"]), text(&attempt["state"]));
    items(&job["pieces"][0]["attempts"]).iter().map(describe).collect()
}

/// Gives `computer` a mock image engine with the model "paint", and waits until `asker` knows.
pub fn painter(computer: &Computer, asker: &Computer, delay_s: f64) -> MockEngine {
    let mock = MockEngine::start(&["paint"]);
    mock.set_delay(Duration::from_secs_f64(delay_s));
    computer.ok(&["engines", "add", &mock.url(), "--kind", "image"]);
    asker.wait_for_model("paint", &computer.name);
    mock
}
