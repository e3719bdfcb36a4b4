//! Workers and attached servers, which take their time in steps and can crash or hang.

use std::collections::BTreeMap;

use covey_protocol::{AttemptId, Failure, FailureKind, Outcome, Progress, Task, Work};
use covey_scheduler::{RunEvent, RunId, WorkerId};
use rand::RngExt;

use crate::shell::Input;
use crate::world::Random;
use crate::{Flaw, Model, World};

/// How long a run takes to stop when it is told to.
const INTERRUPT_S: f64 = 0.05;

#[derive(Default)]
pub struct Engines {
    /// The files that each has loaded, and the memory that they take.
    workers: BTreeMap<WorkerId, (String, u64)>,
    runs: BTreeMap<RunId, Run>,
}

struct Run {
    attempt: AttemptId,
    engine: String,
    worker: Option<WorkerId>,
    state: State,
    steps_done: u32,
    steps: u32,
    step_s: f64,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Working,
    Suspending,
    Suspended,
    Hung,
}

pub enum Step {
    Loaded(RunId),
    Done(RunId),
    /// The run has already gone.
    Ended(RunId, Failure),
}

impl Engines {
    pub fn memory_bytes(&self) -> u64 {
        self.workers.values().map(|(_, bytes)| bytes).sum()
    }

    pub fn hang(&mut self) {
        self.runs.values_mut().for_each(|run| run.state = State::Hung);
    }

    fn check_slots(&self, model: &Model) {
        let on_engine = self.runs.values().filter(|run| run.engine == model.engine.name);
        let at_work =
            on_engine.filter(|run| matches!(run.state, State::Working | State::Suspending));
        assert!(at_work.count() <= model.engine.slots as usize, "more runs than slots");
    }
}

impl World {
    pub(crate) fn start_run(
        &mut self,
        n: usize,
        id: RunId,
        worker: Option<WorkerId>,
        attempt: AttemptId,
        work: Work,
    ) {
        self.ledger.start(self.agenda.now(), n, attempt, &work);
        let node = &mut self.nodes[n];
        let free_bytes = node.free_memory_bytes();
        let is_it =
            |model: &&Model| model.engine.name == work.engine && model.info.id == work.model;
        let model = node.machine.models.iter().find(is_it).expect("the model is installed");
        let engines = &mut node.process.as_mut().expect("the node is up").engines;
        assert_eq!(worker.is_some(), model.engine.is_built_in());

        let mut cold = false;
        if let Some(worker) = worker {
            assert!(engines.runs.values().all(|run| run.worker != Some(worker)), "a busy worker");
            let (digest, _) = engines.workers.entry(worker).or_insert_with(|| {
                assert!(model.info.memory_bytes <= free_bytes, "a model was loaded without room");
                cold = true;
                (work.digest.clone(), model.info.memory_bytes)
            });
            assert_eq!(*digest, model.info.digest, "a worker was given another model's job");
        }
        let steps = match &work.task {
            _ if worker.is_none() => 1,
            Task::Image(task) => task.steps + 1,
            task => (task.units() / 30.0).ceil().max(1.0) as u32,
        };
        let mut noisy = |seconds| seconds * log_normal(&mut self.random, node.machine.noise);
        let step_s = noisy(model.run_s(work.task.units())) / f64::from(steps);
        let (after_s, step) =
            if cold { (noisy(model.load_s), Step::Loaded(id)) } else { (step_s, Step::Done(id)) };
        let (engine, state) = (work.engine.clone(), State::Working);
        engines
            .runs
            .insert(id, Run { attempt, engine, worker, state, steps_done: 0, steps, step_s });
        engines.check_slots(model);
        self.later(after_s, n, Input::Engine(step));
    }

    pub(crate) fn step(&mut self, n: usize, step: Step) {
        let (id, loaded) = match step {
            Step::Ended(id, failure) => return self.tell(n, id, RunEvent::Finished(Err(failure))),
            Step::Loaded(id) => (id, true),
            Step::Done(id) => (id, false),
        };
        let run = self.process(n).engines.runs.get_mut(&id);
        let Some(run) = run.filter(|run| run.state != State::Hung) else { return };
        run.steps_done += u32::from(!loaded);
        let Run { attempt, worker, state, steps_done, steps, step_s, .. } = *run;
        if state == State::Suspending {
            run.state = State::Suspended;
        }
        match self.ledger.record(attempt.job).flaw.filter(|_| !loaded) {
            Some(Flaw::BadInput) => self.fail(n, id, FailureKind::BadInput, "The file is damaged."),
            Some(Flaw::CrashesWorkers) => match worker {
                Some(worker) => self.kill_worker(n, worker),
                None => self.fail(n, id, FailureKind::Engine, "The server gave an error."),
            },
            None if steps_done == steps => {
                self.process(n).engines.runs.remove(&id);
                let outcome = Outcome { notes: vec![attempt.to_string()], ..Outcome::default() };
                self.tell(n, id, RunEvent::Finished(Ok(outcome)));
            }
            None => {
                let fraction = steps_done as f32 / steps as f32;
                let progress = Progress { stage: String::new(), fraction };
                self.tell(
                    n,
                    id,
                    if loaded { RunEvent::Loaded } else { RunEvent::Progress(progress) },
                );
                match state {
                    State::Suspending => self.tell(n, id, RunEvent::Suspended),
                    _ => self.later(step_s, n, Input::Engine(Step::Done(id))),
                }
            }
        }
    }

    pub(crate) fn suspend(&mut self, n: usize, id: RunId) {
        if let Some(run) = self.process(n).engines.runs.get_mut(&id)
            && run.state == State::Working
        {
            run.state = State::Suspending;
        }
    }

    pub(crate) fn resume(&mut self, n: usize, id: RunId) {
        let runs = &mut self.process(n).engines.runs;
        let beside = runs.values().any(|run| run.worker.is_some() && run.state == State::Working);
        assert!(!beside, "a run was resumed beside another");
        if let Some(run) = runs.get_mut(&id).filter(|run| run.state == State::Suspended) {
            run.state = State::Working;
            let step_s = run.step_s;
            self.later(step_s, n, Input::Engine(Step::Done(id)));
        }
    }

    pub(crate) fn interrupt(&mut self, n: usize, id: RunId) {
        let Some(run) = self.process(n).engines.runs.get(&id) else { return };
        match run.worker {
            Some(worker) if run.state == State::Hung => self.kill_worker(n, worker),
            _ => self.fail(n, id, FailureKind::Cancelled, "Cancelled."),
        }
    }

    pub(crate) fn stop_worker(&mut self, n: usize, worker: WorkerId) {
        let engines = &mut self.process(n).engines;
        engines.workers.remove(&worker);
        if let Some((&id, _)) = engines.runs.iter().find(|(_, run)| run.worker == Some(worker)) {
            self.fail(n, id, FailureKind::Crashed, "The worker died.");
        }
    }

    pub(crate) fn kill_workers(&mut self, n: usize) {
        let workers: Vec<WorkerId> = self.process(n).engines.workers.keys().copied().collect();
        workers.into_iter().for_each(|worker| self.kill_worker(n, worker));
    }

    fn kill_worker(&mut self, n: usize, worker: WorkerId) {
        self.stop_worker(n, worker);
        self.process(n).runner.handle_worker_exit(worker);
    }

    fn fail(&mut self, n: usize, id: RunId, kind: FailureKind, message: &str) {
        self.process(n).engines.runs.remove(&id);
        self.later(INTERRUPT_S, n, Input::Engine(Step::Ended(id, Failure::new(kind, message))));
    }

    fn tell(&mut self, n: usize, id: RunId, event: RunEvent) {
        let now = self.clock(n);
        self.process(n).runner.handle_run(now, id, event);
    }
}

/// A factor whose mean is 1.
pub fn log_normal(random: &mut Random, sigma: f64) -> f64 {
    let (radius, turn): (f64, f64) = random.random();
    let normal = (-2.0 * (1.0 - radius).ln()).sqrt() * (std::f64::consts::TAU * turn).cos();
    (sigma * normal - sigma * sigma / 2.0).exp()
}
