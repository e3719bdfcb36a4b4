//! What an engine is asked to do, and what it reports back.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Kind;

/// The work itself, with every parameter fixed, so that any computer gives the same result.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Task {
    Transcribe(TranscribeTask),
    Image(ImageTask),
    Speak(SpeakTask),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TranscribeTask {
    /// An ISO 639-1 code. Detected from the recording when absent.
    pub language: Option<String>,
    /// The recording's length as its header gives it. Used for estimates and progress only.
    pub duration_s: f64,
}

/// Text to image, or image to image when the job has an input.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ImageTask {
    pub prompt: String,
    pub negative_prompt: String,
    pub width: u32,
    pub height: u32,
    /// The denoising steps that are run, whatever the strength.
    pub steps: u32,
    /// Classifier-free guidance, which is off at 1 or less.
    pub guidance: f32,
    /// How far the input picture is moved towards noise, above 0 and at most 1. Unused without one.
    pub strength: f32,
    /// Picture `n`, counting from 0, uses `seed + n`.
    pub seed: u64,
    pub count: u32,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SpeakTask {
    pub text: String,
    /// The engine's own default when absent.
    pub voice: Option<String>,
    /// 1 is the voice's natural pace.
    pub speed: f32,
    /// The extension of the file to make: "wav", "mp3", "opus", "flac" or "aac".
    pub format: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Progress {
    /// What is happening, for people: "step 2 of 4".
    pub stage: String,
    /// The share of the whole job that is done, from 0 to 1.
    pub fraction: f32,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Transcript {
    pub language: String,
    /// How much audio was read.
    pub duration_s: f64,
    pub segments: Vec<Segment>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Segment {
    pub start_s: f64,
    pub end_s: f64,
    /// As decoded, with its leading space in languages that use spaces.
    pub text: String,
}

/// Why an attempt gave no result.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub kind: FailureKind,
    /// The cause and the next step, for people.
    pub message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum FailureKind {
    /// The job itself is at fault, so no other computer would do better.
    BadInput,
    /// The model or the computer is at fault; another computer may succeed.
    Engine,
    /// The worker process died, perhaps for want of memory.
    Crashed,
    Cancelled,
}

/// Decoding a picture costs about as much as this many denoising steps.
const DECODE_STEPS: f64 = 3.0;
const CHARACTERS_PER_S: f64 = 15.0;

impl Task {
    pub fn kind(&self) -> Kind {
        match self {
            Self::Transcribe(_) => Kind::Transcribe,
            Self::Image(_) => Kind::Image,
            Self::Speak(_) => Kind::Speak,
        }
    }

    /// The amount of work, in units to which run time is roughly proportional:
    /// a second of audio, or one pass of the denoiser over 512x512 pixels.
    pub fn units(&self) -> f64 {
        match self {
            Self::Transcribe(task) => task.duration_s,
            Self::Speak(task) => task.text.chars().count() as f64 / CHARACTERS_PER_S,
            Self::Image(task) => {
                let area = f64::from(task.width) * f64::from(task.height) / (512.0 * 512.0);
                let passes = f64::from(task.steps) * if task.guidance > 1.0 { 2.0 } else { 1.0 };
                f64::from(task.count) * area * (passes + DECODE_STEPS)
            }
        }
    }
}

impl Transcript {
    pub fn text(&self) -> String {
        let joined: String = self.segments.iter().map(|segment| segment.text.as_str()).collect();
        joined.trim().to_owned()
    }
}

impl Failure {
    pub fn new(kind: FailureKind, message: impl ToString) -> Self {
        Self { kind, message: message.to_string() }
    }
}
