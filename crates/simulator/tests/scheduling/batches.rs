use covey_protocol::Stage;
use covey_simulator::{Change, GB, recording};

use crate::*;

const ENGINE_SECONDS: [f64; 4] = [0.25, 0.5, 1.5, 3.0];
/// By then those engines have made 14, 7, 2 and 1 pictures.
const BEST_FOR_24_S: f64 = 3.5;

fn servers() -> [Model; 4] {
    ENGINE_SECONDS.map(|seconds| painter(seconds).attached(&format!("{seconds} s"), 1))
}

fn learns_all_engines_and_then_nears_the_best_time(machines: &[Machine]) {
    for seed in 0..5 {
        let mut world = World::new(seed, machines.to_vec());
        let first = world.ask(0, &pictures(24));
        assert!(took_s(&mut world, first) < 2.0 * BEST_FOR_24_S);
        world.run_for(3.0);
        let engines = (0..machines.len()).flat_map(|n| &world.advert(n).models);
        assert_eq!(engines.filter(|engine| engine.pace.samples > 0).count(), 4);

        let second = world.ask(0, &pictures(24));
        let took_s = took_s(&mut world, second);
        assert!(took_s <= 1.15 * BEST_FOR_24_S, "{took_s}");
    }
}

#[test]
fn a_batch_spreads_over_four_computers_by_their_speed() {
    let machine = |server: Model| Machine::new(&server.engine.name.clone(), [server]);
    learns_all_engines_and_then_nears_the_best_time(&servers().map(machine));
}

#[test]
fn a_batch_spreads_over_four_engines_of_one_computer() {
    learns_all_engines_and_then_nears_the_best_time(&[Machine::new("pc", servers())]);
}

#[test]
fn an_attached_engine_runs_as_many_jobs_at_once_as_it_has_slots() {
    let mut world = World::new(0, [Machine::new("pc", [painter(10.0).attached("server", 3)])]);
    let job = world.ask(0, &pictures(6));
    assert!((20.0..20.1).contains(&took_s(&mut world, job)));
}

#[test]
fn a_long_file_at_the_end_of_a_batch_does_not_start_last() {
    let listener = Model::new("listener", Kind::Transcribe, 0.1);
    let mut world =
        World::new(0, ["one", "two"].map(|name| Machine::new(name, [listener.clone()])));
    let mut files = Ask::new(&listener.info, recording(100.0), 6);
    files.parts.push(recording(600.0));
    let job = world.ask(0, &files);
    assert!(took_s(&mut world, job) < 62.0);
}

#[test]
fn unstarted_work_is_recalled_from_a_computer_that_proves_slow() {
    let boaster = Machine { gflops: 1000.0, ..computer("boaster", 20.0) };
    let mut world = World::new(0, [computer("steady", 2.0), boaster]);
    let job = world.ask(0, &pictures(20));
    // At best 39 s, and 57 s if nothing moved until the boaster's first picture was done.
    assert!(took_s(&mut world, job) < 44.0);
    assert!(world.record(job).starts.len() <= 21);
}

#[test]
fn a_computer_that_joins_takes_its_share_of_a_waiting_batch() {
    let mut world = World::new(0, [computer("first", 10.0)]);
    let job = world.ask(0, &pictures(200));
    world.run_for(5.0);
    world.join(computer("second", 10.0));
    assert!(took_s(&mut world, job) < 1030.0);
}

#[test]
fn askers_take_turns_on_a_shared_computer() {
    for restart in [false, true] {
        let mut world = World::new(0, [desk("first"), desk("second"), computer("pc", 5.0)]);
        warm_up(&mut world, 2);
        let large = world.ask(0, &pictures(40));
        world.run_for(52.0);
        if restart {
            world.change(2, Change::Crash);
            world.change(2, Change::Start);
            world.run_for(2.0);
        }
        let small = world.ask(1, &pictures(4));
        // Neither behind the 30 pictures that are left, nor wholly in front of them.
        assert!((30.0..50.0).contains(&took_s(&mut world, small)));
        assert_eq!(world.record(large).took_s, None);
    }
}

#[test]
fn a_new_job_does_not_wait_for_its_askers_whole_batch() {
    let mut world = World::new(0, [computer("pc", 5.0)]);
    world.ask(0, &pictures(40));
    world.run_for(22.0);
    let single = world.ask(0, &pictures(1));
    assert!(took_s(&mut world, single) < 16.0);
}

#[test]
fn many_single_jobs_earn_an_asker_no_more_than_its_share() {
    let mut world = World::new(0, [desk("first"), desk("second"), computer("pc", 5.0)]);
    (0..40).for_each(|_| _ = world.ask(0, &pictures(1)));
    world.run_for(22.0);
    let small = world.ask(1, &pictures(4));
    assert!((30.0..50.0).contains(&took_s(&mut world, small)));
}

/// How long a memo takes when it is asked for during a picture of 80 s, and how long that takes.
fn memo_during_picture(memory_bytes: u64, others: &[Machine]) -> (f64, f64) {
    let listener = Model { fixed_s: 0.5, ..Model::new("listener", Kind::Transcribe, 0.025) };
    let pc = Machine { memory_bytes, ..Machine::new("pc", [painter(80.0), listener.clone()]) };
    let mut world = World::new(0, [&[pc], others].concat());
    let long = start_picture(&mut world);
    world.run_for(15.0);
    let short = world.ask(0, &Ask::new(&listener.info, recording(20.0), 1));
    let short_s = took_s(&mut world, short);
    assert_eq!(world.job(short).attempts().count(), 1);
    assert!((world.job(short).predicted_s.unwrap() - short_s).abs() < 0.5);
    let long_s = took_s(&mut world, long);
    assert_eq!(world.record(long).starts.len(), 1);
    (short_s, long_s)
}

#[test]
fn a_short_job_runs_between_two_steps_of_a_long_one() {
    let slow = Machine::new("slow", [Model::new("listener", Kind::Transcribe, 1.5)]);
    let (short_s, long_s) = memo_during_picture(4 * GB, &[slow]);
    assert!(short_s < 7.0 && long_s < 84.0, "{short_s} {long_s}");
}

#[test]
fn a_short_job_waits_when_both_models_do_not_fit() {
    let (short_s, long_s) = memo_during_picture(3 * GB, &[]);
    assert!(short_s > 60.0 && long_s < 82.0, "{short_s} {long_s}");
}

#[test]
fn a_stream_of_short_jobs_cannot_starve_a_long_one() {
    let mut world = World::new(0, [computer("pc", 1.0), desk("desk")]);
    warm_up(&mut world, 0);
    let long = world.ask(0, &Ask::new(&painter(1.0).info, picture(997), 1));
    world.run_for(1.0);
    world.ask(1, &pictures(200));
    assert!((110.0..152.0).contains(&took_s(&mut world, long)));

    // The second copy of the model, which the short jobs used, is not kept.
    assert!(world.run_until(300.0, World::is_idle));
    world.run_for(1.0);
    assert_eq!(world.advert(0).free_memory_bytes, 14 * GB);
}

#[test]
fn cancelling_a_batch_stops_it_everywhere() {
    let mut world = World::new(0, [computer("here", 60.0), computer("there", 60.0)]);
    let job = world.ask(0, &pictures(8));
    world.run_for(5.0);
    assert!(matches!(world.advert(1).queue[0].stage, Stage::Running { .. }));
    world.cancel(job);
    assert_eq!(world.job(job).state(), JobState::Cancelled);
    assert!(world.run_until(1.0, World::is_idle));
}
