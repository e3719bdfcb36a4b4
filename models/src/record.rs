//! What the store writes down about an installed model. A model exists once its record does.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use covey_protocol::ModelInfo;
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};

use crate::family::Recognised;
use crate::{CatalogEntry, checksum};

const FORMAT: u32 = 1;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Record {
    format: u32,
    pub info: ModelInfo,
    pub origin: Origin,
    pub files: Vec<FileRecord>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Origin {
    /// Kept in the store's own folder, wherever that is moved.
    Downloaded { repository: String, revision: String },
    /// The user's files, which are only ever read.
    Added { folder: PathBuf },
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct FileRecord {
    /// Relative to the model's folder, with forward slashes.
    pub path: String,
    pub sha256: String,
    stamp: Stamp,
}

/// Tells that a file has changed without reading it.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Stamp {
    bytes: u64,
    modified_ns: u64,
}

impl Record {
    /// The catalog's figures, where there are any, are better than those worked out from the files.
    pub fn new(
        id: &str,
        model: &Recognised,
        entry: Option<&CatalogEntry>,
        origin: Origin,
        files: Vec<FileRecord>,
    ) -> Self {
        let info = ModelInfo {
            id: id.into(),
            kind: model.kind,
            digest: digest_of(&files),
            disk_bytes: files.iter().map(|file| file.stamp.bytes).sum(),
            memory_bytes: entry.map_or(model.memory_bytes, |entry| entry.memory_bytes),
            quality: entry.map_or(model.quality, |entry| entry.quality),
            gflop_per_unit: model.gflop_per_unit,
            image_defaults: entry.map_or(model.image_defaults, |entry| entry.image_defaults),
        };
        Self { format: FORMAT, info, origin, files }
    }

    /// `None` if there is no record, or none that this version can read.
    pub fn read(path: &Path) -> Option<Self> {
        let record: Self = serde_json::from_slice(&fs::read(path).ok()?).ok()?;
        (record.format == FORMAT).then_some(record)
    }

    /// Replaces the file at `path` in one step.
    pub fn write(&self, path: &Path) -> io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
        file.write_all(&serde_json::to_vec_pretty(self)?)?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        Ok(())
    }
}

impl FileRecord {
    pub fn hash(folder: &Path, path: &str) -> io::Result<Self> {
        // Stamped first, so that a change during the hashing is noticed later.
        let unhashed = Self::with_hash(folder, path, String::new())?;
        Ok(Self { sha256: checksum::sha256(&folder.join(path))?, ..unhashed })
    }

    pub fn with_hash(folder: &Path, path: &str, sha256: String) -> io::Result<Self> {
        Ok(Self { path: path.into(), sha256, stamp: Stamp::of(&folder.join(path))? })
    }

    pub fn is_unchanged(&self, folder: &Path) -> bool {
        Stamp::of(&folder.join(&self.path)).is_ok_and(|stamp| stamp == self.stamp)
    }
}

impl Stamp {
    fn of(path: &Path) -> io::Result<Self> {
        let metadata = path.metadata()?;
        let modified = metadata.modified()?.duration_since(UNIX_EPOCH).unwrap_or_default();
        Ok(Self { bytes: metadata.len(), modified_ns: modified.as_nanos() as u64 })
    }
}

/// The SHA-256 of what `sha256sum` prints for the files in order of path.
fn digest_of(files: &[FileRecord]) -> String {
    let mut files: Vec<_> = files.iter().collect();
    files.sort_by_key(|file| &file.path);
    let lines: String =
        files.iter().map(|file| format!("{}  {}\n", file.sha256, file.path)).collect();
    hex::encode(digest(&SHA256, lines.as_bytes()))
}
