//! What nodes say to each other to pair, and to agree on who is a member.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use crate::{Advert, ComputerName, NodeId};

/// The first frame on every connection, from the side that dialled. Frozen.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Hello {
    /// One bit for each addition to this major version that the sender understands. None so far.
    pub features: u64,
    pub purpose: Purpose,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Purpose {
    /// The chain of Admits from the founder to the sender.
    Member { proof: Vec<Record> },
    /// The sender's half of the SPAKE2 exchange.
    Pair { share: Vec<u8> },
}

/// Pushed on the first stream of a connection between members, at once and on every change.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Update {
    Directory(Directory),
    Advert(Advert),
}

/// Who the members are, and where they were last seen.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Directory {
    pub founder: NodeId,
    #[serde(with = "crate::framed")]
    pub records: Vec<Record>,
    #[serde(with = "crate::framed")]
    pub contacts: Vec<Contact>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Contact {
    pub id: NodeId,
    pub name: ComputerName,
    pub addresses: Vec<SocketAddr>,
}

/// One signed line of the roster.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Record {
    pub signer: NodeId,
    pub statement: Statement,
    #[serde(with = "hex")]
    pub signature: [u8; 64],
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Statement {
    Admit(NodeId),
    /// Of the computers that `member` admitted, only the `survivors` stay admitted by it.
    Remove {
        member: NodeId,
        survivors: Vec<NodeId>,
    },
}

/// What each side says of itself once both have proved that they know the pairing code.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Introduction {
    pub contact: Contact,
    /// A fresh key, to be admitted in place of one that was removed.
    pub spare_id: NodeId,
    pub founder: NodeId,
    /// Whether the sender has no peers.
    pub alone: bool,
    /// Keys that were admitted to the sender's mesh and are no longer members.
    pub former_members: Vec<NodeId>,
}
