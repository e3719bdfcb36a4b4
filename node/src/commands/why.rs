//! `covey why`: the decisions that placed a job, in words.

use anyhow::Result;
use covey_protocol::Seconds;
use covey_scheduler::Candidate;

use super::Session;
use crate::api::views::{AttemptView, JobView, Overview};
use crate::terminal::table;

pub async fn run(session: &Session, id: &str) -> Result<()> {
    let client = session.client().await?;
    let job = match client.get::<JobView>(&["jobs", id]).await {
        Ok(job) => job,
        // It may have been asked on another computer.
        Err(error) => {
            let Overview { mut jobs, .. } = client.get(&["overview"]).await?;
            jobs.retain(|job| job.id.starts_with(id));
            jobs.pop().filter(|_| jobs.is_empty()).ok_or(error)?
        }
    };
    session.terminal.show(&job, explain(&job))
}

pub fn explain(job: &JobView) -> String {
    let times = [("predicted", job.predicted_s), ("took", job.actual_s)];
    let times: String = times
        .iter()
        .filter_map(|(label, s)| Some(format!(", {label} {}", Seconds((*s)?))))
        .collect();
    let state = format!("{:?}", job.state).to_lowercase();
    let mut sections = vec![
        format!("{} with {}, asked on {}: {state}{times}.", job.kind, job.model, job.asked_by),
        candidates(&job.candidates),
    ];
    let attempts: Vec<[String; 5]> = (job.pieces.iter())
        .flat_map(|piece| piece.attempts.iter().map(|a| attempt(job, &piece.label, a)))
        .collect();
    if attempts.len() > 1 {
        sections
            .push(table(["ATTEMPT", "PIECE", "ON", "OFFERED AT", "OUTCOME"], attempts.into_iter()));
    }
    sections.join("\n\n")
}

/// For a job that was not run.
pub fn preview(job: &JobView) -> String {
    let verdict = match job.predicted_s {
        Some(predicted_s) => format!("{} would take about {}.", job.model, Seconds(predicted_s)),
        None => format!("No computer can run {} just now.", job.model),
    };
    format!("{verdict}\n\n{}", candidates(&job.candidates))
}

fn candidates(candidates: &[Candidate]) -> String {
    let rows = candidates.iter().filter_map(|candidate| {
        let estimate = candidate.estimate?;
        let times = [
            estimate.send_s + estimate.return_s,
            estimate.wait_s,
            estimate.load_s,
            estimate.run_s,
            estimate.total_s(),
        ];
        let [send, wait, load, run, total] = times.map(|seconds| Seconds(seconds).to_string());
        let mark = if candidate.chosen { "→" } else { " " };
        Some([format!("{mark} {}", candidate.node), send, wait, load, run, total])
    });
    let reasons: Vec<&str> = candidates.iter().map(|candidate| candidate.reason.as_str()).collect();
    match candidates.iter().any(|candidate| candidate.estimate.is_some()) {
        true => {
            let header = ["  COMPUTER", "SEND", "WAIT", "LOAD", "RUN", "TOTAL"];
            format!("{}\n\n{}", table(header, rows), reasons.join("\n"))
        }
        false => reasons.join("\n"),
    }
}

fn attempt(job: &JobView, label: &str, attempt: &AttemptView) -> [String; 5] {
    let state = format!("{:?}", attempt.state).to_lowercase();
    [
        attempt.number.to_string(),
        label.to_owned(),
        attempt.node.clone(),
        Seconds(attempt.offered_at - job.asked_at).to_string(),
        attempt.detail.as_ref().map_or(state.clone(), |detail| format!("{state}: {detail}")),
    ]
}
