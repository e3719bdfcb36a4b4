//! The OpenAI-compatible API, through OpenAI's own Python client.

use std::io::Write;
use std::net::TcpStream;

use crate::harness::*;

#[test]
fn the_official_client_makes_and_edits_pictures() {
    let [laptop, studio] = mesh(["laptop", "studio"]);
    studio.add_model(stand_in_image_model(), "stand-in");
    laptop.wait_for_model("stand-in", "studio");
    python("end_to_end/openai_images.py", &format!("http://{}/v1", laptop.status("http")));
}

#[test]
fn a_caller_that_hangs_up_cancels_its_job() {
    let computer = Computer::start("studio");
    let mock = painter(&computer, &computer, 600.0);
    let (address, body) = (computer.status("http"), r#"{"prompt":"a fox"}"#);
    let mut caller = TcpStream::connect(&address).unwrap();
    let head = format!(
        "Host: {address}\r\nContent-Type: application/json\r\nContent-Length: {}",
        body.len()
    );
    write!(caller, "POST /v1/images/generations HTTP/1.1\r\n{head}\r\n\r\n{body}").unwrap();
    wait_until("it runs", || mock.in_flight() == 1);

    drop(caller);
    wait_until("it stops", || mock.in_flight() == 0);
    assert_eq!(computer.json(&["jobs"])[0]["state"], "cancelled");
}
