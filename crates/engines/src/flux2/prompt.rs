//! Turns a prompt into what the transformer reads: three depths of Qwen3, side by side.

use candle_core::Tensor;
use tokenizers::Tokenizer;

use crate::language::Decoder;
use crate::weights::unreadable;
use crate::{OnProgress, Result};

pub struct PromptEncoder {
    tokenizer: Tokenizer,
    decoder: Decoder,
    padding: u32,
    /// The last prompt and its encoding, since people try one prompt with many seeds.
    last: Option<(String, Tensor)>,
}

/// Every prompt is padded or cut to this many tokens.
pub const LENGTH: usize = 512;
const DEPTHS: [usize; 3] = [9, 18, 27];
/// Some GGUF files name another token for padding, but this is the one that FLUX.2 was trained on.
const PADDING: &str = "<|endoftext|>";

impl PromptEncoder {
    pub fn new(tokenizer: Tokenizer, decoder: Decoder) -> Result<Self> {
        let Some(padding) = tokenizer.token_to_id(PADDING) else {
            return Err(unreadable(&decoder.weights.path, "its vocabulary is not Qwen's"));
        };
        Ok(Self { tokenizer, decoder, padding, last: None })
    }

    pub fn width(&self) -> usize {
        DEPTHS.len() * self.decoder.width
    }

    /// The prompt as a turn of chat with no thinking, neither padded nor cut.
    pub fn tokenize(&self, prompt: &str) -> Result<Vec<u32>> {
        let turn = format!(
            "<|im_start|>user\n{prompt}<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n"
        );
        let encoding = self.tokenizer.encode(turn, false);
        let encoding = encoding.map_err(|error| unreadable(&self.decoder.weights.path, error))?;
        // A tokenizer file may ask for padding of its own.
        let real = encoding.get_attention_mask().iter().sum::<u32>() as usize;
        Ok(encoding.get_ids()[..real].to_vec())
    }

    pub fn remembered(&self, prompt: &str) -> Option<&Tensor> {
        self.last.as_ref().filter(|(last, _)| last == prompt).map(|(_, encoding)| encoding)
    }

    /// Gives `[1, LENGTH, width]`.
    pub fn encode(&mut self, prompt: &str, progress: OnProgress) -> Result<Tensor> {
        if let Some(encoding) = self.remembered(prompt) {
            return Ok(encoding.clone());
        }
        let mut ids = self.tokenize(prompt)?;
        let real = ids.len().min(LENGTH);
        ids.resize(LENGTH, self.padding);
        let encoding = self.decoder.hidden_states(&ids, real, &DEPTHS, progress)?;
        self.last = Some((prompt.to_owned(), encoding.clone()));
        Ok(encoding)
    }
}
