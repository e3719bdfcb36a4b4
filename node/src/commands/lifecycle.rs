//! `up`, `down`, `status` and `open`.

use std::io::{IsTerminal, stderr, stdout};

use anyhow::{Context, Result};
use reqwest::Method;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use super::Session;
use crate::api::keys::SignInLink;
use crate::api::present;
use crate::api::views::Status;
use crate::cli::Up;
use crate::client::{Client, POLL};
use crate::node::RunningNode;
use crate::terminal::note;

pub async fn up(session: &Session, flags: Up) -> Result<()> {
    start_logging();
    let interrupted = interrupted()?;
    let running = RunningNode::start(session.home.clone(), flags).await?;
    let status = present::status(&running.node);
    session.terminal.show(&status, describe(&status))?;
    if running.node.mesh.peers().is_empty() {
        note("To add a computer, run `covey pair` here and `covey join CODE` there.");
    }
    running.node.stop.run_until_cancelled(interrupted).await;
    running.shut_down().await;
    Ok(())
}

pub async fn down(session: &Session) -> Result<()> {
    let Some(client) = Client::running(&session.home).await? else {
        return session.terminal.done("Covey is not running.");
    };
    client.tell(Method::POST, &["shutdown"]).await?;
    while session.home.node_address().is_some() {
        tokio::time::sleep(POLL).await;
    }
    session.terminal.done("Covey has stopped.")
}

pub async fn status(session: &Session) -> Result<()> {
    let client = Client::running(&session.home).await?;
    let client = client.context("Covey is not running. Start it with `covey up`.")?;
    let status: Status = client.get(&["status"]).await?;
    session.terminal.show(&status, describe(&status))
}

pub async fn open(session: &Session) -> Result<()> {
    let link: SignInLink = session.client().await?.post(&["sign-in-links"], ()).await?;
    if !session.terminal.json && stdout().is_terminal() {
        // The link is printed either way, for a computer with no browser.
        open::that_detached(&link.url).ok();
    }
    session.terminal.show(&link, format!("Diagnostics: {}\n(good once, for 2 minutes)", link.url))
}

/// Resolves on Ctrl-C or a service manager's stop. Both are caught from the moment of the call.
pub fn interrupted() -> Result<impl Future<Output = ()>> {
    #[cfg(unix)]
    let (mut first, mut second) = {
        use tokio::signal::unix::{SignalKind, signal};
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?)
    };
    #[cfg(windows)]
    let (mut first, mut second) =
        (tokio::signal::windows::ctrl_c()?, tokio::signal::windows::ctrl_close()?);
    Ok(async move {
        tokio::select! {
            _ = first.recv() => {}
            _ = second.recv() => {}
        }
    })
}

fn describe(status: &Status) -> String {
    let Status { name, http, listen, .. } = status;
    format!("{name} is up: HTTP on {http}, peers on UDP {listen}.")
}

/// `COVEY_LOG` takes filters such as `covey_mesh=debug`.
fn start_logging() {
    let default =
        Targets::new().with_default(LevelFilter::ERROR).with_target("covey", LevelFilter::INFO);
    let filter = std::env::var("COVEY_LOG").ok().and_then(|filter| filter.parse().ok());
    let format = tracing_subscriber::fmt::layer().with_writer(stderr);
    tracing_subscriber::registry().with(format).with(filter.unwrap_or(default)).init();
}
