//! Layer normalisation.

use candle_core::{D, Module, Result, Tensor, bail};
use candle_nn::VarBuilder;
use rten_simd::{Isa, SimdOp};
use rten_vecmath::{Sum, SumSquareSub};

use crate::rows::{is_native, map_rows};
use crate::simd::dispatch;

/// Normalises over the last dimension, then scales and shifts.
pub struct LayerNorm {
    weight: Tensor,
    bias: Tensor,
    epsilon: f32,
}

impl LayerNorm {
    pub fn new(weight: Tensor, bias: Tensor, epsilon: f32) -> Self {
        Self { weight, bias, epsilon }
    }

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
        map_rows(input, |_, row, place| {
            dispatch!(|isa| normalise(isa, row, &weight, &bias, self.epsilon, place));
        })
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
