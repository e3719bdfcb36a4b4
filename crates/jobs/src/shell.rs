//! Holds the two state machines, and does what they ask.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::discriminant;
use std::path::PathBuf;
use std::sync::Arc;

use covey_mesh::Peer;
use covey_protocol::{
    Advert, AttemptId, Failure, FailureKind, Instruction, JobId, JobMessage, NodeId, Report,
};
use covey_scheduler::{Asker, AskerAction, Computer, Job, Link, RunEvent, Runner, RunnerAction};
use covey_store::StoreError;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::engines::Engines;
use crate::post::Undelivered;
use crate::worker::Command;
use crate::{Facts, Jobs, Setup, files};

pub const HISTORY: &str = "model timings";
pub const SPEEDS: &str = "link speeds";

pub struct Shell {
    pub asker: Asker,
    pub runner: Runner,
    pub facts: Facts,
    pub engines: Engines,
    pub me: NodeId,
    pub advert: watch::Sender<Advert>,
    /// Jobs that the disk would not take. They stay visible, and saving is tried again.
    pub unsaved: BTreeMap<JobId, Job>,
    pub offers: BTreeMap<AttemptId, CancellationToken>,
    /// A job's offers to one runner go in turn, so that the first starts as early as it can.
    pub last_offers: BTreeMap<(JobId, NodeId), JoinHandle<()>>,
    /// Results on their way, which a query must not send a second time.
    pub returning: BTreeSet<AttemptId>,
}

pub fn advert(now: f64, facts: &Facts, runner: &Runner) -> Advert {
    Advert {
        name: facts.name.clone(),
        version: env!("CARGO_PKG_VERSION").to_owned(),
        hardware: facts.hardware.clone(),
        free_memory_bytes: runner.free_memory_bytes(),
        on_battery: facts.on_battery,
        standing: facts.conditions.standing,
        takes: facts.takes.clone(),
        models: runner.models(now),
        queue: runner.queue(now),
    }
}

impl Shell {
    /// Carries out every pending action, and says whether there was one.
    pub fn act(&mut self, jobs: &Jobs, now: f64) -> bool {
        let mut acted = false;
        loop {
            if let Some(action) = self.runner.poll_action() {
                self.act_as_runner(jobs, now, action);
            } else if let Some(action) = self.asker.poll_action() {
                self.act_as_asker(jobs, action);
            } else {
                return acted;
            }
            acted = true;
        }
    }

    /// Tells every member, this computer's own asker included, of a change. Progress and time left
    /// change all the time, so they alone are news only `on_tick`.
    pub fn advertise(&mut self, now: f64, on_tick: bool) -> bool {
        let current = advert(now, &self.facts, &self.runner);
        let last = self.advert.borrow().clone();
        let changed = last != current && (on_tick || outline(last) != outline(current.clone()));
        if changed {
            self.advert.send_replace(current);
            self.asker.handle_computer(now, self.this_computer(now));
        }
        changed
    }

    pub fn follow_mesh(&mut self, now: f64, me: NodeId, peers: Vec<Peer>) {
        self.me = me;
        let mut fleet: Vec<Computer> = peers.into_iter().map(|p| self.computer(now, p)).collect();
        fleet.push(self.this_computer(now));
        self.runner.handle_members(now, &Vec::from_iter(fleet.iter().map(|computer| computer.id)));
        self.asker.handle_fleet(now, me, fleet);
    }

    pub fn save_job(&mut self, setup: &Setup, job: Job) -> Result<(), StoreError> {
        let (id, open) = (job.id(), job.ended_at.is_none());
        if let Err(error) = setup.store.save_job(id, open, &job) {
            self.unsaved.insert(id, job);
            return Err(error);
        }
        self.unsaved.remove(&id);
        if !open {
            self.last_offers.retain(|&(job, _), _| job != id);
            let folder = setup.home.job(id);
            for input in job.order.parts.iter().filter_map(|part| part.input.as_ref()) {
                std::fs::remove_file(folder.join(input.file.as_str())).ok();
            }
            // It goes only if the job left no results in it.
            std::fs::remove_dir(folder).ok();
        }
        Ok(())
    }

    fn this_computer(&self, now: f64) -> Computer {
        let advert = self.advert.borrow().clone();
        let link = Some(Link { serial: 0, round_trip_s: 0.0 });
        self.heard(now, self.me, advert.name.to_string(), link, Some(advert))
    }

    fn computer(&self, now: f64, peer: Peer) -> Computer {
        let link = peer.link.map(|l| Link { serial: l.serial, round_trip_s: l.round_trip_s });
        self.heard(now, peer.id, peer.name.to_string(), link, peer.advert)
    }

    /// An advert that has not changed keeps its age.
    fn heard(
        &self,
        now: f64,
        id: NodeId,
        name: String,
        link: Option<Link>,
        advert: Option<Advert>,
    ) -> Computer {
        let advert = advert.map(Arc::new);
        let unchanged = self.asker.computer(id).filter(|known| known.advert == advert);
        Computer { id, name, link, advert, heard_at: unchanged.map_or(now, |known| known.heard_at) }
    }

    fn act_as_asker(&mut self, jobs: &Jobs, action: AskerAction) {
        let setup = jobs.setup();
        match action {
            AskerAction::Save(job) => log_failure(self.save_job(setup, *job)),
            AskerAction::SaveSpeeds(speeds) => log_failure(setup.store.set(SPEEDS, &speeds)),
            AskerAction::Send { to, attempt, instruction } => match instruction {
                Instruction::Offer { .. } => self.offer(jobs, to, attempt, instruction),
                Instruction::Query | Instruction::Release => {
                    self.offers.remove(&attempt).inspect(|offer| offer.cancel());
                    let (jobs, message) =
                        (jobs.clone(), JobMessage::ToRunner(attempt, instruction));
                    jobs.clone().spawn(async move { drop(jobs.post(to, message, &[]).await) });
                }
            },
        }
    }

    fn offer(&mut self, jobs: &Jobs, to: NodeId, attempt: AttemptId, offer: Instruction) {
        let job = self.asker.job(attempt.job);
        let input = job.and_then(|job| job.order.parts[job.piece_of(attempt)?].input.as_ref());
        let folder = jobs.setup().home.job(attempt.job);
        let paths = Vec::from_iter(input.map(|input| folder.join(input.file.as_str())));

        let cancel = self.offers.entry(attempt).or_default().clone();
        let previous = self.last_offers.remove(&(attempt.job, to));
        let jobs = jobs.clone();
        let task = jobs.clone().spawn(async move {
            if let Some(previous) = previous {
                previous.await.ok();
            }
            let posting = jobs.post(to, JobMessage::ToRunner(attempt, offer), &paths);
            let arrived = match cancel.run_until_cancelled(posting).await {
                Some(Ok(())) => Ok(true),
                None | Some(Err(Undelivered::Lost)) => Ok(false),
                Some(Err(Undelivered::Refused(why))) => Err(Failure::new(FailureKind::Engine, why)),
                Some(Err(Undelivered::Unreadable(error))) => {
                    let why = format!("The job's input could not be read: {error}.");
                    Err(Failure::new(FailureKind::BadInput, why))
                }
            };
            jobs.update(|shell, now| {
                shell.offers.remove(&attempt);
                shell.asker.handle_sent(now, attempt, arrived);
            });
        });
        self.last_offers.insert((attempt.job, to), task);
    }

    fn act_as_runner(&mut self, jobs: &Jobs, now: f64, action: RunnerAction) {
        let Setup { home, store, .. } = jobs.setup();
        match action {
            // If this fails the work goes on; should the node then die, the asker offers it again.
            RunnerAction::Save(held) => log_failure(store.save_attempt(held.id, &held)),
            RunnerAction::Delete(attempt) => {
                log_failure(store.delete_attempt(attempt));
                files::remove_folder(&home.attempt(attempt));
            }
            RunnerAction::SaveHistory(history) => log_failure(store.set(HISTORY, &history)),
            RunnerAction::Send { to, attempt, report } => self.report(jobs, to, attempt, report),
            RunnerAction::Start { run, worker, attempt, work } => {
                let started = self.engines.start(jobs, &self.facts, (run, worker), attempt, work);
                if let Err(failure) = started {
                    let event = self.engines.settle(run, RunEvent::Finished(Err(failure)));
                    self.runner.handle_run(now, run, event);
                }
            }
            RunnerAction::Suspend(run) => self.engines.tell(run, Command::Suspend),
            RunnerAction::Resume(run) => self.engines.tell(run, Command::Resume),
            RunnerAction::Interrupt(run) => self.engines.interrupt(run),
            RunnerAction::StopWorker(worker) => self.engines.stop_worker(worker),
        }
    }

    fn report(&mut self, jobs: &Jobs, to: NodeId, attempt: AttemptId, report: Report) {
        let is_result = matches!(report, Report::Done(_));
        if is_result && !self.returning.insert(attempt) {
            return;
        }
        let message = JobMessage::ToAsker(attempt, report);
        let folder = files::output_folder(&jobs.setup().home, attempt);
        let paths: Vec<PathBuf> =
            message.attachments().iter().map(|name| folder.join(name.as_str())).collect();
        let jobs = jobs.clone();
        jobs.clone().spawn(async move {
            if let Err(Undelivered::Unreadable(error)) = jobs.post(to, message, &paths).await {
                let why = format!("The result could not be read: {error}.");
                let failed = Report::Failed(Failure::new(FailureKind::Engine, why));
                jobs.post(to, JobMessage::ToAsker(attempt, failed), &[]).await.ok();
            }
            if is_result {
                jobs.update(|shell, _| shell.returning.remove(&attempt));
            }
        });
    }
}

fn outline(mut advert: Advert) -> impl PartialEq {
    let stages = advert.queue.drain(..).map(|held| (held.attempt, discriminant(&held.stage)));
    (stages.collect::<Vec<_>>(), advert)
}

fn log_failure(saved: Result<(), StoreError>) {
    if let Err(error) = saved {
        tracing::error!("{error}");
    }
}
