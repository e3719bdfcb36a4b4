//! What the engines' tests share.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use candle_core::{DType, Device, Tensor};
use tempfile::TempDir;

/// Something that ops/test installs.
pub fn cached(name: &str) -> PathBuf {
    let default = || env::home_dir().unwrap().join(".cache/covey-tests");
    let path = env::var_os("COVEY_TEST_CACHE").map_or_else(default, PathBuf::from).join(name);
    assert!(path.exists(), "{} is missing; run ops/test", path.display());
    path
}

/// Runs a script in tests/reference, unless an earlier test process has run this very version of it
/// and of the modules that it `imports`. Gives the folder that it wrote.
pub fn record(script: &str, imports: &[&str]) -> PathBuf {
    let scripts = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/reference");
    let source = |name: &&str| scripts.join(format!("{name}.py"));
    let mut version = DefaultHasher::new();
    for file in
        imports.iter().map(source).chain([source(&script), scripts.join("requirements.txt")])
    {
        fs::read(file).unwrap().hash(&mut version);
    }
    let folder = cached("").join(format!("{script}-{:016x}", version.finish()));
    fs::create_dir_all(&folder).unwrap();
    let lock = fs::File::create(folder.join("lock")).unwrap();
    lock.lock().unwrap();
    if !folder.join("reference.json").exists() {
        let python = if cfg!(windows) { "Scripts/python" } else { "bin/python" };
        let mut command = Command::new(cached("venv").join(python));
        let output = command.arg(source(&script)).arg(&folder).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
    folder
}

/// The largest relative error among `stages`, against the tensors of their names in `file`.
pub fn worst_stage(stages: Vec<(String, Tensor)>, file: &Path) -> (f32, String) {
    let expected = candle_core::safetensors::load(file, &Device::Cpu).unwrap();
    assert_eq!(stages.len(), expected.len(), "{} has other stages", file.display());
    let length = |tensor: &Tensor| tensor.norm().unwrap().to_scalar::<f32>().unwrap();
    let errors = stages.into_iter().map(|(stage, actual)| {
        let difference = (actual.to_dtype(DType::F32).unwrap() - &expected[&stage]).unwrap();
        (length(&difference) / length(&expected[&stage]), stage)
    });
    let (error, stage) = errors.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap();
    println!("{:?}: {error:.1e} at {stage}", file.file_stem().unwrap());
    (error, stage)
}

/// A copy of a model's folder, for a test to spoil.
pub fn copy_of(model: &Path) -> TempDir {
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
    copy(model, folder.path());
    folder
}

/// Changes one setting in a JSON file.
pub fn set(path: &Path, key: &str, value: serde_json::Value) {
    let mut config: serde_json::Value = crate::weights::read_json(path).unwrap();
    config[key] = value;
    fs::write(path, config.to_string()).unwrap();
}
