//! Everything that can happen to a computer.

use covey_protocol::Standing;
use rand::RngExt;

use crate::node::{Node, Sleep};
use crate::shell::Input;
use crate::{Machine, World};

/// One that makes no sense in a computer's present state does nothing.
#[derive(Debug, Clone, Copy)]
pub enum Change {
    Start,
    /// Its peers hear nothing more.
    Crash,
    /// It crashes part of the way through what it does next.
    CrashAfterActions(u32),
    /// It says goodbye to its peers.
    ShutDown,
    Sleep,
    Wake,
    /// It can reach only computers on the network with this number. All start on 0.
    MoveToNetwork(usize),
    /// It is removed from the mesh, and carries on alone under a new id.
    Remove,
    Stand(Standing),
    /// This many bytes of memory, or all that is free.
    OtherProgramsTake(u64),
    ServersDown(bool),
    KillWorkers,
    /// Whatever is running never answers again.
    Hang,
    SetClockBy(f64),
}

impl World {
    /// Pairs a new computer, and returns its number.
    pub fn join(&mut self, machine: Machine) -> usize {
        let n = self.nodes.len();
        self.nodes.push(Node::new(n, machine, &mut self.random));
        self.change(n, Change::Start);
        n
    }

    pub fn change(&mut self, n: usize, change: Change) {
        let now = self.now();
        let node = &mut self.nodes[n];
        let (up, awake) = (node.process.is_some(), node.is_awake());
        match change {
            Change::Start if !up => {
                node.start(now);
                self.handle(n, Input::Roster);
                let phase_s = self.random.random_range(0.0..self.tick_s);
                self.later(phase_s, n, Input::Tick);
            }
            Change::Crash | Change::ShutDown if up => {
                (node.process, node.sleep, node.boot) = (None, None, node.boot + 1);
                if awake && matches!(change, Change::ShutDown) {
                    (0..self.nodes.len()).for_each(|peer| self.close(n, peer));
                }
            }
            Change::CrashAfterActions(count) if up => self.process(n).fuse = Some(count),
            Change::Sleep if awake => node.sleep = Some(Sleep { since: now, put_off: Vec::new() }),
            Change::Wake => {
                for (after_s, input) in node.sleep.take().into_iter().flat_map(|s| s.put_off) {
                    self.later(after_s, n, input);
                }
            }
            Change::MoveToNetwork(network) => node.network = network,
            Change::Remove if node.mesh == 0 => {
                node.mesh = n + 1;
                node.id.0[1] ^= 1;
                for peer in 0..self.nodes.len() {
                    self.close(n, peer);
                    let heard_after_s = self.random.random_range(0.0..2.0);
                    self.later(if peer == n { 0.0 } else { heard_after_s }, peer, Input::Roster);
                }
            }
            Change::Stand(standing) => node.standing = standing,
            Change::OtherProgramsTake(bytes) => {
                node.taken_bytes = 0;
                node.taken_bytes = bytes.min(node.free_memory_bytes());
            }
            Change::ServersDown(down) => node.servers_down = down,
            Change::KillWorkers if awake => self.kill_workers(n),
            Change::Hang if up => self.process(n).engines.hang(),
            Change::SetClockBy(seconds) => node.clock_offset_s += seconds,
            _ => return,
        }
        self.rewire(n);
        if self.nodes[n].is_awake() {
            self.handle(n, Input::Conditions);
        }
    }
}
