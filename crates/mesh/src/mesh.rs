//! The handle through which the rest of the node uses the mesh.

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use covey_pairing::{Code, Identity, Invitation};
use covey_protocol::{Advert, Contact, NodeId};
use covey_store::Store;
use quinn::Endpoint;
use tokio::sync::{Notify, mpsc, watch};
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

use crate::membership::Membership;
use crate::pairing::{self, Hosting};
use crate::state::{ADVERTS, MEMBERSHIP, Shared, State};
use crate::transport::{self, Close};
use crate::{JoinError, MeshError, Options, PairingStatus, Peer, Stream, dialler, discovery, link};

const LAST_PORT: &str = "last port";
/// Time enough to reach, or be heard by, any peer that is up.
const CONTACT_TIME: Duration = Duration::from_millis(1500);

#[derive(Clone)]
pub struct Mesh {
    shared: Arc<Shared>,
    started: Instant,
    stop: CancellationToken,
}

impl Mesh {
    /// Also returns the streams that members open.
    pub fn start(
        options: Options,
        store: Store,
        advert: watch::Receiver<Advert>,
    ) -> Result<(Self, mpsc::Receiver<(NodeId, Stream)>), MeshError> {
        // A node that is not in its own roster was stopped while it was leaving.
        let saved: Option<Membership> = store.get(MEMBERSHIP)?;
        let membership = saved
            .filter(|saved| saved.roster.members().contains(&saved.identity.id()))
            .unwrap_or_else(|| Membership::alone(Identity::generate()));
        store.set(MEMBERSHIP, &membership)?;
        let (endpoint, listen) = bind(options.listen, &store, &membership.identity)?;

        let (requests, incoming) = mpsc::channel(64);
        let state = State {
            membership,
            links: Vec::new(),
            links_made: 0,
            // Only a cache: peers send theirs again.
            adverts: store.get(ADVERTS).ok().flatten().unwrap_or_default(),
            refusing: Default::default(),
            nearby: Default::default(),
            hosting: None,
        };
        let shared = Arc::new(Shared {
            endpoint,
            listen,
            store,
            advert,
            requests,
            peers_changed: watch::Sender::new(()),
            membership_changed: watch::Sender::new(()),
            dial_now: Notify::new(),
            state: Mutex::new(state),
        });

        let stop = CancellationToken::new();
        tokio::spawn(stop.clone().run_until_cancelled_owned(link::accept_all(shared.clone())));
        tokio::spawn(stop.clone().run_until_cancelled_owned(dialler::dial_all(shared.clone())));
        if options.mdns {
            tokio::spawn(stop.clone().run_until_cancelled_owned(discovery::run(shared.clone())));
        }
        Ok((Self { shared, started: Instant::now(), stop }, incoming))
    }

    /// Changes when this computer leaves, or returns after being removed.
    pub fn id(&self) -> NodeId {
        self.shared.identity().id()
    }

    pub fn listen_address(&self) -> SocketAddr {
        self.shared.listen
    }

    /// Where others can reach this node.
    pub fn addresses(&self) -> Vec<SocketAddr> {
        transport::own_addresses(self.shared.listen)
    }

    /// The other members, by name.
    pub fn peers(&self) -> Vec<Peer> {
        self.shared.state().peers()
    }

    pub fn changes(&self) -> watch::Receiver<()> {
        self.shared.peers_changed.subscribe()
    }

    /// Gives a node that has just started a moment to reach its peers, so that they are not
    /// taken to be offline.
    pub async fn settled(&self) {
        let all_known = |peers: &[Peer]| peers.iter().all(|p| p.link.is_some() || p.refuses_us);
        self.wait_until(self.started + CONTACT_TIME, all_known).await;
    }

    pub async fn open(&self, peer: NodeId) -> io::Result<Stream> {
        let connection = self.shared.state().link(peer).map(|link| link.connection.clone());
        let (send, receive) = connection.ok_or(io::ErrorKind::NotConnected)?.open_bi().await?;
        Ok(tokio::io::join(receive, send))
    }

    /// Shows a new code, which replaces any earlier one.
    pub fn invite(&self, lifetime: Duration) -> Code {
        let invitation = Invitation::new(Code::generate(), SystemTime::now() + lifetime);
        self.shared.state().hosting.insert(Hosting { invitation, result: None }).invitation.code()
    }

    /// What has become of `code`, unless it was withdrawn or replaced.
    pub fn pairing_status(&self, code: Code) -> Option<PairingStatus> {
        let hosting = &self.shared.state().hosting;
        hosting.as_ref().filter(|hosting| hosting.invitation.code() == code).map(Hosting::status)
    }

    pub fn withdraw(&self, code: Code) {
        self.shared.state().hosting.take_if(|hosting| hosting.invitation.code() == code);
    }

    /// Pairs with the computer that shows `code`: at `addresses`, or else wherever mDNS finds it.
    pub async fn join(&self, code: Code, addresses: &[SocketAddr]) -> Result<Contact, JoinError> {
        let host = match addresses {
            [] => pairing::join_nearby(&self.shared, code).await?,
            _ => pairing::join_at(&self.shared, code, addresses).await?,
        };
        let online = |peers: &[Peer]| peers.iter().all(|peer| peer.link.is_some());
        self.wait_until(Instant::now() + CONTACT_TIME, online).await;
        Ok(host)
    }

    pub fn remove(&self, member: NodeId) -> Result<(), MeshError> {
        Ok(self.shared.change_membership(|membership| {
            membership.roster.remove(&membership.identity, member);
            membership.forget_former_members();
        })?)
    }

    /// Starts afresh under a new key, and says whether any member was online to hear of it.
    pub async fn leave(&self) -> Result<bool, MeshError> {
        let peers = self.peers();
        if peers.is_empty() {
            return Ok(false);
        }
        self.remove(self.id())?;
        // A member that has saved the Remove hangs up.
        let hung_up = |peers: &[Peer]| peers.iter().all(|peer| peer.link.is_none());
        self.wait_until(Instant::now() + CONTACT_TIME, hung_up).await;
        self.shared.change_membership(|old| *old = Membership::alone(Identity::generate()))?;
        Ok(peers.iter().any(|peer| peer.link.is_some()))
    }

    /// Hangs up, so that peers see this computer go offline at once.
    pub async fn shut_down(&self) {
        self.stop.cancel();
        self.shared.endpoint.close(Close::Finished.code(), b"");
        timeout(Duration::from_millis(500), self.shared.endpoint.wait_idle()).await.ok();
    }

    async fn wait_until(&self, deadline: Instant, holds: impl Fn(&[Peer]) -> bool) {
        let mut changes = self.changes();
        while Instant::now() < deadline && !holds(&self.peers()) {
            timeout_at(deadline, changes.changed()).await.ok();
        }
    }
}

/// Port 0 means any free port; the last one is tried first, since peers remember it.
fn bind(
    address: SocketAddr,
    store: &Store,
    identity: &Identity,
) -> Result<(Endpoint, SocketAddr), MeshError> {
    let last_port = store.get(LAST_PORT)?.filter(|_| address.port() == 0);
    let failed = |source| MeshError::Listen { address, source };
    let endpoint = last_port
        .and_then(|port| transport::bind(SocketAddr::new(address.ip(), port), identity).ok())
        .map_or_else(|| transport::bind(address, identity), Ok)
        .map_err(failed)?;
    let listen = endpoint.local_addr().map_err(failed)?;
    store.set(LAST_PORT, &listen.port())?;
    Ok((endpoint, listen))
}
