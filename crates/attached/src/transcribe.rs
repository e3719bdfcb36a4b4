//! Transcripts: `audio/transcriptions`.

use std::io;
use std::path::Path;

use covey_outbound::{OutboundError, Upload};
use covey_protocol::{Outcome, Segment, TranscribeTask, Transcript};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;

use crate::call::{Call, Post, parse};
use crate::refusal::Trouble;
use crate::sniff::{HEAD_BYTES, audio_extension};

/// Only the text is certain. Servers differ in the rest, down to its types.
#[derive(Deserialize)]
struct Heard {
    text: String,
    language: Option<String>,
    #[serde(default)]
    duration: Value,
    #[serde(default)]
    segments: Value,
}

#[derive(Deserialize)]
struct HeardSegment {
    start: f64,
    end: f64,
    text: String,
}

pub(crate) async fn run(
    call: Call<'_>,
    model: &str,
    task: &TranscribeTask,
    input: &Path,
) -> Result<Outcome, Trouble> {
    let head = head_of(input).await.map_err(OutboundError::Upload)?;
    // Many servers go by the extension. MP3 is the format that may start with anything.
    let file_name = format!("recording.{}", audio_extension(&head).unwrap_or("mp3"));
    let post = Post {
        path: "audio/transcriptions",
        fields: json!({
            "model": model,
            "language": task.language,
            "response_format": "verbose_json",
        }),
        optional: &["response_format"],
        upload: Some(Upload { field: "file", file_name: &file_name, path: input }),
    };
    let heard = parse(&call.post(post).await?.body, "a transcript")?;
    Ok(Outcome { transcript: Some(transcript(heard, task)), ..Outcome::default() })
}

async fn head_of(path: &Path) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    tokio::fs::File::open(path).await?.take(HEAD_BYTES).read_to_end(&mut head).await?;
    Ok(head)
}

fn transcript(heard: Heard, task: &TranscribeTask) -> Transcript {
    let duration_s = heard.duration.as_f64().filter(|&s| s > 0.0).unwrap_or(task.duration_s);
    let timed: Vec<HeardSegment> = serde_json::from_value(heard.segments).unwrap_or_default();
    let mut segments = spaced_as_in(&heard.text, timed);
    if segments.is_empty() && !heard.text.trim().is_empty() {
        segments.push(Segment { start_s: 0.0, end_s: duration_s, text: heard.text });
    }
    let language = task.language.clone().or(heard.language).unwrap_or_default();
    Transcript { language, duration_s, segments }
}

/// Segments are joined as they are, so those that the server trimmed get their spaces back.
fn spaced_as_in(whole: &str, segments: Vec<HeardSegment>) -> Vec<Segment> {
    let mut rest = whole;
    let spaced = |HeardSegment { start, end, mut text }| {
        let Some((gap, after)) = rest.split_once(text.trim()) else {
            return Segment { start_s: start, end_s: end, text: format!(" {}", text.trim()) };
        };
        // whisper.cpp ends each segment with a line break, even in the middle of a word.
        if gap.contains(' ') {
            text = format!(" {}", text.trim());
        }
        rest = after;
        Segment { start_s: start, end_s: end, text }
    };
    segments.into_iter().map(spaced).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn trimmed_segments_are_spaced_only_where_the_text_is() {
        for (whole, parts) in
            [("One. Two.", ["One.", "Two."]), ("你好。再见。", ["你好。", "再见。"])]
        {
            let segments = parts.map(|text| json!({ "start": 0, "end": 1.5, "text": text }));
            let transcript = read(json!({ "text": whole, "segments": segments }));
            assert_eq!((transcript.text().as_str(), transcript.segments.len()), (whole, 2));
        }
    }

    #[test]
    fn a_line_break_inside_a_word_is_no_space() {
        let segments = [" To", "morrow"].map(|text| json!({ "start": 0, "end": 1, "text": text }));
        let transcript = read(json!({ "text": " To\nmorrow\n", "segments": segments }));
        assert_eq!(transcript.text(), "Tomorrow");
    }

    #[test]
    fn details_of_an_odd_shape_cost_only_the_details() {
        let transcript =
            read(json!({ "text": "Hi.", "duration": "3.0", "segments": [{ "id": 0 }] }));
        assert_eq!(transcript.segments, [Segment { start_s: 0.0, end_s: 7.0, text: "Hi.".into() }]);
    }

    #[test]
    fn silence_has_no_segments() {
        assert_eq!(read(json!({ "text": " ", "segments": null })).segments, []);
    }

    fn read(answer: Value) -> Transcript {
        let task = TranscribeTask { language: None, duration_s: 7.0 };
        transcript(serde_json::from_value(answer).unwrap(), &task)
    }
}
