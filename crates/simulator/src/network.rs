//! Connections between nodes. What is sent on one arrives, in any order, unless it closes first.

use std::collections::BTreeMap;
use std::sync::Arc;

use covey_protocol::{Advert, NodeId};
use rand::RngExt;

use crate::World;
use crate::messages::Body;
use crate::node::number;
use crate::shell::Input;
use crate::world::Event;

/// The serial of a node's connection to itself.
const OWN_SERIAL: u64 = 0;

#[derive(Default)]
pub struct Network {
    connections: BTreeMap<(usize, usize), Connection>,
    serials: u64,
}

struct Connection {
    serial: u64,
    /// The processes at its two ends.
    boots: (u32, u32),
    silent_since: Option<f64>,
    /// Sent again if the silence ends in time.
    stuck: Vec<Packet>,
}

pub enum Traffic {
    Packet(Packet),
    /// One event for all peers, with the same delay each time, so adverts stay in order.
    Advert {
        from: usize,
        boot: u32,
        advert: Arc<Advert>,
    },
    Dial(usize, usize),
    TimeOut {
        a: usize,
        b: usize,
        silent_since: f64,
    },
}

pub struct Packet {
    from: NodeId,
    boot: u32,
    to: usize,
    serial: u64,
    body: Body,
}

impl World {
    /// Whether node `n` believed that it had a connection to send on.
    pub(crate) fn send(&mut self, n: usize, to: NodeId, body: Body) -> bool {
        let Some(link) = self.asker(n).computer(to).and_then(|peer| peer.link) else {
            return false;
        };
        let (to, bytes) = (number(to), self.bytes(&body));
        let transfer_s = self.nodes[n].machine.transfer_s(&self.nodes[to].machine, bytes);
        let delay_s = link.round_trip_s / 2.0 * self.random.random_range(0.5..1.5) + transfer_s;
        let (from, boot) = (self.process(n).me, self.nodes[n].boot);
        let packet = Packet { from, boot, to, serial: link.serial, body };
        self.agenda.add(delay_s, Event::Network(Traffic::Packet(packet)));
        true
    }

    pub(crate) fn broadcast(&mut self, n: usize, advert: Arc<Advert>) {
        let me = self.process(n).me;
        self.receive(n, me, OWN_SERIAL, Body::Advert(advert.clone()));
        self.send_advert(n, advert);
    }

    pub(crate) fn carry(&mut self, traffic: Traffic) {
        match traffic {
            Traffic::Packet(packet) => self.deliver(packet),
            Traffic::Advert { from, boot, advert } => {
                for to in (0..self.nodes.len()).filter(|&to| to != from) {
                    let connection = self.network.connections.get(&pair(from, to));
                    let open = connection.filter(|connection| connection.silent_since.is_none());
                    if let Some(&Connection { serial, .. }) = open
                        && self.nodes[from].boot == boot
                    {
                        let body = Body::Advert(advert.clone());
                        self.handle(to, Input::Received { from: self.id(from), serial, body });
                    }
                }
            }
            Traffic::Dial(a, b) => self.dial(a, b),
            Traffic::TimeOut { a, b, silent_since } => {
                let connection = self.network.connections.get(&pair(a, b));
                if connection.is_some_and(|c| c.silent_since == Some(silent_since)) {
                    self.close(a, b);
                }
            }
        }
    }

    /// Brings node `a`'s connections in line with who can now reach whom.
    pub(crate) fn rewire(&mut self, a: usize) {
        for b in (0..self.nodes.len()).filter(|&b| b != a) {
            let (now, reachable, boots) = (self.now(), self.reachable(a, b), self.boots(a, b));
            let connection = self.network.connections.get_mut(&pair(a, b));
            let carries = reachable && connection.as_ref().is_some_and(|c| c.boots == boots);
            match connection {
                Some(connection) if carries && connection.silent_since.is_some() => {
                    connection.silent_since = None;
                    for packet in std::mem::take(&mut connection.stuck) {
                        self.agenda.add(0.0, Event::Network(Traffic::Packet(packet)));
                    }
                    self.greet(a, b);
                }
                Some(connection) if !carries && connection.silent_since.is_none() => {
                    connection.silent_since = Some(now);
                    let time_out = Traffic::TimeOut { a, b, silent_since: now };
                    self.agenda.add(self.random.random_range(3.0..3.75), Event::Network(time_out));
                }
                _ => {}
            }
            if reachable && !carries {
                let dial = Event::Network(Traffic::Dial(a, b));
                self.agenda.add(self.random.random_range(0.1..1.5), dial);
            }
        }
    }

    pub(crate) fn close(&mut self, a: usize, b: usize) {
        if let Some(Connection { serial, .. }) = self.network.connections.remove(&pair(a, b)) {
            self.later(0.0, a, Input::Offline { peer: b, serial });
            self.later(0.0, b, Input::Offline { peer: a, serial });
        }
    }

    fn dial(&mut self, a: usize, b: usize) {
        let boots = self.boots(a, b);
        let connected = self.network.connections.get(&pair(a, b)).is_some_and(|c| c.boots == boots);
        if self.reachable(a, b) && !connected {
            self.network.serials += 1;
            let serial = self.network.serials;
            let connection = Connection { serial, boots, silent_since: None, stuck: Vec::new() };
            self.network.connections.insert(pair(a, b), connection);
            for (n, peer) in [(a, b), (b, a)] {
                if let Some(advert) = self.nodes[peer].advert().cloned() {
                    let body = Body::Advert(advert);
                    self.handle(n, Input::Received { from: self.id(peer), serial, body });
                }
            }
        }
    }

    /// Adverts that were held up arrive as one.
    fn greet(&mut self, a: usize, b: usize) {
        for n in [a, b] {
            if let Some(advert) = self.nodes[n].advert().cloned() {
                self.send_advert(n, advert);
            }
        }
    }

    fn send_advert(&mut self, from: usize, advert: Arc<Advert>) {
        let node = &self.nodes[from];
        let advert = Traffic::Advert { from, boot: node.boot, advert };
        self.agenda.add(node.machine.latency_s, Event::Network(advert));
    }

    fn deliver(&mut self, packet: Packet) {
        let sender = number(packet.from);
        match self.network.connections.get_mut(&pair(sender, packet.to)) {
            None if sender == packet.to && packet.boot == self.nodes[sender].boot => {}
            Some(connection) if connection.serial == packet.serial => {
                if connection.silent_since.is_some() {
                    return connection.stuck.push(packet);
                }
            }
            _ => return,
        }
        let Packet { from, to, serial, body, .. } = packet;
        self.handle(to, Input::Received { from, serial, body });
    }

    fn reachable(&self, a: usize, b: usize) -> bool {
        let (a, b) = (&self.nodes[a], &self.nodes[b]);
        a.is_awake() && b.is_awake() && (a.mesh, a.network) == (b.mesh, b.network)
    }

    fn boots(&self, a: usize, b: usize) -> (u32, u32) {
        let (a, b) = pair(a, b);
        (self.nodes[a].boot, self.nodes[b].boot)
    }
}

fn pair(a: usize, b: usize) -> (usize, usize) {
    (a.min(b), a.max(b))
}
