//! Normalisation by the root mean square.

use candle_core::{D, Module, Result, Tensor, bail};
use rten_simd::SimdOp;
use rten_vecmath::SumSquare;

use crate::rows::{is_native, map_rows};
use crate::simd::dispatch;

/// Normalises and scales each stretch of the last dimension that is as long as `weight`: the whole
/// of it, or one attention head.
pub struct RmsNorm {
    pub weight: Tensor,
    pub epsilon: f32,
}

impl Module for RmsNorm {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let size = self.weight.dims1()?;
        if !input.dim(D::Minus1)?.is_multiple_of(size) {
            bail!("a norm of size {size} was given shape {:?}", input.shape());
        }
        if !is_native(input) {
            let stretches = input.contiguous()?.reshape(((), size))?;
            let output = candle_nn::ops::rms_norm(&stretches, &self.weight, self.epsilon)?;
            return output.reshape(input.shape());
        }
        let weight: Vec<f32> = self.weight.to_vec1()?;
        map_rows(input, |_, row, output| {
            dispatch!(|isa| {
                for (values, output) in row.chunks(size).zip(output.chunks_mut(size)) {
                    let mean = SumSquare::new(values).eval(isa) / size as f32;
                    let scale = (mean + self.epsilon).sqrt().recip();
                    for ((y, x), weight) in output.iter_mut().zip(values).zip(&weight) {
                        *y = x * scale * weight;
                    }
                }
            });
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{assert_close, on_every_instruction_set, random};

    #[test]
    fn odd_shapes_match_candle() {
        on_every_instruction_set(|| {
            for (rows, heads, size) in [(1, 1, 5), (3, 2, 64), (70, 3, 131)] {
                let (weight, input) = (random(&[size], 1), random(&[rows, heads, size], 2));
                let expected = candle_nn::ops::rms_norm_slow(&input, &weight, 0.01)?;
                let actual = RmsNorm { weight, epsilon: 0.01 }.forward(&input.flatten_from(1)?)?;
                assert_close(&actual, &expected.flatten_from(1)?, 1e-5);
            }
            Ok(())
        });
    }
}
