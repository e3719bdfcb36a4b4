//! From a prompt, and any number of pictures to refer to, to pixels.

use candle_core::Tensor;
use covey_kernels::Precision;

use super::files::Files;
use super::latents::{Latents, TOKEN_SIDE, TOKEN_VALUES};
use super::prompt::{self, PromptEncoder};
use super::transformer::{Position, Transformer};
use crate::diffusion::fetch;
use crate::diffusion::noise::Noise;
use crate::language::Decoder;
use crate::{OnProgress, Result};

pub struct Pipeline {
    pub prompts: PromptEncoder,
    pub latents: Latents,
    transformer: Transformer,
}

/// What all the pictures of one job share.
pub struct Plan {
    /// The share of noise before each step, and then 0.
    pub sigmas: Vec<f64>,
    /// Of the text, then of the picture that is made, then of those referred to.
    pub positions: Vec<Position>,
    text: Tensor,
    references: Vec<Tensor>,
    rows: usize,
    columns: usize,
}

/// How far apart pictures are along the first axis of a position.
const PICTURE_SPACING: usize = 10;

impl Pipeline {
    pub fn load(files: Files, precision: Precision) -> Result<Self> {
        let decoder = Decoder::new(files.text_encoder, precision)?;
        let prompts = PromptEncoder::new(files.tokenizer, decoder)?;
        let latents = Latents::load(files.autoencoder)?;
        let transformer = Transformer::load(&files.transformer, prompts.width(), precision)?;
        Ok(Self { prompts, latents, transformer })
    }

    pub fn denoise(
        &self,
        plan: &Plan,
        step: usize,
        latent: &Tensor,
        progress: OnProgress,
    ) -> Result<Tensor> {
        let pictures = [latent].into_iter().chain(&plan.references).map(|p| p.flatten_to(1));
        let pictures = Tensor::cat(&pictures.collect::<Result<Vec<_>, _>>()?, 0)?.unsqueeze(0)?;
        let (sigma, next) = (plan.sigmas[step], plan.sigmas[step + 1]);
        let pictures = self.latents.send(&pictures)?;
        let velocity =
            self.transformer.forward(&plan.text, &pictures, &plan.positions, sigma, progress)?;
        let velocity = fetch(&velocity.narrow(1, 0, plan.rows * plan.columns)?)?;
        Ok((latent + (velocity.reshape(latent.shape())? * (next - sigma))?)?)
    }
}

impl Plan {
    /// `references` are latents of any sizes.
    pub fn new(
        text: Tensor,
        references: Vec<Tensor>,
        (width, height): (u32, u32),
        steps: u32,
    ) -> Self {
        let (rows, columns) = ((height / TOKEN_SIDE) as usize, (width / TOKEN_SIDE) as usize);
        let sizes = references.iter().map(|latent| (latent.dims()[0], latent.dims()[1]));
        let mut positions: Vec<_> = (0..prompt::LENGTH).map(|word| [0, 0, 0, word]).collect();
        for (index, (rows, columns)) in [(rows, columns)].into_iter().chain(sizes).enumerate() {
            let place = |token| [index * PICTURE_SPACING, token / columns, token % columns, 0];
            positions.extend((0..rows * columns).map(place));
        }
        Self { sigmas: sigmas(steps, rows * columns), positions, text, references, rows, columns }
    }

    /// The latent before the first step.
    pub fn start(&self, seed: u64) -> Result<Tensor> {
        Ok(Noise::new(seed).draw((self.rows, self.columns, TOKEN_VALUES))?)
    }
}

/// Even steps, shifted towards noise by a published fit: further for larger pictures and fewer steps.
pub fn sigmas(steps: u32, tokens: usize) -> Vec<f64> {
    let (count, tokens) = (f64::from(steps), tokens as f64);
    let at_10_steps = 8.738_095_24e-5 * tokens + 1.898_333_33;
    let at_200_steps = 1.6927e-4 * tokens + 0.456_666_66;
    let slope = if tokens > 4300.0 { 0.0 } else { (at_200_steps - at_10_steps) / 190.0 };
    let shift = (at_200_steps + slope * (count - 200.0)).exp();
    let even = (0..=steps).map(|step| 1.0 - f64::from(step) / count);
    even.map(|sigma| shift * sigma / (1.0 + (shift - 1.0) * sigma)).collect()
}
