//! Runs small random models that tests/reference/stable_diffusion.py builds and runs in diffusers.

mod against_diffusers;
mod jobs;

use std::path::PathBuf;
use std::sync::LazyLock;

use covey_protocol::ImageTask;
use serde::Deserialize;

use crate::testing::{record, set};

#[derive(Deserialize)]
struct Reference {
    jobs: Vec<Job>,
    prompts: Vec<Prompt>,
}

#[derive(Deserialize)]
struct Job {
    name: String,
    model: String,
    task: ImageTask,
    from_picture: bool,
}

#[derive(Deserialize)]
struct Prompt {
    model: String,
    text: String,
    ids: Vec<u32>,
}

impl Job {
    fn input(&self) -> Option<PathBuf> {
        self.from_picture.then(|| recorded("input.png"))
    }
}

fn reference() -> Reference {
    crate::weights::read_json(&recorded("reference.json")).unwrap()
}

fn job(name: &str) -> Job {
    reference().jobs.into_iter().find(|job| job.name == name).unwrap()
}

/// A file that the script wrote.
fn recorded(name: &str) -> PathBuf {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| record("stable_diffusion", &["stand_in"]));
    FOLDER.join(name)
}

/// A copy of a recorded model, for a test to spoil.
fn copy_of(model: &str) -> tempfile::TempDir {
    crate::testing::copy_of(&recorded(model))
}

fn with_setting(model: &str, file: &str, key: &str, value: serde_json::Value) -> tempfile::TempDir {
    let folder = copy_of(model);
    set(&folder.path().join(file), key, value);
    folder
}

/// Changes one tensor of the SD-Turbo stand-in's `network`.
fn with_tensor(
    network: &str,
    name: &str,
    change: impl FnOnce(&candle_core::Tensor) -> candle_core::Result<candle_core::Tensor>,
) -> tempfile::TempDir {
    let folder = copy_of("sd-turbo");
    let path = folder.path().join(network).join("diffusion_pytorch_model.fp16.safetensors");
    let mut tensors = candle_core::safetensors::load(&path, &candle_core::Device::Cpu).unwrap();
    tensors.insert(name.to_owned(), change(&tensors[name]).unwrap());
    candle_core::safetensors::save(&tensors, &path).unwrap();
    folder
}
