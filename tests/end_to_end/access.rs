//! Who may call what over HTTP.

use std::io::Write;
use std::net::TcpStream;

use serde_json::Value;

use crate::harness::*;

/// Sends a request as written, since a client library would correct its headers.
fn call(computer: &Computer, line: &str, headers: &[&str], body: &str) -> (u16, String) {
    let address = computer.status("http");
    let mut request = format!("{line} HTTP/1.0\r\nContent-Length: {}\r\n", body.len());
    let own_host = format!("Host: {address}");
    let host = (!headers.iter().any(|header| header.starts_with("Host:"))).then_some(&*own_host);
    for header in headers.iter().copied().chain(host).chain(["Content-Type: application/json"]) {
        request += &format!("{header}\r\n");
    }
    let mut stream = TcpStream::connect(&address).unwrap();
    stream.write_all(format!("{request}\r\n{body}").as_bytes()).unwrap();
    let answer = std::io::read_to_string(stream).unwrap();
    (answer[9..12].parse().unwrap(), answer.split_once("\r\n\r\n").unwrap().1.to_owned())
}

fn status(computer: &Computer, line: &str, headers: &[&str]) -> u16 {
    call(computer, line, headers, "").0
}

fn bearer(key: &str) -> String {
    format!("Authorization: Bearer {}", key.trim())
}

fn owner(computer: &Computer) -> String {
    bearer(&std::fs::read_to_string(computer.home().join("owner.key")).unwrap())
}

#[test]
fn every_route_of_the_api_is_the_owners() {
    let node = Computer::start("node");
    let app = bearer(text(&node.json(&["keys", "create", "app"])["key"]));
    let description: Value =
        serde_json::from_str(&call(&node, "GET /api/openapi.json", &[], "").1).unwrap();
    let paths = description["paths"].as_object().unwrap();
    assert!(paths.len() > 10);
    for (path, methods) in paths.iter().filter(|(path, _)| *path != "/api/sessions") {
        for method in methods.as_object().unwrap().keys() {
            let line = format!("{} {}", method.to_uppercase(), path.replace(['{', '}'], ""));
            assert_eq!(status(&node, &line, &[]), 401, "{line}");
            assert_eq!(status(&node, &line, &[&app]), 403, "{line}");
        }
    }
    assert_eq!(status(&node, "GET /api/jobs", &[&owner(&node)]), 200);
}

#[test]
fn loopback_needs_no_key_for_models_unless_it_is_proxied() {
    let node = Computer::start("node");
    let app = bearer(text(&node.json(&["keys", "create", "app"])["key"]));
    for line in ["GET /v1/models", "GET /healthz"] {
        assert_eq!(status(&node, line, &[]), 200);
        assert_eq!(status(&node, line, &[&bearer("sk-placeholder")]), 200);
        for proxy in ["X-Forwarded-For: 127.0.0.1", "Forwarded: for=127.0.0.1", "Via: 1.1 proxy"] {
            assert_eq!(status(&node, line, &[proxy]), 401);
            assert_eq!(status(&node, line, &[proxy, &bearer("sk-placeholder")]), 401);
            assert_eq!(status(&node, line, &[proxy, &app]), 200);
        }
    }
    node.ok(&["keys", "revoke", "app"]);
    assert_eq!(status(&node, "GET /v1/models", &[&app]), 401);
}

#[test]
fn a_web_page_cannot_reach_any_route() {
    let node = Computer::start("node");
    let (key, own_origin) = (owner(&node), format!("Origin: http://{}", node.status("http")));
    for line in
        ["GET /", "GET /healthz", "GET /v1/models", "GET /api/status", "GET /api/openapi.json"]
    {
        assert_eq!(status(&node, line, &[&key, &own_origin]), 200, "{line}");
        assert_eq!(status(&node, line, &[&key, "Host: localhost:8080"]), 200, "{line}");
        for foreign in [
            "Host: rebound.example",
            "Host: 127.0.0.1.rebound.example",
            "Origin: http://page.example",
            "Origin: http://127.0.0.1:1",
            "Origin: null",
        ] {
            let (status, message) = call(&node, line, &[&key, foreign], "");
            assert_eq!(status, 403, "{line} with {foreign}");
            assert!(message.contains("Use http://127.0.0.1") || message.contains("covey open"));
        }
    }
}

#[test]
fn a_sign_in_link_works_once_and_its_token_can_be_revoked() {
    let node = Computer::start("node");
    let link = node.json(&["open"]);
    let code = format!(r#"{{"code":"{}"}}"#, text(&link["url"]).split_once("/#code=").unwrap().1);
    assert_eq!(call(&node, "POST /api/sessions", &[], r#"{"code":""}"#).0, 401);

    let session: Value =
        serde_json::from_str(&call(&node, "POST /api/sessions", &[], &code).1).unwrap();
    let token = bearer(text(&session["token"]));
    assert_eq!(call(&node, "POST /api/sessions", &[], &code).0, 401);
    assert_eq!(status(&node, "GET /api/overview", &[&token]), 200);

    node.ok(&["keys", "revoke", text(&node.json(&["keys"])[0]["name"])]);
    assert_eq!(status(&node, "GET /api/overview", &[&token]), 401);
}

#[test]
fn a_third_member_sees_a_job_but_not_what_it_is_about() {
    let [laptop, studio, third] = mesh(["laptop", "studio", "third"]);
    let mock = painter(&studio, &laptop, 0.0);
    studio.ok(&["engines", "add", &mock.url(), "--kind", "transcribe"]);
    wait_until("both engines show", || items(&laptop.advert_of("studio")["models"]).len() == 2);
    let picture = laptop.json(&["image", "a secret plan"]);
    let transcript = laptop.json(&["transcribe", &converted(laptop.path("secret.wav"), 1, &[])]);
    mock.answer_next(400, r#"{"error":{"message":"the secret prompt is not allowed"}}"#);
    assert_says(laptop.fails(&["image", "another secret"]), "secret prompt");

    let (_, overview) = call(&third, "GET /api/overview", &[&owner(&third)], "");
    let jobs = serde_json::from_str::<Value>(&overview).unwrap()["jobs"].take();
    assert_eq!(items(&jobs).len(), 3);
    assert!(!overview.contains("secret") && !overview.contains(text(&transcript["text"])));
    let why = third.json(&["why", text(&picture["id"])]);
    assert_eq!((&why["asked_by"], &why["candidates"]), (&"laptop".into(), &picture["candidates"]));
}

#[cfg(unix)]
#[test]
fn secrets_are_readable_by_the_user_alone() {
    use std::os::unix::fs::PermissionsExt;
    let node = Computer::start("node");
    let _mock = painter(&node, &node, 0.0);
    for name in ["", "owner.key", "covey.db", "engines.json", "jobs", "held"] {
        let mode = node.home().join(name).metadata().unwrap().permissions().mode();
        assert_eq!(mode & 0o077, 0, "{name}");
    }
}
