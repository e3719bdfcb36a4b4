//! `/v1/images`: pictures from words, and from a picture.

use std::collections::BTreeMap;
use std::str::FromStr;

use axum::Json;
use axum::extract::Path;
use axum::extract::rejection::JsonRejection;
use axum::http::{HeaderMap, header};
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use covey_scheduler::Job;
use serde_json::{Value, json};

use super::{Refusal, run};
use crate::api::error::{ApiError, ApiResult};
use crate::api::orders::{ImageRequest, TaskRequest};
use crate::api::upload::Upload;
use crate::api::{NodeState, jobs};
use crate::node::Node;

/// The answer holds every picture, so it is bounded as OpenAI's is.
const MAX_PICTURES: u32 = 10;
/// OpenAI's own models, which mean "choose for me".
const ANY_MODEL: [&str; 2] = ["dall-e-", "gpt-image-"];
/// Options that change the result, each with the values that Covey can honour.
const LIMITED: [(&str, &[&str]); 5] = [
    ("mask", &[]),
    ("stream", &["false"]),
    ("output_format", &["png"]),
    ("background", &["auto", "opaque"]),
    ("response_format", &["b64_json", "url"]),
];

pub async fn generate(
    node: NodeState,
    headers: HeaderMap,
    body: Result<Json<BTreeMap<String, Value>>, JsonRejection>,
) -> Result<Response, Refusal> {
    let Json(body) = body.map_err(|error| ApiError::new(error.status(), error.body_text()))?;
    let as_text = |(name, value)| match value {
        Value::Null => None,
        Value::String(text) => Some((name, text)),
        other => Some((name, other.to_string())),
    };
    let mut upload = Upload::empty(&node)?;
    upload.fields = body.into_iter().filter_map(as_text).collect();
    make(&node, &headers, upload).await
}

pub async fn edit(
    node: NodeState,
    headers: HeaderMap,
    upload: ApiResult<Upload>,
) -> Result<Response, Refusal> {
    let upload = upload?;
    if !upload.has_files() {
        return Err(ApiError::bad_request("Send the picture as a file called image.").into());
    }
    make(&node, &headers, upload).await
}

/// A job's id is no secret on this computer, so a link also carries a pass that only the node can make.
pub async fn download(
    node: NodeState,
    Path((id, pass, piece)): Path<(String, String, String)>,
) -> Result<Response, Refusal> {
    let missing = || ApiError::not_found("There is no such picture.");
    let is_ours = blake3::Hash::from_hex(pass).is_ok_and(|pass| pass == node.access.pass(&id));
    let number = piece.strip_suffix(".png").and_then(|number| number.parse::<usize>().ok());
    let piece = number.and_then(|n| n.checked_sub(1)).filter(|_| is_ours).ok_or_else(missing)?;
    let png = read(&node, &jobs::find(&node, &id)?, piece).await.ok_or_else(missing)?;
    Ok(([(header::CONTENT_TYPE, "image/png")], png).into_response())
}

async fn make(node: &Node, headers: &HeaderMap, upload: Upload) -> Result<Response, Refusal> {
    let fields = &upload.fields;
    let task = TaskRequest::Image(request(fields)?);
    let is_any = |id: &str| id == "auto" || ANY_MODEL.iter().any(|prefix| id.starts_with(prefix));
    let model = fields.get("model").filter(|id| !is_any(id)).cloned();
    let as_links = fields.get("response_format").is_some_and(|format| format == "url");
    let (answer_headers, job) = run(node, upload, task, model).await?;

    let host = headers.get(header::HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
    let (id, mut data) = (job.id().to_string(), Vec::new());
    for piece in 0..job.pieces.len() {
        data.push(if as_links {
            let pass = node.access.pass(&id);
            json!({ "url": format!("http://{host}/v1/images/{id}/{pass}/{}.png", piece + 1) })
        } else {
            let png = read(node, &job, piece).await;
            let png = png.ok_or_else(|| ApiError::from(anyhow::anyhow!("A picture was lost.")))?;
            json!({ "b64_json": BASE64_STANDARD.encode(png) })
        });
    }
    let body = json!({ "created": job.asked_at as u64, "data": data, "output_format": "png" });
    Ok((answer_headers, Json(body)).into_response())
}

fn request(fields: &BTreeMap<String, String>) -> ApiResult<ImageRequest> {
    for (name, allowed) in LIMITED {
        if fields.get(name).is_some_and(|value| !allowed.contains(&value.as_str())) {
            let or = allowed.iter().map(|value| format!(", or send {value}")).collect::<String>();
            return Err(ApiError::bad_request(format!(
                "That {name} is not supported. Leave it out{or}."
            )));
        }
    }
    let count = parsed(fields, "n")?;
    if count > Some(MAX_PICTURES) {
        return Err(ApiError::bad_request(format!("n can be at most {MAX_PICTURES}.")));
    }
    Ok(ImageRequest {
        prompt: fields.get("prompt").cloned().unwrap_or_default(),
        negative_prompt: fields.get("negative_prompt").cloned(),
        size: parsed(fields, "size")?,
        steps: parsed(fields, "steps")?,
        guidance: parsed(fields, "guidance")?,
        strength: parsed(fields, "strength")?,
        seed: parsed(fields, "seed")?,
        count,
    })
}

fn parsed<T: FromStr>(fields: &BTreeMap<String, String>, name: &str) -> ApiResult<Option<T>> {
    let parse = |text: &String| {
        text.parse().map_err(|_| ApiError::bad_request(format!("{text:?} is not a valid {name}.")))
    };
    fields.get(name).filter(|text| *text != "auto").map(parse).transpose()
}

async fn read(node: &Node, job: &Job, piece: usize) -> Option<Vec<u8>> {
    let name = job.pieces.get(piece)?.result.as_ref()?.as_ref().ok()?.files.first()?;
    tokio::fs::read(covey_jobs::output_path(&node.home, job.id(), piece, name)).await.ok()
}
