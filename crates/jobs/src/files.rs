//! Where a job's files live, and getting them onto the disk before anything is acknowledged.

use std::path::{Path, PathBuf};
use std::{fs, io};

use covey_protocol::{AttemptId, FileName, JobId};
use covey_store::Home;
use tempfile::TempDir;
use tokio::io::{AsyncRead, AsyncWriteExt, BufReader};

const COPY_BUFFER: usize = 256 << 10;

/// One of the results of piece `piece`, on the asker.
pub fn output_path(home: &Home, job: JobId, piece: usize, name: &FileName) -> PathBuf {
    piece_folder(home, job, piece).join(name.as_str())
}

/// Returns the number of bytes written.
pub async fn write_durably(path: &Path, content: impl AsyncRead + Unpin) -> io::Result<u64> {
    let mut file = tokio::fs::File::create(path).await?;
    let mut content = BufReader::with_capacity(COPY_BUFFER, content);
    let bytes = tokio::io::copy_buf(&mut content, &mut file).await?;
    // Only the flush reports a failure of the last write.
    file.flush().await?;
    file.sync_all().await?;
    Ok(bytes)
}

pub(crate) fn piece_folder(home: &Home, job: JobId, piece: usize) -> PathBuf {
    home.job(job).join((piece + 1).to_string())
}

/// Where an engine writes, on the runner.
pub(crate) fn output_folder(home: &Home, attempt: AttemptId) -> PathBuf {
    home.attempt(attempt).join("out")
}

/// Moves a folder of files that are already on disk to where they belong.
pub(crate) fn keep(mut staged: TempDir, destination: &Path) -> io::Result<()> {
    remove_folder(destination);
    let parent = destination.with_file_name("");
    fs::create_dir_all(&parent)?;
    fs::rename(staged.path(), destination)?;
    staged.disable_cleanup(true);
    sync_folder(destination)?;
    sync_folder(&parent)
}

/// For what an engine has written.
pub(crate) fn sync_files(folder: &Path, names: &[FileName]) -> io::Result<()> {
    for name in names {
        fs::File::options().write(true).open(folder.join(name.as_str()))?.sync_all()?;
    }
    if names.is_empty() { Ok(()) } else { sync_folder(folder) }
}

pub(crate) fn remove_folder(folder: &Path) {
    if let Err(error) = fs::remove_dir_all(folder)
        && error.kind() != io::ErrorKind::NotFound
    {
        tracing::warn!("could not delete {}: {error}", folder.display());
    }
}

/// Windows cannot open a folder as a file, and journals its entries anyway.
fn sync_folder(folder: &Path) -> io::Result<()> {
    if cfg!(unix) { fs::File::open(folder)?.sync_all() } else { Ok(()) }
}
