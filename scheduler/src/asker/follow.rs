//! Keeps an asker's attempts in step with what their runners say, across silence and sleep.

use std::collections::{BTreeMap, BTreeSet};

use covey_protocol::{AttemptId, Instruction, NodeId, Stage};

use super::{Asker, AskerAction};
use crate::job::Listed;
use crate::placement::UNMEASURED_BYTES_PER_S;
use crate::{Attempt, Computer};

/// After starting or waking, an asker has this long to hear from its runners before it gives
/// their work to others.
const RECONNECT_S: f64 = 6.0;
/// How long an attempt may be missing from its runner's queue before the runner is asked about it.
const QUERY_AFTER_S: f64 = 2.0;

/// The time after starting or waking, in which a runner's silence may be this computer's own.
#[derive(Debug)]
pub(super) struct Doubt {
    until: f64,
    /// Those that have connected since, and whose silence therefore means what it says.
    cleared: BTreeSet<NodeId>,
}

impl Doubt {
    pub fn new(now: f64) -> Self {
        Self { until: now + RECONNECT_S, cleared: BTreeSet::new() }
    }

    pub fn covers(&self, now: f64, runner: NodeId) -> bool {
        now < self.until && !self.cleared.contains(&runner)
    }
}

impl Asker {
    pub(super) fn advance(&mut self, now: f64) {
        if self.clock.advance(now).is_some() {
            self.doubt = Doubt::new(now);
        }
    }

    pub(super) fn observe(&mut self, now: f64, computer: Computer) {
        self.advance(now);
        let serial = |computer: &Computer| computer.link.map(|link| link.serial);
        let reconnected = self.fleet.get(&computer.id).and_then(serial) != serial(&computer);
        if reconnected && computer.link.is_some() {
            self.doubt.cleared.insert(computer.id);
            // It may be a better link, and one that looks slow would never be used to find out.
            if let Some(speed) = self.speeds.get_mut(&computer.id) {
                *speed = speed.max((*speed * UNMEASURED_BYTES_PER_S).sqrt());
            }
        }
        let own = computer.queue().iter().filter(|holding| holding.asker == self.me);
        let stages: BTreeMap<AttemptId, &Stage> = own.map(|h| (h.attempt, &h.stage)).collect();
        let pieces = self.jobs.values_mut().flat_map(|job| &mut job.pieces);
        for attempt in pieces.flat_map(|piece| &mut piece.attempts) {
            if attempt.ended.is_none() && attempt.runner == computer.id {
                attempt.checked_at.take_if(|_| reconnected);
                attempt.progress.take_if(|_| computer.link.is_none());
                attempt.follow(now, stages.get(&attempt.id).copied());
            }
        }
        self.fleet.insert(computer.id, computer);
        if reconnected {
            self.query_missing(now);
        }
    }

    /// A runner goes on listing an attempt until a release gets through, so none needs saving.
    pub(super) fn release_unwanted(&mut self) {
        let wanted: BTreeSet<AttemptId> = self.live_attempts().map(|attempt| attempt.id).collect();
        for computer in self.fleet.values() {
            for holding in computer.queue() {
                if holding.asker == self.me && !wanted.contains(&holding.attempt) {
                    let (to, attempt) = (computer.id, holding.attempt);
                    let instruction = Instruction::Release;
                    self.actions.push_back(AskerAction::Send { to, attempt, instruction });
                }
            }
        }
    }

    /// An attempt that is neither queued nor running has a result to collect, or was lost.
    pub(super) fn query_missing(&mut self, now: f64) {
        let is_missing = |attempt: &&Attempt| {
            let under_way = matches!(attempt.listed, Some(Listed::Queued | Listed::Running));
            let recent = |at: f64| (0.0..QUERY_AFTER_S).contains(&(now - at));
            let due = !attempt.sending && !attempt.checked_at.is_some_and(recent);
            !under_way && due && self.is_online(attempt.runner)
        };
        let missing = self.live_attempts().filter(is_missing).map(|a| (a.runner, a.id));
        for (runner, id) in missing.collect::<Vec<_>>() {
            self.live_mut(id).into_iter().for_each(|attempt| attempt.checked_at = Some(now));
            self.send(runner, id, Instruction::Query);
        }
    }

    pub(super) fn is_online(&self, computer: NodeId) -> bool {
        self.fleet.get(&computer).is_some_and(|computer| computer.link.is_some())
    }
}

impl Attempt {
    fn follow(&mut self, now: f64, stage: Option<&Stage>) {
        self.listed = stage.map(|stage| match stage {
            Stage::Queued => {
                (self.progress, self.checked_at) = (None, Some(now));
                Listed::Queued
            }
            Stage::Running { progress, .. } => {
                self.started_at.get_or_insert(now);
                (self.progress, self.checked_at) = (Some(progress.clone()), Some(now));
                Listed::Running
            }
            // Its progress stands while the result is on its way.
            Stage::Finished => Listed::Finished,
        });
    }
}
