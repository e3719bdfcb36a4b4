//! Finds a computer for each piece, and a better one when things change.
//!
//! Work moves in one way only, whether its runner is slow, paused or silent: a second attempt is
//! offered elsewhere, and once both are confirmed the later one is released.

use covey_protocol::{AttemptId, Instruction, JobId, NodeId, Stage, Work};

use super::Asker;
use crate::placement::{Choice, Plan, Question, Ranking};
use crate::{Attempt, End, Job, Order, Piece, Placement};

/// Waiting work moves when that cuts its remaining time to this share, and by `MOVE_GAIN_S`.
const MOVE_SHARE: f64 = 0.85;
const MOVE_GAIN_S: f64 = 0.1;
/// Work that has started loses its progress, so the gain must be far greater.
const RESTART_SHARE: f64 = 0.4;
const RESTART_GAIN_S: f64 = 5.0;
/// A runner declines only if it would be well past the next best computer.
const DECLINE_FACTOR: f64 = 1.1;
const DECLINE_SLACK_S: f64 = 0.1;
/// After this many, an offer can no longer be declined and a piece no longer moves for speed.
const MAX_DETOURS: usize = 8;

/// What to do about one piece, worked out while the plan borrows the asker.
enum Decision {
    Offer { attempt: Box<Attempt>, instruction: Instruction },
    Release(AttemptId),
    Wait(Option<Placement>),
    Fail(Placement),
}

impl Asker {
    /// Where each piece of `order` would go, without sending it.
    pub fn preview(&self, now: f64, order: Order) -> Job {
        let mut job = Job::new(now, order);
        let mut plan = self.plan(now);
        let mut next = next_attempt(&job);
        for n in 0..job.pieces.len() {
            match self.place(now, &mut plan, &job, n, &mut next) {
                Decision::Offer { attempt, .. } => job.add_attempt(n, *attempt),
                Decision::Wait(obstacle) => job.pieces[n].obstacle = obstacle,
                Decision::Fail(obstacle) => job.pieces[n].obstacle = Some(obstacle),
                Decision::Release(_) => {}
            }
        }
        job
    }

    pub(crate) fn plan(&self, now: f64) -> Plan<'_> {
        let mut plan = Plan::new(self.me, now, &self.fleet, &self.speeds, |attempt| {
            self.live(attempt).is_some()
        });
        for job in self.jobs() {
            for (n, piece) in job.pieces.iter().enumerate() {
                for attempt in piece.live() {
                    let runner = self.fleet.get(&attempt.runner);
                    let unconfirmed = runner.filter(|runner| runner.holding(attempt.id).is_none());
                    let assess = |runner| plan.assess(runner, question(job, n, attempt.id)).ok();
                    if let Some(choice) = unconfirmed.and_then(assess) {
                        plan.add(attempt.id, &choice);
                    }
                }
            }
        }
        plan
    }

    /// Places every piece that no reachable computer has.
    pub(super) fn place_homeless(&mut self, now: f64) {
        let in_hand = |attempt: &Attempt| {
            let online = self.fleet.get(&attempt.runner).is_some_and(|c| c.link.is_some());
            online || now < self.trusts_silence_from
        };
        let decisions = self.decide(
            now,
            |job| job.open_pieces().filter(|&n| !job.pieces[n].live().any(in_hand)).collect(),
            |plan, job, n, next| Some(self.place(now, plan, job, n, next)),
        );
        self.apply(now, decisions);
    }

    /// Moves work that another computer would now finish clearly sooner, last in line first.
    pub(super) fn rebalance(&mut self, now: f64) {
        let decisions = self.decide(
            now,
            |job| job.open_pieces().rev().collect(),
            |plan, job, n, next| self.reconsider(now, plan, job, n, next),
        );
        self.apply(now, decisions);
    }

    fn decide<'a>(
        &'a self,
        now: f64,
        pieces: impl Fn(&Job) -> Vec<usize>,
        decide: impl Fn(&mut Plan<'a>, &Job, usize, &mut AttemptId) -> Option<Decision>,
    ) -> Vec<(JobId, usize, Decision)> {
        let mut jobs: Vec<&Job> = self.jobs().collect();
        jobs.sort_by(|a, b| a.asked_at.total_cmp(&b.asked_at));
        let (mut plan, mut decisions) = (None, Vec::new());
        for job in jobs {
            let mut next = next_attempt(job);
            for n in pieces(job) {
                let plan = plan.get_or_insert_with(|| self.plan(now));
                decisions.extend(decide(plan, job, n, &mut next).map(|d| (job.id(), n, d)));
            }
        }
        decisions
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
        if ranking.worth_waiting(accepted || job.order.wishes.patient) || piece.live().count() > 0 {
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
        let ranking = plan.rank(question(job, n, *next));
        let can_start = |runner| ranking.choices().any(|choice| choice.computer.id == runner);

        // Each confirmed attempt with its finish time. An unconfirmed one may change everything.
        let mut confirmed = Vec::new();
        for attempt in piece.live() {
            let runner = self.fleet.get(&attempt.runner).filter(|runner| runner.link.is_some());
            let Some(runner) = runner else { continue };
            let running = matches!(runner.holding(attempt.id)?.stage, Stage::Running { .. });
            let finish_s = plan.finish_s(runner.id, attempt.id)?;
            let held_up = !running && !can_start(runner.id);
            confirmed.push((attempt, running, if held_up { f64::INFINITY } else { finish_s }));
        }
        let &(attempt, running, finish_s) = confirmed.iter().max_by(|a, b| a.2.total_cmp(&b.2))?;
        if confirmed.len() > 1 {
            plan.remove(attempt.runner, attempt.id);
            return Some(Decision::Release(attempt.id));
        }

        let other = ranking.choices().find(|choice| choice.computer.id != attempt.runner);
        let Some(other) = other.filter(|other| is_worth_moving(piece, running, finish_s, other))
        else {
            let obstacle = || ranking.explain(&job.order.need, self.me, None, None);
            return Some(Decision::Wait(finish_s.is_infinite().then(obstacle)));
        };
        plan.remove(attempt.runner, attempt.id);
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

struct Offer<'o, 'a> {
    now: f64,
    me: NodeId,
    job: &'o Job,
    n: usize,
    ranking: &'o Ranking<'a>,
    /// The computer that has the piece now, and when it would finish.
    leaving: Option<(NodeId, f64)>,
}

impl<'a> Offer<'_, 'a> {
    fn make(self, plan: &mut Plan<'a>, choice: &Choice<'a>, next: &mut AttemptId) -> Decision {
        let Self { now, me, job, n, ranking, leaving } = self;
        let (id, runner, part) = (*next, choice.computer.id, &job.order.parts[n]);
        next.number += 1;
        plan.add(id, choice);

        let others = ranking.choices().filter(|c| c.computer.id != runner && !c.is_last_resort());
        let alternatives = others.map(|c| c.estimate.total_s()).chain(leaving.map(|(_, s)| s));
        let limit_s = alternatives
            .min_by(f64::total_cmp)
            .filter(|next_best_s| next_best_s.is_finite() && detours(&job.pieces[n]) < MAX_DETOURS)
            .map(|next_best_s| next_best_s.max(choice.estimate.total_s()))
            .map(|next_best_s| next_best_s * DECLINE_FACTOR + DECLINE_SLACK_S);
        let work = Work {
            engine: choice.model.engine.name.clone(),
            model: choice.model.info.id.clone(),
            digest: choice.model.info.digest.clone(),
            task: part.task.clone(),
            has_input: part.input.is_some(),
        };
        let attempt = Attempt {
            id,
            runner,
            engine: work.engine.clone(),
            placement: ranking.explain(&job.order.need, me, Some(choice), leaving),
            offered_at: now,
            started_at: None,
            ended: None,
            progress: None,
            sending: true,
            checked_at: None,
        };
        let instruction = Instruction::Offer { work, limit_s };
        Decision::Offer { attempt: Box::new(attempt), instruction }
    }
}

impl Job {
    fn open_pieces(&self) -> impl DoubleEndedIterator<Item = usize> {
        (0..self.pieces.len()).filter(|&n| self.pieces[n].result.is_none())
    }

    fn add_attempt(&mut self, n: usize, attempt: Attempt) {
        let piece = &mut self.pieces[n];
        // The prediction is the first one that a runner stood by.
        if piece.attempts.iter().all(|a| matches!(a.ended, Some((_, End::Declined { .. })))) {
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
    } else if to.is_last_resort() || detours(piece) >= MAX_DETOURS {
        false
    } else if running {
        // Only once, and only to a measured engine, or two bad guesses would trade it for ever.
        let restarted = piece.attempts.iter().filter(|a| a.started_at.is_some()).count() > 1;
        !restarted && to.model.pace.samples > 0 && gains(RESTART_SHARE, RESTART_GAIN_S)
    } else {
        gains(MOVE_SHARE, MOVE_GAIN_S)
    }
}

fn detours(piece: &Piece) -> usize {
    let is_detour = |end: &End| matches!(end, End::Declined { .. } | End::Overtaken);
    piece
        .attempts
        .iter()
        .filter(|a| a.ended.as_ref().is_some_and(|(_, end)| is_detour(end)))
        .count()
}

fn question(job: &Job, n: usize, attempt: AttemptId) -> Question<'_> {
    let Order { need, wishes, parts, .. } = &job.order;
    Question { need, wishes: *wishes, part: &parts[n], piece: &job.pieces[n], attempt }
}

fn next_attempt(job: &Job) -> AttemptId {
    AttemptId { job: job.id(), number: job.attempts().count() as u32 + 1 }
}
