//! Chooses the computer with the least predicted finish time: send + wait + load + run + return.

mod explain;
mod obstacle;

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use covey_protocol::{AttemptId, ModelAdvert, NodeId, Task};

pub use explain::{Candidate, Estimate, Placement};
use obstacle::Obstacle;
pub(crate) use obstacle::fits_beside;

use crate::queue::{Queue, Slot};
use crate::{Computer, End, Need, Part, Piece, Wishes};

/// Ordinary Wi-Fi, assumed until a transfer has been timed.
const UNMEASURED_BYTES_PER_S: f64 = 20e6;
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
    /// The finish time that it is ranked by: less than the estimate if that is an untested guess.
    rank_s: f64,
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
        is_wanted: impl Fn(AttemptId) -> bool,
    ) -> Self {
        let mut queues = BTreeMap::new();
        for computer in fleet.values() {
            for model in computer.models() {
                queues.entry((computer.id, model.engine.name.as_str())).or_insert_with(|| {
                    let age_s = (now - computer.heard_at).max(0.0);
                    let mut queue = Queue::new(model, computer.queue(), age_s);
                    queue.retain(|asker, attempt| asker != me || is_wanted(attempt));
                    queue
                });
            }
        }
        Self { me, now, fleet, speeds, queues }
    }

    pub fn rank(&self, question: Question) -> Ranking<'a> {
        let tie = |computer: &Computer| {
            BuildHasherDefault::<DefaultHasher>::default().hash_one((
                question.attempt.job,
                question.attempt.number,
                computer.id,
            ))
        };
        let assess = |computer| (computer, self.assess(computer, question));
        let mut ranked: Vec<_> = self.fleet.values().map(assess).collect();
        ranked.sort_by(|(a, first), (b, second)| match (first, second) {
            (Ok(first), Ok(second)) => first.compare(second).then_with(|| tie(a).cmp(&tie(b))),
            _ => (first.is_err(), &a.name).cmp(&(second.is_err(), &b.name)),
        });
        Ranking(ranked)
    }

    /// The best of one computer's engines for the piece.
    pub fn assess(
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

    pub fn remove(&mut self, runner: NodeId, attempt: AttemptId) {
        for (_, queue) in self.queues.iter_mut().filter(|((id, _), _)| *id == runner) {
            queue.retain(|_, other| other != attempt);
        }
    }

    pub fn finish_s(&self, runner: NodeId, attempt: AttemptId) -> Option<f64> {
        let queues = self.queues.range((runner, "")..).take_while(|((id, _), _)| *id == runner);
        queues.filter_map(|(_, queue)| queue.finish_s(attempt)).next()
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
        let slot = queue.slot(self.me, model, part.task.units(), fits);

        let declined = piece.attempts.iter().filter_map(|attempt| match attempt.ended {
            Some((at, End::Declined { wait_s })) if attempt.runner == computer.id => {
                (self.now - at < DECLINE_LASTS_S).then_some(wait_s)
            }
            _ => None,
        });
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
        let last_resort = if piece.failures().any(|(attempt, _)| attempt.runner == computer.id) {
            Some(LastResort::FailedBefore)
        } else if question.wishes.avoid_battery && advert.is_some_and(|a| a.on_battery) {
            Some(LastResort::OnBattery)
        } else {
            None
        };
        let rank_s = estimate.total_s() - doubt * (estimate.load_s + estimate.run_s);
        Choice { computer, model, estimate, slot, last_resort, rank_s }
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

    /// Whether some computer is only held up, and will be able to run the piece later.
    pub fn worth_waiting(&self, even_offline: bool) -> bool {
        let passes = |obstacle: &Obstacle| obstacle.passes(even_offline);
        self.0.iter().any(|(_, choice)| choice.as_ref().is_err_and(passes))
    }
}

impl Choice<'_> {
    pub fn is_last_resort(&self) -> bool {
        self.last_resort.is_some()
    }

    fn compare(&self, other: &Self) -> std::cmp::Ordering {
        // Closer than a hundredth, or than 10 ms, is a tie.
        let key = |choice: &Self| {
            let bucket = ((choice.rank_s + 1.0).ln() * 100.0) as i64;
            (choice.last_resort.map(|reason| reason as u8), bucket)
        };
        key(self).cmp(&key(other))
    }
}

fn output_bytes(task: &Task) -> f64 {
    match task {
        Task::Speak(_) => task.units() * 44e3,
        Task::Transcribe(task) => task.duration_s * 20.0,
        Task::Image(task) => f64::from(task.width) * f64::from(task.height) * 1.5,
    }
}
