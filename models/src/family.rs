//! Recognising a model from its own configs, and estimating what it needs.

mod flux2;
mod folder;
mod stable_diffusion;
mod whisper;

use std::path::Path;

use covey_protocol::{ImageDefaults, Kind};

use self::folder::Folder;
use crate::ModelError;

/// Answers `None` for a folder of another family, and an error for a flawed one of its own.
type Recogniser = fn(&mut Folder<'_>) -> Result<Option<Recognised>, ModelError>;

const FAMILIES: &[Recogniser] =
    &[flux2::recognise, stable_diffusion::recognise, whisper::recognise];

/// See [`covey_protocol::ModelInfo`] for the figures.
#[derive(Debug)]
pub(crate) struct Recognised {
    pub kind: Kind,
    /// The files that an engine reads. Others in the folder are no part of the model.
    pub files: Vec<String>,
    pub memory_bytes: u64,
    pub quality: u8,
    pub gflop_per_unit: f64,
    pub image_defaults: Option<ImageDefaults>,
}

pub(crate) fn recognise(path: &Path) -> Result<Option<Recognised>, ModelError> {
    FAMILIES.iter().find_map(|family| family(&mut Folder::new(path)).transpose()).transpose()
}
