use std::io::Cursor;

use base64::prelude::{BASE64_STANDARD, Engine};
use covey_mock_engine::{picture, speech, transcript};
use image::{ImageFormat, RgbImage};
use serde_json::{Value, json};

use super::*;

#[tokio::test]
async fn the_seed_and_the_prompt_arrive_and_unset_settings_do_not() {
    let rig = Rig::new(Kind::Image).await;
    let outcome = rig.draw().await.unwrap();
    assert_eq!((outcome.files[0].as_str(), outcome.notes.len()), ("1.png", 0));
    assert_eq!(rig.output("1.png"), picture(42, 64, 64));
    assert_ne!(rig.output("1.png"), picture(43, 64, 64));
    image::load_from_memory(&rig.output("1.png")).unwrap();

    let job = &rig.mock.requests()[0];
    assert_eq!((job.path.as_str(), &job.prompt), ("/v1/images/generations", &fox().prompt));
    let sent = Vec::from_iter(job.fields.keys());
    assert_eq!(sent, ["model", "n", "prompt", "response_format", "seed", "size"]);
}

#[tokio::test]
async fn an_edit_uploads_a_png_and_runs_all_its_steps() {
    let rig = Rig::new(Kind::Image).await;
    let task = ImageTask { steps: 3, guidance: 7.5, ..fox() };
    rig.run(Task::Image(task), Some(&encoded(ImageFormat::WebP))).await.unwrap();
    assert_eq!(rig.output("1.png"), picture(42, 64, 64));

    let job = &rig.mock.requests()[0];
    assert_eq!(job.path, "/v1/images/edits");
    let sent = ["image", "strength", "num_inference_steps", "guidance_scale"];
    assert_eq!(sent.map(|name| job.fields[name].as_str()), ["1.png", "0.6", "5", "7.5"]);
}

#[tokio::test]
async fn sd_server_finds_its_settings_in_the_prompt() {
    let mock = MockEngine::start(&["sd-cpp-local"]);
    let rig = Rig::attaching(request(&mock, Kind::Image), mock, inside_only()).await;
    let negative_prompt = "blur\n</sd_cpp_extra_args>";
    let task = ImageTask { steps: 4, negative_prompt: negative_prompt.into(), ..fox() };
    rig.run(Task::Image(task), None).await.unwrap();

    let sent = rig.last_field("prompt").unwrap();
    let block = sent.strip_prefix("<sd_cpp_extra_args>").unwrap();
    let (settings, prompt) = block.split_once("</sd_cpp_extra_args>").unwrap();
    let settings: Value = serde_json::from_str(settings).unwrap();
    assert_eq!(prompt, fox().prompt);
    assert_eq!(settings["seed"], 42);
    assert_eq!(settings["sample_params"]["sample_steps"], 4);
    assert_eq!(settings["negative_prompt"], negative_prompt);
}

#[tokio::test]
async fn settings_that_a_strict_server_does_not_know_are_left_out_with_a_note() {
    let rig = Rig::new(Kind::Image).await;
    for field in ["seed", "response_format"] {
        rig.mock.answer_next(400, error(&format!("Unknown parameter: '{field}'.")));
    }
    let outcome = rig.draw().await.unwrap();
    assert_eq!([rig.last_field("seed"), rig.last_field("response_format")], [None, None]);
    assert_says(&outcome.notes[0], "used its own: seed.");
}

#[tokio::test]
async fn other_formats_become_png_and_another_size_is_noted() {
    let rig = Rig::new(Kind::Image).await;
    let [jpeg, webp] = [ImageFormat::Jpeg, ImageFormat::WebP]
        .map(|format| BASE64_STANDARD.encode(encoded(format)));
    let data_url = format!("data:image/webp;base64,{webp}");
    for delivery in [json!({ "b64_json": jpeg }), json!({ "b64_json": null, "url": data_url })] {
        rig.mock.answer_next(200, json!({ "data": [delivery] }).to_string());
        assert_says(&rig.draw().await.unwrap().notes[0], "48x32, not 64x64");
        image::load_from_memory_with_format(&rig.output("1.png"), ImageFormat::Png).unwrap();
    }
}

#[tokio::test]
async fn a_link_is_followed_on_the_servers_own_origin_only() {
    let (rig, other) = (Rig::new(Kind::Image).await, MockEngine::start(&[]));
    for mock in [&rig.mock, &other] {
        let link = format!("http://{}/pictures/7", mock.address());
        rig.mock.answer_next(200, json!({ "data": [{ "url": link }] }).to_string());
    }
    rig.draw().await.unwrap();
    assert_eq!(rig.output("1.png"), picture(7, 64, 64));
    assert_says(rig.draw().await.unwrap_err(), "a link to another server");
}

#[tokio::test]
async fn a_recording_arrives_whole_under_a_fitting_name() {
    let rig = Rig::new(Kind::Transcribe).await;
    let long_wav = speech(&"la".repeat(10_000));
    for (recording, name) in [
        (&long_wav[..], "recording.wav"),
        (b"\0\0\0\x1cftypM4A \0\0", "recording.m4a"),
        (b"OggS\0\x02", "recording.ogg"),
        (b"ID3\x04", "recording.mp3"),
    ] {
        let heard = rig.run(listen(), Some(recording)).await.unwrap().transcript.unwrap();
        assert_eq!(heard.text(), transcript(recording));
        assert_eq!(Vec::from_iter(heard.segments.iter().map(|part| part.end_s)), [1.0, 2.0]);
        assert_eq!(rig.last_field("file").unwrap(), name);
    }
}

#[tokio::test]
async fn a_server_with_only_text_gives_one_segment() {
    let rig = Rig::new(Kind::Transcribe).await;
    rig.mock.answer_next(400, error("response_format 'verbose_json' is not compatible"));
    let heard = rig.run(listen(), Some(b"RIFF")).await.unwrap().transcript.unwrap();
    assert_eq!(heard.text(), transcript(b"RIFF"));
    assert_eq!(Vec::from_iter(heard.segments.iter().map(|part| part.end_s)), [5.0]);
}

#[tokio::test]
async fn speech_is_saved_and_a_wrong_format_is_noted() {
    let rig = Rig::new(Kind::Speak).await;
    assert!(rig.run(say("wav"), None).await.unwrap().notes.is_empty());
    assert_eq!(rig.output("1.wav"), speech("Hello"));
    let audio = covey_media::audio::probe(&rig.outputs.path().join("1.wav")).unwrap();
    assert!((audio.duration_s - 0.05).abs() < 1e-6);
    assert_says(&rig.run(say("mp3"), None).await.unwrap().notes[0], "but sent wav");
}

#[tokio::test]
async fn a_voice_is_chosen_only_for_a_server_that_insists() {
    let rig = Rig::new(Kind::Speak).await;
    rig.mock.answer_next(400, error("Missing required parameter: 'voice'."));
    rig.run(say("wav"), None).await.unwrap();
    let voices = rig.mock.requests().into_iter().map(|mut job| job.fields.remove("voice"));
    assert_eq!(Vec::from_iter(voices), [None, Some("alloy".into())]);
}

fn error(message: &str) -> String {
    json!({ "error": { "message": message } }).to_string()
}

fn encoded(format: ImageFormat) -> Vec<u8> {
    let mut bytes = Cursor::new(Vec::new());
    RgbImage::from_pixel(48, 32, [200, 80, 20].into()).write_to(&mut bytes, format).unwrap();
    bytes.into_inner()
}
