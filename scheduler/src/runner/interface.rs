//! What a runner is told, and what it asks to have done.

use covey_protocol::{
    AttemptId, Engine, Failure, ModelInfo, NodeId, Outcome, Progress, Report, Standing, Work,
};
use serde::{Deserialize, Serialize};

use super::History;

/// What the runner has to work with.
#[derive(Debug, Clone, PartialEq)]
pub struct Conditions {
    pub models: Vec<Installed>,
    pub standing: Standing,
    pub free_memory_bytes: u64,
    /// From a calibration; it informs the guess for a model that has not run yet.
    pub gflops: f64,
    pub unload_after_s: f64,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Installed {
    pub info: ModelInfo,
    pub engine: Engine,
    /// Why it cannot run just now.
    pub trouble: Option<String>,
}

/// An accepted attempt, as it is saved.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Held {
    pub id: AttemptId,
    pub asker: NodeId,
    pub work: Work,
    pub result: Option<Result<Outcome, Failure>>,
}

/// One start of an attempt. Events that name an earlier start are ignored.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct RunId(pub(super) u64);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct WorkerId(pub(super) u64);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum RunEvent {
    Loaded,
    Progress(Progress),
    Suspended,
    /// The outputs must already be on disk.
    Finished(Result<Outcome, Failure>),
}

/// To be carried out in order, and before the runner's queue is advertised.
#[derive(Debug, Clone, PartialEq)]
pub enum RunnerAction {
    Save(Box<Held>),
    /// Forget the attempt, and delete its inputs and outputs.
    Delete(AttemptId),
    SaveHistory(History),
    Send {
        to: NodeId,
        attempt: AttemptId,
        report: Report,
    },
    /// Run on `worker`, starting it if it is new, or else on the attached engine that `work` names.
    Start {
        run: RunId,
        worker: Option<WorkerId>,
        attempt: AttemptId,
        work: Work,
    },
    /// Stop after the current step, and answer [`RunEvent::Suspended`].
    Suspend(RunId),
    Resume(RunId),
    /// End the run, by force if need be, and answer [`RunEvent::Finished`].
    Interrupt(RunId),
    StopWorker(WorkerId),
}

impl Conditions {
    pub(super) fn model(&self, work: &Work) -> Option<&Installed> {
        self.models.iter().find(|Installed { info, engine, .. }| {
            engine.name == work.engine && info.id == work.model && info.digest == work.digest
        })
    }
}
