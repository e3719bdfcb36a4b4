//! What a node does with each event: tell the state machines, carry out their actions, advertise.

use std::mem::discriminant;
use std::sync::Arc;

use covey_protocol::{Advert, Hardware, Holding, JobId, JobMessage, NodeId};
use covey_scheduler::{AskerAction, Computer, Order, RunnerAction};

use crate::engine::Step;
use crate::messages::Body;
use crate::node::{Node, Process};
use crate::{Change, World};

const PROGRESS_EVERY_S: f64 = 0.2;
const BACKLOG_EVERY_S: f64 = 1.0;

pub enum Input {
    Tick,
    /// Something that the runner works with has changed.
    Conditions,
    Roster,
    Submit(Box<Order>),
    Cancel(JobId),
    Engine(Step),
    /// The connection with this serial has closed.
    Offline {
        peer: usize,
        serial: u64,
    },
    Received {
        from: NodeId,
        serial: u64,
        body: Body,
    },
}

impl World {
    pub(crate) fn handle(&mut self, n: usize, input: Input) {
        let true_now = self.now();
        if let Some(sleep) = &mut self.nodes[n].sleep {
            return sleep.put_off.push((true_now - sleep.since, input));
        }
        if self.nodes[n].process.is_none() {
            return;
        }
        let now = self.clock(n);
        // Most events are adverts, and they cannot change what the runner has to say.
        let is_advert = matches!(input, Input::Received { body: Body::Advert(_), .. });
        match input {
            Input::Tick => self.tick(n),
            Input::Conditions => self.read_conditions(n),
            Input::Roster => self.read_roster(n),
            Input::Submit(order) => self.process(n).asker.submit(now, *order),
            Input::Cancel(job) => self.process(n).asker.cancel(now, job),
            Input::Engine(step) => self.step(n, step),
            Input::Offline { peer, serial } => self.lose_link(n, peer, serial),
            Input::Received { from, serial, body } => self.receive(n, from, serial, body),
        }
        if self.drain(n) && (is_advert || !self.publish(n) || self.drain(n)) {
            self.nodes[n].check_nothing_is_lost();
        }
    }

    pub(crate) fn process(&mut self, n: usize) -> &mut Process {
        self.nodes[n].process.as_mut().expect("the node is up")
    }

    fn tick(&mut self, n: usize) {
        let (now, free_bytes) = (self.clock(n), self.nodes[n].free_memory_bytes());
        if free_bytes != self.process(n).runner.free_memory_bytes() {
            self.read_conditions(n);
        }
        self.process(n).runner.handle_tick(now);
        self.process(n).asker.handle_tick(now);
        self.later(self.tick_s, n, Input::Tick);
    }

    fn read_conditions(&mut self, n: usize) {
        let (now, conditions) = (self.clock(n), self.nodes[n].conditions());
        self.process(n).runner.handle_conditions(now, conditions);
    }

    fn read_roster(&mut self, n: usize) {
        let (now, me, mesh) = (self.clock(n), self.id(n), self.nodes[n].mesh);
        let known = |node: &Node| {
            self.asker(n).computer(node.id).cloned().unwrap_or_else(|| {
                let name = node.machine.name.clone();
                Computer { id: node.id, name, link: None, advert: None, heard_at: now }
            })
        };
        let fleet: Vec<_> = self.nodes.iter().filter(|node| node.mesh == mesh).map(known).collect();
        let members: Vec<NodeId> = fleet.iter().map(|computer| computer.id).collect();
        let process = self.process(n);
        process.published.take_if(|_| process.me != me);
        process.me = me;
        process.runner.handle_members(now, &members);
        process.asker.handle_fleet(now, me, fleet);
    }

    /// Whether the process lived through it.
    fn drain(&mut self, n: usize) -> bool {
        loop {
            let process = self.process(n);
            if process.fuse == Some(0) {
                self.change(n, Change::Crash);
                return false;
            } else if let Some(action) = process.runner.poll_action() {
                self.act_for_runner(n, action);
            } else if let Some(action) = process.asker.poll_action() {
                self.act_for_asker(n, action);
            } else {
                return true;
            }
            self.process(n).fuse.iter_mut().for_each(|left| *left -= 1);
        }
    }

    fn act_for_runner(&mut self, n: usize, action: RunnerAction) {
        let disk = &mut self.nodes[n].disk;
        match action {
            RunnerAction::Save(held) => match disk.held.iter_mut().find(|h| h.id == held.id) {
                Some(saved) => *saved = *held,
                None => disk.held.push(*held),
            },
            RunnerAction::Delete(attempt) => disk.held.retain(|held| held.id != attempt),
            RunnerAction::SaveHistory(history) => disk.history = history,
            RunnerAction::Send { to, attempt, report } => {
                disk.check_report(attempt, &report);
                self.send(n, to, JobMessage::ToAsker(attempt, report).into());
            }
            RunnerAction::Start { run, worker, attempt, work } => {
                self.start_run(n, run, worker, attempt, work);
            }
            RunnerAction::Suspend(run) => self.suspend(n, run),
            RunnerAction::Resume(run) => self.resume(n, run),
            RunnerAction::Interrupt(run) => self.interrupt(n, run),
            RunnerAction::StopWorker(worker) => self.stop_worker(n, worker),
        }
    }

    fn act_for_asker(&mut self, n: usize, action: AskerAction) {
        match action {
            AskerAction::Save(job) => {
                self.ledger.save(self.agenda.now(), &job);
                let jobs = &mut self.nodes[n].disk.jobs;
                match job.ended_at {
                    Some(_) => jobs.remove(&job.id()),
                    None => jobs.insert(job.id(), *job),
                };
            }
            AskerAction::SaveSpeeds(speeds) => self.nodes[n].disk.speeds = speeds,
            AskerAction::Send { to, attempt, instruction } => {
                self.ledger.check_instruction(attempt, &instruction);
                self.instruct(n, to, attempt, instruction);
            }
        }
    }

    /// Whether there was anything new to say.
    fn publish(&mut self, n: usize) -> bool {
        let (now, clock, node) = (self.now(), self.clock(n), &self.nodes[n]);
        let process = node.process.as_ref().expect("the node is up");
        let (models, queue) = (process.runner.models(clock), process.runner.queue(clock));
        if let Some((at, last)) = &process.published {
            let same = |same: fn(&Holding, &Holding) -> bool| {
                let mut pairs = queue.iter().zip(&last.queue);
                queue.len() == last.queue.len() && pairs.all(|(a, b)| same(a, b))
            };
            let urgent = !same(|a, b| {
                a.attempt == b.attempt && discriminant(&a.stage) == discriminant(&b.stage)
            }) || (last.standing, last.free_memory_bytes)
                != (node.standing, process.runner.free_memory_bytes())
                || last.models != models;
            let every_s = match same(|a, b| a.stage == b.stage) {
                true => BACKLOG_EVERY_S,
                false => PROGRESS_EVERY_S,
            };
            if !urgent && (queue.is_empty() || now - at < every_s - 1e-6) {
                return false;
            }
        }
        node.disk.check_queue(&queue);
        let machine = &node.machine;
        let advert = Arc::new(Advert {
            name: machine.name.parse().expect("a valid name"),
            version: String::new(),
            hardware: Hardware { memory_bytes: machine.memory_bytes, ..Hardware::default() },
            free_memory_bytes: process.runner.free_memory_bytes(),
            on_battery: machine.on_battery,
            standing: node.standing,
            takes: machine.takes.clone(),
            models,
            queue,
        });
        self.process(n).published = Some((now, advert.clone()));
        self.broadcast(n, advert);
        true
    }
}
