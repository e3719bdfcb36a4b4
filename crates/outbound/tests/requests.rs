//! The client against real servers on loopback.

use std::sync::{Arc, Mutex};

use axum::Router;
use axum::http::HeaderMap;
use axum::response::Redirect;
use axum::routing::get;
use covey_outbound::{Departure, Outbound, OutboundError, Request, Url};
use tokio::net::TcpListener;

#[tokio::test]
async fn every_hop_is_recorded_without_its_secrets() {
    let storage = serve(echo("range")).await;
    let hub = serve(redirect_to(&format!("{storage}echo?signature=secret"))).await;
    let mut url = hub.join("away?key=secret#part").unwrap();
    url.set_username("someone").unwrap();
    url.set_password(Some("secret")).unwrap();

    let (outbound, departures) = recording();
    let answer = text(&outbound, Request::get(url, "Test").starting_at(7)).await;

    assert_eq!(answer, "bytes=7-");
    let departure = |url| Departure { host: "127.0.0.1".into(), url, purpose: "Test".into() };
    let expected = [departure(format!("{hub}away")), departure(format!("{storage}echo"))];
    assert_eq!(*departures.lock().unwrap(), expected);
}

#[tokio::test]
async fn a_token_follows_redirects_on_its_own_server_only() {
    let other = serve(echo("authorization")).await;
    let leaving = serve(redirect_to(&format!("{other}echo"))).await;
    let staying = serve(redirect_to("/echo").merge(echo("authorization"))).await;
    let (outbound, _) = recording();

    for (server, expected) in [(staying, "Bearer secret"), (leaving, "none")] {
        let request = Request::get(server.join("away").unwrap(), "Test").token(Some("secret"));
        assert_eq!(text(&outbound, request).await, expected);
    }
}

#[tokio::test]
async fn a_request_can_stop_at_a_redirect_to_another_server() {
    let other = serve(echo("range")).await;
    let hub = serve(redirect_to(&format!("{other}echo"))).await;
    let (outbound, departures) = recording();

    let request = Request::head(hub.join("away").unwrap(), "Test").staying_on_origin();
    assert!(outbound.send(request).await.unwrap().status().is_redirection());
    assert_eq!(departures.lock().unwrap().len(), 1);
}

#[tokio::test]
async fn a_redirect_loop_ends() {
    let url = serve(redirect_to("/away")).await.join("away").unwrap();
    let error = recording().0.send(Request::get(url, "Test")).await.unwrap_err();
    assert_eq!(error.to_string(), "127.0.0.1 redirected the request too many times.");
    assert!(!error.is_transient());
}

#[tokio::test]
async fn a_silent_server_times_out() {
    let (listener, url) = listen().await;
    let request = tokio::spawn(async { recording().0.send(Request::get(url, "Test")).await });
    let (connection, _) = listener.accept().await.unwrap();
    connection.readable().await.unwrap();
    tokio::time::pause();
    assert!(matches!(request.await.unwrap(), Err(OutboundError::Stalled { .. })));
}

fn recording() -> (Outbound, Arc<Mutex<Vec<Departure>>>) {
    let departures = Arc::new(Mutex::new(Vec::new()));
    let log = Arc::clone(&departures);
    (Outbound::new(move |departure| log.lock().unwrap().push(departure)), departures)
}

async fn text(outbound: &Outbound, request: Request<'_>) -> String {
    let mut response = outbound.send(request).await.unwrap();
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.unwrap() {
        body.extend(chunk);
    }
    String::from_utf8(body).unwrap()
}

/// `/echo` answers with the value of one header of the request.
fn echo(header: &'static str) -> Router {
    let answer = move |headers: HeaderMap| async move {
        headers.get(header).map_or("none", |value| value.to_str().unwrap()).to_owned()
    };
    Router::new().route("/echo", get(answer))
}

fn redirect_to(location: &str) -> Router {
    Router::new().route("/away", get(Redirect::temporary(location)))
}

async fn serve(router: Router) -> Url {
    let (listener, url) = listen().await;
    tokio::spawn(axum::serve(listener, router).into_future());
    url
}

async fn listen() -> (TcpListener, Url) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap()).parse().unwrap();
    (listener, url)
}
