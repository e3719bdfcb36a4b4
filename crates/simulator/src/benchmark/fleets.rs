//! The computers of the benchmark. Their speeds are plausible round numbers, not measurements.

use covey_protocol::{Kind, ModelInfo};
use rand::{RngExt, SeedableRng};

use crate::world::Random;
use crate::{GB, Machine, Model};

const WIRED: (f64, f64) = (110e6, 0.0005);
const WIFI: (f64, f64) = (25e6, 0.004);

pub struct Fleet {
    pub name: &'static str,
    pub machines: Vec<Machine>,
    /// The computers that people sit at.
    pub askers: Vec<usize>,
}

/// A kind of computer: name, billions of operations a second, GB for models, GPU, and link.
type Class = (&'static str, f64, u64, bool, (f64, f64));

const GAMING_PC: Class = ("gaming PC", 30_000.0, 24, true, WIRED);
const STUDIO: Class = ("studio", 12_000.0, 64, true, WIRED);
const OLD_TOWER: Class = ("old tower", 5_000.0, 8, true, WIRED);
const LAPTOP: Class = ("laptop", 2_500.0, 12, true, WIFI);
const MINI_PC: Class = ("mini PC", 600.0, 16, false, WIRED);
const OLD_LAPTOP: Class = ("old laptop", 250.0, 6, false, WIFI);

pub fn all() -> [Fleet; 3] {
    let six = [LAPTOP, OLD_LAPTOP, GAMING_PC, STUDIO, OLD_TOWER, MINI_PC];
    let shares =
        [(LAPTOP, 16), (OLD_LAPTOP, 8), (GAMING_PC, 4), (STUDIO, 6), (OLD_TOWER, 8), (MINI_PC, 8)];
    let fifty: Vec<Class> = shares.iter().flat_map(|&(class, count)| vec![class; count]).collect();
    [
        fleet("Laptop and studio", &[LAPTOP, STUDIO], 1),
        fleet("Six machines", &six, 3),
        fleet("Fifty machines", &fifty, 28),
    ]
}

/// Speech recognition, a quick image model and a large one.
pub fn models() -> [ModelInfo; 3] {
    let model = |id, kind, disk_gb: f64, memory_gb, gflop_per_unit| ModelInfo {
        disk_bytes: (disk_gb * 1e9) as u64,
        memory_bytes: memory_gb * GB,
        gflop_per_unit,
        ..Model::new(id, kind, 0.0).info
    };
    [
        model("speech", Kind::Transcribe, 1.6, 2, 90.0),
        model("quick-image", Kind::Image, 2.6, 4, 800.0),
        model("large-image", Kind::Image, 7.0, 10, 1600.0),
    ]
}

/// The first `askers` computers are the ones that ask.
fn fleet(name: &'static str, classes: &[Class], askers: usize) -> Fleet {
    let mut random = Random::seed_from_u64(0);
    let machine = |(n, &(class, gflops, memory_gb, has_gpu, link)): (usize, &Class)| {
        let fitting = models().into_iter().filter(|info| info.memory_bytes <= memory_gb * GB);
        // No model runs at quite the speed that its computer's calibration suggests.
        let models = fitting.map(|info| Model {
            load_s: 0.5 + info.disk_bytes as f64 / random.random_range(0.7e9..2e9),
            fixed_s: 0.2,
            per_unit_s: info.gflop_per_unit / (gflops * random.random_range(0.3..0.7)),
            engine: covey_protocol::Engine::built_in(),
            info,
        });
        Machine {
            memory_bytes: memory_gb * GB,
            gflops,
            has_gpu,
            link_bytes_per_s: link.0,
            latency_s: link.1,
            noise: 0.2,
            ..Machine::new(&format!("{class} {n}"), models)
        }
    };
    let machines = classes.iter().enumerate().map(machine).collect();
    Fleet { name, machines, askers: (0..askers).collect() }
}
