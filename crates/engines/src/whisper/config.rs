//! The two configuration files of a Whisper folder.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;

use super::mel::FRAMES;
use crate::weights::{read_json, unreadable};
use crate::{Error, Result};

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

#[derive(Debug, Clone, PartialEq)]
pub struct Language {
    pub code: String,
    /// What follows the start token. A model that knows only English takes nothing.
    pub prompt: Vec<u32>,
}

/// ISO 639-1 codes that Whisper spells in its own way.
const SPELLINGS: [(&str, &str); 2] = [("jv", "jw"), ("nb", "no")];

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

    /// Never empty.
    pub fn languages(&self) -> Vec<Language> {
        match self.task_to_id.get("transcribe") {
            Some(&transcribe) if !self.lang_to_id.is_empty() => {
                let language = |(name, &id): (&String, _)| Language {
                    code: name.trim_matches(['<', '|', '>']).to_owned(),
                    prompt: vec![id, transcribe],
                };
                self.lang_to_id.iter().map(language).collect()
            }
            _ => vec![Language { code: "en".to_owned(), prompt: Vec::new() }],
        }
    }

    /// Finds a language by its code, which may have a region, as in `pt-BR`.
    pub fn language(&self, asked: &str) -> Result<Language> {
        let code = asked.split(['-', '_']).next().unwrap_or(asked).to_lowercase();
        let code = SPELLINGS.iter().find(|(iso, _)| *iso == code).map_or(&*code, |(_, own)| own);
        let languages = self.languages();
        languages.iter().find(|language| language.code == code).cloned().ok_or_else(|| {
            let codes: Vec<_> = languages.iter().map(|language| &*language.code).collect();
            Error::BadInput(format!(
                "This model does not know the language \"{asked}\". Leave the language out, or \
                 use one of these codes: {}.",
                codes.join(", ")
            ))
        })
    }
}
