//! The HTTP side of a node: Covey's own API, the web app, and who may call what.

mod access;
mod computers;
pub mod engines;
mod error;
mod jobs;
pub mod keys;
pub mod models;
mod openai;
pub mod orders;
mod overview;
pub mod pairing;
pub mod present;
mod upload;
pub mod views;
mod web;

use std::net::SocketAddr;
use std::sync::Arc;

pub use access::Access;
use axum::middleware::{from_fn, from_fn_with_state};
use axum::response::sse::{Event, KeepAlive};
use axum::response::{IntoResponse, Response, Sse};
use axum::routing::get;
use axum::serve::ListenerExt;
use axum::{Json, Router};
use futures_util::{Stream, StreamExt};
use serde::Serialize;
use tokio::net::TcpListener;
pub use upload::MAX_UPLOAD_BYTES;
use utoipa::openapi::{Info, OpenApi, Paths};
use utoipa_axum::router::OpenApiRouter;

use crate::node::Node;

type Routes = OpenApiRouter<Arc<Node>>;
type NodeState = axum::extract::State<Arc<Node>>;

pub async fn serve(node: Arc<Node>, listener: TcpListener) {
    let (api, description) = api().split_for_parts();
    let for_apps = Router::new()
        .route("/healthz", get(async || "ok"))
        .merge(openai::routes())
        .route_layer(from_fn(access::require_models_scope));
    let app = api
        .route("/api/openapi.json", get(Json(description)))
        .merge(for_apps)
        .fallback(web::serve)
        .layer(from_fn_with_state(node.clone(), access::guard))
        .with_state(node.clone())
        .into_make_service_with_connect_info::<SocketAddr>();

    // Without this, each small event waits for the acknowledgement of the one before.
    let listener = listener.tap_io(|connection| drop(connection.set_nodelay(true)));
    let stopped = node.stop.clone().cancelled_owned();
    if let Err(error) = axum::serve(listener, app).with_graceful_shutdown(stopped).await {
        tracing::error!("the HTTP server stopped: {error}");
    }
}

fn api() -> Routes {
    let owners = [
        overview::routes(),
        computers::routes(),
        pairing::routes(),
        models::routes(),
        engines::routes(),
        jobs::routes(),
        keys::routes(),
    ];
    let description = OpenApi::new(Info::new("Covey", env!("CARGO_PKG_VERSION")), Paths::new());
    (owners.into_iter().fold(Routes::with_openapi(description), Routes::merge))
        .route_layer(from_fn(access::require_owner))
        .merge(keys::sign_in_route())
}

/// Server-sent events called `name`, until `values` ends or the node stops.
fn events<T: Serialize>(
    node: &Node,
    name: &'static str,
    values: impl Stream<Item = T> + Send + 'static,
) -> Response {
    let values = values.take_until(node.stop.clone().cancelled_owned());
    let events = values.map(move |value| Event::default().event(name).json_data(value));
    Sse::new(events).keep_alive(KeepAlive::default()).into_response()
}

#[cfg(test)]
mod tests {
    /// The web app's types are made from the committed description.
    #[test]
    fn the_committed_description_is_current() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/openapi.json");
        let current = super::api().into_openapi().to_pretty_json().unwrap() + "\n";
        if std::env::var_os("COVEY_UPDATE_OPENAPI").is_some() {
            std::fs::write(path, &current).unwrap();
        }
        let committed = std::fs::read_to_string(path).unwrap().replace("\r\n", "\n");
        assert!(committed == current, "run this test again with COVEY_UPDATE_OPENAPI=1");
    }
}
