//! Between pixels and the small latent picture that is denoised: diffusers' `AutoencoderKL`.
//!
//! Both are `[height, width, channels]`, and pixels run from -1 to 1.

use candle_core::{Module, Tensor};
use candle_nn::VarBuilder;
use covey_kernels::{Attention, Conv3x3, ConvFused, GroupNorm, Linear};
use serde::Deserialize;

use super::PRECISION;
use super::resnet::{NormedConv, Norms, Resnet, pointwise};
use crate::{OnProgress, Result};

pub struct Autoencoder {
    encoder: Vec<Block>,
    decoder: Vec<Block>,
    config: Config,
}

/// The latents that a picture could be: a normal distribution for each value.
pub struct Encoded {
    pub mean: Tensor,
    pub deviation: Tensor,
}

#[derive(Deserialize)]
pub struct Config {
    pub block_out_channels: Vec<usize>,
    /// Set where the decoder is narrower than the encoder.
    #[serde(skip)]
    pub decoder_block_out_channels: Option<Vec<usize>>,
    pub layers_per_block: usize,
    pub latent_channels: usize,
    pub norm_num_groups: usize,
    /// Brings latents to about unit variance. The first folders predate this setting.
    #[serde(default = "original_scaling_factor")]
    pub scaling_factor: f64,
}

enum Block {
    Pointwise(Linear),
    Conv(Conv3x3),
    Resnet(Box<Resnet>),
    Attention(Box<PixelAttention>),
    Halve(Conv3x3),
    Double(Conv3x3),
    Output(NormedConv),
}

struct PixelAttention {
    norm: GroupNorm,
    query: Linear,
    key: Linear,
    value: Linear,
    out: Linear,
}

pub const COLOURS: usize = 3;

impl Autoencoder {
    pub fn new(config: Config, vars: &VarBuilder) -> Result<Self> {
        Ok(Self { encoder: config.encoder(vars)?, decoder: config.decoder(vars)?, config })
    }

    /// How many pixels one side of a latent value covers.
    pub fn reduction(&self) -> usize {
        1 << (self.config.block_out_channels.len() - 1)
    }

    pub fn encode(&self, pixels: Tensor, progress: OnProgress) -> Result<Encoded> {
        let halves = run(&self.encoder, pixels, progress)?.chunk(2, 2)?;
        let deviation = (halves[1].clamp(-30.0_f32, 20.0_f32)? * 0.5)?.exp()?;
        let scale = self.config.scaling_factor;
        Ok(Encoded { mean: (&halves[0] * scale)?, deviation: (deviation * scale)? })
    }

    pub fn decode(&self, latent: &Tensor, progress: OnProgress) -> Result<Tensor> {
        run(&self.decoder, (latent / self.config.scaling_factor)?, progress)
    }
}

fn run(blocks: &[Block], mut x: Tensor, progress: OnProgress) -> Result<Tensor> {
    for (i, block) in blocks.iter().enumerate() {
        progress(i as f32 / blocks.len() as f32)?;
        x = match block {
            Block::Pointwise(linear) => linear.forward(&x)?,
            Block::Conv(conv) => conv.forward(&x)?,
            Block::Resnet(resnet) => resnet.forward(x, None)?,
            Block::Attention(attention) => attention.forward(&x)?,
            // It pads only the bottom and the right, which centres it on the odd pixels.
            Block::Halve(conv) => conv.forward_halved(&x, 1)?,
            Block::Double(conv) => {
                let enlarge_to = Some((2 * x.dim(0)?, 2 * x.dim(1)?));
                conv.forward_fused(&x, ConvFused { enlarge_to, ..Default::default() })?
            }
            Block::Output(conv) => conv.forward(&x)?,
        };
    }
    Ok(x)
}

impl Config {
    fn encoder(&self, root: &VarBuilder) -> Result<Vec<Block>> {
        let (vars, widths) = (root.pp("encoder"), &self.block_out_channels);
        let mut width = widths[0];
        let mut blocks = vec![Block::Conv(Conv3x3::load(&vars.pp("conv_in"), COLOURS, width)?)];
        for (level, &level_width) in widths.iter().enumerate() {
            let vars = vars.pp("down_blocks").pp(level);
            for i in 0..self.layers_per_block {
                blocks.push(self.resnet(&vars, i, (width, level_width))?);
                width = level_width;
            }
            if level + 1 < widths.len() {
                blocks.push(Block::Halve(Conv3x3::load(
                    &vars.pp("downsamplers.0.conv"),
                    width,
                    width,
                )?));
            }
        }
        blocks.extend(self.middle(&vars, width)?);
        let moments = 2 * self.latent_channels;
        blocks.push(Block::Output(NormedConv::load_output(&vars, (width, moments), self.norms())?));
        blocks.push(Block::Pointwise(pointwise(&root.pp("quant_conv"), moments, moments)?));
        Ok(blocks)
    }

    fn decoder(&self, root: &VarBuilder) -> Result<Vec<Block>> {
        let vars = root.pp("decoder");
        let widths = self.decoder_block_out_channels.as_ref().unwrap_or(&self.block_out_channels);
        let (latent, mut width) = (self.latent_channels, widths[widths.len() - 1]);
        let mut blocks = vec![
            Block::Pointwise(pointwise(&root.pp("post_quant_conv"), latent, latent)?),
            Block::Conv(Conv3x3::load(&vars.pp("conv_in"), latent, width)?),
        ];
        blocks.extend(self.middle(&vars, width)?);
        for (index, &level_width) in widths.iter().rev().enumerate() {
            let vars = vars.pp("up_blocks").pp(index);
            for i in 0..=self.layers_per_block {
                blocks.push(self.resnet(&vars, i, (width, level_width))?);
                width = level_width;
            }
            if index + 1 < widths.len() {
                blocks.push(Block::Double(Conv3x3::load(
                    &vars.pp("upsamplers.0.conv"),
                    width,
                    width,
                )?));
            }
        }
        blocks.push(Block::Output(NormedConv::load_output(&vars, (width, COLOURS), self.norms())?));
        Ok(blocks)
    }

    fn middle(&self, vars: &VarBuilder, width: usize) -> Result<[Block; 3]> {
        let vars = vars.pp("mid_block");
        let attention = PixelAttention::load(&vars.pp("attentions.0"), width, self.norms())?;
        let resnet = |index| self.resnet(&vars, index, (width, width));
        Ok([resnet(0)?, Block::Attention(Box::new(attention)), resnet(1)?])
    }

    fn resnet(&self, vars: &VarBuilder, index: usize, channels: (usize, usize)) -> Result<Block> {
        let resnet = Resnet::load(&vars.pp("resnets").pp(index), channels, self.norms(), None)?;
        Ok(Block::Resnet(Box::new(resnet)))
    }

    fn norms(&self) -> Norms {
        Norms { groups: self.norm_num_groups, epsilon: 1e-6 }
    }
}

impl PixelAttention {
    fn load(vars: &VarBuilder, width: usize, norms: Norms) -> Result<Self> {
        let names = match vars.contains_tensor("query.weight") {
            true => ["query", "key", "value", "proj_attn"],
            false => ["to_q", "to_k", "to_v", "to_out.0"],
        };
        let [query, key, value, out] =
            names.map(|name| Linear::load(&vars.pp(name), width, width, PRECISION));
        let norm = GroupNorm::load(&vars.pp("group_norm"), norms.groups, width, norms.epsilon)?;
        Ok(Self { norm, query: query?, key: key?, value: value?, out: out? })
    }

    fn forward(&self, picture: &Tensor) -> Result<Tensor> {
        let x = self.norm.forward(picture)?.flatten_to(1)?.unsqueeze(0)?;
        let attention = Attention { heads: 1, causal: false, precision: PRECISION };
        let attended = attention.forward(
            &x.apply(&self.query)?,
            &x.apply(&self.key)?,
            &x.apply(&self.value)?,
        )?;
        Ok(self.out.forward_add(&attended.reshape(picture.shape())?, picture)?)
    }
}

fn original_scaling_factor() -> f64 {
    0.18215
}
