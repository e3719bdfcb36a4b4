//! Random meshes, jobs and faults from a seed. Once the faults heal, every job must end well.

use std::collections::BTreeSet;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use covey_protocol::{Advert, FailureKind, JobId, Kind, Standing};
use covey_scheduler::{End, JobState, Piece};
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::node::Node;
use crate::world::Random;
use crate::{Ask, Change, Flaw, GB, Machine, Model, Record, World, picture, recording};

const MOST_NODES: usize = 50;
const ROUNDS: usize = 80;
/// Several times the longest that a hung engine is given.
const SETTLES_WITHIN_S: f64 = 20_000.0;

/// How the jobs of a run ended.
#[derive(Debug, Default, PartialEq)]
pub struct Tally {
    pub done: usize,
    pub cancelled: usize,
    pub failed: usize,
    pub attempts: usize,
}

/// # Panics
/// At the first seed with which the scheduler breaks a rule.
pub fn run(seeds: Range<u64>) -> Tally {
    let mut tally = Tally::default();
    for seed in seeds {
        let outcome = catch_unwind(AssertUnwindSafe(|| run_seed(seed, &mut tally)));
        assert!(outcome.is_ok(), "to see it again: cargo run -p covey-simulator faults {seed} 1");
    }
    tally
}

fn run_seed(seed: u64, tally: &mut Tally) {
    let mut random = Random::seed_from_u64(seed);
    // Most real meshes are small, and small ones have the fewest ways out of trouble.
    let most = if seed.is_multiple_of(16) { MOST_NODES } else { 6 };
    let machines: Vec<_> =
        (0..random.random_range(2..=most)).map(|n| machine(n, &mut random)).collect();
    let world = World::ticking_every(1.0, seed, machines);
    let (jobs, hopeless, ever_full) = Default::default();
    let mut chaos = Chaos { world, random, jobs, hopeless, ever_full };
    (0..ROUNDS).for_each(|_| chaos.round());
    chaos.heal();
    for record in chaos.world.ledger.records().filter(|record| record.saved.is_some()) {
        let job = record.job();
        tally.attempts += job.attempts().count();
        match job.state() {
            JobState::Done => tally.done += 1,
            JobState::Cancelled if record.cancel_asked => tally.cancelled += 1,
            _ if job.pieces.iter().all(|piece| chaos.excuses(record, piece)) => tally.failed += 1,
            _ => panic!("a job failed for no good reason: {job:#?}"),
        }
    }
}

struct Chaos {
    world: World,
    random: Random,
    jobs: Vec<(JobId, Ask)>,
    /// Jobs whose asker knew of no computer for them when they were asked for.
    hopeless: BTreeSet<JobId>,
    ever_full: BTreeSet<usize>,
}

impl Chaos {
    fn round(&mut self) {
        let count = self.world.nodes.len();
        let n = self.random.random_range(0..count);
        match self.random.random_range(0..100) {
            0..30 if self.world.nodes[n].is_awake() => self.ask(n),
            30..34 => {
                let recent = self.jobs.rchunks(3).next().unwrap_or_default();
                recent.choose(&mut self.random).iter().for_each(|(id, _)| self.world.cancel(*id));
            }
            34 if count < MOST_NODES => drop(self.world.join(machine(count, &mut self.random))),
            35 => self.world.change(n, Change::Remove),
            36..66 => self.disturb(n),
            _ => self.mend(n),
        }
        // Faults must also land in the milliseconds between one message and the next.
        self.world.run_for(10f64.powf(self.random.random_range(-3.0..0.9)));
    }

    fn ask(&mut self, n: usize) {
        let random = &mut self.random;
        let info = &catalog()[random.random_range(0..3)].info;
        let part = match info.kind {
            Kind::Image => picture(random.random_range(1..12)),
            _ => recording(random.random_range(1..300).into()),
        };
        let count = if random.random_bool(0.25) { random.random_range(2..8) } else { 1 };
        let mut ask = Ask::new(info, part, count);
        let named = random.random_range(0..self.world.nodes.len());
        ask.wishes.only_on = random.random_bool(0.1).then(|| self.world.id(named));
        ask.wishes.avoid_battery = random.random_bool(0.2);
        ask.wishes.patient = random.random_bool(0.7);
        ask.flaw = [Flaw::BadInput, Flaw::CrashesWorkers].get(random.random_range(0..25)).copied();
        let heard_of = |node: &&Node| {
            self.world.asker(n).computer(node.id).is_some_and(|computer| {
                let has_room = |advert: &Advert| advert.standing != Standing::DiskFull;
                computer.advert.as_deref().is_some_and(has_room)
                    && (ask.wishes.patient || computer.link.is_some())
            })
        };
        let hopeless = !self.world.nodes.iter().filter(heard_of).any(|node| suits(node, &ask));
        let id = self.world.ask(n, &ask);
        self.hopeless.extend(hopeless.then_some(id));
        self.jobs.push((id, ask));
    }

    fn disturb(&mut self, n: usize) {
        let random = &mut self.random;
        // In a large mesh, a fault on an idle computer would test little.
        let busy =
            self.world.nodes.iter().enumerate().filter(|(_, node)| !node.disk.held.is_empty());
        let busy: Vec<usize> = busy.map(|(n, _)| n).chain([n, n]).collect();
        let n = *busy.choose(random).unwrap_or(&n);
        let changes = [
            Change::Crash,
            Change::CrashAfterActions(random.random_range(1..6)),
            Change::ShutDown,
            Change::Sleep,
            Change::MoveToNetwork(1),
            Change::MoveToNetwork(random.random_range(1..3)),
            Change::Stand(Standing::Paused),
            Change::Stand([Standing::GpuInUse, Standing::DiskFull][random.random_range(0..2)]),
            Change::OtherProgramsTake(random.random_range(0..16 * GB)),
            Change::ServersDown(true),
            Change::KillWorkers,
            Change::Hang,
            Change::SetClockBy(random.random_range(-1.0..1.0f64).powi(3) * 3600.0),
        ];
        let change = changes[random.random_range(0..changes.len())];
        self.ever_full.extend(matches!(change, Change::Stand(Standing::DiskFull)).then_some(n));
        self.world.change(n, change);
        if random.random_bool(0.4) {
            self.world.run_for(random.random_range(0.0..5.0));
            self.mend(n);
        }
    }

    fn mend(&mut self, n: usize) {
        let cures = [
            Change::Start,
            Change::Wake,
            Change::MoveToNetwork(0),
            Change::Stand(Standing::Ready),
            Change::OtherProgramsTake(0),
            Change::ServersDown(false),
        ];
        cures.into_iter().for_each(|cure| self.world.change(n, cure));
    }

    fn heal(&mut self) {
        for n in 0..self.world.nodes.len() {
            self.world.nodes[n].process.iter_mut().for_each(|process| process.fuse = None);
            self.mend(n);
        }
        let deadline = self.world.now() + SETTLES_WITHIN_S;
        // Looking only now and then lets a message that is still on its way do its harm.
        loop {
            self.world.run_for(10.0);
            if self.world.is_idle() {
                return;
            }
            let left = self.world.nodes.iter().map(|node| (&node.disk.jobs, &node.disk.held));
            assert!(self.world.now() < deadline, "stuck: {:#?}", Vec::from_iter(left));
        }
    }

    /// Whether the piece has a result, or a good reason to have none.
    fn excuses(&self, record: &Record, piece: &Piece) -> bool {
        let ends = piece.attempts.iter().filter_map(|attempt| attempt.ended.as_ref());
        let failures: Vec<FailureKind> = ends
            .filter_map(|(_, end)| if let End::Failed(f) = end { Some(f.kind) } else { None })
            .collect();
        assert!(failures.len() <= 3, "a piece was tried again after three failures");
        let bad_input = failures.iter().filter(|&&kind| kind == FailureKind::BadInput).count();
        assert!(bad_input <= 1, "bad input was tried again");
        piece.winner().is_some() || bad_input == 1 || failures.len() == 3 || self.unrunnable(record)
    }

    fn unrunnable(&self, record: &Record) -> bool {
        let (id, ask) = self.jobs.iter().find(|(id, _)| *id == record.job().id()).expect("asked");
        let mesh = self.world.nodes[record.asker].mesh;
        // An asker cannot be blamed for passing over a computer that it had not heard of.
        let obstacles = record.job().pieces.iter().filter_map(|piece| piece.obstacle.as_ref());
        let known: BTreeSet<_> = obstacles.flat_map(|o| &o.candidates).map(|c| c.id).collect();
        let able = self.world.nodes.iter().enumerate().any(|(n, node)| {
            (node.mesh == mesh && known.contains(&node.id) && !self.ever_full.contains(&n))
                && suits(node, ask)
        });
        !known.is_empty() && (self.hopeless.contains(id) || !able)
    }
}

fn suits(node: &Node, ask: &Ask) -> bool {
    ask.wishes.only_on.is_none_or(|named| named == node.id)
        && node.machine.able_to_run(&ask.model).count() > 0
}

fn catalog() -> [Model; 3] {
    [
        Model::new("listener", Kind::Transcribe, 0.03).needing(GB),
        Model::new("sketcher", Kind::Image, 0.3).needing(3 * GB),
        Model::new("painter", Kind::Image, 1.5).needing(7 * GB),
    ]
}

fn machine(n: usize, random: &mut Random) -> Machine {
    let slowness = 4f64.powf(random.random_range(-1.0..1.0));
    let mut models = Vec::new();
    for mut model in catalog() {
        model.per_unit_s *= slowness;
        if random.random_bool(0.2) {
            let slots = if model.info.kind == Kind::Image { 1 } else { 3 };
            models.push(model.clone().attached(&format!("{} server", model.info.kind), slots));
        }
        if random.random_bool(0.05) {
            model.info.digest += ", fine-tuned";
        }
        models.extend(random.random_bool(0.75).then_some(model));
    }
    Machine {
        memory_bytes: [4, 8, 16, 32][random.random_range(0..4)] * GB,
        on_battery: random.random_bool(0.3),
        takes: Kind::ALL.into_iter().filter(|_| random.random_bool(0.9)).collect(),
        link_bytes_per_s: 10f64.powf(random.random_range(5.5..8.0)),
        latency_s: 10f64.powf(random.random_range(-3.5..-1.0)),
        noise: 0.3,
        unload_after_s: 30.0,
        ..Machine::new(&format!("computer {n}"), models)
    }
}
