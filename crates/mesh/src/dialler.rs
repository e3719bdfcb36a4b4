//! Keeps dialling every member that is offline. Both sides dial, since one may be behind a firewall.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use covey_protocol::NodeId;
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout};

use crate::state::Shared;
use crate::{link, transport};

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(8);

struct Dial {
    addresses: Vec<SocketAddr>,
    task: JoinHandle<()>,
    pause: Duration,
    /// Set once the task has ended.
    retry_at: Option<Instant>,
}

pub async fn dial_all(shared: Arc<Shared>) {
    let mut dials = BTreeMap::<NodeId, Dial>::new();
    loop {
        let peers = shared.state().peers();
        dials.retain(|id, _| peers.iter().any(|peer| peer.id == *id && peer.link.is_none()));
        for peer in peers.iter().filter(|peer| peer.link.is_none()) {
            let addresses = shared.state().addresses(peer.id);
            let pause = match dials.get_mut(&peer.id) {
                Some(last) if last.addresses == addresses => match last.next_pause() {
                    Some(pause) => pause,
                    None => continue,
                },
                _ => FIRST_PAUSE,
            };
            let task = tokio::spawn(dial(shared.clone(), peer.id, addresses.clone()));
            dials.insert(peer.id, Dial { addresses, task, pause, retry_at: None });
        }
        timeout(FIRST_PAUSE, shared.dial_now.notified()).await.ok();
    }
}

impl Dial {
    /// The pause to follow the next dial, if that dial is due.
    fn next_pause(&mut self) -> Option<Duration> {
        let now = Instant::now();
        let due = self.task.is_finished() && now >= *self.retry_at.get_or_insert(now + self.pause);
        due.then(|| LONGEST_PAUSE.min(self.pause * 2))
    }
}

async fn dial(shared: Arc<Shared>, peer: NodeId, addresses: Vec<SocketAddr>) {
    let identity = shared.identity();
    let connection = transport::connect(&shared.endpoint, &identity, &addresses, Some(peer)).await;
    // The peer may have dialled us in the meantime.
    if let Some(connection) = connection.filter(|_| shared.state().link(peer).is_none()) {
        link::open(&shared, peer, &connection).await;
    }
}
