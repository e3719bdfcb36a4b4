//! The log-mel spectrogram that Whisper listens to.

use std::f32::consts::TAU;
use std::sync::Arc;

use candle_core::{Device, Result, Tensor};
use realfft::{RealFftPlanner, RealToComplex};

pub const SAMPLE_RATE: usize = 16_000;
/// Whisper always hears 30 seconds. Shorter sound is padded with silence.
pub const WINDOW_SAMPLES: usize = 30 * SAMPLE_RATE;
pub const FRAMES: usize = WINDOW_SAMPLES / HOP;

const HOP: usize = 160;
const FFT_LEN: usize = 400;

pub struct Spectrogram {
    fft: Arc<dyn RealToComplex<f32>>,
    hann: Vec<f32>,
    filters: Vec<Filter>,
}

/// A triangle over the frequency bins from `first_bin` on.
struct Filter {
    first_bin: usize,
    weights: Vec<f32>,
}

impl Spectrogram {
    pub fn new(mel_bins: usize) -> Self {
        let top = hertz_to_mel(SAMPLE_RATE as f64 / 2.0);
        let edge = |index: usize| mel_to_hertz(top * index as f64 / (mel_bins + 1) as f64);
        let hann = |n: usize| 0.5 - 0.5 * (TAU * n as f32 / FFT_LEN as f32).cos();
        Self {
            fft: RealFftPlanner::new().plan_fft_forward(FFT_LEN),
            hann: (0..FFT_LEN).map(hann).collect(),
            filters: (0..mel_bins)
                .map(|m| Filter::new(edge(m), edge(m + 1), edge(m + 2)))
                .collect(),
        }
    }

    /// Turns at most [`WINDOW_SAMPLES`] samples into `[FRAMES, mel bins]`.
    pub fn of(&self, samples: &[f32]) -> Result<Tensor> {
        let padded = centred(samples);
        let mut frame = self.fft.make_input_vec();
        let (mut spectrum, mut scratch) = (self.fft.make_output_vec(), self.fft.make_scratch_vec());
        let mut mels = Vec::with_capacity(FRAMES * self.filters.len());
        for samples in padded.windows(FFT_LEN).step_by(HOP).take(FRAMES) {
            for ((x, sample), hann) in frame.iter_mut().zip(samples).zip(&self.hann) {
                *x = sample * hann;
            }
            self.fft
                .process_with_scratch(&mut frame, &mut spectrum, &mut scratch)
                .map_err(candle_core::Error::wrap)?;
            mels.extend(self.filters.iter().map(|filter| {
                let bins = spectrum[filter.first_bin..].iter().zip(&filter.weights);
                let power: f32 = bins.map(|(bin, weight)| bin.norm_sqr() * weight).sum();
                power.max(1e-10).log10()
            }));
        }
        // The model was trained on the top 80 dB, moved to between about -1 and 1.
        let floor = mels.iter().copied().fold(f32::MIN, f32::max) - 8.0;
        mels.iter_mut().for_each(|mel| *mel = (mel.max(floor) + 4.0) / 4.0);
        Tensor::from_vec(mels, (FRAMES, self.filters.len()), &Device::Cpu)
    }
}

impl Filter {
    /// Every filter has the same area.
    fn new(low: f64, peak: f64, high: f64) -> Self {
        let bin_hertz = SAMPLE_RATE as f64 / FFT_LEN as f64;
        let first_bin = (low / bin_hertz).ceil() as usize;
        let weights = (first_bin..=(high / bin_hertz) as usize).map(|bin| {
            let hertz = bin as f64 * bin_hertz;
            let height = f64::min((hertz - low) / (peak - low), (high - hertz) / (high - peak));
            (height * 2.0 / (high - low)) as f32
        });
        Self { first_bin, weights: weights.collect() }
    }
}

/// Fills the window with silence, then mirrors half a frame at each end.
fn centred(samples: &[f32]) -> Vec<f32> {
    const HALF: usize = FFT_LEN / 2;
    let mut padded = vec![0.0; WINDOW_SAMPLES + FFT_LEN];
    padded[HALF..][..samples.len()].copy_from_slice(samples);
    let last = HALF + WINDOW_SAMPLES - 1;
    for n in 1..=HALF {
        padded[HALF - n] = padded[HALF + n];
        padded[last + n] = padded[last - n];
    }
    padded
}

// Slaney's scale: linear up to 15 mels at 1 kHz, then 27 mels for every factor of 6.4.
fn hertz_to_mel(hertz: f64) -> f64 {
    if hertz < 1000.0 { hertz * 0.015 } else { 15.0 + 27.0 * (hertz / 1000.0).log(6.4) }
}

fn mel_to_hertz(mel: f64) -> f64 {
    if mel < 15.0 { mel / 0.015 } else { 1000.0 * 6.4f64.powf((mel - 15.0) / 27.0) }
}
