//! The owner of a computer comes first.

use std::time::Duration;

use serde_json::json;

use crate::harness::*;

#[test]
fn a_paused_computer_hands_back_what_others_can_run_and_keeps_the_rest() {
    let [laptop, mut studio, spare] = mesh(["laptop", "studio", "spare"]);
    let mock = painter(&studio, &laptop, 600.0);
    let movable = laptop.detach(&["image", "movable"]);
    let pinned = laptop.detach(&["image", "pinned", "--on", "studio"]);
    wait_until("the first runs", || mock.in_flight() == 1);

    laptop.ok(&["pause", "--on", "studio"]);
    wait_until("it is stopped", || mock.in_flight() == 0);
    let _spare = painter(&spare, &laptop, 0.0);
    assert_eq!(laptop.finished(&movable)["ran_on"], json!(["spare"]));

    studio.down();
    studio.up();
    let says_paused = |job: &serde_json::Value| job["waiting"].to_string().contains("covey resume");
    laptop.wait_for_job(&pinned, "it says why it waits", says_paused);
    mock.set_delay(Duration::ZERO);
    studio.ok(&["resume"]);
    assert_eq!(attempts(&laptop.finished(&pinned)), ["studio done"]);
}

#[cfg(target_os = "linux")]
#[test]
fn pausing_frees_the_memory() {
    let computer = Computer::start("studio");
    computer.add_model(&whisper_tiny(), "whisper-tiny");
    computer.ok(&["transcribe", SAMPLE]);
    assert_eq!(linux::workers(&computer).len(), 1);
    computer.ok(&["pause"]);
    wait_until("the worker is gone", || linux::workers(&computer).is_empty());
}

#[test]
fn a_computer_chooses_which_kinds_it_takes() {
    let [laptop, mut nas] = mesh(["laptop", "nas"]);
    let _mock = painter(&nas, &laptop, 0.0);
    nas.ok(&["takes", "none"]);
    wait_until("the laptop knows", || laptop.advert_of("nas")["takes"] == json!([]));
    assert_says(laptop.fails(&["image", "x"]), "nas does not take image jobs");

    nas.ok(&["takes", "image,speak"]);
    nas.down();
    nas.up();
    laptop.wait_for_peers(1);
    assert_eq!(nas.json(&["takes"]), json!(["image", "speak"]));
    laptop.ok(&["image", "x"]);
}

#[test]
fn work_can_be_kept_on_this_computer() {
    let [mut laptop, studio] = mesh(["laptop", "studio"]);
    let mock = painter(&studio, &laptop, 0.0);
    laptop.down();
    laptop.configure("keep_work_here = true");
    laptop.up();
    assert_says(laptop.fails(&["image", "x"]), "laptop does not have paint");
    assert!(mock.requests().is_empty());
    laptop.ok(&["image", "x", "--on", "studio"]);
}
