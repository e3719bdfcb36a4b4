//! Finds the user's other computers, pairs with them, and keeps one QUIC connection to each.
//!
//! Presence comes from those authenticated connections alone; mDNS only hints at addresses.

mod dialler;
mod discovery;
pub mod frame;
mod link;
mod membership;
mod mesh;
mod pairing;
mod state;
#[cfg(test)]
mod tests;
mod transport;

use std::io;
use std::net::SocketAddr;

use covey_protocol::{Advert, ComputerName, NodeId};
use covey_store::StoreError;

pub use mesh::Mesh;
pub use pairing::{JoinError, PairingStatus};

/// One request and its answer. It ends cleanly when dropped, so answers need a last frame.
pub type Stream = tokio::io::Join<quinn::RecvStream, quinn::SendStream>;

#[derive(Debug, Clone, Copy)]
pub struct Options {
    pub listen: SocketAddr,
    pub mdns: bool,
}

/// Another member, online or not.
#[derive(Debug, Clone, PartialEq)]
pub struct Peer {
    pub id: NodeId,
    pub name: ComputerName,
    /// Present while it is online.
    pub link: Option<LinkInfo>,
    /// It answers, and does not count this computer as a member.
    pub refuses_us: bool,
    /// The latest that it sent, remembered while it is offline.
    pub advert: Option<Advert>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct LinkInfo {
    /// Differs for every connection, so that even the briefest gap is noticed.
    pub serial: u64,
    pub address: SocketAddr,
    pub round_trip_s: f64,
}

#[derive(Debug, thiserror::Error)]
pub enum MeshError {
    #[error(
        "Could not listen on UDP {address}: {source}. If another program has that port, \
         choose another with --listen."
    )]
    Listen { address: SocketAddr, source: io::Error },
    #[error(transparent)]
    Store(#[from] StoreError),
}
