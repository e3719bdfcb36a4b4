//! Takes in a form's files, and turns them and a request into a job.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use axum::extract::multipart::{Field, MultipartError};
use axum::extract::{DefaultBodyLimit, FromRequest, Multipart, Request};
use axum::http::{StatusCode, header};
use covey_jobs::{JobsError, write_durably};
use covey_protocol::{Bytes, FileName};
use covey_scheduler::{Input, Job};
use futures_util::TryStreamExt;
use tempfile::TempDir;
use tokio::task::block_in_place;
use tokio_util::io::StreamReader;

use super::error::{ApiError, ApiResult};
use super::orders::{self, JobRequest, MAX_PIECES};
use crate::node::Node;

pub const MAX_UPLOAD_BYTES: u64 = 16_000_000_000;
const MAX_TEXT_BYTES: usize = 1 << 20;

/// A form whose files are on disk. They are deleted unless it becomes a job.
pub struct Upload {
    /// Text fields by name. A file's field is here too, with no text.
    pub fields: BTreeMap<String, String>,
    inputs: Vec<Input>,
    folder: TempDir,
}

impl Upload {
    pub fn empty(node: &Node) -> ApiResult<Self> {
        let folder = TempDir::new_in(node.home.incoming()).map_err(unsaved)?;
        Ok(Self { fields: BTreeMap::new(), inputs: Vec::new(), folder })
    }

    pub fn has_files(&self) -> bool {
        !self.inputs.is_empty()
    }

    /// Returns once the job is on disk, or at once for a dry run.
    pub async fn submit(self, node: &Node, request: JobRequest) -> ApiResult<Job> {
        let Self { inputs, folder, .. } = self;
        node.mesh.settled().await;
        let dry_run = request.dry_run;
        let order = block_in_place(|| orders::make(node, request, inputs, folder.path()))?;
        if dry_run {
            return Ok(node.jobs.consult(|asker, now| asker.preview(now, order)));
        }
        let id = order.id.to_string();
        node.jobs.submit(order, folder)?;
        super::jobs::find(node, &id)
    }

    async fn add_file(&mut self, label: String, field: Field<'_>) -> ApiResult<()> {
        if self.inputs.len() == MAX_PIECES {
            return Err(ApiError::bad_request(format!("A job takes up to {MAX_PIECES} files.")));
        }
        let file = FileName::try_from(format!("input{}", self.inputs.len() + 1))?;
        let content = StreamReader::new(field.map_err(io::Error::other));
        let bytes = write_durably(&self.folder.path().join(file.as_str()), content).await;
        self.inputs.push(Input { file, label, bytes: bytes.map_err(unsaved)? });
        Ok(())
    }
}

impl FromRequest<Arc<Node>> for Upload {
    type Rejection = ApiError;

    async fn from_request(mut request: Request, node: &Arc<Node>) -> ApiResult<Self> {
        let length = request.headers().get(header::CONTENT_LENGTH);
        let length: Option<u64> = length.and_then(|value| value.to_str().ok()?.parse().ok());
        if length > Some(MAX_UPLOAD_BYTES) {
            return Err(too_large("files", MAX_UPLOAD_BYTES));
        }
        DefaultBodyLimit::max(MAX_UPLOAD_BYTES.try_into().unwrap_or(usize::MAX))
            .apply(&mut request);
        let form = Multipart::from_request(request, node).await;
        let mut form = form.map_err(|error| ApiError::new(error.status(), error.body_text()))?;

        let (mut upload, mut text_bytes) = (Self::empty(node)?, 0);
        while let Some(mut field) = form.next_field().await.map_err(malformed)? {
            let (name, mut text) = (field.name().unwrap_or_default().to_owned(), Vec::new());
            text_bytes += name.len();
            if let Some(label) = field.file_name() {
                upload.add_file(label.to_owned(), field).await?;
            } else {
                while text_bytes <= MAX_TEXT_BYTES
                    && let Some(chunk) = field.chunk().await.map_err(malformed)?
                {
                    text_bytes += chunk.len();
                    text.extend(chunk);
                }
            }
            if text_bytes > MAX_TEXT_BYTES {
                return Err(too_large("text", MAX_TEXT_BYTES as u64));
            }
            upload.fields.insert(name, String::from_utf8(text).map_err(ApiError::bad_request)?);
        }
        Ok(upload)
    }
}

fn too_large(what: &str, limit: u64) -> ApiError {
    let message = format!("A job's {what} may add up to {}.", Bytes(limit));
    ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, message)
}

fn malformed(error: MultipartError) -> ApiError {
    ApiError::new(error.status(), error.body_text())
}

fn unsaved(error: io::Error) -> ApiError {
    error.downcast().map_or_else(|error| JobsError::Files(error).into(), malformed)
}
