//! What a caller that is not a member can learn or change, seen from a bare QUIC connection.

use std::time::Duration;

use covey_pairing::{Code, Exchange, Identity, Roster, Session, Side};
use covey_protocol::{Advert, Answer, Hello, NodeId, Purpose, Request};
use covey_store::{Home, Store};
use quinn::{Connection, ConnectionError};
use tokio::sync::{mpsc, watch};

use crate::membership::Membership;
use crate::state::MEMBERSHIP;
use crate::transport::{self, Close};
use crate::{Mesh, Options, Stream, frame, link};

struct Node {
    mesh: Mesh,
    store: Store,
    requests: mpsc::Receiver<(NodeId, Stream)>,
    _keep: (tempfile::TempDir, watch::Sender<Advert>),
}

impl Node {
    fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(&Home::new(folder.path()).unwrap()).unwrap();
        let advert = watch::Sender::new(Advert {
            name: "private name".parse().unwrap(),
            version: String::new(),
            hardware: Default::default(),
            free_memory_bytes: 0,
            on_battery: false,
            standing: Default::default(),
            takes: Vec::new(),
            models: Vec::new(),
            queue: Vec::new(),
        });
        let options = Options { listen: "127.0.0.1:0".parse().unwrap(), mdns: false };
        let (mesh, requests) = Mesh::start(options, store.clone(), advert.subscribe()).unwrap();
        Self { mesh, store, requests, _keep: (folder, advert) }
    }

    async fn with_member() -> (Self, Self) {
        let (host, member) = (Self::start(), Self::start());
        let code = host.mesh.invite(Duration::from_secs(600));
        member.mesh.join(code, &host.mesh.addresses()).await.unwrap();
        (host, member)
    }

    fn membership(&self) -> Membership {
        self.store.get(MEMBERSHIP).unwrap().unwrap()
    }

    async fn dial_as(&self, identity: &Identity) -> Connection {
        let endpoint = transport::bind("127.0.0.1:0".parse().unwrap(), identity).unwrap();
        transport::connect(&endpoint, identity, &self.mesh.addresses(), None).await.unwrap()
    }

    /// Checks that saying `purpose` as `identity` gets not one byte, and changes nothing.
    async fn assert_refuses(&mut self, identity: &Identity, purpose: Purpose) {
        let before = self.membership();
        let connection = self.dial_as(identity).await;
        let mut stream = link::say_hello(&connection, purpose).await.unwrap();
        frame::write(&mut stream, &Request::Activity).await.ok();
        assert_refused(&connection).await;
        assert_eq!(connection.stats().frame_rx.stream, 0);
        assert!(self.membership() == before && self.requests.is_empty());
    }
}

async fn assert_refused(connection: &Connection) {
    let ConnectionError::ApplicationClosed(close) = connection.closed().await else { panic!() };
    assert_eq!((close.error_code, &close.reason[..]), (Close::Refused.code(), &[][..]));
}

fn pairing(host: &Node, joiner: &Identity, code: Code) -> (Exchange, Purpose) {
    let session = Session { host: host.mesh.id(), joiner: joiner.id(), binding: [0; 32] };
    let (exchange, share) = Exchange::start(Side::Joiner, code, session);
    (exchange, Purpose::Pair { share })
}

#[tokio::test]
async fn an_unpaired_key_learns_nothing() {
    let (mut host, member) = Node::with_member().await;
    let stranger = Identity::generate();
    let mut forged = Roster::new(host.mesh.id());
    forged.admit(&stranger, stranger.id());
    let borrowed = member.membership().roster.records();
    for proof in [Vec::new(), forged.records(), borrowed] {
        host.assert_refuses(&stranger, Purpose::Member { proof }).await;
    }
}

#[tokio::test]
async fn a_removed_computer_learns_nothing_and_cannot_strike_back() {
    let (mut host, member) = Node::with_member().await;
    let Membership { identity, mut roster, .. } = member.membership();
    host.mesh.remove(identity.id()).unwrap();
    host.assert_refuses(&identity, Purpose::Member { proof: roster.proof(identity.id()) }).await;

    let accomplice = Identity::generate();
    roster.admit(&identity, accomplice.id());
    roster.remove(&identity, host.mesh.id());
    host.assert_refuses(&accomplice, Purpose::Member { proof: roster.records() }).await;
}

#[tokio::test]
async fn a_used_or_expired_code_learns_nothing() {
    let (mut host, stranger) = (Node::start(), Identity::generate());
    let used = host.mesh.invite(Duration::from_secs(600));
    Node::start().mesh.join(used, &host.mesh.addresses()).await.unwrap();
    host.assert_refuses(&stranger, pairing(&host, &stranger, used).1).await;

    let expired = host.mesh.invite(Duration::ZERO);
    host.assert_refuses(&stranger, pairing(&host, &stranger, expired).1).await;
}

#[tokio::test]
async fn a_wrong_code_gets_one_random_share_and_nothing_else() {
    let (host, stranger) = (Node::start(), Identity::generate());
    let right = host.mesh.invite(Duration::from_secs(600));
    let wrong = std::iter::repeat_with(Code::generate).find(|&code| code != right).unwrap();
    let (exchange, purpose) = pairing(&host, &stranger, wrong);

    let connection = host.dial_as(&stranger).await;
    let mut stream = link::say_hello(&connection, purpose).await.unwrap();
    let share: Vec<u8> = frame::read(&mut stream).await.unwrap();
    frame::write(&mut stream, &exchange.finish(&share).unwrap().tag()).await.unwrap();
    assert!(tokio::io::AsyncReadExt::read_u8(&mut stream).await.is_err());
    assert_refused(&connection).await;
    assert!(host.mesh.peers().is_empty());
}

#[tokio::test]
async fn an_oversized_or_garbled_hello_is_refused() {
    let host = Node::start();
    let huge = Hello { features: 0, purpose: Purpose::Pair { share: vec![0; 100_000] } };
    for hello in [postcard::to_stdvec(&huge).unwrap(), vec![0xff; 40]] {
        let connection = host.dial_as(&Identity::generate()).await;
        let (mut send, _receive) = connection.open_bi().await.unwrap();
        send.write_all(&[&(hello.len() as u32).to_be_bytes()[..], &hello].concat()).await.ok();
        assert_refused(&connection).await;
    }
}

#[tokio::test]
async fn an_unknown_request_spoils_only_its_own_stream() {
    let (mut host, member) = Node::with_member().await;
    let mut stream = loop {
        match member.mesh.open(host.mesh.id()).await {
            Ok(stream) => break stream,
            Err(_) => tokio::time::sleep(Duration::from_millis(10)).await,
        }
    };
    frame::write(&mut stream, &99u8).await.unwrap();
    frame::write(&mut stream, &Request::Activity).await.unwrap();

    let (from, mut served) = host.requests.recv().await.unwrap();
    assert_eq!(from, member.mesh.id());
    let unknown = frame::read::<Request>(&mut served).await.unwrap_err();
    assert_eq!(unknown.kind(), std::io::ErrorKind::Unsupported);
    assert_eq!(frame::read::<Request>(&mut served).await.unwrap(), Request::Activity);
    frame::write(&mut served, &Answer::Ok("yes".to_owned())).await.unwrap();
    assert_eq!(frame::read::<Answer>(&mut stream).await.unwrap(), Ok("yes".to_owned()));
}
