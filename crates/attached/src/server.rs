//! An attached server: what it offers, whether it is well, and running a job on it.

use std::fmt;
use std::path::Path;
use std::time::{Duration, Instant};

use covey_outbound::{Outbound, OutboundError, Request, StatusCode};
use covey_protocol::{Failure, FailureKind, Kind, ModelInfo, Outcome, Task, Work};
use serde::{Deserialize, Serialize};

use crate::attach::base_url;
use crate::call::{Call, parse};
use crate::refusal::{Trouble, excerpt};
use crate::{image, speak, transcribe};

const LIST_TIMEOUT: Duration = Duration::from_secs(5);
/// Nothing is known of the model, so it ranks neither first nor last.
const QUALITY: u8 = 50;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Server {
    /// The same for the same address and kind, and different otherwise.
    pub name: String,
    /// Ends in `/v1`.
    pub url: String,
    pub key: Option<String>,
    pub kind: Kind,
    /// How many jobs it is sent at once.
    pub slots: u32,
    /// The id under which the mesh sees the server's one model.
    pub stands_in_for: Option<String>,
    /// Whether it was beyond the user's own network when it was attached.
    pub outside: bool,
    /// The server's own ids. Replace them with what [`Server::check`] finds.
    pub models: Vec<String>,
    /// The server's other models are ignored.
    #[serde(default)]
    pub only_model: Option<String>,
    /// The server has no list of models, as whisper.cpp's has none, so the user named one.
    #[serde(default)]
    pub unlisted: bool,
}

#[derive(Deserialize)]
struct ModelList {
    data: Vec<ListedModel>,
}

#[derive(Deserialize)]
struct ListedModel {
    id: String,
}

impl Server {
    /// Whether `text` is the server's name or, however it is spelt, its address.
    pub fn answers_to(&self, text: &str) -> bool {
        self.name == text || base_url(text).is_ok_and(|url| url.as_str() == self.url)
    }

    /// The server's current model ids, or its trouble as a sentence. An outside server is not
    /// asked, because nothing leaves the user's network unprompted.
    pub async fn check(&self, outbound: &Outbound) -> Result<Vec<String>, String> {
        if self.outside {
            return Ok(self.models.clone());
        }
        match self.list_models(outbound).await {
            Err(Trouble::Refused { status: StatusCode::NOT_FOUND, .. }) if self.unlisted => {
                Ok(self.models.clone())
            }
            listed => listed.map_err(|trouble| self.explain(trouble).message),
        }
    }

    /// The models as the mesh sees them.
    pub fn offered(&self) -> Vec<ModelInfo> {
        let offer = |own_id| ModelInfo {
            id: self.mesh_id(own_id).to_owned(),
            kind: self.kind,
            digest: String::new(),
            disk_bytes: 0,
            memory_bytes: 0,
            quality: QUALITY,
            gflop_per_unit: 0.0,
            image_defaults: None,
        };
        self.models.iter().map(String::as_str).map(offer).collect()
    }

    /// Runs one job, however long the server stays silent. Dropping the future hangs up.
    pub async fn run(
        &self,
        outbound: &Outbound,
        work: &Work,
        input: Option<&Path>,
        output_dir: &Path,
    ) -> Result<Outcome, Failure> {
        let started = Instant::now();
        let outcome = self.perform(outbound, work, input, output_dir).await;
        let outcome = outcome.map_err(|trouble| self.explain(trouble))?;
        Ok(Outcome { busy_s: started.elapsed().as_secs_f64(), ..outcome })
    }

    async fn perform(
        &self,
        outbound: &Outbound,
        work: &Work,
        input: Option<&Path>,
        output_dir: &Path,
    ) -> Result<Outcome, Trouble> {
        let model = self.models.iter().find(|own_id| self.mesh_id(own_id) == work.model);
        let model = model.filter(|_| work.task.kind() == self.kind).ok_or_else(|| {
            Trouble::NoModel { wanted: work.model.clone(), has: self.models.join(", ") }
        })?;
        let purpose = format!("Run {model} for a job that named it");
        let call = Call { server: self, outbound, purpose: &purpose };
        match (&work.task, input) {
            (Task::Image(task), _) => image::run(call, model, task, input, output_dir).await,
            (Task::Speak(task), _) => speak::run(call, model, task, output_dir).await,
            (Task::Transcribe(task), Some(input)) => {
                transcribe::run(call, model, task, input).await
            }
            (Task::Transcribe(_), None) => {
                Err(Failure::new(FailureKind::BadInput, "The job has no recording.").into())
            }
        }
    }

    pub(crate) async fn list_models(&self, outbound: &Outbound) -> Result<Vec<String>, Trouble> {
        let call = Call { server: self, outbound, purpose: "List a new engine's models" };
        let answer = call.send(Request::get(self.endpoint("models")?, call.purpose));
        let stalled = |_| OutboundError::Stalled { host: self.url.clone() };
        let answer = tokio::time::timeout(LIST_TIMEOUT, answer).await.map_err(stalled)??;
        let list: ModelList = parse(&answer, "a list of models")?;
        let mut ids = Vec::from_iter(list.data.into_iter().map(|model| model.id));
        ids.sort();
        ids.dedup();
        match &self.only_model {
            _ if ids.is_empty() => Err(Trouble::NoModels),
            Some(only) if ids.contains(only) => Ok(vec![only.clone()]),
            Some(only) => {
                Err(Trouble::NoModel { wanted: only.clone(), has: excerpt(&ids.join(", ")) })
            }
            None => Ok(ids),
        }
    }

    fn mesh_id<'a>(&'a self, own_id: &'a str) -> &'a str {
        self.stands_in_for.as_deref().unwrap_or(own_id)
    }
}

/// Leaves out the key.
impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut server = f.debug_struct("Server");
        server.field("name", &self.name).field("outside", &self.outside);
        server.field("models", &self.models).finish_non_exhaustive()
    }
}
