//! 3×3 convolution of one picture, which is `[height, width, channels]`.
//!
//! With channels last, a 1×1 convolution is a [`crate::Linear`] and a picture is already a
//! sequence of tokens for attention.

mod filters;
mod stages;
mod tiles;
mod winograd;

use candle_core::{DType, Device, Module, Result, Tensor, bail};
use candle_nn::VarBuilder;
use ndarray::{Array3, ArrayView2, ArrayView3};

use crate::GroupNorm;
use crate::rows::{is_native, with_rows};
use filters::Filters;
use tiles::Pass;

/// Pads with zeros, so that the output is the size of the input. On a processor the weights are
/// kept in half precision, and all arithmetic is in `f32`.
pub struct Conv3x3 {
    weights: Weights,
    bias: Tensor,
    inputs: usize,
}

/// Work done as a convolution reads its input and writes its output, in this order.
#[derive(Clone, Copy, Default)]
pub struct ConvFused<'a> {
    /// Applied to the input, and followed by SiLU.
    pub norm: Option<&'a GroupNorm>,
    /// Repeats each input pixel two by two, then crops to this height and width.
    pub enlarge_to: Option<(usize, usize)>,
    /// Added to every output pixel, so it is `[outputs]`.
    pub shift: Option<&'a Tensor>,
    /// Added last. It has the output's shape.
    pub residual: Option<&'a Tensor>,
}

enum Weights {
    Native(Filters),
    Candle(Tensor),
}

/// candle unfolds a convolution's input to nine times its size, so it is given this many values at
/// a time.
const BAND_VALUES: usize = if cfg!(test) { 1024 } else { 16 << 20 };

impl Conv3x3 {
    /// Loads the tensors `weight`, which is `[outputs, inputs, 3, 3]`, and `bias`.
    pub fn load(vars: &VarBuilder, inputs: usize, outputs: usize) -> Result<Self> {
        if inputs == 0 || outputs == 0 {
            bail!("a convolution from {inputs} to {outputs} channels does nothing");
        }
        let (shape, bias) = ((outputs, inputs, 3, 3), vars.get(outputs, "bias")?);
        let weights = if is_native(&bias) {
            let weight = vars.to_dtype(DType::F16).get(shape, "weight")?;
            Weights::Native(Filters::new(&weight.flatten_all()?.to_vec1()?, inputs))
        } else {
            Weights::Candle(vars.get(shape, "weight")?)
        };
        Ok(Self { weights, bias, inputs })
    }

    pub fn forward_fused(&self, input: &Tensor, fused: ConvFused) -> Result<Tensor> {
        let (height, width, inputs) = input.dims3()?;
        let size = fused.enlarge_to.unwrap_or((height, width));
        let shape = [size.0, size.1, self.bias.elem_count()];
        if inputs != self.inputs || size.0 > 2 * height || size.1 > 2 * width {
            bail!("{} channels of size {size:?} cannot come from {:?}", self.inputs, input.shape());
        }
        if let Some(residual) = fused.residual.filter(|residual| residual.dims() != shape) {
            bail!("a residual of shape {:?} cannot be added to {shape:?}", residual.shape());
        }
        let bias = fused.shift.map_or(Ok(self.bias.clone()), |shift| &self.bias + shift)?;
        match &self.weights {
            Weights::Native(filters) => native(filters, &bias, input, size, fused),
            Weights::Candle(weight) => in_candle(weight, &bias, input, fused),
        }
    }

    /// A stride of two: only every other row and column of the output, from the `first` on.
    ///
    /// It is computed in full and thinned, which takes fewer products than a plain strided one.
    pub fn forward_halved(&self, input: &Tensor, first: usize) -> Result<Tensor> {
        let mut output = self.forward(input)?;
        for axis in 0..2 {
            let kept =
                Tensor::arange_step(first as u32, input.dim(axis)? as u32, 2, input.device());
            output = output.index_select(&kept?, axis)?;
        }
        Ok(output)
    }
}

impl Module for Conv3x3 {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        self.forward_fused(input, ConvFused::default())
    }
}

fn native(
    filters: &Filters,
    bias: &Tensor,
    input: &Tensor,
    size: (usize, usize),
    fused: ConvFused,
) -> Result<Tensor> {
    let norm = fused.norm.map(|norm| norm.affine(input)).transpose()?;
    let (bias, doubled) = (bias.to_vec1()?, fused.enlarge_to.is_some());
    let mut output = Array3::zeros((size.0, size.1, filters.outputs));
    #[cfg(target_os = "linux")]
    prefer_huge_pages(output.as_slice_mut().expect("a new array is contiguous"));
    let mut run = |residual: Option<ArrayView3<f32>>| {
        with_picture(input, |input| {
            let (input, residual) = (input.view(), residual.as_ref().map(|rows| rows.view()));
            Pass { filters, input, norm: norm.as_ref(), doubled, size, bias: &bias, residual }
                .run(output.view_mut());
        })
    };
    match fused.residual {
        Some(residual) => with_picture(residual, |residual| run(Some(residual)))??,
        None => run(None)?,
    }
    let shape = output.dim();
    Tensor::from_vec(output.into_raw_vec_and_offset().0, shape, &Device::Cpu)
}

/// Touching a large picture's fresh memory one small page at a time takes a third as long as
/// convolving it.
#[cfg(target_os = "linux")]
fn prefer_huge_pages(values: &mut [f32]) {
    const HUGE_PAGE: usize = 2 << 20;
    let skipped = values.as_ptr().align_offset(HUGE_PAGE);
    if let Some(aligned) = values.get_mut(skipped..) {
        let bytes = size_of_val(aligned) / HUGE_PAGE * HUGE_PAGE;
        // SAFETY: the range lies within `values`, and this advice never changes what memory holds.
        unsafe { libc::madvise(aligned.as_mut_ptr().cast(), bytes, libc::MADV_HUGEPAGE) };
    }
}

fn with_picture<T>(tensor: &Tensor, read: impl FnOnce(ArrayView3<f32>) -> T) -> Result<T> {
    let shape = tensor.dims3()?;
    with_rows(&tensor.contiguous()?, |rows: ArrayView2<f32>| {
        read(rows.into_shape_with_order(shape).expect("made contiguous above"))
    })
}

fn in_candle(weight: &Tensor, bias: &Tensor, input: &Tensor, fused: ConvFused) -> Result<Tensor> {
    let input = fused.norm.map_or(Ok(input.clone()), |norm| norm.forward(input)?.silu())?;
    let mut planes = input.permute((2, 0, 1))?.unsqueeze(0)?.contiguous()?;
    if let Some((height, width)) = fused.enlarge_to {
        planes = planes.upsample_nearest2d(2 * input.dim(0)?, 2 * input.dim(1)?)?;
        planes = planes.narrow(2, 0, height)?.narrow(3, 0, width)?;
    }
    let (_, channels, height, width) = planes.dims4()?;
    let padded = planes.pad_with_zeros(2, 1, 1)?.pad_with_zeros(3, 1, 1)?;
    let rows = (BAND_VALUES / (width * channels)).max(1);
    let bands = (0..height).step_by(rows).map(|top| {
        let band = padded.narrow(2, top, rows.min(height - top) + 2)?.contiguous()?;
        band.conv2d(weight, 0, 1, 1, 1)?.squeeze(0)?.permute((1, 2, 0))?.broadcast_add(bias)
    });
    let output = Tensor::cat(&bands.collect::<Result<Vec<_>>>()?, 0)?;
    fused.residual.map_or(Ok(output.clone()), |residual| output + residual)
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;
    use crate::testing::{assert_close, on_every_instruction_set, random};

    /// Height, width, inputs and outputs. They reach both tile sizes and every kind of remainder.
    const SHAPES: [[usize; 4]; 6] = [
        [1, 1, 4, 3],
        [2, 9, 6, 17],
        [8, 8, 130, 70],
        [13, 7, 64, 32],
        [23, 35, 66, 5],
        [61, 66, 2, 33],
    ];

    fn vars(shape: &[usize], dtype: DType) -> VarBuilder<'static> {
        let weight = random(shape, 1).to_dtype(DType::F16).unwrap();
        let tensors = [("weight".into(), weight), ("bias".into(), random(&shape[..1], 2))];
        VarBuilder::from_tensors(HashMap::from(tensors), dtype, &Device::Cpu)
    }

    /// Runs `check` on each shape's layer and input, on the kernel and on candle's operations.
    fn for_each_case(check: impl Fn(&Conv3x3, &Tensor, &VarBuilder) -> Result<()> + Sync) {
        on_every_instruction_set(|| {
            for [height, width, inputs, outputs] in SHAPES {
                for dtype in [DType::F32, DType::F64] {
                    let vars = vars(&[outputs, inputs, 3, 3], dtype);
                    let input = random(&[height, width, inputs], 3).to_dtype(dtype)?;
                    check(&Conv3x3::load(&vars, inputs, outputs)?, &input, &vars)?;
                }
            }
            Ok(())
        });
    }

    fn plain(input: &Tensor, vars: &VarBuilder, padding: usize, stride: usize) -> Result<Tensor> {
        let planes = input.permute((2, 0, 1))?.unsqueeze(0)?.contiguous()?;
        let output = planes.conv2d(&vars.get_unchecked("weight")?, padding, stride, 1, 1)?;
        output.squeeze(0)?.permute((1, 2, 0))?.broadcast_add(&vars.get_unchecked("bias")?)
    }

    #[test]
    fn odd_shapes_match_candle() {
        for_each_case(|conv, input, vars| {
            assert_close(&conv.forward(input)?, &plain(input, vars, 1, 1)?, 2e-5);
            Ok(())
        });
    }

    #[test]
    fn halving_matches_a_stride_of_two_with_either_padding() {
        for_each_case(|conv, input, vars| {
            assert_close(&conv.forward_halved(input, 0)?, &plain(input, vars, 1, 2)?, 2e-5);
            if input.dim(0)? > 1 {
                let padded = input.pad_with_zeros(0, 0, 1)?.pad_with_zeros(1, 0, 1)?;
                assert_close(&conv.forward_halved(input, 1)?, &plain(&padded, vars, 0, 2)?, 2e-5);
            }
            Ok(())
        });
    }

    #[test]
    fn enlarging_matches_nearest_neighbours_at_even_and_odd_sizes() {
        for_each_case(|conv, input, vars| {
            let (height, width, _) = input.dims3()?;
            for size in [(2 * height, 2 * width), (2 * height, 2 * width - 1)] {
                let planes =
                    input.permute((2, 0, 1))?.unsqueeze(0)?.interpolate2d(size.0, size.1)?;
                let expected = plain(&planes.squeeze(0)?.permute((1, 2, 0))?, vars, 1, 1)?;
                let fused = ConvFused { enlarge_to: Some(size), ..Default::default() };
                assert_close(&conv.forward_fused(input, fused)?, &expected, 2e-5);
            }
            Ok(())
        });
    }

    #[test]
    fn fused_work_matches_separate_steps() {
        for_each_case(|conv, input, weights| {
            let (inputs, dtype) = (input.dim(2)?, input.dtype());
            let norm = GroupNorm::load(&vars(&[inputs], dtype), 2, inputs, 1e-5)?;
            let bare = plain(&norm.forward(input)?.silu()?, weights, 1, 1)?;
            let shift = random(&bare.dims()[2..], 4).to_dtype(dtype)?;
            let residual = random(bare.dims(), 5).to_dtype(dtype)?;
            let fused = ConvFused {
                norm: Some(&norm),
                shift: Some(&shift),
                residual: Some(&residual),
                enlarge_to: None,
            };
            let expected = (bare.broadcast_add(&shift)? + &residual)?;
            assert_close(&conv.forward_fused(input, fused)?, &expected, 2e-5);
            Ok(())
        });
    }

    #[test]
    fn mismatched_shapes_are_errors() {
        let conv = Conv3x3::load(&vars(&[3, 4, 3, 3], DType::F32), 4, 3).unwrap();
        let input = random(&[5, 5, 4], 1);
        assert!(conv.forward(&random(&[5, 5, 3], 1)).is_err());
        for fused in [
            ConvFused { residual: Some(&input), ..Default::default() },
            ConvFused { enlarge_to: Some((11, 10)), ..Default::default() },
        ] {
            assert!(conv.forward_fused(&input, fused).is_err());
        }
    }
}
