//! Models and recordings.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

/// "This recording was made on the laptop, which has no models. The studio listened to it, and
/// wrote down every word."
pub const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/assets/sample.flac");

pub fn whisper_tiny() -> PathBuf {
    installed("whisper-tiny")
}

/// A tiny Stable Diffusion folder with random weights.
pub fn stand_in_image_model() -> &'static Path {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("stand-in-image-model");
        python("reference/stand_in.py", folder.to_str().unwrap());
        folder
    });
    &FOLDER
}

/// The sample recording, played `times` times, in the format that the name of `path` asks for.
pub fn converted(path: PathBuf, times: u32, options: &[&str]) -> String {
    let mut ffmpeg = Command::new("ffmpeg");
    ffmpeg.args(["-v", "error", "-stream_loop", &(times - 1).to_string(), "-i", SAMPLE]);
    succeed(ffmpeg.args(options).arg(&path));
    path.into_os_string().into_string().unwrap()
}

/// Runs a script in `tests`, which must succeed.
pub fn python(script: &str, argument: &str) {
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests").join(script);
    succeed(Command::new(installed("venv/bin/python")).arg(script).arg(argument));
}

fn installed(name: &str) -> PathBuf {
    let usual = || std::env::home_dir().unwrap().join(".cache/covey-tests");
    let path = std::env::var_os("COVEY_TEST_CACHE").map_or_else(usual, PathBuf::from).join(name);
    assert!(path.exists(), "{} is missing; run `ops/test install`", path.display());
    path
}

#[track_caller]
pub(super) fn succeed(command: &mut Command) {
    let output = command.stdin(std::process::Stdio::null()).output();
    let output = output.unwrap_or_else(|e| panic!("{command:?}: {e}; run `ops/test install`"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
}
