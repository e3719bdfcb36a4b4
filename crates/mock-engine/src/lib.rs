//! An OpenAI-compatible server with chosen delays and faults, for tests and benchmarks.
//!
//! Attached to a node, it makes a computer of any speed, so the product needs no fake engine.

mod products;
mod routes;

use std::collections::{BTreeMap, VecDeque};
use std::net::{SocketAddr, TcpListener};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use axum::serve::ListenerExt;
use tokio::sync::{oneshot, watch};

pub use products::{picture, speech, transcript};

/// Listens on loopback from a thread of its own, until it is dropped.
pub struct MockEngine {
    address: SocketAddr,
    state: watch::Sender<State>,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    Status(u16),
    /// Never answers.
    Hang,
    /// Closes the connection in place of answering.
    Disconnect,
    /// Answers 200 with bytes that mean nothing.
    Garbage,
}

/// A job as it arrived.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Received {
    /// Such as `/v1/images/generations`.
    pub path: String,
    pub model: String,
    /// The prompt of a picture, or the text to speak.
    pub prompt: String,
    pub seed: Option<u64>,
    /// The size of the uploaded file.
    pub input_bytes: usize,
    /// Every field as text, with a file's name standing for the file.
    pub fields: BTreeMap<String, String>,
}

#[derive(Default)]
struct State {
    models: Vec<String>,
    delay: Duration,
    down: bool,
    key: Option<String>,
    script: VecDeque<Scripted>,
    received: Vec<Received>,
    in_flight: usize,
    most_at_once: usize,
}

enum Scripted {
    Fault(Fault),
    Answer(u16, Vec<u8>),
}

impl MockEngine {
    /// With no models, the server has no `/v1/models` and takes any model's name.
    pub fn start(model_ids: &[&str]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("loopback has a free port");
        let address = listener.local_addr().expect("a bound socket has an address");
        let state = watch::Sender::new(State::default());
        let (stop, stopped) = oneshot::channel();
        let router = routes::router(state.clone());
        let thread = thread::spawn(move || serve(listener, router, stopped));
        let mock = Self { address, state, running: Some((stop, thread)) };
        mock.set_models(model_ids);
        mock
    }

    /// Ends in `/v1`.
    pub fn url(&self) -> String {
        format!("http://{}/v1", self.address)
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn set_models(&self, model_ids: &[&str]) {
        let models = model_ids.iter().map(|&id| id.to_owned()).collect();
        self.state.send_modify(|state| state.models = models);
    }

    /// How long each later job takes, whether it succeeds or not. Jobs do not wait for each other.
    pub fn set_delay(&self, delay: Duration) {
        self.state.send_modify(|state| state.delay = delay);
    }

    /// Spoils one job for each call, in order. Listing models is not a job.
    pub fn fail_next(&self, fault: Fault) {
        self.state.send_modify(|state| state.script.push_back(Scripted::Fault(fault)));
    }

    /// Gives one job this very answer, in turn with the faults.
    pub fn answer_next(&self, status: u16, body: impl Into<Vec<u8>>) {
        let answer = Scripted::Answer(status, body.into());
        self.state.send_modify(|state| state.script.push_back(answer));
    }

    /// While down, it hangs up on every request, those in flight included. It keeps its port.
    pub fn set_down(&self, down: bool) {
        self.state.send_modify(|state| state.down = down);
    }

    pub fn require_key(&self, key: &str) {
        self.state.send_modify(|state| state.key = Some(key.to_owned()));
    }

    /// The jobs that have arrived, finished or not.
    pub fn requests(&self) -> Vec<Received> {
        self.state.borrow().received.clone()
    }

    /// The jobs that are unanswered, and whose callers have not hung up.
    pub fn in_flight(&self) -> usize {
        self.state.borrow().in_flight
    }

    pub fn most_at_once(&self) -> usize {
        self.state.borrow().most_at_once
    }
}

impl Drop for MockEngine {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

#[tokio::main(flavor = "current_thread")]
async fn serve(listener: TcpListener, router: axum::Router, stopped: oneshot::Receiver<()>) {
    listener.set_nonblocking(true).expect("a socket can be made non-blocking");
    let listener = tokio::net::TcpListener::from_std(listener).expect("a runtime is running");
    // Nagle's algorithm would add to the chosen delay.
    let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
    tokio::select! {
        _ = axum::serve(listener, router) => {}
        _ = stopped => {}
    }
}
