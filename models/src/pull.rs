//! Installing a model from the catalog.

use std::fs::File;
use std::time::{Duration, Instant};

use covey_outbound::Outbound;

use crate::download::{Download, Patience, bytes_present};
use crate::error::At;
use crate::hub::{Hub, RemoteFile, Repository};
use crate::record::{FileRecord, Origin, Record};
use crate::{CatalogEntry, Installed, ModelError, ModelStore, family};

const REPORT_EVERY: Duration = Duration::from_millis(100);
/// Left free, so that a download does not leave the node unable to save a job.
const SPARE_DISK_BYTES: u64 = 100_000_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PullProgress {
    /// Includes what earlier pulls left on disk.
    pub done_bytes: u64,
    pub total_bytes: u64,
}

impl ModelStore {
    /// What [`pull`](Self::pull) would still download. Uses no network.
    pub fn remaining_bytes(&self, id: &str) -> Result<u64, ModelError> {
        let entry = CatalogEntry::find(id)?;
        Ok(if self.already_pulled(entry)?.is_some() { 0 } else { self.missing_bytes(entry) })
    }

    /// Downloads a catalog model, reporting progress about ten times a second.
    ///
    /// The future may be dropped, or the process killed, at any point: the next pull continues from
    /// there. A second pull of the same model waits for the first, and shows its progress.
    pub async fn pull(
        &self,
        id: &str,
        outbound: &Outbound,
        progress: impl FnMut(PullProgress) + Send,
    ) -> Result<Installed, ModelError> {
        let entry = CatalogEntry::find(id)?;
        self.pull_from(&Repository { hub: &Hub::from_env(outbound)?, entry }, progress).await
    }

    async fn pull_from(
        &self,
        repository: &Repository<'_>,
        mut progress: impl FnMut(PullProgress) + Send,
    ) -> Result<Installed, ModelError> {
        let entry = repository.entry;
        let _lock = self.wait_for_turn(entry, &mut progress).await?;
        if let Some(installed) = self.already_pulled(entry)? {
            return Ok(installed);
        }
        self.check_space(entry)?;
        let files = describe_files(repository).await?;
        let files = self.download(repository, &files, progress).await?;

        let folder = self.download_folder(&entry.id);
        let model = family::recognise(&folder)?.ok_or(ModelError::NotAModel { path: folder })?;
        let (repository, revision) = (entry.repository.clone(), entry.revision.clone());
        let origin = Origin::Downloaded { repository, revision };
        self.commit(&Record::new(&entry.id, &model, Some(entry), origin, files))
    }

    async fn wait_for_turn(
        &self,
        entry: &CatalogEntry,
        progress: &mut impl FnMut(PullProgress),
    ) -> Result<File, ModelError> {
        loop {
            match self.lock(&entry.id) {
                Err(ModelError::Busy { .. }) => {}
                outcome => return outcome,
            }
            let total_bytes = entry.download_bytes;
            progress(PullProgress {
                done_bytes: total_bytes - self.missing_bytes(entry),
                total_bytes,
            });
            tokio::time::sleep(REPORT_EVERY).await;
        }
    }

    fn already_pulled(&self, entry: &CatalogEntry) -> Result<Option<Installed>, ModelError> {
        let Some(record) = self.record(&entry.id) else { return Ok(None) };
        match (self.intact(&record), &record.origin) {
            (Some(installed), _) if entry.has_weights_of(&record.files) => Ok(Some(installed)),
            (Some(_), Origin::Added { .. }) => Err(ModelError::IdTaken { id: entry.id.clone() }),
            _ => Ok(None),
        }
    }

    fn missing_bytes(&self, entry: &CatalogEntry) -> u64 {
        let folder = self.download_folder(&entry.id);
        let files = entry.files.iter();
        files.map(|file| file.bytes - bytes_present(&folder, &file.path, file.bytes)).sum()
    }

    fn check_space(&self, entry: &CatalogEntry) -> Result<(), ModelError> {
        let needed = self.missing_bytes(entry) + SPARE_DISK_BYTES;
        match fs4::available_space(self.root()) {
            Ok(free) if free < needed => {
                let (id, folder) = (entry.id.clone(), self.root().into());
                Err(ModelError::NoSpace { id, folder, needed, free })
            }
            // A disk that cannot tell is worth a try.
            _ => Ok(()),
        }
    }

    async fn download(
        &self,
        repository: &Repository<'_>,
        files: &[RemoteFile],
        mut progress: impl FnMut(PullProgress) + Send,
    ) -> Result<Vec<FileRecord>, ModelError> {
        let folder = self.download_folder(&repository.entry.id);
        let total_bytes = files.iter().map(|file| file.bytes).sum();
        let mut done: Vec<_> =
            files.iter().map(|file| bytes_present(&folder, &file.path, file.bytes)).collect();
        let mut report = |done: &[u64]| {
            progress(PullProgress { done_bytes: done.iter().sum(), total_bytes });
            Instant::now()
        };

        let mut reported = report(&done);
        let mut records = Vec::new();
        for (index, file) in files.iter().enumerate() {
            let on_bytes = |bytes| {
                done[index] = bytes;
                if bytes == file.bytes || reported.elapsed() >= REPORT_EVERY {
                    reported = report(&done);
                }
            };
            let sha256 = Download::new(repository, file, &folder).run(on_bytes).await?;
            records.push(FileRecord::with_hash(&folder, &file.path, sha256).at(&folder)?);
        }
        Ok(records)
    }
}

async fn describe_files(repository: &Repository<'_>) -> Result<Vec<RemoteFile>, ModelError> {
    let mut patience = Patience::default();
    let mut files = Vec::new();
    while let Some(file) = repository.entry.files.get(files.len()) {
        match repository.describe(file).await {
            Ok(file) => files.push(file),
            Err(error) => patience.endure(error).await?,
        }
    }
    Ok(files)
}

#[cfg(test)]
mod mock_hub;
#[cfg(test)]
mod tests;
