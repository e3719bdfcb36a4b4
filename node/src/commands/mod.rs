//! One function for each command.

mod ask;
mod computers;
mod demo;
mod engines;
mod jobs;
mod keys;
mod lifecycle;
mod models;
mod results;
mod why;
mod worker;

use anyhow::{Context, Result};
use covey_store::Home;

use crate::cli::{Cli, Command};
use crate::client::Client;
use crate::terminal::Terminal;

/// What every command is given.
#[derive(Clone)]
pub struct Session {
    home: Home,
    terminal: Terminal,
}

pub fn run(cli: Cli) -> Result<()> {
    let mut runtime = match cli.command {
        Command::Worker { model } => return worker::run(model.as_deref()),
        Command::Up(_) | Command::Demo => tokio::runtime::Builder::new_multi_thread(),
        _ => tokio::runtime::Builder::new_current_thread(),
    };
    let usual = || Some(directories::ProjectDirs::from("", "", "covey")?.data_local_dir().into());
    let folder = cli.home.or_else(usual).context("Choose a data folder with --home DIR")?;
    let terminal = Terminal { json: cli.json, yes: cli.yes };
    let session = Session { home: Home::new(&folder)?, terminal };

    let runtime = runtime.enable_all().build()?;
    let result = runtime.block_on(dispatch(&session, cli.command));
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    result
}

async fn dispatch(session: &Session, command: Command) -> Result<()> {
    match command {
        Command::Up(flags) => lifecycle::up(session, flags).await,
        Command::Down => lifecycle::down(session).await,
        Command::Status => lifecycle::status(session).await,
        Command::Open => lifecycle::open(session).await,
        Command::Demo => demo::run(session).await,
        Command::Pair { valid_for } => computers::pair(session, valid_for).await,
        Command::Join { code, address } => computers::join(session, &code, address).await,
        Command::Peers => computers::peers(session).await,
        Command::Remove { name } => computers::remove(session, &name).await,
        Command::Leave => computers::leave(session).await,
        Command::Rename { name } => computers::rename(session, name).await,
        Command::Pause(at) => computers::set_paused(session, at.on, true).await,
        Command::Resume(at) => computers::set_paused(session, at.on, false).await,
        Command::Takes { kinds } => computers::takes(session, &kinds).await,
        Command::Models { action } => models::run(session, action).await,
        Command::Engines { action } => engines::run(session, action).await,
        Command::Keys { action } => keys::run(session, action).await,
        Command::Transcribe(args) => ask::transcribe(session, args).await,
        Command::Image(args) => ask::image(session, args).await,
        Command::Speak(args) => ask::speak(session, args).await,
        Command::Jobs { action } => jobs::run(session, action).await,
        Command::Why { id } => why::run(session, &id).await,
        Command::Worker { .. } => unreachable!("a worker runs without a session"),
    }
}

impl Session {
    async fn client(&self) -> Result<Client> {
        Client::connect(&self.home).await
    }
}
