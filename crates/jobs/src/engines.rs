//! Starts and steers runs, on workers and on attached servers.

use std::collections::btree_map::{BTreeMap, Entry};
use std::path::PathBuf;

use covey_protocol::{AttemptId, Failure, FailureKind, FileName, Work};
use covey_scheduler::{RunEvent, RunId, WorkerId};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::worker::{self, Command};
use crate::{Facts, Jobs, files};

#[derive(Default)]
pub struct Engines {
    workers: BTreeMap<WorkerId, mpsc::UnboundedSender<(RunId, Command)>>,
    runs: BTreeMap<RunId, Run>,
}

struct Run {
    output_dir: PathBuf,
    worker: Option<WorkerId>,
    cancel: CancellationToken,
}

impl Engines {
    pub fn start(
        &mut self,
        jobs: &Jobs,
        facts: &Facts,
        (run, worker): (RunId, Option<WorkerId>),
        attempt: AttemptId,
        work: Work,
    ) -> Result<(), Failure> {
        let home = &jobs.setup().home;
        let input = work.has_input.then(|| home.attempt(attempt).join(FileName::input().as_str()));
        let output_dir = files::output_folder(home, attempt);
        std::fs::create_dir_all(&output_dir).map_err(unsaved)?;
        let cancel = CancellationToken::new();
        self.runs
            .insert(run, Run { output_dir: output_dir.clone(), worker, cancel: cancel.clone() });
        let gone = || Failure::new(FailureKind::Engine, format!("{} was removed.", work.model));

        let Some(id) = worker else {
            let server = facts.servers.iter().find(|server| server.name == work.engine);
            let (server, jobs) = (server.ok_or_else(gone)?.clone(), jobs.clone());
            jobs.clone().spawn(async move {
                let running =
                    server.run(&jobs.setup().outbound, &work, input.as_deref(), &output_dir);
                let result = cancel.run_until_cancelled(running).await;
                let cancelled = || Err(Failure::new(FailureKind::Cancelled, "Cancelled."));
                jobs.handle_run(run, RunEvent::Finished(result.unwrap_or_else(cancelled)));
            });
            return Ok(());
        };

        if let Entry::Vacant(vacant) = self.workers.entry(id) {
            let model = facts.folders.get(&work.digest).ok_or_else(gone)?.clone();
            vacant.insert(start_worker(jobs, id, model));
        }
        // JSON cannot carry every path, but it can carry the part that Covey named.
        let inside =
            |path: PathBuf| path.strip_prefix(home.root()).map_or(path.clone(), Into::into);
        let (input, output_dir) = (input.map(inside), inside(output_dir));
        let sent =
            self.workers[&id].send((run, Command::Run { task: work.task, input, output_dir }));
        sent.map_err(|_| Failure::new(FailureKind::Crashed, "The worker died while it was idle."))
    }

    pub fn tell(&self, id: RunId, command: Command) {
        let worker = self.runs.get(&id).and_then(|run| self.workers.get(&run.worker?));
        if let Some(worker) = worker {
            worker.send((id, command)).ok();
        }
    }

    pub fn interrupt(&mut self, id: RunId) {
        self.runs.get(&id).inspect(|run| run.cancel.cancel());
        self.tell(id, Command::Cancel);
    }

    pub fn stop_worker(&mut self, id: WorkerId) {
        self.workers.remove(&id);
        self.runs.retain(|_, run| run.worker != Some(id));
    }

    /// Puts a finished run's outputs on the disk before the runner hears of it.
    pub fn settle(&mut self, id: RunId, event: RunEvent) -> RunEvent {
        let RunEvent::Finished(result) = event else { return event };
        let run = self.runs.remove(&id);
        RunEvent::Finished(result.and_then(|outcome| {
            let synced =
                run.map_or(Ok(()), |run| files::sync_files(&run.output_dir, &outcome.files));
            synced.map(|()| outcome).map_err(unsaved)
        }))
    }
}

fn start_worker(
    jobs: &Jobs,
    id: WorkerId,
    model: PathBuf,
) -> mpsc::UnboundedSender<(RunId, Command)> {
    let (commands, received) = mpsc::unbounded_channel();
    let jobs = jobs.clone();
    jobs.clone().spawn(async move {
        let (setup, report) = (jobs.setup(), |run, event| jobs.handle_run(run, event));
        worker::supervise(&setup.program, setup.home.root(), &model, received, report).await;
        jobs.update(|shell, _| shell.runner.handle_worker_exit(id));
    });
    commands
}

fn unsaved(error: std::io::Error) -> Failure {
    let message = format!("The result could not be saved: {error}. Free some disk space there.");
    Failure::new(FailureKind::Engine, message)
}
