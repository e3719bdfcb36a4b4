//! Whisper, as the transformers library saves it.

use covey_protocol::Kind;
use serde::Deserialize;

use super::{Folder, Recognised};
use crate::ModelError;

const WINDOW_S: f64 = 30.0;
/// The encoder's positions, and roughly the tokens of ordinary speech, in one window.
const FRAMES: f64 = 1500.0;
const TOKENS: f64 = 100.0;
/// Decoding waits on memory, so each of its operations takes this many times as long.
const DECODING_PENALTY: f64 = 8.0;

#[derive(Deserialize)]
struct Config {
    d_model: f64,
    encoder_layers: f64,
    encoder_ffn_dim: f64,
    decoder_layers: f64,
    decoder_ffn_dim: f64,
    vocab_size: f64,
}

pub(super) fn recognise(folder: &mut Folder<'_>) -> Result<Option<Recognised>, ModelError> {
    if !folder.has("config.json")
        || folder.config::<serde_json::Value>("config.json")?["model_type"] != "whisper"
    {
        return Ok(None);
    }
    let config: Config = folder.config("config.json")?;
    let parameters = folder.weights("model.safetensors")?;
    folder.require("generation_config.json")?;
    folder.require("tokenizer.json")?;
    Ok(Some(Recognised {
        kind: Kind::Transcribe,
        files: folder.used.clone(),
        // Weights in half precision, which is the most that any device keeps, and activations.
        memory_bytes: (2.0 * parameters + 200e6 + 300e3 * config.d_model) as u64,
        // The catalog's scale, on which each doubling in size adds about 14.
        quality: (20.0 * (parameters / 20e6).ln()).round().clamp(1.0, 100.0) as u8,
        gflop_per_unit: config.operations_per_window() / WINDOW_S / 1e9,
        image_defaults: None,
    }))
}

impl Config {
    fn operations_per_window(&self) -> f64 {
        let width = self.d_model;
        let encoder_layer = width * (4.0 * width + 2.0 * self.encoder_ffn_dim + 2.0 * FRAMES);
        let cross_attention = 2.0 * width * width;
        let frame = self.encoder_layers * encoder_layer + self.decoder_layers * cross_attention;
        let decoder_layer = width * (6.0 * width + 2.0 * self.decoder_ffn_dim);
        let token = self.decoder_layers * decoder_layer + width * self.vocab_size;
        2.0 * (FRAMES * frame + TOKENS * token * DECODING_PENALTY)
    }
}
