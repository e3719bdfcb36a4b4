//! Whole jobs, as the worker asks for them.

use std::ops::ControlFlow;
use std::path::Path;
use std::sync::LazyLock;

use candle_core::{DType, Device};
use covey_kernels::Precision;
use covey_protocol::{Failure, FailureKind, Progress, Task, TranscribeTask, Transcript};

use super::{cached, say, wav};
use crate::whisper::mel::SAMPLE_RATE;
use crate::whisper::window::seconds;
use crate::whisper::{Whisper, job};
use crate::{Output, Request};

const SENTENCES: [(&str, &str); 8] = [
    ("morning", "Good morning everyone, and welcome to the first meeting of the year."),
    ("weather", "The weather will be cold tomorrow, so please remember your coat."),
    ("computer", "My brother bought a new computer because the old one was very slow."),
    ("station", "We are going to meet at the station and take the train to the city."),
    ("children", "The children were playing in the garden behind the house all day."),
    ("question", "If you have a question, you can ask it at the end of the lesson."),
    ("important", "It is important to drink enough water when you work outside."),
    ("listening", "That is all for today, and thank you very much for listening."),
];

/// With small batches, so that a short recording needs several.
static TINY: LazyLock<Whisper> = LazyLock::new(|| {
    let model = Whisper::load(&cached("whisper-tiny"), &Device::Cpu, DType::F32, Precision::Int8);
    Whisper { batch_windows: 2, ..model.unwrap() }
});

fn run(
    input: &Path,
    language: Option<&str>,
    mut progress: impl FnMut(Progress) -> ControlFlow<()> + Send,
) -> Result<Output, Failure> {
    let duration_s = covey_media::audio::probe(input).map_or(1.0, |info| info.duration_s);
    let task = TranscribeTask { language: language.map(str::to_owned), duration_s };
    let request = Request {
        task: &Task::Transcribe(task.clone()),
        input: Some(input),
        output_dir: Path::new("."),
        progress: &mut progress,
    };
    Ok(job::transcribe(&TINY, &task, request)?)
}

fn carry_on(_: Progress) -> ControlFlow<()> {
    ControlFlow::Continue(())
}

fn transcribe(samples: &[f32], language: Option<&str>) -> Transcript {
    run(wav(samples).path(), language, carry_on).unwrap().transcript.unwrap()
}

fn silence(duration_s: usize) -> Vec<f32> {
    vec![0.0; duration_s * SAMPLE_RATE]
}

#[test]
fn a_folder_is_recognised_and_transcribes() {
    let recording = wav(&say("en-us", SENTENCES[0].1));
    let request = Request {
        task: &Task::Transcribe(TranscribeTask { language: None, duration_s: 5.0 }),
        input: Some(recording.path()),
        output_dir: Path::new("."),
        progress: &mut carry_on,
    };
    let output = crate::load(&cached("whisper-tiny")).unwrap().run(request).unwrap();
    let transcript = output.transcript.unwrap();
    assert!(transcript.text().contains("welcome to the first meeting"), "{transcript:?}");
    assert_eq!((&*transcript.language, output.notes), ("en", vec![]));
}

#[test]
fn a_long_recording_has_each_sentence_once_and_at_its_time() {
    let (mut samples, mut spans) = (silence(3), Vec::new());
    for ((_, sentence), pause_s) in SENTENCES.iter().zip([1, 1, 1, 1, 1, 70, 1, 2]) {
        let start_s = seconds(samples.len());
        samples.extend(say("en-us", sentence));
        spans.push(start_s..seconds(samples.len()));
        samples.extend(silence(pause_s));
    }
    let mut fractions = Vec::new();
    let output = run(wav(&samples).path(), None, |progress| {
        fractions.push(progress.fraction);
        ControlFlow::Continue(())
    });
    let Transcript { duration_s, segments, .. } = output.unwrap().transcript.unwrap();

    assert!((duration_s - seconds(samples.len())).abs() < 0.01);
    for ((word, _), span) in SENTENCES.iter().zip(spans) {
        let found: Vec<_> = segments.iter().filter(|s| s.text.contains(word)).collect();
        let [segment] = found[..] else { panic!("{word} is not said once in {segments:#?}") };
        let in_time = segment.start_s > span.start - 2.0 && segment.end_s < span.end + 2.0;
        assert!(in_time, "{segment:?} was said at {span:?}");
    }
    assert!(segments.windows(2).all(|pair| pair[0].end_s <= pair[1].start_s), "{segments:#?}");
    assert!(fractions.is_sorted() && fractions.last() == Some(&1.0), "{fractions:?}");
}

#[test]
fn the_language_is_detected_unless_it_is_given() {
    let spanish = say("es", "Buenos días a todos. Muchas gracias por venir a nuestra casa.");
    let detected = transcribe(&spanish, None);
    assert_eq!(detected.language, "es");
    assert!(detected.text().contains("gracias"), "{detected:?}");
    assert_eq!(transcribe(&spanish, Some("pt-BR")).language, "pt");
}

#[test]
fn an_unknown_language_is_refused_with_the_known_ones() {
    let failure = run(wav(&silence(1)).path(), Some("klingon"), carry_on).unwrap_err();
    assert_eq!(failure.kind, FailureKind::BadInput);
    assert!(failure.message.contains("\"klingon\"") && failure.message.contains("de, el, en"));
}

#[test]
fn silence_and_noise_give_no_words() {
    let mut rng = fastrand::Rng::with_seed(1);
    let hiss: Vec<f32> = (0..10 * SAMPLE_RATE).map(|_| 0.1 * (rng.f32() - 0.5)).collect();
    let swell = |(n, sample): (usize, &f32)| sample * (1.1 + seconds(2 * n).sin() as f32);
    let waves = hiss.iter().enumerate().map(swell).collect();
    for samples in [silence(65), vec![0.5; 10], hiss, waves] {
        let output = run(wav(&samples).path(), None, carry_on).unwrap();
        assert_eq!(output.transcript.unwrap().segments, []);
        assert_eq!(output.notes, ["No speech was heard in the recording."]);
    }
}

#[test]
fn words_that_really_are_repeated_are_kept() {
    let samples = [say("en-us", "Please leave a message after the tone."), silence(1)].concat();
    let text = transcribe(&samples.repeat(7), None).text();
    assert_eq!(text.matches("message").count(), 7, "{text}");
}

#[test]
fn a_truncated_recording_is_transcribed_with_a_note() {
    let recording = wav(&[say("en-us", SENTENCES[1].1), silence(20)].concat());
    recording.as_file().set_len(recording.as_file().metadata().unwrap().len() / 2).unwrap();
    let output = run(recording.path(), None, carry_on).unwrap();
    assert!(output.transcript.unwrap().text().contains("tomorrow"));
    assert!(output.notes[0].starts_with("The recording is cut short"), "{:?}", output.notes);
}

#[test]
fn a_file_that_is_not_audio_is_bad_input() {
    let failure = run(&cached("whisper-tiny/config.json"), None, carry_on).unwrap_err();
    assert_eq!(failure.kind, FailureKind::BadInput);
}

#[test]
fn a_cancel_stops_the_encoder_or_the_decoder_at_once() {
    let recording = wav(&say("en-us", SENTENCES[2].1));
    for cancel_at in [0.1, 0.7] {
        let mut refusals = 0;
        let outcome = run(recording.path(), None, |progress| {
            refusals += usize::from(progress.fraction > cancel_at);
            if refusals > 0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        assert_eq!((outcome.unwrap_err().kind, refusals), (FailureKind::Cancelled, 1));
    }
}
