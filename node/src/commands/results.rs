//! Hands a finished job's results to the user.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use covey_protocol::{Seconds, Segment};
use covey_scheduler::JobState;
use covey_store::Home;
use reqwest::Method;
use serde::{Deserialize, Serialize};

use super::Session;
use crate::api::views::{JobView, PieceView};
use crate::client::{self, Client};
use crate::terminal::note;

/// How the user wants the results. It waits in the data folder for whichever command collects them.
#[derive(Default, PartialEq, Serialize, Deserialize)]
pub struct Delivery {
    pub output: Option<PathBuf>,
    pub timestamps: bool,
}

impl Delivery {
    /// Checked now, so that a mistyped folder does not waste the job.
    pub fn to_file(output: Option<PathBuf>, usual_ending: &str) -> Result<Self> {
        let unnamed = || format!("covey-{:08x}.{usual_ending}", rand::random::<u32>()).into();
        let path = std::path::absolute(output.unwrap_or_else(unnamed))?;
        ensure!(!path.is_dir(), "{} is a folder. Give -o the name of a file.", path.display());
        let folder = path.with_file_name("");
        tempfile::tempfile_in(&folder)
            .with_context(|| format!("Could not write in {}", folder.display()))?;
        Ok(Self { output: Some(path), timestamps: false })
    }

    pub fn format(&self) -> String {
        let ending = self.output.as_deref().and_then(Path::extension);
        ending.unwrap_or_default().to_string_lossy().to_lowercase()
    }

    pub fn remember(&self, home: &Home, job: &JobView) -> Result<()> {
        if *self != Self::default() {
            let json = serde_json::to_string(self)?;
            covey_store::write_private(&home.delivery(job.id.parse()?), &json)?;
        }
        Ok(())
    }
}

/// Prints and saves what there is, and fails unless the job is done.
pub async fn deliver(session: &Session, client: &Client, mut job: JobView) -> Result<()> {
    let wish_file = session.home.delivery(job.id.parse()?);
    let wish = std::fs::read(&wish_file).ok().and_then(|json| serde_json::from_slice(&json).ok());
    let Delivery { output, timestamps } = wish.unwrap_or_default();
    if let Some(output) = output {
        job.outputs = save(client, &job, &output).await?;
    }
    std::fs::remove_file(wish_file).ok();

    let words = describe(&job, timestamps);
    if session.terminal.json || !words.is_empty() {
        session.terminal.show(&job, words)?;
    }
    job.notes.iter().for_each(note);
    match job.state {
        JobState::Done if job.text.as_deref() == Some("") => note("No speech was found."),
        JobState::Done => {}
        JobState::Cancelled => bail!("The job was cancelled."),
        _ => bail!(job.error.unwrap_or_default()),
    }
    let (took, computers) = (Seconds(job.actual_s.unwrap_or_default()), job.ran_on.join(", "));
    note(format!(
        "{} on {computers}, in {took}. `covey why {}` explains.",
        job.model,
        &job.id[..8]
    ));
    Ok(())
}

/// The transcripts, or else the files.
pub fn describe(job: &JobView, timestamps: bool) -> String {
    let transcript = |piece: &PieceView| {
        let lines = || piece.segments.iter().map(timed).collect::<Vec<_>>().join("\n");
        let text = piece.text.clone()?;
        let text = if timestamps && !piece.segments.is_empty() { lines() } else { text };
        Some(if job.pieces.len() > 1 { format!("{}:\n{text}\n", piece.label) } else { text })
    };
    let lines = job.pieces.iter().filter_map(transcript).chain(job.outputs.iter().cloned());
    lines.collect::<Vec<_>>().join("\n")
}

async fn save(client: &Client, job: &JobView, output: &Path) -> Result<Vec<String>> {
    let mut saved = Vec::new();
    for (piece, number) in job.pieces.iter().zip(1usize..) {
        let Some(name) = piece.files.first() else { continue };
        let path = if job.pieces.len() > 1 { numbered(output, number) } else { output.to_owned() };
        let source = ["jobs", &job.id, "files", &number.to_string(), name];
        let response = client::send(client.request(Method::GET, &source)).await?;
        covey_jobs::write_durably(&path, client::body(response)).await.with_context(|| {
            format!("Could not write {}; `covey jobs wait {}` tries again", path.display(), job.id)
        })?;
        saved.push(path.display().to_string());
    }
    Ok(saved)
}

/// `a.png` becomes `a-2.png`.
fn numbered(path: &Path, number: usize) -> PathBuf {
    let mut name = path.file_stem().unwrap_or_default().to_owned();
    name.push(format!("-{number}."));
    name.push(path.extension().unwrap_or_default());
    path.with_file_name(name)
}

fn timed(segment: &Segment) -> String {
    let clock = |seconds: f64| {
        let tenths = (seconds * 10.0).round() as u64;
        format!(
            "{}:{:02}:{:02}.{}",
            tenths / 36_000,
            tenths / 600 % 60,
            tenths / 10 % 60,
            tenths % 10
        )
    };
    format!("[{} - {}] {}", clock(segment.start_s), clock(segment.end_s), segment.text.trim())
}
