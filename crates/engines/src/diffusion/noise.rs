//! Seeded noise. It is made on the processor, so that every device gets the same, and in the way
//! that `torch.randn` makes it there, so that a seed gives the picture that it gives in diffusers.

use std::f32::consts::TAU;

use candle_core::{Device, Result, Tensor};
use rand_mt::Mt;

pub struct Noise(Mt);

/// PyTorch turns uniform numbers into normal ones this many at a time.
const BLOCK: usize = 16;

impl Noise {
    pub fn new(seed: u64) -> Self {
        // PyTorch drops the high half. Mixing it in keeps larger seeds apart from small ones.
        let (high, low) = ((seed >> 32) as u32, seed as u32);
        Self(Mt::new(low.wrapping_add(high.wrapping_mul(0x9e37_79b9))))
    }

    /// Unit normal noise of this `(height, width, channels)`.
    pub fn draw(&mut self, (height, width, channels): (usize, usize, usize)) -> Result<Tensor> {
        let count = height * width * channels;
        let mut values: Vec<f32> = (0..count).map(|_| self.uniform()).collect();
        let (blocks, rest) = values.as_chunks_mut();
        blocks.iter_mut().for_each(box_muller);
        if !rest.is_empty()
            && let Some(last) = values.last_chunk_mut()
        {
            last.fill_with(|| self.uniform());
            box_muller(last);
        }
        let planes = Tensor::from_vec(values, (channels, height, width), &Device::Cpu)?;
        planes.permute((1, 2, 0))?.contiguous()
    }

    fn uniform(&mut self) -> f32 {
        const STEPS: u32 = 1 << f32::MANTISSA_DIGITS;
        (self.0.next_u32() % STEPS) as f32 / STEPS as f32
    }
}

fn box_muller(block: &mut [f32; BLOCK]) {
    let (first, second) = block.split_at_mut(BLOCK / 2);
    for (a, b) in first.iter_mut().zip(second) {
        let radius = (-2.0 * (1.0 - *a).ln()).sqrt();
        let (sine, cosine) = (TAU * *b).sin_cos();
        (*a, *b) = (radius * cosine, radius * sine);
    }
}
