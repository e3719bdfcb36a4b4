//! The part of OpenAI's API that attached engines use.

use std::collections::BTreeMap;
use std::io;

use axum::body::{Body, Bytes};
use axum::extract::{self, DefaultBodyLimit, FromRequest, Multipart, Path, Request};
use axum::http::StatusCode;
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response, Result};
use axum::routing::{get, post};
use axum::{Json, Router};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::{Fault, Received, Scripted, State, picture, speech, transcript};

const MAX_SIDE: u32 = 8192;

type Shared = watch::Sender<State>;
type Make = fn(&Received, &[u8]) -> Response;

pub(crate) fn router(state: Shared) -> Router {
    let job = |make: Make| post(move |extract::State(state), request| job(state, request, make));
    let linked = async |Path(seed): Path<u64>| picture(seed, 64, 64);
    Router::new()
        .route("/v1/models", get(models))
        .route("/v1/images/generations", job(draw))
        .route("/v1/images/edits", job(draw))
        .route("/v1/audio/transcriptions", job(transcribe))
        .route("/v1/audio/speech", job(|job, _| speech(&job.prompt).into_response()))
        // For a scripted answer that links to its picture.
        .route("/pictures/{seed}", get(linked))
        .layer(from_fn_with_state(state.clone(), gate))
        .layer(DefaultBodyLimit::disable())
        .with_state(state)
}

async fn gate(state: extract::State<Shared>, request: Request, next: Next) -> Response {
    let given = request.headers().get(AUTHORIZATION).and_then(|value| value.to_str().ok());
    let given =
        given.and_then(|value| value.strip_prefix("Bearer ")).unwrap_or_default().to_owned();
    let admitted = state.borrow().key.as_ref().is_none_or(|key| *key == given);
    let answer = async {
        if admitted {
            return next.run(request).await;
        }
        // Hanging up on an upload would hide the refusal from the caller.
        let _ = Bytes::from_request(request, &()).await;
        refusal(401, &format!("Incorrect API key provided: {given}"))
    };
    let mut changes = state.subscribe();
    tokio::select! {
        biased;
        _ = async { changes.wait_for(|state| state.down).await.is_ok() } => hang_up(),
        answer = answer => answer,
    }
}

async fn models(state: extract::State<Shared>) -> Response {
    let describe = |id| json!({ "id": id, "object": "model", "owned_by": "mock" });
    match Vec::from_iter(state.borrow().models.iter().map(describe)) {
        models if models.is_empty() => StatusCode::NOT_FOUND.into_response(),
        models => Json(json!({ "object": "list", "data": models })).into_response(),
    }
}

async fn job(state: Shared, request: Request, make: Make) -> Result<Response> {
    let (job, input) = receive(request).await?;
    let (_counted, scripted) = InFlight::begin(&state, &job);
    let delay = state.borrow().delay;
    if !delay.is_zero() {
        tokio::time::sleep(delay).await;
    }
    let models = state.borrow().models.clone();
    Ok(match scripted {
        Some(Scripted::Fault(Fault::Status(code))) => refusal(code, "The mock was told to fail."),
        Some(Scripted::Fault(Fault::Hang)) => std::future::pending().await,
        Some(Scripted::Fault(Fault::Disconnect)) => hang_up(),
        Some(Scripted::Fault(Fault::Garbage)) => b"\0\x01\xfe garbage".into_response(),
        Some(Scripted::Answer(code, body)) => (status(code), body).into_response(),
        None if models.is_empty() || models.contains(&job.model) => make(&job, &input),
        None => refusal(404, &format!("The model `{}` does not exist.", job.model)),
    })
}

async fn receive(request: Request) -> Result<(Received, Bytes)> {
    let path = request.uri().path().to_owned();
    let (mut fields, mut input) = (BTreeMap::new(), Bytes::new());
    if request.headers().get(CONTENT_TYPE).is_some_and(|value| value == "application/json") {
        let Json(object) = Json::<BTreeMap<String, Value>>::from_request(request, &()).await?;
        let text = |value: Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        fields.extend(object.into_iter().map(|(name, value)| (name, text(value))));
    } else {
        let mut form = Multipart::from_request(request, &()).await?;
        while let Some(field) = form.next_field().await? {
            let name = field.name().unwrap_or_default().to_owned();
            if let Some(file_name) = field.file_name() {
                fields.insert(name, file_name.to_owned());
                input = field.bytes().await?;
            } else {
                fields.insert(name, field.text().await?);
            }
        }
    }
    let job = Received {
        path,
        model: fields.get("model").cloned().unwrap_or_default(),
        prompt: fields.get("prompt").or(fields.get("input")).cloned().unwrap_or_default(),
        seed: fields.get("seed").and_then(|seed| seed.parse().ok()),
        input_bytes: input.len(),
        fields,
    };
    Ok((job, input))
}

fn draw(job: &Received, _: &[u8]) -> Response {
    let side = |text: &str| text.parse().ok().filter(|side| (1..=MAX_SIDE).contains(side));
    let size = job.fields.get("size").map_or("64x64", String::as_str).split_once('x');
    let Some((width, height)) = size.and_then(|(width, height)| side(width).zip(side(height)))
    else {
        return refusal(400, "Invalid size.");
    };
    let png = picture(job.seed.unwrap_or(0), width, height);
    Json(json!({ "data": [{ "b64_json": BASE64_STANDARD.encode(png) }] })).into_response()
}

fn transcribe(job: &Received, recording: &[u8]) -> Response {
    let text = transcript(recording);
    if job.fields.get("response_format").is_none_or(|format| format != "verbose_json") {
        return Json(json!({ "text": text })).into_response();
    }
    let segment = |(at, text)| json!({ "start": at, "end": at + 1, "text": text });
    let segments = Vec::from_iter(text.split_inclusive('.').enumerate().map(segment));
    Json(json!({ "text": text, "language": "english", "segments": segments })).into_response()
}

fn refusal(code: u16, message: &str) -> Response {
    (status(code), Json(json!({ "error": { "message": message } }))).into_response()
}

fn status(code: u16) -> StatusCode {
    StatusCode::from_u16(code).expect("a status has three digits")
}

/// A body that fails makes the server close the connection.
fn hang_up() -> Response {
    let failure = Err::<Bytes, _>(io::Error::other("hanging up"));
    Body::from_stream(futures_util::stream::iter([failure])).into_response()
}

/// Counts a job until it is answered, or dropped because its caller has gone.
struct InFlight<'a>(&'a Shared);

impl<'a> InFlight<'a> {
    fn begin(shared: &'a Shared, job: &Received) -> (Self, Option<Scripted>) {
        let mut scripted = None;
        shared.send_modify(|state| {
            state.received.push(job.clone());
            state.in_flight += 1;
            state.most_at_once = state.most_at_once.max(state.in_flight);
            scripted = state.script.pop_front();
        });
        (Self(shared), scripted)
    }
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.0.send_modify(|state| state.in_flight -= 1);
    }
}
