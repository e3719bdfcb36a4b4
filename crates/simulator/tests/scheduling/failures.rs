use covey_protocol::{Stage, Standing};
use covey_simulator::{Change, Flaw, recording};

use crate::*;

const FAST: usize = 1;
const SLOW: usize = 2;

/// Two runners that have both been measured.
fn mesh(seed: u64) -> World {
    let mut world =
        World::new(seed, [desk("desk"), computer("fast", 20.0), computer("slow", 30.0)]);
    [FAST, SLOW].into_iter().for_each(|runner| warm_up(&mut world, runner));
    world
}

fn started_on(world: &World, job: JobId) -> Vec<usize> {
    world.record(job).starts.iter().map(|&(_, runner)| runner).collect()
}

#[test]
fn a_job_runs_elsewhere_within_5_s_of_its_runner_dying() {
    for seed in 0..10 {
        let mut world = mesh(seed);
        // Even for an asker that has only just come up.
        world.change(0, Change::Crash);
        world.change(0, Change::Start);
        world.run_for(1.5);
        let job = world.ask(0, &pictures(1));
        world.run_for(0.1);
        world.change(FAST, Change::Crash);
        assert!(world.run_until(4.0, |world| started_on(world, job) == [FAST, SLOW]));
        assert_eq!(world.finish(job).runners(), ["slow"]);
    }
}

#[test]
fn a_short_network_drop_loses_no_progress() {
    for drop_s in [1.0, 2.9, 5.0, 9.0] {
        let mut world = mesh(0);
        let job = start_picture(&mut world);
        world.change(FAST, Change::MoveToNetwork(1));
        world.run_for(drop_s);
        world.change(FAST, Change::MoveToNetwork(0));
        world.run_for(3.0);
        assert_eq!(world.advert(SLOW).queue, [], "the stand-in is let go");
        assert!(took_s(&mut world, job) < 20.1);
    }
}

#[test]
fn a_runner_that_wakes_too_late_drops_its_copy() {
    let mut world = mesh(0);
    let job = start_picture(&mut world);
    world.change(FAST, Change::Sleep);
    world.run_for(25.0);
    world.change(FAST, Change::Wake);
    assert_eq!(world.finish(job).runners(), ["slow"]);
    assert!(world.run_until(1.0, World::is_idle));
    let run_s = world.advert(FAST).models[0].pace.run_s(10.0);
    assert!((run_s - 20.0).abs() < 0.1, "sleep was counted as work: {run_s}");
}

#[test]
fn a_returning_asker_collects_its_results_before_it_gives_up_on_anyone() {
    let absences = [(Change::Sleep, Change::Wake), (Change::Crash, Change::Start)];
    for (seed, (leave, come_back)) in (0..10).zip(absences.into_iter().cycle()) {
        let mut world = World::new(seed, [computer("laptop", 60.0), computer("studio", 5.0)]);
        let job = world.ask(0, &pictures(3));
        world.run_for(0.1);
        world.change(0, leave);
        world.run_for(600.0);
        let kept = world.advert(1).queue.iter().filter(|held| held.stage == Stage::Finished);
        assert_eq!(kept.count(), 3);

        world.change(0, come_back);
        assert!(world.run_until(2.0, World::is_idle));
        assert_eq!(world.record(job).runners(), ["studio"; 3]);
        assert_eq!(world.job(job).attempts().count(), 3);
    }
}

#[test]
fn a_job_waits_for_the_only_computer_that_can_run_it_and_says_so() {
    let mut world = World::new(0, [desk("desk"), computer("studio", 20.0)]);
    let begun = start_picture(&mut world);
    world.change(1, Change::Crash);
    world.run_for(5.0);
    let mut detached = pictures(1);
    detached.wishes.patient = true;
    let detached = world.ask(0, &detached);
    world.change(0, Change::Crash);
    world.change(0, Change::Start);
    world.run_for(3600.0);
    for job in [begun, detached] {
        assert_eq!(world.job(job).state(), JobState::Queued);
        assert_says(&reasons(&world, job), "studio is offline.");
    }

    world.change(1, Change::Start);
    for job in [begun, detached] {
        assert_eq!(world.finish(job).runners(), ["studio"]);
    }
}

#[test]
fn a_removed_computers_work_moves_at_once_and_it_keeps_nothing() {
    let mut world = mesh(0);
    let job = start_picture(&mut world);
    world.change(FAST, Change::Remove);
    world.run_for(1.0);
    assert_eq!(started_on(&world, job), [FAST, SLOW]);
    assert_eq!(world.advert(FAST).queue, []);
}

#[test]
fn bad_input_is_not_retried_and_does_not_count_against_the_engine() {
    let mut world = mesh(0);
    let job = world.ask(0, &Ask { flaw: Some(Flaw::BadInput), ..pictures(1) });
    assert_eq!(world.finish(job).job().error().unwrap(), "The file is damaged.");
    assert_eq!(started_on(&world, job), [FAST]);
    assert_eq!(runner_of(&mut world, &pictures(1)), "fast");
}

#[test]
fn a_dead_worker_costs_one_attempt() {
    let mut world = mesh(0);
    let job = start_picture(&mut world);
    world.change(FAST, Change::KillWorkers);
    assert_eq!(world.finish(job).runners(), ["slow"]);
}

#[test]
fn a_job_that_crashes_workers_stops_after_three_attempts() {
    let mut world = mesh(0);
    let job = world.ask(0, &Ask { flaw: Some(Flaw::CrashesWorkers), ..pictures(1) });
    let error = world.finish(job).job().error().unwrap();
    assert_eq!(error, "It failed 3 times, last on fast: The worker died.");
    assert_eq!(started_on(&world, job), [FAST, SLOW, FAST]);
}

#[test]
fn crashes_of_the_node_and_sleep_cost_no_attempt() {
    let mut world = World::new(0, [desk("desk"), computer("pc", 60.0)]);
    let job = start_picture(&mut world);
    for change in [Change::Crash, Change::Start, Change::Sleep, Change::Wake].repeat(4) {
        world.change(1, change);
        world.run_for(5.0);
    }
    assert_eq!(world.finish(job).runners(), ["pc"]);
}

#[test]
fn work_leaves_a_stalled_engine_long_before_it_is_given_up() {
    let mut world = mesh(0);
    let job = world.ask(0, &pictures(4));
    world.run_for(5.0);
    world.change(FAST, Change::Hang);
    assert!(took_s(&mut world, job) < 135.0);
    world.run_for(130.0);
    assert!(world.is_idle());
}

#[test]
fn a_stalled_engine_is_restarted_when_there_is_no_other() {
    let mut world = World::new(0, [computer("pc", 20.0)]);
    warm_up(&mut world, 0);
    let job = start_picture(&mut world);
    world.change(0, Change::Hang);
    assert!(took_s(&mut world, job) < 150.0);
    assert_eq!(started_on(&world, job), [0, 0]);
}

#[test]
fn work_leaves_a_server_that_stops_answering_for_another_on_the_same_computer() {
    let models = [painter(2.0).attached("server", 1), painter(10.0)];
    let mut world = World::new(0, [Machine::new("pc", models)]);
    let job = world.ask(0, &pictures(8));
    world.run_for(3.0);
    world.change(0, Change::ServersDown(true));
    assert!(took_s(&mut world, job) < 65.0);
}

#[test]
fn a_full_disk_fails_the_job_clearly() {
    let listener = Model::new("listener", Kind::Transcribe, 0.1);
    let mut world = World::new(0, [desk("desk"), Machine::new("pc", [listener.clone()])]);
    let talk = Ask::new(&listener.info, recording(600.0), 1);
    let on_its_way = world.ask(0, &talk);
    world.change(1, Change::Stand(Standing::DiskFull));
    world.run_for(1.0);
    for job in [on_its_way, world.ask(0, &talk)] {
        assert_says(&world.job(job).error().unwrap(), "pc's disk is full. Free some space there.");
    }
}

#[test]
fn work_accepted_before_the_disk_ran_short_does_not_wait_for_ever() {
    let mut world = World::new(0, [desk("desk"), computer("pc", 5.0)]);
    let job = world.ask(0, &pictures(3));
    world.run_for(1.0);
    world.change(1, Change::Stand(Standing::DiskFull));
    assert!(took_s(&mut world, job) < 17.0);
}
