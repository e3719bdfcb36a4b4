//! Speech: `audio/speech`.

use std::path::Path;

use covey_protocol::{Outcome, SpeakTask};
use serde_json::json;

use crate::call::{Call, Post, decimal, output_name};
use crate::refusal::Trouble;
use crate::sniff::audio_extension;

/// The API requires a voice, and servers that imitate it tend to know OpenAI's first.
const DEFAULT_VOICE: &str = "alloy";

pub(crate) async fn run(
    call: Call<'_>,
    model: &str,
    task: &SpeakTask,
    output_dir: &Path,
) -> Result<Outcome, Trouble> {
    let name = output_name(&task.format)?;
    let speak = async |voice: Option<&str>| {
        let fields = json!({
            "model": model,
            "input": task.text,
            "voice": voice,
            "speed": (task.speed != 1.0).then(|| decimal(task.speed)),
            "response_format": task.format,
        });
        call.post(Post { path: "audio/speech", fields, optional: &[], upload: None }).await
    };
    let answer = match speak(task.voice.as_deref()).await {
        Err(trouble) if task.voice.is_none() && trouble.is_about("voice") => {
            speak(Some(DEFAULT_VOICE)).await
        }
        answer => answer,
    };
    let speech = answer?.body;

    let sent = audio_extension(&speech).ok_or_else(|| Trouble::garbled("audio", &speech))?;
    let mut notes = Vec::new();
    if sent != task.format && (sent, task.format.as_str()) != ("ogg", "opus") {
        notes.push(format!("The server was asked for {} audio, but sent {sent}.", task.format));
    }
    tokio::fs::write(output_dir.join(name.as_str()), speech).await?;
    Ok(Outcome { files: vec![name], notes, ..Outcome::default() })
}
