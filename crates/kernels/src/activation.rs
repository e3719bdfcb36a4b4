//! Functions applied to each value.

use candle_core::{Device, Module, Result, Tensor};
use rayon::prelude::*;
use rten_simd::functional::simd_map;
use rten_simd::{Isa, SimdUnaryOp};
use rten_vecmath::{Gelu, Silu};

use crate::rows::{is_native, map_rows, with_rows};
use crate::simd::dispatch;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Activation {
    /// The exact form, with the error function.
    Gelu,
    Silu,
}

impl Module for Activation {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        if !is_native(input) {
            return match self {
                Self::Gelu => input.gelu_erf(),
                Self::Silu => input.silu(),
            };
        }
        let mut values = input.flatten_all()?.to_vec1()?;
        values.par_chunks_mut(16 * 1024).for_each(|values| self.apply(values));
        Tensor::from_vec(values, input.shape(), &Device::Cpu)
    }
}

impl Activation {
    /// `self.forward(gates) * values`, in one pass.
    pub fn gate(self, gates: &Tensor, values: &Tensor) -> Result<Tensor> {
        if !is_native(gates) || gates.shape() != values.shape() {
            return self.forward(gates)? * values;
        }
        with_rows(values, |values| {
            map_rows(gates, |r, gates, output| {
                output.copy_from_slice(gates);
                self.apply(output);
                let values = values.row(r).to_slice().expect("rows are contiguous");
                output.iter_mut().zip(values).for_each(|(gate, value)| *gate *= value);
            })
        })?
    }

    pub(crate) fn apply(self, values: &mut [f32]) {
        dispatch!(|isa| {
            simd_map(
                isa.f32(),
                values,
                #[inline(always)]
                |x| self.of_vector(isa, x),
            );
        });
    }

    #[inline(always)]
    pub(crate) fn of_vector<I: Isa>(self, isa: I, x: I::F32) -> I::F32 {
        match self {
            Self::Gelu => Gelu {}.eval(isa, x),
            Self::Silu => Silu {}.eval(isa, x),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{assert_close, exact, on_every_instruction_set, random};

    #[test]
    fn activations_match_candle() {
        on_every_instruction_set(|| {
            let input = (random(&[3, 37], 1) * 6.0)?;
            for activation in [Activation::Gelu, Activation::Silu] {
                let expected = activation.forward(&exact(&input))?;
                assert_close(&activation.forward(&input)?, &expected, 1e-6);
                let values = random(&[3, 37], 2);
                let gated = (expected * exact(&values))?;
                assert_close(&activation.gate(&input, &values)?, &gated, 1e-6);
            }
            Ok(())
        });
    }
}
