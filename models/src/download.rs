//! Fetching one file. It grows as `NAME.part`, and takes its own name once it has been verified.

use std::io::SeekFrom;
use std::path::{Path, PathBuf};
use std::time::Duration;

use covey_outbound::{Response, StatusCode};
use tokio::fs::{self, File};
use tokio::io::{AsyncSeekExt, AsyncWriteExt, BufWriter};

use crate::ModelError;
use crate::error::At;
use crate::hub::{RemoteFile, Repository};

const FIRST_PAUSE: Duration = Duration::from_millis(250);
/// With nothing arriving, the computer is probably offline, and its owner is waiting to hear so.
const RETRIES_AT_FIRST: u32 = 2;
/// A transfer that was under way gets half a minute, which outlasts most Wi-Fi drops.
const RETRIES_UNDER_WAY: u32 = 7;

pub(crate) struct Download<'a> {
    repository: &'a Repository<'a>,
    file: &'a RemoteFile,
    target: PathBuf,
    part: PathBuf,
}

/// Decides whether a failure is worth another try, and waits before it.
pub(crate) struct Patience {
    retries: u32,
    failures: u32,
}

/// How much of a file of this size is already in `folder`.
pub(crate) fn bytes_present(folder: &Path, path: &str, bytes: u64) -> u64 {
    let target = folder.join(path);
    if length(&target) == bytes { bytes } else { length(&part_of(&target)).min(bytes) }
}

impl<'a> Download<'a> {
    pub fn new(repository: &'a Repository<'a>, file: &'a RemoteFile, folder: &Path) -> Self {
        let target = folder.join(&file.path);
        Self { repository, file, part: part_of(&target), target }
    }

    /// Puts the file in place, and returns its SHA-256. `progress` gets the bytes of it on disk.
    pub async fn run(&self, mut progress: impl FnMut(u64) + Send) -> Result<String, ModelError> {
        if let Some(sha256) = self.keep_if_sound(&self.target).await? {
            return Ok(sha256);
        }
        loop {
            let resumed = length(&self.part) > 0;
            self.transfer_patiently(&mut progress).await?;
            if let Some(sha256) = self.keep_if_sound(&self.part).await? {
                fs::rename(&self.part, &self.target).await.at(&self.target)?;
                return Ok(sha256);
            }
            // What was left from before may be at fault, as after a power cut. A fresh copy is not.
            if !resumed {
                return Err(self.corrupt());
            }
        }
    }

    async fn transfer_patiently(&self, progress: &mut impl FnMut(u64)) -> Result<(), ModelError> {
        let mut patience = Patience::default();
        let mut furthest = length(&self.part);
        while let Err(error) = self.transfer(progress).await {
            if length(&self.part) > furthest {
                furthest = length(&self.part);
                patience = Patience { retries: RETRIES_UNDER_WAY, failures: 0 };
            }
            patience.endure(error).await?;
        }
        Ok(())
    }

    async fn transfer(&self, progress: &mut impl FnMut(u64)) -> Result<(), ModelError> {
        let mut position = length(&self.part);
        if position >= self.file.bytes {
            return Ok(());
        }
        let response = self.repository.open(&self.file.path, position).await?;
        if response.status() != StatusCode::PARTIAL_CONTENT {
            position = 0;
        }
        // Checked before anything is overwritten, since this may be a hotel's sign-in page.
        let promised = response.header("content-length").and_then(|bytes| bytes.parse().ok());
        if promised.is_some_and(|bytes: u64| bytes != self.file.bytes - position) {
            return Err(self.corrupt());
        }
        let mut part =
            BufWriter::with_capacity(1 << 18, self.open_part(position).await.at(&self.part)?);
        let received = self.receive(response, &mut part, position, progress).await;
        part.flush().await.at(&self.part)?;
        part.get_ref().sync_all().await.at(&self.part)?;
        received
    }

    async fn receive(
        &self,
        mut response: Response,
        part: &mut BufWriter<File>,
        mut position: u64,
        progress: &mut impl FnMut(u64),
    ) -> Result<(), ModelError> {
        while let Some(chunk) = response.chunk().await.map_err(ModelError::Network)? {
            position += chunk.len() as u64;
            if position > self.file.bytes {
                return Err(self.corrupt());
            }
            part.write_all(&chunk).await.at(&self.part)?;
            progress(position);
        }
        Ok(())
    }

    /// Seeks rather than appends: the last write of a dropped download may still be on its way, and
    /// then lands harmlessly on the same bytes.
    async fn open_part(&self, position: u64) -> std::io::Result<File> {
        fs::create_dir_all(self.part.parent().unwrap_or(&self.part)).await?;
        let mut options = File::options();
        let mut part =
            options.create(true).write(true).truncate(position == 0).open(&self.part).await?;
        part.seek(SeekFrom::Start(position)).await?;
        Ok(part)
    }

    /// Returns the SHA-256 of the file at `path` if it is the right one, and deletes it if not.
    async fn keep_if_sound(&self, path: &Path) -> Result<Option<String>, ModelError> {
        if !path.exists() {
            return Ok(None);
        }
        let (checksum, owned) = (self.file.checksum.clone(), path.to_owned());
        let hashing = tokio::task::spawn_blocking(move || checksum.verify(&owned));
        let sha256 = hashing.await.unwrap_or_else(|error| Err(error.into())).at(path)?;
        if sha256.is_none() {
            fs::remove_file(path).await.at(path)?;
        }
        Ok(sha256)
    }

    fn corrupt(&self) -> ModelError {
        ModelError::Corrupt { file: self.file.path.clone() }
    }
}

impl Default for Patience {
    fn default() -> Self {
        Self { retries: RETRIES_AT_FIRST, failures: 0 }
    }
}

impl Patience {
    pub async fn endure(&mut self, error: ModelError) -> Result<(), ModelError> {
        if !error.is_transient() || self.failures == self.retries {
            return Err(error);
        }
        tokio::time::sleep(FIRST_PAUSE * 2u32.pow(self.failures)).await;
        self.failures += 1;
        Ok(())
    }
}

fn part_of(target: &Path) -> PathBuf {
    target.with_added_extension("part")
}

fn length(path: &Path) -> u64 {
    path.metadata().map_or(0, |metadata| metadata.len())
}
