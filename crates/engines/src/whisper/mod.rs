//! Whisper speech recognition, from a folder in the layout of Hugging Face's `transformers`.

mod config;
mod cutter;
mod draft;
mod job;
mod language;
mod mel;
mod network;
#[cfg(test)]
mod tests;
mod window;

use std::path::Path;

use candle_core::{DType, Device};
use covey_kernels::Precision;
use covey_media::audio::AudioError;
use covey_protocol::{Failure, FailureKind, Task};
use tokenizers::Tokenizer;

use crate::weights::{self, read_json, unreadable};
use crate::{Engine, Error, Family, Output, Request, Result, device};
use config::{AUDIO_POSITIONS, Config, Tokens};
use language::Languages;
use mel::Spectrogram;
use network::{Decoder, Encoder};

pub const FAMILY: Family = Family { name: "Whisper", recognises, load };

/// Larger batches gain little, since each window brings its own audio to read at every step.
const MAX_BATCH_WINDOWS: usize = 12;
/// The most cached keys and values in a batch, which holds the largest models to fewer windows.
const MAX_BATCH_VALUES: usize = 250_000_000;

struct Whisper {
    spectrogram: Spectrogram,
    encoder: Encoder,
    decoder: Decoder,
    tokenizer: Tokenizer,
    tokens: Tokens,
    languages: Languages,
    max_tokens: usize,
    batch_windows: usize,
}

fn recognises(folder: &Path) -> bool {
    read_json::<serde_json::Value>(&folder.join("config.json"))
        .is_ok_and(|config| config["model_type"] == "whisper")
}

fn load(folder: &Path, device: &Device) -> Result<Box<dyn Engine>> {
    Ok(Box::new(Whisper::load(folder, device, device::dtype(device), Precision::Int8)?))
}

impl Whisper {
    fn load(folder: &Path, device: &Device, dtype: DType, precision: Precision) -> Result<Self> {
        let config: Config = read_json(&folder.join("config.json"))?;
        let tokens = Tokens::load(folder, &config)?;
        let vars = weights::open(&folder.join("model.safetensors"), dtype, device)?.pp("model");
        let tokenizer_path = folder.join("tokenizer.json");
        let (decoder, (tokenizer, encoder)) = rayon::join(
            || Decoder::load(&vars.pp("decoder"), &config, precision),
            || {
                let tokenizer = Tokenizer::from_file(&tokenizer_path);
                (tokenizer, Encoder::load(&vars.pp("encoder"), &config, precision))
            },
        );
        let window_values = 2 * config.decoder_layers * AUDIO_POSITIONS * config.d_model;
        Ok(Self {
            encoder: encoder?,
            decoder: decoder?,
            tokenizer: tokenizer.map_err(|error| unreadable(&tokenizer_path, error))?,
            spectrogram: Spectrogram::new(config.num_mel_bins),
            languages: tokens.languages(),
            tokens,
            max_tokens: config.max_target_positions,
            batch_windows: (MAX_BATCH_VALUES / window_values.max(1)).clamp(1, MAX_BATCH_WINDOWS),
        })
    }

    fn text(&self, tokens: &[u32]) -> Result<String> {
        let text = self.tokenizer.decode(tokens, true);
        text.map_err(|error| unreadable(Path::new("tokenizer.json"), error))
    }
}

impl Engine for Whisper {
    fn run(&mut self, request: Request<'_>) -> Result<Output, Failure> {
        let Task::Transcribe(task) = request.task else {
            let message = "Whisper only transcribes recordings. Choose another model for this job.";
            return Err(Failure::new(FailureKind::BadInput, message));
        };
        Ok(job::transcribe(self, task, request)?)
    }
}

impl From<AudioError> for Error {
    fn from(error: AudioError) -> Self {
        match error {
            AudioError::Io(_) => Self::Model(error.to_string()),
            _ => Self::BadInput(error.to_string()),
        }
    }
}
