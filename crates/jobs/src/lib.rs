//! The shell around the scheduler's state machines. It feeds them events and carries out their
//! actions: save, send, run. It decides nothing.

mod engines;
mod files;
mod handle;
mod post;
mod shell;
pub mod worker;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::SystemTime;

use covey_attached::Server;
use covey_outbound::Outbound;
use covey_protocol::{ComputerName, Hardware, Kind};
use covey_scheduler::Conditions;
use covey_store::{Home, Store, StoreError};

pub use files::{output_path, write_durably};
pub use handle::{Jobs, Prepared};

/// What stays the same while a node runs.
#[derive(Clone)]
pub struct Setup {
    pub home: Home,
    pub store: Store,
    pub outbound: Outbound,
    /// The `covey` binary, whose `worker` command runs the built-in engines.
    pub program: PathBuf,
}

/// What is true of this computer just now.
#[derive(Clone, PartialEq)]
pub struct Facts {
    pub name: ComputerName,
    pub hardware: Hardware,
    pub on_battery: bool,
    pub takes: Vec<Kind>,
    pub conditions: Conditions,
    /// Where each installed model is, by digest.
    pub folders: BTreeMap<String, PathBuf>,
    pub servers: Vec<Server>,
}

#[derive(Debug, thiserror::Error)]
pub enum JobsError {
    #[error("The job could not be saved: {0}. Check that the disk is not full.")]
    Files(#[from] std::io::Error),
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// Seconds since 1970, the clock of this node's state machines.
pub fn now() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64()
}
