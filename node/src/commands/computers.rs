//! Pairing computers, and managing those that are paired.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use covey_protocol::{Bytes, ComputerName, Kind, Seconds};
use reqwest::Method;
use serde_json::{Value, json};

use super::Session;
use super::lifecycle::interrupted;
use crate::api::pairing::{Join, Joined, NewPairing, Pairing, PairingState};
use crate::api::views::{AdvertView, ComputerView, Status};
use crate::cli;
use crate::client::{Client, send};
use crate::terminal::{note, table};

pub async fn pair(session: &Session, valid_for: u64) -> Result<()> {
    let client = session.client().await?;
    let interrupted = interrupted()?;
    let pairing: Pairing =
        client.post(&["pairings"], NewPairing { valid_for_s: Some(valid_for) }).await?;
    let Pairing { code, addresses, .. } = &pairing;
    session
        .terminal
        .show(&pairing, format!("On the other computer, run:\n\n    covey join {code}\n"))?;
    if session.terminal.json {
        return Ok(());
    }
    if !addresses.is_empty() {
        note(format!("If it cannot find this one, add --address {}", addresses.join(" or ")));
    }
    note(format!("The code is good once, for {}. Waiting…", Seconds(valid_for as f64)));

    let path = ["pairings", code];
    let outcome = async {
        loop {
            match client.get(&path).await? {
                PairingState::Waiting => tokio::time::sleep(Duration::from_millis(200)).await,
                PairingState::Joined { name } => {
                    return session.terminal.done(format!("{name} joined."));
                }
                PairingState::Ended { error } => bail!(error),
            }
        }
    };
    tokio::select! {
        outcome = outcome => outcome,
        () = interrupted => {
            client.tell(Method::DELETE, &path).await?;
            bail!("The code was withdrawn.")
        }
    }
}

pub async fn join(session: &Session, code: &[String], address: Option<String>) -> Result<()> {
    let code = cli::parse_code(code)?.to_string();
    let joined: Joined = session.client().await?.post(&["join"], Join { code, address }).await?;
    session.terminal.show(&joined, format!("Paired with {}.", joined.name))
}

pub async fn peers(session: &Session) -> Result<()> {
    let mut peers: Vec<ComputerView> = session.client().await?.get(&["computers"]).await?;
    peers.retain(|computer| !computer.this_computer);
    let rows = peers.iter().map(|peer| {
        let [hardware, models] = peer.advert.as_ref().map(summarise).unwrap_or_default();
        [peer.name.clone(), peer.id[..8].to_owned(), peer.presence().to_owned(), hardware, models]
    });
    let mut words = table(["NAME", "ID", "STATE", "HARDWARE", "MODELS"], rows);
    if peers.is_empty() {
        words = "No other computers yet. Run `covey pair` here and `covey join CODE` there.".into();
    } else if peers.iter().any(|peer| peer.refuses_us) {
        words += "\n\nA computer refuses one that was removed. Pair the two again to undo that.";
    }
    session.terminal.show(&peers, words)
}

pub async fn remove(session: &Session, name: &str) -> Result<()> {
    let request = session.client().await?.request(Method::DELETE, &["computers", name]);
    let removed: ComputerView = send(request).await?.json().await?;
    session.terminal.done(format!("Removed {}. It must pair again to return.", removed.name))
}

pub async fn leave(session: &Session) -> Result<()> {
    let client = session.client().await?;
    let computers: Vec<ComputerView> = client.get(&["computers"]).await?;
    let left: Value = client.post(&["leave"], ()).await?;
    let words = match &computers[..] {
        [this, _, ..] if left["announced"] == false => format!(
            "Left. No other computer was online to hear it, so run `covey remove {}` on one.",
            &this.id[..8]
        ),
        [_, _, ..] => "Left. Everything on this computer is kept.".to_owned(),
        _ => "This computer is not paired with any other.".to_owned(),
    };
    session.terminal.show(&left, words)
}

pub async fn rename(session: &Session, name: ComputerName) -> Result<()> {
    change(&session.client().await?, None, json!({ "name": name })).await?;
    session.terminal.done(format!("This computer is now {name}."))
}

pub async fn set_paused(session: &Session, on: Option<String>, paused: bool) -> Result<()> {
    change(&session.client().await?, on, json!({ "paused": paused })).await?;
    session.terminal.done(match paused {
        true => "Paused. Work that no other computer can take is kept until `covey resume`.",
        false => "Taking jobs again.",
    })
}

pub async fn takes(session: &Session, words: &[String]) -> Result<()> {
    let chosen = match words {
        [] => None,
        [word] if word == "all" => Some(Kind::ALL.to_vec()),
        [word] if word == "none" => Some(Vec::new()),
        _ => Some(parse_kinds(words)?),
    };
    let client = session.client().await?;
    if let Some(kinds) = chosen {
        change(&client, None, json!({ "takes": kinds })).await?;
    }
    let computers: Vec<ComputerView> = client.get(&["computers"]).await?;
    let this = computers.into_iter().next().and_then(|computer| computer.advert);
    let takes = this.context("The node did not describe itself")?.takes;
    let names: Vec<String> = takes.iter().map(Kind::to_string).collect();
    let list = if names.is_empty() { "no jobs".to_owned() } else { names.join(", ") };
    session.terminal.show(&takes, format!("This computer takes: {list}."))
}

fn parse_kinds(words: &[String]) -> Result<Vec<Kind>> {
    let words = words.iter().flat_map(|word| word.split(',')).filter(|word| !word.is_empty());
    words.map(|word| cli::parse_kind(word).map_err(|why| anyhow!(why))).collect()
}

/// Changes the computer called `name`, or else this one.
async fn change(client: &Client, name: Option<String>, change: Value) -> Result<()> {
    let name = match name {
        Some(name) => name,
        None => client.get::<Status>(&["status"]).await?.id,
    };
    send(client.request(Method::PATCH, &["computers", &name]).json(&change)).await.map(drop)
}

fn summarise(advert: &AdvertView) -> [String; 2] {
    let hardware = &advert.hardware;
    let gpus: String = hardware.gpus.iter().map(|gpu| format!(", {}", gpu.name)).collect();
    let models: Vec<&str> = advert.models.iter().map(|model| model.id.as_str()).collect();
    [format!("{} cores, {}{gpus}", hardware.cores, Bytes(hardware.memory_bytes)), models.join(", ")]
}
