//! One job message on one stream: a frame, its files, and the answer. A message to this computer
//! takes the same path through a pipe.

use std::io;
use std::path::{Path, PathBuf};

use covey_mesh::frame;
use covey_protocol::{Answer, JobMessage, Request};
use tempfile::TempDir;
use tokio::fs::File;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};

use crate::files::write_durably;

pub const BUFFER: usize = 256 << 10;

#[derive(Debug)]
pub enum Undelivered {
    /// It may or may not have arrived.
    Lost,
    /// One of its files could not be read here.
    Unreadable(io::Error),
    /// The other side could not take it in, and says why.
    Refused(String),
}

pub async fn send(
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    message: JobMessage,
    paths: &[PathBuf],
) -> Result<(), Undelivered> {
    let mut files = Vec::new();
    for path in paths {
        let file = File::open(path).await.map_err(Undelivered::Unreadable)?;
        files.push((file.metadata().await.map_err(Undelivered::Unreadable)?.len(), file));
    }
    let written = async {
        frame::write(&mut stream, &Request::Job(message)).await?;
        for (bytes, file) in files {
            stream.write_u64(bytes).await?;
            let mut content = BufReader::with_capacity(BUFFER, file.take(bytes));
            tokio::io::copy_buf(&mut content, &mut stream).await?;
        }
        io::Result::Ok(())
    };
    // A receiver that stops reading early has still said why.
    if written.await.is_err() {
        stream.shutdown().await.ok();
    }
    let answer: Answer = frame::read(&mut stream).await.map_err(|_| Undelivered::Lost)?;
    answer.map(drop).map_err(Undelivered::Refused)
}

/// Reads the files that follow `message` into a new folder inside `incoming`.
pub async fn receive_files(
    stream: &mut (impl AsyncRead + Unpin),
    message: &JobMessage,
    incoming: &Path,
) -> io::Result<Option<TempDir>> {
    let names = message.attachments();
    if names.is_empty() {
        return Ok(None);
    }
    let folder = TempDir::new_in(incoming)?;
    for name in names {
        let bytes = stream.read_u64().await?;
        if write_durably(&folder.path().join(name.as_str()), stream.take(bytes)).await? < bytes {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(Some(folder))
}

/// Whether `error` came from the connection rather than from the disk.
pub fn is_connection_error(error: &io::Error) -> bool {
    use io::ErrorKind::{ConnectionReset, NotConnected, UnexpectedEof};
    matches!(error.kind(), ConnectionReset | NotConnected | UnexpectedEof)
}
