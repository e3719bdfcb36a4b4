//! Attached servers, played by the mock engine on loopback.

mod attaching;
mod faults;
mod jobs;
mod outside;

use std::sync::{Arc, Mutex};

use covey_attached::{Attachment, Server};
use covey_mock_engine::MockEngine;
use covey_outbound::{Departure, Outbound};
use covey_protocol::{Failure, ImageTask, Kind, Outcome, SpeakTask, Task, TranscribeTask, Work};
use tempfile::TempDir;

/// A mock that is attached, with a folder for outputs.
struct Rig {
    mock: MockEngine,
    server: Server,
    outbound: Outbound,
    outputs: TempDir,
}

impl Rig {
    async fn new(kind: Kind) -> Self {
        let mock = MockEngine::start(&["model"]);
        Self::attaching(request(&mock, kind), mock, inside_only()).await
    }

    async fn attaching(request: Attachment, mock: MockEngine, outbound: Outbound) -> Self {
        let server = Server::attach(request, &outbound).await.unwrap();
        Self { mock, server, outbound, outputs: tempfile::tempdir().unwrap() }
    }

    /// Runs the task on the first model that is offered.
    async fn run(&self, task: Task, input: Option<&[u8]>) -> Result<Outcome, Failure> {
        let work = Work {
            engine: self.server.name.clone(),
            model: self.server.offered()[0].id.clone(),
            digest: String::new(),
            task,
            has_input: input.is_some(),
        };
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, input.unwrap_or_default()).unwrap();
        let input = input.map(|_| file.path());
        self.server.run(&self.outbound, &work, input, self.outputs.path()).await
    }

    async fn draw(&self) -> Result<Outcome, Failure> {
        self.run(Task::Image(fox()), None).await
    }

    /// The one file that the job left.
    fn output(&self, name: &str) -> Vec<u8> {
        assert_eq!(self.outputs.path().read_dir().unwrap().count(), 1);
        std::fs::read(self.outputs.path().join(name)).unwrap()
    }

    fn last_field(&self, name: &str) -> Option<String> {
        self.mock.requests().pop().unwrap().fields.remove(name)
    }
}

fn request(mock: &MockEngine, kind: Kind) -> Attachment {
    Attachment { url: mock.url(), kind, key: None, slots: 1, stands_in_for: None, only_model: None }
}

fn inside_only() -> Outbound {
    Outbound::new(|departure| panic!("{departure:?} was taken to leave the network"))
}

fn recording() -> (Outbound, Arc<Mutex<Vec<Departure>>>) {
    let departures = Arc::new(Mutex::new(Vec::new()));
    let log = departures.clone();
    (Outbound::new(move |departure| log.lock().unwrap().push(departure)), departures)
}

fn fox() -> ImageTask {
    ImageTask {
        prompt: "a \"red\" fox, 狐".into(),
        negative_prompt: String::new(),
        width: 64,
        height: 64,
        steps: 0,
        guidance: 0.0,
        strength: 0.6,
        seed: 42,
        count: 1,
    }
}

fn listen() -> Task {
    Task::Transcribe(TranscribeTask { language: None, duration_s: 5.0 })
}

fn say(format: &str) -> Task {
    Task::Speak(SpeakTask { text: "Hello".into(), voice: None, speed: 1.0, format: format.into() })
}

#[track_caller]
fn assert_says(message: impl ToString, expected: &str) {
    let message = message.to_string();
    assert!(message.contains(expected), "{message:?} does not say {expected:?}");
}
