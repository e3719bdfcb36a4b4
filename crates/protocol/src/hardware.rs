//! What a computer is made of.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The parts of a computer that do not change while its node runs.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Hardware {
    /// The operating system as people name it, such as "macOS 15.3".
    pub system: String,
    pub architecture: String,
    pub processor: String,
    /// Cores that the node may use, after any container limit.
    pub cores: u32,
    /// Memory that the node may use, after any container limit.
    pub memory_bytes: u64,
    #[serde(with = "crate::framed")]
    pub gpus: Vec<Gpu>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Gpu {
    pub name: String,
    pub kind: GpuKind,
    pub memory_bytes: u64,
    /// Whether this build of Covey can run models on it.
    pub usable: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum GpuKind {
    /// Shares one pool of memory with the processor.
    Apple,
    Nvidia,
    Amd,
    Intel,
}
