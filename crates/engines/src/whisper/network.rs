//! Whisper's encoder and decoder.

use candle_core::{D, DType, Device, Module, Tensor};
use candle_nn::VarBuilder;
use covey_kernels::{Activation, Attention, Fused, KvCache, LayerNorm, Linear, Precision};
use rayon::prelude::*;

use super::config::{AUDIO_POSITIONS, Config};
use crate::Result;

pub struct Encoder {
    /// Both convolutions are linear layers over three neighbouring frames.
    conv1: Linear,
    conv2: Linear,
    positions: Tensor,
    layers: Vec<(SelfAttention, FeedForward)>,
    norm: LayerNorm,
}

pub struct Decoder {
    embeddings: Tensor,
    positions: Tensor,
    layers: Vec<(SelfAttention, CrossAttention, FeedForward)>,
    norm: LayerNorm,
    logits: Linear,
}

/// All that the decoder keeps about one window, with one cache of each kind for every layer.
pub struct Memory {
    audio: Vec<KvCache>,
    text: Vec<KvCache>,
    tokens: usize,
}

impl Encoder {
    pub fn load(vars: &VarBuilder, config: &Config, precision: Precision) -> Result<Self> {
        let width = config.d_model;
        let conv = |name: &str, inputs: usize, precision| {
            let vars = vars.pp(name);
            let weight = vars.get((width, inputs, 3), "weight")?.t()?.flatten_from(1)?;
            Linear::new(&weight, Some(&vars.get(width, "bias")?), precision)
        };
        let heads = config.encoder_attention_heads;
        let attention = Attention { heads, causal: false, precision };
        let layers = (0..config.encoder_layers).into_par_iter().map(|index| {
            let vars = vars.pp("layers").pp(index);
            Ok((
                SelfAttention::load(&vars, width, attention)?,
                FeedForward::load(&vars, width, config.encoder_ffn_dim, precision)?,
            ))
        });
        Ok(Self {
            // It is small, and its input is far from centred, which would waste a byte's range.
            conv1: conv("conv1", config.num_mel_bins, Precision::F32)?,
            conv2: conv("conv2", width, precision)?,
            positions: vars.get((AUDIO_POSITIONS, width), "embed_positions.weight")?,
            layers: layers.collect::<Result<_>>()?,
            norm: norm(vars, "layer_norm", width)?,
        })
    }

    /// `[frames, mel bins]` to `[frames / 2, width]`. Before each layer, `proceed` is told the share
    /// that is done.
    pub fn forward(
        &self,
        mels: &Tensor,
        mut proceed: impl FnMut(f64) -> Result<()>,
    ) -> Result<Tensor> {
        let mels = mels.to_dtype(self.positions.dtype())?.to_device(self.positions.device())?;
        let x = self.conv1.forward_then(&neighbours(&mels, 1)?, Activation::Gelu)?;
        let fused = Fused { activation: Some(Activation::Gelu), residual: Some(&self.positions) };
        let mut x = self.conv2.forward_fused(&neighbours(&x, 2)?, fused)?.unsqueeze(0)?;
        for (index, (attention, feed_forward)) in self.layers.iter().enumerate() {
            proceed(index as f64 / self.layers.len() as f64)?;
            x = feed_forward.forward(&attention.forward(&x)?)?;
        }
        Ok(self.norm.forward(&x)?.squeeze(0)?)
    }
}

impl Decoder {
    pub fn load(vars: &VarBuilder, config: &Config, precision: Precision) -> Result<Self> {
        let (width, heads) = (config.d_model, config.decoder_attention_heads);
        let layers = (0..config.decoder_layers).into_par_iter().map(|index| {
            let vars = vars.pp("layers").pp(index);
            Ok((
                SelfAttention::load(&vars, width, Attention { heads, causal: true, precision })?,
                CrossAttention::load(&vars, width, Attention { heads, causal: false, precision })?,
                FeedForward::load(&vars, width, config.decoder_ffn_dim, precision)?,
            ))
        });
        let embeddings = vars.get((config.vocab_size, width), "embed_tokens.weight")?;
        Ok(Self {
            logits: Linear::new(&embeddings, None, precision)?,
            // Whisper was trained in half precision, so this loses nothing.
            embeddings: embeddings.to_dtype(DType::F16)?,
            positions: vars.get((config.max_target_positions, width), "embed_positions.weight")?,
            layers: layers.collect::<Result<_>>()?,
            norm: norm(vars, "layer_norm", width)?,
        })
    }

    /// Prepares to write down a window, given the encoder's output for it.
    pub fn remember(&self, audio: &Tensor) -> Result<Memory> {
        let mut memory = Memory { audio: Vec::new(), text: Vec::new(), tokens: 0 };
        for (own, cross, _) in &self.layers {
            let [keys, values] = split(&cross.key_value.forward(audio)?)?;
            memory.audio.push(cross.attention.cache(&keys, &values)?);
            memory.text.push(own.attention.empty_cache(audio)?);
        }
        Ok(memory)
    }

    /// Gives each window its next tokens, and returns the logits of the token after those.
    /// The windows must all be at the same position, and be given the same number.
    pub fn forward(&self, tokens: &[u32], memories: &mut [&mut Memory]) -> Result<Vec<Vec<f32>>> {
        let (batch, count) = (memories.len(), tokens.len() / memories.len());
        let ids = Tensor::new(tokens, self.embeddings.device())?;
        let embedded = self.embeddings.embedding(&ids)?.to_dtype(self.positions.dtype())?;
        let positions = self.positions.narrow(0, memories[0].tokens, count)?;
        let mut x = embedded.reshape((batch, count, ()))?.broadcast_add(&positions)?;
        for (index, (own, cross, feed_forward)) in self.layers.iter().enumerate() {
            x = own.extend(&x, memories.iter_mut().map(|memory| &mut memory.text[index]))?;
            x = cross.forward(&x, memories.iter().map(|memory| &memory.audio[index]))?;
            x = feed_forward.forward(&x)?;
        }
        memories.iter_mut().for_each(|memory| memory.tokens += count);
        let logits = self.logits.forward(&self.norm.forward(&x.get_on_dim(1, count - 1)?)?)?;
        Ok(logits.to_dtype(DType::F32)?.to_device(&Device::Cpu)?.to_vec2()?)
    }
}

// Each block below normalises its `[batch, tokens, width]` input and adds its result to it.

struct SelfAttention {
    norm: LayerNorm,
    query_key_value: Linear,
    attention: Attention,
    output: Linear,
}

impl SelfAttention {
    fn load(layer: &VarBuilder, width: usize, attention: Attention) -> Result<Self> {
        let joined = |names| projections(&layer.pp("self_attn"), names, width, attention.precision);
        Ok(Self {
            norm: norm(layer, "self_attn_layer_norm", width)?,
            query_key_value: joined(&["q_proj", "k_proj", "v_proj"])?,
            attention,
            output: joined(&["out_proj"])?,
        })
    }

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let [queries, keys, values] = self.project(x)?;
        Ok(self.output.forward_add(&self.attention.forward(&queries, &keys, &values)?, x)?)
    }

    /// Continues the sequences whose earlier tokens are in `caches`.
    fn extend<'a>(
        &self,
        x: &Tensor,
        caches: impl Iterator<Item = &'a mut KvCache>,
    ) -> Result<Tensor> {
        let [queries, keys, values] = self.project(x)?;
        let mut extended = Vec::new();
        for (index, cache) in caches.enumerate() {
            cache.append(&keys.get(index)?, &values.get(index)?)?;
            extended.push(&*cache);
        }
        Ok(self.output.forward_add(&self.attention.forward_cached(&queries, &extended)?, x)?)
    }

    fn project(&self, x: &Tensor) -> Result<[Tensor; 3]> {
        split(&self.query_key_value.forward(&self.norm.forward(x)?)?)
    }
}

struct CrossAttention {
    norm: LayerNorm,
    query: Linear,
    key_value: Linear,
    attention: Attention,
    output: Linear,
}

impl CrossAttention {
    fn load(layer: &VarBuilder, width: usize, attention: Attention) -> Result<Self> {
        let joined =
            |names| projections(&layer.pp("encoder_attn"), names, width, attention.precision);
        Ok(Self {
            norm: norm(layer, "encoder_attn_layer_norm", width)?,
            query: joined(&["q_proj"])?,
            key_value: joined(&["k_proj", "v_proj"])?,
            attention,
            output: joined(&["out_proj"])?,
        })
    }

    fn forward<'a>(&self, x: &Tensor, audio: impl Iterator<Item = &'a KvCache>) -> Result<Tensor> {
        let queries = self.query.forward(&self.norm.forward(x)?)?;
        let heard = self.attention.forward_cached(&queries, &audio.collect::<Vec<_>>())?;
        Ok(self.output.forward_add(&heard, x)?)
    }
}

struct FeedForward {
    norm: LayerNorm,
    up: Linear,
    down: Linear,
}

impl FeedForward {
    fn load(layer: &VarBuilder, width: usize, hidden: usize, precision: Precision) -> Result<Self> {
        Ok(Self {
            norm: norm(layer, "final_layer_norm", width)?,
            up: Linear::load(&layer.pp("fc1"), width, hidden, precision)?,
            down: Linear::load(&layer.pp("fc2"), hidden, width, precision)?,
        })
    }

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let hidden = self.up.forward_then(&self.norm.forward(x)?, Activation::Gelu)?;
        Ok(self.down.forward_add(&hidden, x)?)
    }
}

fn norm(vars: &VarBuilder, name: &str, width: usize) -> Result<LayerNorm> {
    Ok(LayerNorm::load(&vars.pp(name), width, 1e-5)?)
}

/// Joins square projections of the same input into one layer. Keys have no bias.
fn projections(
    vars: &VarBuilder,
    names: &[&str],
    width: usize,
    precision: Precision,
) -> Result<Linear> {
    let (mut weights, mut biases) = (Vec::new(), Vec::new());
    for &name in names {
        let vars = vars.pp(name);
        weights.push(vars.get((width, width), "weight")?);
        biases.push(match name {
            "k_proj" => Tensor::zeros(width, vars.dtype(), vars.device())?,
            _ => vars.get(width, "bias")?,
        });
    }
    Ok(Linear::new(&Tensor::cat(&weights, 0)?, Some(&Tensor::cat(&biases, 0)?), precision)?)
}

/// The outputs of joined [`projections`], apart again.
fn split<const N: usize>(joined: &Tensor) -> Result<[Tensor; N]> {
    Ok(joined.chunk(N, D::Minus1)?.try_into().expect("N parts of equal width"))
}

/// Every `stride`th frame beside the frames before and after it: `[frames / stride, 3 × width]`.
fn neighbours(frames: &Tensor, stride: usize) -> Result<Tensor> {
    let padded = frames.pad_with_zeros(0, 1, 1)?;
    let centres = (0..frames.dim(0)? as u32).step_by(stride);
    let rows = Tensor::from_iter(centres.flat_map(|row| row..row + 3), frames.device())?;
    Ok(padded.index_select(&rows, 0)?.reshape(((), 3 * frames.dim(1)?))?)
}
