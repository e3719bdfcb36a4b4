//! Winograd's transforms, in one dimension, on vectors of channels.
//!
//! Convolving is multiplying polynomials. So `N` inputs and three filter taps are each evaluated at
//! `N` points, multiplied point by point, and interpolated into `N - 2` outputs. The points are,
//! in order: zero, pairs `+p` and `-p`, and infinity. See Lavin and Gray, "Fast Algorithms for
//! Convolutional Neural Networks".

use rten_simd::Isa;
use rten_simd::ops::{BitOps, NumOps};

/// The index of the point -1, at which an input made by doubling each pixel is always zero.
pub const MINUS_ONE: usize = 2;

struct Scheme {
    /// The product of `1 - x²/p²` over all pairs, as coefficients of 1, x², x⁴...
    all_pairs: &'static [f32],
    /// One over the last of those coefficients.
    infinity_scale: f32,
    pairs: &'static [Pair],
}

struct Pair {
    point: f32,
    /// The product of `x² - q²` over the other pairs `q`.
    others: &'static [f32],
    /// One over the product of this point's distances to the other points.
    scale: f32,
}

const fn scheme(points: usize) -> Scheme {
    match points {
        6 => Scheme {
            all_pairs: &[1.0, -1.25, 0.25],
            infinity_scale: 4.0,
            pairs: &[
                Pair { point: 1.0, others: &[-4.0, 1.0], scale: -1.0 / 6.0 },
                Pair { point: 2.0, others: &[-1.0, 1.0], scale: 1.0 / 24.0 },
            ],
        },
        8 => Scheme {
            all_pairs: &[1.0, -5.25, 5.25, -1.0],
            infinity_scale: -1.0,
            pairs: &[
                Pair { point: 1.0, others: &[1.0, -4.25, 1.0], scale: -2.0 / 9.0 },
                Pair { point: 2.0, others: &[0.25, -1.25, 1.0], scale: 1.0 / 90.0 },
                Pair { point: 0.5, others: &[4.0, -5.0, 1.0], scale: 32.0 / 45.0 },
            ],
        },
        _ => panic!("a tile has 6 or 8 points a side"),
    }
}

#[inline(always)]
pub fn transform_input<I: Isa, const N: usize>(isa: I, pixels: [I::F32; N]) -> [I::F32; N] {
    let (ops, scheme) = (isa.f32(), const { scheme(N) });
    let mut points = pixels;
    points[0] = weigh_alternate(isa, scheme.all_pairs, &pixels);
    points[N - 1] = weigh_alternate(isa, scheme.all_pairs, &pixels[1..]);
    for (i, pair) in scheme.pairs.iter().enumerate() {
        let odd = weigh_alternate(isa, pair.others, &pixels[1..]);
        let even = weigh_alternate(isa, pair.others, &pixels[2..]);
        points[2 * i + 1] = ops.mul_add(odd, ops.splat(pair.point), even);
        points[2 * i + 2] = ops.mul_add(odd, ops.splat(-pair.point), even);
    }
    points
}

#[inline(always)]
pub fn transform_filter<I: Isa, const N: usize>(isa: I, taps: [I::F32; 3]) -> [I::F32; N] {
    let (ops, scheme) = (isa.f32(), const { scheme(N) });
    let mut points = [taps[0]; N];
    points[N - 1] = taps[2];
    for (i, pair) in scheme.pairs.iter().enumerate() {
        let even = ops.mul_add(taps[2], ops.splat(pair.point * pair.point), taps[0]);
        points[2 * i + 1] = ops.mul_add(taps[1], ops.splat(pair.point), even);
        points[2 * i + 2] = ops.mul_add(taps[1], ops.splat(-pair.point), even);
    }
    points
}

/// What [`transform_filter`] multiplies each tap by to give the point at `index`.
pub fn tap_weights<const N: usize>(index: usize) -> [f32; 3] {
    match index {
        0 => [1.0, 0.0, 0.0],
        _ if index == N - 1 => [0.0, 0.0, 1.0],
        _ => {
            let point = const { scheme(N) }.pairs[(index - 1) / 2].point;
            [1.0, if index % 2 == 1 { point } else { -point }, point * point]
        }
    }
}

/// The outputs are the first `N - 2` values.
#[inline(always)]
pub fn transform_output<I: Isa, const N: usize>(isa: I, points: [I::F32; N]) -> [I::F32; N] {
    let (ops, scheme) = (isa.f32(), const { scheme(N) });
    let mut pixels = [ops.zero(); N];
    pixels[0] = points[0];
    pixels[N - 3] = ops.mul(points[N - 1], ops.splat(scheme.infinity_scale));
    for (i, pair) in scheme.pairs.iter().enumerate() {
        let (plus, minus) = (points[2 * i + 1], points[2 * i + 2]);
        let by_parity = [ops.add(plus, minus), ops.sub(plus, minus)];
        let mut factor = pair.scale;
        for power in 0..N - 2 {
            pixels[power] = ops.mul_add(by_parity[power % 2], ops.splat(factor), pixels[power]);
            factor *= pair.point;
        }
    }
    pixels
}

/// The weighted sum of every other value.
#[inline(always)]
fn weigh_alternate<I: Isa>(isa: I, weights: &[f32], values: &[I::F32]) -> I::F32 {
    let (ops, last) = (isa.f32(), weights.len() - 1);
    let mut sum = ops.mul(values[2 * last], ops.splat(weights[last]));
    for k in 0..last {
        sum = ops.mul_add(values[2 * k], ops.splat(weights[k]), sum);
    }
    sum
}
