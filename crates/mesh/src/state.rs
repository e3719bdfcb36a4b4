//! What the mesh's tasks share, and the one way in which membership changes.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::{Mutex, MutexGuard, PoisonError};

use covey_pairing::Identity;
use covey_protocol::{Advert, Contact, Directory, NodeId};
use covey_store::{Store, StoreError};
use quinn::{Connection, Endpoint};
use tokio::sync::{Notify, mpsc, watch};

use crate::membership::Membership;
use crate::pairing::Hosting;
use crate::transport::{self, Close};
use crate::{LinkInfo, Peer, Stream};

pub const MEMBERSHIP: &str = "membership";
pub const ADVERTS: &str = "peer adverts";

pub struct Shared {
    pub endpoint: Endpoint,
    pub listen: SocketAddr,
    pub store: Store,
    pub advert: watch::Receiver<Advert>,
    pub requests: mpsc::Sender<(NodeId, Stream)>,
    /// Fires when anything that [`State::peers`] reports has changed.
    pub peers_changed: watch::Sender<()>,
    pub membership_changed: watch::Sender<()>,
    /// There is a new address to try.
    pub dial_now: Notify,
    pub state: Mutex<State>,
}

pub struct State {
    pub membership: Membership,
    /// Oldest first. A peer has two for a moment when both sides dial at once.
    pub links: Vec<Link>,
    pub links_made: u64,
    pub adverts: BTreeMap<NodeId, Advert>,
    pub refusing: BTreeSet<NodeId>,
    /// Nodes that mDNS has reported, members or not, by instance name.
    pub nearby: BTreeMap<String, (NodeId, Vec<SocketAddr>)>,
    pub hosting: Option<Hosting>,
}

pub struct Link {
    pub peer: NodeId,
    pub serial: u64,
    pub connection: Connection,
}

impl Shared {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn identity(&self) -> Identity {
        self.state().membership.identity.clone()
    }

    pub fn own_contact(&self) -> Contact {
        let name = self.advert.borrow().name.clone();
        Contact { id: self.identity().id(), name, addresses: transport::own_addresses(self.listen) }
    }

    pub fn directory(&self) -> Directory {
        let own = self.own_contact();
        self.state().membership.directory(own)
    }

    /// Saves the change, cuts off whoever is no longer a member, and only then tells the rest.
    pub fn change_membership(
        &self,
        change: impl FnOnce(&mut Membership),
    ) -> Result<(), StoreError> {
        let mut state = self.state();
        let mut membership = state.membership.clone();
        change(&mut membership);
        if membership == state.membership {
            return Ok(());
        }
        self.store.set(MEMBERSHIP, &membership)?;

        let new_key = membership.identity != state.membership.identity;
        if new_key {
            self.endpoint.set_server_config(Some(transport::server_config(&membership.identity)));
            state.refusing.clear();
        }
        let members = membership.roster.members();
        for link in state.links.extract_if(.., |link| new_key || !members.contains(&link.peer)) {
            Close::Refused.apply(&link.connection);
        }
        state.adverts.retain(|id, _| members.contains(id));
        state.membership = membership;

        self.membership_changed.send_replace(());
        self.peers_changed.send_replace(());
        self.dial_now.notify_one();
        Ok(())
    }

    pub fn set_advert(&self, peer: NodeId, advert: Advert) -> Result<(), StoreError> {
        let lasting = |advert: &Advert| {
            let models: Vec<_> = advert.models.iter().map(|model| model.info.clone()).collect();
            (advert.hardware.clone(), models)
        };
        let renamed = |contact: &Contact| contact.name != advert.name;
        if self.state().membership.contacts.get(&peer).is_some_and(renamed) {
            self.change_membership(|membership| {
                membership
                    .contacts
                    .entry(peer)
                    .and_modify(|known| known.name = advert.name.clone());
            })?;
        }
        let mut state = self.state();
        let worth_saving = state.adverts.get(&peer).map(lasting) != Some(lasting(&advert));
        state.adverts.insert(peer, advert);
        if worth_saving && let Err(error) = self.store.set(ADVERTS, &state.adverts) {
            tracing::warn!("could not remember a peer's advert: {error}");
        }
        self.peers_changed.send_replace(());
        Ok(())
    }
}

impl State {
    pub fn link(&self, peer: NodeId) -> Option<&Link> {
        self.links.iter().rfind(|link| link.peer == peer)
    }

    pub fn peers(&self) -> Vec<Peer> {
        let peer = |contact: &Contact| Peer {
            id: contact.id,
            name: contact.name.clone(),
            link: self.link(contact.id).map(|link| LinkInfo {
                serial: link.serial,
                address: transport::remote_address(&link.connection),
                round_trip_s: link.connection.rtt().as_secs_f64(),
            }),
            refuses_us: self.refusing.contains(&contact.id),
            advert: self.adverts.get(&contact.id).cloned(),
        };
        let mut peers: Vec<Peer> = self.membership.contacts.values().map(peer).collect();
        peers.sort_by_cached_key(|peer| peer.name.to_string().to_lowercase());
        peers
    }

    /// Where `id` was last seen, and where mDNS says that it is.
    pub fn addresses(&self, id: NodeId) -> Vec<SocketAddr> {
        let remembered = self.membership.contacts.get(&id).map(|contact| &contact.addresses);
        let hinted = self.nearby.values().filter(|(node, _)| *node == id).map(|(_, found)| found);
        let all: BTreeSet<_> = remembered.into_iter().chain(hinted).flatten().copied().collect();
        all.into_iter().collect()
    }
}
