//! One attention head on the processor: its keys and values are the weights of two products.

use std::f32::consts::{LN_2, LOG2_E};

use ndarray::{ArrayView2, ArrayViewMut2, Axis, s};
use rten_simd::ops::{BitOps, IntOps, NumOps};
use rten_simd::{Isa, Simd};

use crate::Precision;
use crate::matmul::{OUTPUT_STEP, Packed, PackedF32, TILE_ROWS};
use crate::simd::dispatch;

pub struct Head {
    /// `[tokens, head size]`
    keys: Packed,
    /// `[head size, tokens]`
    values: Packed,
    len: usize,
    size: usize,
}

/// A band's scores should stay in the second-level cache.
const BAND_SCORES: usize = 48 * 1024;

impl Head {
    /// `keys` and `values` are `[tokens, head size]`.
    pub fn new(keys: ArrayView2<f32>, values: ArrayView2<f32>, precision: Precision) -> Self {
        let (len, size) = keys.dim();
        // What all keys share changes no softmax, and would use up the range of a byte.
        let centred = &keys - keys.sum_axis(Axis(0)) / len as f32;
        let keys = Packed::new(centred.view(), precision);
        Self { keys, values: Packed::new(values.t(), precision), len, size }
    }

    pub fn empty(capacity: usize, size: usize) -> Self {
        let keys = Packed::F32(PackedF32::zeros(capacity, size));
        Self { keys, values: Packed::F32(PackedF32::zeros(size, capacity)), len: 0, size }
    }

    pub fn append(&mut self, keys: ArrayView2<f32>, values: ArrayView2<f32>) {
        let (Packed::F32(all_keys), Packed::F32(all_values)) = (&mut self.keys, &mut self.values)
        else {
            unreachable!("only a head that was made empty has room");
        };
        all_keys.write((self.len, 0), keys);
        all_values.write((0, self.len), values.t());
        self.len += keys.nrows();
    }

    /// How many queries to take at once. A large head needs more of them to pay for fetching it.
    pub fn band_rows(&self) -> usize {
        let rows = (BAND_SCORES / self.len).max(self.size / 4);
        rows.clamp(4 * TILE_ROWS, 16 * TILE_ROWS).next_multiple_of(TILE_ROWS)
    }

    /// The last `hidden` keys are kept from the first query, and one fewer from each after it.
    /// `scores` is working memory.
    pub fn attend(
        &self,
        queries: ArrayView2<f32>,
        hidden: usize,
        scores: &mut Vec<f32>,
        mut output: ArrayViewMut2<f32>,
    ) {
        let visible = |row: usize| self.len - hidden.saturating_sub(row);
        let (rows, keys) = (queries.nrows(), visible(queries.nrows() - 1));
        // Whole vectors in every row, and rows that do not all fall on the same cache sets.
        let stride = keys.next_multiple_of(OUTPUT_STEP) + OUTPUT_STEP / 2;
        if scores.len() < rows * stride {
            scores.resize(rows * stride, 0.0);
        }
        let mut scores = ArrayViewMut2::from_shape((rows, stride), scores).expect("large enough");

        self.keys.multiply(queries, 0, scores.slice_mut(s![.., ..keys]));
        let scale = (self.size as f32).sqrt().recip();
        let mut totals = Vec::with_capacity(rows);
        for (r, row) in scores.outer_iter_mut().enumerate() {
            let row = row.into_slice().expect("rows are contiguous");
            totals.push(dispatch!(|isa| exponentiate(isa, row, visible(r), scale)));
        }
        self.values.multiply(scores.slice(s![.., ..keys]), 0, output.view_mut());
        for (mut row, total) in output.outer_iter_mut().zip(totals) {
            row *= total.recip();
        }
    }
}

/// Softmax of the first `visible` scores but for the division, whose divisor is returned.
/// The other scores become zero.
#[inline(always)]
fn exponentiate<I: Isa>(isa: I, scores: &mut [f32], visible: usize, scale: f32) -> f32 {
    let ops = isa.f32();
    let padded = &mut scores[..visible.next_multiple_of(2 * ops.len())];
    padded[visible..].fill(f32::NEG_INFINITY);

    let mut peaks = [ops.splat(f32::NEG_INFINITY); 2];
    for pair in padded.chunks_exact(2 * ops.len()) {
        peaks[0] = ops.max(peaks[0], ops.load(pair));
        peaks[1] = ops.max(peaks[1], ops.load(&pair[ops.len()..]));
    }
    let peaks = ops.max(peaks[0], peaks[1]).to_array();
    let peak = ops.splat(peaks.into_iter().fold(f32::NEG_INFINITY, f32::max));

    let (factor, mut total) = (ops.splat(scale * LOG2_E), ops.zero());
    for place in padded.chunks_exact_mut(ops.len()) {
        let weight = exp2(isa, ops.mul(ops.sub(ops.load(place), peak), factor));
        total = ops.add(total, weight);
        ops.store(weight, place);
    }
    scores[visible..].fill(0.0);
    ops.sum(total)
}

/// 2ˣ for x ≤ 0, to 3 parts in a million, in half the instructions of a general exponential.
/// It stops at 2⁻⁴⁰, so that later products never reach the slow subnormal numbers.
#[inline(always)]
fn exp2<I: Isa>(isa: I, x: I::F32) -> I::F32 {
    /// Adding this leaves the nearest whole number in a float's lowest bits.
    const ROUNDER: f32 = (3 << 22) as f32;
    let (floats, ints) = (isa.f32(), isa.i32());
    let x = floats.max(x, floats.splat(-40.0));
    let whole = floats.add(x, floats.splat(ROUNDER));
    let fraction = floats.sub(x, floats.sub(whole, floats.splat(ROUNDER)));

    const TAYLOR: [f32; 6] = {
        let (mut terms, mut n) = ([1.0; 6], 1);
        while n < terms.len() {
            terms[n] = terms[n - 1] * LN_2 / n as f32;
            n += 1;
        }
        terms
    };
    let mut power = floats.splat(TAYLOR[5]);
    for n in (0..5).rev() {
        power = floats.mul_add(power, fraction, floats.splat(TAYLOR[n]));
    }
    let exponent = ints.shift_left::<23>(whole.reinterpret_cast());
    ints.add(power.reinterpret_cast(), exponent).reinterpret_cast()
}
