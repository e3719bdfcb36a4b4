use covey_attached::AttachError;

use super::*;

#[tokio::test]
async fn a_server_offers_its_models_and_survives_being_saved() {
    let mock = MockEngine::start(&["b", "a", "b"]);
    let request = Attachment { url: mock.url() + "/", ..request(&mock, Kind::Speak) };
    let Rig { server, mock, .. } = Rig::attaching(request, mock, inside_only()).await;
    assert_eq!(server.name, format!("{} speak", mock.address()));
    assert!(server.answers_to(&server.name) && server.answers_to(&(mock.url() + "/")));
    let offered = Vec::from_iter(server.offered().into_iter().map(|model| (model.id, model.kind)));
    assert_eq!(offered, [("a".into(), Kind::Speak), ("b".into(), Kind::Speak)]);
    let saved = serde_json::to_string(&server).unwrap();
    assert_eq!(serde_json::from_str::<Server>(&saved).unwrap(), server);
}

#[tokio::test]
async fn a_check_follows_the_server_down_and_up_again() {
    let Rig { server, mock, outbound, .. } = Rig::new(Kind::Image).await;
    mock.set_down(true);
    assert_says(server.check(&outbound).await.unwrap_err(), "is running");
    mock.set_down(false);
    mock.set_models(&["new"]);
    assert_eq!(server.check(&outbound).await.unwrap(), ["new"]);
}

#[tokio::test(start_paused = true)]
async fn a_server_that_never_answers_is_given_up_on() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/v1", silent.local_addr().unwrap());
    let request = Attachment { url, ..request(&MockEngine::start(&[]), Kind::Image) };
    assert_says(refusal(request).await, "stopped answering");
}

#[tokio::test]
async fn standing_in_takes_one_model_and_keeps_to_it() {
    let mock = MockEngine::start(&["a", "b"]);
    let request =
        Attachment { stands_in_for: Some("sd-turbo".into()), ..request(&mock, Kind::Image) };
    assert_says(refusal(request.clone()).await, "a, b. Choose one with --model");
    let missing = Attachment { only_model: Some("c".into()), ..request.clone() };
    assert_says(refusal(missing).await, "It has: a, b");

    mock.set_models(&["b"]);
    let rig = Rig::attaching(request, mock, inside_only()).await;
    rig.mock.set_models(&["a", "b"]);
    assert_eq!(rig.server.check(&rig.outbound).await.unwrap(), ["b"]);
    assert_eq!(rig.server.offered()[0].id, "sd-turbo");
    rig.draw().await.unwrap();
    assert_eq!(rig.mock.requests()[0].model, "b");

    rig.mock.set_models(&["a"]);
    assert_says(rig.server.check(&rig.outbound).await.unwrap_err(), "has no model b");
}

#[tokio::test]
async fn a_server_without_a_list_of_models_needs_one_named() {
    let mock = MockEngine::start(&[]);
    let request = request(&mock, Kind::Transcribe);
    assert_says(refusal(request.clone()).await, "--model");
    let request = Attachment { only_model: Some("base".into()), ..request };
    let rig = Rig::attaching(request, mock, inside_only()).await;
    assert_eq!(rig.server.check(&rig.outbound).await.unwrap(), ["base"]);
    rig.mock.set_down(true);
    assert!(rig.server.check(&rig.outbound).await.is_err());
}

#[tokio::test]
async fn a_key_is_sent_and_never_shown() {
    let mock = MockEngine::start(&["model"]);
    mock.require_key("sk-right");
    let with = |key: &str| Attachment { key: Some(key.into()), ..request(&mock, Kind::Image) };
    assert_says(refusal(request(&mock, Kind::Image)).await, "--key-file");
    assert_says(refusal(with("sk-wrong")).await, "provided: [key].");
    assert!(matches!(refusal(with("sk-right\nnotes")).await, AttachError::Key));

    let rig = Rig::attaching(with("\u{feff}sk-right\r\n"), mock, inside_only()).await;
    rig.draw().await.unwrap();
    assert!(!format!("{:?}", rig.server).contains("sk-right"));
}

#[tokio::test]
async fn other_kinds_and_no_slots_are_refused() {
    let mock = MockEngine::start(&["model"]);
    assert_says(refusal(request(&mock, Kind::Chat)).await, "image, transcribe or speak");
    assert_says(refusal(Attachment { slots: 0, ..request(&mock, Kind::Image) }).await, "--slots");
}

async fn refusal(request: Attachment) -> AttachError {
    Server::attach(request, &inside_only()).await.unwrap_err()
}
