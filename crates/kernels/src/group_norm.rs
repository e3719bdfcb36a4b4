//! Group normalisation of one picture, which is `[height, width, channels]`.

use candle_core::{D, DType, Device, Module, Result, Tensor, bail};
use candle_nn::VarBuilder;
use ndarray::{ArrayView2, Axis};
use rayon::prelude::*;

use crate::rows::{is_native, with_rows};
use crate::simd::dispatch;

/// Normalises each group of channels over the whole picture, then scales and shifts each channel.
///
/// Followed by SiLU and a convolution, it is quicker as [`crate::ConvFused::norm`].
pub struct GroupNorm {
    weight: Tensor,
    bias: Tensor,
    groups: usize,
    epsilon: f64,
}

/// What the norm comes to for one picture: `x * scale + offset`, channel by channel.
pub struct Affine {
    pub scale: Vec<f32>,
    pub offset: Vec<f32>,
}

const TASK_PIXELS: usize = 256;

impl GroupNorm {
    /// Loads the tensors `weight` and `bias`.
    pub fn load(vars: &VarBuilder, groups: usize, channels: usize, epsilon: f64) -> Result<Self> {
        if channels == 0 || !channels.is_multiple_of(groups) {
            bail!("{channels} channels cannot be shared among {groups} groups");
        }
        let (weight, bias) = (vars.get(channels, "weight")?, vars.get(channels, "bias")?);
        Ok(Self { weight, bias, groups, epsilon })
    }

    pub(crate) fn affine(&self, input: &Tensor) -> Result<Affine> {
        let (mut scale, mut offset) = (self.weight.to_vec1::<f32>()?, self.bias.to_vec1::<f32>()?);
        if input.dim(D::Minus1)? != scale.len() {
            bail!("a norm of {} channels was given shape {:?}", scale.len(), input.shape());
        }
        let (sums, squares) = with_rows(input, moments)?;
        let (size, count) = (scale.len() / self.groups, (input.elem_count() / self.groups) as f64);
        for group in (0..scale.len()).step_by(size).map(|first| first..first + size) {
            let mean = sums[group.clone()].iter().sum::<f64>() / count;
            let variance = squares[group.clone()].iter().sum::<f64>() / count - mean * mean;
            for channel in group {
                scale[channel] /= (variance.abs() + self.epsilon).sqrt() as f32;
                offset[channel] -= mean as f32 * scale[channel];
            }
        }
        Ok(Affine { scale, offset })
    }

    /// Sums over a whole picture overflow half precision, so this works in at least `f32`.
    fn in_candle(&self, input: &Tensor) -> Result<Tensor> {
        let wide = if input.dtype() == DType::F64 { DType::F64 } else { DType::F32 };
        let grouped = input.reshape(((), self.groups, self.weight.elem_count() / self.groups))?;
        let mean = |values: &Tensor| values.mean_keepdim(2)?.mean_keepdim(0);
        let grouped = grouped.to_dtype(wide)?;
        let centred = grouped.broadcast_sub(&mean(&grouped)?)?;
        let normed = centred.broadcast_div(&(mean(&centred.sqr()?)? + self.epsilon)?.sqrt()?)?;
        let normed = normed.to_dtype(input.dtype())?.reshape(input.shape())?;
        normed.broadcast_mul(&self.weight)?.broadcast_add(&self.bias)
    }
}

impl Module for GroupNorm {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        if !is_native(input) {
            return self.in_candle(input);
        }
        let Affine { scale, offset } = self.affine(input)?;
        let mut values: Vec<f32> = input.flatten_all()?.to_vec1()?;
        values.par_chunks_mut(scale.len()).with_min_len(TASK_PIXELS).for_each(|pixel| {
            for ((x, scale), offset) in pixel.iter_mut().zip(&scale).zip(&offset) {
                *x = *x * scale + offset;
            }
        });
        Tensor::from_vec(values, input.shape(), &Device::Cpu)
    }
}

/// Each channel's sum and sum of squares. They are in `f64`, because the variance is their small
/// difference, and are added in a fixed order, so that the number of threads changes nothing.
fn moments(pixels: ArrayView2<f32>) -> (Vec<f64>, Vec<f64>) {
    let zeros = || (vec![0.0; pixels.ncols()], vec![0.0; pixels.ncols()]);
    let bands: Vec<_> = pixels.axis_chunks_iter(Axis(0), TASK_PIXELS).collect();
    let parts = bands.into_par_iter().map(|band| {
        let (mut sums, mut squares) = zeros();
        dispatch!(|_isa| {
            for pixel in band.outer_iter() {
                let pixel = pixel.to_slice().expect("channels are contiguous");
                for ((sum, square), &x) in sums.iter_mut().zip(&mut squares).zip(pixel) {
                    *sum += f64::from(x);
                    *square += f64::from(x) * f64::from(x);
                }
            }
        });
        (sums, squares)
    });
    let (mut sums, mut squares) = zeros();
    for (part_sums, part_squares) in parts.collect::<Vec<_>>() {
        for channel in 0..pixels.ncols() {
            sums[channel] += part_sums[channel];
            squares[channel] += part_squares[channel];
        }
    }
    (sums, squares)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{assert_close, exact, on_every_instruction_set, random};

    #[test]
    fn odd_shapes_match_candle_even_far_from_zero() {
        on_every_instruction_set(|| {
            for (height, width, groups, channels) in [(1, 1, 1, 5), (3, 7, 4, 4), (19, 31, 7, 70)] {
                let (weight, bias) = (random(&[channels], 1), random(&[channels], 2));
                let input = (random(&[height, width, channels], 3) + 100.0)?;
                let plain = candle_nn::GroupNorm::new(
                    exact(&weight),
                    exact(&bias),
                    channels,
                    groups,
                    0.01,
                )?;
                let expected = plain.forward(&exact(&input).permute((2, 0, 1))?.unsqueeze(0)?)?;
                let expected = expected.squeeze(0)?.permute((1, 2, 0))?;
                for cast in [Tensor::clone, exact] {
                    let (weight, bias) = (cast(&weight), cast(&bias));
                    let norm = GroupNorm { weight, bias, groups, epsilon: 0.01 };
                    assert_close(&norm.forward(&cast(&input))?, &expected, 2e-5);
                }
            }
            Ok(())
        });
    }
}
