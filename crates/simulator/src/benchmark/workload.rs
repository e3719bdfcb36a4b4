//! The jobs of the benchmark, when they arrive, and the least time that each could take.

use covey_protocol::Task;
use covey_scheduler::Part;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::fleets::{Fleet, models};
use crate::ask::output_bytes;
use crate::engine::log_normal;
use crate::world::Random;
use crate::{Ask, Machine, picture, recording};

pub struct Arrival {
    /// Since the one before.
    pub after_s: f64,
    pub asker: usize,
    pub ask: Ask,
}

/// Jobs at random times, which need `load` of the arithmetic that the whole fleet can do.
pub fn arrivals(fleet: &Fleet, load: f64, count: usize, seed: u64) -> Vec<Arrival> {
    let mut random = Random::seed_from_u64(seed);
    let asks: Vec<Ask> = (0..count).map(|_| ask(&mut random)).collect();
    let gflop = |ask: &Ask| {
        ask.parts.iter().map(|part| part.task.units() * ask.model.gflop_per_unit).sum::<f64>()
    };
    let mean_gflop = asks.iter().map(gflop).sum::<f64>() / count as f64;
    let mean_gap_s = mean_gflop / (load * fleet.machines.iter().map(gflops).sum::<f64>());
    let arrival = |ask| Arrival {
        after_s: -mean_gap_s * (1.0 - random.random::<f64>()).ln(),
        asker: *fleet.askers.choose(&mut random).expect("someone asks"),
        ask,
    };
    asks.into_iter().map(arrival).collect()
}

/// The job's time on an idle fleet with every model loaded, and a batch spread at its best.
pub fn no_waiting_s(fleet: &Fleet, Arrival { asker, ask, .. }: &Arrival) -> f64 {
    let Part { task, input } = &ask.parts[0];
    let bytes = input.as_ref().map_or(0, |input| input.bytes) + output_bytes(task);
    let mut finishes = Vec::new();
    for machine in &fleet.machines {
        let transfer_s = machine.transfer_s(&fleet.machines[*asker], bytes);
        for model in machine.able_to_run(&ask.model) {
            let finish = |nth| transfer_s + nth as f64 * model.run_s(task.units());
            finishes.extend((1..=ask.parts.len()).map(finish));
        }
    }
    finishes.sort_by(f64::total_cmp);
    finishes[ask.parts.len() - 1]
}

fn ask(random: &mut Random) -> Ask {
    let [speech, quick, large] = models();
    match random.random_range(0..100) {
        0..25 => Ask::new(&speech, recording(30.0 * log_normal(random, 0.7)), 1),
        25..40 => Ask::new(&speech, recording(1200.0 * log_normal(random, 0.7)), 1),
        40..70 => Ask::new(&quick, picture(4), 1),
        70..85 => Ask::new(&quick, picture(4), random.random_range(4..=8)),
        _ => {
            let mut part = picture(20);
            if let Task::Image(task) = &mut part.task {
                (task.width, task.height, task.guidance) = (1024, 1024, 7.0);
            }
            Ask::new(&large, part, 1)
        }
    }
}

/// What the computer really achieves, averaged over its models.
fn gflops(machine: &Machine) -> f64 {
    let speeds = machine.models.iter().map(|model| model.info.gflop_per_unit / model.per_unit_s);
    speeds.sum::<f64>() / machine.models.len() as f64
}
