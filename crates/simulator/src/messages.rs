//! What nodes send each other, and what each end does with it.

use std::sync::Arc;

use covey_protocol::{
    Advert, AttemptId, Failure, FailureKind, Instruction, JobId, JobMessage, NodeId, Report,
    Standing,
};
use covey_scheduler::{Computer, Link};

use crate::World;
use crate::ask::output_bytes;
use crate::node::number;
use crate::shell::Input;

pub enum Body {
    Advert(Arc<Advert>),
    Job(Box<JobMessage>),
    /// The end of an offer's journey.
    Receipt(AttemptId, Result<bool, Failure>),
}

impl From<JobMessage> for Body {
    fn from(message: JobMessage) -> Self {
        Self::Job(Box::new(message))
    }
}

impl World {
    /// Offers of one job to one runner go one after another, and a release overtakes them.
    pub(crate) fn instruct(&mut self, n: usize, to: NodeId, attempt: AttemptId, what: Instruction) {
        if let Instruction::Offer { .. } = what {
            let offers = self.process(n).offers.entry((to, attempt.job)).or_default();
            offers.push_back((attempt, what));
            if offers.len() == 1 {
                self.send_next_offer(n, to, attempt.job);
            }
            return;
        }
        if what == Instruction::Release {
            self.forget_offer(n, to, attempt);
        }
        self.send(n, to, JobMessage::ToRunner(attempt, what).into());
    }

    pub(crate) fn receive(&mut self, n: usize, from: NodeId, serial: u64, body: Body) {
        let now = self.clock(n);
        match body {
            Body::Advert(advert) => self.hear(n, from, serial, advert),
            Body::Job(message) => match *message {
                JobMessage::ToAsker(attempt, report) => {
                    self.process(n).asker.handle_report(now, from, attempt, report);
                }
                JobMessage::ToRunner(attempt, instruction) => {
                    self.take_instruction(n, from, attempt, instruction);
                }
            },
            Body::Receipt(attempt, arrived) => {
                self.forget_offer(n, from, attempt);
                self.process(n).asker.handle_sent(now, attempt, arrived);
            }
        }
    }

    pub(crate) fn lose_link(&mut self, n: usize, peer: usize, serial: u64) {
        let (now, id) = (self.clock(n), self.id(peer));
        let known = self.asker(n).computer(id);
        if let Some(known) = known.filter(|known| known.link.is_some_and(|l| l.serial == serial)) {
            let computer = Computer { link: None, ..known.clone() };
            self.process(n).asker.handle_computer(now, computer);
            self.fail_offers(n, id);
        }
    }

    /// The size of the files that travel with a message.
    pub(crate) fn bytes(&self, body: &Body) -> u64 {
        let Body::Job(message) = body else { return 0 };
        match **message {
            JobMessage::ToRunner(attempt, Instruction::Offer { .. }) => {
                self.ledger.part(attempt).input.as_ref().map_or(0, |input| input.bytes)
            }
            JobMessage::ToAsker(attempt, Report::Done(_)) => {
                output_bytes(&self.ledger.part(attempt).task)
            }
            _ => 0,
        }
    }

    fn take_instruction(&mut self, n: usize, from: NodeId, attempt: AttemptId, what: Instruction) {
        if let Instruction::Offer { work, .. } = &what {
            let refused = work.has_input && self.nodes[n].standing == Standing::DiskFull;
            let full = || Failure::new(FailureKind::Engine, "The disk is full.");
            self.send(n, from, Body::Receipt(attempt, (!refused).then_some(true).ok_or_else(full)));
            if refused {
                return;
            }
        }
        let now = self.clock(n);
        self.process(n).runner.handle_instruction(now, from, attempt, what);
    }

    fn hear(&mut self, n: usize, id: NodeId, serial: u64, advert: Arc<Advert>) {
        let (now, peer) = (self.clock(n), number(id));
        let latency_s = |n: usize| self.nodes[n].machine.latency_s;
        let round_trip_s = if peer == n { 0.0 } else { 2.0 * latency_s(n).max(latency_s(peer)) };
        let Some(known) = self.asker(n).computer(id) else {
            // Members merge their rosters before anything else.
            let body = Body::Advert(advert);
            self.later(0.0, n, Input::Roster);
            return self.later(0.0, n, Input::Received { from: id, serial, body });
        };
        let replaced = known.link.is_some_and(|link| link.serial != serial);
        let (name, link) = (known.name.clone(), Some(Link { serial, round_trip_s }));
        let computer = Computer { id, name, link, advert: Some(advert), heard_at: now };
        self.process(n).asker.handle_computer(now, computer);
        if replaced {
            self.fail_offers(n, id);
        }
    }

    fn send_next_offer(&mut self, n: usize, to: NodeId, job: JobId) {
        let next = self.process(n).offers.get(&(to, job)).and_then(|offers| offers.front());
        if let Some((attempt, offer)) = next.cloned()
            && !self.send(n, to, JobMessage::ToRunner(attempt, offer).into())
        {
            self.fail_offers(n, to);
        }
    }

    fn forget_offer(&mut self, n: usize, to: NodeId, attempt: AttemptId) {
        let Some(offers) = self.process(n).offers.get_mut(&(to, attempt.job)) else {
            return;
        };
        let was_on_its_way = offers.front().is_some_and(|(first, _)| *first == attempt);
        offers.retain(|(other, _)| *other != attempt);
        if was_on_its_way {
            self.send_next_offer(n, to, attempt.job);
        }
    }

    fn fail_offers(&mut self, n: usize, peer: NodeId) {
        let now = self.clock(n);
        let process = self.process(n);
        let failed = process.offers.extract_if(.., |&(to, _), _| to == peer);
        for (attempt, _) in failed.flat_map(|(_, offers)| offers) {
            process.asker.handle_sent(now, attempt, Ok(false));
        }
    }
}
