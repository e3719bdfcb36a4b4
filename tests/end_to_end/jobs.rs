//! Jobs on the built-in engines.

use serde_json::json;

use crate::harness::*;

fn studio_with_whisper() -> [Computer; 2] {
    let [studio, laptop] = mesh(["studio", "laptop"]);
    studio.add_model(&whisper_tiny(), "whisper-tiny");
    laptop.wait_for_model("whisper-tiny", "studio");
    [studio, laptop]
}

#[test]
fn when_nobody_can_run_a_job_each_computer_gets_its_fix() {
    let [mut studio, laptop] = mesh(["studio", "laptop"]);
    let refused = laptop.run(&["transcribe", SAMPLE, "--model", "whisper-base", "--json"]);
    assert!(!refused.success);
    assert_says(refused.stdout, r#""state": "failed""#);
    let fix = "does not have whisper-base. Run `covey models pull whisper-base`";
    assert_says(&refused.stderr, &format!("laptop {fix} here."));
    assert_says(&refused.stderr, &format!("studio {fix} there."));
    assert_says(laptop.fails(&["image", "a cat"]), "Run `covey models pull ");
    assert_says(laptop.fails(&["image", "a cat", "--model", "whisper-base"]), "transcribe jobs");
    assert_says(laptop.fails(&["transcribe", SAMPLE, "--on", "attic"]), "laptop, studio");

    studio.add_model(&whisper_tiny(), "whisper-tiny");
    laptop.wait_for_model("whisper-tiny", "studio");
    studio.down();
    wait_until("the studio is missed", || laptop.peers() == ["studio (offline)"]);
    assert_says(laptop.fails(&["transcribe", SAMPLE]), "studio is offline");
}

#[test]
fn bad_recordings_get_clear_errors_and_the_nodes_carry_on() {
    let [_studio, laptop] = studio_with_whisper();
    std::fs::write(laptop.path("empty.wav"), "").unwrap();
    std::fs::write(laptop.path("notes.mp3"), "Buy milk.\n".repeat(500)).unwrap();
    assert_says(laptop.fails(&["transcribe", "empty.wav"]), "empty.wav: The file is empty");
    assert_says(
        laptop.fails(&["transcribe", SAMPLE, "notes.mp3"]),
        "notes.mp3: The file is not audio",
    );
    assert_says(laptop.fails(&["transcribe", "missing.wav"]), "missing.wav");
    assert_says(laptop.fails(&["transcribe", SAMPLE, "--language", "klingon"]), "klingon");
    assert_eq!(attempts(&laptop.json(&["jobs"])[0]), ["studio failed"], "it is not retried");

    let whole = std::fs::read(converted(laptop.path("whole.wav"), 4, &[])).unwrap();
    std::fs::write(laptop.path("cut.wav"), &whole[..whole.len() / 4]).unwrap();
    let cut = laptop.ok(&["transcribe", "cut.wav"]);
    assert_says(cut.stdout, "made on the laptop");
    assert_says(cut.stderr, "cut short: only the first");

    let job = laptop.json(&["transcribe", SAMPLE]);
    assert_eq!((&job["notes"], &job["pieces"][0]["language"]), (&json!([]), &json!("en")));
}

#[test]
fn many_files_are_one_job_with_a_transcript_for_each() {
    let [_studio, laptop] = studio_with_whisper();
    let first = converted(laptop.path("für \"Jo\" 1.mp3"), 1, &[]);
    let second = converted(laptop.path("call.wav"), 1, &["-ar", "8000"]);
    let printed = laptop.ok(&["transcribe", &first, &second, "--timestamps"]).stdout;
    let (first, second) = printed.split_once("call.wav:\n[0:00:00").expect(&printed);
    assert_says(first, "für \"Jo\" 1.mp3:\n");
    assert!(first.contains("laptop") && second.contains("laptop"), "{printed}");
}

#[test]
fn a_running_job_shows_progress_and_is_cancelled_across_the_mesh() {
    let [studio, laptop] = studio_with_whisper();
    let id = laptop.detach(&["transcribe", &converted(laptop.path("long.wav"), 200, &[])]);
    laptop
        .wait_for_job(&id, "it gets going", |job| job["progress"]["fraction"].as_f64() > Some(0.0));
    assert_eq!(laptop.advert_of("studio")["queue"][0]["job"], id.as_str());

    assert_eq!(laptop.json(&["jobs", "cancel", &id[..8]])["state"], "cancelled");
    studio.wait_until_clean();
    assert_says(laptop.fails(&["jobs", "wait", &id]), "cancelled");
    assert!(!laptop.home().join("jobs").join(&id).exists(), "the asker's copy is deleted too");
    laptop.ok(&["transcribe", SAMPLE]);
}

#[test]
fn a_short_job_runs_between_two_steps_of_a_long_one() {
    let [_studio, laptop] = studio_with_whisper();
    laptop.ok(&["transcribe", &converted(laptop.path("medium.wav"), 8, &[])]);
    let long = laptop.detach(&["transcribe", &converted(laptop.path("long.wav"), 1000, &[])]);
    let fraction = |job: &serde_json::Value| job["progress"]["fraction"].as_f64();
    laptop.wait_for_job(&long, "it gets going", |job| fraction(job) > Some(0.0));

    assert_says(laptop.ok(&["transcribe", SAMPLE]).stdout, "made on the laptop");
    let paused_at = laptop.json(&["jobs", "show", &long]);
    assert_eq!(attempts(&paused_at), ["studio running"]);
    laptop.wait_for_job(&long, "it goes on", |job| fraction(job) > fraction(&paused_at));
}

#[cfg(target_os = "linux")]
#[test]
fn a_model_stays_warm_between_jobs_and_is_unloaded_when_idle() {
    let mut computer = Computer::start("studio");
    computer.add_model(&whisper_tiny(), "whisper-tiny");
    let load_s = |job: serde_json::Value| job["candidates"][0]["estimate"]["load_s"].as_f64();
    assert!(load_s(computer.json(&["transcribe", SAMPLE])) > Some(0.0));
    let worker = linux::workers(&computer);
    assert_eq!(load_s(computer.json(&["transcribe", SAMPLE])), Some(0.0));
    assert_eq!(linux::workers(&computer), worker);

    computer.down();
    computer.configure("unload_after_s = 1");
    computer.up();
    let job = computer.json(&["transcribe", SAMPLE]);
    assert_eq!(job["candidates"][0]["samples"], 2, "what was learned is kept");
    wait_until("the worker is stopped", || linux::workers(&computer).is_empty());
}

#[test]
fn a_seed_gives_the_same_picture_on_any_computer() {
    let [studio, laptop] = mesh(["studio", "laptop"]);
    for computer in [&studio, &laptop] {
        computer.add_model(stand_in_image_model(), "stand-in");
    }
    laptop.wait_for_model("stand-in", "studio");
    let image =
        |more: &[&str]| laptop.json(&[&["image", "a fox", "--size", "100x64"], more].concat());
    let batch = image(&["-o", "fox.png", "--seed", "7", "--count", "2", "--on", "studio"]);
    assert_eq!(batch["notes"], json!(["The size was rounded to 104x64."]));
    assert_eq!(image(&["-o", "here.png", "--seed", "8", "--here"])["ran_on"], json!(["laptop"]));
    image(&["-o", "edit.png", "--seed", "8", "--from", "fox-1.png", "--on", "studio"]);

    let read = |name| std::fs::read(laptop.path(name)).unwrap();
    assert!(read("fox-2.png") == read("here.png"));
    assert!(read("fox-1.png") != read("fox-2.png") && read("edit.png") != read("here.png"));
}

#[test]
fn mistakes_in_a_request_are_caught_before_any_work() {
    let computer = Computer::start("laptop");
    std::fs::write(computer.path("notes.txt"), "not a picture").unwrap();
    for (args, expected) in [
        (&["image", "x", "-o", "a.jpg"][..], ".png"),
        (&["image", "x", "-o", "nowhere/a.png"], "nowhere"),
        (&["image", "x", "--size", "9000x9000"], "64 to 2048"),
        (&["image", "x", "--steps", "0"], "1 to 150"),
        (&["image", "x", "--count", "100000"], "1 to 500"),
        (&["image", "x", "--from", "notes.txt"], "notes.txt"),
        (&["image", " "], "prompt"),
        (&["speak", "x", "-o", "a.doc"], "wav, mp3"),
        (&["jobs", "show", "../status"], "No job"),
    ] {
        assert_says(computer.fails(args), expected);
    }
    assert_eq!(computer.json(&["jobs"]), json!([]));
}
