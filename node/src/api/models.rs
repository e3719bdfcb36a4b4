//! Listing, downloading and removing models.

use axum::Json;
use axum::extract::Path;
use axum::http::StatusCode;
use axum::response::Response;
use covey_models::{CatalogEntry, ModelError, PullProgress};
use futures_util::StreamExt;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio_stream::wrappers::WatchStream;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::error::{ApiError, ApiResult};
use super::views::ModelView;
use super::{NodeState, Routes, present};

#[derive(Serialize, Deserialize, ToSchema)]
pub struct PullPlan {
    /// What is left to download; nothing if the model is installed.
    pub bytes: u64,
    pub repositories: Vec<String>,
    pub licence: String,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(tag = "state", rename_all = "snake_case")]
pub enum PullState {
    Downloading { done_bytes: u64, total_bytes: u64 },
    Done,
    Failed { error: String },
}

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_models, rescan_models))
        .routes(routes!(plan_pull, pull_model))
        .routes(routes!(remove_model))
}

#[utoipa::path(get, path = "/api/models", responses((status = OK, body = [ModelView])))]
async fn list_models(node: NodeState) -> Json<Vec<ModelView>> {
    node.mesh.settled().await;
    Json(present::models(&node))
}

/// Looks at the model folder again. `covey models add` writes there itself, since paths never
/// travel over HTTP.
#[utoipa::path(post, path = "/api/models", responses((status = NO_CONTENT)))]
async fn rescan_models(node: NodeState) -> StatusCode {
    node.computer.refresh(&node.jobs);
    StatusCode::NO_CONTENT
}

#[utoipa::path(get, path = "/api/models/{id}/pull", responses((status = OK, body = PullPlan)))]
async fn plan_pull(node: NodeState, Path(id): Path<String>) -> ApiResult<Json<PullPlan>> {
    let entry = CatalogEntry::find(&id).map_err(refusal)?;
    let bytes = node.models.remaining_bytes(&id).map_err(refusal)?;
    let repositories = entry.repositories().into_iter().map(String::from).collect();
    Ok(Json(PullPlan { bytes, repositories, licence: entry.licence.clone() }))
}

/// Downloads while the caller listens to the `pull` events. Another call resumes.
#[utoipa::path(
    post,
    path = "/api/models/{id}/pull",
    responses((status = OK, body = PullState, content_type = "text/event-stream"))
)]
async fn pull_model(state: NodeState, Path(id): Path<String>) -> Response {
    let (sender, receiver) = watch::channel(PullState::Done);
    let node = state.0.clone();
    tokio::spawn(async move {
        let report = |PullProgress { done_bytes, total_bytes }| {
            sender.send_replace(PullState::Downloading { done_bytes, total_bytes });
        };
        let pulled = tokio::select! {
            pulled = node.models.pull(&id, &node.outbound, report) => pulled,
            () = sender.closed() => return,
        };
        node.computer.refresh(&node.jobs);
        let failed = |error: ModelError| PullState::Failed { error: error.to_string() };
        sender.send_replace(pulled.map_or_else(failed, |_| PullState::Done));
    });
    let states = WatchStream::from_changes(receiver).then(async |state| {
        tokio::time::sleep(std::time::Duration::from_millis(50)).await;
        state
    });
    super::events(&state, "pull", states)
}

#[utoipa::path(delete, path = "/api/models/{id}", responses((status = NO_CONTENT)))]
async fn remove_model(node: NodeState, Path(id): Path<String>) -> ApiResult<StatusCode> {
    node.models.remove(&id).map_err(refusal)?;
    node.computer.refresh(&node.jobs);
    Ok(StatusCode::NO_CONTENT)
}

fn refusal(error: ModelError) -> ApiError {
    if error.is_callers_mistake() { ApiError::bad_request(error) } else { error.into() }
}
