//! Reads a model's folder, and keeps a list of the files that it used.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use covey_gguf::Gguf;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::ModelError;
use crate::error::At;

/// The limit that the safetensors format sets.
const MAX_HEADER_BYTES: u64 = 100_000_000;
const LFS_POINTER: &[u8] = b"version https://git-lfs";

pub(super) struct Folder<'a> {
    pub path: &'a Path,
    pub used: Vec<String>,
}

impl<'a> Folder<'a> {
    pub fn new(path: &'a Path) -> Self {
        Self { path, used: Vec::new() }
    }

    pub fn has(&self, file: &str) -> bool {
        self.path.join(file).is_file()
    }

    pub fn require(&mut self, file: &str) -> Result<PathBuf, ModelError> {
        if !self.has(file) {
            let problem = format!("has no {file}. Download the model again, with that file.");
            return Err(ModelError::unusable(self.path, problem));
        }
        if !self.used.iter().any(|used| used == file) {
            self.used.push(file.into());
        }
        Ok(self.path.join(file))
    }

    pub fn config<T: DeserializeOwned>(&mut self, file: &str) -> Result<T, ModelError> {
        let path = self.require(file)?;
        serde_json::from_slice(&fs::read(&path).at(&path)?).map_err(|error| {
            ModelError::unusable(&path, format!("is not a config that Covey can read: {error}."))
        })
    }

    /// Counts the parameters in one network's safetensors files. Takes the half-precision file, the
    /// plain one or the shards, in that order, as the engines do.
    pub fn network(&mut self, stem: &str) -> Result<f64, ModelError> {
        let [half, plain, index] = ["fp16.safetensors", "safetensors", "safetensors.index.json"]
            .map(|ending| format!("{stem}.{ending}"));
        if self.has(&half) {
            return self.weights(&half);
        }
        if self.has(&plain) || !self.has(&index) {
            return self.weights(&plain);
        }
        let shards: BTreeSet<_> = self.config::<Shards>(&index)?.weight_map.into_values().collect();
        if shards.iter().any(|shard| shard.contains(['/', '\\'])) {
            let problem = "names files outside its own folder. Download it again.";
            return Err(ModelError::unusable(&self.path.join(index), problem));
        }
        let part = stem.trim_end_matches(|letter| letter != '/');
        shards.iter().map(|shard| self.weights(&format!("{part}{shard}"))).sum()
    }

    /// Checks that a GGUF file is whole, and counts its parameters.
    pub fn gguf(&mut self, file: &str) -> Result<f64, ModelError> {
        let path = self.require(file)?;
        let gguf = Gguf::open(&path).map_err(|error| {
            ModelError::unusable(&path, format!("cannot be read: {error}. Download it again."))
        })?;
        let tensors = gguf.names().filter_map(|name| gguf.tensor(name));
        Ok(tensors
            .map(|tensor| tensor.shape.iter().map(|&side| side as f64).product::<f64>())
            .sum())
    }

    /// Checks that a safetensors file is whole, and counts its parameters.
    pub fn weights(&mut self, file: &str) -> Result<f64, ModelError> {
        let path = self.require(file)?;
        let mut weights = File::open(&path).at(&path)?;
        let file_bytes = weights.metadata().at(&path)?.len();
        let mut read = |bytes| {
            let mut buffer = Vec::new();
            weights.by_ref().take(bytes).read_to_end(&mut buffer).map(|_| buffer).at(&path)
        };
        let damaged = || ModelError::unusable(&path, "is damaged or cut short. Download it again.");

        let start: [u8; 8] = read(8)?.try_into().map_err(|_| damaged())?;
        if LFS_POINTER.starts_with(&start) {
            let problem = "is only a Git LFS pointer. Run `git lfs pull` in its folder.";
            return Err(ModelError::unusable(&path, problem));
        }
        let header_bytes = u64::from_le_bytes(start);
        if header_bytes > MAX_HEADER_BYTES {
            return Err(damaged());
        }
        let header: Header = serde_json::from_slice(&read(header_bytes)?).map_err(|_| damaged())?;
        let data_bytes = header.tensors.values().map(|tensor| tensor.data_offsets[1]).max();
        if data_bytes.is_none() || data_bytes != file_bytes.checked_sub(8 + header_bytes) {
            return Err(damaged());
        }
        Ok(header.tensors.values().map(|tensor| tensor.shape.iter().product::<f64>()).sum())
    }
}

#[derive(Deserialize)]
struct Shards {
    weight_map: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct Header {
    #[serde(rename = "__metadata__")]
    _metadata: Option<serde::de::IgnoredAny>,
    #[serde(flatten)]
    tensors: BTreeMap<String, Tensor>,
}

#[derive(Deserialize)]
struct Tensor {
    shape: Vec<f64>,
    data_offsets: [u64; 2],
}
