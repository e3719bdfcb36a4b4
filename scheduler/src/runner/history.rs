//! Learns how long each model takes on each of this computer's engines.

use std::borrow::Cow;
use std::collections::{BTreeMap, VecDeque};

use covey_protocol::{Kind, Pace};
use serde::{Deserialize, Serialize};

use super::Installed;

const KEPT_RUNS: usize = 24;
/// Each run counts this much less than the one after it.
const DECAY: f64 = 0.85;
const FIT_ROUNDS: usize = 8;
/// Runs that are within this share of the line count alike.
const USUAL_MISS: f64 = 0.1;
/// A run counts as at most this many times slower than any before it. An engine that looks slow
/// gets no work to prove otherwise, so one hang must not ruin its name.
const MAX_SURPRISE: f64 = 3.0;
/// A whole model reaches about this share of the speed that a calibration measures.
const EFFICIENCY: f64 = 0.5;
const GUESSED_LOAD_BYTES_PER_S: f64 = 1e9;
/// Nothing is known of an attached server until it has run a job.
const GUESSED_ATTACHED_S: f64 = 5.0;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct History(BTreeMap<String, Timings>);

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct Timings {
    load_s: Option<f64>,
    /// Units of work and seconds, newest first.
    runs: VecDeque<(f64, f64)>,
    /// The fixed cost and the cost per unit that fit them.
    line: Option<(f64, f64)>,
}

impl History {
    pub(super) fn pace(&self, model: &Installed, gflops: f64) -> Pace {
        let timings = self.0.get(&*key(model));
        let guessed_load_s = model.info.disk_bytes as f64 / GUESSED_LOAD_BYTES_PER_S;
        let load_s = timings.and_then(|timings| timings.load_s).unwrap_or(guessed_load_s);
        let (fixed_s, per_unit_s) = match timings.and_then(|timings| timings.line) {
            Some(line) => line,
            None if !model.engine.is_built_in() => (GUESSED_ATTACHED_S, 0.0),
            None => usual_line(model, model.info.gflop_per_unit / (gflops * EFFICIENCY)),
        };
        let samples = timings.map_or(0, |timings| timings.runs.len() as u32);
        Pace { load_s, fixed_s, per_unit_s, samples }
    }

    pub(super) fn record_load(&mut self, model: &Installed, seconds: f64) {
        let load_s = &mut self.0.entry(key(model).into_owned()).or_default().load_s;
        *load_s = Some(load_s.map_or(seconds, |before| (before + seconds) / 2.0));
    }

    /// A first run's progress beats a calibration, and the work queued behind it can move on that.
    pub(super) fn revise_guess(&mut self, model: &Installed, units: f64, seconds: f64) {
        let timings = self.0.entry(key(model).into_owned()).or_default();
        if timings.runs.is_empty() {
            let per_unit_s = seconds / (units + usual_overhead(model)).max(1e-3);
            timings.line = Some(usual_line(model, per_unit_s));
        }
    }

    pub(super) fn record_run(&mut self, model: &Installed, units: f64, seconds: f64) {
        let Timings { runs, line, .. } = self.0.entry(key(model).into_owned()).or_default();
        let longest_s = runs.iter().map(|&(u, s)| s * (units / u).max(1.0)).reduce(f64::max);
        let seconds = longest_s.map_or(seconds, |longest_s| seconds.min(longest_s * MAX_SURPRISE));
        runs.push_front((units.max(1e-3), seconds.max(1e-3)));
        runs.truncate(KEPT_RUNS);
        *line = Some(fit(runs, usual_overhead(model)));
    }
}

/// Timings belong to the model's files, whatever they are called.
fn key(model: &Installed) -> Cow<'_, str> {
    match model.engine.is_built_in() {
        true => Cow::from(&model.info.digest),
        false => format!("{} {}", model.engine.name, model.info.id).into(),
    }
}

/// The fixed cost, in units of work, until runs of different sizes show the real one. Whisper
/// pads to windows of 30 s, so a short clip must not make a long recording look slow.
fn usual_overhead(model: &Installed) -> f64 {
    if model.info.kind == Kind::Transcribe { 20.0 } else { 0.0 }
}

fn usual_line(model: &Installed, per_unit_s: f64) -> (f64, f64) {
    (usual_overhead(model) * per_unit_s, per_unit_s)
}

/// The fixed cost and the cost per unit that give the least relative error, neither negative.
fn fit(runs: &VecDeque<(f64, f64)>, overhead: f64) -> (f64, f64) {
    // A first line through the weighted means tells what each run should have taken. Weighting by
    // that rather than by the time measured keeps lucky runs from counting for more.
    let mut line = (1.0, 0.0);
    for round in 0..FIT_ROUNDS {
        let mean = |value: &dyn Fn(f64, f64) -> f64| {
            let (mut sum, mut total) = (0.0, 0.0);
            for (age, &(units, seconds)) in runs.iter().enumerate() {
                let expected_s: f64 = line.0 + line.1 * units;
                // Once the line is near, odd runs lose weight, so that it follows the typical one.
                let miss = if round < 3 { 1.0 } else { (seconds / expected_s - 1.0).abs() };
                let weight = DECAY.powi(age as i32) / expected_s.powi(2) / miss.max(USUAL_MISS);
                sum += weight * value(units, seconds);
                total += weight;
            }
            sum / total
        };
        let (units, seconds) = (mean(&|units, _| units), mean(&|_, seconds| seconds));
        let spread = mean(&|u, _| (u - units).powi(2));
        let together = mean(&|u, s| (u - units) * (s - seconds));
        // Runs of nearly one size say nothing of the slope, which then leans to the usual.
        let (usual, prior) =
            (seconds / (units + overhead), (0.05 * units + overhead / 2.0).powi(2));
        let slope = ((together + prior * usual) / (spread + prior)).clamp(0.0, seconds / units);
        line = (seconds - slope * units, slope);
    }
    line
}

#[cfg(test)]
mod tests {
    use super::*;

    fn predict(runs: &[(f64, f64)], units: f64) -> f64 {
        let (fixed_s, per_unit_s) = fit(&runs.iter().copied().collect(), 0.0);
        fixed_s + per_unit_s * units
    }

    fn assert_near(actual: f64, expected: f64) {
        assert!((actual / expected - 1.0).abs() < 0.05, "{actual} is not near {expected}");
    }

    #[test]
    fn one_run_scales_in_proportion() {
        assert_near(predict(&[(10.0, 2.0)], 30.0), 6.0);
    }

    #[test]
    fn short_clips_of_one_cost_still_foretell_a_long_recording() {
        let (fixed_s, per_unit_s) = fit(&[(4.0, 0.5), (6.0, 0.5), (5.0, 0.5)].into(), 20.0);
        assert_near(fixed_s + per_unit_s * 3600.0, 72.0);
    }

    #[test]
    fn varied_runs_reveal_the_fixed_cost() {
        let runs = [(5.0, 1.5), (60.0, 7.0), (20.0, 3.0)];
        assert_near(predict(&runs, 1.0), 1.1);
        assert_near(predict(&runs, 200.0), 21.0);
    }

    #[test]
    fn one_odd_run_hardly_moves_the_line() {
        let runs = [(10.0, 2.0), (10.0, 1.0), (10.0, 1.0), (10.0, 1.0), (10.0, 1.0)];
        assert_near(predict(&runs, 10.0), 1.0);
    }

    #[test]
    fn noise_never_makes_more_work_quicker() {
        let runs = [(5.0, 2.2), (50.0, 1.8)];
        assert!(predict(&runs, 500.0) >= predict(&runs, 5.0));
    }

    #[test]
    fn recent_runs_count_for_more() {
        let runs = [[(1.0, 4.0); 12], [(1.0, 1.0); 12]].concat();
        assert!(predict(&runs, 1.0) > 3.5);
    }
}
