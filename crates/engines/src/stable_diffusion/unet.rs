//! The denoiser: a UNet over the latent picture, steered by the prompt and the timestep.

use candle_core::{Module, Tensor};
use candle_nn::VarBuilder;
use covey_kernels::{Activation, Conv3x3, ConvFused, Linear};
use serde::Deserialize;
use serde_json::{Value, json};

use super::transformer::{Shape, Transformer};
use crate::diffusion::folder::Folder;
use crate::diffusion::resnet::{NormedConv, Norms, Resnet};
use crate::diffusion::{PRECISION, time_waves};
use crate::{OnProgress, Result};

pub struct Unet {
    /// How many sines and cosines describe a timestep.
    time_waves: usize,
    time_in: Linear,
    time_out: Linear,
    conv_in: Conv3x3,
    blocks: Vec<Block>,
    conv_out: NormedConv,
}

enum Block {
    Resnet(Box<Resnet>),
    Transformer(Box<Transformer>),
    Halve(Conv3x3),
    /// Back to the size of the last picture that was kept.
    Double(Conv3x3),
    /// Keeps the picture for the way up.
    Keep,
    /// Appends the channels of the last picture that was kept.
    Join,
}

#[derive(Deserialize)]
struct Config {
    block_out_channels: Vec<usize>,
    down_block_types: Vec<Down>,
    up_block_types: Vec<Up>,
    layers_per_block: usize,
    /// Despite its name, this is the number of heads.
    attention_head_dim: PerLevel,
    cross_attention_dim: usize,
    norm_num_groups: usize,
    norm_eps: f64,
    #[serde(default)]
    use_linear_projection: bool,
}

#[derive(Deserialize, PartialEq)]
enum Down {
    CrossAttnDownBlock2D,
    DownBlock2D,
}

#[derive(Deserialize, PartialEq)]
enum Up {
    CrossAttnUpBlock2D,
    UpBlock2D,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum PerLevel {
    Same(usize),
    Each(Vec<usize>),
}

pub const LATENT_CHANNELS: usize = 4;

fn implemented() -> Value {
    json!({
        "in_channels": [LATENT_CHANNELS], "out_channels": [LATENT_CHANNELS],
        "act_fn": ["silu"], "attention_type": ["default"], "num_attention_heads": [null],
        "center_input_sample": [false], "conv_in_kernel": [3], "conv_out_kernel": [3],
        "downsample_padding": [1], "transformer_layers_per_block": [1],
        "mid_block_type": ["UNetMidBlock2DCrossAttn"], "mid_block_scale_factor": [1, 1.0],
        "dual_cross_attention": [false], "only_cross_attention": [false],
        "cross_attention_norm": [null], "encoder_hid_dim": [null],
        "addition_embed_type": [null], "class_embed_type": [null], "num_class_embeds": [null],
        "flip_sin_to_cos": [true], "freq_shift": [0], "time_embedding_type": ["positional"],
        "time_cond_proj_dim": [null], "time_embedding_act_fn": [null], "timestep_post_act": [null],
        "resnet_out_scale_factor": [1, 1.0], "resnet_skip_time_act": [false],
        "resnet_time_scale_shift": ["default"], "time_embedding_dim": [null],
    })
}

impl Unet {
    pub fn load(folder: &Folder) -> Result<Self> {
        let config: Config = folder.config("unet/config.json", &implemented())?;
        if !config.describes_every_level() {
            return Err(folder.unsupported("the lists in unet/config.json differ in length"));
        }
        let vars = folder.weights("unet/diffusion_pytorch_model")?;
        let (width, time_width) = (config.block_out_channels[0], config.time_width());
        let time = |name, inputs| Linear::load(&vars.pp(name), inputs, time_width, PRECISION);
        Ok(Self {
            time_waves: width,
            time_in: time("time_embedding.linear_1", width)?,
            time_out: time("time_embedding.linear_2", time_width)?,
            conv_in: Conv3x3::load(&vars.pp("conv_in"), LATENT_CHANNELS, width)?,
            blocks: config.blocks(&vars)?,
            conv_out: NormedConv::load_output(&vars, (width, LATENT_CHANNELS), config.norms())?,
        })
    }

    /// `latent` and the result are `[height, width, 4]`; `text` is `[1, tokens, text width]`.
    pub fn forward(
        &self,
        latent: &Tensor,
        timestep: f64,
        text: &Tensor,
        progress: OnProgress,
    ) -> Result<Tensor> {
        let time = self.embed(timestep, latent)?;
        let mut x = self.conv_in.forward(latent)?;
        let mut kept = Vec::new();
        for (i, block) in self.blocks.iter().enumerate() {
            progress(i as f32 / self.blocks.len() as f32)?;
            x = match block {
                Block::Resnet(resnet) => resnet.forward(x, Some(&time))?,
                Block::Transformer(transformer) => transformer.forward(&x, text)?,
                Block::Halve(conv) => conv.forward_halved(&x, 0)?,
                Block::Double(conv) => {
                    let size = kept.last().map(|kept: &Tensor| (kept.dims()[0], kept.dims()[1]));
                    conv.forward_fused(&x, ConvFused { enlarge_to: size, ..Default::default() })?
                }
                Block::Keep => kept.push_mut(x).clone(),
                Block::Join => Tensor::cat(&[x, kept.pop().expect("one Keep for each Join")], 2)?,
            };
        }
        self.conv_out.forward(&x)
    }

    /// Gives `[1, time width]`, already through the SiLU that every block would apply to it.
    fn embed(&self, timestep: f64, like: &Tensor) -> Result<Tensor> {
        let waves = time_waves(timestep, self.time_waves, like)?;
        let hidden = self.time_in.forward_then(&waves, Activation::Silu)?;
        Ok(self.time_out.forward_then(&hidden, Activation::Silu)?)
    }
}

impl Config {
    fn blocks(&self, vars: &VarBuilder) -> Result<Vec<Block>> {
        let widths = &self.block_out_channels;
        let deepest = widths.len() - 1;
        let mut blocks = vec![Block::Keep];
        let mut width = widths[0];
        let mut kept_widths = vec![width];

        for (level, kind) in self.down_block_types.iter().enumerate() {
            let vars = vars.pp("down_blocks").pp(level);
            for i in 0..self.layers_per_block {
                blocks.push(self.resnet(&vars, i, (width, widths[level]))?);
                width = widths[level];
                if *kind == Down::CrossAttnDownBlock2D {
                    blocks.push(self.transformer(&vars, i, level)?);
                }
                blocks.push(Block::Keep);
                kept_widths.push(width);
            }
            if level < deepest {
                let conv = Conv3x3::load(&vars.pp("downsamplers.0.conv"), width, width)?;
                blocks.extend([Block::Halve(conv), Block::Keep]);
                kept_widths.push(width);
            }
        }

        let middle = vars.pp("mid_block");
        blocks.push(self.resnet(&middle, 0, (width, width))?);
        blocks.push(self.transformer(&middle, 0, deepest)?);
        blocks.push(self.resnet(&middle, 1, (width, width))?);

        for (index, kind) in self.up_block_types.iter().enumerate() {
            let (vars, level) = (vars.pp("up_blocks").pp(index), deepest - index);
            let joined = kept_widths.split_off(kept_widths.len() - (self.layers_per_block + 1));
            for (i, joined_width) in joined.into_iter().rev().enumerate() {
                blocks.push(Block::Join);
                blocks.push(self.resnet(&vars, i, (width + joined_width, widths[level]))?);
                width = widths[level];
                if *kind == Up::CrossAttnUpBlock2D {
                    blocks.push(self.transformer(&vars, i, level)?);
                }
            }
            if level > 0 {
                blocks.push(Block::Double(Conv3x3::load(
                    &vars.pp("upsamplers.0.conv"),
                    width,
                    width,
                )?));
            }
        }
        Ok(blocks)
    }

    fn resnet(&self, vars: &VarBuilder, index: usize, channels: (usize, usize)) -> Result<Block> {
        let vars = vars.pp("resnets").pp(index);
        let resnet = Resnet::load(&vars, channels, self.norms(), Some(self.time_width()))?;
        Ok(Block::Resnet(Box::new(resnet)))
    }

    fn transformer(&self, vars: &VarBuilder, index: usize, level: usize) -> Result<Block> {
        let shape = Shape {
            width: self.block_out_channels[level],
            heads: match &self.attention_head_dim {
                PerLevel::Same(heads) => *heads,
                PerLevel::Each(heads) => heads[level],
            },
            text_width: self.cross_attention_dim,
            norm_groups: self.norm_num_groups,
            linear_projection: self.use_linear_projection,
        };
        Ok(Block::Transformer(Box::new(Transformer::load(
            &vars.pp("attentions").pp(index),
            &shape,
        )?)))
    }

    fn describes_every_level(&self) -> bool {
        let levels = self.block_out_channels.len();
        let heads = match &self.attention_head_dim {
            PerLevel::Same(_) => levels,
            PerLevel::Each(heads) => heads.len(),
        };
        levels > 0 && [self.down_block_types.len(), self.up_block_types.len(), heads] == [levels; 3]
    }

    fn time_width(&self) -> usize {
        4 * self.block_out_channels[0]
    }

    fn norms(&self) -> Norms {
        Norms { groups: self.norm_num_groups, epsilon: self.norm_eps }
    }
}
