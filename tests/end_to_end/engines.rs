//! Attached engines, and placement among computers of different speeds.

use std::time::Duration;

use covey_mock_engine::MockEngine;
use serde_json::json;

use crate::harness::*;

#[test]
fn an_attached_server_runs_each_kind_for_the_mesh() {
    let [studio, laptop] = mesh(["studio", "laptop"]);
    let mock = MockEngine::start(&["any"]);
    mock.require_key("sesame");
    let add = ["engines", "add", &mock.url(), "--kind"];
    assert_says(studio.fails(&[&add[..], &["image"]].concat()), "key");
    std::fs::write(studio.path("key.txt"), "sesame\r\n").unwrap();
    for kind in [&["image"][..], &["speak"], &["transcribe", "--as", "whisper-base"]] {
        studio.ok(&[&add, kind, &["--key-file", "key.txt"]].concat());
    }
    laptop.wait_for_model("whisper-base", "studio");
    assert!(!studio.ok(&["engines", "list", "--json"]).stdout.contains("sesame"));

    laptop.ok(&["image", "a fox", "--seed", "5", "-o", "fox.png"]);
    laptop.ok(&["speak", "Good morning.", "-o", "hello.wav"]);
    let job = laptop.json(&["transcribe", SAMPLE, "--model", "whisper-base"]);
    assert!(!text(&job["text"]).is_empty());
    assert!(covey_media::picture::dimensions(&laptop.path("fox.png")).is_ok());
    assert!(covey_media::audio::probe(&laptop.path("hello.wav")).is_ok());
    let [image, speech, transcript] = &mock.requests()[..] else { panic!("three jobs were sent") };
    assert_eq!((&*image.prompt, image.seed, &*speech.prompt), ("a fox", Some(5), "Good morning."));
    assert_eq!(transcript.input_bytes as u64, std::fs::metadata(SAMPLE).unwrap().len());

    studio.ok(&["engines", "remove", &mock.url()]);
    assert_eq!(studio.json(&["engines"]), json!([]));
}

#[test]
fn a_server_gets_one_job_at_a_time_unless_configured() {
    let computer = Computer::start("studio");
    let mock = painter(&computer, &computer, 0.3);
    computer.ok(&["image", "x", "--count", "3"]);
    assert_eq!(mock.most_at_once(), 1);

    computer.ok(&["engines", "add", &mock.url(), "--kind", "image", "--slots", "2"]);
    mock.set_delay(Duration::from_secs(600));
    computer.detach(&["image", "x", "--count", "4"]);
    wait_until("two run at once", || mock.in_flight() == 2);
    assert_eq!(mock.most_at_once(), 2);
}

#[test]
fn a_job_waits_for_a_server_that_is_down() {
    let [studio, laptop] = mesh(["studio", "laptop"]);
    let mock = painter(&studio, &laptop, 0.0);
    mock.set_down(true);
    wait_until("it is found out", || {
        laptop.advert_of("studio")["models"][0]["trouble"].is_string()
    });
    let id = laptop.detach(&["image", "x"]);
    assert_says(text(&laptop.json(&["jobs", "show", &id])["waiting"]), "studio cannot run paint");
    mock.set_down(false);
    assert_eq!(attempts(&laptop.finished(&id)), ["studio done"]);
}

#[test]
fn speeds_are_learned_and_the_quicker_computer_is_chosen() {
    let [laptop, quick, slow] = mesh(["laptop", "quick", "slow"]);
    let _mocks = (painter(&quick, &laptop, 0.4), painter(&slow, &laptop, 3.0));
    let ran_on = || text(&laptop.json(&["image", "x"])["ran_on"][0]).to_owned();
    let mut tried = [ran_on(), ran_on()];
    tried.sort();
    assert_eq!(tried, ["quick", "slow"], "each is tried once");
    assert_eq!(ran_on(), "quick");

    let preview = laptop.ok(&["image", "x", "--dry-run"]).stdout;
    assert_says(&preview, "→ quick");
    assert_says(&preview, "because it is slower");
    assert_eq!(items(&laptop.json(&["jobs"])).len(), 3, "a dry run is no job");
    assert_eq!(laptop.json(&["image", "x", "--on", "slow"])["ran_on"], json!(["slow"]));
}

#[test]
fn a_batch_spreads_and_a_stuck_computer_does_not_hold_up_its_end() {
    let [laptop, first, second] = mesh(["laptop", "first", "second"]);
    let mocks = (painter(&first, &laptop, 0.3), painter(&second, &laptop, 0.3));
    let job = laptop.json(&["image", "x", "--count", "8", "--seed", "100", "-o", "a.png"]);
    assert_eq!((items(&job["ran_on"]).len(), items(&job["outputs"]).len()), (2, 8));
    assert!(laptop.path("a-8.png").exists());
    let seeds = [mocks.0.requests(), mocks.1.requests()].concat().into_iter().flat_map(|r| r.seed);
    assert!(seeds.collect::<std::collections::BTreeSet<_>>().into_iter().eq(100..108));

    mocks.1.set_delay(Duration::from_secs(600));
    let job = laptop.finished(&laptop.detach(&["image", "x", "--count", "8"]));
    assert_eq!(job["ran_on"], json!(["first"]));
    second.wait_until_clean();
}
