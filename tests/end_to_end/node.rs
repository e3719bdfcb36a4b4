//! Starting and stopping, and installing models.

use crate::harness::*;

#[test]
fn a_command_starts_a_node_but_status_does_not() {
    let computer = Computer::stopped("any", Vec::new());
    assert_says(computer.fails(&["status", "--json"]), "covey up");

    let first = computer.ok(&["--json", "peers"]);
    assert_eq!(first.stdout.trim(), "[]");
    assert_says(first.stderr, "in the background");
    assert!(computer.status("listen").starts_with("127.0.0.1:"));

    computer.ok(&["down"]);
    computer.fails(&["status"]);
}

#[test]
fn a_data_folder_has_one_node() {
    let computer = Computer::start("only");
    assert_says(computer.fails(&["up"]), "already running");
    assert_eq!(computer.status("name"), "only");
}

#[test]
fn a_node_that_cannot_start_says_why() {
    let (running, second) = (Computer::start("first"), Computer::stopped("second", Vec::new()));
    assert_says(second.fails(&["up", "--http", &running.status("http")]), "--http");
    assert_says(second.fails(&["up", "--listen", &running.status("listen")]), "--listen");
    second.configure("mdns = maybe");
    assert_says(second.fails(&["peers"]), "config.toml");
}

#[cfg(target_os = "linux")]
#[test]
fn a_signal_stops_the_node_and_its_workers_cleanly() {
    let mut computer = Computer::start("studio");
    computer.add_model(&whisper_tiny(), "whisper-tiny");
    computer.ok(&["transcribe", SAMPLE]);
    assert_eq!(linux::workers(&computer).len(), 1);

    linux::signal(computer.pid(), "TERM");
    assert!(computer.wait_for_exit());
    assert!(linux::workers(&computer).is_empty());
}

#[test]
fn a_download_asks_first_and_is_then_offered_to_the_mesh() {
    let [studio, laptop] = mesh(["studio", "laptop"]);
    assert_says(studio.fails(&["models", "pull", "whisper-tiny"]), "154 MB");
    assert_says(studio.fails(&["models", "pull", "whisper-huge", "--yes"]), "whisper-small");

    let pulled = studio.json(&["models", "pull", "whisper-tiny", "--yes"]);
    assert_eq!(pulled["installed_on"][0], "studio");
    laptop.wait_for_model("whisper-tiny", "studio");
    assert_says(laptop.ok(&["transcribe", SAMPLE]).stdout, "made on the laptop");

    studio.ok(&["models", "remove", "whisper-tiny"]);
    wait_until("it is withdrawn", || items(&laptop.advert_of("studio")["models"]).is_empty());
}
