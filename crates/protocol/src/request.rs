//! What members ask of each other, one request to a stream.

use serde::{Deserialize, Serialize};

use crate::{AttemptId, ComputerName, Failure, FileName, Task, Transcript};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Request {
    Job(JobMessage),
    /// For the jobs asked on that computer, without their prompts or results.
    Activity,
    Control(Control),
}

/// The last frame of every request: JSON if there is anything to say, or else why it failed.
pub type Answer = Result<String, String>;

/// Every member belongs to one person, who may manage any of them from any other.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Control {
    Pause,
    Resume,
    Rename(ComputerName),
}

/// Every one is safe to repeat and safe to lose.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum JobMessage {
    ToRunner(AttemptId, Instruction),
    ToAsker(AttemptId, Report),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Instruction {
    /// Take this work, unless it would finish later than `limit_s` from now, in which case the
    /// asker has somewhere better. The input travels with the message.
    Offer { work: Work, limit_s: Option<f64> },
    /// Send the result again, or say that the attempt is unknown.
    Query,
    /// Stop, and delete everything: the attempt is not wanted, or its result is safe with the asker.
    Release,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Report {
    /// The outputs travel with the message.
    Done(Outcome),
    Failed(Failure),
    Declined {
        wait_s: f64,
    },
    Unknown,
}

/// A task bound to the model that must run it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Work {
    pub engine: String,
    pub model: String,
    pub digest: String,
    pub task: Task,
    pub has_input: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    pub transcript: Option<Transcript>,
    pub files: Vec<FileName>,
    /// Things that the user should know, such as a recording that was cut short.
    pub notes: Vec<String>,
    /// How long the engine took, loading included.
    pub busy_s: f64,
}

impl JobMessage {
    pub fn attempt(&self) -> AttemptId {
        match self {
            Self::ToRunner(attempt, _) | Self::ToAsker(attempt, _) => *attempt,
        }
    }

    /// The files that follow this message on its stream, in order.
    pub fn attachments(&self) -> Vec<FileName> {
        match self {
            Self::ToRunner(_, Instruction::Offer { work, .. }) if work.has_input => {
                vec![FileName::input()]
            }
            Self::ToAsker(_, Report::Done(outcome)) => outcome.files.clone(),
            _ => Vec::new(),
        }
    }
}
