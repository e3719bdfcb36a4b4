//! Decides what starts next, and which models stay in memory.

use std::collections::BTreeSet;

use covey_protocol::{Engine, Failure, FailureKind, Standing};

use super::run::Run;
use super::{Entry, Installed, RunId, Runner, RunnerAction, Worker, WorkerId};

impl Runner {
    pub(super) fn dispatch(&mut self, now: f64) {
        if self.conditions.standing == Standing::Paused {
            return self.stand_down();
        }
        let mut full = Vec::new();
        for n in 0..self.entries.len() {
            let work = &self.entries[n].held.work;
            if !self.entries[n].is_queued() || full.contains(&work.engine) {
                continue;
            }
            let Some(model) = self.conditions.model(work) else {
                let gone = format!("{} was removed or changed before the job started.", work.model);
                self.finish(now, n, Err(Failure::new(FailureKind::Engine, gone)));
                continue;
            };
            let evictable: u64 = self.idle_workers().map(|worker| worker.memory_bytes).sum();
            if self.running_on(&work.engine).count() >= model.engine.slots as usize {
                full.push(work.engine.clone());
            } else if self.can_start(now, model, self.conditions.free_memory_bytes + evictable) {
                self.start(now, n);
            }
        }
        self.share_with_short_jobs(now);
    }

    /// Unloads models that have been idle for too long or were removed, and spare second copies.
    pub(super) fn unload(&mut self, now: f64) {
        let stale = self.idle_workers().filter(|worker| {
            let installed = self.conditions.models.iter().any(|m| m.info.digest == worker.digest);
            let spare = self.idle_worker_for(&worker.digest) != Some(worker.id);
            let standing_back = self.conditions.standing == Standing::GpuInUse;
            let expired = now - worker.used_at >= self.conditions.unload_after_s;
            !installed || spare || standing_back || expired
        });
        for id in stale.map(|worker| worker.id).collect::<Vec<_>>() {
            self.stop_worker(id);
        }
    }

    pub(super) fn stop_worker(&mut self, id: WorkerId) {
        for worker in self.workers.extract_if(.., |worker| worker.id == id) {
            // An estimate, until the next reading.
            self.conditions.free_memory_bytes += worker.memory_bytes;
            self.actions.push_back(RunnerAction::StopWorker(id));
        }
    }

    /// Frees all memory. What was running goes back in the queue, at no cost to its attempts.
    fn stand_down(&mut self) {
        while let Some(worker) = self.workers.last() {
            self.stop_worker(worker.id);
        }
        let mut released = Vec::new();
        for entry in &mut self.entries {
            let Some(run) = entry.run.take() else { continue };
            self.actions.push_back(RunnerAction::Interrupt(run.id));
            released.extend(run.released.then_some(entry.held.id));
        }
        released.into_iter().for_each(|attempt| self.release(attempt));
    }

    /// A shortage of memory only holds a job back, since it may pass. A full disk keeps new work
    /// away, but what was accepted is tried, so that it ends or fails with that message.
    pub(super) fn can_start(&self, now: f64, model: &Installed, room_bytes: u64) -> bool {
        matches!(self.conditions.standing, Standing::Ready | Standing::DiskFull)
            && model.info.memory_bytes <= room_bytes
            && self.trouble(now, model).is_none()
    }

    pub(super) fn start(&mut self, now: f64, n: usize) {
        let Some(model) = &self.conditions.model(&self.entries[n].held.work).cloned() else {
            return;
        };
        let pace = self.history.pace(model, self.conditions.gflops);
        let warm = self.idle_worker_for(&model.info.digest);
        let cold = model.engine.is_built_in() && warm.is_none();
        let worker = if cold { Some(self.add_worker(now, model)) } else { warm };
        self.ids_made += 1;
        let id = RunId(self.ids_made);

        let unfinished = self.entries.iter().filter(|entry| entry.held.result.is_none());
        let jobs = unfinished.map(|entry| entry.held.id.job).collect::<BTreeSet<_>>().len();
        let held = &self.entries[n].held;
        let (attempt, work) = (held.id, held.work.clone());
        let run_s = pace.run_s(work.task.units());
        // A short job that went out of turn must not drag everyone's turn along with it.
        let unstarted = self.entries.iter().filter(|entry| entry.is_queued());
        let first_turn_s = unstarted.map(|entry| entry.turn_s).fold(f64::INFINITY, f64::min);
        self.turn_s = self.turn_s.max(first_turn_s) + run_s / jobs as f64;

        let load_s = cold.then_some(pace.load_s);
        self.entries[n].run = Some(Run::new(now, id, worker, load_s, run_s, pace.samples > 0));
        self.actions.push_back(RunnerAction::Start { run: id, worker, attempt, work });
    }

    /// Makes room by unloading the models that have been idle longest.
    fn add_worker(&mut self, now: f64, model: &Installed) -> WorkerId {
        let memory_bytes = model.info.memory_bytes;
        while self.conditions.free_memory_bytes < memory_bytes
            && let Some(oldest) = self.idle_workers().min_by(|a, b| a.used_at.total_cmp(&b.used_at))
        {
            self.stop_worker(oldest.id);
        }
        let free = &mut self.conditions.free_memory_bytes;
        *free = free.saturating_sub(memory_bytes);
        self.ids_made += 1;
        let id = WorkerId(self.ids_made);
        let digest = model.info.digest.clone();
        self.workers.push(Worker { id, digest, memory_bytes, used_at: now });
        id
    }

    fn idle_worker_for(&self, digest: &str) -> Option<WorkerId> {
        self.idle_workers().find(|worker| worker.digest == digest).map(|w| w.id)
    }

    fn idle_workers(&self) -> impl Iterator<Item = &Worker> {
        let is_busy = |id| self.running_on(Engine::BUILT_IN).any(|run| run.worker == Some(id));
        self.workers.iter().filter(move |worker| !is_busy(worker.id))
    }
}

impl Entry {
    pub(super) fn is_queued(&self) -> bool {
        self.run.is_none() && self.held.result.is_none()
    }
}
