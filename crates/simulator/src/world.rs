//! The simulated computers together, and the loop that takes them through time.

use covey_protocol::{Advert, JobId, NodeId};
use covey_scheduler::{Asker, Job, Order};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use crate::agenda::Agenda;
use crate::ledger::Ledger;
use crate::network::{Network, Traffic};
use crate::node::Node;
use crate::shell::Input;
use crate::{Ask, Change, Flaw, Machine, Record};

pub(crate) type Random = Xoshiro256PlusPlus;

/// Computers are numbered in the order in which they were given.
pub struct World {
    pub(crate) agenda: Agenda<Event>,
    pub(crate) random: Random,
    pub(crate) nodes: Vec<Node>,
    pub(crate) network: Network,
    pub(crate) ledger: Ledger,
    pub(crate) tick_s: f64,
}

pub(crate) enum Event {
    /// Lost if the node's process has ended since, and put off while it sleeps.
    Node {
        node: usize,
        boot: u32,
        input: Input,
    },
    Network(Traffic),
}

impl World {
    /// Computers that have been paired, and up for ten seconds. They tick as the product does.
    pub fn new(seed: u64, machines: impl IntoIterator<Item = Machine>) -> Self {
        Self::ticking_every(0.2, seed, machines)
    }

    pub fn ticking_every(
        tick_s: f64,
        seed: u64,
        machines: impl IntoIterator<Item = Machine>,
    ) -> Self {
        let mut random = Random::seed_from_u64(seed);
        let node = |(n, machine)| Node::new(n, machine, &mut random);
        let nodes: Vec<Node> = machines.into_iter().enumerate().map(node).collect();
        let (network, ledger) = (Network::default(), Ledger::default());
        let mut world = Self { agenda: Agenda::new(), random, nodes, network, ledger, tick_s };
        (0..world.nodes.len()).for_each(|n| world.change(n, Change::Start));
        world.run_for(10.0);
        world
    }

    pub fn now(&self) -> f64 {
        self.agenda.now()
    }

    pub fn run_for(&mut self, seconds: f64) {
        self.run_until(seconds, |_| false);
    }

    /// Whether `reached` came true within `limit_s`.
    pub fn run_until(&mut self, limit_s: f64, reached: impl Fn(&Self) -> bool) -> bool {
        let limit = self.now() + limit_s;
        while !reached(self) {
            match self.agenda.next(limit) {
                Some(Event::Node { node, boot, input }) if self.nodes[node].boot == boot => {
                    self.handle(node, input);
                }
                Some(Event::Node { .. }) => {}
                Some(Event::Network(traffic)) => self.carry(traffic),
                None => return false,
            }
        }
        true
    }

    /// Runs until `job` has ended, which must be within an hour.
    pub fn finish(&mut self, job: JobId) -> &Record {
        let ended = self.run_until(3600.0, |world| world.record(job).took_s.is_some());
        assert!(ended, "the job never ended: {:#?}", self.job(job));
        self.record(job)
    }

    pub fn ask(&mut self, asker: usize, ask: &Ask) -> JobId {
        let id = JobId(self.random.random());
        self.submit(asker, ask.order(id), ask.flaw);
        id
    }

    pub fn submit(&mut self, asker: usize, order: Order, flaw: Option<Flaw>) {
        self.ledger.open(self.now(), asker, order.id, flaw);
        self.handle(asker, Input::Submit(Box::new(order)));
    }

    pub fn cancel(&mut self, job: JobId) {
        let record = self.ledger.record_mut(job);
        record.cancel_asked = true;
        let asker = record.asker;
        self.handle(asker, Input::Cancel(job));
    }

    /// Where the job would go, without running it.
    pub fn preview(&self, asker: usize, ask: &Ask) -> Job {
        self.asker(asker).preview(self.clock(asker), ask.order(JobId([0; 16])))
    }

    pub fn record(&self, job: JobId) -> &Record {
        self.ledger.record(job)
    }

    /// As its asker would show it now.
    pub fn job(&self, id: JobId) -> &Job {
        let record = self.record(id);
        let process = self.nodes[record.asker].process.as_ref();
        process.and_then(|process| process.asker.job(id)).unwrap_or_else(|| record.job())
    }

    pub fn asker(&self, n: usize) -> &Asker {
        &self.nodes[n].process.as_ref().expect("the node is up").asker
    }

    pub fn advert(&self, n: usize) -> &Advert {
        self.nodes[n].advert().expect("the node is up")
    }

    pub fn id(&self, n: usize) -> NodeId {
        self.nodes[n].id
    }

    /// What computer `n`'s own clock says.
    pub fn clock(&self, n: usize) -> f64 {
        self.nodes[n].clock(self.now())
    }

    /// Whether every job has ended, and no runner keeps anything.
    pub fn is_idle(&self) -> bool {
        self.nodes.iter().all(|node| node.disk.jobs.is_empty() && node.disk.held.is_empty())
    }

    pub(crate) fn later(&mut self, after_s: f64, node: usize, input: Input) {
        self.agenda.add(after_s, Event::Node { node, boot: self.nodes[node].boot, input });
    }
}
