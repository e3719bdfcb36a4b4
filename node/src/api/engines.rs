//! Attaching OpenAI-compatible servers to this computer.

use axum::Json;
use axum::extract::Path;
use axum::http::StatusCode;
use covey_attached::{Attachment, Server};
use covey_protocol::Kind;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::error::{ApiError, ApiResult};
use super::{NodeState, Routes};

#[derive(Serialize, Deserialize, ToSchema)]
pub struct NewEngine {
    pub url: String,
    pub kind: Kind,
    pub key: Option<String>,
    /// One when absent.
    pub slots: Option<u32>,
    pub stands_in_for: Option<String>,
    pub only_model: Option<String>,
}

/// A key is never shown back.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct EngineView {
    pub name: String,
    pub url: String,
    pub kind: Kind,
    pub slots: u32,
    pub outside: bool,
    pub models: Vec<String>,
    /// Why its last health check failed.
    pub trouble: Option<String>,
}

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_engines, add_engine)).routes(routes!(remove_engine))
}

#[utoipa::path(get, path = "/api/engines", responses((status = OK, body = [EngineView])))]
async fn list_engines(node: NodeState) -> Json<Vec<EngineView>> {
    Json(node.computer.servers().into_iter().map(|(server, t)| view(&server, t)).collect())
}

/// Attaching the same server for the same kind again replaces its settings.
#[utoipa::path(post, path = "/api/engines", responses((status = OK, body = EngineView)))]
async fn add_engine(node: NodeState, Json(new): Json<NewEngine>) -> ApiResult<Json<EngineView>> {
    let NewEngine { url, kind, key, slots, stands_in_for, only_model } = new;
    let slots = slots.unwrap_or(1);
    let attachment = Attachment { url, kind, key, slots, stands_in_for, only_model };
    let server = Server::attach(attachment, &node.outbound).await.map_err(ApiError::bad_request)?;
    let added = view(&server, None);
    node.computer.change_servers(&node.jobs, |servers| {
        servers.retain(|other| other.name != server.name);
        servers.push(server);
    })?;
    Ok(Json(added))
}

/// By name, or by URL for every kind that the server is attached as.
#[utoipa::path(delete, path = "/api/engines/{name}", responses((status = NO_CONTENT)))]
async fn remove_engine(node: NodeState, Path(name): Path<String>) -> ApiResult<StatusCode> {
    let is_named = |server: &Server| server.answers_to(&name);
    if !node.computer.servers().iter().any(|(server, _)| is_named(server)) {
        return Err(ApiError::not_found(format!("{name:?} is not in `covey engines list`.")));
    }
    node.computer.change_servers(&node.jobs, |servers| servers.retain(|s| !is_named(s)))?;
    Ok(StatusCode::NO_CONTENT)
}

fn view(server: &Server, trouble: Option<String>) -> EngineView {
    EngineView {
        name: server.name.clone(),
        url: server.url.clone(),
        kind: server.kind,
        slots: server.slots,
        outside: server.outside,
        models: server.offered().into_iter().map(|model| model.id).collect(),
        trouble,
    }
}
