//! Runs small random models that tests/reference/stable_diffusion.py builds and runs in diffusers.

mod against_diffusers;
mod jobs;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

use covey_protocol::ImageTask;
use serde::Deserialize;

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
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(record);
    FOLDER.join(name)
}

/// Runs the script, unless an earlier test process has run this very version of it.
fn record() -> PathBuf {
    let cache = env::var_os("COVEY_TEST_CACHE")
        .map_or_else(|| env::home_dir().unwrap().join(".cache/covey-tests"), PathBuf::from);
    let scripts = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/reference");
    let mut version = DefaultHasher::new();
    for file in ["requirements.txt", "stand_in.py", "stable_diffusion.py"] {
        fs::read(scripts.join(file)).unwrap().hash(&mut version);
    }
    let folder = cache.join(format!("stable-diffusion-{:016x}", version.finish()));
    fs::create_dir_all(&folder).unwrap();
    let lock = fs::File::create(folder.join("lock")).unwrap();
    lock.lock().unwrap();
    if !folder.join("reference.json").exists() {
        let python = if cfg!(windows) { "venv/Scripts/python" } else { "venv/bin/python" };
        let output = Command::new(cache.join(python))
            .arg(scripts.join("stable_diffusion.py"))
            .arg(&folder)
            .output()
            .expect("the reference libraries are missing; run ops/test");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
    folder
}

/// A copy of a recorded model, for a test to spoil.
fn copy_of(model: &str) -> tempfile::TempDir {
    fn copy(from: &Path, to: &Path) {
        if from.is_file() {
            fs::copy(from, to).unwrap();
            return;
        }
        fs::create_dir_all(to).unwrap();
        for entry in from.read_dir().unwrap().map(Result::unwrap) {
            copy(&entry.path(), &to.join(entry.file_name()));
        }
    }
    let folder = tempfile::tempdir().unwrap();
    copy(&recorded(model), folder.path());
    folder
}

fn with_setting(model: &str, file: &str, key: &str, value: serde_json::Value) -> tempfile::TempDir {
    let folder = copy_of(model);
    let path = folder.path().join(file);
    let mut config: serde_json::Value = crate::weights::read_json(&path).unwrap();
    config[key] = value;
    fs::write(path, config.to_string()).unwrap();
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
