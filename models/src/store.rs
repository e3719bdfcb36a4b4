//! The models on this computer.
//!
//! Everything is on disk and nothing in memory, so any number of stores may share one folder:
//! `records/ID.json` describes a model, `files/ID/` holds a downloaded one, and `locks/ID` is held
//! while either changes.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use covey_protocol::ModelInfo;

use crate::error::At;
use crate::record::{Origin, Record};
use crate::{ModelError, id};

#[derive(Debug, Clone)]
pub struct ModelStore {
    root: Arc<Path>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Installed {
    pub info: ModelInfo,
    /// What an engine loads.
    pub folder: PathBuf,
}

impl ModelStore {
    /// Opens the store in `folder`, creating it if need be.
    pub fn open(folder: impl AsRef<Path>) -> Result<Self, ModelError> {
        let root = std::path::absolute(&folder).at(folder.as_ref())?;
        for part in ["records", "files", "locks"] {
            fs::create_dir_all(root.join(part)).at(&root)?;
        }
        Ok(Self { root: root.into() })
    }

    /// The models that are ready to run, in order of id.
    pub fn installed(&self) -> Vec<Installed> {
        let entries = fs::read_dir(self.root.join("records")).into_iter().flatten().flatten();
        let mut models: Vec<_> = entries
            .filter_map(|entry| self.get(entry.file_name().to_str()?.strip_suffix(".json")?))
            .collect();
        models.sort_by(|a, b| a.info.id.cmp(&b.info.id));
        models
    }

    /// The model, unless one of its files has vanished or changed since it was hashed.
    pub fn get(&self, id: &str) -> Option<Installed> {
        self.intact(&self.record(id)?)
    }

    /// Forgets a model. Its files are deleted only if they were downloaded, wholly or in part.
    pub fn remove(&self, id: &str) -> Result<(), ModelError> {
        let not_installed = || ModelError::NotInstalled { id: id.into() };
        id::validate(id).map_err(|_| not_installed())?;
        let (record_path, downloads) = (self.record_path(id), self.download_folder(id));
        if !record_path.exists() && !downloads.exists() {
            return Err(not_installed());
        }
        let _lock = self.lock(id)?;
        let origin = self.record(id).map(|record| record.origin);
        if_present(fs::remove_file(&record_path)).at(&record_path)?;
        match origin {
            Some(Origin::Added { .. }) => Ok(()),
            _ => if_present(fs::remove_dir_all(&downloads)).at(&downloads),
        }
    }

    pub(crate) fn record(&self, id: &str) -> Option<Record> {
        id::validate(id).ok()?;
        Record::read(&self.record_path(id)).filter(|record| record.info.id == id)
    }

    pub(crate) fn intact(&self, record: &Record) -> Option<Installed> {
        let model = self.describe(record);
        record.files.iter().all(|file| file.is_unchanged(&model.folder)).then_some(model)
    }

    /// Makes a model visible. The caller holds its lock.
    pub(crate) fn commit(&self, record: &Record) -> Result<Installed, ModelError> {
        let path = self.record_path(&record.info.id);
        record.write(&path).at(&path)?;
        Ok(self.describe(record))
    }

    /// The lock lasts until the file is dropped or the process ends, however it ends.
    pub(crate) fn lock(&self, id: &str) -> Result<File, ModelError> {
        let path = self.root.join("locks").join(id);
        let file =
            File::options().create(true).truncate(false).write(true).open(&path).at(&path)?;
        match file.try_lock() {
            Ok(()) => Ok(file),
            Err(TryLockError::WouldBlock) => Err(ModelError::Busy { id: id.into() }),
            Err(TryLockError::Error(error)) => Err(error).at(&path),
        }
    }

    pub(crate) fn root(&self) -> &Path {
        &self.root
    }

    pub(crate) fn download_folder(&self, id: &str) -> PathBuf {
        self.root.join("files").join(id)
    }

    fn record_path(&self, id: &str) -> PathBuf {
        self.root.join("records").join(format!("{id}.json"))
    }

    fn describe(&self, record: &Record) -> Installed {
        let folder = match &record.origin {
            Origin::Downloaded { .. } => self.download_folder(&record.info.id),
            Origin::Added { folder } => folder.clone(),
        };
        Installed { info: record.info.clone(), folder }
    }
}

fn if_present(removal: io::Result<()>) -> io::Result<()> {
    match removal {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        other => other,
    }
}
