//! Changes the sample rate of a stream, keeping its length and timing.

use rubato::audioadapter_buffers::direct::InterleavedSlice;
use rubato::{Fft, FixedSync, Resampler as _};

use super::AudioError;

const CHUNK_FRAMES: usize = 2048;

pub struct Resampler {
    input_rate: u32,
    output_rate: u32,
    /// Absent when the rates are equal.
    filter: Option<Fft<f32>>,
    pending: Vec<f32>,
    /// Output still to be dropped, because the filter delays the signal by this much.
    delay: usize,
    taken: u64,
    given: u64,
}

impl Resampler {
    pub fn new(input_rate: u32, output_rate: u32) -> Result<Self, AudioError> {
        let (input, output) = (input_rate as usize, output_rate as usize);
        let filter = (input != output)
            .then(|| Fft::new(input, output, CHUNK_FRAMES, 1, FixedSync::Both))
            .transpose()
            .map_err(|_| AudioError::UnsupportedRate(input_rate.min(output_rate)))?;
        let delay = filter.as_ref().map_or(0, Fft::output_delay);
        Ok(Self { input_rate, output_rate, filter, pending: Vec::new(), delay, taken: 0, given: 0 })
    }

    pub fn input_rate(&self) -> u32 {
        self.input_rate
    }

    pub fn output_rate(&self) -> u32 {
        self.output_rate
    }

    /// Takes `samples`, and appends to `out` whatever is ready.
    pub fn push(&mut self, samples: &[f32], out: &mut Vec<f32>) {
        let start = out.len();
        self.taken += samples.len() as u64;
        match &mut self.filter {
            None => out.extend_from_slice(samples),
            Some(filter) => {
                self.pending.extend_from_slice(samples);
                let mut used = 0;
                for chunk in self.pending.chunks_exact(filter.input_frames_next()) {
                    filter_chunk(filter, chunk, out);
                    used += chunk.len();
                }
                self.pending.drain(..used);
                let dropped = self.delay.min(out.len() - start);
                out.drain(start..start + dropped);
                self.delay -= dropped;
            }
        }
        self.given += (out.len() - start) as u64;
    }

    /// Ends the stream, appending what is still inside the filter.
    pub fn flush(&mut self, out: &mut Vec<f32>) {
        let total = (self.taken * u64::from(self.output_rate)).div_ceil(self.input_rate.into());
        let end = out.len() + total.saturating_sub(self.given) as usize;
        while out.len() < end {
            self.push(&[0.0; CHUNK_FRAMES], out);
        }
        out.truncate(end);
    }
}

fn filter_chunk(filter: &mut Fft<f32>, chunk: &[f32], out: &mut Vec<f32>) {
    let input = InterleavedSlice::new(chunk, 1, chunk.len()).expect("one sample is one frame");
    let output = filter.process(&input, None).expect("the chunk has the size that it asked for");
    out.extend(output.take_data());
}

#[cfg(test)]
mod tests {
    use std::f64::consts::TAU;

    use super::*;

    fn tone(hertz: f64, rate: u32) -> Vec<f32> {
        (0..rate).map(|n| (TAU * hertz * f64::from(n) / f64::from(rate)).sin() as f32).collect()
    }

    fn to_16k(samples: &[f32], rate: u32) -> Vec<f32> {
        let mut resampler = Resampler::new(rate, 16_000).unwrap();
        let mut out = Vec::new();
        samples.chunks(777).for_each(|block| resampler.push(block, &mut out));
        resampler.flush(&mut out);
        out
    }

    #[test]
    fn length_and_timing_are_kept_at_any_rate() {
        let expected = tone(200.0, 16_000);
        for rate in [8_000, 11_025, 16_000, 22_050, 44_100, 44_101, 48_000, 192_000] {
            let out = to_16k(&tone(200.0, rate), rate);
            assert_eq!(out.len(), 16_000, "{rate} Hz");
            let worst = (500..15_500).map(|n| (out[n] - expected[n]).abs()).fold(0.0, f32::max);
            // Being one sample late would give 0.08.
            assert!(worst < 0.08, "{rate} Hz is off by {worst}");
        }
    }

    #[test]
    fn sound_above_the_new_limit_is_removed_rather_than_folded_down() {
        let out = to_16k(&tone(9_000.0, 48_000), 48_000);
        assert!(out[500..15_500].iter().all(|sample| sample.abs() < 1e-3));
    }
}
