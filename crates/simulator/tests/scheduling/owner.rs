use covey_protocol::Standing;
use covey_simulator::{Change, GB};

use crate::*;

#[test]
fn pausing_frees_the_memory_and_keeps_a_queue_that_has_nowhere_to_go() {
    let mut world = World::new(0, [desk("desk"), computer("pc", 10.0)]);
    let job = world.ask(0, &pictures(3));
    // More often than a job may fail.
    for _ in 0..4 {
        world.run_for(5.0);
        world.change(1, Change::Stand(Standing::Paused));
        assert_eq!(world.advert(1).free_memory_bytes, 16 * GB);
        world.run_for(60.0);
        assert_eq!(world.advert(1).queue.len(), 3);
        assert_says(&reasons(&world, job), "pc is paused. Run `covey resume` there.");
        world.change(1, Change::Stand(Standing::Ready));
    }
    assert_eq!(world.finish(job).runners(), ["pc"; 3]);
    assert_eq!(world.job(job).attempts().count(), 3);
}

#[test]
fn pausing_hands_back_a_queue_that_another_computer_can_run() {
    let mut world = World::new(0, [computer("laptop", 100.0), computer("pc", 10.0)]);
    let job = world.ask(0, &pictures(3));
    world.run_for(5.0);
    world.change(1, Change::Stand(Standing::Paused));
    world.run_for(1.0);
    assert_eq!(world.advert(1).queue, []);
    assert_eq!(world.finish(job).runners(), ["laptop"; 3]);
}

#[test]
fn resuming_takes_back_what_it_would_finish_sooner() {
    let mut world = World::new(0, [computer("laptop", 100.0), computer("pc", 10.0)]);
    warm_up(&mut world, 1);
    world.change(1, Change::Stand(Standing::Paused));
    world.run_for(1.0);
    let job = world.ask(0, &pictures(3));
    world.run_for(5.0);
    world.change(1, Change::Stand(Standing::Ready));
    assert_eq!(world.finish(job).runners(), ["pc"; 3]);
}

#[test]
fn a_computer_whose_gpu_is_in_use_finishes_its_job_and_stands_back() {
    let mut world = World::new(0, [computer("laptop", 100.0), computer("pc", 10.0)]);
    let job = world.ask(0, &pictures(2));
    world.run_for(5.0);
    world.change(1, Change::Stand(Standing::GpuInUse));
    assert_eq!(world.finish(job).runners(), ["pc", "laptop"]);
    assert_eq!(world.advert(1).free_memory_bytes, 16 * GB);
}

#[test]
fn a_computer_gets_only_the_kinds_of_job_that_it_takes() {
    let nas = Machine { takes: vec![Kind::Transcribe], ..computer("nas", 1.0) };
    let mut world = World::new(0, [computer("laptop", 100.0), nas]);
    assert_eq!(runner_of(&mut world, &pictures(2)), "laptop, laptop");
}

#[test]
fn an_idle_model_is_unloaded() {
    let mut world = World::new(0, [Machine { unload_after_s: 60.0, ..computer("pc", 1.0) }]);
    warm_up(&mut world, 0);
    world.run_for(55.0);
    assert_eq!(world.advert(0).free_memory_bytes, 14 * GB);
    world.run_for(5.0);
    assert_eq!(world.advert(0).free_memory_bytes, 16 * GB);
}
