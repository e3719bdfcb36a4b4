//! Layer normalisation.

use candle_core::{D, Device, Module, Result, Tensor, bail};
use candle_nn::VarBuilder;
use rten_simd::{Isa, SimdOp};
use rten_vecmath::{Sum, SumSquareSub};

use crate::rows::{fill_in_parts, is_native, with_rows};
use crate::simd::dispatch;

/// Normalises over the last dimension, then scales and shifts.
pub struct LayerNorm {
    weight: Tensor,
    bias: Tensor,
    epsilon: f32,
}

/// Fewer rows than this are not worth handing to another thread.
const TASK_ROWS: usize = 32;

impl LayerNorm {
    /// Loads the tensors `weight` and `bias`.
    pub fn load(vars: &VarBuilder, size: usize, epsilon: f32) -> Result<Self> {
        Ok(Self { weight: vars.get(size, "weight")?, bias: vars.get(size, "bias")?, epsilon })
    }
}

impl Module for LayerNorm {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        if !is_native(input) {
            let input = input.contiguous()?;
            return candle_nn::ops::layer_norm(&input, &self.weight, &self.bias, self.epsilon);
        }
        let (weight, bias) = (self.weight.to_vec1()?, self.bias.to_vec1()?);
        if input.dim(D::Minus1)? != weight.len() {
            bail!("a norm of size {} was given shape {:?}", weight.len(), input.shape());
        }
        let output = with_rows(input, |rows| {
            let (len, size) = rows.dim();
            fill_in_parts([1, len, size], (TASK_ROWS, size), |[_, first, _], mut part| {
                for (r, place) in part.outer_iter_mut().enumerate() {
                    let row = rows.row(first + r).to_slice().expect("rows are contiguous");
                    let place = place.into_slice().expect("rows are contiguous");
                    dispatch!(|isa| normalise(isa, row, &weight, &bias, self.epsilon, place));
                }
            })
        })?;
        Tensor::from_vec(output, input.shape(), &Device::Cpu)
    }
}

#[inline(always)]
fn normalise<I: Isa>(
    isa: I,
    row: &[f32],
    weight: &[f32],
    bias: &[f32],
    epsilon: f32,
    output: &mut [f32],
) {
    let mean = Sum::new(row).eval(isa) / row.len() as f32;
    let variance = SumSquareSub::new(row, mean).eval(isa) / row.len() as f32;
    let scale = (variance + epsilon).sqrt().recip();
    for (((y, x), weight), bias) in output.iter_mut().zip(row).zip(weight).zip(bias) {
        *y = (x - mean) * scale * weight + bias;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{assert_close, on_every_instruction_set, random};

    #[test]
    fn odd_shapes_match_candle() {
        on_every_instruction_set(|| {
            for (rows, size) in [(1, 5), (3, 64), (70, 131)] {
                let (weight, bias) = (random(&[size], 1), random(&[size], 2));
                let input = (random(&[2, rows, size], 3) + 3.0)?;
                let expected = candle_nn::ops::layer_norm_slow(&input, &weight, &bias, 0.01)?;
                let actual = LayerNorm { weight, bias, epsilon: 0.01 }.forward(&input)?;
                assert_close(&actual, &expected, 1e-5);
            }
            Ok(())
        });
    }
}
