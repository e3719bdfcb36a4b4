//! The two configuration files of a Whisper folder.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;

use super::language::Languages;
use super::mel::FRAMES;
use crate::Result;
use crate::weights::{read_json, unreadable};

/// The network's sizes, from `config.json`.
#[derive(Deserialize)]
pub struct Config {
    pub num_mel_bins: usize,
    pub d_model: usize,
    pub encoder_layers: usize,
    pub encoder_attention_heads: usize,
    pub encoder_ffn_dim: usize,
    pub decoder_layers: usize,
    pub decoder_attention_heads: usize,
    pub decoder_ffn_dim: usize,
    pub max_target_positions: usize,
    pub vocab_size: usize,
}

/// The encoder gives one state for every two frames.
pub const AUDIO_POSITIONS: usize = FRAMES / 2;

/// The tokens that steer decoding, from `generation_config.json`. Text comes before `end` in the
/// vocabulary, and timestamps come after `no_timestamps`.
#[derive(Deserialize)]
pub struct Tokens {
    #[serde(rename = "decoder_start_token_id")]
    pub start: u32,
    #[serde(rename = "eos_token_id")]
    pub end: u32,
    #[serde(rename = "no_timestamps_token_id")]
    no_timestamps: u32,
    /// Symbols that are not speech, such as brackets and musical notes.
    #[serde(default, rename = "suppress_tokens")]
    pub suppressed: Vec<u32>,
    #[serde(default)]
    lang_to_id: BTreeMap<String, u32>,
    #[serde(default)]
    task_to_id: BTreeMap<String, u32>,
}

impl Tokens {
    pub fn load(folder: &Path, config: &Config) -> Result<Self> {
        let path = folder.join("generation_config.json");
        let tokens: Self = read_json(&path)?;
        let mut controls =
            tokens.lang_to_id.values().chain(tokens.task_to_id.values()).chain(Some(&tokens.start));
        let in_order = controls.all(|id| (tokens.end..tokens.no_timestamps).contains(id));
        if !in_order || tokens.first_timestamp() as usize >= config.vocab_size {
            return Err(unreadable(&path, "its tokens do not fit the model's vocabulary"));
        }
        Ok(tokens)
    }

    /// The model predicts this after the start token when it hears nobody speak.
    pub fn no_speech(&self) -> u32 {
        self.no_timestamps - 1
    }

    pub fn first_timestamp(&self) -> u32 {
        self.no_timestamps.saturating_add(1)
    }

    pub fn languages(&self) -> Languages {
        Languages::new(&self.lang_to_id, self.task_to_id.get("transcribe").copied())
    }
}
