//! Installing a model that is already on disk, where it lies.

use std::fs;
use std::path::{Path, PathBuf};

use crate::error::At;
use crate::family::{self, Recognised};
use crate::record::{FileRecord, Origin, Record};
use crate::{CatalogEntry, Installed, ModelError, ModelStore, catalog, id};

impl ModelStore {
    /// Installs the model whose folder, or one of whose files, is at `path`. Blocks while it hashes.
    ///
    /// Without an `id`, the model gets its catalog id if it has one, and otherwise its folder's name.
    pub fn add(&self, path: &Path, id: Option<&str>) -> Result<Installed, ModelError> {
        id.map(id::validate).transpose()?;
        let (folder, model) = locate(path)?;
        let hash = |file: &String| FileRecord::hash(&folder, file).at(&folder.join(file));
        let files = model.files.iter().map(hash).collect::<Result<Vec<_>, _>>()?;

        let known = catalog().iter().find(|entry| entry.has_weights_of(&files));
        let id = match id.or(known.map(|entry| entry.id.as_str())) {
            Some(id) => id.to_owned(),
            None => id::from_name(&name_of(&folder))?,
        };
        let named = CatalogEntry::find(&id).ok();
        if let Some(entry) = named.filter(|entry| entry.kind != model.kind) {
            return Err(ModelError::IdOfOtherKind { id, kind: entry.kind });
        }
        let origin = Origin::Added { folder };
        let record = Record::new(&id, &model, known.or(named), origin, files);

        let _lock = self.lock(&id)?;
        match self.get(&id) {
            Some(installed) if installed.info.digest == record.info.digest => Ok(installed),
            Some(_) => Err(ModelError::IdTaken { id }),
            None => self.commit(&record),
        }
    }
}

fn locate(path: &Path) -> Result<(PathBuf, Recognised), ModelError> {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.into());
    if !path.try_exists().at(&path)? {
        return Err(ModelError::NoSuchPath { path });
    }
    // A file's own link is not followed: in the Hugging Face cache it leads to a nameless blob.
    let candidates = if path.is_dir() {
        vec![cached_snapshot(&path).unwrap_or_else(|| path.clone())]
    } else {
        path.ancestors().skip(1).take(2).map(PathBuf::from).collect()
    };
    for folder in candidates {
        let folder = folder.canonicalize().at(&folder)?;
        if let Some(model) = family::recognise(&folder)? {
            return Ok((folder, model));
        }
    }
    Err(ModelError::NotAModel { path })
}

/// The current snapshot, if `folder` is a repository in the Hugging Face cache.
fn cached_snapshot(folder: &Path) -> Option<PathBuf> {
    let revision = fs::read_to_string(folder.join("refs/main")).ok()?;
    Some(folder.join("snapshots").join(revision.trim())).filter(|snapshot| snapshot.is_dir())
}

/// A snapshot, `models--OWNER--NAME/snapshots/REVISION`, goes by the name of its repository.
fn name_of(folder: &Path) -> String {
    let mut names = folder.iter().rev().map(|name| name.to_string_lossy());
    let own = names.next().unwrap_or_default();
    let repository = names.nth(1).unwrap_or_default();
    let cached = repository.strip_prefix("models--").and_then(|name| name.rsplit("--").next());
    cached.unwrap_or(&own).to_owned()
}

#[cfg(test)]
mod tests;
