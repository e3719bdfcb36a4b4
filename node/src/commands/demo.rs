//! `covey demo`: the whole story on one computer, with two real nodes on loopback.

use std::io::{IsTerminal, stdout};
use std::net::Ipv4Addr;

use anyhow::{Result, bail};
use covey_models::ModelStore;
use covey_store::Home;
use reqwest::multipart::Part;
use serde_json::json;

use super::lifecycle::interrupted;
use super::{Session, ask, jobs, models, why};
use crate::api::keys::SignInLink;
use crate::api::orders::{TaskRequest, TranscribeRequest};
use crate::api::pairing::{Join, Joined, NewPairing, Pairing};
use crate::api::views::JobView;
use crate::cli::{JobOptions, Up};
use crate::client::Client;
use crate::node::RunningNode;
use crate::terminal::note;

const MODEL: &str = "whisper-base";
const RECORDING: &[u8] = include_bytes!("../../assets/sample.flac");

pub async fn run(session: &Session) -> Result<()> {
    // The studio's folder is kept, so that the model is downloaded only once.
    let studio_home = Home::new(&session.home.root().join("demo"))?;
    let laptop_folder = tempfile::tempdir()?;
    let laptop_home = Home::new(laptop_folder.path())?;
    let studio = start(&studio_home, "studio").await?;
    let laptop = start(&laptop_home, "laptop").await?;

    let story = async {
        // Earlier demos' laptops are gone.
        for stale in studio.node.mesh.peers() {
            studio.node.mesh.remove(stale.id)?;
        }
        // The user may have the model already.
        if studio.node.models.get(MODEL).is_none()
            && let Some(own) = ModelStore::open(session.home.models())?.get(MODEL)
        {
            studio.node.models.add(&own.folder, Some(MODEL))?;
        }
        tell_story(
            session,
            &Client::connect(&studio_home).await?,
            &Client::connect(&laptop_home).await?,
        )
        .await
    };
    let told = story.await;
    if told.is_ok() && stdout().is_terminal() {
        note("Both nodes keep running until you press Ctrl-C.");
        interrupted()?.await;
    } else if told.is_ok() {
        note("Stopping. In a terminal the nodes stay up, so that the link works.");
    }
    tokio::join!(laptop.shut_down(), studio.shut_down());
    told
}

async fn tell_story(session: &Session, studio: &Client, laptop: &Client) -> Result<()> {
    note(format!("Started two nodes, studio and laptop. Only the studio gets {MODEL}."));
    models::pull(session.terminal, studio, MODEL).await?;

    let Pairing { code, mut addresses, .. } =
        studio.post(&["pairings"], NewPairing { valid_for_s: None }).await?;
    note(format!("The studio shows the code {code}, and the laptop joins with it."));
    let _: Joined = laptop.post(&["join"], Join { code, address: addresses.pop() }).await?;

    note("The laptop asks for a transcript of a recording.");
    let task = TaskRequest::Transcribe(TranscribeRequest::default());
    let recording = Part::bytes(RECORDING).file_name("sample.flac");
    let asked = ask::submit(laptop, task, vec![recording], JobOptions::default()).await?;
    let job: JobView = jobs::follow(laptop, &asked.id).await?;
    let Some(text) = &job.text else { bail!(job.error.unwrap_or_default()) };

    let SignInLink { url } = laptop.post(&["sign-in-links"], ()).await?;
    let words = format!("\n“{text}”\n\n{}\n\nDiagnostics: {url}", why::explain(&job));
    session.terminal.show(&json!({ "job": job, "diagnostics": url }), words)
}

async fn start(home: &Home, name: &str) -> Result<RunningNode> {
    let loopback = Some((Ipv4Addr::LOCALHOST, 0).into());
    let flags = Up { name: Some(name.parse()?), http: loopback, listen: loopback, no_mdns: true };
    RunningNode::start(home.clone(), flags).await
}
