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

#[tokio::test]
async fn a_body_is_read_only_up_to_its_limit() {
    let url = serve(echo("range")).await.join("echo").unwrap();
    let read = async |limit| {
        recording().0.send(Request::get(url.clone(), "Test")).await?.read(limit).await
    };
    assert_eq!(read(4).await.unwrap(), b"none");
    assert!(matches!(read(3).await, Err(OutboundError::TooLarge { .. })));
}

/// Proxies are set by the environment, so the test runs a second time inside one that has a proxy.
#[tokio::test]
async fn a_request_that_stays_inside_avoids_the_proxy_and_is_not_recorded() {
    const NAME: &str = "a_request_that_stays_inside_avoids_the_proxy_and_is_not_recorded";
    let Ok(server) = std::env::var("COVEY_TEST_SERVER") else {
        let saying = |word: &'static str| Router::new().fallback(get(word));
        let mut again = tokio::process::Command::new(std::env::current_exe().unwrap());
        again.args(["--exact", NAME]).env_remove("NO_PROXY").env_remove("no_proxy");
        again.env("COVEY_TEST_SERVER", serve(saying("server")).await.as_str());
        again.env("HTTP_PROXY", serve(saying("proxy")).await.as_str());
        let report = String::from_utf8(again.output().await.unwrap().stdout).unwrap();
        assert!(report.contains("ok. 1 passed"), "{report}");
        return;
    };
    let (outbound, departures) = recording();
    let request = Request::get(server.parse().unwrap(), "Test");
    assert_eq!(text(&outbound, request.clone().staying_inside()).await, "server");
    assert_eq!(*departures.lock().unwrap(), []);
    assert_eq!(text(&outbound, request).await, "proxy");
}

fn recording() -> (Outbound, Arc<Mutex<Vec<Departure>>>) {
    let departures = Arc::new(Mutex::new(Vec::new()));
    let log = Arc::clone(&departures);
    (Outbound::new(move |departure| log.lock().unwrap().push(departure)), departures)
}

async fn text(outbound: &Outbound, request: Request<'_>) -> String {
    let body = outbound.send(request).await.unwrap().read(usize::MAX).await;
    String::from_utf8(body.unwrap()).unwrap()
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
