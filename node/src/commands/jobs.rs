//! `covey jobs`, and following a job while it runs.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use covey_protocol::Seconds;
use reqwest::Method;

use super::{Session, results};
use crate::api::views::{AttemptState, JobView};
use crate::cli::Jobs;
use crate::client::Client;
use crate::terminal::{Progress, table};

const TITLE_CHARS: usize = 40;

pub async fn run(session: &Session, action: Option<Jobs>) -> Result<()> {
    let client = session.client().await?;
    let job: JobView = match action {
        None => {
            let jobs: Vec<JobView> = client.get(&["jobs"]).await?;
            let words = if jobs.is_empty() { "No jobs yet.".to_owned() } else { list(&jobs) };
            return session.terminal.show(&jobs, words);
        }
        Some(Jobs::Wait { id }) => {
            return results::deliver(session, &client, follow(&client, &id).await?).await;
        }
        Some(Jobs::Show { id }) => client.get(&["jobs", &id]).await?,
        Some(Jobs::Cancel { id }) => client.post(&["jobs", &id, "cancel"], ()).await?,
    };
    let details = [Some(results::describe(&job, false)), job.waiting.clone(), job.error.clone()];
    let details = details.into_iter().flatten().chain(job.notes.iter().cloned());
    let parts = [list(std::slice::from_ref(&job))].into_iter().chain(details);
    let words: Vec<String> = parts.filter(|part| !part.is_empty()).collect();
    session.terminal.show(&job, words.join("\n\n"))
}

/// Shows progress until the job ends, and returns it as it ended.
pub async fn follow(client: &Client, id: &str) -> Result<JobView> {
    let path = ["jobs", id, "events"];
    let mut events = client.events(Method::GET, &path).await?;
    let (mut bar, mut waiting) = (Progress::new(), None);
    while let Some(job) = events.next::<JobView>().await? {
        let Some(progress) = &job.progress else { return Ok(job) };
        if job.waiting.is_some() != waiting.is_some() {
            waiting = job.waiting.clone().inspect(|why| bar.note(format!("Waiting:\n{why}")));
        }
        let headline = match active_computers(&job) {
            computers if computers.is_empty() => job.model.clone(),
            computers => format!("{} on {computers}", job.model),
        };
        bar.set(progress.fraction.into(), &headline, &progress.stage);
    }
    bail!("The node stopped, and the job is kept. Carry on with `covey jobs wait {id}`.")
}

fn list(jobs: &[JobView]) -> String {
    let rows = jobs.iter().map(|job| {
        let title = job.title.as_deref().unwrap_or_default().replace('\n', " ");
        [
            job.id[..8].to_owned(),
            format!("{:?}", job.state).to_lowercase(),
            job.model.clone(),
            if job.progress.is_some() { active_computers(job) } else { job.ran_on.join(", ") },
            match (&job.progress, job.actual_s) {
                (Some(progress), _) => format!("{:.0}%", progress.fraction * 100.0),
                (None, actual_s) => Seconds(actual_s.unwrap_or_default()).to_string(),
            },
            title.chars().take(TITLE_CHARS).collect(),
        ]
    });
    table(["ID", "STATE", "MODEL", "ON", "TIME", "WHAT"], rows)
}

fn active_computers(job: &JobView) -> String {
    let attempts = job.pieces.iter().flat_map(|piece| &piece.attempts);
    let active = attempts.filter(|a| a.ended_at.is_none() && a.state != AttemptState::Silent);
    Vec::from_iter(active.map(|attempt| attempt.node.as_str()).collect::<BTreeSet<_>>()).join(", ")
}
