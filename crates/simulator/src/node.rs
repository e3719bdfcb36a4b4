//! One computer: what lasts on it, and what goes with its process.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use covey_protocol::{Advert, AttemptId, Instruction, JobId, NodeId, Standing};
use covey_scheduler::{Asker, Conditions, Held, History, Installed, Job, Runner};
use rand::RngExt;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::engine::Engines;
use crate::shell::Input;
use crate::world::Random;
use crate::{Machine, Model};

pub struct Node {
    pub machine: Machine,
    pub id: NodeId,
    /// Computers with the same number are members of one mesh.
    pub mesh: usize,
    /// Computers with the same number can reach each other.
    pub network: usize,
    pub standing: Standing,
    /// Memory that other programs hold.
    pub taken_bytes: u64,
    /// Attached servers that do not answer.
    pub servers_down: bool,
    pub clock_offset_s: f64,
    clock_rate: f64,
    pub disk: Disk,
    pub process: Option<Process>,
    /// Counts the processes that have ended.
    pub boot: u32,
    pub sleep: Option<Sleep>,
}

#[derive(Default)]
pub struct Disk {
    /// Unfinished ones only.
    pub jobs: BTreeMap<JobId, Job>,
    /// In the order in which they were accepted.
    pub held: Vec<Held>,
    pub history: History,
    pub speeds: BTreeMap<NodeId, f64>,
}

pub struct Process {
    pub me: NodeId,
    pub asker: Asker,
    pub runner: Runner,
    pub engines: Engines,
    /// Offers by runner and job. The first of each is on its way.
    pub offers: BTreeMap<(NodeId, JobId), VecDeque<(AttemptId, Instruction)>>,
    pub published: Option<(f64, Arc<Advert>)>,
    /// The process dies after carrying out this many more actions.
    pub fuse: Option<u32>,
}

pub struct Sleep {
    pub since: f64,
    /// What fell due, and how long after it went to sleep.
    pub put_off: Vec<(f64, Input)>,
}

/// The number of the computer that has, or once had, this id.
pub fn number(id: NodeId) -> usize {
    usize::from(id.0[0])
}

impl Node {
    pub fn new(n: usize, machine: Machine, random: &mut Random) -> Self {
        let mut id = NodeId(random.random());
        id.0[0] = n.try_into().expect("at most 256 computers");
        Self {
            machine,
            id,
            mesh: 0,
            network: 0,
            standing: Standing::Ready,
            taken_bytes: 0,
            servers_down: false,
            clock_offset_s: random.random_range(1e5..1e6),
            clock_rate: random.random_range(0.999..1.001),
            disk: Disk::default(),
            process: None,
            boot: 0,
            sleep: None,
        }
    }

    pub fn clock(&self, now: f64) -> f64 {
        self.clock_offset_s + now * self.clock_rate
    }

    pub fn is_awake(&self) -> bool {
        self.process.is_some() && self.sleep.is_none()
    }

    pub fn advert(&self) -> Option<&Arc<Advert>> {
        self.process.as_ref()?.published.as_ref().map(|(_, advert)| advert)
    }

    /// Starts a process from nothing but the disk.
    pub fn start(&mut self, now: f64) {
        self.disk.held = reread(&self.disk.held);
        let Disk { jobs, held, history, speeds } = &self.disk;
        let (now, conditions) = (self.clock(now), self.conditions());
        let jobs = jobs.values().map(reread).collect();
        self.process = Some(Process {
            me: self.id,
            asker: Asker::new(now, self.id, jobs, reread(speeds)),
            runner: Runner::new(now, conditions, reread(history), held.clone()),
            engines: Engines::default(),
            offers: BTreeMap::new(),
            published: None,
            fuse: None,
        });
    }

    pub fn free_memory_bytes(&self) -> u64 {
        let used = self.process.as_ref().map_or(0, |process| process.engines.memory_bytes());
        self.machine.memory_bytes.saturating_sub(self.taken_bytes + used)
    }

    pub fn conditions(&self) -> Conditions {
        let installed = |Model { info, engine, .. }: &Model| {
            let down = self.servers_down && !engine.is_built_in();
            let trouble = down.then(|| "The server does not answer.".to_owned());
            Installed { info: info.clone(), engine: engine.clone(), trouble }
        };
        Conditions {
            models: self.machine.models.iter().map(installed).collect(),
            standing: self.standing,
            free_memory_bytes: self.free_memory_bytes(),
            gflops: self.machine.gflops,
            unload_after_s: self.machine.unload_after_s,
        }
    }
}

/// Loses whatever the product's store would lose.
fn reread<T: Serialize + DeserializeOwned>(value: &T) -> T {
    let saved = serde_json::to_vec(value).expect("it can be saved");
    serde_json::from_slice(&saved).expect("what was saved can be read")
}
