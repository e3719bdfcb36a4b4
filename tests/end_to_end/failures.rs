//! Jobs outlive the failure of either computer, the worker, the network and the disk.

use std::time::Duration;

use covey_mock_engine::Fault;
use serde_json::{Value, json};

use crate::harness::linux::{Lan, computer_with_disk, signal, workers};
use crate::harness::*;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Victim {
    Asker,
    Runner,
    Worker,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Stage {
    Sending,
    Queued,
    Loading,
    Running,
    Uncollected,
}

fn is_running(job: &Value) -> bool {
    job["progress"]["fraction"].as_f64() > Some(0.0)
}

/// Holds a real Whisper job at `stage` by stopping a process, and kills `victim` there.
fn kill_at(laptop: &mut Computer, studio: &mut Computer, victim: Victim, stage: Stage) {
    let recording = laptop.path("recording.wav").display().to_string();
    let submit = || laptop.detach(&["transcribe", &recording]);
    let worker = || eventually("a worker starts", || workers(studio).pop());
    let id = match stage {
        Stage::Sending => {
            signal(studio.pid(), "STOP");
            submit()
        }
        Stage::Queued => {
            let (_ahead, stopped) = (laptop.detach(&["transcribe", SAMPLE]), worker());
            signal(stopped, "STOP");
            let id = submit();
            let is_it = |queued: &Value| queued["job"] == id.as_str();
            wait_until("it is queued", || {
                items(&laptop.advert_of("studio")["queue"]).iter().any(is_it)
            });
            signal(stopped, "CONT");
            id
        }
        Stage::Loading => (submit(), worker()).0,
        Stage::Running | Stage::Uncollected => {
            let id = submit();
            laptop.wait_for_job(&id, "it runs", is_running);
            id
        }
    };
    if stage == Stage::Uncollected {
        signal(laptop.pid(), "STOP");
        let overview = || studio.json(&["transcribe", &recording, "--dry-run"]);
        wait_until("it has finished", || overview()["candidates"][0]["estimate"]["wait_s"] == 0.0);
    }

    match victim {
        Victim::Asker => laptop.kill(),
        Victim::Runner => {
            studio.kill();
            wait_until("no worker is orphaned", || workers(studio).is_empty());
            studio.up();
        }
        Victim::Worker => signal(worker(), "KILL"),
    }
    match victim {
        Victim::Asker => laptop.up(),
        _ => signal(laptop.pid(), "CONT"),
    }
    signal(studio.pid(), "CONT");

    let job = laptop.finished(&id);
    assert_eq!(job["state"], "done", "{victim:?} killed while {stage:?}: {job}");
    assert_says(text(&job["text"]), "made on the laptop");
    assert_eq!(attempts(&job).iter().filter(|attempt| attempt.ends_with("done")).count(), 1);
    studio.wait_until_clean();
}

fn kill_at_each(victim: Victim, stages: &[Stage]) {
    let [mut laptop, mut studio] = mesh(["laptop", "studio"]);
    studio.add_model(&whisper_tiny(), "whisper-tiny");
    laptop.wait_for_model("whisper-tiny", "studio");
    converted(laptop.path("recording.wav"), 30, &[]);
    for &stage in stages {
        // Every job starts cold.
        studio.ok(&["pause"]);
        wait_until("the worker is gone", || workers(&studio).is_empty());
        studio.ok(&["resume"]);
        laptop.wait_for_peers(1);
        wait_until("it is ready", || laptop.advert_of("studio")["standing"] == "ready");
        kill_at(&mut laptop, &mut studio, victim, stage);
    }
}

const EVERY_STAGE: [Stage; 5] =
    [Stage::Sending, Stage::Queued, Stage::Loading, Stage::Running, Stage::Uncollected];

#[test]
fn killing_the_asker_at_any_stage_loses_nothing() {
    kill_at_each(Victim::Asker, &EVERY_STAGE);
}

#[test]
fn killing_the_runner_at_any_stage_loses_nothing() {
    kill_at_each(Victim::Runner, &EVERY_STAGE);
}

#[test]
fn killing_the_worker_at_any_stage_loses_nothing() {
    // While a job is being sent it has no worker yet.
    kill_at_each(Victim::Worker, &EVERY_STAGE[1..]);
}

#[test]
fn a_job_that_keeps_crashing_workers_stops_after_three_attempts() {
    let computer = Computer::start("studio");
    computer.add_model(&whisper_tiny(), "whisper-tiny");
    let id = computer.detach(&["transcribe", &converted(computer.path("long.wav"), 100, &[])]);
    for _ in 0..3 {
        let worker = eventually("a worker starts", || workers(&computer).pop());
        signal(worker, "KILL");
        wait_until("it is gone", || !workers(&computer).contains(&worker));
    }
    let job = computer.finished(&id);
    assert_eq!(attempts(&job), ["studio failed"; 3]);
    assert_says(text(&job["error"]), "worker died");
    computer.ok(&["transcribe", SAMPLE]);
}

#[test]
fn a_worker_that_ignores_a_cancel_is_killed() {
    let computer = Computer::start("studio");
    computer.add_model(&whisper_tiny(), "whisper-tiny");
    let id = computer.detach(&["transcribe", &converted(computer.path("long.wav"), 100, &[])]);
    computer.wait_for_job(&id, "it runs", is_running);
    signal(workers(&computer)[0], "STOP");
    computer.ok(&["jobs", "cancel", &id]);
    computer.wait_until_clean();
    assert!(workers(&computer).is_empty());
}

#[test]
fn a_job_moves_with_its_seed_when_its_runner_dies_or_fails() {
    let [laptop, mut first, second, third] = mesh(["laptop", "first", "second", "third"]);
    let dying = painter(&first, &laptop, 600.0);
    let id = laptop.detach(&["image", "x"]);
    wait_until("it runs", || dying.in_flight() == 1);
    first.kill();
    let says_offline = |job: &Value| job["waiting"].to_string().contains("first is offline");
    laptop.wait_for_job(&id, "it says that it waits for the only computer", says_offline);

    let failing = covey_mock_engine::MockEngine::start(&["paint"]);
    third.ok(&["pause"]);
    let sound = painter(&third, &laptop, 0.0);
    failing.set_delay(Duration::from_secs(4));
    failing.fail_next(Fault::Status(500));
    second.ok(&["engines", "add", &failing.url(), "--kind", "image"]);
    wait_until("it has moved", || failing.requests().len() == 1);
    second.ok(&["takes", "none"]);
    third.ok(&["resume"]);

    let job = laptop.finished(&id);
    assert_eq!(attempts(&job), ["first moved", "second failed", "third done"]);
    let seeds = [&dying, &failing, &sound].map(|mock| mock.requests()[0].seed);
    assert_eq!(seeds, [job["pieces"][0]["seed"].as_u64(); 3]);

    // The dead runner comes back with the job, and is told to drop it.
    first.up();
    first.wait_until_clean();
}

#[test]
fn a_killed_asker_collects_its_results_when_it_returns() {
    let [mut laptop, studio] = mesh(["laptop", "studio"]);
    let mock = painter(&studio, &laptop, 2.0);
    let id = laptop.detach(&["image", "x", "--count", "3", "-o", "a.png"]);
    let handed_over = || items(&laptop.advert_of("studio")["queue"]).len() + mock.requests().len();
    wait_until("all are handed over", || handed_over() > 3);
    laptop.kill();
    wait_until("all are made", || mock.requests().len() == 3 && mock.in_flight() == 0);

    laptop.up();
    assert_eq!(laptop.finished(&id)["state"], "done");
    assert!(laptop.path("a-3.png").exists());
    assert_eq!(mock.requests().len(), 3, "nothing is made twice");
    studio.wait_until_clean();
}

#[test]
fn a_network_drop_loses_no_progress() {
    let mut lan = Lan::new();
    let (studio, laptop) = (lan.computer("studio"), lan.computer("laptop"));
    laptop.ok(&["join", &studio.code()]);
    studio.add_model(&whisper_tiny(), "whisper-tiny");
    laptop.wait_for_model("whisper-tiny", "studio");
    let id = laptop.detach(&["transcribe", &converted(laptop.path("long.wav"), 30, &[])]);
    laptop.wait_for_job(&id, "it runs", is_running);

    lan.set_plugged_in(&studio, false);
    wait_until("the studio is missed", || laptop.peers() == ["studio (offline)"]);
    lan.set_plugged_in(&studio, true);
    assert_eq!(attempts(&laptop.finished(&id)), ["studio done"]);
}

#[test]
fn a_full_disk_fails_the_job_clearly() {
    let laptop = Computer::start("laptop");
    let (disk, studio) = computer_with_disk("studio", 80);
    laptop.join(&studio);
    studio.add_model(&whisper_tiny(), "whisper-tiny");
    laptop.wait_for_model("whisper-tiny", "studio");

    let huge = converted(laptop.path("huge.wav"), 40, &["-ar", "192000", "-ac", "2"]);
    for asker in [&laptop, &studio] {
        let message = asker.fails(&["transcribe", &huge]);
        assert!(message.contains("No space left") || message.contains("disk is full"), "{message}");
    }

    let filler = studio.home().join("filler").display().to_string();
    disk.shell(&format!("cat /dev/zero > '{filler}' || true"));
    wait_until("it stops taking work", || laptop.advert_of("studio")["standing"] == "disk_full");
    assert_says(laptop.fails(&["transcribe", SAMPLE]), "studio's disk is full");

    disk.shell(&format!("rm '{filler}'"));
    wait_until("it takes work again", || laptop.advert_of("studio")["standing"] == "ready");
    assert_eq!(laptop.json(&["transcribe", SAMPLE])["ran_on"], json!(["studio"]));
}
