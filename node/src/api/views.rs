//! The shapes that the API returns. `--json` prints them, and the web app is typed from them.

use covey_protocol::{Hardware, Kind, Progress, Segment, Standing};
use covey_scheduler::{Candidate, JobState};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Everything that Diagnostics shows. Times are seconds since 1970 on the serving node's clock.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Overview {
    pub now: f64,
    /// This computer first.
    pub computers: Vec<ComputerView>,
    pub models: Vec<ModelView>,
    /// Unfinished and recent jobs of every member that is online, newest first, without results.
    pub jobs: Vec<JobView>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Status {
    pub id: String,
    pub name: String,
    pub http: String,
    pub listen: String,
    pub version: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ComputerView {
    pub id: String,
    pub name: String,
    pub this_computer: bool,
    pub online: bool,
    /// It answers, but does not count this computer as a member: one of the two was removed.
    pub refuses_us: bool,
    /// Of the connection, while there is one.
    pub address: Option<String>,
    pub round_trip_s: Option<f64>,
    /// What it last said of itself. Absent if it has never been online at the same time as this one.
    pub advert: Option<AdvertView>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct AdvertView {
    pub version: String,
    pub hardware: Hardware,
    pub free_memory_bytes: u64,
    pub on_battery: bool,
    pub standing: Standing,
    /// The kinds of job that its owner lets it take.
    pub takes: Vec<Kind>,
    pub models: Vec<InstalledView>,
    /// Unfinished work from every asker, in order. Empty while it is offline.
    pub queue: Vec<QueuedView>,
    pub backlog_s: f64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct InstalledView {
    pub id: String,
    pub kind: Kind,
    /// "built-in", or the name of an attached server.
    pub engine: String,
    /// The server is beyond the user's own network.
    pub outside: bool,
    pub loaded: bool,
    /// Why it cannot run just now.
    pub trouble: Option<String>,
    /// Jobs that its speed was learned from.
    pub samples: u32,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct QueuedView {
    pub job: String,
    pub asker_id: String,
    pub model: String,
    pub remaining_s: f64,
    /// Present while it runs.
    pub progress: Option<Progress>,
}

/// A model that is installed somewhere in the mesh, or in the catalog.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ModelView {
    pub id: String,
    pub kind: Kind,
    /// Names of computers, online or not.
    pub installed_on: Vec<String>,
    /// Computers hold different files under this id, which are never interchanged.
    pub files_differ: bool,
    pub memory_bytes: u64,
    /// Present if `covey models pull` can fetch it.
    pub download_bytes: Option<u64>,
    pub licence: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct JobView {
    pub id: String,
    pub kind: Kind,
    pub model: String,
    pub state: JobState,
    /// The computers whose work is in the result.
    pub ran_on: Vec<String>,
    pub text: Option<String>,
    /// Paths on the asking computer.
    pub outputs: Vec<String>,
    pub predicted_s: Option<f64>,
    pub actual_s: Option<f64>,
    /// May run over several lines.
    pub error: Option<String>,
    /// The prompt or the file's name. Absent for another computer's job, which only it can cancel.
    pub title: Option<String>,
    pub asker_id: String,
    pub asked_by: String,
    pub asked_at: f64,
    /// Present until the job ends.
    pub progress: Option<Progress>,
    /// Why no computer can take it just now, one line for each.
    pub waiting: Option<String>,
    pub notes: Vec<String>,
    /// The decision that placed the first piece, best computer first.
    pub candidates: Vec<Candidate>,
    /// One for each picture or file of a batch; otherwise just one.
    pub pieces: Vec<PieceView>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct PieceView {
    pub label: String,
    pub state: JobState,
    /// In the order in which they were made.
    pub attempts: Vec<AttemptView>,
    pub seed: Option<u64>,
    pub text: Option<String>,
    pub language: Option<String>,
    pub segments: Vec<Segment>,
    /// Names for `GET /api/jobs/{id}/files/{piece}/{name}`, where the first piece is 1.
    pub files: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct AttemptView {
    pub number: u32,
    pub node_id: String,
    pub node: String,
    pub engine: String,
    pub state: AttemptState,
    /// Why it failed or was given up, as a sentence.
    pub detail: Option<String>,
    pub offered_at: f64,
    pub started_at: Option<f64>,
    pub ended_at: Option<f64>,
    /// The decision that made this attempt.
    pub candidates: Vec<Candidate>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum AttemptState {
    Sending,
    Queued,
    Running,
    /// Its computer is offline. It may still finish there.
    Silent,
    Done,
    Failed,
    Declined,
    Moved,
    Lost,
    Cancelled,
}

/// The body of every error.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Problem {
    /// The cause and the next step.
    pub error: String,
}

impl ComputerView {
    pub fn presence(&self) -> &'static str {
        match self.advert.as_ref().map(|advert| advert.standing).filter(|_| self.online) {
            None if self.refuses_us => "refuses this computer",
            None => "offline",
            Some(Standing::Ready) => "online",
            Some(Standing::Paused) => "paused",
            Some(Standing::GpuInUse) => "GPU in use",
            Some(Standing::DiskFull) => "disk full",
        }
    }
}
