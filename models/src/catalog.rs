//! The models that can be downloaded, read from `catalog.toml`.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use covey_protocol::{ImageDefaults, Kind};
use serde::Deserialize;

use crate::ModelError;
use crate::record::FileRecord;

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CatalogEntry {
    pub id: String,
    pub kind: Kind,
    pub title: String,
    pub licence: String,
    /// The sum of its files.
    #[serde(skip)]
    pub download_bytes: u64,
    /// Weights plus peak working memory for a job of the default size.
    pub memory_bytes: u64,
    /// Ranks models of one kind; higher is better.
    pub quality: u8,
    pub image_defaults: Option<ImageDefaults>,
    /// Its name on Hugging Face, such as "openai/whisper-small".
    pub repository: String,
    pub revision: String,
    pub(crate) files: Vec<CatalogFile>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct CatalogFile {
    pub path: String,
    pub bytes: u64,
    pub sha256: Option<String>,
    /// A repository and a revision, where they are not the model's own.
    pub from: Option<(String, String)>,
}

pub fn catalog() -> &'static [CatalogEntry] {
    #[derive(Deserialize)]
    struct Catalog {
        model: Vec<CatalogEntry>,
    }

    static ENTRIES: LazyLock<Vec<CatalogEntry>> = LazyLock::new(|| {
        let Catalog { model: mut entries } =
            toml::from_str(include_str!("../catalog.toml")).expect("tests read the same catalog");
        for entry in &mut entries {
            entry.download_bytes = entry.files.iter().map(|file| file.bytes).sum();
        }
        entries
    });
    &ENTRIES
}

/// The best model of a kind that runs in this much memory.
pub fn recommended(kind: Kind, memory_bytes: u64) -> Option<&'static CatalogEntry> {
    let fits = |entry: &&CatalogEntry| entry.kind == kind && entry.memory_bytes <= memory_bytes;
    catalog().iter().filter(fits).max_by_key(|entry| entry.quality)
}

impl CatalogEntry {
    pub fn find(id: &str) -> Result<&'static Self, ModelError> {
        let entry = catalog().iter().find(|entry| entry.id == id);
        entry.ok_or_else(|| ModelError::NotInCatalog { id: id.into() })
    }

    /// Every repository that a download would use.
    pub fn repositories(&self) -> BTreeSet<&str> {
        let others = self.files.iter().filter_map(|file| Some(&*file.from.as_ref()?.0));
        others.chain([&*self.repository]).collect()
    }

    /// The repository and the revision that one of its files comes from.
    pub(crate) fn source_of(&self, path: &str) -> (&str, &str) {
        match self.files.iter().find(|file| file.path == path).and_then(|file| file.from.as_ref()) {
            Some((repository, revision)) => (repository, revision),
            None => (&self.repository, &self.revision),
        }
    }

    /// Whether `files` hold this model's weights. Configs do not count, since publishers revise them.
    pub(crate) fn has_weights_of(&self, files: &[FileRecord]) -> bool {
        let mut weights = self.files.iter().filter(|file| file.is_weights());
        weights.all(|ours| files.iter().any(|file| ours.sha256.as_ref() == Some(&file.sha256)))
    }
}

impl CatalogFile {
    fn is_weights(&self) -> bool {
        self.path.ends_with(".safetensors") || self.path.ends_with(".gguf")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::id;

    #[test]
    fn every_entry_is_pinned_and_usable() {
        let is_hex = |text: &str, bytes| hex::decode(text).is_ok_and(|raw| raw.len() == bytes);
        for entry in catalog() {
            id::validate(&entry.id).unwrap();
            assert!(std::ptr::eq(CatalogEntry::find(&entry.id).unwrap(), entry), "a repeated id");
            assert_eq!(entry.image_defaults.is_some(), entry.kind == Kind::Image);
            assert!(!entry.has_weights_of(&[]), "{} has no weights", entry.id);
            for file in &entry.files {
                assert!(is_hex(entry.source_of(&file.path).1, 20), "{}", entry.id);
                let may_be_unpinned = !file.is_weights();
                let valid = file.sha256.as_ref().map_or(may_be_unpinned, |hash| is_hex(hash, 32));
                assert!(valid, "{} in {}", file.path, entry.id);
            }
        }
    }

    #[test]
    fn the_best_model_that_fits_is_recommended() {
        for (kind, megabytes, expected) in [
            (Kind::Transcribe, 16_000, Some("whisper-large-v3-turbo")),
            (Kind::Transcribe, 2_000, Some("whisper-small")),
            (Kind::Transcribe, 450, Some("whisper-tiny")),
            (Kind::Image, 16_000, Some("flux2-klein-4b")),
            (Kind::Image, 6_000, Some("sd-turbo")),
            (Kind::Image, 1_000, None),
        ] {
            let entry = recommended(kind, megabytes * 1_000_000);
            assert_eq!(entry.map(|entry| entry.id.as_str()), expected);
        }
    }
}
