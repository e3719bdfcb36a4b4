//! One attention head on the processor: its keys and values are the weights of two products.

use std::cell::Cell;

use ndarray::{ArrayView2, ArrayViewMut2, Axis, s};

use super::room_for;
use crate::Precision;
use crate::matmul::{Packed, PackedF32, TILE_ROWS};
use crate::softmax::{PADDING, exponentiate};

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

thread_local! {
    /// Working memory, kept so that it is neither cleared nor fetched again for each band.
    static SCORES: Cell<Vec<f32>> = const { Cell::new(Vec::new()) };
}

impl Head {
    /// `keys` and `values` are `[tokens, head size]`.
    pub fn new(keys: ArrayView2<f32>, values: ArrayView2<f32>, precision: Precision) -> Self {
        let (len, size) = keys.dim();
        // What all keys share changes no softmax, and would use up the range of a byte.
        let centred = &keys - keys.sum_axis(Axis(0)) / len as f32;
        let keys = Packed::new(centred.view(), precision);
        Self { keys, values: Packed::new(values.t(), precision), len, size }
    }

    pub fn empty(size: usize) -> Self {
        let capacity = room_for(0);
        let keys = Packed::F32(PackedF32::zeros(capacity, size));
        Self { keys, values: Packed::F32(PackedF32::zeros(size, capacity)), len: 0, size }
    }

    /// Only for a head that was made [`Self::empty`].
    pub fn append(&mut self, keys: ArrayView2<f32>, values: ArrayView2<f32>) {
        let (Packed::F32(all_keys), Packed::F32(all_values)) = (&mut self.keys, &mut self.values)
        else {
            unreachable!("a rounded head cannot grow");
        };
        let len = self.len + keys.nrows();
        if room_for(len) > room_for(self.len) {
            *all_keys = all_keys.enlarged(room_for(len), self.size);
            *all_values = all_values.enlarged(self.size, room_for(len));
        }
        all_keys.write((self.len, 0), keys);
        all_values.write((0, self.len), values.t());
        self.len = len;
    }

    /// How many queries to take at once. A large head needs more of them to pay for fetching it.
    pub fn band_rows(&self) -> usize {
        let rows = (BAND_SCORES / self.len).max(self.size / 4);
        rows.clamp(4 * TILE_ROWS, 16 * TILE_ROWS).next_multiple_of(TILE_ROWS)
    }

    /// The last `hidden` keys are kept from the first query, and one fewer from each after it.
    pub fn attend(&self, queries: ArrayView2<f32>, hidden: usize, mut output: ArrayViewMut2<f32>) {
        let visible = |row: usize| self.len - hidden.saturating_sub(row);
        let (rows, keys) = (queries.nrows(), visible(queries.nrows() - 1));
        // Whole vectors in every row, and rows that do not all fall on the same cache sets.
        let stride = keys.next_multiple_of(PADDING) + PADDING / 2;
        let mut memory = SCORES.take();
        memory.resize(memory.len().max(rows * stride), 0.0);
        let mut scores = ArrayViewMut2::from_shape((rows, stride), &mut memory).expect("room");

        self.keys.multiply(queries, 0, scores.slice_mut(s![.., ..keys]));
        let scale = (self.size as f32).sqrt().recip();
        let mut totals = Vec::with_capacity(rows);
        for (r, row) in scores.outer_iter_mut().enumerate() {
            let row = row.into_slice().expect("rows are contiguous");
            totals.push(exponentiate(row, visible(r), scale).1);
        }
        self.values.multiply(scores.slice(s![.., ..keys]), 0, output.view_mut());
        for (mut row, total) in output.outer_iter_mut().zip(totals) {
            row *= total.recip();
        }
        SCORES.set(memory);
    }
}
