//! The arithmetic of a convolution's three stages, for tiles of `N × N` points.

use rten_simd::Isa;
use rten_simd::ops::{BitOps, NumOps};

use super::winograd::{transform_input, transform_output};

/// How many input channels are multiplied at a time.
pub const DEPTH: usize = 64;
/// The `f32` values in a cache line. Strides are padded by one line, since strides that are
/// multiples of 4 kB would put every point on the same cache set.
pub const LINE: usize = 16;

/// One chunk of channels of the input pixels around a tile, as `[vector of channels, y, x]`.
pub type Patch<I, const N: usize> = [[[<I as Isa>::F32; N]; N]];

/// Transforms a patch in both directions, and writes its points `stride` apart.
#[inline(always)]
pub fn spread<I: Isa, const N: usize>(
    isa: I,
    patch: &Patch<I, N>,
    points: &mut [f32],
    stride: usize,
) {
    let ops = isa.f32();
    for (lane, square) in (0..).step_by(ops.len()).zip(patch) {
        let mut rows = [[ops.zero(); N]; N];
        for y in 0..N {
            rows[y] = transform_input(isa, square[y]);
        }
        for x in 0..N {
            let column = transform_input(isa, column_of(&rows, x));
            for y in 0..N {
                ops.store(column[y], &mut points[(y * N + x) * stride + lane..]);
            }
        }
    }
}

/// The innermost loop: `ROWS` tiles by one panel, at one point.
#[inline(always)]
pub fn accumulate<I: Isa, const ROWS: usize>(
    isa: I,
    inputs: &[[f32; DEPTH]],
    filters: &[[I::F32; 2]],
    sums: &mut [[I::F32; 2]],
) {
    let ops = isa.f32();
    let inputs: &[_; ROWS] = inputs.first_chunk().expect("a row of inputs for each sum");
    let sums: &mut [_; ROWS] = sums.first_chunk_mut().expect("the caller counted them");
    let next: *const f32 = inputs.as_ptr_range().end.cast();
    let mut totals = *sums;
    for (k, &[low, high]) in (0..DEPTH).zip(filters) {
        ops.prefetch(next.wrapping_add(k * ROWS));
        for r in 0..ROWS {
            let x = ops.splat(inputs[r][k]);
            totals[r] = [ops.mul_add(x, low, totals[r][0]), ops.mul_add(x, high, totals[r][1])];
        }
    }
    *sums = totals;
}

/// Transforms back one tile's sums, which are `stride` apart, into pixels that are `width` apart.
#[inline(always)]
pub fn collect<I: Isa, const N: usize>(
    isa: I,
    sums: &[[I::F32; 2]],
    stride: usize,
    pixels: &mut [f32],
    width: usize,
) {
    let ops = isa.f32();
    for half in 0..2 {
        let mut rows = [[ops.zero(); N]; N];
        for y in 0..N {
            let mut row = [ops.zero(); N];
            for x in 0..N {
                row[x] = sums[(y * N + x) * stride][half];
            }
            rows[y] = transform_output(isa, row);
        }
        for x in 0..N - 2 {
            let column = transform_output(isa, column_of(&rows, x));
            for y in 0..N - 2 {
                ops.store(column[y], &mut pixels[(y * (N - 2) + x) * width + half * ops.len()..]);
            }
        }
    }
}

#[inline(always)]
fn column_of<T: Copy, const N: usize>(rows: &[[T; N]; N], x: usize) -> [T; N] {
    std::array::from_fn(|y| rows[y][x])
}
