//! A job as its asker records it: the order, its pieces, and every attempt at each.

use covey_protocol::{AttemptId, Failure, FileName, JobId, Kind, NodeId, Outcome, Progress, Task};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Placement;

/// What was asked for, with every parameter fixed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Order {
    pub id: JobId,
    /// The prompt, or the file's name. It never leaves the asker except as part of the work.
    pub title: String,
    pub need: Need,
    pub wishes: Wishes,
    /// At least one. Each is placed on its own.
    pub parts: Vec<Part>,
    /// What Covey chose or changed on the user's behalf.
    pub notes: Vec<String>,
}

/// The model that a job needs.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Need {
    pub kind: Kind,
    pub model: String,
    /// Empty when no computer had the model's own files at the time.
    pub digest: String,
    pub memory_bytes: u64,
    /// Whether `covey models pull` can fetch it.
    pub in_catalog: bool,
    /// The user named a model that only a server outside their network offers.
    pub may_go_outside: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Wishes {
    pub only_on: Option<NodeId>,
    /// Use a computer on battery only when no other can run the job.
    pub avoid_battery: bool,
    /// Accept the job even though every computer that could run it is offline.
    pub patient: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Part {
    pub task: Task,
    pub input: Option<Input>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Input {
    /// In the job's folder.
    pub file: FileName,
    /// What the user's file was called.
    pub label: String,
    pub bytes: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Job {
    pub order: Order,
    /// One for each of the order's parts.
    pub pieces: Vec<Piece>,
    pub asked_at: f64,
    /// From asking to the last result, as foreseen when the pieces were first placed.
    pub predicted_s: Option<f64>,
    pub ended_at: Option<f64>,
    pub cancelled: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Piece {
    pub attempts: Vec<Attempt>,
    /// Why no computer can run it just now, or at all.
    pub obstacle: Option<Placement>,
    pub result: Option<Result<Outcome, String>>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    pub id: AttemptId,
    pub runner: NodeId,
    pub engine: String,
    pub placement: Placement,
    pub offered_at: f64,
    pub started_at: Option<f64>,
    pub ended: Option<(f64, End)>,
    /// Present while its runner says that it is running.
    #[serde(skip)]
    pub progress: Option<Progress>,
    /// The offer and its input are still on their way.
    #[serde(skip)]
    pub sending: bool,
    /// What its runner's advert says of it. Absent while the runner is offline.
    #[serde(skip)]
    pub(crate) listed: Option<Listed>,
    /// When the runner last gave a sign of it, or was asked for one.
    #[serde(skip)]
    pub(crate) checked_at: Option<f64>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Listed {
    Queued,
    Running,
    Finished,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum End {
    Done,
    Failed(Failure),
    /// The runner was busier than its advert had said.
    Declined {
        wait_s: f64,
    },
    /// Another attempt would finish sooner, or did.
    Overtaken,
    /// The runner has no record of it, or is no longer a member.
    Lost,
    Cancelled,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum JobState {
    Queued,
    Running,
    Done,
    Failed,
    Cancelled,
}

impl Job {
    pub(crate) fn new(now: f64, order: Order) -> Self {
        let pieces = vec![Piece::default(); order.parts.len()];
        Self { order, pieces, asked_at: now, predicted_s: None, ended_at: None, cancelled: false }
    }

    pub fn id(&self) -> JobId {
        self.order.id
    }

    pub fn state(&self) -> JobState {
        let begun = |attempt: &Attempt| attempt.progress.is_some();
        match self.ended_at {
            None if self.attempts().any(begun) => JobState::Running,
            None => JobState::Queued,
            Some(_) if self.cancelled => JobState::Cancelled,
            Some(_) if self.error().is_some() => JobState::Failed,
            Some(_) => JobState::Done,
        }
    }

    pub fn attempts(&self) -> impl Iterator<Item = &Attempt> {
        self.pieces.iter().flat_map(|piece| &piece.attempts)
    }

    /// The index of the piece that `attempt` belongs to.
    pub fn piece_of(&self, attempt: AttemptId) -> Option<usize> {
        self.pieces.iter().position(|piece| piece.attempts.iter().any(|a| a.id == attempt))
    }

    /// Why pieces failed. A cause that they all share is given once.
    pub fn error(&self) -> Option<String> {
        let errors = self.pieces.iter().enumerate();
        let errors: Vec<(usize, &String)> =
            errors.filter_map(|(n, p)| Some((n, p.result.as_ref()?.as_ref().err()?))).collect();
        let &(_, first) = errors.first()?;
        if errors.len() == self.pieces.len() && errors.iter().all(|&(_, error)| error == first) {
            return Some(first.clone());
        }
        let lines = errors.iter().map(|&(n, error)| format!("{}: {error}", self.label(n)));
        Some(lines.collect::<Vec<_>>().join("\n"))
    }

    /// What people call piece `n`.
    pub fn label(&self, n: usize) -> String {
        match &self.order.parts[n] {
            Part { task: Task::Transcribe(_), input: Some(input) } => input.label.clone(),
            _ => format!("number {}", n + 1),
        }
    }

    /// The share of the work that is done, from 0 to 1.
    pub fn fraction(&self) -> f64 {
        let weights = self.order.parts.iter().map(|part| part.task.units().max(f64::EPSILON));
        let done = weights.clone().zip(&self.pieces).map(|(weight, p)| weight * p.fraction());
        done.sum::<f64>() / weights.sum::<f64>()
    }
}

impl Piece {
    /// Attempts that may yet give the result.
    pub fn live(&self) -> impl Iterator<Item = &Attempt> {
        self.attempts.iter().filter(|attempt| attempt.ended.is_none())
    }

    pub fn winner(&self) -> Option<&Attempt> {
        self.attempts.iter().find(|attempt| matches!(attempt.ended, Some((_, End::Done))))
    }

    /// The decision that explains where this piece is, or why it is nowhere.
    pub fn placement(&self) -> Option<&Placement> {
        let attempt = self.winner().or(self.live().last()).or(self.attempts.last());
        self.obstacle.as_ref().or(attempt.map(|attempt| &attempt.placement))
    }

    pub(crate) fn failures(&self) -> impl Iterator<Item = (&Attempt, &Failure)> {
        self.attempts.iter().filter_map(|attempt| match &attempt.ended {
            Some((_, End::Failed(failure))) => Some((attempt, failure)),
            _ => None,
        })
    }

    fn fraction(&self) -> f64 {
        let running = self.live().filter_map(|attempt| attempt.progress.as_ref());
        let furthest = running.map(|progress| f64::from(progress.fraction)).fold(0.0, f64::max);
        if self.result.is_some() { 1.0 } else { furthest }
    }
}

impl Attempt {
    pub(crate) fn was_declined(&self) -> bool {
        matches!(self.ended, Some((_, End::Declined { .. })))
    }

    pub fn runner_name(&self) -> &str {
        self.placement.chosen().map_or("", |candidate| &candidate.node)
    }
}
