//! When work in one engine's queue will finish. Askers and runners forecast with the same code.

use std::collections::BTreeSet;

use covey_protocol::{Advert, AttemptId, Gap, Holding, JobId, ModelAdvert, NodeId, Stage};

/// Unfinished work on one engine, in the order in which it will run.
#[derive(Debug, Clone)]
pub struct Queue<'a> {
    slots: usize,
    entries: Vec<Entry<'a>>,
    gap: Option<Gap>,
    /// The job that leaves the gap. Its own pieces gain nothing by using it.
    long_job: Option<JobId>,
}

#[derive(Debug, Clone, Copy)]
struct Entry<'a> {
    attempt: AttemptId,
    asker: NodeId,
    model: &'a str,
    running: bool,
    remaining_s: f64,
    turn_s: f64,
}

/// Where a new job would stand.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Slot {
    pub wait_s: f64,
    pub load_s: f64,
    pub run_s: f64,
    pub turn_s: f64,
    /// It would run between two steps of a long job.
    pub in_gap: bool,
}

/// How long a computer's busiest engine has work for.
pub fn backlog_s(advert: &Advert) -> f64 {
    let backlog = |model: &ModelAdvert| {
        let queue = Queue::new(model, &advert.queue, 0.0);
        queue.free_at(queue.entries.len()).into_iter().fold(0.0, f64::max)
    };
    advert.models.iter().map(backlog).fold(0.0, f64::max)
}

/// What is left of `gap` after a job of `seconds`.
pub fn shorten(gap: Gap, seconds: f64) -> Gap {
    Gap { starts_in_s: gap.starts_in_s + seconds, length_s: gap.length_s - seconds }
}

impl<'a> Queue<'a> {
    /// The queue of `model`'s engine, from `holdings` that are `age_s` old.
    pub fn new(model: &ModelAdvert, holdings: &'a [Holding], age_s: f64) -> Self {
        let slots = model.engine.slots.clamp(1, 1024) as usize;
        let mut queue = Self { slots, entries: Vec::new(), gap: None, long_job: None };
        for holding in holdings.iter().filter(|holding| holding.engine == model.engine.name) {
            let (running, elapsed_s) = match holding.stage {
                Stage::Finished => continue,
                Stage::Queued => (false, 0.0),
                Stage::Running { gap, .. } => {
                    if gap.is_some() {
                        (queue.gap, queue.long_job) = (gap, Some(holding.attempt.job));
                    }
                    (true, if queue.entries.len() < slots { age_s } else { 0.0 })
                }
            };
            queue.entries.push(Entry {
                attempt: holding.attempt,
                asker: holding.asker,
                model: &holding.model,
                running,
                remaining_s: (holding.remaining_s - elapsed_s).max(0.0),
                turn_s: holding.turn_s,
            });
        }
        queue
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// `fits_beside` says whether there is memory to run `model` beside the running job's.
    pub fn slot(
        &self,
        (asker, job): (NodeId, JobId),
        model: &ModelAdvert,
        units: f64,
        fits_beside: bool,
    ) -> Slot {
        // Start-time fair queuing: behind the asker's own work, and others' work up to that point.
        // Of its other batches only the next piece counts, so a new job takes turns with them too.
        let mut seen = BTreeSet::new();
        let own = self.entries.iter().filter(|entry| entry.asker == asker);
        let own = own.filter(|entry| entry.attempt.job == job || seen.insert(entry.attempt.job));
        let turn_s = own.map(|entry| entry.turn_s + entry.remaining_s).fold(0.0, f64::max);
        let ahead = self.ahead_of(turn_s);
        let run_s = model.pace.run_s(units);
        let uses_model = |entry: &Entry| entry.model == model.info.id;

        // The long job keeps its worker, so a short one with the same model loads a second copy.
        let in_use = self.entries.iter().any(|entry| entry.running && uses_model(entry));
        let load_s = if model.loaded && !in_use { 0.0 } else { model.pace.load_s };
        let may_pass = fits_beside && self.long_job != Some(job);
        if let Some(gap) = self.gap.filter(|gap| may_pass && load_s + run_s <= gap.length_s) {
            return Slot { wait_s: gap.starts_in_s, load_s, run_s, turn_s, in_gap: true };
        }

        let warm = model.loaded || self.entries[..ahead].iter().any(uses_model);
        let load_s = if warm { 0.0 } else { model.pace.load_s };
        Slot { wait_s: earliest(&self.free_at(ahead)).1, load_s, run_s, turn_s, in_gap: false }
    }

    /// Counts an offer that the runner's advert does not show yet.
    pub fn add(&mut self, attempt: AttemptId, asker: NodeId, model: &'a str, slot: Slot) {
        let Slot { turn_s, load_s, run_s, in_gap, .. } = slot;
        let remaining_s = load_s + run_s;
        self.gap = self.gap.map(|gap| if in_gap { shorten(gap, remaining_s) } else { gap });
        let entry = Entry { attempt, asker, model, running: false, remaining_s, turn_s };
        self.entries.insert(if in_gap { 0 } else { self.ahead_of(turn_s) }, entry);
    }

    pub fn retain(&mut self, keep: impl Fn(NodeId, AttemptId) -> bool) {
        self.entries.retain(|entry| keep(entry.asker, entry.attempt));
    }

    pub fn finish_s(&self, attempt: AttemptId) -> Option<f64> {
        let position = self.entries.iter().position(|entry| entry.attempt == attempt)?;
        Some(earliest(&self.free_at(position)).1 + self.entries[position].remaining_s)
    }

    fn ahead_of(&self, turn_s: f64) -> usize {
        let last = self.entries.iter().rposition(|entry| entry.running || entry.turn_s <= turn_s);
        last.map_or(0, |position| position + 1)
    }

    /// When each slot comes free after the first `count` entries.
    fn free_at(&self, count: usize) -> Vec<f64> {
        let mut slots = vec![0.0; self.slots];
        for entry in &self.entries[..count] {
            let (slot, _) = earliest(&slots);
            slots[slot] += entry.remaining_s;
        }
        slots
    }
}

fn earliest(slots: &[f64]) -> (usize, f64) {
    slots.iter().copied().enumerate().min_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or_default()
}
