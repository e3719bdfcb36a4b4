//! Chooses the computer with the least predicted finish time: send + wait + load + run + return.

mod explain;
mod obstacle;

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use covey_protocol::{AttemptId, ModelAdvert, NodeId, Task};

pub use explain::{Candidate, Estimate, Placement};
use obstacle::Obstacle;
pub(crate) use obstacle::fits_beside;

use crate::queue::{Queue, Slot};
use crate::{Attempt, Computer, End, Need, Part, Piece, Wishes};

/// Ordinary Wi-Fi, assumed until a transfer has been timed.
pub(crate) const UNMEASURED_BYTES_PER_S: f64 = 20e6;
const OWN_DISK_BYTES_PER_S: f64 = 1e9;
/// By then the runner's advert has caught up with what it said when it declined.
const DECLINE_LASTS_S: f64 = 2.0;

/// Every engine's queue as this asker expects it, its own unconfirmed offers included.
pub(crate) struct Plan<'a> {
    me: NodeId,
    now: f64,
    fleet: &'a BTreeMap<NodeId, Computer>,
    speeds: &'a BTreeMap<NodeId, f64>,
    queues: BTreeMap<(NodeId, &'a str), Queue<'a>>,
}

/// One piece of work to find a computer for.
#[derive(Clone, Copy)]
pub(crate) struct Question<'q> {
    pub need: &'q Need,
    pub wishes: Wishes,
    pub part: &'q Part,
    pub piece: &'q Piece,
    /// Breaks ties, differently for each attempt, so that askers who agree do not all pick one.
    pub attempt: AttemptId,
}

/// Every computer, best first.
pub(crate) struct Ranking<'a>(Vec<(&'a Computer, Result<Choice<'a>, Obstacle<'a>>)>);

/// A way to run the piece.
#[derive(Clone, Copy)]
pub(crate) struct Choice<'a> {
    pub computer: &'a Computer,
    pub model: &'a ModelAdvert,
    pub estimate: Estimate,
    slot: Slot,
    last_resort: Option<LastResort>,
    /// The finish time that it is ranked by: less than the estimate if that is an untested guess,
    /// and more if askers are crowding.
    rank_s: f64,
    lot: u16,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum LastResort {
    OnBattery,
    FailedBefore,
}

impl<'a> Plan<'a> {
    pub fn new(
        me: NodeId,
        now: f64,
        fleet: &'a BTreeMap<NodeId, Computer>,
        speeds: &'a BTreeMap<NodeId, f64>,
        wanted: &BTreeSet<AttemptId>,
    ) -> Self {
        let mut queues = BTreeMap::new();
        for computer in fleet.values() {
            for model in computer.models() {
                queues.entry((computer.id, model.engine.name.as_str())).or_insert_with(|| {
                    let age_s = (now - computer.heard_at).max(0.0);
                    let mut queue = Queue::new(model, computer.queue(), age_s);
                    queue.retain(|asker, attempt| asker != me || wanted.contains(&attempt));
                    queue
                });
            }
        }
        Self { me, now, fleet, speeds, queues }
    }

    pub fn rank(&self, question: Question) -> Ranking<'a> {
        let assess = |computer| (computer, self.assess(computer, question));
        let mut ranked: Vec<_> = self.fleet.values().map(assess).collect();
        ranked.sort_by(|(a, first), (b, second)| match (first, second) {
            (Ok(first), Ok(second)) => first.compare(second),
            _ => (first.is_err(), &a.name).cmp(&(second.is_err(), &b.name)),
        });
        Ranking(ranked)
    }

    /// The engine that has `attempt`, if it could start the piece.
    pub fn assess_attempt(&self, attempt: &Attempt, question: Question) -> Option<Choice<'a>> {
        let computer = self.fleet.get(&attempt.runner)?;
        let models = obstacle::usable_models(computer, question.need, question.wishes).ok()?;
        let model = models.into_iter().find(|model| model.engine.name == attempt.engine)?;
        Some(self.choice(computer, model, question))
    }

    /// The best of one computer's engines for the piece.
    fn assess(
        &self,
        computer: &'a Computer,
        question: Question,
    ) -> Result<Choice<'a>, Obstacle<'a>> {
        let models = obstacle::usable_models(computer, question.need, question.wishes)?;
        let choices = models.into_iter().map(|model| self.choice(computer, model, question));
        choices.min_by(Choice::compare).ok_or(Obstacle::NotInstalled)
    }

    /// Counts an offer, so that later pieces see it.
    pub fn add(&mut self, attempt: AttemptId, choice: &Choice<'a>) {
        let key = (choice.computer.id, choice.model.engine.name.as_str());
        if let Some(queue) = self.queues.get_mut(&key) {
            queue.add(attempt, self.me, &choice.model.info.id, choice.slot);
        }
    }

    pub fn remove(&mut self, attempt: &Attempt) {
        if let Some(queue) = self.key(attempt).and_then(|key| self.queues.get_mut(&key)) {
            queue.retain(|_, other| other != attempt.id);
        }
    }

    pub fn finish_s(&self, attempt: &Attempt) -> Option<f64> {
        self.queues.get(&self.key(attempt)?)?.finish_s(attempt.id)
    }

    fn key(&self, attempt: &Attempt) -> Option<(NodeId, &'a str)> {
        let mut engines = self.fleet.get(&attempt.runner)?.models().iter().map(|m| &m.engine.name);
        Some((attempt.runner, engines.find(|engine| **engine == attempt.engine)?))
    }

    fn choice(
        &self,
        computer: &'a Computer,
        model: &'a ModelAdvert,
        question: Question,
    ) -> Choice<'a> {
        let Question { part, piece, .. } = question;
        let queue = &self.queues[&(computer.id, model.engine.name.as_str())];
        let advert = computer.advert.as_deref();
        let fits = advert.is_some_and(|a| fits_beside(model, a.free_memory_bytes, &a.queue));
        let slot = queue.slot((self.me, question.attempt.job), model, part.task.units(), fits);

        let is_here = |attempt: &Attempt| attempt.is_on(computer, model);
        let declines = piece.attempts.iter().filter_map(|attempt| match attempt.ended {
            Some((at, End::Declined { wait_s })) => {
                (0.0..DECLINE_LASTS_S).contains(&(self.now - at)).then_some((attempt, wait_s))
            }
            _ => None,
        });
        let declined = declines.clone().filter(|(attempt, _)| is_here(attempt)).map(|(_, s)| s);
        let input_bytes = part.input.as_ref().map_or(0, |input| input.bytes);
        let estimate = Estimate {
            send_s: self.transfer_s(computer, input_bytes as f64),
            wait_s: declined.fold(slot.wait_s, f64::max),
            load_s: slot.load_s,
            run_s: slot.run_s,
            return_s: self.transfer_s(computer, output_bytes(&part.task)),
        };

        // An engine that is never tried is never measured, so an idle one gets the benefit of the
        // doubt: all of it for an attached server, half where a calibration informs the guess.
        let doubt = match (model.pace.samples == 0 && queue.is_empty(), model.engine.is_built_in())
        {
            (false, _) => 0.0,
            (true, true) => 0.5,
            (true, false) => 1.0,
        };
        let last_resort = if piece.failures().any(|(attempt, _)| is_here(attempt)) {
            Some(LastResort::FailedBefore)
        } else if question.wishes.avoid_battery && advert.is_some_and(|a| a.on_battery) {
            Some(LastResort::OnBattery)
        } else {
            None
        };
        // Askers who keep being declined are chasing the same runner, and must spread out by lot.
        let AttemptId { job, number } = question.attempt;
        let hasher = BuildHasherDefault::<DefaultHasher>::default();
        let lot = hasher.hash_one((job, number, computer.id)) as u16;
        let spread = if declines.count() > 1 { f64::from(lot) / f64::from(u16::MAX) } else { 0.0 };
        let rank_s = estimate.total_s() + (spread - doubt) * (estimate.load_s + estimate.run_s);
        Choice { computer, model, estimate, slot, last_resort, rank_s, lot }
    }

    fn transfer_s(&self, computer: &Computer, bytes: f64) -> f64 {
        let own = computer.id == self.me;
        let assumed = if own { OWN_DISK_BYTES_PER_S } else { UNMEASURED_BYTES_PER_S };
        let bytes_per_s = self.speeds.get(&computer.id).copied().unwrap_or(assumed);
        computer.link.map_or(0.0, |link| link.round_trip_s) + bytes / bytes_per_s
    }
}

impl<'a> Ranking<'a> {
    pub fn choices(&self) -> impl Iterator<Item = &Choice<'a>> {
        self.0.iter().filter_map(|(_, choice)| choice.as_ref().ok())
    }

    pub fn best(&self) -> Option<&Choice<'a>> {
        self.choices().next()
    }

    /// Whether some member has not said what it can run.
    pub fn is_incomplete(&self) -> bool {
        self.0.iter().any(|(_, choice)| matches!(choice, Err(Obstacle::NeverSeen)))
    }

    /// Whether some computer is only held up, and will be able to run the piece later.
    pub fn worth_waiting(&self, even_offline: bool) -> bool {
        let passes = |obstacle: &Obstacle| obstacle.passes(even_offline);
        self.0.iter().any(|(_, choice)| choice.as_ref().is_err_and(passes))
    }
}

impl Choice<'_> {
    pub fn runs(&self, attempt: &Attempt) -> bool {
        attempt.is_on(self.computer, self.model)
    }

    pub fn is_last_resort(&self) -> bool {
        self.last_resort.is_some()
    }

    fn compare(&self, other: &Self) -> std::cmp::Ordering {
        // Closer than a hundredth, or than 10 ms, is a tie.
        let key = |choice: &Self| {
            let bucket = ((choice.rank_s + 1.0).ln() * 100.0) as i64;
            (choice.last_resort.map(|reason| reason as u8), bucket, choice.lot)
        };
        key(self).cmp(&key(other))
    }
}

impl Attempt {
    fn is_on(&self, computer: &Computer, model: &ModelAdvert) -> bool {
        self.runner == computer.id && self.engine == model.engine.name
    }
}

fn output_bytes(task: &Task) -> f64 {
    match task {
        Task::Speak(_) => task.units() * 44e3,
        Task::Transcribe(task) => task.duration_s * 20.0,
        Task::Image(task) => f64::from(task.width) * f64::from(task.height) * 1.5,
    }
}
