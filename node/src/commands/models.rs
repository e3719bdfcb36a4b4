//! `covey models`.

use std::path::Path;

use anyhow::{Result, bail};
use covey_models::ModelStore;
use covey_protocol::{Bytes, Seconds};
use reqwest::Method;
use tokio::time::Instant;

use super::Session;
use crate::api::models::{PullPlan, PullState};
use crate::api::views::ModelView;
use crate::cli::Models;
use crate::client::Client;
use crate::terminal::{Progress, Terminal, table};

pub async fn run(session: &Session, action: Option<Models>) -> Result<()> {
    let client = session.client().await?;
    let id = match action {
        None => return list(session, &client).await,
        Some(Models::Remove { id }) => {
            client.tell(Method::DELETE, &["models", &id]).await?;
            return session.terminal.done(format!("Removed {id} from this computer."));
        }
        Some(Models::Pull { id }) => pull(session.terminal, &client, &id).await.map(|()| id)?,
        Some(Models::Add { path, id }) => add(session, &client, &path, id.as_deref()).await?,
    };
    let models: Vec<ModelView> = client.get(&["models"]).await?;
    session.terminal.show(&models.iter().find(|model| model.id == id), format!("{id} is ready."))
}

/// Asks first, unless there is nothing to download.
pub async fn pull(terminal: Terminal, client: &Client, id: &str) -> Result<()> {
    let path = ["models", id, "pull"];
    let PullPlan { bytes, repositories, licence } = client.get(&path).await?;
    if bytes > 0 {
        let source = format!("{} on Hugging Face, licence {licence}", repositories.join(", "));
        terminal.confirm(&format!("Download {id}, {} ({source})?", Bytes(bytes)))?;
    }
    let mut events = client.events(Method::POST, &path).await?;
    let (mut progress, mut began) = (Progress::new(), None);
    loop {
        let (done, total) = match events.next().await? {
            Some(PullState::Downloading { done_bytes, total_bytes }) => (done_bytes, total_bytes),
            Some(PullState::Done) => return Ok(()),
            Some(PullState::Failed { error }) => bail!(error),
            None => bail!("The node stopped. Run the command again to continue the download."),
        };
        let (began_at, began_with) = *began.get_or_insert((Instant::now(), done));
        let rate = done.saturating_sub(began_with) as f64 / began_at.elapsed().as_secs_f64();
        let mut detail = format!("{} of {}", Bytes(done), Bytes(total));
        if rate > 0.0 {
            let left = Seconds(total.saturating_sub(done) as f64 / rate);
            detail += &format!(", {}/s, {left} left", Bytes(rate as u64));
        }
        progress.set(done as f64 / total.max(1) as f64, id, &detail);
    }
}

async fn list(session: &Session, client: &Client) -> Result<()> {
    let models: Vec<ModelView> = client.get(&["models"]).await?;
    let rows = models.iter().map(|model| {
        let size = |bytes| Some(bytes).filter(|&b| b > 0).map(|b| Bytes(b).to_string());
        let differ = if model.files_differ { " (their files differ)" } else { "" };
        [
            model.id.clone(),
            model.kind.to_string(),
            model.download_bytes.and_then(size).unwrap_or_default(),
            size(model.memory_bytes).unwrap_or_default(),
            model.installed_on.join(", ") + differ,
        ]
    });
    session
        .terminal
        .show(&models, table(["ID", "KIND", "DOWNLOAD", "MEMORY", "INSTALLED ON"], rows))
}

/// Works on the data folder itself, because paths never travel over HTTP.
async fn add(session: &Session, client: &Client, path: &Path, id: Option<&str>) -> Result<String> {
    let installed = ModelStore::open(session.home.models())?.add(path, id)?;
    client.tell(Method::POST, &["models"]).await?;
    Ok(installed.info.id)
}
