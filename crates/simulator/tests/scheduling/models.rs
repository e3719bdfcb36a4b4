use covey_scheduler::{Need, Order, Wishes};

use crate::*;

fn model(id: &str, quality: u8, seconds: f64) -> Model {
    let mut model = Model::new(id, Kind::Image, seconds / 10.0);
    model.info.quality = quality;
    model
}

fn outside(model: Model) -> Model {
    let mut model = model.attached("cloud", 4);
    model.engine.outside = true;
    model
}

fn choose(world: &World, named: Option<&str>) -> Option<Need> {
    let (now, wishes, parts) = (world.clock(0), Wishes::default(), |_: &_| vec![picture(7)]);
    world.asker(0).choose_model(now, Kind::Image, named, wishes, parts).map(|(need, _)| need)
}

#[test]
fn the_best_model_that_finishes_in_reasonable_time_is_chosen() {
    let laptop = Machine::new("laptop", [model("rough", 1, 5.0), model("finest", 9, 900.0)]);
    let mut world = World::new(0, [laptop, Machine::new("studio", [model("fine", 5, 30.0)])]);
    assert_eq!(choose(&world, None).unwrap().model, "fine");
    assert_eq!(choose(&world, Some("finest")).unwrap().model, "finest");

    world.change(1, covey_simulator::Change::ShutDown);
    world.run_for(0.1);
    assert_eq!(choose(&world, None).unwrap().model, "rough");
}

#[test]
fn when_every_model_is_slow_the_quickest_is_chosen() {
    let models = [model("rough", 1, 300.0), model("fine", 5, 900.0)];
    assert_eq!(choose(&World::new(0, [Machine::new("pi", models)]), None).unwrap().model, "rough");
}

#[test]
fn an_outside_engine_runs_only_jobs_that_name_it() {
    let models = [outside(model("hosted", 9, 1.0)), outside(painter(1.0))];
    let mut world = World::new(0, [Machine::new("desk", models), computer("pc", 60.0)]);
    assert_eq!(choose(&world, None).unwrap().model, "painter");
    assert!(!choose(&world, Some("painter")).unwrap().may_go_outside);
    assert_eq!(runner_of(&mut world, &pictures(2)), "pc, pc");

    let (id, need) = (JobId([1; 16]), choose(&world, Some("hosted")).unwrap());
    let (title, wishes, notes) = Default::default();
    world.submit(0, Order { id, title, need, wishes, parts: vec![picture(7)], notes }, None);
    assert_eq!(world.finish(id).runners(), ["desk"]);
}

#[test]
fn nothing_is_chosen_unasked_when_only_an_outside_engine_has_a_model() {
    let world = World::new(0, [Machine::new("desk", [outside(painter(1.0))])]);
    assert_eq!(choose(&world, None), None);
}

#[test]
fn different_files_under_one_id_are_never_interchanged() {
    let mut tuned = painter(1.0);
    tuned.info.digest += ", fine-tuned";
    let mut world = World::new(0, [computer("laptop", 20.0), Machine::new("tower", [tuned])]);
    let job = world.ask(0, &pictures(3));
    assert_eq!(world.finish(job).runners(), ["laptop"; 3]);
    assert_says(&reasons(&world, job), "tower has different files under the name painter.");
}
