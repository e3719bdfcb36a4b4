//! The life of one connection: proving membership, then exchanging updates and requests.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use covey_protocol::{Hello, NodeId, Purpose, Update};
use quinn::{Connection, RecvStream, SendStream};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::state::{Link, Shared};
use crate::transport::{self, Close};
use crate::{Stream, frame, pairing};

/// How long a stranger has to prove membership or knowledge of the code.
pub const GREETING_TIME: Duration = Duration::from_secs(10);
const MAX_STRANGERS: usize = 64;

pub async fn accept_all(shared: Arc<Shared>) {
    let strangers = Arc::new(Semaphore::new(MAX_STRANGERS));
    while let Some(incoming) = shared.endpoint.accept().await {
        let Ok(permit) = strangers.clone().try_acquire_owned() else {
            incoming.refuse();
            continue;
        };
        let shared = shared.clone();
        tokio::spawn(async move {
            let Ok(Ok(connection)) = timeout(GREETING_TIME, incoming).await else { return };
            let member = greet(&shared, &connection).await;
            drop(permit);
            match member {
                Some((peer, stream)) => serve(&shared, peer, &connection, stream).await,
                None => Close::Refused.apply(&connection),
            }
        });
    }
}

/// Proves this node's membership to `peer`, and serves the connection until it ends.
pub async fn open(shared: &Shared, peer: NodeId, connection: &Connection) {
    let proof = {
        let membership = &shared.state().membership;
        membership.roster.proof(membership.identity.id())
    };
    if let Ok(stream) = say_hello(connection, Purpose::Member { proof }).await {
        serve(shared, peer, connection, stream).await;
    }
}

pub async fn say_hello(connection: &Connection, purpose: Purpose) -> io::Result<Stream> {
    let (send, receive) = connection.open_bi().await?;
    let mut stream = tokio::io::join(receive, send);
    frame::write(&mut stream, &Hello { features: 0, purpose }).await?;
    Ok(stream)
}

/// Nothing is sent or saved until the caller has proved that it is a member or knows the code.
async fn greet(shared: &Shared, connection: &Connection) -> Option<(NodeId, Stream)> {
    let peer = transport::remote_id(connection).filter(|&id| id != shared.identity().id())?;
    let first_frame = async {
        let (send, receive) = connection.accept_bi().await.ok()?;
        let mut stream = tokio::io::join(receive, send);
        let hello: Hello = frame::read_from_stranger(&mut stream).await.ok()?;
        Some((hello, stream))
    };
    let (hello, stream) = timeout(GREETING_TIME, first_frame).await.ok()??;
    match hello.purpose {
        Purpose::Member { proof } => {
            let roster = shared.state().membership.roster.clone();
            roster.with_proof(peer, &proof)?;
            shared.change_membership(|membership| membership.roster.merge(&proof)).ok()?;
            Some((peer, stream))
        }
        Purpose::Pair { share } => {
            pairing::host(shared, connection, peer, stream, &share).await;
            None
        }
    }
}

async fn serve(shared: &Shared, peer: NodeId, connection: &Connection, stream: Stream) {
    let (receive, send) = stream.into_inner();
    let ended = tokio::select! {
        ended = push_updates(shared, peer, send) => ended,
        ended = take_updates(shared, peer, connection, receive) => ended,
        ended = pass_on_requests(shared, peer, connection) => ended,
    };
    tracing::debug!("the connection to {peer:?} ended: {ended:?}");

    let mut state = shared.state();
    state.links.retain(|link| link.connection.stable_id() != connection.stable_id());
    if Close::Refused.ended(connection) && state.link(peer).is_none() {
        state.refusing.insert(peer);
    }
    Close::Finished.apply(connection);
    shared.peers_changed.send_replace(());
}

async fn push_updates(shared: &Shared, peer: NodeId, mut send: SendStream) -> io::Result<()> {
    let mut membership = shared.membership_changed.subscribe();
    let mut advert = shared.advert.clone();
    membership.mark_changed();
    advert.mark_changed();
    loop {
        // The directory goes first: rosters are merged before any work.
        let update = tokio::select! {
            biased;
            Ok(()) = membership.changed() => Update::Directory(shared.directory()),
            Ok(()) = advert.changed() => Update::Advert(advert.borrow().clone()),
        };
        // It may have been removed while it was still being greeted.
        if matches!(update, Update::Directory(_))
            && !shared.state().membership.roster.members().contains(&peer)
        {
            return Ok(());
        }
        frame::write(&mut send, &update).await?;
    }
}

async fn take_updates(
    shared: &Shared,
    peer: NodeId,
    connection: &Connection,
    mut receive: RecvStream,
) -> io::Result<()> {
    let mut online = false;
    loop {
        match frame::read(&mut receive).await {
            Ok(Update::Directory(directory)) => {
                let seen_at = transport::remote_address(connection);
                let merged = shared.change_membership(|ours| ours.merge(directory, peer, seen_at));
                merged.map_err(io::Error::other)?;
            }
            Ok(Update::Advert(advert)) => {
                shared.set_advert(peer, advert).map_err(io::Error::other)?;
                if !std::mem::replace(&mut online, true) {
                    go_online(shared, peer, connection);
                }
            }
            Err(error) if error.kind() == io::ErrorKind::Unsupported => {}
            Err(error) => return Err(error),
        }
    }
}

fn go_online(shared: &Shared, peer: NodeId, connection: &Connection) {
    let mut state = shared.state();
    if !state.membership.contacts.contains_key(&peer) {
        return Close::Refused.apply(connection);
    }
    // When both have dialled, each might keep the one that the other closes; so one side decides.
    if state.membership.identity.id() < peer {
        for older in state.links.extract_if(.., |link| link.peer == peer) {
            Close::Finished.apply(&older.connection);
        }
    }
    state.links_made += 1;
    let serial = state.links_made;
    state.links.push(Link { peer, serial, connection: connection.clone() });
    state.refusing.remove(&peer);
    transport::lift_limits(connection);
    shared.peers_changed.send_replace(());
}

async fn pass_on_requests(
    shared: &Shared,
    peer: NodeId,
    connection: &Connection,
) -> io::Result<()> {
    // The peer may come online, and ask for work, a moment before its roster has been merged here.
    let is_ours = |link: &Link| link.connection.stable_id() == connection.stable_id();
    let mut changes = shared.peers_changed.subscribe();
    while !shared.state().links.iter().any(is_ours) {
        changes.changed().await.map_err(io::Error::other)?;
    }
    loop {
        let (send, receive) = connection.accept_bi().await?;
        let request = (peer, tokio::io::join(receive, send));
        shared.requests.send(request).await.map_err(|_| io::ErrorKind::BrokenPipe)?;
    }
}
