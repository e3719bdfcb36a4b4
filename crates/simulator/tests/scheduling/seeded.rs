use covey_simulator::benchmark::{self, Case, LOADS, Policy};
use covey_simulator::chaos;

#[test]
fn no_job_is_lost_or_finished_twice_whatever_fails() {
    let tally = chaos::run(0..400);
    assert!(tally.done > 2 * tally.failed && tally.cancelled > 0, "{tally:?}");
}

#[test]
fn a_seed_always_gives_the_same_run() {
    assert_eq!(chaos::run(1..4), chaos::run(1..4));
}

#[test]
fn six_unequal_machines_finish_twice_as_soon_as_under_simpler_rules() {
    let [_, six, _] = benchmark::fleets();
    for (name, load) in LOADS {
        let case = Case { fleet: &six, load, jobs: 200, seeds: 1 };
        let [covey, points, fewest] = Policy::ALL.map(|policy| case.measure(policy).mean_s);
        assert!(2.0 * covey <= points.min(fewest), "{name}: {covey} {points} {fewest}");
        assert!(covey >= case.no_waiting().mean_s);
    }
}
