//! The node itself, and the live picture of the whole mesh.

use std::time::Duration;

use axum::http::StatusCode;
use axum::response::Response;
use axum::{Extension, Json};
use serde::Serialize;
use tokio::time::{sleep, timeout};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::access::Caller;
use super::error::ApiResult;
use super::present::{self, Detail};
use super::views::{Overview, Status};
use super::{NodeState, Routes};
use crate::node::Node;

const SHOWN_JOBS: u32 = 40;
const SHORTEST_GAP: Duration = Duration::from_millis(150);
/// Other members' jobs change without this node being told.
const LONGEST_GAP: Duration = Duration::from_secs(1);

#[derive(Serialize, ToSchema)]
struct DepartureView {
    at: i64,
    url: String,
    purpose: String,
}

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(status))
        .routes(routes!(shut_down))
        .routes(routes!(overview))
        .routes(routes!(watch_overview))
        .routes(routes!(departures))
}

#[utoipa::path(get, path = "/api/status", responses((status = OK, body = Status)))]
async fn status(node: NodeState) -> Json<Status> {
    Json(present::status(&node))
}

#[utoipa::path(post, path = "/api/shutdown", responses((status = NO_CONTENT)))]
async fn shut_down(node: NodeState) -> StatusCode {
    node.stop.cancel();
    StatusCode::NO_CONTENT
}

#[utoipa::path(get, path = "/api/overview", responses((status = OK, body = Overview)))]
async fn overview(node: NodeState) -> ApiResult<Json<Overview>> {
    Ok(Json(survey(&node).await?))
}

/// An `overview` event at once, and another whenever something changes.
#[utoipa::path(
    get,
    path = "/api/events",
    responses((status = OK, body = Overview, content_type = "text/event-stream"))
)]
async fn watch_overview(node: NodeState, Extension(caller): Extension<Caller>) -> Response {
    let state = (node.0.clone(), caller, node.jobs.changes(), true);
    let overviews =
        futures_util::stream::unfold(state, async |(node, caller, mut changes, first)| {
            if !first {
                sleep(SHORTEST_GAP).await;
                timeout(LONGEST_GAP, changes.changed()).await.ok();
            }
            node.access.still_admits(&caller).then_some(())?;
            Some((survey(&node).await.ok()?, (node, caller, changes, false)))
        });
    super::events(&node, "overview", overviews)
}

/// The latest requests that went beyond the user's own computers.
#[utoipa::path(get, path = "/api/departures", responses((status = OK, body = [DepartureView])))]
async fn departures(node: NodeState) -> ApiResult<Json<Vec<DepartureView>>> {
    let view = |covey_store::Departure { at, url, purpose }| DepartureView { at, url, purpose };
    Ok(Json(node.store.departures(1000)?.into_iter().map(view).collect()))
}

async fn survey(node: &Node) -> ApiResult<Overview> {
    let mut jobs = node.activity.of_peers(node).await;
    jobs.extend(present::jobs(node, &node.jobs.recent(SHOWN_JOBS)?, Detail::Summary));
    jobs.sort_by(|a, b| b.asked_at.total_cmp(&a.asked_at));
    let (computers, models) = (present::computers(node), present::models(node));
    Ok(Overview { now: covey_jobs::now(), computers, models, jobs })
}
