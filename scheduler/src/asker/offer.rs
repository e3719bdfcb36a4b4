//! Turns a choice of computer into an attempt, and the message that offers it.

use covey_protocol::{AttemptId, Instruction, NodeId, Work};

use super::review::Decision;
use crate::placement::{Choice, Plan, Ranking};
use crate::{Attempt, Job};

/// A runner declines only if it would be well past the next best computer.
const DECLINE_FACTOR: f64 = 1.1;
const DECLINE_SLACK_S: f64 = 0.1;
/// After this many, a piece with nowhere to run can no longer be declined.
const MAX_DECLINES: usize = 8;

pub(super) struct Offer<'o, 'a> {
    pub now: f64,
    pub me: NodeId,
    pub job: &'o Job,
    pub n: usize,
    pub ranking: &'o Ranking<'a>,
    /// The computer that has the piece now, and when it would finish.
    pub leaving: Option<(NodeId, f64)>,
}

impl<'a> Offer<'_, 'a> {
    pub fn make(self, plan: &mut Plan<'a>, choice: &Choice<'a>, next: &mut AttemptId) -> Decision {
        let Self { now, me, job, n, ranking, leaving } = self;
        let (id, runner, part) = (*next, choice.computer.id, &job.order.parts[n]);
        next.number += 1;
        plan.add(id, choice);

        let declines = job.pieces[n].attempts.iter().filter(|a| a.was_declined()).count();
        let may_decline = declines < MAX_DECLINES || leaving.is_some_and(|(_, s)| s.is_finite());
        let others = ranking.choices().filter(|c| c.computer.id != runner && !c.is_last_resort());
        let alternatives = others.map(|c| c.estimate.total_s()).chain(leaving.map(|(_, s)| s));
        let limit_s = alternatives
            .min_by(f64::total_cmp)
            .filter(|next_best_s| next_best_s.is_finite() && may_decline)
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
            listed: None,
            checked_at: None,
        };
        let instruction = Instruction::Offer { work, limit_s };
        Decision::Offer { attempt: Box::new(attempt), instruction }
    }
}
