//! A hub on loopback that answers as Hugging Face does, and misbehaves on request.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::{fs, io};

use axum::Router;
use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use futures_util::{StreamExt, stream};
use tempfile::TempDir;
use tokio::net::TcpListener;

use crate::catalog::CatalogFile;
use crate::{CatalogEntry, checksum, stand_in};

pub const WEIGHTS: &str = "model.safetensors";
pub const TOKEN: &str = "hf_secret";
/// Where a transfer that breaks or hangs does so, counting from its own start.
pub const CUT: usize = 300_000;

/// How the next request for the weights goes wrong.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fault {
    Status(u16),
    Break,
    Hang,
    IgnoreRange,
    FlipByte,
    SignInPage,
}

pub struct MockHub {
    pub endpoint: String,
    pub shared: Arc<Shared>,
}

pub struct Shared {
    pub folder: TempDir,
    /// The first byte of each request for the weights.
    pub requests: Mutex<Vec<usize>>,
    faults: Mutex<VecDeque<Fault>>,
    storage: String,
    gated: bool,
}

impl MockHub {
    pub async fn start(gated: bool, faults: &[Fault]) -> Self {
        let (hub, endpoint) = listen().await;
        let (storage_listener, storage) = listen().await;
        let folder = tempfile::tempdir().unwrap();
        stand_in::whisper(folder.path(), 1_000_000);
        let faults = Mutex::new(faults.iter().copied().collect());
        let shared =
            Arc::new(Shared { folder, requests: Mutex::default(), faults, storage, gated });

        let routes = [
            (hub, "/mirror/test/whisper/resolve/abc123/{file}", get(resolve)),
            (storage_listener, "/weights", get(weights)),
        ];
        for (listener, path, handler) in routes {
            let router = Router::new().route(path, handler).with_state(Arc::clone(&shared));
            tokio::spawn(axum::serve(listener, router).into_future());
        }
        Self { endpoint: format!("{endpoint}/mirror/"), shared }
    }

    /// A catalog entry for what this hub serves, with a checksum for the weights only.
    pub fn entry(&self) -> CatalogEntry {
        let mut entry = CatalogEntry::find("whisper-tiny").unwrap().clone();
        (entry.repository, entry.revision) = ("test/whisper".into(), "abc123".into());
        for CatalogFile { path, bytes, sha256, .. } in &mut entry.files {
            let file = self.shared.folder.path().join(&path);
            *bytes = file.metadata().unwrap().len();
            *sha256 = (path == WEIGHTS).then(|| checksum::sha256(&file).unwrap());
        }
        entry.download_bytes = entry.files.iter().map(|file| file.bytes).sum();
        entry
    }
}

async fn resolve(
    State(hub): State<Arc<Shared>>,
    Path(file): Path<String>,
    headers: HeaderMap,
) -> Response {
    if hub.gated && headers.get("authorization").is_none_or(|v| *v != format!("Bearer {TOKEN}")) {
        return (StatusCode::UNAUTHORIZED, [("x-error-code", "GatedRepo")]).into_response();
    }
    let path = hub.folder.path().join(&file);
    if file == WEIGHTS {
        let headers = [
            ("location", format!("{}/weights?signature=1", hub.storage)),
            ("x-linked-etag", format!("\"{}\"", checksum::sha256(&path).unwrap())),
            ("x-linked-size", path.metadata().unwrap().len().to_string()),
        ];
        return (StatusCode::FOUND, headers).into_response();
    }
    let etag = format!("\"{}\"", checksum::git_blob_id(&path).unwrap());
    ([("etag", etag)], fs::read(path).unwrap()).into_response()
}

async fn weights(State(hub): State<Arc<Shared>>, headers: HeaderMap) -> Response {
    assert!(!headers.contains_key("authorization"), "the token left the hub");
    let range = headers.get("range").map(|range| range.to_str().unwrap());
    let asked = range.map_or(0, |range| range["bytes=".len()..range.len() - 1].parse().unwrap());
    hub.requests.lock().unwrap().push(asked);

    let fault = hub.faults.lock().unwrap().pop_front();
    let start = if fault == Some(Fault::IgnoreRange) { 0 } else { asked };
    let mut bytes = fs::read(hub.folder.path().join(WEIGHTS)).unwrap().split_off(start);
    let length = [("content-length", bytes.len())];
    let first = stream::iter([Ok(bytes[..CUT.min(bytes.len())].to_vec())]);
    let body = match fault {
        Some(Fault::Status(code)) => return StatusCode::from_u16(code).unwrap().into_response(),
        Some(Fault::SignInPage) => return "Welcome to the hotel".into_response(),
        Some(Fault::Hang) => Body::from_stream(first.chain(stream::pending())),
        Some(Fault::Break) => Body::from_stream(first.chain(stream::once(async {
            // Lets the server send what it has before it meets the error.
            tokio::task::yield_now().await;
            Err(io::Error::other("cut"))
        }))),
        Some(Fault::FlipByte) => {
            bytes[CUT] ^= 1;
            bytes.into()
        }
        Some(Fault::IgnoreRange) | None => bytes.into(),
    };
    let status = if start > 0 { StatusCode::PARTIAL_CONTENT } else { StatusCode::OK };
    (status, length, body).into_response()
}

async fn listen() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = format!("http://{}", listener.local_addr().unwrap());
    (listener, address)
}
