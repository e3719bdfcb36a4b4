//! Between candle's tensors and the plain memory that processor kernels work on.

use std::mem::MaybeUninit;

use candle_core::{CpuStorage, DType, Device, Result, Storage, Tensor, bail};
use ndarray::{Array3, ArrayView2, ArrayViewMut2, Axis, ShapeBuilder};
use rayon::prelude::*;

/// Whether this crate's own kernels handle `tensor`. Any other goes to candle's operations.
pub fn is_native(tensor: &Tensor) -> bool {
    tensor.device().is_cpu() && tensor.dtype() == DType::F32
}

/// Lends `read` a native tensor as a matrix: its last dimension by all the others. Rows are
/// contiguous, and a slice of the last dimension is not copied.
pub fn with_rows<T>(tensor: &Tensor, read: impl FnOnce(ArrayView2<f32>) -> T) -> Result<T> {
    if tensor.rank() == 0 || tensor.elem_count() == 0 {
        bail!("a tensor of shape {:?} has no rows", tensor.shape());
    }
    let Some(stride) = row_stride(tensor.dims(), tensor.stride()) else {
        return with_rows(&tensor.force_contiguous()?, read);
    };
    let (storage, layout) = tensor.storage_and_layout();
    let Storage::Cpu(CpuStorage::F32(values)) = &*storage else {
        bail!("expected f32 on the processor, not {:?} on {:?}", tensor.dtype(), tensor.device());
    };
    let columns = tensor.dims()[tensor.rank() - 1];
    let shape = (tensor.elem_count() / columns, columns).strides((stride, 1));
    let rows = ArrayView2::from_shape(shape, &values[layout.start_offset()..]);
    Ok(read(rows.map_err(candle_core::Error::wrap)?))
}

/// Makes `[matrices, rows, columns]` values in parallel. Each matrix is cut into parts of at most
/// `height` by `width`, and `fill` is given each part, zeroed, with the index of its corner.
pub fn fill_in_parts(
    shape: [usize; 3],
    (height, width): (usize, usize),
    fill: impl Fn([usize; 3], ArrayViewMut2<f32>) + Sync,
) -> Vec<f32> {
    // Zeroing it here would keep every other thread waiting.
    let mut output = Array3::<f32>::uninit(shape);
    let mut parts = Vec::new();
    for (index, mut matrix) in output.outer_iter_mut().enumerate() {
        for column in (0..shape[2]).step_by(width) {
            let mut strip;
            (strip, matrix) = matrix.split_at(Axis(1), width.min(shape[2] - column));
            for row in (0..shape[1]).step_by(height) {
                let part;
                (part, strip) = strip.split_at(Axis(0), height.min(shape[1] - row));
                parts.push(([index, row, column], part));
            }
        }
    }
    parts.into_par_iter().with_max_len(1).for_each(|(corner, mut part)| {
        part.fill(MaybeUninit::new(0.0));
        // SAFETY: the whole part has just been written.
        fill(corner, unsafe { part.assume_init() });
    });
    // SAFETY: the parts cover the output, and each has been written.
    unsafe { output.assume_init() }.into_raw_vec_and_offset().0
}

/// Makes a tensor of the same shape in parallel. `fill` is given each row's number, the row, and
/// the place for its output.
pub fn map_rows(input: &Tensor, fill: impl Fn(usize, &[f32], &mut [f32]) + Sync) -> Result<Tensor> {
    /// Fewer rows than this are not worth handing to another thread.
    const TASK_ROWS: usize = 32;

    let output = with_rows(input, |rows| {
        let (len, size) = rows.dim();
        fill_in_parts([1, len, size], (TASK_ROWS, size), |[_, first, _], mut part| {
            for (r, place) in (first..).zip(part.outer_iter_mut()) {
                let row = rows.row(r).to_slice().expect("rows are contiguous");
                fill(r, row, place.into_slice().expect("rows are contiguous"));
            }
        })
    })?;
    Tensor::from_vec(output, input.shape(), &Device::Cpu)
}

/// The distance between rows, if they are contiguous and evenly spaced.
fn row_stride(dims: &[usize], strides: &[usize]) -> Option<usize> {
    let mut axes = dims.iter().copied().zip(strides.iter().copied()).rev();
    let (columns, _) = axes.next().filter(|&(columns, step)| step == 1 || columns == 1)?;
    let mut axes = axes.filter(|&(len, _)| len > 1);
    let Some((mut rows, stride)) = axes.next() else { return Some(columns) };
    for (len, step) in axes {
        if step != rows * stride {
            return None;
        }
        rows *= len;
    }
    Some(stride)
}
