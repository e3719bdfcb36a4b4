//! Lets short jobs run between two steps of a long one, when there is memory for both.

use covey_protocol::{Engine, Gap};

use super::run::Phase;
use super::{Runner, RunnerAction};
use crate::queue::shorten;

/// Jobs are given by their place among the runner's entries.
pub(super) struct Passage {
    pub long: usize,
    /// The waiting jobs that will go before the rest of the long one.
    pub short: Vec<usize>,
    /// The room that is left after those.
    pub gap: Option<Gap>,
}

impl Runner {
    pub(super) fn passage(&self, now: f64) -> Option<Passage> {
        let runs = self.entries.iter().enumerate().filter_map(|(n, e)| Some((n, e.run.as_ref()?)));
        let on_workers = runs.filter(|(_, run)| run.worker.is_some());
        let (long, run) = on_workers.clone().min_by_key(|(_, run)| run.id)?;
        let others = || self.workers.iter().filter(|worker| Some(worker.id) != run.worker);
        let room_bytes = others().map(|worker| worker.memory_bytes).sum::<u64>()
            + self.conditions.free_memory_bytes;

        let mut passage = Passage { long, short: Vec::new(), gap: run.gap(now) };
        for (_, passing) in on_workers.filter(|&(n, _)| n != long) {
            passage.gap = passage.gap.map(|gap| shorten(gap, passing.remaining_s(now)));
        }
        for (n, entry) in self.entries.iter().enumerate().filter(|(_, entry)| entry.is_queued()) {
            let Some(gap) = passage.gap else { break };
            let work = &entry.held.work;
            let cost_s = self.cost_s(work, others().any(|worker| worker.digest == work.digest));
            let can_start = |model| self.can_start(now, model, room_bytes);
            if work.engine == Engine::BUILT_IN
                && entry.held.id.job != self.entries[long].held.id.job
                && cost_s <= gap.length_s
                && self.conditions.model(work).is_some_and(can_start)
            {
                passage.short.push(n);
                passage.gap = Some(shorten(gap, cost_s));
            }
        }
        Some(passage)
    }

    /// Stops the long job after its step while a short one waits, and resumes it afterwards.
    pub(super) fn share_with_short_jobs(&mut self, now: f64) {
        let is_alone = self.running_on(Engine::BUILT_IN).count() == 1;
        let Some(passage) = self.passage(now).filter(|_| is_alone) else { return };
        let long = self.entries[passage.long].run.as_mut();
        let Some(long) = long.filter(|long| !long.released) else { return };
        match (long.phase, passage.short.first()) {
            (Phase::Working, Some(_)) => {
                long.phase = Phase::Yielding;
                self.actions.push_back(RunnerAction::Suspend(long.id));
            }
            (Phase::Suspended { .. }, Some(&short)) => self.start(now, short),
            (Phase::Suspended { .. }, None) => {
                long.resume(now);
                self.actions.push_back(RunnerAction::Resume(long.id));
            }
            _ => {}
        }
    }
}
