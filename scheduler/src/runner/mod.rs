//! The side that does the work: accepts attempts, runs them in a fair order, and keeps each
//! result until its asker releases it.

mod advert;
mod dispatch;
mod history;
mod interface;
mod run;
mod short_jobs;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use covey_protocol::{
    AttemptId, Failure, FailureKind, Instruction, NodeId, Outcome, Report, Standing, Work,
};
pub use history::History;
pub use interface::{Conditions, Held, Installed, RunEvent, RunId, RunnerAction, WorkerId};
use run::{Phase, Run};

use crate::clock::Clock;
use crate::placement::fits_beside;
use crate::queue::{Queue, Slot};

/// What a runner that cannot start anything answers when it declines.
const NOT_SOON_S: f64 = 3600.0;
const LONGEST_REST_S: f64 = 60.0;

#[derive(Debug)]
pub struct Runner {
    conditions: Conditions,
    history: History,
    /// In the fair order.
    entries: Vec<Entry>,
    workers: Vec<Worker>,
    /// Models that have just failed, by engine and id.
    resting: BTreeMap<(String, String), Rest>,
    members: BTreeSet<NodeId>,
    /// Former members, whose last offers may still be on their way.
    removed: BTreeSet<NodeId>,
    /// The turn that a new asker's job gets. It advances as one job's share of the work done.
    turn_s: f64,
    ids_made: u64,
    clock: Clock,
    actions: VecDeque<RunnerAction>,
}

#[derive(Debug)]
struct Entry {
    held: Held,
    turn_s: f64,
    run: Option<Run>,
}

#[derive(Debug)]
struct Worker {
    id: WorkerId,
    digest: String,
    memory_bytes: u64,
    used_at: f64,
}

#[derive(Debug)]
struct Rest {
    failures: i32,
    until: f64,
    cause: String,
}

impl Runner {
    /// Takes up what an earlier run `held`. Work that was under way starts again.
    pub fn new(now: f64, conditions: Conditions, history: History, held: Vec<Held>) -> Self {
        let mut runner = Self {
            conditions,
            history,
            entries: Vec::new(),
            workers: Vec::new(),
            resting: BTreeMap::new(),
            members: BTreeSet::new(),
            removed: BTreeSet::new(),
            turn_s: 0.0,
            ids_made: 0,
            clock: Clock::new(now),
            actions: VecDeque::new(),
        };
        for held in held {
            let turn_s = runner.slot(now, &held).turn_s;
            runner.enqueue(held, turn_s);
        }
        runner
    }

    pub fn holds(&self, attempt: AttemptId) -> bool {
        self.position(attempt).is_some()
    }

    pub fn is_working(&self) -> bool {
        self.entries.iter().any(|entry| entry.run.is_some())
    }

    pub fn handle_conditions(&mut self, now: f64, conditions: Conditions) {
        self.conditions = conditions;
        self.handle_tick(now);
    }

    /// Drops the work of askers that are no longer members.
    pub fn handle_members(&mut self, now: f64, members: &[NodeId]) {
        self.advance(now);
        self.removed.append(&mut self.members);
        self.members.extend(members);
        self.removed.retain(|id| !members.contains(id));
        let orphans = self.entries.iter().filter(|entry| !members.contains(&entry.held.asker));
        for attempt in orphans.map(|entry| entry.held.id).collect::<Vec<_>>() {
            self.release(attempt);
        }
        self.dispatch(now);
    }

    /// An offer's input must already be on disk.
    pub fn handle_instruction(
        &mut self,
        now: f64,
        from: NodeId,
        attempt: AttemptId,
        instruction: Instruction,
    ) {
        self.advance(now);
        let held = self.position(attempt).map(|n| &self.entries[n].held);
        match (instruction, held) {
            (_, Some(held)) if held.asker != from => {}
            (Instruction::Release, _) => self.release(attempt),
            (Instruction::Offer { .. }, None) if self.removed.contains(&from) => {
                self.actions.push_back(RunnerAction::Delete(attempt));
            }
            (Instruction::Offer { work, limit_s }, None) => {
                self.consider(now, Held { id: attempt, asker: from, work, result: None }, limit_s);
            }
            (Instruction::Query, None) => self.send(from, attempt, Report::Unknown),
            (Instruction::Query | Instruction::Offer { .. }, Some(held)) => {
                if let Some(result) = held.result.clone() {
                    self.send(from, attempt, result.map_or_else(Report::Failed, Report::Done));
                }
            }
        }
        self.dispatch(now);
    }

    pub fn handle_run(&mut self, now: f64, id: RunId, event: RunEvent) {
        self.advance(now);
        let is_it = |entry: &Entry| entry.run.as_ref().is_some_and(|run| run.id == id);
        let Some(n) = self.entries.iter().position(is_it) else { return };
        let Entry { held, run: Some(run), .. } = &mut self.entries[n] else { return };
        match event {
            RunEvent::Loaded if run.phase == Phase::Loading => {
                let load_s = run.loaded(now);
                if let Some(model) = self.conditions.model(&held.work) {
                    self.history.record_load(model, load_s);
                }
            }
            RunEvent::Progress(progress) => {
                let projected_s = run.advanced(now, progress);
                if let Some((model, run_s)) = self.conditions.model(&held.work).zip(projected_s) {
                    self.history.revise_guess(model, held.work.task.units(), run_s);
                }
            }
            RunEvent::Suspended if run.phase == Phase::Yielding => {
                run.phase = Phase::Suspended { since: now };
            }
            RunEvent::Loaded | RunEvent::Suspended => {}
            RunEvent::Finished(result) => self.finish(now, n, result),
        }
        self.dispatch(now);
    }

    /// A worker has died. Its run, if it had one, is reported separately.
    pub fn handle_worker_exit(&mut self, id: WorkerId) {
        self.stop_worker(id);
    }

    /// Call at least once a second.
    pub fn handle_tick(&mut self, now: f64) {
        self.advance(now);
        let is_stalled = |entry: &Entry| entry.run.as_ref().is_some_and(|run| run.is_stalled(now));
        while let Some(n) = self.entries.iter().position(is_stalled) {
            self.actions
                .extend(self.entries[n].run.as_ref().map(|r| RunnerAction::Interrupt(r.id)));
            let stalled = Failure::new(FailureKind::Crashed, "The engine stopped making progress.");
            self.finish(now, n, Err(stalled));
        }
        self.unload(now);
        self.dispatch(now);
    }

    pub fn poll_action(&mut self) -> Option<RunnerAction> {
        self.actions.pop_front()
    }

    fn advance(&mut self, now: f64) {
        if let Some(jump_s) = self.clock.advance(now) {
            self.entries.iter_mut().filter_map(|e| e.run.as_mut()).for_each(|run| run.skip(jump_s));
            self.resting.values_mut().for_each(|rest| rest.until += jump_s);
            self.workers.iter_mut().for_each(|worker| worker.used_at += jump_s);
        }
    }

    fn consider(&mut self, now: f64, held: Held, limit_s: Option<f64>) {
        let (to, attempt) = (held.asker, held.id);
        let slot = self.slot(now, &held);
        if limit_s.is_some_and(|limit_s| slot.wait_s + slot.load_s + slot.run_s > limit_s) {
            self.actions.push_back(RunnerAction::Delete(attempt));
            return self.send(to, attempt, Report::Declined { wait_s: slot.wait_s });
        }
        self.actions.push_back(RunnerAction::Save(Box::new(held.clone())));
        self.enqueue(held, self.turn_s + slot.turn_s);
    }

    /// An attempt whose model has gone is first in line, to fail with that message.
    fn slot(&self, now: f64, Held { id, asker, work, .. }: &Held) -> Slot {
        let Some(model) = self.conditions.model(work) else { return Slot::default() };
        let (model, holdings) = (self.advertise(now, model), self.queue(now));
        let fits = fits_beside(&model, self.conditions.free_memory_bytes, &holdings);
        let slot = Queue::new(&model, &holdings, 0.0).slot(
            (*asker, id.job),
            &model,
            work.task.units(),
            fits,
        );
        let ready = self.conditions.standing == Standing::Ready && model.trouble.is_none();
        if ready { slot } else { Slot { wait_s: NOT_SOON_S, ..slot } }
    }

    fn enqueue(&mut self, held: Held, turn_s: f64) {
        let position = self.entries.partition_point(|entry| entry.turn_s <= turn_s);
        self.entries.insert(position, Entry { held, turn_s, run: None });
    }

    fn release(&mut self, attempt: AttemptId) {
        let Some(n) = self.position(attempt) else { return };
        match &mut self.entries[n].run {
            Some(run) if run.released => {}
            Some(run) => {
                run.released = true;
                self.actions.push_back(RunnerAction::Interrupt(run.id));
            }
            None => {
                self.entries.remove(n);
                self.actions.push_back(RunnerAction::Delete(attempt));
            }
        }
    }

    fn finish(&mut self, now: f64, n: usize, mut result: Result<Outcome, Failure>) {
        let run = self.entries[n].run.take();
        let held = &self.entries[n].held;
        let (to, attempt, work) = (held.asker, held.id, held.work.clone());
        if let Some(run) = run {
            self.learn(now, &work, &run, &result);
            if let Ok(outcome) = &mut result {
                outcome.busy_s = run.busy_s(now);
            }
            let crashed = result.as_ref().is_err_and(|f| f.kind == FailureKind::Crashed);
            match self.workers.iter_mut().find(|worker| Some(worker.id) == run.worker) {
                Some(&mut Worker { id, .. }) if crashed || run.phase == Phase::Loading => {
                    self.stop_worker(id);
                }
                Some(worker) => worker.used_at = now,
                None => {}
            }
            if run.released {
                return self.release(attempt);
            }
        }
        self.entries[n].held.result = Some(result.clone());
        self.actions.push_back(RunnerAction::Save(Box::new(self.entries[n].held.clone())));
        self.send(to, attempt, result.map_or_else(Report::Failed, Report::Done));
    }

    fn learn(&mut self, now: f64, work: &Work, run: &Run, result: &Result<Outcome, Failure>) {
        let key = (work.engine.clone(), work.model.clone());
        match result {
            Ok(_) => drop(self.resting.remove(&key)),
            // Taken away for being slow: it needed at least this long, and must not look quick again.
            Err(_) if run.released && run.is_overdue(now) => {}
            Err(failure) if run.released || failure.kind == FailureKind::BadInput => return,
            Err(failure) => {
                // A broken engine has an empty queue, and would otherwise look the least busy.
                let failures = self.resting.get(&key).map_or(0, |rest| rest.failures) + 1;
                let until = now + 2f64.powi(failures - 1).min(LONGEST_REST_S);
                self.resting.insert(key, Rest { failures, until, cause: failure.message.clone() });
                return;
            }
        }
        if let Some(model) = self.conditions.model(work) {
            self.history.record_run(model, work.task.units(), run.run_s(now));
            self.actions.push_back(RunnerAction::SaveHistory(self.history.clone()));
        }
    }

    fn running_on<'a>(&'a self, engine: &'a str) -> impl Iterator<Item = &'a Run> {
        let on_engine = self.entries.iter().filter(move |entry| entry.held.work.engine == engine);
        on_engine.filter_map(|entry| entry.run.as_ref())
    }

    fn position(&self, attempt: AttemptId) -> Option<usize> {
        self.entries.iter().position(|entry| entry.held.id == attempt)
    }

    fn send(&mut self, to: NodeId, attempt: AttemptId, report: Report) {
        self.actions.push_back(RunnerAction::Send { to, attempt, report });
    }
}
