//! The truth about a computer, which the scheduler has to find out for itself.

use covey_protocol::{Engine, Kind, ModelInfo};

pub const GB: u64 = 1_000_000_000;

#[derive(Debug, Clone)]
pub struct Machine {
    pub name: String,
    pub models: Vec<Model>,
    pub memory_bytes: u64,
    /// What its calibration measures.
    pub gflops: f64,
    pub has_gpu: bool,
    pub on_battery: bool,
    pub takes: Vec<Kind>,
    pub link_bytes_per_s: f64,
    pub latency_s: f64,
    /// The standard deviation of the logarithm of its load and run times.
    pub noise: f64,
    pub unload_after_s: f64,
}

/// One model on one engine, and how long it takes there on average.
#[derive(Debug, Clone)]
pub struct Model {
    pub info: ModelInfo,
    pub engine: Engine,
    pub load_s: f64,
    pub fixed_s: f64,
    pub per_unit_s: f64,
}

impl Machine {
    /// A wired computer with 16 GB and steady timings.
    pub fn new(name: &str, models: impl IntoIterator<Item = Model>) -> Self {
        Self {
            name: name.to_owned(),
            models: models.into_iter().collect(),
            memory_bytes: 16 * GB,
            gflops: 100.0,
            has_gpu: false,
            on_battery: false,
            takes: Kind::ALL.to_vec(),
            link_bytes_per_s: 110e6,
            latency_s: 0.001,
            noise: 0.0,
            unload_after_s: 600.0,
        }
    }

    /// The engines on which it could run `wanted`, were it up and free.
    pub fn able_to_run<'a>(&'a self, wanted: &'a ModelInfo) -> impl Iterator<Item = &'a Model> {
        self.models.iter().filter(|Model { info, .. }| {
            let same_files = [&info.digest, &wanted.digest].iter().any(|digest| digest.is_empty())
                || info.digest == wanted.digest;
            let fits = info.memory_bytes <= self.memory_bytes;
            info.id == wanted.id && same_files && fits && self.takes.contains(&info.kind)
        })
    }

    pub fn transfer_s(&self, other: &Self, bytes: u64) -> f64 {
        let shared = self.link_bytes_per_s.min(other.link_bytes_per_s);
        bytes as f64 / if self.name == other.name { 1e9 } else { shared }
    }
}

impl Model {
    /// A 2 GB model that loads in a second. A [`Machine::new`] guesses its speed correctly.
    pub fn new(id: &str, kind: Kind, per_unit_s: f64) -> Self {
        let info = ModelInfo {
            id: id.to_owned(),
            kind,
            digest: format!("files of {id}"),
            disk_bytes: GB,
            memory_bytes: 2 * GB,
            quality: 1,
            gflop_per_unit: per_unit_s * 50.0,
            image_defaults: None,
        };
        Self { info, engine: Engine::built_in(), load_s: 1.0, fixed_s: 0.0, per_unit_s }
    }

    /// The same model on an attached server, whose files and memory cannot be seen.
    pub fn attached(mut self, engine: &str, slots: u32) -> Self {
        self.engine = Engine { name: engine.to_owned(), slots, outside: false };
        self.info.digest.clear();
        (self.info.disk_bytes, self.info.memory_bytes, self.load_s) = (0, 0, 0.0);
        self
    }

    pub fn needing(mut self, memory_bytes: u64) -> Self {
        self.info.memory_bytes = memory_bytes;
        self
    }

    pub fn run_s(&self, units: f64) -> f64 {
        self.fixed_s + self.per_unit_s * units
    }
}
