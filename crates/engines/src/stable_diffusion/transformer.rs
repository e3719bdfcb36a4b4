//! The UNet's transformer block, where each pixel attends to the others and to the prompt.

use candle_core::{Module, Tensor};
use candle_nn::VarBuilder;
use covey_kernels::{Activation, Attention, GroupNorm, LayerNorm, Linear};

use crate::Result;
use crate::diffusion::PRECISION;
use crate::diffusion::resnet::pointwise;

pub struct Transformer {
    norm: GroupNorm,
    project_in: Linear,
    to_pixels: AttentionLayer,
    to_text: AttentionLayer,
    feed_forward: FeedForward,
    project_out: Linear,
}

pub struct Shape {
    pub width: usize,
    pub heads: usize,
    pub text_width: usize,
    pub norm_groups: usize,
    /// Whether the projections were saved as linear layers, or else as 1×1 convolutions.
    pub linear_projection: bool,
}

struct AttentionLayer {
    norm: LayerNorm,
    query: Linear,
    key: Linear,
    value: Linear,
    attention: Attention,
    out: Linear,
}

/// A gated GELU.
struct FeedForward {
    norm: LayerNorm,
    value: Linear,
    gate: Linear,
    out: Linear,
}

/// diffusers fixes these, whatever the config's `norm_eps`.
const GROUP_NORM_EPSILON: f64 = 1e-6;
const LAYER_NORM_EPSILON: f32 = 1e-5;

impl Transformer {
    pub fn load(vars: &VarBuilder, shape: &Shape) -> Result<Self> {
        let &Shape { width, heads, .. } = shape;
        let projection = |name| match shape.linear_projection {
            true => Ok(Linear::load(&vars.pp(name), width, width, PRECISION)?),
            false => pointwise(&vars.pp(name), width, width),
        };
        let block = vars.pp("transformer_blocks.0");
        let norm = |name| LayerNorm::load(&block.pp(name), width, LAYER_NORM_EPSILON);
        let attention = |name, norm, source_width| {
            AttentionLayer::load(&block.pp(name), norm, heads, (source_width, width))
        };
        Ok(Self {
            norm: GroupNorm::load(&vars.pp("norm"), shape.norm_groups, width, GROUP_NORM_EPSILON)?,
            project_in: projection("proj_in")?,
            to_pixels: attention("attn1", norm("norm1")?, width)?,
            to_text: attention("attn2", norm("norm2")?, shape.text_width)?,
            feed_forward: FeedForward::load(&block.pp("ff.net"), norm("norm3")?, width)?,
            project_out: projection("proj_out")?,
        })
    }

    /// `picture` is `[height, width, channels]` and `text` is `[1, tokens, text width]`.
    pub fn forward(&self, picture: &Tensor, text: &Tensor) -> Result<Tensor> {
        let x = picture.apply(&self.norm)?.apply(&self.project_in)?.flatten_to(1)?.unsqueeze(0)?;
        let x = self.to_pixels.forward(&x, None)?;
        let x = self.to_text.forward(&x, Some(text))?;
        let x = self.feed_forward.forward(&x)?;
        Ok(self.project_out.forward_add(&x.reshape(picture.shape())?, picture)?)
    }
}

impl AttentionLayer {
    fn load(
        vars: &VarBuilder,
        norm: LayerNorm,
        heads: usize,
        (source_width, width): (usize, usize),
    ) -> Result<Self> {
        let unbiased = |name, inputs| {
            Linear::new(&vars.pp(name).get((width, inputs), "weight")?, None, PRECISION)
        };
        Ok(Self {
            norm,
            query: unbiased("to_q", width)?,
            key: unbiased("to_k", source_width)?,
            value: unbiased("to_v", source_width)?,
            attention: Attention { heads, causal: false, precision: PRECISION },
            out: Linear::load(&vars.pp("to_out.0"), width, width, PRECISION)?,
        })
    }

    /// Without a `source`, `x` attends to itself.
    fn forward(&self, x: &Tensor, source: Option<&Tensor>) -> Result<Tensor> {
        let normed = self.norm.forward(x)?;
        let source = source.unwrap_or(&normed);
        let (keys, values) = (self.key.forward(source)?, self.value.forward(source)?);
        let attended = self.attention.forward(&self.query.forward(&normed)?, &keys, &values)?;
        Ok(self.out.forward_add(&attended, x)?)
    }
}

impl FeedForward {
    fn load(vars: &VarBuilder, norm: LayerNorm, width: usize) -> Result<Self> {
        let inner = 4 * width;
        let weights = vars.get((2 * inner, width), "0.proj.weight")?.chunk(2, 0)?;
        let biases = vars.get(2 * inner, "0.proj.bias")?.chunk(2, 0)?;
        let half = |i: usize| Linear::new(&weights[i], Some(&biases[i]), PRECISION);
        let out = Linear::load(&vars.pp("2"), inner, width, PRECISION)?;
        Ok(Self { norm, value: half(0)?, gate: half(1)?, out })
    }

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let normed = self.norm.forward(x)?;
        let gate = self.gate.forward_then(&normed, Activation::Gelu)?;
        Ok(self.out.forward_add(&(self.value.forward(&normed)? * gate)?, x)?)
    }
}
