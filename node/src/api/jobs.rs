//! Asking for jobs, following them, and fetching their results.

use axum::Json;
use axum::body::Body;
use axum::extract::Path;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use covey_jobs::output_path;
use covey_protocol::FileName;
use covey_scheduler::Job;
use tokio_util::io::ReaderStream;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::error::{ApiError, ApiResult};
use super::orders::JobRequest;
use super::present::{self, Detail};
use super::upload::Upload;
use super::views::JobView;
use super::{NodeState, Routes};
use crate::node::Node;

const LISTED_JOBS: u32 = 100;

#[derive(ToSchema)]
#[expect(dead_code, reason = "it only describes the form")]
struct JobForm {
    /// As JSON.
    request: JobRequest,
    /// The recordings, or the picture to start from.
    #[schema(value_type = Vec<String>, format = Binary)]
    file: Vec<Vec<u8>>,
}

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_jobs, create_job))
        .routes(routes!(show_job))
        .routes(routes!(watch_job))
        .routes(routes!(cancel_job))
        .routes(routes!(download_file))
}

/// Jobs asked on this computer, newest first.
#[utoipa::path(get, path = "/api/jobs", responses((status = OK, body = [JobView])))]
async fn list_jobs(node: NodeState) -> ApiResult<Json<Vec<JobView>>> {
    Ok(Json(present::jobs(&node, &node.jobs.recent(LISTED_JOBS)?, Detail::Full)))
}

/// Answers once the job is on disk. A job that no computer can run comes back already failed.
#[utoipa::path(
    post,
    path = "/api/jobs",
    request_body(content = JobForm, content_type = "multipart/form-data"),
    responses((status = OK, body = JobView))
)]
async fn create_job(node: NodeState, upload: Upload) -> ApiResult<Json<JobView>> {
    let request = serde_json::from_str(upload.fields.get("request").map_or("", String::as_str))
        .map_err(|e| ApiError::bad_request(format!("The form's request field is wrong: {e}.")))?;
    Ok(Json(present::job(&node, &upload.submit(&node, request).await?, Detail::Full)))
}

/// The start of an id is enough, here and below.
#[utoipa::path(get, path = "/api/jobs/{id}", responses((status = OK, body = JobView)))]
async fn show_job(node: NodeState, Path(id): Path<String>) -> ApiResult<Json<JobView>> {
    Ok(Json(present::job(&node, &find(&node, &id)?, Detail::Full)))
}

/// A `job` event at once and on every change, up to the one in which it has ended.
#[utoipa::path(
    get,
    path = "/api/jobs/{id}/events",
    responses((status = OK, body = JobView, content_type = "text/event-stream"))
)]
async fn watch_job(node: NodeState, Path(id): Path<String>) -> ApiResult<Response> {
    let id = find(&node, &id)?.id().to_string();
    let state = (node.0.clone(), id, node.jobs.changes(), None::<Job>);
    let views = futures_util::stream::unfold(state, async |(node, id, mut changes, last)| {
        if last.as_ref().is_some_and(|job| job.ended_at.is_some()) {
            return None;
        }
        loop {
            let job = find(&node, &id).ok()?;
            if last.as_ref() != Some(&job) {
                let detail = if job.ended_at.is_some() { Detail::Full } else { Detail::Summary };
                return Some((present::job(&node, &job, detail), (node, id, changes, Some(job))));
            }
            changes.changed().await.ok()?;
        }
    });
    Ok(super::events(&node, "job", views))
}

/// A job that has already ended stays as it is.
#[utoipa::path(post, path = "/api/jobs/{id}/cancel", responses((status = OK, body = JobView)))]
async fn cancel_job(node: NodeState, Path(id): Path<String>) -> ApiResult<Json<JobView>> {
    node.jobs.cancel(find(&node, &id)?.id());
    show_job(node, Path(id)).await
}

#[utoipa::path(
    get,
    path = "/api/jobs/{id}/files/{piece}/{name}",
    responses((status = OK, content_type = "application/octet-stream"))
)]
async fn download_file(
    node: NodeState,
    Path((id, piece, name)): Path<(String, usize, String)>,
) -> ApiResult<Response> {
    let missing = || ApiError::not_found("The job has no such file.");
    let name = FileName::try_from(name).map_err(|_| missing())?;
    let piece = piece.checked_sub(1).ok_or_else(missing)?;
    let path = output_path(&node.home, find(&node, &id)?.id(), piece, &name);
    let file = tokio::fs::File::open(&path).await.map_err(|_| missing())?;
    let kind = mime_guess::from_path(path).first_raw().unwrap_or("application/octet-stream");
    // Another computer made it, so a browser must not open it as a page of this origin.
    let headers = [(header::CONTENT_TYPE, kind), (header::CONTENT_DISPOSITION, "attachment")];
    Ok((headers, Body::from_stream(ReaderStream::with_capacity(file, 256 << 10))).into_response())
}

pub fn find(node: &Node, id: &str) -> ApiResult<Job> {
    let mut found = node.jobs.find(&id.to_lowercase())?;
    match found.pop() {
        Some(job) if found.is_empty() => Ok(job),
        Some(_) => Err(ApiError::bad_request(format!("Several ids start with {id:?}. Give more."))),
        None => Err(ApiError::not_found(format!(
            "No job asked on this computer has the id {id:?}. See `covey jobs`."
        ))),
    }
}
