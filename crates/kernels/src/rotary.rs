//! Rotary position embedding.

use candle_core::{Module, Result, Tensor, bail};
use candle_nn::rotary_emb::{rope, rope_i};

use crate::rows::{is_native, map_rows, with_rows};

/// Turns pairs of values in every head of `[1, tokens, heads × head size]` by each token's angles.
pub struct Rotary {
    /// Both are `[tokens, head size / 2]`.
    cosines: Tensor,
    sines: Tensor,
    pairing: Pairing,
}

/// Which two values of a head turn together.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Pairing {
    Neighbours,
    /// One from each half.
    Halves,
}

impl Rotary {
    /// `angles` has `pairs` of them for each token. Inputs have the type and device of `like`.
    pub fn new(angles: &[f64], pairs: usize, pairing: Pairing, like: &Tensor) -> Result<Self> {
        let table = |wave: fn(f64) -> f64| {
            Tensor::from_iter(angles.iter().map(|&angle| wave(angle) as f32), like.device())?
                .reshape(((), pairs))?
                .to_dtype(like.dtype())
        };
        Ok(Self { cosines: table(f64::cos)?, sines: table(f64::sin)?, pairing })
    }

    /// The angles by which `pairs` pairs turn at `position`, from the fastest to the slowest.
    pub fn angles(position: f64, pairs: usize, base: f64) -> impl Iterator<Item = f64> + Clone {
        (0..pairs).map(move |pair| position * base.powf(-(pair as f64) / pairs as f64))
    }

    fn turn(&self, head: &[f32], cosines: &[f32], sines: &[f32], output: &mut [f32]) {
        let pairs = cosines.len();
        for (pair, (cosine, sine)) in cosines.iter().zip(sines).enumerate() {
            let (a, b) = match self.pairing {
                Pairing::Neighbours => (2 * pair, 2 * pair + 1),
                Pairing::Halves => (pair, pair + pairs),
            };
            output[a] = head[a] * cosine - head[b] * sine;
            output[b] = head[a] * sine + head[b] * cosine;
        }
    }
}

impl Module for Rotary {
    /// An input with fewer tokens takes the first angles.
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let ((batch, tokens, width), (most, pairs)) = (input.dims3()?, self.sines.dims2()?);
        let size = 2 * pairs;
        if batch != 1 || tokens > most || !width.is_multiple_of(size) {
            bail!("{most} tokens' angles for heads of {size} do not fit {:?}", input.shape());
        }
        if !is_native(input) {
            let heads = input.reshape((1, tokens, (), size))?.transpose(1, 2)?.contiguous()?;
            let turn = if self.pairing == Pairing::Neighbours { rope_i } else { rope };
            return turn(&heads, &self.cosines, &self.sines)?.transpose(1, 2)?.flatten_from(2);
        }
        with_rows(&self.cosines, |cosines| {
            with_rows(&self.sines, |sines| {
                map_rows(input, |token, row, output| {
                    let [cosines, sines] = [cosines.row(token), sines.row(token)]
                        .map(|row| row.to_slice().expect("rows are contiguous"));
                    for (head, output) in row.chunks(size).zip(output.chunks_mut(size)) {
                        self.turn(head, cosines, sines, output);
                    }
                })
            })?
        })?
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{assert_close, exact, random};

    #[test]
    fn both_pairings_match_candle() -> Result<()> {
        let angles: Vec<_> = (0..50).flat_map(|at| Rotary::angles(at.into(), 7, 100.0)).collect();
        let input = random(&[1, 41, 3 * 14], 1);
        for pairing in [Pairing::Neighbours, Pairing::Halves] {
            let turned = |input: &Tensor| Rotary::new(&angles, 7, pairing, input)?.forward(input);
            assert_close(&turned(&input)?, &turned(&exact(&input))?, 1e-6);
        }
        Ok(())
    }
}
