//! The parts of a softmax, over plain slices.

use std::f32::consts::{LN_2, LOG2_E};

use rten_simd::ops::{BitOps, IntOps, NumOps};
use rten_simd::{Isa, Simd};

use crate::simd::dispatch;

/// The largest of some logits, and what a softmax over them would divide by.
#[derive(Debug, Clone, Copy)]
pub struct Peak {
    /// The first place that holds the largest logit.
    pub index: usize,
    pub logit: f32,
    /// The logarithm of the sum of every logit's exponential.
    pub log_total: f32,
}

impl Peak {
    /// Of no logits at all, both numbers are minus infinity.
    pub fn of(logits: &[f32]) -> Self {
        const CHUNK: usize = 256;
        let mut peak = Self { index: 0, logit: f32::NEG_INFINITY, log_total: f32::NEG_INFINITY };
        for (index, chunk) in logits.chunks(CHUNK).enumerate() {
            let mut weights = [0.0; CHUNK];
            weights[..chunk.len()].copy_from_slice(chunk);
            let (logit, total) = exponentiate(&mut weights, chunk.len(), 1.0);
            if logit > peak.logit {
                let within = chunk.iter().position(|&other| other == logit).unwrap_or(0);
                (peak.index, peak.logit) = (index * CHUNK + within, logit);
            }
            peak.log_total = log_add(peak.log_total, logit + total.ln());
        }
        peak
    }
}

/// `ln(eᵃ + eᵇ)`
pub fn log_add(a: f32, b: f32) -> f32 {
    let (low, high) = (a.min(b), a.max(b));
    if low == f32::NEG_INFINITY { high } else { high + (low - high).exp().ln_1p() }
}

/// [`exponentiate`] needs room for the visible scores to be padded to a multiple of this.
pub const PADDING: usize = 32;

/// Replaces each of the first `visible` scores by `exp(scale × (score − peak))`, and the others by
/// zero. Returns the peak and the sum.
pub fn exponentiate(scores: &mut [f32], visible: usize, scale: f32) -> (f32, f32) {
    let padded = &mut scores[..visible.next_multiple_of(PADDING)];
    padded[visible..].fill(f32::NEG_INFINITY);
    let peak_and_total = dispatch!(|isa| exponentiate_padded(isa, padded, scale));
    scores[visible..].fill(0.0);
    peak_and_total
}

#[inline(always)]
fn exponentiate_padded<I: Isa>(isa: I, scores: &mut [f32], scale: f32) -> (f32, f32) {
    let ops = isa.f32();
    let mut peaks = [ops.splat(f32::NEG_INFINITY); 2];
    for pair in scores.chunks_exact(2 * ops.len()) {
        peaks[0] = ops.max(peaks[0], ops.load(pair));
        peaks[1] = ops.max(peaks[1], ops.load(&pair[ops.len()..]));
    }
    let peak = ops.max(peaks[0], peaks[1]).to_array().into_iter().fold(f32::NEG_INFINITY, f32::max);

    let (shift, factor, mut total) = (ops.splat(peak), ops.splat(scale * LOG2_E), ops.zero());
    for pair in scores.chunks_exact_mut(2 * ops.len()) {
        let (left, right) = pair.split_at_mut(ops.len());
        let a = exp2(isa, ops.mul(ops.sub(ops.load(left), shift), factor));
        let b = exp2(isa, ops.mul(ops.sub(ops.load(right), shift), factor));
        total = ops.add(total, ops.add(a, b));
        ops.store(a, left);
        ops.store(b, right);
    }
    (peak, ops.sum(total))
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{exact, on_every_instruction_set, random};

    #[test]
    fn peaks_match_candle() {
        on_every_instruction_set(|| {
            for len in [1, 33, 256, 1001] {
                let logits = (random(&[len], 1) * 40.0)?;
                let peak = Peak::of(&logits.to_vec1()?);
                assert_eq!(peak.index as u32, logits.argmax(0)?.to_scalar::<u32>()?);
                let log_total: f64 = exact(&logits).log_sum_exp(0)?.to_scalar()?;
                assert!((f64::from(peak.log_total) - log_total).abs() < 1e-4);
            }
            assert_eq!(Peak::of(&[]).log_total, f32::NEG_INFINITY);
            Ok(())
        });
    }
}
