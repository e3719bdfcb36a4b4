//! Runs the simulator for longer than the tests do.

use std::ops::Range;
use std::process::ExitCode;

use covey_simulator::benchmark::{self, Case, LOADS, Policy, Times};
use covey_simulator::chaos::{self, Tally};

const USAGE: &str = "usage: covey-simulator faults FIRST_SEED COUNT | benchmark SEEDS";

fn main() -> ExitCode {
    let mut arguments = std::env::args().skip(1);
    let command = arguments.next().unwrap_or_default();
    let numbers: Result<Vec<u64>, _> = arguments.map(|number| number.parse()).collect();
    match (command.as_str(), numbers.as_deref()) {
        ("faults", Ok(&[first, count])) => faults(first..first.saturating_add(count)),
        ("benchmark", Ok(&[seeds @ 1..=u64::MAX])) => benchmark(seeds),
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::FAILURE;
        }
    }
    ExitCode::SUCCESS
}

fn faults(seeds: Range<u64>) {
    let Tally { done, cancelled, failed, attempts } = chaos::run(seeds);
    println!("No rule was broken in {attempts} attempts.");
    println!("Jobs: {done} done, {cancelled} cancelled, {failed} failed for a good reason.");
}

fn benchmark(seeds: u64) {
    println!("| Fleet | Load | No waiting | Covey | Fixed points | Fewest jobs |");
    println!("|---|---|---|---|---|---|");
    for fleet in &benchmark::fleets() {
        for (name, load) in LOADS {
            let case = Case { fleet, load, jobs: 300 + 20 * fleet.machines.len(), seeds };
            let [covey, points, fewest] = Policy::ALL.map(|policy| case.measure(policy));
            let against = |other: Times| {
                let (mean, p95) = (other.mean_s / covey.mean_s, other.p95_s / covey.p95_s);
                format!("{} ({mean:.2}x / {p95:.2}x)", cell(other))
            };
            let cells = [cell(case.no_waiting()), cell(covey), against(points), against(fewest)];
            println!("| {} | {name} | {} |", fleet.name, cells.join(" | "));
        }
    }
}

fn cell(Times { mean_s, p95_s, grows }: Times) -> String {
    format!("{mean_s:.1} / {p95_s:.0}{}", if grows { " †" } else { "" })
}
