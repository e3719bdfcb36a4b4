//! The linear layer.

use std::ops::Range;

use candle_core::{D, Device, Module, Result, Tensor, bail};
use candle_nn::VarBuilder;
use ndarray::{ArrayView2, s};

use crate::matmul::{OUTPUT_STEP, Packed, PackedInt8, TILE_ROWS};
use crate::rows::{fill_in_parts, is_native, with_rows};
use crate::simd::dispatch;
use crate::{Activation, Precision};

/// `input · weightᵀ + bias`, over the input's last dimension.
pub struct Linear {
    weights: Weights,
    inputs: usize,
    outputs: usize,
}

/// Work done on a layer's output while it is still in the cache, in this order.
#[derive(Clone, Copy, Default)]
pub struct Fused<'a> {
    pub activation: Option<Activation>,
    /// Added last. It has the output's shape.
    pub residual: Option<&'a Tensor>,
}

enum Weights {
    Native(Native),
    Candle(candle_nn::Linear),
}

struct Native {
    matrix: Packed,
    bias: Option<Vec<f32>>,
}

/// The most rows in one task: few enough to stay in the second-level cache.
const TASK_ROWS: usize = 16 * TILE_ROWS;

impl Linear {
    /// `weight` is `[outputs, inputs]`. On a processor it is packed, and the tensor is not kept.
    pub fn new(weight: &Tensor, bias: Option<&Tensor>, precision: Precision) -> Result<Self> {
        let (outputs, inputs) = weight.dims2()?;
        check_per_output("bias", bias, outputs)?;
        let weights = if is_native(weight) {
            let matrix = with_rows(weight, |weight| Packed::new(weight, precision))?;
            let bias = bias.map(Tensor::to_vec1).transpose()?;
            Weights::Native(Native { matrix, bias })
        } else {
            Weights::Candle(candle_nn::Linear::new(weight.contiguous()?, bias.cloned()))
        };
        Ok(Self { weights, inputs, outputs })
    }

    /// Like [`Self::new`], for a weight whose rows `band` gives on demand. In int8 on a processor,
    /// the whole of it is never held unpacked.
    pub fn from_bands(
        outputs: usize,
        band: impl Fn(Range<usize>) -> Result<Tensor> + Sync,
        bias: Option<&Tensor>,
        precision: Precision,
    ) -> Result<Self> {
        let first = band(0..1)?;
        if precision != Precision::Int8 || !is_native(&first) {
            return Self::new(&band(0..outputs)?, bias, precision);
        }
        check_per_output("bias", bias, outputs)?;
        let inputs = first.dim(1)?;
        let matrix = Packed::Int8(PackedInt8::from_bands((outputs, inputs), band)?);
        let bias = bias.map(Tensor::to_vec1).transpose()?;
        Ok(Self { weights: Weights::Native(Native { matrix, bias }), inputs, outputs })
    }

    /// Loads the tensors `weight` and `bias`.
    pub fn load(
        vars: &VarBuilder,
        inputs: usize,
        outputs: usize,
        precision: Precision,
    ) -> Result<Self> {
        let bias = vars.get(outputs, "bias")?;
        Self::new(&vars.get((outputs, inputs), "weight")?, Some(&bias), precision)
    }

    pub fn forward_fused(&self, input: &Tensor, fused: Fused) -> Result<Tensor> {
        self.forward_scaled(input, fused, None)
    }

    /// Also multiplies every row by `scale`, which is `[outputs]`, before the residual is added.
    pub fn forward_scaled(
        &self,
        input: &Tensor,
        fused: Fused,
        scale: Option<&Tensor>,
    ) -> Result<Tensor> {
        if input.dim(D::Minus1)? != self.inputs {
            bail!("a layer with {} inputs was given shape {:?}", self.inputs, input.shape());
        }
        let shape = [&input.dims()[..input.rank() - 1], &[self.outputs]].concat();
        if let Some(residual) = fused.residual.filter(|residual| residual.dims() != shape) {
            bail!("a residual of shape {:?} cannot be added to {shape:?}", residual.shape());
        }
        check_per_output("scale", scale, self.outputs)?;
        match &self.weights {
            Weights::Native(native) => {
                let scale = scale.map(Tensor::to_vec1).transpose()?;
                let run = |residual: Option<ArrayView2<f32>>| {
                    with_rows(input, |input| {
                        native.forward(
                            input,
                            self.outputs,
                            fused.activation,
                            scale.as_deref(),
                            residual,
                        )
                    })
                };
                let output = match fused.residual {
                    Some(residual) => with_rows(residual, |residual| run(Some(residual)))??,
                    None => run(None)?,
                };
                Tensor::from_vec(output, shape, &Device::Cpu)
            }
            Weights::Candle(layer) => {
                let output =
                    layer.forward(&input.contiguous()?)?.apply(&fused.activation.as_ref())?;
                let output = scale.map_or(Ok(output.clone()), |s| output.broadcast_mul(s))?;
                fused.residual.map_or(Ok(output.clone()), |residual| output + residual)
            }
        }
    }

    /// `activation(self.forward(input))`.
    pub fn forward_then(&self, input: &Tensor, activation: Activation) -> Result<Tensor> {
        self.forward_fused(input, Fused { activation: Some(activation), residual: None })
    }

    /// `self.forward(input) + residual`.
    pub fn forward_add(&self, input: &Tensor, residual: &Tensor) -> Result<Tensor> {
        self.forward_fused(input, Fused { activation: None, residual: Some(residual) })
    }
}

impl Module for Linear {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        self.forward_fused(input, Fused::default())
    }
}

impl Native {
    fn forward(
        &self,
        input: ArrayView2<f32>,
        outputs: usize,
        activation: Option<Activation>,
        scale: Option<&[f32]>,
        residual: Option<ArrayView2<f32>>,
    ) -> Vec<f32> {
        let part_shape = task_shape(input.nrows(), outputs);
        fill_in_parts([1, input.nrows(), outputs], part_shape, |[_, row, column], mut part| {
            let rows = input.slice(s![row..row + part.nrows(), ..]);
            self.matrix.multiply(rows, column, part.view_mut());
            for (r, values) in part.outer_iter_mut().enumerate() {
                let values = values.into_slice().expect("rows are contiguous");
                if let Some(bias) = &self.bias {
                    add(values, &bias[column..]);
                }
                if let Some(activation) = activation {
                    activation.apply(values);
                }
                if let Some(scale) = scale {
                    values.iter_mut().zip(&scale[column..]).for_each(|(value, by)| *value *= by);
                }
                if let Some(residual) = &residual {
                    let residual = residual.row(row + r).to_slice().expect("rows are contiguous");
                    add(values, &residual[column..]);
                }
            }
        })
    }
}

fn check_per_output(what: &str, vector: Option<&Tensor>, outputs: usize) -> Result<()> {
    match vector.filter(|vector| vector.dims() != [outputs]) {
        Some(vector) => {
            bail!("a {what} of shape {:?} does not fit {outputs} outputs", vector.shape())
        }
        None => Ok(()),
    }
}

fn add(values: &mut [f32], others: &[f32]) {
    dispatch!(|_isa| values.iter_mut().zip(others).for_each(|(value, other)| *value += other));
}

/// The rows and outputs in one task. Outputs are cut only when there are too few rows to keep every
/// thread busy, because each cut reads and rounds the input again.
fn task_shape(rows: usize, outputs: usize) -> (usize, usize) {
    let bands = rows.div_ceil(TASK_ROWS);
    let tasks_per_thread = if bands == 1 { 2 } else { 4 };
    let cuts = (tasks_per_thread * rayon::current_num_threads()).div_ceil(bands);
    let height = rows.div_ceil(bands).next_multiple_of(TILE_ROWS);
    (height, outputs.div_ceil(cuts).next_multiple_of(OUTPUT_STEP))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{TOLERANCES, assert_close, exact, on_every_instruction_set, random};

    /// Runs one layer both ways, the second on candle's operations in double precision.
    fn check(weight: &Tensor, input: &Tensor, activation: Option<Activation>) -> Result<()> {
        let outputs = weight.dim(0)?;
        let (bias, scale) = (random(&[outputs], 3), random(&[outputs], 5));
        let residual = random(&[&input.dims()[..input.rank() - 1], &[outputs]].concat(), 4);
        let expected = Linear::new(&exact(weight), Some(&exact(&bias)), Precision::F32)?
            .forward_scaled(
                &exact(input),
                Fused { activation, residual: Some(&exact(&residual)) },
                Some(&exact(&scale)),
            )?;
        for (precision, tolerance) in TOLERANCES {
            let fused = Fused { activation, residual: Some(&residual) };
            let actual = Linear::new(weight, Some(&bias), precision)?.forward_scaled(
                input,
                fused,
                Some(&scale),
            )?;
            assert_close(&actual, &expected, tolerance);
            let band = |rows: Range<usize>| weight.narrow(0, rows.start, rows.len());
            let banded = Linear::from_bands(outputs, band, Some(&bias), precision)?;
            assert_close(&banded.forward_scaled(input, fused, Some(&scale))?, &actual, 0.0);
        }
        Ok(())
    }

    #[test]
    fn odd_shapes_match_candle() {
        on_every_instruction_set(|| {
            for rows in (1..=7).chain([101, 200]) {
                for (inputs, outputs) in [(1, 50), (63, 33), (64, 17), (130, 97), (601, 40)] {
                    let weight = random(&[outputs, inputs], 1);
                    check(&weight, &random(&[rows, inputs], 2), Some(Activation::Gelu))?;
                }
            }
            check(&random(&[1, 70], 1), &random(&[50, 70], 2), None)
        });
    }

    #[test]
    fn views_of_other_tensors_are_read_correctly() {
        on_every_instruction_set(|| {
            let (weight, whole) = (random(&[20, 19], 1).t()?, random(&[2, 20, 50], 2));
            check(&weight, &whole.narrow(2, 7, 20)?, None)?;
            check(&weight, &whole.narrow(2, 7, 20)?.narrow(1, 3, 5)?, None)?;
            check(&weight, &whole.transpose(1, 2)?, None)?;
            check(&weight, &random(&[1, 20], 5).broadcast_as((9, 20))?, None)
        });
    }

    /// A row against itself, or its opposite, makes the largest sums that there can be.
    #[test]
    fn int8_sums_never_overflow() {
        on_every_instruction_set(|| {
            for filled in 1..=64 {
                let row: Vec<f32> = (0..64).map(|k| f32::from(k < filled)).collect();
                let row = Tensor::from_vec(row, (1, 64), &Device::Cpu)?;
                let rows = Tensor::cat(&[&row, &row.neg()?], 0)?;
                let actual = Linear::new(&rows, None, Precision::Int8)?.forward(&rows)?;
                assert_close(&actual, &rows.matmul(&rows.t()?)?, 0.04);
            }
            Ok(())
        });
    }

    #[test]
    fn int8_keeps_zeros_and_passes_on_nans() {
        on_every_instruction_set(|| {
            let layer = Linear::new(&random(&[1, 2], 1), None, Precision::Int8)?;
            let input = Tensor::new(&[[0.0, 0.0], [1.0, f32::NAN]], &Device::Cpu)?;
            let output = layer.forward(&input)?.to_vec2::<f32>()?;
            assert!(output[0][0] == 0.0 && output[1][0].is_nan(), "{output:?}");
            Ok(())
        });
    }

    #[test]
    fn mismatched_shapes_are_errors() {
        let layer = Linear::new(&random(&[4, 3], 1), None, Precision::F32).unwrap();
        assert!(layer.forward(&random(&[2, 4], 2)).is_err());
        assert!(layer.forward_add(&random(&[2, 3], 2), &random(&[1, 4], 3)).is_err());
    }
}
