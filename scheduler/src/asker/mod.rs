//! The side that owns a job. Only it numbers attempts, moves work and commits a result.

mod follow;
mod offer;
mod review;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use covey_protocol::{
    AttemptId, Failure, FailureKind, Instruction, JobId, NodeId, Outcome, Report,
};

use self::follow::Doubt;
use crate::clock::Clock;
use crate::{Attempt, Computer, End, Job, Order, Piece};

/// A piece stops after this many failures. Sleep, silence, pauses and moves are not failures.
const MAX_FAILURES: usize = 3;
/// The time of a smaller transfer says more about the disk than about the link.
const MEASURABLE_BYTES: u64 = 1 << 20;

#[derive(Debug)]
pub struct Asker {
    pub(crate) me: NodeId,
    pub(crate) fleet: BTreeMap<NodeId, Computer>,
    /// Bytes a second to each computer.
    speeds: BTreeMap<NodeId, f64>,
    /// Unfinished jobs.
    jobs: BTreeMap<JobId, Job>,
    clock: Clock,
    doubt: Doubt,
    ticks: usize,
    unsaved: BTreeSet<JobId>,
    actions: VecDeque<AskerAction>,
}

/// To be carried out in order: what a message relies on is always saved before it is sent.
#[derive(Debug, Clone, PartialEq)]
#[expect(clippy::large_enum_variant, reason = "most actions are the large kind")]
pub enum AskerAction {
    /// Write this job to disk. If it has ended, the asker has now forgotten it.
    Save(Box<Job>),
    SaveSpeeds(BTreeMap<NodeId, f64>),
    /// Report the end of an offer's journey to [`Asker::handle_sent`].
    Send {
        to: NodeId,
        attempt: AttemptId,
        instruction: Instruction,
    },
}

impl Asker {
    /// Takes up the unfinished `jobs` of an earlier run. Call [`Self::handle_fleet`] next.
    pub fn new(now: f64, me: NodeId, jobs: Vec<Job>, speeds: BTreeMap<NodeId, f64>) -> Self {
        Self {
            me,
            fleet: BTreeMap::new(),
            speeds,
            jobs: jobs.into_iter().map(|job| (job.id(), job)).collect(),
            clock: Clock::new(now),
            doubt: Doubt::new(now),
            ticks: 0,
            unsaved: BTreeSet::new(),
            actions: VecDeque::new(),
        }
    }

    pub fn jobs(&self) -> impl Iterator<Item = &Job> {
        self.jobs.values()
    }

    pub fn job(&self, id: JobId) -> Option<&Job> {
        self.jobs.get(&id)
    }

    pub fn computer(&self, id: NodeId) -> Option<&Computer> {
        self.fleet.get(&id)
    }

    /// Whether a result for `attempt` from `runner` would be committed.
    pub fn awaits(&self, runner: NodeId, attempt: AttemptId) -> bool {
        self.live(attempt).is_some_and(|live| live.runner == runner)
    }

    pub fn submit(&mut self, now: f64, order: Order) {
        self.advance(now);
        self.unsaved.insert(order.id);
        self.jobs.insert(order.id, Job::new(now, order));
        self.place_homeless(now);
    }

    pub fn cancel(&mut self, now: f64, id: JobId) {
        if let Some(job) = self.jobs.get_mut(&id).filter(|job| job.ended_at.is_none()) {
            job.cancelled = true;
            self.abandon(now, id, "Cancelled.");
        }
    }

    /// Fails every piece that has no result yet.
    pub fn abandon(&mut self, now: f64, id: JobId, why: &str) {
        for n in 0..self.jobs.get(&id).map_or(0, |job| job.pieces.len()) {
            self.conclude(now, id, n, Err(why.to_owned()));
        }
    }

    /// Sets who the members are, this computer included. Its id changes when it leaves a mesh.
    pub fn handle_fleet(&mut self, now: f64, me: NodeId, fleet: Vec<Computer>) {
        let members: BTreeSet<NodeId> = fleet.iter().map(|computer| computer.id).collect();
        self.fleet.retain(|id, _| members.contains(id));
        for job in self.jobs.values_mut().filter(|job| job.order.wishes.only_on == Some(self.me)) {
            job.order.wishes.only_on = Some(me);
        }
        self.me = me;
        let orphans = self.live_attempts().filter(|attempt| !members.contains(&attempt.runner));
        for attempt in orphans.map(|attempt| attempt.id).collect::<Vec<_>>() {
            self.end(now, attempt, End::Lost);
        }
        fleet.into_iter().for_each(|computer| self.observe(now, computer));
        self.place_homeless(now);
    }

    /// Takes in a member's new advert, or its coming or going.
    pub fn handle_computer(&mut self, now: f64, computer: Computer) {
        self.observe(now, computer);
        self.place_homeless(now);
    }

    /// An offer has arrived (`Ok(true)`), may not have (`Ok(false)`), or could not be taken in.
    pub fn handle_sent(&mut self, now: f64, attempt: AttemptId, arrived: Result<bool, Failure>) {
        let Some(live) = self.live_mut(attempt) else { return };
        live.sending = false;
        live.checked_at = Some(now);
        let (runner, took_s) = (live.runner, now - live.offered_at);
        match arrived {
            Ok(true) => self.learn_speed(attempt, runner, took_s),
            Ok(false) => {}
            Err(failure) => self.handle_report(now, runner, attempt, Report::Failed(failure)),
        }
    }

    /// The outputs of an awaited result must already be on disk.
    pub fn handle_report(&mut self, now: f64, from: NodeId, attempt: AttemptId, report: Report) {
        self.advance(now);
        let piece = self.jobs.get(&attempt.job).and_then(|job| job.piece_of(attempt));
        let Some(n) = piece.filter(|_| self.awaits(from, attempt)) else {
            if matches!(report, Report::Done(_) | Report::Failed(_)) {
                self.send(from, attempt, Instruction::Release);
            }
            return;
        };
        match report {
            Report::Done(outcome) => {
                if let Some(live) = self.live_mut(attempt) {
                    live.started_at.get_or_insert((now - outcome.busy_s).max(live.offered_at));
                }
                self.end(now, attempt, End::Done);
                self.conclude(now, attempt.job, n, Ok(outcome));
            }
            Report::Failed(failure) => {
                self.end(now, attempt, End::Failed(failure));
                if let Some(why) = reason_to_stop(&self.jobs[&attempt.job].pieces[n]) {
                    self.conclude(now, attempt.job, n, Err(why));
                }
            }
            Report::Declined { wait_s } => self.end(now, attempt, End::Declined { wait_s }),
            Report::Unknown => self.end(now, attempt, End::Lost),
        }
        self.place_homeless(now);
    }

    /// Call at least once a second.
    pub fn handle_tick(&mut self, now: f64) {
        self.advance(now);
        self.ticks = self.ticks.wrapping_add(1);
        self.release_unwanted();
        self.query_missing(now);
        self.place_homeless(now);
        self.rebalance(now);
    }

    pub fn poll_action(&mut self) -> Option<AskerAction> {
        let Some(id) = self.unsaved.pop_first() else { return self.actions.pop_front() };
        let job = self.jobs.get(&id)?.clone();
        if job.ended_at.is_some() {
            self.jobs.remove(&id);
        }
        Some(AskerAction::Save(Box::new(job)))
    }

    fn learn_speed(&mut self, attempt: AttemptId, runner: NodeId, took_s: f64) {
        let job = &self.jobs[&attempt.job];
        let input = job.piece_of(attempt).and_then(|n| job.order.parts[n].input.as_ref());
        // The pieces of a batch share the link, so only a lone transfer shows its speed.
        let alone = job.pieces.len() == 1 && took_s > 0.0;
        if let Some(input) = input.filter(|input| alone && input.bytes >= MEASURABLE_BYTES) {
            let measured = input.bytes as f64 / took_s;
            let speed = self.speeds.entry(runner).or_insert(measured);
            *speed = (*speed * measured).sqrt();
            self.actions.push_back(AskerAction::SaveSpeeds(self.speeds.clone()));
        }
    }

    /// Gives piece `n` its one result, and ends the job if it was the last.
    fn conclude(&mut self, now: f64, id: JobId, n: usize, result: Result<Outcome, String>) {
        let Some(job) = self.jobs.get_mut(&id).filter(|job| job.pieces[n].result.is_none()) else {
            return;
        };
        let end = if result.is_ok() { End::Overtaken } else { End::Cancelled };
        let piece = &mut job.pieces[n];
        piece.obstacle.take_if(|_| result.is_ok());
        piece.result = Some(result);
        let others: Vec<AttemptId> = piece.live().map(|attempt| attempt.id).collect();
        if job.pieces.iter().all(|piece| piece.result.is_some()) {
            job.ended_at = Some(now);
        }
        self.unsaved.insert(id);
        others.into_iter().for_each(|attempt| self.end(now, attempt, end.clone()));
    }

    fn end(&mut self, now: f64, id: AttemptId, end: End) {
        let Some(attempt) = self.live_mut(id) else { return };
        let runner_holds_it = !matches!(end, End::Declined { .. } | End::Lost);
        attempt.ended = Some((now, end));
        attempt.progress = None;
        let runner = attempt.runner;
        self.unsaved.insert(id.job);
        if runner_holds_it {
            self.send(runner, id, Instruction::Release);
        }
    }

    fn send(&mut self, to: NodeId, attempt: AttemptId, instruction: Instruction) {
        self.actions.push_back(AskerAction::Send { to, attempt, instruction });
    }

    fn live(&self, id: AttemptId) -> Option<&Attempt> {
        self.jobs.get(&id.job)?.attempts().find(|a| a.id == id && a.ended.is_none())
    }

    fn live_mut(&mut self, id: AttemptId) -> Option<&mut Attempt> {
        let pieces = self.jobs.get_mut(&id.job)?.pieces.iter_mut();
        pieces.flat_map(|piece| &mut piece.attempts).find(|a| a.id == id && a.ended.is_none())
    }

    fn live_attempts(&self) -> impl Iterator<Item = &Attempt> {
        self.jobs().flat_map(|job| &job.pieces).flat_map(Piece::live)
    }
}

fn reason_to_stop(piece: &Piece) -> Option<String> {
    let (attempt, failure) = piece.failures().last()?;
    if let Some((_, bad)) = piece.failures().find(|(_, f)| f.kind == FailureKind::BadInput) {
        return Some(bad.message.clone());
    }
    let runner = attempt.runner_name();
    (piece.failures().count() >= MAX_FAILURES)
        .then(|| format!("It failed {MAX_FAILURES} times, last on {runner}: {failure}"))
}
