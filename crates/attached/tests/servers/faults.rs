use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use covey_mock_engine::{Fault, picture};
use covey_protocol::FailureKind::{self, BadInput};

use super::*;

#[tokio::test]
async fn each_fault_is_blamed_on_the_job_or_on_the_engine() {
    let bad_input =
        [400, 413, 415, 422].map(|code| (Fault::Status(code), BadInput, "told to fail"));
    let engine = [
        (Fault::Status(307), "redirects"),
        (Fault::Status(401), "--key-file"),
        (Fault::Status(404), "that it serves /v1/"),
        (Fault::Status(429), "--slots"),
        (Fault::Status(500), "told to fail. The server's log"),
        (Fault::Disconnect, "is running"),
        (Fault::Garbage, "OpenAI-compatible"),
    ]
    .map(|(fault, advice)| (fault, FailureKind::Engine, advice));

    for task in [Task::Image(fox()), listen(), say("wav")] {
        let rig = Rig::new(task.kind()).await;
        let input = (task.kind() == Kind::Transcribe).then_some(&b"RIFF"[..]);
        for (fault, kind, advice) in bad_input.into_iter().chain(engine) {
            rig.mock.fail_next(fault);
            let failure = rig.run(task.clone(), input).await.unwrap_err();
            assert_eq!(failure.kind, kind, "{fault:?}");
            assert_says(failure, advice);
        }
        assert_eq!(rig.outputs.path().read_dir().unwrap().count(), 0);
        rig.run(task, input).await.unwrap();
    }
}

#[tokio::test]
async fn success_without_a_whole_picture_is_the_engines_fault() {
    let rig = Rig::new(Kind::Image).await;
    let png = picture(1, 64, 64);
    let delivering =
        |bytes| format!(r#"{{"data":[{{"b64_json":"{}"}}]}}"#, BASE64_STANDARD.encode(bytes));
    for (answer, expected) in [
        (r#"{"data":[]}"#.into(), "a picture"),
        (r#"{"error":"out of memory"}"#.into(), "out of memory"),
        (delivering(&b"not a picture"[..]), "a picture"),
        (delivering(&png[..png.len() - 20]), "a picture"),
    ] {
        rig.mock.answer_next(200, answer);
        let failure = rig.draw().await.unwrap_err();
        assert_eq!(failure.kind, FailureKind::Engine);
        assert_says(failure, expected);
        assert_eq!(rig.outputs.path().read_dir().unwrap().count(), 0);
    }
}

#[tokio::test]
async fn a_job_that_is_wrong_in_itself_never_reaches_the_server() {
    let jobs = [(Task::Image(fox()), Some(&b"text"[..])), (listen(), None), (say("../wav"), None)];
    for (task, input) in jobs {
        let rig = Rig::new(task.kind()).await;
        assert_eq!(rig.run(task, input).await.unwrap_err().kind, BadInput);
        assert_eq!(rig.mock.requests(), []);
    }
}

#[tokio::test]
async fn a_silent_job_is_waited_for_until_it_is_dropped() {
    let rig = Rig::new(Kind::Image).await;
    rig.mock.fail_next(Fault::Hang);
    let a_day_passes = async {
        until(|| rig.mock.in_flight() == 1).await;
        tokio::time::pause();
        tokio::time::sleep(Duration::from_secs(86_400)).await;
        tokio::time::resume();
    };
    tokio::select! {
        result = rig.draw() => panic!("the job ended with {result:?}"),
        () = a_day_passes => {}
    }
    until(|| rig.mock.in_flight() == 0).await;
}

#[tokio::test]
async fn a_server_that_goes_down_fails_the_jobs_in_flight() {
    let rig = Rig::new(Kind::Image).await;
    rig.mock.set_delay(Duration::from_secs(600));
    let (first, second, ()) = tokio::join!(rig.draw(), rig.draw(), async {
        until(|| rig.mock.in_flight() == 2).await;
        rig.mock.set_down(true);
    });
    assert_eq!([first, second].map(|job| job.unwrap_err().kind), [FailureKind::Engine; 2]);
    assert_eq!(rig.mock.most_at_once(), 2);
}

async fn until(condition: impl Fn() -> bool) {
    let poll = async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), poll).await.unwrap();
}
