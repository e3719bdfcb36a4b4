//! The handle through which events reach the state machines.

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use covey_mesh::{Mesh, frame};
use covey_protocol::{Advert, Answer, Instruction, JobId, JobMessage, NodeId, Report, Request};
use covey_scheduler::{Asker, Held, Job, Order, RunEvent, RunId, Runner};
use tempfile::TempDir;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::watch;
use tokio::task::{JoinHandle, block_in_place};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::post::{self, Undelivered};
use crate::shell::{self, HISTORY, SPEEDS, Shell};
use crate::{Facts, JobsError, Setup, files, now};

const TICK: Duration = Duration::from_millis(200);

/// A runner that is ready to advertise. The mesh starts next, so that no peer ever sees this
/// computer without its models and its queue.
pub struct Prepared {
    setup: Setup,
    facts: Facts,
    runner: Runner,
    advert: watch::Sender<Advert>,
}

#[derive(Clone)]
pub struct Jobs(Arc<Inner>);

struct Inner {
    setup: Setup,
    mesh: Mesh,
    shell: Mutex<Shell>,
    changed: watch::Sender<()>,
    tasks: TaskTracker,
    stop: CancellationToken,
}

impl Prepared {
    pub fn new(setup: Setup, facts: Facts) -> Result<Self, JobsError> {
        let held: Vec<Held> = setup.store.held_attempts()?;
        for folder in std::fs::read_dir(setup.home.held())?.flatten().map(|entry| entry.path()) {
            if !held.iter().any(|held| setup.home.attempt(held.id) == folder) {
                files::remove_folder(&folder);
            }
        }
        let history = setup.store.get(HISTORY)?.unwrap_or_default();
        let runner = Runner::new(now(), facts.conditions.clone(), history, held);
        let advert = watch::Sender::new(shell::advert(now(), &facts, &runner));
        Ok(Self { setup, facts, runner, advert })
    }

    pub fn advert(&self) -> watch::Receiver<Advert> {
        self.advert.subscribe()
    }

    pub fn start(self, mesh: Mesh) -> Result<Jobs, JobsError> {
        let Self { setup, facts, runner, advert } = self;
        let speeds = setup.store.get(SPEEDS)?.unwrap_or_default();
        let shell = Shell {
            asker: Asker::new(now(), mesh.id(), setup.store.open_jobs()?, speeds),
            runner,
            facts,
            engines: Default::default(),
            me: mesh.id(),
            advert,
            unsaved: Default::default(),
            offers: Default::default(),
            last_offers: Default::default(),
            returning: Default::default(),
        };
        let jobs = Jobs(Arc::new(Inner {
            setup,
            mesh,
            shell: Mutex::new(shell),
            changed: watch::Sender::new(()),
            tasks: TaskTracker::new(),
            stop: CancellationToken::new(),
        }));
        let mesh_changes = jobs.0.mesh.changes();
        jobs.follow_mesh();
        jobs.spawn(jobs.clone().keep_up(mesh_changes));
        Ok(jobs)
    }
}

impl Jobs {
    /// Fires when a job, a computer or this computer's advert has changed.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.0.changed.subscribe()
    }

    pub fn advert(&self) -> Advert {
        self.shell().advert.borrow().clone()
    }

    pub fn is_working(&self) -> bool {
        self.shell().runner.is_working()
    }

    /// Asks the scheduler a question, with its view of the mesh brought up to date.
    pub fn consult<T>(&self, question: impl FnOnce(&Asker, f64) -> T) -> T {
        self.follow_mesh();
        question(&self.shell().asker, now())
    }

    /// Returns once the job and its `inputs` are on disk.
    pub fn submit(&self, order: Order, inputs: TempDir) -> Result<(), JobsError> {
        let id = order.id;
        block_in_place(|| files::keep(inputs, &self.setup().home.job(id)))?;
        self.update(|shell, now| shell.asker.submit(now, order));
        let saved = self.update(|shell, now| {
            let Some(job) = shell.unsaved.remove(&id) else { return Ok(()) };
            shell.save_job(self.setup(), job).inspect_err(|_| shell.asker.cancel(now, id))
        });
        Ok(saved?)
    }

    pub fn cancel(&self, id: JobId) {
        self.update(|shell, now| shell.asker.cancel(now, id));
    }

    /// Up to two of the jobs whose id starts with `prefix`.
    pub fn find(&self, prefix: &str) -> Result<Vec<Job>, JobsError> {
        let shell = self.shell();
        let in_memory = shell.asker.jobs().chain(shell.unsaved.values());
        let mut found: Vec<Job> =
            in_memory.filter(|job| job.id().to_string().starts_with(prefix)).cloned().collect();
        if found.first().is_none_or(|job| job.id().to_string() != prefix) {
            found.extend(self.setup().store.jobs_starting_with(prefix)?);
        }
        Ok(distinct(found))
    }

    /// Every unfinished job and the last `finished` others, newest first.
    pub fn recent(&self, finished: u32) -> Result<Vec<Job>, JobsError> {
        let shell = self.shell();
        let in_memory = shell.asker.jobs().chain(shell.unsaved.values()).cloned();
        Ok(distinct(in_memory.chain(self.setup().store.finished_jobs(finished)?).collect()))
    }

    pub fn set_facts(&self, facts: Facts) {
        self.update(|shell, now| {
            if shell.facts != facts {
                shell.runner.handle_conditions(now, facts.conditions.clone());
                shell.facts = facts;
            }
        });
    }

    /// Takes in a member's `message` and the files that follow it on `stream`, and answers.
    pub async fn receive(
        &self,
        from: NodeId,
        message: JobMessage,
        mut stream: impl AsyncRead + AsyncWrite + Unpin,
    ) {
        let attempt = message.attempt();
        let is_report = matches!(message, JobMessage::ToAsker(..));
        let staged = if is_report && !self.shell().asker.awaits(from, attempt) {
            Ok(None)
        } else {
            post::receive_files(&mut stream, &message, &self.setup().home.incoming()).await
        };
        let taken = staged.and_then(|staged| {
            self.update(|shell, now| self.take_in(shell, now, from, message, staged))
        });
        let answer: Answer = match taken {
            Ok(()) => Ok(String::new()),
            Err(error) if post::is_connection_error(&error) => return,
            Err(error) => Err(self.update(|shell, now| {
                let (name, what) = (&shell.facts.name, if is_report { "result" } else { "input" });
                let why =
                    format!("{name} could not save the {what}: {error}. Free some space there.");
                if is_report && shell.asker.awaits(from, attempt) {
                    shell.asker.abandon(now, attempt.job, &why);
                }
                why
            })),
        };
        frame::write(&mut stream, &answer).await.ok();
    }

    /// Ends the workers. Unfinished jobs are on disk, and go on when a node next starts.
    pub async fn shut_down(&self) {
        self.0.stop.cancel();
        self.0.tasks.close();
        self.0.tasks.wait().await;
    }

    pub(crate) fn setup(&self) -> &Setup {
        &self.0.setup
    }

    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) -> JoinHandle<()> {
        let task = self.0.stop.clone().run_until_cancelled_owned(task);
        self.0.tasks.spawn(async move { task.await.unwrap_or_default() })
    }

    /// Applies an event, carries out what follows from it, and advertises the outcome.
    pub(crate) fn update<T>(&self, event: impl FnOnce(&mut Shell, f64) -> T) -> T {
        // Saving waits for the disk, and heartbeats must not wait with it.
        block_in_place(|| {
            let (mut shell, now) = (self.shell(), now());
            let result = event(&mut shell, now);
            if shell.act(self, now) | shell.advertise(now, false) | shell.act(self, now) {
                self.0.changed.send_replace(());
            }
            result
        })
    }

    pub(crate) fn handle_run(&self, run: RunId, event: RunEvent) {
        self.update(|shell, now| {
            let event = shell.engines.settle(run, event);
            shell.runner.handle_run(now, run, event);
        });
    }

    pub(crate) async fn post(
        &self,
        to: NodeId,
        message: JobMessage,
        files: &[PathBuf],
    ) -> Result<(), Undelivered> {
        if to != self.0.mesh.id() {
            let stream = self.0.mesh.open(to).await.map_err(|_| Undelivered::Lost)?;
            return post::send(stream, message, files).await;
        }
        let (near, mut far) = tokio::io::duplex(post::BUFFER);
        let receive = async move {
            if let Ok(Request::Job(message)) = frame::read(&mut far).await {
                self.receive(to, message, far).await;
            }
        };
        tokio::join!(post::send(near, message, files), receive).0
    }

    fn take_in(
        &self,
        shell: &mut Shell,
        now: f64,
        from: NodeId,
        message: JobMessage,
        staged: Option<TempDir>,
    ) -> io::Result<()> {
        let home = &self.setup().home;
        match message {
            JobMessage::ToRunner(attempt, instruction) => {
                let is_new_offer = matches!(instruction, Instruction::Offer { .. })
                    && !shell.runner.holds(attempt);
                if let Some(staged) = staged.filter(|_| is_new_offer) {
                    files::keep(staged, &home.attempt(attempt))?;
                }
                shell.runner.handle_instruction(now, from, attempt, instruction);
            }
            JobMessage::ToAsker(attempt, report) => {
                let piece = shell.asker.job(attempt.job).and_then(|job| job.piece_of(attempt));
                let wanted = matches!(report, Report::Done(_)) && shell.asker.awaits(from, attempt);
                if let Some((staged, piece)) = staged.zip(piece).filter(|_| wanted) {
                    files::keep(staged, &files::piece_folder(home, attempt.job, piece))?;
                }
                shell.asker.handle_report(now, from, attempt, report);
            }
        }
        Ok(())
    }

    async fn keep_up(self, mut mesh_changes: watch::Receiver<()>) {
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                Ok(()) = mesh_changes.changed() => self.follow_mesh(),
                _ = ticks.tick() => if !self.tick() { continue },
            }
            self.0.changed.send_replace(());
        }
    }

    fn follow_mesh(&self) {
        self.update(|shell, now| shell.follow_mesh(now, self.0.mesh.id(), self.0.mesh.peers()));
    }

    /// Says whether there may be anything new to show.
    fn tick(&self) -> bool {
        self.update(|shell, now| {
            for (_, job) in std::mem::take(&mut shell.unsaved) {
                shell.save_job(self.setup(), job).ok();
            }
            shell.runner.handle_tick(now);
            shell.asker.handle_tick(now);
            shell.act(self, now) | shell.advertise(now, true) | shell.asker.jobs().next().is_some()
        })
    }

    fn shell(&self) -> MutexGuard<'_, Shell> {
        // Its holder may be waiting for the disk.
        let wait = || self.0.shell.lock().unwrap_or_else(PoisonError::into_inner);
        self.0.shell.try_lock().unwrap_or_else(|_| block_in_place(wait))
    }
}

/// Keeps the first copy of each job, which is the freshest, and puts the newest job first.
fn distinct(mut jobs: Vec<Job>) -> Vec<Job> {
    jobs.sort_by(|a, b| b.asked_at.total_cmp(&a.asked_at).then(a.id().cmp(&b.id())));
    jobs.dedup_by_key(|job| job.id());
    jobs
}
