//! Multiplication in bytes, with one scale for each block of 64 values on both sides.
//!
//! AVX2 multiplies bytes twice as fast if it may keep its sums in 16 bits. It keeps two for each
//! output: one over values 0 and 1 of every four, one over values 2 and 3. A block's scale holds
//! each of those *halves* to a Euclidean length of 181, so by the Cauchy-Schwarz inequality neither
//! sum can pass 181², which fits. That costs under one bit against scaling by the largest value.
//! Every processor rounds in the same way, so all of them get the same sums.

use std::ops::Range;

use candle_core::{Result, Tensor, bail};
use ndarray::{Array2, ArrayView2, ArrayViewMut2, Axis, s};
use rayon::prelude::*;
use rten_simd::ops::{BitOps, FloatOps, IntOps, NarrowSaturate, NumOps, SignedIntOps, ToFloat};
use rten_simd::{Isa, Simd};

use super::{Aligned, OUTPUT_STEP, TILE_ROWS, Tile, prefetch_share, store_tile, with_tile_rows};
use crate::rows::with_rows;
use crate::simd::{InstructionSet, Int8Dot, dispatch};

/// Weights laid out as `[panel, block, line, output in panel]`, in 32-bit words. A block's lines
/// are its starting sums, then [`STEPS`] lines of four weights to a word, then its scales.
pub struct PackedInt8 {
    words: Aligned<i32>,
    blocks: usize,
    set: InstructionSet,
}

const BLOCK: usize = 64;
const STEPS: usize = BLOCK / 4;
const LINES: usize = STEPS + 2;
/// Rounding 32 values can lengthen a half by √32 / 2, which brings this to just under 181.
const MAX_HALF_LENGTH: f32 = 178.0;
/// Bounds an input, and the sizes of two neighbouring weights together: AVX2 adds their products
/// with unsigned bytes in one saturating step.
const MAX_VALUE: f32 = 127.0;

/// A short tile waits on memory, and the processor's own prefetching stops at the end of each page.
const READ_AHEAD_WORDS: usize = 1024;

/// One block of one input row.
#[derive(Clone, Copy)]
#[repr(C)]
struct InputBlock {
    bytes: [u8; BLOCK],
    scale: f32,
}

impl PackedInt8 {
    /// Packs `weights`, which is `[outputs, depth]` with any strides.
    pub fn new(weights: ArrayView2<f32>) -> Self {
        let mut packed = Self::zeros(weights.nrows(), weights.ncols());
        pack(packed.set, weights, &mut packed.words);
        packed
    }

    /// Packs `[outputs, depth]` in parallel, holding only a few of the rows that `band` gives.
    pub fn from_bands(
        (outputs, depth): (usize, usize),
        band: impl Fn(Range<usize>) -> Result<Tensor> + Sync,
    ) -> Result<Self> {
        let mut packed = Self::zeros(outputs, depth);
        let places = packed.words.par_chunks_mut(OUTPUT_STEP * packed.blocks * LINES);
        places.enumerate().try_for_each(|(index, place)| {
            let rows = index * OUTPUT_STEP..outputs.min((index + 1) * OUTPUT_STEP);
            let weights = band(rows.clone())?;
            if weights.dims() != [rows.len(), depth] {
                bail!("rows {rows:?} of {depth} weights have shape {:?}", weights.shape());
            }
            with_rows(&weights, |weights| pack(packed.set, weights, place))
        })?;
        Ok(packed)
    }

    fn zeros(outputs: usize, depth: usize) -> Self {
        let (set, blocks) = (InstructionSet::best(), depth.div_ceil(BLOCK));
        let words = Aligned::zeros(outputs.next_multiple_of(2 * set.lanes()) * blocks * LINES);
        Self { words, blocks, set }
    }

    /// See [`super::Packed::multiply`].
    pub fn multiply(
        &self,
        input: ArrayView2<f32>,
        first_output: usize,
        mut output: ArrayViewMut2<f32>,
    ) {
        let (rows, blocks) = (input.nrows(), input.ncols().div_ceil(BLOCK));
        assert!(rows == output.nrows() && (1..=self.blocks).contains(&blocks));
        let rounded = dispatch!(self.set, |isa| round_rows(isa, input));
        dispatch!(self.set, |isa| {
            let width = 2 * isa.f32().len();
            assert!(first_output.is_multiple_of(width));
            let tiles = rows.div_ceil(TILE_ROWS);
            for column in (0..output.ncols()).step_by(width) {
                let offset = (first_output + column) * self.blocks * LINES;
                let panel = &self.words[offset..][..blocks * LINES * width];
                let next = panel.as_ptr().wrapping_add(self.blocks * LINES * width);
                for (index, inputs) in rounded.chunks_exact(blocks).enumerate() {
                    prefetch_share(isa, next, panel.len(), index, tiles);
                    let row = index * TILE_ROWS;
                    with_tile_rows!(rows - row, |ROWS| {
                        let tile = tile::<_, ROWS>(isa, inputs, panel);
                        store_tile(isa, tile, &mut output, (row, column), false);
                    });
                }
            }
        });
    }
}

/// Rounds `weights` into whole panels.
fn pack(set: InstructionSet, weights: ArrayView2<f32>, words: &mut [i32]) {
    let width = 2 * set.lanes();
    let mut places = words.chunks_exact_mut(LINES * width);
    let mut padded = Array2::zeros((BLOCK, width));
    for panel in weights.axis_chunks_iter(Axis(0), width) {
        for (block, place) in panel.t().axis_chunks_iter(Axis(0), BLOCK).zip(&mut places) {
            if block.dim() != padded.dim() {
                padded.fill(0.0);
            }
            padded.slice_mut(s![..block.nrows(), ..block.ncols()]).assign(&block);
            let values = padded.as_slice().expect("a new array is contiguous");
            dispatch!(set, |isa| round_weights(isa, values, place));
        }
    }
}

/// Multiplies the first `ROWS` rows of `inputs` by one panel.
#[inline(always)]
fn tile<I: Int8Dot, const ROWS: usize>(
    isa: I,
    inputs: &[[InputBlock; TILE_ROWS]],
    panel: &[i32],
) -> Tile<I, ROWS> {
    let (floats, ints) = (isa.f32(), isa.i32());
    let width = 2 * ints.len();
    let mut totals = [[floats.zero(); 2]; ROWS];
    for (inputs, block) in inputs.iter().zip(panel.chunks_exact(LINES * width)) {
        let mut sums = [load_line(isa, block, 0); ROWS];
        for step in 0..STEPS {
            if ROWS < TILE_ROWS {
                ints.prefetch(block.as_ptr().wrapping_add(step * width + READ_AHEAD_WORDS));
            }
            let weights = load_line(isa, block, 1 + step);
            for (sums, input) in sums.iter_mut().zip(inputs) {
                let x = ints.splat(i32::from_le_bytes(input.bytes.as_chunks().0[step]));
                *sums = [isa.dot(sums[0], x, weights[0]), isa.dot(sums[1], x, weights[1])];
            }
        }
        let scales = load_line(isa, block, 1 + STEPS);
        for r in 0..ROWS {
            for half in 0..2 {
                let sum = ints.to_float(isa.total(sums[r][half]));
                let scaled = floats.mul(sum, scales[half].reinterpret_cast());
                totals[r][half] =
                    floats.mul_add(scaled, floats.splat(inputs[r].scale), totals[r][half]);
            }
        }
    }
    totals
}

#[inline(always)]
fn load_line<I: Isa>(isa: I, block: &[i32], line: usize) -> [I::I32; 2] {
    let ints = isa.i32();
    let words = &block[2 * line * ints.len()..];
    [ints.load(words), ints.load(&words[ints.len()..])]
}

/// Rounds `input`, and lays it out as `[tile, block, row in tile]`.
#[inline(always)]
fn round_rows<I: Int8Dot>(isa: I, input: ArrayView2<f32>) -> Vec<[InputBlock; TILE_ROWS]> {
    let blocks = input.ncols().div_ceil(BLOCK);
    let empty = [InputBlock { bytes: [0; BLOCK], scale: 0.0 }; TILE_ROWS];
    let mut rounded = vec![empty; input.nrows().div_ceil(TILE_ROWS) * blocks];
    for (r, row) in input.outer_iter().enumerate() {
        let places = &mut rounded[r / TILE_ROWS * blocks..][..blocks];
        let (whole, rest) = row.as_slice().expect("rows must be contiguous").as_chunks();
        for (values, place) in whole.iter().zip(&mut *places) {
            round_inputs(isa, values, &mut place[r % TILE_ROWS]);
        }
        if !rest.is_empty() {
            let mut padded = [0.0; BLOCK];
            padded[..rest.len()].copy_from_slice(rest);
            round_inputs(isa, &padded, &mut places[blocks - 1][r % TILE_ROWS]);
        }
    }
    rounded
}

#[inline(always)]
fn round_inputs<I: Int8Dot>(isa: I, values: &[f32; BLOCK], place: &mut InputBlock) {
    let (floats, ints, bytes) = (isa.f32(), isa.i32(), isa.u8());
    let (mut squares, mut peaks) = (floats.zero(), floats.zero());
    for values in values.chunks_exact(floats.len()) {
        let x = floats.load(values);
        let square = floats.mul(x, x);
        (squares, peaks) = (floats.add(squares, square), floats.max(peaks, square));
    }
    let (mut sums, mut peak) = ([0.0; 4], [0.0; 4]);
    let (squares, peaks) = (squares.to_array(), peaks.to_array());
    for lane in 0..floats.len() {
        sums[lane % 4] += squares[lane];
        peak[lane % 4] = larger(peak[lane % 4], peaks[lane]);
    }
    let (first, second) = (sums[0] + sums[1], sums[2] + sums[3]);
    // Bytes have no NaN, so the scale carries it.
    let half = if first.is_nan() { first } else { larger(first, second) };
    let peak = larger(larger(peak[0], peak[1]), larger(peak[2], peak[3]));
    place.scale = scale(half, peak);

    let inverse = floats.splat(1.0 / place.scale);
    let offset = floats.splat(128.0);
    let places = place.bytes.chunks_exact_mut(bytes.len());
    for (values, place) in values.chunks_exact(bytes.len()).zip(places) {
        let mut words = [ints.zero(); 4];
        for (word, values) in words.iter_mut().zip(values.chunks_exact(floats.len())) {
            *word = floats.to_int_round(floats.mul_add(floats.load(values), inverse, offset));
        }
        let low = ints.narrow_saturate(words[0], words[1]);
        let high = ints.narrow_saturate(words[2], words[3]);
        let unsigned = isa.i16().narrow_saturate(low, high);
        bytes.store(bytes.xor(unsigned, bytes.splat(128 ^ I::ZERO)), place);
    }
}

/// Rounds `values`, which is `[BLOCK, output in panel]`, into one block's lines.
#[inline(always)]
fn round_weights<I: Int8Dot>(isa: I, values: &[f32], block: &mut [i32]) {
    let (floats, ints) = (isa.f32(), isa.i32());
    let (lanes, width) = (floats.len(), 2 * floats.len());
    for side in [0, lanes] {
        let values = &values[side..];
        let (mut halves, mut pairs) = ([floats.zero(); 2], floats.zero());
        for step in 0..STEPS {
            for (index, half) in halves.iter_mut().enumerate() {
                let pair = &values[(4 * step + 2 * index) * width..];
                let (a, b) = (floats.load(pair), floats.load(&pair[width..]));
                *half = floats.mul_add(a, a, floats.mul_add(b, b, *half));
                pairs = floats.max(pairs, floats.add(floats.abs(a), floats.abs(b)));
            }
        }
        let halves = floats.max(halves[0], halves[1]).to_array();
        let mut scales = floats.mul(pairs, pairs).to_array();
        for lane in 0..lanes {
            scales[lane] = scale(halves[lane], scales[lane]);
        }
        let scales = floats.load(scales.as_ref());
        ints.store(scales.reinterpret_cast(), &mut block[(1 + STEPS) * width + side..]);

        // The sums start at minus what a row of zeros would add to them.
        let zeros = ints.splat(i32::from_le_bytes([I::ZERO; 4]));
        let mut start = ints.zero();
        let inverse = floats.reciprocal(scales);
        for step in 0..STEPS {
            let mut word = ints.zero();
            for k in (4 * step..4 * step + 4).rev() {
                let weight = floats.mul(floats.load(&values[k * width..]), inverse);
                let byte = ints.and(floats.to_int_round(weight), ints.splat(0xff));
                word = ints.or(ints.shift_left::<8>(word), byte);
            }
            ints.store(word, &mut block[(1 + step) * width + side..]);
            start = isa.dot(start, zeros, isa.i8().neg(word.reinterpret_cast()).reinterpret_cast());
        }
        ints.store(start, &mut block[side..]);
    }
}

/// The finest scale that keeps a block within both limits, given the squares of its longer half's
/// length and of its peak.
#[inline(always)]
fn scale(half_squared: f32, peak_squared: f32) -> f32 {
    const HALF: f32 = 1.0 / (MAX_HALF_LENGTH * MAX_HALF_LENGTH);
    const PEAK: f32 = 1.0 / (MAX_VALUE * MAX_VALUE);
    larger(f32::MIN_POSITIVE, larger(peak_squared * PEAK, half_squared * HALF)).sqrt()
}

/// One instruction, where `f32::max` is three. A NaN in `b` comes through.
#[inline(always)]
fn larger(a: f32, b: f32) -> f32 {
    if a > b { a } else { b }
}
