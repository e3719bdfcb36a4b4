//! Times the mesh with real processes on loopback. `docs/benchmarks.md` has the figures.
//!
//!     cargo bench -p covey --bench mesh -- WHISPER_FOLDER RECORDING [batch|prediction|overhead|failover]…
//!
//! The recording must be at least three minutes long, and both paths must be absolute.

#[allow(dead_code, unused_imports, reason = "the tests use more of it")]
#[path = "../../tests/end_to_end/harness/mod.rs"]
mod harness;

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use harness::*;
use serde_json::Value;

fn main() {
    let args: Vec<String> = std::env::args().skip(1).filter(|arg| arg != "--bench").collect();
    let [whisper, recording, only @ ..] = &args[..] else {
        eprintln!("Give the paths of a Whisper folder and of a long recording.");
        std::process::exit(2);
    };
    let benchmarks: [(&str, &dyn Fn()); 4] = [
        ("batch", &batch),
        ("prediction", &|| {
            SERIES_S.into_iter().for_each(|s| prediction(Path::new(whisper), recording, s))
        }),
        ("overhead", &overhead),
        ("failover", &failover),
    ];
    for (name, run) in benchmarks {
        if only.is_empty() || only.iter().any(|wanted| wanted == name) {
            run();
        }
    }
}

fn batch() {
    const DELAYS_S: [f64; 4] = [0.25, 0.5, 1.5, 3.0];
    const PIECES: usize = 24;
    let [laptop, runners @ ..] = mesh(["laptop", "a", "b", "c", "d"]);
    let _mocks: Vec<_> =
        runners.iter().zip(DELAYS_S).map(|(r, s)| painter(r, &laptop, s)).collect();

    let finishes = DELAYS_S.iter().flat_map(|s| (1..=PIECES).map(move |n| s * n as f64));
    let best_s = sorted(finishes.collect())[PIECES - 1];
    let run = || timed(|| laptop.json(&["image", "x", "--count", &PIECES.to_string()])).0;
    let learning_s = run();
    let times = sorted((0..5).map(|_| run()).collect());
    println!(
        "batch: best possible {best_s:.2} s; first, unlearned {learning_s:.2} s; then {times:.2?}; \
         median {:.3}x the best",
        median(&times) / best_s
    );
}

/// Each series starts on a computer that has learned nothing.
const SERIES_S: [[u32; 18]; 2] = [
    [45, 8, 120, 20, 75, 4, 160, 33, 12, 95, 58, 6, 140, 27, 180, 15, 66, 40],
    [10, 170, 52, 25, 88, 14, 130, 36, 7, 105, 62, 18, 150, 30, 44, 5, 80, 22],
];

fn prediction(whisper: &Path, recording: &str, lengths_s: [u32; 18]) {
    const UNSCORED: usize = 3;
    let [laptop, studio] = mesh(["laptop", "studio"]);
    studio.add_model(whisper, "whisper");
    laptop.wait_for_model("whisper", "studio");

    let error = |(n, length_s): (usize, u32)| {
        let clip = laptop.path(&format!("{n}.flac")).display().to_string();
        let start_s = n as u32 * 37 % (181 - length_s);
        let cut = ["-ss", &start_s.to_string(), "-t", &length_s.to_string(), &clip];
        let ffmpeg =
            Command::new("ffmpeg").args(["-v", "error", "-i", recording]).args(cut).status();
        assert!(ffmpeg.unwrap().success());
        let job = laptop.json(&["transcribe", &clip]);
        let (predicted_s, actual_s) = (seconds(&job["predicted_s"]), seconds(&job["actual_s"]));
        println!("  {length_s:>3} s of speech: predicted {predicted_s:.2} s, took {actual_s:.2} s");
        (predicted_s / actual_s - 1.0).abs() * 100.0
    };
    let errors: Vec<f64> = lengths_s.into_iter().enumerate().map(error).collect();
    let scored = sorted(errors[UNSCORED..].to_vec());
    let worst = scored[scored.len() - 1];
    println!("prediction: median error {:.1}%, worst {worst:.1}%", median(&scored));
}

fn overhead() {
    let [laptop, studio] = mesh(["laptop", "studio"]);
    let _mocks = (painter(&laptop, &laptop, 0.0), painter(&studio, &laptop, 0.0));
    let run = |on| {
        let (command_s, job) =
            timed(|| laptop.json(&["image", "x", "--size", "64x64", "-o", "a.png", "--on", on]));
        [seconds(&job["actual_s"]) * 1e3, command_s * 1e3]
    };
    let pairs: Vec<_> = (0..100).map(|_| [run("laptop"), run("studio")]).collect();
    for (what, measure) in [("job", 0), ("whole command", 1)] {
        let [here, peer] =
            [0, 1].map(|on| median(&sorted(pairs.iter().map(|pair| pair[on][measure]).collect())));
        println!(
            "overhead, {what}: here {here:.1} ms, on a peer {peer:.1} ms, {:+.1} ms",
            peer - here
        );
    }
}

fn failover() {
    let once = |n: u64| {
        let [laptop, mut doomed, spare] = mesh(["laptop", "doomed", "spare"]);
        let stuck = painter(&doomed, &laptop, 600.0);
        laptop.detach(&["image", "x"]);
        wait_until("it runs", || stuck.in_flight() == 1);
        let rescuer = painter(&spare, &laptop, 600.0);
        // Each kill falls at another point between two heartbeats.
        std::thread::sleep(Duration::from_millis(150 * n));
        assert!(rescuer.requests().is_empty());
        timed(|| {
            doomed.kill();
            wait_until("it runs elsewhere", || rescuer.in_flight() == 1);
        })
        .0
    };
    println!("failover: running elsewhere after {:.2?} s", sorted((0..5).map(once).collect()));
}

fn timed<T>(work: impl FnOnce() -> T) -> (f64, T) {
    let started = Instant::now();
    let result = work();
    (started.elapsed().as_secs_f64(), result)
}

fn seconds(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

fn sorted(mut values: Vec<f64>) -> Vec<f64> {
    values.sort_by(f64::total_cmp);
    values
}

fn median(sorted: &[f64]) -> f64 {
    (sorted[(sorted.len() - 1) / 2] + sorted[sorted.len() / 2]) / 2.0
}
