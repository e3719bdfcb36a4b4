//! The OpenAI-compatible routes under `/v1`.

mod images;

use std::sync::Arc;

use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use covey_protocol::{FailureKind, JobId};
use covey_scheduler::{End, Job, JobState};
use serde_json::{Value, json};

use super::error::ApiError;
use super::orders::{JobRequest, TaskRequest};
use super::upload::Upload;
use super::{NodeState, jobs, present};
use crate::node::Node;

/// An error in the shape that OpenAI's clients read.
struct Refusal(ApiError);

/// Nobody could collect the result of a job whose caller has hung up.
struct CancelOnDrop<'a>(&'a Node, JobId);

pub fn routes() -> Router<Arc<Node>> {
    Router::new()
        .route("/v1/models", get(models))
        .route("/v1/images/generations", post(images::generate))
        .route("/v1/images/edits", post(images::edit))
        .route("/v1/images/{job}/{pass}/{piece}", get(images::download))
}

async fn models(node: NodeState) -> Json<Value> {
    let installed = present::models(&node).into_iter().filter(|m| !m.installed_on.is_empty());
    let describe = |id| json!({ "id": id, "object": "model", "created": 0, "owned_by": "covey" });
    let data: Vec<Value> = installed.map(|model| describe(model.id)).collect();
    Json(json!({ "object": "list", "data": data }))
}

/// Runs a job to its end, and returns it with the headers that say where it ran.
async fn run(
    node: &Node,
    upload: Upload,
    task: TaskRequest,
    model: Option<String>,
) -> Result<(HeaderMap, Job), Refusal> {
    let (here, avoid_battery, patient, dry_run) = Default::default();
    let request = JobRequest { task, model, on: None, here, avoid_battery, patient, dry_run };
    let mut changes = node.jobs.changes();
    let mut job = upload.submit(node, request).await?;
    let _cancel = CancelOnDrop(node, job.id());
    while job.ended_at.is_none() {
        changes.changed().await.map_err(ApiError::from)?;
        job = jobs::find(node, &job.id().to_string())?;
    }
    if job.state() != JobState::Done {
        return Err(ApiError::new(failure_status(&job), job.error().unwrap_or_default()).into());
    }

    let mut headers = HeaderMap::new();
    let ran_on = present::job(node, &job, present::Detail::Anonymous).ran_on;
    let one_computer = <[String; 1]>::try_from(ran_on).ok().map(|[name]| ("x-covey-node", name));
    for (name, value) in [("x-covey-job", job.id().to_string())].into_iter().chain(one_computer) {
        headers.insert(name, HeaderValue::try_from(value).map_err(ApiError::from)?);
    }
    Ok((headers, job))
}

fn failure_status(job: &Job) -> StatusCode {
    let is_bad_input = |end: &End| matches!(end, End::Failed(f) if f.kind == FailureKind::BadInput);
    if job.attempts().any(|attempt| attempt.ended.as_ref().is_some_and(|(_, e)| is_bad_input(e))) {
        StatusCode::BAD_REQUEST
    } else {
        StatusCode::SERVICE_UNAVAILABLE
    }
}

impl Drop for CancelOnDrop<'_> {
    fn drop(&mut self) {
        self.0.jobs.cancel(self.1);
    }
}

impl From<ApiError> for Refusal {
    fn from(error: ApiError) -> Self {
        Self(error)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let ApiError { status, message } = self.0;
        let kind = if status.is_client_error() { "invalid_request_error" } else { "server_error" };
        let error = json!({ "message": message, "type": kind, "param": null, "code": null });
        // The scheduler has already tried again wherever that could help.
        (status, [("x-should-retry", "false")], Json(json!({ "error": error }))).into_response()
    }
}
