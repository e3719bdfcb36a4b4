//! Convolution on the processor, in square tiles of `N - 2` pixels.
//!
//! A task takes a batch of tiles through three stages that stay in the caches: transform the input
//! around each tile, multiply by the filters at each of the `N × N` points, and transform back.

use std::ops::Range;
use std::sync::Mutex;

use ndarray::{ArrayView3, ArrayViewMut3, Axis, s};
use rayon::prelude::*;
use rten_simd::Isa;
use rten_simd::ops::{BitOps, NumOps};

use super::filters::{Filters, transform_row};
use super::stages::{DEPTH, LINE, Patch, accumulate, collect, spread};
use super::winograd::MINUS_ONE;
use crate::Activation;
use crate::group_norm::Affine;
use crate::matmul::TILE_ROWS;
use crate::simd::dispatch;

/// How many transformed inputs a task may hold: a thread's share of the last-level cache.
const TASK_VALUES: usize = 3 << 19;

/// One convolution. Pictures are `[height, width, channels]`.
pub struct Pass<'a> {
    pub filters: &'a Filters,
    pub input: ArrayView3<'a, f32>,
    /// Applied to the input, and followed by SiLU.
    pub norm: Option<&'a Affine>,
    /// Whether each input pixel stands for two by two.
    pub doubled: bool,
    /// The height and width of the output.
    pub size: (usize, usize),
    pub bias: &'a [f32],
    pub residual: Option<ArrayView3<'a, f32>>,
}

struct Task<'a> {
    tiles: Vec<Tile<'a>>,
    outputs: Range<usize>,
}

struct Tile<'a> {
    corner: (usize, usize),
    output: ArrayViewMut3<'a, f32>,
}

/// A thread's working memory, kept from task to task.
struct Workspace<I: Isa, const N: usize> {
    patch: Box<Patch<I, N>>,
    /// `[chunk of DEPTH inputs, point, tile, input]`
    inputs: Vec<f32>,
    /// `[point, tile]`, for one panel.
    sums: Vec<[I::F32; 2]>,
    /// `[column, input]`, for one row of points.
    filters: Box<[[[I::F32; 2]; DEPTH + 1]; N]>,
    /// `[tile, pixel, output]`
    pixels: Vec<f32>,
}

impl Pass<'_> {
    pub fn run(&self, output: ArrayViewMut3<f32>) {
        // Larger tiles need fewer products for each pixel, but waste more past a picture's edges.
        let cost = |points: usize| {
            let tiles = self.size.0.div_ceil(points - 2) * self.size.1.div_ceil(points - 2);
            points * points * (tiles + TILE_ROWS)
        };
        if cost(8) < cost(6) { self.run_in::<8>(output) } else { self.run_in::<6>(output) }
    }

    fn run_in<const N: usize>(&self, output: ArrayViewMut3<f32>) {
        let queue = Mutex::new(self.tasks::<N>(output).into_iter());
        let next_task = || queue.lock().ok()?.next();
        (0..rayon::current_num_threads()).into_par_iter().for_each(|_| {
            dispatch!(self.filters.set, |isa| {
                let mut workspace = Workspace::<_, N>::new(isa);
                while let Some(task) = next_task() {
                    self.run_task(isa, task, &mut workspace);
                }
            });
        });
    }

    /// Outputs are cut only when there are too few tiles to keep every thread busy, because each
    /// cut transforms the input again.
    fn tasks<'a, const N: usize>(&self, output: ArrayViewMut3<'a, f32>) -> Vec<Task<'a>> {
        let tiles = self.size.0.div_ceil(N - 2) * self.size.1.div_ceil(N - 2);
        let most = (TASK_VALUES / (N * N * self.filters.inputs)).clamp(48, 96);
        let (threads, fewest) = (rayon::current_num_threads(), tiles.div_ceil(most));
        let batches = if fewest > threads { fewest.next_multiple_of(threads) } else { fewest };
        let batch = tiles.div_ceil(batches).next_multiple_of(TILE_ROWS);
        let cuts = threads.div_ceil(batches);
        let width =
            self.filters.outputs.div_ceil(cuts).next_multiple_of(self.filters.panel_width());

        let mut tasks = Vec::new();
        for (first, channels) in cut(output, Axis(2), width) {
            let outputs = first..first + channels.dim().2;
            let mut tiles = cut(channels, Axis(0), N - 2)
                .flat_map(|(y, band)| {
                    cut(band, Axis(1), N - 2)
                        .map(move |(x, output)| Tile { corner: (y, x), output })
                })
                .peekable();
            while tiles.peek().is_some() {
                let tiles = tiles.by_ref().take(batch).collect();
                tasks.push(Task { tiles, outputs: outputs.clone() });
            }
        }
        tasks
    }

    #[inline(always)]
    fn run_task<I: Isa, const N: usize>(&self, isa: I, task: Task, work: &mut Workspace<I, N>) {
        let Task { tiles, outputs } = task;
        let panel = self.filters.panel_width();
        let (rows, width) =
            (tiles.len().next_multiple_of(2), outputs.len().next_multiple_of(panel));
        let stride = rows * DEPTH + LINE;
        let chunks = self.filters.inputs.div_ceil(DEPTH);
        let inputs = aligned(&mut work.inputs, chunks * N * N * stride);
        let pixels = aligned(&mut work.pixels, rows * (N - 2) * (N - 2) * width);

        for (t, tile) in tiles.iter().enumerate() {
            for (chunk, points) in inputs.chunks_exact_mut(N * N * stride).enumerate() {
                self.gather(isa, tile.corner, chunk * DEPTH, &mut work.patch);
                spread(isa, &work.patch, &mut points[t * DEPTH..], stride);
            }
        }
        for column in (0..width).step_by(panel) {
            work.sums.clear();
            work.sums.resize(N * N * (rows + 1), [isa.f32().zero(); 2]);
            self.multiply(isa, inputs, outputs.start + column, &mut work.filters, &mut work.sums);
            for (t, tile) in pixels.chunks_exact_mut((N - 2) * (N - 2) * width).enumerate() {
                collect::<I, N>(isa, &work.sums[t..], rows + 1, &mut tile[column..], width);
            }
        }
        for (tile, pixels) in tiles.into_iter().zip(pixels.chunks((N - 2) * (N - 2) * width)) {
            let pixels = ArrayView3::from_shape((N - 2, N - 2, width), pixels);
            self.finish(tile, pixels.expect("sized above"), outputs.clone());
        }
    }

    /// Reads a tile's patch from channel `first` on, with zeros past the picture's edges.
    #[inline(always)]
    fn gather<I: Isa, const N: usize>(
        &self,
        isa: I,
        (top, left): (usize, usize),
        first: usize,
        patch: &mut Patch<I, N>,
    ) {
        let ops = isa.f32();
        let (_, width, channels) = self.input.dim();
        let input = self.input.as_slice().expect("the input is contiguous");
        let shift = usize::from(self.doubled);
        let rows = usize::from(top == 0)..N.min(self.size.0 + 1 - top);
        let columns = usize::from(left == 0)..N.min(self.size.1 + 1 - left);
        for (channel, square) in (first..channels).step_by(ops.len()).zip(patch) {
            if rows.len() < N || columns.len() < N {
                *square = [[ops.zero(); N]; N];
            }
            for y in rows.clone() {
                let row = &input[((top + y - 1) >> shift) * width * channels + channel..];
                for x in columns.clone() {
                    let pixel = &row[((left + x - 1) >> shift) * channels..];
                    square[y][x] = load_padded(isa, pixel);
                    // The next tile is to the right.
                    ops.prefetch(pixel.as_ptr().wrapping_add(((N - 2) >> shift) * channels));
                }
            }
            if let Some(norm) = self.norm {
                let scale = load_padded(isa, &norm.scale[channel..]);
                let offset = load_padded(isa, &norm.offset[channel..]);
                for row in &mut square[rows.clone()] {
                    for x in &mut row[columns.clone()] {
                        *x = Activation::Silu.of_vector(isa, ops.mul_add(*x, scale, offset));
                    }
                }
            }
        }
    }

    /// Adds to `sums` the products of `inputs` and one panel of filters, at every point.
    #[inline(always)]
    fn multiply<I: Isa, const N: usize>(
        &self,
        isa: I,
        inputs: &[f32],
        output: usize,
        filters: &mut [[[I::F32; 2]; DEPTH + 1]; N],
        sums: &mut [[I::F32; 2]],
    ) {
        let rows = sums.len() / (N * N) - 1;
        let stride = rows * DEPTH + LINE;
        // An odd size cuts the last pair of pixels in two.
        let in_pairs = self.doubled && (self.size.0 | self.size.1).is_multiple_of(2);
        let needed = |index: &usize| !(in_pairs && *index == MINUS_ONE);
        for (chunk, inputs) in inputs.chunks_exact(N * N * stride).enumerate() {
            let depth = DEPTH.min(self.filters.inputs - chunk * DEPTH);
            let part = self.filters.part(output, chunk * DEPTH, depth);
            for row in (0..N).filter(needed) {
                transform_row(isa, part, row, filters);
                for column in (0..N).filter(needed) {
                    let point = row * N + column;
                    // Each point asks for its share of the next chunk's filters.
                    let share = part.len().div_ceil(N * N);
                    for at in (point * share..(point + 1) * share).step_by(2 * LINE) {
                        isa.f16().prefetch(part.as_ptr_range().end.wrapping_add(at));
                    }
                    let inputs = inputs[point * stride..].as_chunks().0;
                    let sums = &mut sums[point * (rows + 1)..][..rows];
                    let filters = &filters[column][..depth];
                    for (sums, inputs) in sums.chunks_mut(TILE_ROWS).zip(inputs.chunks(TILE_ROWS)) {
                        match sums.len() {
                            2 => accumulate::<I, 2>(isa, inputs, filters, sums),
                            4 => accumulate::<I, 4>(isa, inputs, filters, sums),
                            _ => accumulate::<I, TILE_ROWS>(isa, inputs, filters, sums),
                        }
                    }
                }
            }
        }
    }

    #[inline(always)]
    fn finish(&self, mut tile: Tile, pixels: ArrayView3<f32>, outputs: Range<usize>) {
        let ((top, left), (height, width, count)) = (tile.corner, tile.output.dim());
        let pixels = pixels.slice_move(s![..height, ..width, ..count]);
        let bias = &self.bias[outputs.clone()];
        for (mut place, pixel) in tile.output.rows_mut().into_iter().zip(pixels.rows()) {
            let place = place.as_slice_mut().expect("channels are contiguous");
            let pixel = pixel.to_slice().expect("channels are contiguous");
            for ((place, value), bias) in place.iter_mut().zip(pixel).zip(bias) {
                *place = value + bias;
            }
        }
        if let Some(residual) = self.residual {
            tile.output += &residual.slice(s![top..top + height, left..left + width, outputs]);
        }
    }
}

impl<I: Isa, const N: usize> Workspace<I, N> {
    #[inline(always)]
    fn new(isa: I) -> Self {
        let filters = Box::new([[[isa.f32().zero(); 2]; DEPTH + 1]; N]);
        let patch = vec![[[isa.f32().zero(); N]; N]; DEPTH / isa.f32().len()].into();
        Self { patch, inputs: Vec::new(), sums: Vec::new(), filters, pixels: Vec::new() }
    }
}

/// Lanes past the last channel hold whatever follows it. No filter is ever multiplied by them.
#[inline(always)]
fn load_padded<I: Isa>(isa: I, values: &[f32]) -> I::F32 {
    let ops = isa.f32();
    if values.len() >= ops.len() { ops.load(values) } else { ops.load_pad(values).0 }
}

/// `len` values of `buffer`, starting on a cache line and holding whatever they held before.
fn aligned(buffer: &mut Vec<f32>, len: usize) -> &mut [f32] {
    buffer.resize(buffer.len().max(len + LINE), 0.0);
    let start = buffer.as_ptr().align_offset(LINE * size_of::<f32>()).min(LINE);
    &mut buffer[start..start + len]
}

/// Pieces of `size` along `axis`, each with the index at which it starts.
fn cut(
    whole: ArrayViewMut3<'_, f32>,
    axis: Axis,
    size: usize,
) -> impl Iterator<Item = (usize, ArrayViewMut3<'_, f32>)> {
    let len = whole.len_of(axis);
    (0..len).step_by(size).scan(Some(whole), move |rest, start| {
        let (piece, after) = rest.take()?.split_at(axis, size.min(len - start));
        *rest = Some(after);
        Some((start, piece))
    })
}
