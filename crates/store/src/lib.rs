//! Everything that a node keeps: its data folder, and the SQLite database inside it.

mod database;
mod departures;
mod home;
mod jobs;
mod keys;

use std::io;
use std::path::PathBuf;

pub use database::Store;
pub use departures::Departure;
pub use home::{Home, NodeLock, write_private};
pub use keys::{KeyRecord, Role};

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("Could not use {}: {source}", path.display())]
    File { path: PathBuf, source: io::Error },
    #[error("A node is already running in {}. Stop it with `covey down`.", .0.display())]
    AlreadyRunning(PathBuf),
    #[error("The data folder was written by a newer Covey. Update Covey on this computer.")]
    TooNew,
    #[error("The database failed: {0}")]
    Database(#[from] rusqlite::Error),
    #[error("The database could not be upgraded: {0}")]
    Migration(#[from] rusqlite_migration::Error),
    #[error("The database holds a record that cannot be read: {0}")]
    Record(#[from] serde_json::Error),
}

pub type Result<T, E = StoreError> = std::result::Result<T, E>;

impl StoreError {
    fn at(path: impl Into<PathBuf>) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::File { path: path.into(), source }
    }
}
