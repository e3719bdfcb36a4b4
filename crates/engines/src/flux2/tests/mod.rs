//! Runs a small random model that tests/reference/flux2.py builds and runs in diffusers.

mod against_diffusers;
mod jobs;

use std::path::PathBuf;
use std::sync::LazyLock;

use covey_protocol::ImageTask;
use serde::Deserialize;

use crate::testing::record;

#[derive(Deserialize)]
struct Job {
    name: String,
    task: ImageTask,
    pictures: Vec<String>,
    ids: Vec<u32>,
}

fn job(name: &str) -> Job {
    let jobs: Vec<Job> = crate::weights::read_json(&recorded("reference.json")).unwrap();
    jobs.into_iter().find(|job| job.name == name).unwrap()
}

/// A file that the script wrote.
fn recorded(name: &str) -> PathBuf {
    const IMPORTS: [&str; 4] = ["flux2_stand_in", "language", "stand_in", "vocabulary"];
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| record("flux2", &IMPORTS));
    FOLDER.join(name)
}
