//! Supervises one `covey worker` child, which holds one model.
//!
//! The two speak JSON lines: [`Command`]s in, [`Event`]s out. The worker exits when its input
//! closes, so it cannot outlive a node that is killed.

use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::time::Duration;

use covey_process::Child;
use covey_protocol::{Failure, FailureKind, Task};
pub use covey_scheduler::RunEvent as Event;
use covey_scheduler::RunId;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

/// A worker that has not obeyed a cancel by then is killed, at the price of its warm model.
const CANCEL_TIME: Duration = Duration::from_secs(2);

#[derive(Debug, Serialize, Deserialize)]
pub enum Command {
    /// Paths are inside the data folder, which is the worker's current one.
    Run {
        task: Task,
        input: Option<PathBuf>,
        output_dir: PathBuf,
    },
    /// Stop after this step, and say so.
    Suspend,
    Resume,
    Cancel,
}

/// Runs until the worker dies or `commands` closes. Every run gets its [`Event::Finished`],
/// unless it was `commands` that closed.
pub(crate) async fn supervise(
    program: &Path,
    home: &Path,
    model: &Path,
    mut commands: mpsc::UnboundedReceiver<(RunId, Command)>,
    report: impl Fn(RunId, Event),
) {
    let mut command = tokio::process::Command::new(program);
    command.current_dir(home).arg("worker").arg(model);
    let mut current = None;
    let message = match Child::spawn(command) {
        Ok(mut child) => {
            let relayed = relay(&mut child, &mut commands, &mut current, &report).await;
            child.kill().await.ok();
            if relayed.is_ok() {
                return;
            }
            obituary(child.wait().await.ok())
        }
        Err(error) => format!("The worker could not be started: {error}."),
    };
    commands.close();
    let unstarted = std::iter::from_fn(|| commands.try_recv().ok()).map(|(run, _)| run);
    for run in current.into_iter().chain(unstarted) {
        report(run, Event::Finished(Err(Failure::new(FailureKind::Crashed, &message))));
    }
}

async fn relay(
    child: &mut Child,
    commands: &mut mpsc::UnboundedReceiver<(RunId, Command)>,
    current: &mut Option<RunId>,
    report: impl Fn(RunId, Event),
) -> io::Result<()> {
    let (mut input, output) =
        child.stdin.take().zip(child.stdout.take()).ok_or(io::ErrorKind::BrokenPipe)?;
    let mut lines = BufReader::new(output).lines();
    let mut kill_at: Option<Instant> = None;
    loop {
        tokio::select! {
            command = commands.recv() => {
                let Some((run, command)) = command else { return Ok(()) };
                match command {
                    Command::Run { .. } => *current = Some(run),
                    _ if *current != Some(run) => continue,
                    Command::Cancel => kill_at = Some(Instant::now() + CANCEL_TIME),
                    Command::Suspend | Command::Resume => {}
                }
                input.write_all((serde_json::to_string(&command)? + "\n").as_bytes()).await?;
            }
            line = lines.next_line() => {
                let line = line?.ok_or(io::ErrorKind::UnexpectedEof)?;
                // A GPU driver may print lines of its own.
                let (Some(run), Ok(event)) = (*current, serde_json::from_str(&line)) else { continue };
                if matches!(event, Event::Finished(_)) {
                    (*current, kill_at) = (None, None);
                }
                report(run, event);
            }
            () = sleep_until(kill_at.unwrap_or_else(Instant::now)), if kill_at.is_some() => {
                return Err(io::ErrorKind::TimedOut.into());
            }
        }
    }
}

fn obituary(status: Option<ExitStatus>) -> String {
    let status = status.map_or_else(|| "cause unknown".to_owned(), |status| status.to_string());
    format!(
        "The worker died ({status}). If it ran out of memory, close other programs there or \
         choose a smaller model."
    )
}
