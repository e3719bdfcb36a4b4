//! `covey engines`.

use std::path::Path;

use anyhow::{Context, Result};
use reqwest::Method;

use super::Session;
use crate::api::engines::{EngineView, NewEngine};
use crate::cli::Engines;
use crate::terminal::table;

pub async fn run(session: &Session, action: Option<Engines>) -> Result<()> {
    let (client, terminal) = (session.client().await?, session.terminal);
    match action.unwrap_or(Engines::List) {
        Engines::Add { url, kind, stands_in_for, model, slots, key_file } => {
            let key = key_file.as_deref().map(read_key).transpose()?;
            let new =
                NewEngine { url, kind, key, slots: Some(slots), stands_in_for, only_model: model };
            let added: EngineView = client.post(&["engines"], new).await?;
            let mut words = format!("Attached {}, with {}.", added.url, added.models.join(", "));
            if added.outside {
                words += " It is outside your network, so it runs only jobs that name its model.";
            }
            terminal.show(&added, words)
        }
        Engines::Remove { name } => {
            client.tell(Method::DELETE, &["engines", &name]).await?;
            terminal.done(format!("Detached {name}."))
        }
        Engines::List => {
            let engines: Vec<EngineView> = client.get(&["engines"]).await?;
            let rows = engines.iter().map(|engine| {
                let fine = if engine.outside { "outside your network" } else { "ready" };
                let state = engine.trouble.as_deref().unwrap_or(fine).to_owned();
                let (kind, slots) = (engine.kind.to_string(), engine.slots.to_string());
                [engine.url.clone(), kind, slots, engine.models.join(", "), state]
            });
            let words = match engines.is_empty() {
                true => "No servers are attached. See `covey engines add --help`.".to_owned(),
                false => table(["URL", "KIND", "SLOTS", "MODELS", "STATE"], rows),
            };
            terminal.show(&engines, words)
        }
    }
}

/// A key is never an argument, where other users and the shell's history would see it.
fn read_key(file: &Path) -> Result<String> {
    let text = match file == Path::new("-") {
        true => std::io::read_to_string(std::io::stdin()),
        false => std::fs::read_to_string(file),
    };
    let text = text.with_context(|| format!("Could not read the key from {}", file.display()))?;
    Ok(text.trim_start_matches('\u{feff}').trim().to_owned())
}
