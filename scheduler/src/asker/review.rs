//! Finds a computer for each piece, and a better one when things change.
//!
//! Work moves in one way only, whether its runner is slow, paused or silent: a second attempt is
//! offered elsewhere, and once both are confirmed the later one is released.

use std::collections::{BTreeMap, BTreeSet};

use covey_protocol::{AttemptId, Instruction, JobId};

use super::Asker;
use super::offer::Offer;
use crate::job::Listed;
use crate::placement::{Choice, Plan, Question};
use crate::{Attempt, End, Job, Order, Piece, Placement};

/// Waiting work moves when that cuts its remaining time to this share, and by `MOVE_GAIN_S`.
const MOVE_SHARE: f64 = 0.85;
const MOVE_GAIN_S: f64 = 0.1;
/// Work that has started loses its progress, so the gain must be far greater.
const RESTART_SHARE: f64 = 0.4;
const RESTART_GAIN_S: f64 = 5.0;
/// A piece that has been offered this often no longer moves for speed.
const MAX_ATTEMPTS: usize = 24;
/// Each tick looks again at about this many pieces, so a huge batch takes several.
const REVIEWED_PER_TICK: usize = 32;

/// What to do about one piece, worked out while the plan borrows the asker.
pub(super) enum Decision {
    Offer { attempt: Box<Attempt>, instruction: Instruction },
    Release(AttemptId),
    Wait(Option<Placement>),
    Fail(Placement),
}

impl Asker {
    /// Where each piece of `order` would go, without sending it.
    pub fn preview(&self, now: f64, order: Order) -> Job {
        let mut job = Job::new(now, order);
        let pieces = in_order((0..job.pieces.len()).map(|n| (&job, n)));
        for (_, n, decision) in self.place_all(now, pieces) {
            match decision {
                Decision::Offer { attempt, .. } => job.add_attempt(n, *attempt),
                Decision::Wait(obstacle) => job.pieces[n].obstacle = obstacle,
                Decision::Fail(obstacle) => job.pieces[n].obstacle = Some(obstacle),
                Decision::Release(_) => {}
            }
        }
        job
    }

    pub(crate) fn plan(&self, now: f64) -> Plan<'_> {
        let wanted: BTreeSet<AttemptId> = self.live_attempts().map(|attempt| attempt.id).collect();
        let mut plan = Plan::new(self.me, now, &self.fleet, &self.speeds, &wanted);
        for (job, n) in self.open_pieces() {
            for attempt in job.pieces[n].live().filter(|attempt| attempt.listed.is_none()) {
                if let Some(choice) = plan.assess_attempt(attempt, question(job, n, attempt.id)) {
                    plan.add(attempt.id, &choice);
                }
            }
        }
        plan
    }

    /// Places every piece that no reachable computer has.
    pub(super) fn place_homeless(&mut self, now: f64) {
        let in_hand = |attempt: &Attempt| {
            let runner = attempt.runner;
            attempt.listed.is_some() || self.is_online(runner) || self.doubt.covers(now, runner)
        };
        let homeless = self.open_pieces().filter(|&(job, n)| !job.pieces[n].live().any(in_hand));
        let decisions = self.place_all(now, in_order(homeless));
        self.apply(now, decisions);
    }

    /// Moves work that another computer would now finish clearly sooner, last in line first.
    pub(super) fn rebalance(&mut self, now: f64) {
        let pieces = in_order(self.open_pieces());
        let stride = pieces.len().div_ceil(REVIEWED_PER_TICK).max(1);
        let due = pieces.into_iter().rev().skip(self.ticks % stride).step_by(stride);
        let decisions =
            self.decide(now, due, |plan, job, n, next| self.reconsider(now, plan, job, n, next));
        self.apply(now, decisions);
    }

    fn open_pieces(&self) -> impl Iterator<Item = (&Job, usize)> {
        let pieces = self.jobs().flat_map(|job| (0..job.pieces.len()).map(move |n| (job, n)));
        pieces.filter(|&(job, n)| job.pieces[n].result.is_none())
    }

    fn decide<'a>(
        &'a self,
        now: f64,
        pieces: impl IntoIterator<Item = (&'a Job, usize)>,
        decide: impl Fn(&mut Plan<'a>, &Job, usize, &mut AttemptId) -> Option<Decision>,
    ) -> Vec<(JobId, usize, Decision)> {
        let (mut plan, mut next_attempts) = (None, BTreeMap::new());
        let decisions = pieces.into_iter().filter_map(|(job, n)| {
            let plan = plan.get_or_insert_with(|| self.plan(now));
            let next = next_attempts.entry(job.id()).or_insert_with(|| next_attempt(job));
            Some((job.id(), n, decide(plan, job, n, next)?))
        });
        decisions.collect()
    }

    fn place_all(&self, now: f64, pieces: Vec<(&Job, usize)>) -> Vec<(JobId, usize, Decision)> {
        self.decide(now, pieces, |plan, job, n, next| Some(self.place(now, plan, job, n, next)))
    }

    fn place<'a>(
        &self,
        now: f64,
        plan: &mut Plan<'a>,
        job: &Job,
        n: usize,
        next: &mut AttemptId,
    ) -> Decision {
        let ranking = plan.rank(question(job, n, *next));
        if let Some(best) = ranking.best() {
            let offer = Offer { now, me: self.me, job, n, ranking: &ranking, leaving: None };
            return offer.make(plan, best, next);
        }
        let piece = &job.pieces[n];
        let accepted = piece.obstacle.is_some() || !piece.attempts.is_empty();
        let obstacle = ranking.explain(&job.order.need, self.me, None, None);
        // After a restart, nothing may be known yet of the computer that an accepted job waits for.
        if ranking.worth_waiting(accepted || job.order.wishes.patient)
            || accepted && ranking.is_incomplete()
            || piece.live().count() > 0
        {
            Decision::Wait(Some(obstacle))
        } else {
            Decision::Fail(obstacle)
        }
    }

    fn reconsider<'a>(
        &'a self,
        now: f64,
        plan: &mut Plan<'a>,
        job: &Job,
        n: usize,
        next: &mut AttemptId,
    ) -> Option<Decision> {
        let piece = &job.pieces[n];
        let question = question(job, n, *next);

        // Each confirmed attempt with its finish time. An unconfirmed one may change everything.
        let mut confirmed = Vec::new();
        for attempt in piece.live().filter(|attempt| self.is_online(attempt.runner)) {
            let running = attempt.listed.filter(|&l| l != Listed::Finished)? == Listed::Running;
            let held_up = !running && plan.assess_attempt(attempt, question).is_none();
            let finish_s = plan.finish_s(attempt).filter(|_| !held_up);
            confirmed.push((attempt, running, finish_s.unwrap_or(f64::INFINITY)));
        }
        let &(attempt, running, finish_s) = confirmed.iter().max_by(|a, b| a.2.total_cmp(&b.2))?;
        if confirmed.len() > 1 {
            plan.remove(attempt);
            return Some(Decision::Release(attempt.id));
        }

        let ranking = plan.rank(question);
        let other = ranking.choices().find(|choice| !choice.runs(attempt));
        let Some(other) = other.filter(|other| is_worth_moving(piece, running, finish_s, other))
        else {
            let obstacle = || ranking.explain(&job.order.need, self.me, None, None);
            return Some(Decision::Wait(finish_s.is_infinite().then(obstacle)));
        };
        plan.remove(attempt);
        let leaving = Some((attempt.runner, finish_s));
        Some(Offer { now, me: self.me, job, n, ranking: &ranking, leaving }.make(plan, other, next))
    }

    fn apply(&mut self, now: f64, decisions: Vec<(JobId, usize, Decision)>) {
        for (id, n, decision) in decisions {
            let Some(job) = self.jobs.get_mut(&id) else { continue };
            match decision {
                Decision::Offer { attempt, instruction } => {
                    let (runner, attempt_id) = (attempt.runner, attempt.id);
                    job.add_attempt(n, *attempt);
                    self.unsaved.insert(id);
                    self.send(runner, attempt_id, instruction);
                }
                Decision::Release(attempt) => self.end(now, attempt, End::Overtaken),
                Decision::Wait(obstacle) => job.pieces[n].obstacle = obstacle,
                Decision::Fail(obstacle) => {
                    let why = format!("No computer can run this job:{}", obstacle.reasons());
                    job.pieces[n].obstacle = Some(obstacle);
                    self.conclude(now, id, n, Err(why));
                }
            }
        }
    }
}

impl Job {
    fn add_attempt(&mut self, n: usize, attempt: Attempt) {
        let piece = &mut self.pieces[n];
        // The prediction is the first one that a runner stood by.
        if piece.attempts.iter().all(Attempt::was_declined) {
            let total_s = attempt.placement.chosen().and_then(|chosen| chosen.total_s);
            let finish_s = attempt.offered_at - self.asked_at + total_s.unwrap_or_default();
            self.predicted_s = Some(finish_s.max(self.predicted_s.unwrap_or_default()));
        }
        piece.obstacle = None;
        piece.attempts.push(attempt);
    }
}

fn is_worth_moving(piece: &Piece, running: bool, finish_s: f64, to: &Choice) -> bool {
    let total_s = to.estimate.total_s();
    let gains = |share, gain_s| total_s < finish_s * share && total_s < finish_s - gain_s;
    if finish_s.is_infinite() {
        true
    } else if to.is_last_resort() || piece.attempts.len() >= MAX_ATTEMPTS {
        false
    } else if running {
        // Only once, and only to a measured engine, or two bad guesses would trade it for ever.
        let restarted = piece.attempts.iter().filter(|a| a.started_at.is_some()).count() > 1;
        !restarted && to.model.pace.samples > 0 && gains(RESTART_SHARE, RESTART_GAIN_S)
    } else {
        gains(MOVE_SHARE, MOVE_GAIN_S)
    }
}

/// Oldest job first. Within a batch the longest piece goes first, so that short ones fill the end.
fn in_order<'a>(pieces: impl Iterator<Item = (&'a Job, usize)>) -> Vec<(&'a Job, usize)> {
    let mut pieces: Vec<_> = pieces.collect();
    let units = |job: &Job, n: usize| job.order.parts[n].task.units();
    pieces.sort_by(|&(a, m), &(b, n)| {
        a.asked_at.total_cmp(&b.asked_at).then_with(|| units(b, n).total_cmp(&units(a, m)))
    });
    pieces
}

fn question(job: &Job, n: usize, attempt: AttemptId) -> Question<'_> {
    let Order { need, wishes, parts, .. } = &job.order;
    Question { need, wishes: *wishes, part: &parts[n], piece: &job.pieces[n], attempt }
}

fn next_attempt(job: &Job) -> AttemptId {
    AttemptId { job: job.id(), number: job.attempts().count() as u32 + 1 }
}
