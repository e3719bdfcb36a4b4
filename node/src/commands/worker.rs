//! `covey worker`: the child process that holds one model and runs its jobs.

use std::io::{Write, stdin, stdout};
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::mpsc::{self, Receiver};

use anyhow::Result;
use covey_engines::{Engine, Output, Request};
use covey_jobs::worker::{Command, Event};
use covey_protocol::{Failure, FailureKind, FileName, Outcome, Task};

struct Worker<'a> {
    model: &'a Path,
    engine: Option<Box<dyn Engine>>,
    commands: Receiver<Command>,
}

pub fn run(model: Option<&Path>) -> Result<()> {
    let Some(model) = model else {
        return Ok(writeln!(stdout(), "{}", covey_engines::calibrate())?);
    };
    let mut worker = Worker { model, engine: None, commands: listen() };
    // Any other command here was meant for a run that has since finished.
    while let Ok(command) = worker.commands.recv() {
        if let Command::Run { task, input, output_dir } = command {
            emit(&Event::Finished(worker.run(&task, input.as_deref(), &output_dir)));
        }
    }
    Ok(())
}

impl Worker<'_> {
    fn run(
        &mut self,
        task: &Task,
        input: Option<&Path>,
        output_dir: &Path,
    ) -> Result<Outcome, Failure> {
        let engine = match &mut self.engine {
            Some(engine) => engine,
            empty => {
                let engine = empty.insert(covey_engines::load(self.model)?);
                emit(&Event::Loaded);
                engine
            }
        };
        let commands = &mut self.commands;
        let progress = &mut move |progress| {
            emit(&Event::Progress(progress));
            obey(commands)
        };
        let Output { transcript, files, notes } =
            engine.run(Request { task, input, output_dir, progress })?;
        let files: Result<_, _> = files.into_iter().map(FileName::try_from).collect();
        let files = files.map_err(|error| Failure::new(FailureKind::Engine, error))?;
        Ok(Outcome { transcript, files, notes, busy_s: 0.0 })
    }
}

/// Runs between two steps, and waits there while the job is suspended.
fn obey(commands: &mut Receiver<Command>) -> ControlFlow<()> {
    let mut suspended = false;
    loop {
        let command = if suspended { commands.recv().ok() } else { commands.try_recv().ok() };
        match command {
            None => return ControlFlow::Continue(()),
            Some(Command::Cancel) => return ControlFlow::Break(()),
            Some(Command::Suspend) => {
                suspended = true;
                emit(&Event::Suspended);
            }
            Some(Command::Resume | Command::Run { .. }) => suspended = false,
        }
    }
}

/// Reads on a thread of its own, so that the node's death is noticed in the middle of a step.
fn listen() -> Receiver<Command> {
    let (sender, commands) = mpsc::channel();
    std::thread::spawn(move || {
        let parsed = stdin().lines().map_while(|line| serde_json::from_str(&line.ok()?).ok());
        parsed.for_each(|command| drop(sender.send(command)));
        std::process::exit(0);
    });
    commands
}

fn emit(event: &Event) {
    let line = serde_json::to_string(event).expect("events hold only text and numbers");
    // If the node has gone, the listening thread is already ending the process.
    writeln!(stdout(), "{line}").ok();
}
