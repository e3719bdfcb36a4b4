//! One attempt while an engine has it: how far it has got, and how long it still needs.

use covey_protocol::{Gap, Progress};

use super::{RunId, WorkerId};

/// A run is stuck when it has been silent this long, and `STALL_FACTOR` times longer than expected.
const STALL_FLOOR_S: f64 = 120.0;
/// The same, when the expectation is only a guess.
const UNMEASURED_STALL_FLOOR_S: f64 = 1800.0;
const STALL_FACTOR: f64 = 5.0;
/// The speed of less than this share of a run says little about the rest.
const TELLING_SHARE: f64 = 0.04;
/// A job counts as short beside one that still needs this many times longer.
const SHORT_BY: f64 = 4.0;
/// Short jobs may add this share to a long one's time, in all.
const MAX_DELAY_SHARE: f64 = 0.5;

#[derive(Debug)]
pub struct Run {
    pub id: RunId,
    /// Absent on an attached engine.
    pub worker: Option<WorkerId>,
    pub phase: Phase,
    pub progress: Progress,
    /// The asker has released it, and the engine has been told to stop.
    pub released: bool,
    measured: bool,
    started_at: f64,
    /// When loading ended, or is expected to.
    loaded_at: f64,
    expected_end: f64,
    expected_run_s: f64,
    heard_at: f64,
    step_s: Option<f64>,
    delay_left_s: f64,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Phase {
    Loading,
    Working,
    /// It will stop after this step, to let a short job through.
    Yielding,
    Suspended {
        since: f64,
    },
}

impl Run {
    /// `load_s` is absent when the model is ready.
    pub fn new(
        now: f64,
        id: RunId,
        worker: Option<WorkerId>,
        load_s: Option<f64>,
        run_s: f64,
        measured: bool,
    ) -> Self {
        let (phase, stage) = match load_s {
            Some(_) => (Phase::Loading, "loading the model"),
            None => (Phase::Working, "starting"),
        };
        let loaded_at = now + load_s.unwrap_or_default();
        Self {
            id,
            worker,
            phase,
            progress: Progress { stage: stage.to_owned(), fraction: 0.0 },
            released: false,
            measured,
            started_at: now,
            loaded_at,
            expected_end: loaded_at + run_s,
            expected_run_s: run_s,
            heard_at: now,
            step_s: None,
            delay_left_s: run_s * MAX_DELAY_SHARE,
        }
    }

    /// Returns how long the load took.
    pub fn loaded(&mut self, now: f64) -> f64 {
        (self.phase, self.loaded_at, self.heard_at) = (Phase::Working, now, now);
        self.expected_end = now + self.expected_run_s;
        "starting".clone_into(&mut self.progress.stage);
        now - self.started_at
    }

    /// Returns how long the whole run will take, if that had only been a guess until now.
    pub fn advanced(&mut self, now: f64, progress: Progress) -> Option<f64> {
        // Unlike `clamp`, `max` turns NaN into a number.
        let done = f64::from(progress.fraction).max(0.0);
        let left = 1.0 - done.min(1.0);
        let projected_s = (!self.measured && done >= TELLING_SHARE).then(|| self.run_s(now) / done);
        self.expected_run_s = projected_s.unwrap_or(self.expected_run_s);
        // The further it has got, the more its own speed counts against the expected one.
        self.expected_end = now + left * (left * self.expected_run_s + self.run_s(now));
        if progress.fraction > 0.0 {
            self.step_s = Some((now - self.heard_at).max(self.step_s.unwrap_or_default()));
        }
        (self.progress, self.heard_at) = (progress, now);
        projected_s
    }

    pub fn resume(&mut self, now: f64) {
        if let Phase::Suspended { since } = self.phase {
            self.delay_left_s -= now - since;
            self.skip(now - since);
        }
        self.phase = Phase::Working;
    }

    /// Leaves out time in which the run could not have advanced.
    pub fn skip(&mut self, seconds: f64) {
        let times =
            [&mut self.started_at, &mut self.loaded_at, &mut self.expected_end, &mut self.heard_at];
        times.into_iter().for_each(|time| *time += seconds);
        if let Phase::Suspended { since } = &mut self.phase {
            *since += seconds;
        }
    }

    pub fn busy_s(&self, now: f64) -> f64 {
        now - self.started_at
    }

    pub fn run_s(&self, now: f64) -> f64 {
        (now - self.loaded_at).max(0.0)
    }

    pub fn is_overdue(&self, now: f64) -> bool {
        self.phase == Phase::Working && self.run_s(now) > self.expected_run_s
    }

    /// A late run is taken to need as long again as it is late, so a stuck one sheds its queue.
    pub fn remaining_s(&self, now: f64) -> f64 {
        let now = if let Phase::Suspended { since } = self.phase { since } else { now };
        if self.released { 0.0 } else { (self.expected_end - now).abs() }
    }

    pub fn is_stalled(&self, now: f64) -> bool {
        let expected_s = self.step_s.unwrap_or(self.expected_end - self.started_at);
        let floor_s = if self.measured { STALL_FLOOR_S } else { UNMEASURED_STALL_FLOOR_S };
        let silent = now - self.heard_at > floor_s.max(STALL_FACTOR * expected_s);
        silent && !matches!(self.phase, Phase::Suspended { .. })
    }

    /// The room that it would make for a short job. Only a worker can stop between steps.
    pub fn gap(&self, now: f64) -> Option<Gap> {
        let step_s = self.step_s.filter(|_| self.worker.is_some() && !self.released)?;
        let starts_in_s = match self.phase {
            Phase::Suspended { .. } => 0.0,
            _ => (self.heard_at + step_s - now).max(0.0),
        };
        let delayed_s = if let Phase::Suspended { since } = self.phase { now - since } else { 0.0 };
        let length_s = (self.remaining_s(now) / SHORT_BY).min(self.delay_left_s - delayed_s);
        (length_s > 0.0).then_some(Gap { starts_in_s, length_s })
    }
}
