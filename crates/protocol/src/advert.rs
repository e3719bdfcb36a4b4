//! What a node tells the other members about itself, whenever it changes.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{AttemptId, ComputerName, Hardware, Kind, ModelInfo, NodeId, Progress};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Advert {
    pub name: ComputerName,
    pub version: String,
    pub hardware: Hardware,
    pub free_memory_bytes: u64,
    pub on_battery: bool,
    pub standing: Standing,
    /// The kinds of job that its owner lets it take.
    #[serde(with = "crate::framed")]
    pub takes: Vec<Kind>,
    #[serde(with = "crate::framed")]
    pub models: Vec<ModelAdvert>,
    /// Every attempt that it holds, in the order in which each engine will run them. Askers learn
    /// from this that an offer was accepted, how far it has got, and what they still have to release.
    #[serde(with = "crate::framed")]
    pub queue: Vec<Holding>,
}

/// Whether a computer is starting jobs.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    #[default]
    Ready,
    Paused,
    /// Another program is using its GPU.
    GpuInUse,
    DiskFull,
}

/// One model on one engine.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ModelAdvert {
    pub info: ModelInfo,
    pub engine: Engine,
    pub loaded: bool,
    pub pace: Pace,
    /// Why it cannot run just now.
    pub trouble: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Engine {
    /// Unique on its computer.
    pub name: String,
    /// How many jobs it runs at once.
    pub slots: u32,
    /// A server beyond the user's own network.
    pub outside: bool,
}

/// How fast one engine runs one model.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Pace {
    pub load_s: f64,
    pub fixed_s: f64,
    pub per_unit_s: f64,
    /// Jobs that these times were learned from. With none they are a guess.
    pub samples: u32,
}

/// An attempt on its runner. It holds nothing of the job's content.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Holding {
    pub attempt: AttemptId,
    pub asker: NodeId,
    pub engine: String,
    pub model: String,
    pub stage: Stage,
    /// The engine's time that it still needs.
    pub remaining_s: f64,
    /// Its place in the fair order: a new asker's job would go behind all those at or below zero.
    pub turn_s: f64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Stage {
    Queued,
    Running {
        progress: Progress,
        gap: Option<Gap>,
    },
    /// The result is kept until the asker releases it.
    Finished,
}

/// Room for a short job between two steps of a long one.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Gap {
    pub starts_in_s: f64,
    pub length_s: f64,
}

impl Engine {
    pub const BUILT_IN: &str = "built-in";

    pub fn built_in() -> Self {
        Self { name: Self::BUILT_IN.to_owned(), slots: 1, outside: false }
    }

    pub fn is_built_in(&self) -> bool {
        self.name == Self::BUILT_IN
    }
}

impl Pace {
    pub fn run_s(&self, units: f64) -> f64 {
        self.fixed_s + self.per_unit_s * units
    }
}
