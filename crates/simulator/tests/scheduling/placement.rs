use std::collections::BTreeMap;

use covey_protocol::Kind;
use covey_simulator::{Change, GB, recording};

use crate::*;

#[test]
fn a_measured_speed_overrules_the_calibration() {
    let boaster = Machine { gflops: 10_000.0, ..computer("boaster", 20.0) };
    let mut world = World::new(0, [desk("desk"), boaster, computer("steady", 5.0)]);
    assert_eq!(runner_of(&mut world, &pictures(1)), "boaster");
    assert_eq!(runner_of(&mut world, &pictures(1)), "steady");
}

#[test]
fn learned_speeds_outlast_a_restart() {
    let mut world = World::new(0, [desk("desk"), Machine { gflops: 1.0, ..computer("pc", 4.0) }]);
    warm_up(&mut world, 1);
    world.change(1, Change::Crash);
    world.change(1, Change::Start);
    world.run_for(5.0);
    let predicted_s = world.preview(0, &pictures(1)).predicted_s.unwrap();
    assert!((predicted_s - 5.0).abs() < 0.1, "{predicted_s} is not a load and a run");
    assert!(world.is_idle());
}

#[test]
fn a_warm_computer_beats_a_faster_cold_one_until_the_job_is_long() {
    let mut heavy = painter(3.0);
    heavy.info.disk_bytes = 20 * GB;
    let machines = [desk("desk"), computer("warm", 5.0), Machine::new("cold", [heavy])];
    let mut world = World::new(0, machines);
    warm_up(&mut world, 1);

    let job = world.ask(0, &pictures(1));
    assert_eq!(world.finish(job).runners(), ["warm"]);
    assert_says(&reasons(&world, job), "because it must load the model");
    let long = Ask::new(&painter(1.0).info, picture(200), 1);
    assert_eq!(runner_of(&mut world, &long), "cold");
}

#[test]
fn another_askers_work_counts_as_backlog() {
    let machines = [desk("desk"), desk("other"), computer("fast", 4.0), computer("slow", 6.0)];
    let mut world = World::new(0, machines);
    (2..4).for_each(|runner| warm_up(&mut world, runner));
    assert_eq!(runner_of(&mut world, &pictures(1)), "fast");

    world.ask(1, &pictures(1));
    world.run_for(0.1);
    let job = world.ask(0, &pictures(1));
    assert_eq!(world.finish(job).runners(), ["slow"]);
    assert_says(&reasons(&world, job), "because it has other work first");
}

#[test]
fn a_slow_link_is_learned_and_keeps_large_inputs_at_home() {
    let listener = |per_unit_s| Model::new("listener", Kind::Transcribe, per_unit_s);
    let far = Machine { link_bytes_per_s: 0.2e6, ..Machine::new("far", [listener(0.01)]) };
    let mut world = World::new(0, [Machine::new("here", [listener(0.03)]), far]);
    let talk = Ask::new(&listener(0.0).info, recording(600.0), 1);
    assert_eq!(runner_of(&mut world, &talk), "far");

    let job = world.ask(0, &talk);
    assert_eq!(world.finish(job).runners(), ["here"]);
    assert_says(&reasons(&world, job), "because the files must travel");

    // A new connection may be a better one.
    world.change(1, Change::MoveToNetwork(1));
    world.run_for(5.0);
    world.change(1, Change::MoveToNetwork(0));
    world.run_for(2.0);
    assert_eq!(runner_of(&mut world, &talk), "far");
}

#[test]
fn a_computer_short_of_memory_is_passed_over() {
    let mut world = World::new(0, [computer("slow", 9.0), computer("fast", 1.0)]);
    world.change(1, Change::OtherProgramsTake(15 * GB));
    world.run_for(1.0);
    let job = world.ask(0, &pictures(1));
    assert_eq!(world.finish(job).runners(), ["slow"]);
    assert_says(&reasons(&world, job), "fast has 1.0 GB free and painter needs 2.0 GB.");
}

#[test]
fn a_passing_shortage_of_memory_only_delays_a_job() {
    let mut world = World::new(0, [computer("pc", 1.0)]);
    world.change(0, Change::OtherProgramsTake(15 * GB));
    let job = world.ask(0, &pictures(1));
    world.run_for(30.0);
    world.change(0, Change::OtherProgramsTake(0));
    assert!((30.0..33.0).contains(&took_s(&mut world, job)));
}

#[test]
fn an_idle_model_makes_room_for_another() {
    let large = Model::new("large", Kind::Image, 0.1).needing(15 * GB);
    let mut world = World::new(0, [Machine::new("pc", [painter(1.0), large.clone()])]);
    warm_up(&mut world, 0);
    assert_eq!(runner_of(&mut world, &Ask::new(&large.info, picture(7), 1)), "pc");
    assert!(world.advert(0).models.iter().map(|model| model.loaded).eq([false, true]));
}

#[test]
fn a_named_computer_gets_the_job_however_slow() {
    let mut world = World::new(0, [computer("slow", 60.0), computer("fast", 1.0)]);
    warm_up(&mut world, 1);
    let job = world.ask(0, &on(&world, 0, pictures(3)));
    assert_eq!(world.finish(job).runners(), ["slow"; 3]);
    assert_says(&reasons(&world, job), "fast is not the computer that was asked for.");
}

#[test]
fn a_computer_on_battery_is_the_last_resort_when_asked() {
    let laptop = Machine { on_battery: true, ..computer("laptop", 1.0) };
    let mut world = World::new(0, [laptop, computer("tower", 20.0)]);
    assert_eq!(runner_of(&mut world, &pictures(1)), "laptop");

    let mut sparing = pictures(2);
    sparing.wishes.avoid_battery = true;
    assert_eq!(runner_of(&mut world, &sparing), "tower, tower");
    world.change(1, Change::ShutDown);
    assert_eq!(runner_of(&mut world, &sparing), "laptop, laptop");
}

#[test]
fn twenty_askers_at_once_do_not_pile_onto_one_runner() {
    // Every asker ranks the runners alike, and none knows of the others' offers.
    for (runners, most_each) in [(4, 6), (10, 3), (20, 2)] {
        let seconds = |n| 10.0 + 0.2 * f64::from(n);
        let askers = (0..20).map(|n| desk(&format!("desk {n}")));
        let machines = askers.chain((0..runners).map(|n| computer(&format!("pc {n}"), seconds(n))));
        let mut world = World::new(0, machines);
        (20..20 + runners as usize).for_each(|runner| warm_up(&mut world, runner));

        let jobs: Vec<JobId> = (0..20).map(|asker| world.ask(asker, &pictures(1))).collect();
        world.run_for(0.15);
        let queues = (20..20 + runners as usize).map(|runner| world.advert(runner).queue.len());
        assert!(queues.clone().max() <= Some(most_each), "{:?}", Vec::from_iter(queues));
        let mut shares = BTreeMap::<String, usize>::new();
        for job in jobs {
            *shares.entry(world.finish(job).runners().concat()).or_default() += 1;
        }
        assert!(shares.values().all(|&share| share <= most_each), "{shares:?}");
    }
}

#[test]
fn a_job_that_nobody_can_run_fails_at_once_with_each_computers_fix() {
    let mut tuned = painter(1.0);
    tuned.info.digest += ", fine-tuned";
    let machines = [
        desk("desk"),
        Machine { memory_bytes: GB, ..computer("pi", 1.0) },
        Machine { takes: Vec::new(), ..computer("nas", 1.0) },
        Machine::new("tower", [tuned]),
        computer("studio", 1.0),
    ];
    let mut world = World::new(0, machines);
    world.change(4, Change::Sleep);
    world.run_for(4.0);

    let job = world.ask(0, &pictures(2));
    assert_eq!(world.record(job).took_s, Some(0.0));
    let expected = "No computer can run this job:
  desk does not have painter. Run `covey models pull painter` here.
  nas does not take image jobs. Run `covey takes all` there.
  pi has 1.0 GB of memory and painter needs 2.0 GB. Choose a smaller model with --model.
  studio is offline. Wake it, or run `covey up` there.
  tower has different files under the name painter. Run `covey models remove painter` and then \
`covey models pull painter` there.";
    assert_eq!(world.job(job).error().unwrap(), expected);
}
