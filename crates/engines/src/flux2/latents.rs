//! Between pixels and the transformer's tokens: the autoencoder, then patches of two by two, then
//! the statistics that bring each value to unit variance.
//!
//! A latent is `[rows, columns, TOKEN_VALUES]`, in `f32` on the processor.

use candle_core::{DType, Device, Tensor};
use candle_nn::VarBuilder;

use crate::diffusion::autoencoder::{Autoencoder, Config};
use crate::diffusion::fetch;
use crate::{OnProgress, Result};

pub struct Latents {
    autoencoder: Autoencoder,
    mean: Tensor,
    deviation: Tensor,
    dtype: DType,
    device: Device,
}

/// The pixels along one side of a token.
pub const TOKEN_SIDE: u32 = 16;
pub const TOKEN_VALUES: usize = 4 * CHANNELS;
pub const GROUPS: usize = 32;
pub const LAYERS_PER_BLOCK: usize = 2;
pub const VARIANCE_EPSILON: f64 = 1e-4;
const CHANNELS: usize = 32;
const LEVELS: usize = 4;

impl Latents {
    pub fn load(vars: VarBuilder<'static>) -> Result<Self> {
        let vars = with_diffusers_names(vars);
        let widths = |blocks: &str| -> Result<Vec<_>> {
            let bias =
                |level| vars.get_unchecked(&format!("{blocks}.{level}.resnets.0.conv1.bias"));
            (0..LEVELS).map(|level| Ok(bias(level)?.elem_count())).collect()
        };
        let config = Config {
            block_out_channels: widths("encoder.down_blocks")?,
            decoder_block_out_channels: Some(
                widths("decoder.up_blocks")?.into_iter().rev().collect(),
            ),
            layers_per_block: LAYERS_PER_BLOCK,
            latent_channels: CHANNELS,
            norm_num_groups: GROUPS,
            scaling_factor: 1.0,
        };
        let statistic =
            |name| vars.to_dtype(DType::F32).get(TOKEN_VALUES, name)?.to_device(&Device::Cpu);
        Ok(Self {
            autoencoder: Autoencoder::new(config, &vars)?,
            mean: statistic("bn.running_mean")?,
            deviation: (statistic("bn.running_var")? + VARIANCE_EPSILON)?.sqrt()?,
            dtype: vars.dtype(),
            device: vars.device().clone(),
        })
    }

    pub fn encode(&self, pixels: &Tensor, progress: OnProgress) -> Result<Tensor> {
        let values = fetch(&self.autoencoder.encode(self.send(pixels)?, progress)?.mean)?;
        let (rows, columns) = (values.dim(0)? / 2, values.dim(1)? / 2);
        let patches = values.reshape((rows, 2, columns, 2, CHANNELS))?.permute((0, 2, 4, 1, 3))?;
        Ok(patches.flatten_from(2)?.broadcast_sub(&self.mean)?.broadcast_div(&self.deviation)?)
    }

    /// Gives `[height, width, 3]`, from -1 to 1.
    pub fn decode(&self, latent: &Tensor, progress: OnProgress) -> Result<Tensor> {
        let (rows, columns, _) = latent.dims3()?;
        let patches = latent.broadcast_mul(&self.deviation)?.broadcast_add(&self.mean)?;
        let values = patches.reshape((rows, columns, CHANNELS, 2, 2))?.permute((0, 3, 1, 4, 2))?;
        let values = self.send(&values.reshape((2 * rows, 2 * columns, CHANNELS))?)?;
        Ok(fetch(&self.autoencoder.decode(&values, progress)?)?.clamp(-1.0_f32, 1.0_f32)?)
    }

    pub fn send(&self, tensor: &Tensor) -> Result<Tensor> {
        Ok(tensor.to_dtype(self.dtype)?.to_device(&self.device)?)
    }
}

/// Pieces of diffusers' names, and the original ones, in the order in which they are replaced.
const ORIGINAL_NAMES: [(&str, &str); 18] = [
    ("mid_block.resnets.0", "mid.block_1"),
    ("mid_block.resnets.1", "mid.block_2"),
    ("mid_block.attentions.0", "mid.attn_1"),
    ("group_norm", "norm"),
    ("to_q", "q"),
    ("to_k", "k"),
    ("to_v", "v"),
    ("to_out.0", "proj_out"),
    ("down_blocks", "down"),
    ("downsamplers.0", "downsample"),
    ("up_blocks.0", "up.3"),
    ("up_blocks.1", "up.2"),
    ("up_blocks.2", "up.1"),
    ("up_blocks.3", "up.0"),
    ("upsamplers.0", "upsample"),
    ("resnets", "block"),
    ("conv_shortcut", "nin_shortcut"),
    ("conv_norm_out", "norm_out"),
];

/// Answers to diffusers' names, whichever the file has.
fn with_diffusers_names(vars: VarBuilder<'static>) -> VarBuilder<'static> {
    let file = vars.clone();
    vars.rename_f(move |name: &str| {
        let original =
            ORIGINAL_NAMES.iter().fold(name.to_owned(), |name, (new, old)| name.replace(new, old));
        // The two layers next to the latent are found both outside and inside the networks.
        let names = [format!("encoder.{original}"), format!("decoder.{original}"), original];
        names.into_iter().find(|name| file.contains_tensor(name)).unwrap_or_else(|| name.to_owned())
    })
}
