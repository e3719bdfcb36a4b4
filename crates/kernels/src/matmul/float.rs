//! Multiplication in `f32`.

use ndarray::{ArrayView2, ArrayViewMut2, ArrayViewMut3, s};
use rten_simd::Isa;
use rten_simd::ops::{BitOps, NumOps};

use super::{Aligned, TILE_ROWS, Tile, prefetch_share, store_tile, with_tile_rows};
use crate::simd::{InstructionSet, dispatch};

/// Weights laid out as `[panel, depth, output in panel]`.
pub struct PackedF32 {
    values: Aligned<f32>,
    depth: usize,
    set: InstructionSet,
}

/// This much of a panel stays in the first-level cache while every row passes over it.
const PASS_BYTES: usize = 16 * 1024;

impl PackedF32 {
    /// Packs `weights`, which is `[outputs, depth]` with any strides.
    pub fn new(weights: ArrayView2<f32>) -> Self {
        let mut packed = Self::zeros(weights.nrows(), weights.ncols());
        packed.write((0, 0), weights);
        packed
    }

    pub fn zeros(outputs: usize, depth: usize) -> Self {
        let set = InstructionSet::best();
        let values = Aligned::zeros(outputs.next_multiple_of(2 * set.lanes()) * depth);
        Self { values, depth, set }
    }

    /// A larger matrix with this one in its corner.
    pub fn enlarged(&self, outputs: usize, depth: usize) -> Self {
        let width = 2 * self.set.lanes();
        let mut values = Aligned::zeros(outputs.next_multiple_of(width) * depth);
        let panels = self.values.chunks(self.depth * width);
        for (panel, place) in panels.zip(values.chunks_mut(depth * width)) {
            place[..panel.len()].copy_from_slice(panel);
        }
        Self { values, depth, set: self.set }
    }

    /// Replaces the part of the matrix whose corner is at `(output, depth)`.
    pub fn write(&mut self, (output, depth): (usize, usize), part: ArrayView2<f32>) {
        let width = 2 * self.set.lanes();
        let shape = (self.values.len() / (self.depth * width), self.depth, width);
        let mut panels = ArrayViewMut3::from_shape(shape, &mut self.values).expect("whole panels");
        let mut done = 0;
        while done < part.nrows() {
            let (panel, lane) = ((output + done) / width, (output + done) % width);
            let count = (width - lane).min(part.nrows() - done);
            panels
                .slice_mut(s![panel, depth..depth + part.ncols(), lane..lane + count])
                .assign(&part.slice(s![done..done + count, ..]).t());
            done += count;
        }
    }

    /// See [`super::Packed::multiply`].
    pub fn multiply(
        &self,
        input: ArrayView2<f32>,
        first_output: usize,
        mut output: ArrayViewMut2<f32>,
    ) {
        assert!(input.nrows() == output.nrows() && (1..=self.depth).contains(&input.ncols()));
        dispatch!(self.set, |isa| self.multiply_with(isa, input, first_output, &mut output));
    }

    #[inline(always)]
    fn multiply_with<I: Isa>(
        &self,
        isa: I,
        input: ArrayView2<f32>,
        first_output: usize,
        output: &mut ArrayViewMut2<f32>,
    ) {
        let width = 2 * isa.f32().len();
        assert!(first_output.is_multiple_of(width));
        let (rows, depth) = input.dim();
        let passes = (depth * width * size_of::<f32>()).div_ceil(PASS_BYTES);
        let pass_depth = depth.div_ceil(passes);
        let tiles = rows.div_ceil(TILE_ROWS);
        for start in (0..depth).step_by(pass_depth) {
            let len = pass_depth.min(depth - start) * width;
            for column in (0..output.ncols()).step_by(width) {
                let offset = (first_output + column) * self.depth + start * width;
                let panel = &self.values[offset..offset + len];
                let next = panel.as_ptr().wrapping_add(self.depth * width);
                for index in 0..tiles {
                    prefetch_share(isa, next, len, index, tiles);
                    let row = index * TILE_ROWS;
                    with_tile_rows!(rows - row, |ROWS| {
                        let tile = tile::<I, ROWS>(isa, &input, (row, start), panel);
                        store_tile(isa, tile, output, (row, column), start > 0);
                    });
                }
            }
        }
    }
}

/// Multiplies `ROWS` rows of `input`, from `(row, start)` on, by a stretch of one panel.
#[inline(always)]
fn tile<I: Isa, const ROWS: usize>(
    isa: I,
    input: &ArrayView2<f32>,
    (row, start): (usize, usize),
    panel: &[f32],
) -> Tile<I, ROWS> {
    let ops = isa.f32();
    let steps = panel.chunks_exact(2 * ops.len());
    assert!(row + ROWS <= input.nrows() && start + steps.len() <= input.ncols());
    assert!(input.strides()[1] == 1 || input.ncols() == 1, "rows must be contiguous");
    let stride = input.strides()[0];
    let corner = input.as_ptr().wrapping_offset(row as isize * stride).wrapping_add(start);

    let mut sums = [[ops.zero(); 2]; ROWS];
    for (k, step) in steps.enumerate() {
        let weights = [ops.load(step), ops.load(&step[ops.len()..])];
        for (r, sums) in sums.iter_mut().enumerate() {
            // SAFETY: the assertions keep row `row + r` and column `start + k` inside `input`.
            let x = ops.splat(unsafe { *corner.offset(r as isize * stride).add(k) });
            *sums = [ops.mul_add(x, weights[0], sums[0]), ops.mul_add(x, weights[1], sums[1])];
        }
    }
    sums
}
