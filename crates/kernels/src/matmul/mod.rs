//! Matrix multiplication on the processor, against weights that were packed once.
//!
//! Weights are cut into *panels*, each two vectors of outputs wide. The innermost loop keeps a
//! *tile* of [`TILE_ROWS`] input rows by one panel in registers. Everything here runs on the
//! calling thread; layers share the work out.

mod float;
mod int8;

use std::ops::{Deref, DerefMut};

use ndarray::{ArrayView2, ArrayViewMut2};
use rten_simd::Isa;
use rten_simd::ops::{BitOps, NumOps};

pub use float::PackedF32;
pub use int8::PackedInt8;

/// How a layer multiplies on a processor. A GPU uses the tensors' own type.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Precision {
    F32,
    /// Both sides rounded to bytes, with a scale for every 64 values. Several times faster and
    /// smaller, for a relative error of about 1.5%.
    Int8,
}

/// Work is best cut at multiples of this many input rows.
pub const TILE_ROWS: usize = 6;
/// Work may be cut at multiples of this many outputs, which whole panels fill on every processor.
pub const OUTPUT_STEP: usize = 32;

/// A matrix of weights, packed in either precision.
pub enum Packed {
    F32(PackedF32),
    Int8(PackedInt8),
}

impl Packed {
    /// Packs `weights`, which is `[outputs, depth]` with any strides.
    pub fn new(weights: ArrayView2<f32>, precision: Precision) -> Self {
        match precision {
            Precision::F32 => Self::F32(PackedF32::new(weights)),
            Precision::Int8 => Self::Int8(PackedInt8::new(weights)),
        }
    }

    /// Sets `output[r, n]` to the sum over `k` of `input[r, k] * weights[first_output + n, k]`.
    ///
    /// Rows of both views must be contiguous, and `first_output` a multiple of [`OUTPUT_STEP`].
    /// An input narrower than the weights counts as padded with zeros. About 100 rows at a time
    /// suit the caches.
    pub fn multiply(
        &self,
        input: ArrayView2<f32>,
        first_output: usize,
        output: ArrayViewMut2<f32>,
    ) {
        match self {
            Self::F32(weights) => weights.multiply(input, first_output, output),
            Self::Int8(weights) => weights.multiply(input, first_output, output),
        }
    }
}

/// `ROWS` rows of one panel's outputs.
type Tile<I, const ROWS: usize> = [[<I as Isa>::F32; 2]; ROWS];

/// Evaluates `$body` with the constant `$rows` set to `$count`, or to [`TILE_ROWS`] if that is
/// less, so that a short tile costs only its own rows.
macro_rules! with_tile_rows {
    ($count:expr, |$rows:ident| $body:expr) => {
        with_tile_rows!($count, $rows, $body, 1 2 3 4 5)
    };
    ($count:expr, $rows:ident, $body:expr, $($short:literal)*) => {
        match $count {
            $($short => { const $rows: usize = $short; $body })*
            _ => { const $rows: usize = TILE_ROWS; $body }
        }
    };
}
use with_tile_rows;

/// Writes `tile` to `output` from `(row, column)` on, or adds it to what is there. Columns past
/// the edge are dropped.
#[inline(always)]
fn store_tile<I: Isa, const ROWS: usize>(
    isa: I,
    tile: Tile<I, ROWS>,
    output: &mut ArrayViewMut2<f32>,
    (row, column): (usize, usize),
    add: bool,
) {
    let ops = isa.f32();
    assert!(row + ROWS <= output.nrows() && column < output.ncols());
    assert!(output.strides()[1] == 1 || output.ncols() == 1, "rows must be contiguous");
    let (columns, stride) = (output.ncols() - column, output.strides()[0]);
    let corner = output.as_mut_ptr().wrapping_offset(row as isize * stride).wrapping_add(column);
    for half in 0..2 {
        let count = columns.saturating_sub(half * ops.len());
        for (r, vectors) in tile.iter().enumerate() {
            let place = corner.wrapping_offset(r as isize * stride).wrapping_add(half * ops.len());
            // SAFETY: the assertions keep the row inside `output`, and `count` the columns.
            unsafe {
                if count >= ops.len() {
                    let new = vectors[half];
                    ops.store_ptr(if add { ops.add(new, ops.load_ptr(place)) } else { new }, place);
                } else {
                    store_part(isa, vectors[half], place, count, add);
                }
            }
        }
    }
}

/// # Safety
/// `place` must be valid for `count` values.
#[inline(always)]
unsafe fn store_part<I: Isa>(isa: I, new: I::F32, place: *mut f32, count: usize, add: bool) {
    let ops = isa.f32();
    let mask = ops.first_n_mask(count);
    // SAFETY: the mask covers only the first `count` values.
    unsafe {
        let value = if add { ops.add(new, ops.load_ptr_mask(place, mask)) } else { new };
        ops.store_ptr_mask(value, place, mask);
    }
}

/// Asks for the `part`th of `parts` shares of the next panel, so that it arrives from memory while
/// this one is in use. A lone tile reads straight through, which the processor foresees itself.
#[inline(always)]
fn prefetch_share<I: Isa, T>(isa: I, next: *const T, len: usize, part: usize, parts: usize) {
    if parts > 1 {
        let share = (len * size_of::<T>() / CACHE_LINE).div_ceil(parts);
        for line in part * share..(part + 1) * share {
            isa.f32().prefetch(next.wrapping_byte_add(line * CACHE_LINE).cast());
        }
    }
}

const CACHE_LINE: usize = 64;

/// Zeros that start on a cache line, so that no vector load straddles two.
struct Aligned<T> {
    storage: Vec<T>,
    start: usize,
}

impl<T: Clone + Default> Aligned<T> {
    fn zeros(len: usize) -> Self {
        let mut storage = vec![T::default(); len + CACHE_LINE / size_of::<T>()];
        let start = storage.as_ptr().addr().wrapping_neg() % CACHE_LINE / size_of::<T>();
        storage.truncate(start + len);
        Self { storage, start }
    }
}

impl<T> Deref for Aligned<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.storage[self.start..]
    }
}

impl<T> DerefMut for Aligned<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.storage[self.start..]
    }
}
