//! The transformer that predicts how a noisy latent moves towards a picture.
//!
//! Tokens are `[1, tokens, width]`. Text and pictures pass through weights of their own in the
//! double blocks and through the same weights in the single blocks, and attend to each other in both.

use candle_core::{Module, Tensor};
use covey_kernels::{
    Activation, Attention, Fused, LayerNorm, Linear, Pairing, Precision, RmsNorm, Rotary,
};

use super::latents::TOKEN_VALUES;
use super::names::{self, Layout, StreamParts};
use crate::diffusion::time_waves;
use crate::weights::{Matrix, Weights};
use crate::{OnProgress, Result};

pub struct Transformer {
    picture_in: Linear,
    text_in: Linear,
    time_in: Linear,
    time_out: Linear,
    /// All blocks of a kind share one modulation.
    text_modulation: Linear,
    picture_modulation: Linear,
    single_modulation: Linear,
    /// Text, then pictures.
    double_blocks: Vec<[Stream; 2]>,
    single_blocks: Vec<Stream>,
    last_shift: Linear,
    last_scale: Linear,
    picture_out: Linear,
    attention: Attention,
}

/// A token's place: which picture, its row, its column, and which word.
pub type Position = [usize; 4];

struct Stream {
    query: Linear,
    key: Linear,
    value: Linear,
    query_norm: RmsNorm,
    key_norm: RmsNorm,
    out: Linear,
    gate: Linear,
    up: Linear,
    down: Linear,
}

/// How the noise level shapes what a layer reads, and how much of its output is kept.
struct Modulation {
    norm: LayerNorm,
    gate: Tensor,
}

pub const HEAD_SIZE: usize = 128;
pub const ROTARY_BASE: u32 = 2000;
pub const EPSILON: f64 = 1e-6;
const TIME_WAVES: usize = 256;
const TIMESTEPS: f64 = 1000.0;

impl Transformer {
    /// `precision` is for the blocks' linear layers, which are the ones that published files round.
    pub fn load(weights: &Weights, text_width: usize, precision: Precision) -> Result<Self> {
        let layout = Layout::new(weights)?;
        let (width, [doubles, singles]) = (layout.width, layout.depths());
        let exact = |name, outputs, inputs| {
            layout.matrix(name, outputs, inputs)?.linear(None, Precision::F32)
        };
        let stream = |parts: Result<StreamParts>| Stream::load(weights, parts?, precision);
        let double = |index| {
            let side = |side| stream(layout.double(index, side));
            Ok([side(&names::TEXT)?, side(&names::PICTURE)?])
        };
        let [last_shift, last_scale] = layout.last_modulation()?;
        Ok(Self {
            picture_in: exact(names::PICTURE_IN, width, TOKEN_VALUES)?,
            text_in: exact(names::TEXT_IN, width, text_width)?,
            time_in: exact(names::TIME_IN, width, TIME_WAVES)?,
            time_out: exact(names::TIME_OUT, width, width)?,
            text_modulation: exact(names::TEXT_MODULATION, 6 * width, width)?,
            picture_modulation: exact(names::PICTURE_MODULATION, 6 * width, width)?,
            single_modulation: exact(names::SINGLE_MODULATION, 3 * width, width)?,
            double_blocks: (0..doubles).map(double).collect::<Result<_>>()?,
            single_blocks: (0..singles).map(|i| stream(layout.single(i))).collect::<Result<_>>()?,
            last_shift: last_shift.linear(None, Precision::F32)?,
            last_scale: last_scale.linear(None, Precision::F32)?,
            picture_out: exact(names::PICTURE_OUT, TOKEN_VALUES, width)?,
            attention: Attention {
                heads: width / HEAD_SIZE,
                causal: false,
                precision: Precision::F32,
            },
        })
    }

    /// Gives a velocity for each token of `pictures`. `positions` has the text's, then theirs.
    pub fn forward(
        &self,
        text: &Tensor,
        pictures: &Tensor,
        positions: &[Position],
        sigma: f64,
        progress: OnProgress,
    ) -> Result<Tensor> {
        let time = self
            .time_in
            .forward_then(&time_waves(sigma * TIMESTEPS, TIME_WAVES, text)?, Activation::Silu)?;
        let time = self.time_out.forward_then(&time, Activation::Silu)?;
        let rotary = rotary(positions, text)?;
        let blocks = (self.double_blocks.len() + self.single_blocks.len()) as f32;

        let modulations = [
            Modulation::all(&time.apply(&self.text_modulation)?, 2)?,
            Modulation::all(&time.apply(&self.picture_modulation)?, 2)?,
        ];
        let mut sides = [text.apply(&self.text_in)?, pictures.apply(&self.picture_in)?];
        for (index, block) in self.double_blocks.iter().enumerate() {
            progress(index as f32 / blocks)?;
            sides = self.double_block(block, &sides, &modulations, &rotary)?;
        }

        let modulation = &Modulation::all(&time.apply(&self.single_modulation)?, 1)?[0];
        let mut x = Tensor::cat(&sides, 1)?;
        drop(sides);
        for (index, block) in self.single_blocks.iter().enumerate() {
            progress((self.double_blocks.len() + index) as f32 / blocks)?;
            let normed = modulation.norm.forward(&x)?;
            let attended = self.attend(block.project(&normed)?, &rotary)?;
            x = modulation.add(&block.out, &attended, &x)?;
            x = modulation.add(&block.down, &block.expand(&normed)?, &x)?;
        }

        let norm = modulated_norm(&time.apply(&self.last_shift)?, &time.apply(&self.last_scale)?)?;
        Ok(x.narrow(1, text.dim(1)?, pictures.dim(1)?)?.apply(&norm)?.apply(&self.picture_out)?)
    }

    fn double_block(
        &self,
        block: &[Stream; 2],
        sides: &[Tensor; 2],
        modulations: &[Vec<Modulation>; 2],
        rotary: &Rotary,
    ) -> Result<[Tensor; 2]> {
        let project =
            |side: usize| block[side].project(&modulations[side][0].norm.forward(&sides[side])?);
        let (text, pictures) = (project(0)?, project(1)?);
        let joined = |part: usize| Tensor::cat(&[&text[part], &pictures[part]], 1);
        let attended = self.attend([joined(0)?, joined(1)?, joined(2)?], rotary)?;
        drop((text, pictures));

        let finish = |side: usize, first| {
            let (stream, x, modulations) = (&block[side], &sides[side], &modulations[side]);
            let x = modulations[0].add(&stream.out, &attended.narrow(1, first, x.dim(1)?)?, x)?;
            let inner = stream.expand(&modulations[1].norm.forward(&x)?)?;
            modulations[1].add(&stream.down, &inner, &x)
        };
        Ok([finish(0, 0)?, finish(1, sides[0].dim(1)?)?])
    }

    fn attend(&self, [queries, keys, values]: [Tensor; 3], rotary: &Rotary) -> Result<Tensor> {
        Ok(self.attention.forward(&queries.apply(rotary)?, &keys.apply(rotary)?, &values)?)
    }
}

impl Stream {
    fn load(weights: &Weights, parts: StreamParts, precision: Precision) -> Result<Self> {
        let linear = |matrix: Matrix| matrix.linear(None, precision);
        let [query, key, value] = parts.attention.map(linear);
        let [query_norm, key_norm] = parts.norms.map(|name| {
            let weight = weights.vector(&name, HEAD_SIZE);
            weight.map(|weight| RmsNorm { weight, epsilon: EPSILON as f32 })
        });
        Ok(Self {
            query: query?,
            key: key?,
            value: value?,
            query_norm: query_norm?,
            key_norm: key_norm?,
            out: linear(parts.out)?,
            gate: linear(parts.gate)?,
            up: linear(parts.up)?,
            down: linear(parts.down)?,
        })
    }

    /// Queries, keys and values.
    fn project(&self, x: &Tensor) -> Result<[Tensor; 3]> {
        Ok([
            x.apply(&self.query)?.apply(&self.query_norm)?,
            x.apply(&self.key)?.apply(&self.key_norm)?,
            x.apply(&self.value)?,
        ])
    }

    fn expand(&self, x: &Tensor) -> Result<Tensor> {
        Ok(Activation::Silu.gate(&x.apply(&self.gate)?, &x.apply(&self.up)?)?)
    }
}

impl Modulation {
    /// `values` is `[1, count × 3 × width]`: a shift, a scale and a gate for each.
    fn all(values: &Tensor, count: usize) -> Result<Vec<Self>> {
        let one = |[shift, scale, gate]: &[Tensor; 3]| {
            Ok(Self { norm: modulated_norm(shift, scale)?, gate: gate.flatten_all()? })
        };
        values.chunk(3 * count, 1)?.as_chunks().0.iter().map(one).collect()
    }

    /// `x + gate × layer(input)`.
    fn add(&self, layer: &Linear, input: &Tensor, x: &Tensor) -> Result<Tensor> {
        let fused = Fused { activation: None, residual: Some(x) };
        Ok(layer.forward_scaled(input, fused, Some(&self.gate))?)
    }
}

fn modulated_norm(shift: &Tensor, scale: &Tensor) -> Result<LayerNorm> {
    Ok(LayerNorm::new((scale.flatten_all()? + 1.0)?, shift.flatten_all()?, EPSILON as f32))
}

/// Each of a position's four numbers turns its own quarter of every head.
fn rotary(positions: &[Position], like: &Tensor) -> Result<Rotary> {
    let pairs = HEAD_SIZE / 2;
    let angles = |&at: &usize| Rotary::angles(at as f64, pairs / 4, ROTARY_BASE.into());
    let angles: Vec<_> = positions.as_flattened().iter().flat_map(angles).collect();
    Ok(Rotary::new(&angles, pairs, Pairing::Neighbours, like)?)
}
