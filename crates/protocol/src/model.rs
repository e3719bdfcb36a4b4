//! What the mesh knows about a model.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// A kind of job, and so of the model that runs it.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Chat,
    Embed,
    Transcribe,
    Speak,
    Image,
    Video,
}

/// An installed model, as its computer advertises it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ModelInfo {
    pub id: String,
    pub kind: Kind,
    /// Identifies the model's files. Equal ids with different digests are never interchanged.
    /// Empty on an attached engine, whose files cannot be seen.
    pub digest: String,
    pub disk_bytes: u64,
    /// Weights plus peak working memory for a job of the default size.
    pub memory_bytes: u64,
    /// Ranks models of one kind when a job names none; higher is better.
    pub quality: u8,
    /// Billions of operations for one unit of work; see [`crate::Task::units`].
    pub gflop_per_unit: f64,
    pub image_defaults: Option<ImageDefaults>,
}

/// The settings that an image model was trained for.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ImageDefaults {
    pub width: u32,
    pub height: u32,
    pub steps: u32,
    pub guidance: f32,
}

impl Kind {
    pub const ALL: [Self; 6] =
        [Self::Chat, Self::Embed, Self::Transcribe, Self::Speak, Self::Image, Self::Video];
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Chat => "chat",
            Self::Embed => "embed",
            Self::Transcribe => "transcribe",
            Self::Speak => "speak",
            Self::Image => "image",
            Self::Video => "video",
        })
    }
}
