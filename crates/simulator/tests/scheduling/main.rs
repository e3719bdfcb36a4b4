//! What the scheduler promises, each on a small simulated mesh. The first computer asks.

mod batches;
mod failures;
mod models;
mod owner;
mod placement;
mod seeded;

use covey_protocol::{JobId, Kind};
use covey_scheduler::JobState;
use covey_simulator::{Ask, Machine, Model, World, picture};

/// An image model that takes `seconds` for one of [`pictures`], in eight steps.
fn painter(seconds: f64) -> Model {
    Model::new("painter", Kind::Image, seconds / 10.0)
}

fn pictures(count: usize) -> Ask {
    Ask::new(&painter(1.0).info, picture(7), count)
}

fn computer(name: &str, seconds: f64) -> Machine {
    Machine::new(name, [painter(seconds)])
}

/// A computer that can only ask.
fn desk(name: &str) -> Machine {
    Machine::new(name, [])
}

fn on(world: &World, runner: usize, mut ask: Ask) -> Ask {
    ask.wishes.only_on = Some(world.id(runner));
    ask
}

/// Leaves `runner` with the model loaded and its speed learned.
fn warm_up(world: &mut World, runner: usize) {
    let job = world.ask(0, &on(world, runner, pictures(1)));
    world.finish(job);
    world.run_for(1.0);
}

/// Asks for one picture, and returns once it has been running for two seconds.
fn start_picture(world: &mut World) -> JobId {
    let job = world.ask(0, &pictures(1));
    assert!(world.run_until(1.0, |world| world.job(job).state() == JobState::Running));
    world.run_for(2.0);
    job
}

/// Where the job runs.
fn runner_of(world: &mut World, ask: &Ask) -> String {
    let job = world.ask(0, ask);
    world.finish(job).runners().join(", ")
}

fn took_s(world: &mut World, job: JobId) -> f64 {
    let record = world.finish(job);
    assert_eq!(record.job().error(), None);
    record.took_s.unwrap()
}

/// What `covey why` says of each computer.
fn reasons(world: &World, job: JobId) -> String {
    world.job(job).pieces[0].placement().unwrap().reasons()
}

#[track_caller]
fn assert_says(text: &str, words: &str) {
    assert!(text.contains(words), "{words:?} is not in {text:?}");
}
