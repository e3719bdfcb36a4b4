//! Completion times under Covey's placement and two simpler rules, on the same jobs.

mod fleets;
mod policy;
mod workload;

pub use fleets::{Fleet, all as fleets};
pub use policy::Policy;

use crate::World;

/// Shares of the arithmetic that the whole fleet can do.
pub const LOADS: [(&str, f64); 3] = [("light", 0.1), ("medium", 0.4), ("heavy", 0.7)];

/// A baseline's job that is still waiting this long after the last arrival counts as done then.
const LAST_WAIT_S: f64 = 900.0;

pub struct Case<'a> {
    pub fleet: &'a Fleet,
    pub load: f64,
    pub jobs: usize,
    pub seeds: u64,
}

/// From asking to the last result, over every job of every seed.
#[derive(Debug, Clone, Copy)]
pub struct Times {
    pub mean_s: f64,
    pub p95_s: f64,
    /// In most runs the queues were long at the end, and a third longer than halfway through: some
    /// computer gets more than it can do, and a longer run would be worse.
    pub grows: bool,
}

struct Run {
    took_s: Vec<f64>,
    grows: bool,
}

impl Case<'_> {
    /// Every run starts with nothing learned and nothing loaded.
    pub fn measure(&self, policy: Policy) -> Times {
        let runs: Vec<Run> = (0..self.seeds).map(|seed| self.run(policy, seed)).collect();
        let grows = 2 * runs.iter().filter(|run| run.grows).count() > runs.len();
        Times { grows, ..Times::of(runs.into_iter().flat_map(|run| run.took_s).collect()) }
    }

    pub fn no_waiting(&self) -> Times {
        let arrivals = (0..self.seeds).flat_map(|seed| self.arrivals(seed));
        Times::of(arrivals.map(|arrival| workload::no_waiting_s(self.fleet, &arrival)).collect())
    }

    fn run(&self, policy: Policy, seed: u64) -> Run {
        let mut world = World::ticking_every(1.0, seed, self.fleet.machines.clone());
        let (mut asked, mut halfway) = (Vec::new(), 0);
        for arrival in self.arrivals(seed) {
            if asked.len() == self.jobs / 2 {
                halfway = pieces_held(&world);
            }
            world.run_for(arrival.after_s);
            asked.push(policy.submit(&mut world, arrival.asker, &arrival.ask));
        }
        let grows = pieces_held(&world) > usize::max(halfway * 4 / 3, 10 + 2 * world.nodes.len());
        world.run_for(LAST_WAIT_S);
        let took_s = |job| {
            let record = world.record(job);
            assert_eq!(record.job().error(), None);
            assert!(
                record.took_s.is_some() || policy != Policy::Covey,
                "Covey left a job unfinished"
            );
            record.took_s.unwrap_or(world.now() - record.asked_at)
        };
        let slowest = |jobs: Vec<_>| jobs.into_iter().map(took_s).fold(0.0, f64::max);
        Run { took_s: asked.into_iter().map(slowest).collect(), grows }
    }

    fn arrivals(&self, seed: u64) -> Vec<workload::Arrival> {
        workload::arrivals(self.fleet, self.load, self.jobs, seed)
    }
}

impl Times {
    fn of(mut times: Vec<f64>) -> Self {
        times.sort_by(f64::total_cmp);
        let mean_s = times.iter().sum::<f64>() / times.len() as f64;
        Self { mean_s, p95_s: times[times.len() * 95 / 100], grows: false }
    }
}

fn pieces_held(world: &World) -> usize {
    world.nodes.iter().map(|node| node.disk.held.len()).sum()
}
