//! A convolution's weights, packed for the processor.

use rayon::prelude::*;
use rten_simd::ops::{BitOps, Extend, NumOps};
use rten_simd::{Isa, f16};

use super::winograd::{tap_weights, transform_filter};
use crate::simd::InstructionSet;

const TAPS: usize = 9;

/// Filters in half precision, as `[panel, input, tap, output in panel]`. A panel is two vectors of
/// outputs wide.
///
/// They are transformed as they are used. Keeping them transformed would take 14 times the memory,
/// and reading that much is no quicker.
pub struct Filters {
    values: Vec<f16>,
    pub inputs: usize,
    pub outputs: usize,
    pub set: InstructionSet,
}

impl Filters {
    /// `weights` is `[outputs, inputs, tap]`.
    pub fn new(weights: &[half::f16], inputs: usize) -> Self {
        let (set, depth) = (InstructionSet::best(), inputs * TAPS);
        let (width, outputs) = (2 * set.lanes(), weights.len() / depth);
        let mut values = vec![f16::default(); outputs.next_multiple_of(width) * depth];
        let panels = values.par_chunks_mut(width * depth).zip(weights.par_chunks(width * depth));
        panels.for_each(|(panel, filters)| {
            for (k, step) in panel.chunks_exact_mut(width).enumerate() {
                for (place, filter) in step.iter_mut().zip(filters.chunks_exact(depth)) {
                    *place = f16::from_bits(filter[k].to_bits());
                }
            }
        });
        Self { values, inputs, outputs, set }
    }

    pub fn panel_width(&self) -> usize {
        2 * self.set.lanes()
    }

    /// The taps of `depth` inputs from `first_input` on, for the panel that starts at `output`.
    #[inline(always)]
    pub fn part(&self, output: usize, first_input: usize, depth: usize) -> &[f16] {
        let width = self.panel_width();
        &self.values[TAPS * (output * self.inputs + first_input * width)..][..TAPS * depth * width]
    }
}

/// Evaluates the filters in `part` at the `N` points of one `row`, as `points[column][input]`.
#[inline(always)]
pub fn transform_row<I: Isa, const N: usize, const STRIDE: usize>(
    isa: I,
    part: &[f16],
    row: usize,
    points: &mut [[[I::F32; 2]; STRIDE]; N],
) {
    let (ops, halves) = (isa.f32(), isa.f16());
    let [top, middle, bottom] = tap_weights::<N>(row);
    let factors = [ops.splat(top), ops.splat(middle), ops.splat(bottom)];
    for (input, taps) in part.chunks_exact(TAPS * halves.len()).take(STRIDE).enumerate() {
        let (mut low, mut high) = ([ops.zero(); 3], [ops.zero(); 3]);
        for tap in 0..TAPS {
            let (y, x) = (tap / 3, tap % 3);
            let weights = halves.load(&taps[tap * halves.len()..]);
            low[x] = ops.mul_add(halves.extend_low(weights), factors[y], low[x]);
            high[x] = ops.mul_add(halves.extend_high(weights), factors[y], high[x]);
        }
        for (half, taps) in [low, high].into_iter().enumerate() {
            let values = transform_filter::<I, N>(isa, taps);
            for column in 0..N {
                points[column][input][half] = values[column];
            }
        }
    }
}
