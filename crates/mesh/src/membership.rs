//! What a node remembers of its mesh. It is saved as one value, so key and roster always agree.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use covey_pairing::{Identity, Roster};
use covey_protocol::{Contact, Directory, NodeId};
use serde::{Deserialize, Serialize};

const MAX_ADDRESSES: usize = 16;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Membership {
    pub identity: Identity,
    pub roster: Roster,
    /// The other members.
    pub contacts: BTreeMap<NodeId, Contact>,
}

impl Membership {
    /// A mesh of one.
    pub fn alone(identity: Identity) -> Self {
        Self { roster: Roster::new(identity.id()), identity, contacts: BTreeMap::new() }
    }

    pub fn directory(&self, own: Contact) -> Directory {
        Directory {
            founder: self.roster.founder(),
            records: self.roster.records(),
            contacts: self.contacts.values().cloned().chain([own]).collect(),
        }
    }

    /// Takes in the directory of `sender`, whose connection comes from `seen_at`.
    pub fn merge(&mut self, directory: Directory, sender: NodeId, seen_at: SocketAddr) {
        self.roster.merge(&directory.records);
        for contact in directory.contacts {
            if contact.id == sender {
                self.meet(contact, seen_at);
            } else {
                self.hear_of(contact, seen_at);
            }
        }
        self.forget_former_members();
    }

    /// A member's own word replaces its name, and puts its addresses before the remembered ones.
    pub fn meet(&mut self, mut contact: Contact, seen_at: SocketAddr) {
        let advertised = std::mem::replace(&mut contact.addresses, vec![seen_at]);
        let remembered = self.contacts.remove(&contact.id).map(|old| old.addresses);
        add_addresses(&mut contact, advertised, seen_at);
        add_addresses(&mut contact, remembered.unwrap_or_default(), seen_at);
        self.contacts.insert(contact.id, contact);
    }

    pub fn forget_former_members(&mut self) {
        let (members, own) = (self.roster.members(), self.identity.id());
        self.contacts.retain(|id, _| *id != own && members.contains(id));
    }

    /// Hearsay only fills gaps, so that gossip comes to rest.
    fn hear_of(&mut self, mut contact: Contact, teller_at: SocketAddr) {
        let addresses = std::mem::take(&mut contact.addresses);
        add_addresses(self.contacts.entry(contact.id).or_insert(contact), addresses, teller_at);
    }
}

fn add_addresses(contact: &mut Contact, addresses: Vec<SocketAddr>, teller_at: SocketAddr) {
    for address in addresses {
        // Another computer's loopback is not ours.
        let reachable = !address.ip().is_loopback() || teller_at.ip().is_loopback();
        let has_room = contact.addresses.len() < MAX_ADDRESSES;
        if reachable && has_room && !contact.addresses.contains(&address) {
            contact.addresses.push(address);
        }
    }
}
