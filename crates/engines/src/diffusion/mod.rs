//! What the picture models share. Pictures are `[height, width, channels]`, and are made one at a time.

pub mod autoencoder;
pub mod folder;
pub mod job;
pub mod noise;
pub mod resnet;

use candle_core::{DType, Device, Tensor};
use covey_kernels::{Precision, Rotary};

use crate::{Error, Result};

/// For the autoencoder and all of Stable Diffusion. Rounding to bytes would be quicker, but what it
/// does to their pictures can only be judged on real weights.
pub const PRECISION: Precision = Precision::F32;

/// Describes a timestep as `[1, count]` cosines and sines, with the type and device of `like`.
pub fn time_waves(timestep: f64, count: usize, like: &Tensor) -> Result<Tensor> {
    let angles = Rotary::angles(timestep, count / 2, 10_000.0);
    let waves = angles.clone().map(f64::cos).chain(angles.map(f64::sin));
    let waves = Tensor::from_iter(waves.map(|wave| wave as f32), like.device())?;
    Ok(waves.to_dtype(like.dtype())?.unsqueeze(0)?)
}

/// Brings a network's output back, and refuses one that would end as a black picture.
pub fn fetch(output: &Tensor) -> Result<Tensor> {
    let output = output.to_device(&Device::Cpu)?.to_dtype(DType::F32)?;
    if !output.sum_all()?.to_scalar::<f32>()?.is_finite() {
        return Err(Error::Model(
            "The model gave values that are not numbers (NaN), so there is no picture. Its files \
             may be damaged: remove the model and install it again."
                .to_owned(),
        ));
    }
    Ok(output)
}
