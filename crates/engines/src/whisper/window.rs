//! A stretch of a recording, and what can be told from its sound without a model.

use std::ops::Range;

use super::mel::SAMPLE_RATE;

/// At most 30 seconds of a recording.
pub struct Window {
    /// How many samples come before it.
    pub offset: usize,
    pub samples: Vec<f32>,
}

/// Loudness is measured in ticks of 20 ms, which is also the step of Whisper's timestamps.
pub const TICK: usize = SAMPLE_RATE / 50;
/// The gaps inside words are shorter than this.
const PAUSE_TICKS: usize = 12;
const SYLLABLE_TICKS: usize = 5;
/// The power of the last bit of 16-bit audio.
const SILENCE: f32 = 1e-9;

impl Window {
    pub fn duration_s(&self) -> f64 {
        seconds(self.samples.len())
    }

    /// Keeps the first `len` samples and returns the others.
    pub fn split_off(&mut self, len: usize) -> Self {
        Self { offset: self.offset + len, samples: self.samples.split_off(len) }
    }

    /// Cuts at the best pause in the middle half.
    pub fn halves(mut self) -> [Self; 2] {
        let quarter = self.samples.len() / 4;
        let second = self.split_off(quarter + pause(&self.samples[quarter..3 * quarter]));
        [self, second]
    }

    /// Drops the silence or steady noise at both ends, where Whisper would invent words and
    /// misplace its first timestamp. Returns nothing if that is all there is.
    pub fn trimmed(mut self) -> Option<Self> {
        /// Kept beyond the first and last sound, for soft beginnings and endings.
        const MARGIN: usize = SAMPLE_RATE / 2;
        let levels = levels(&self.samples, SYLLABLE_TICKS);
        // Speech always rises and falls.
        let background = quantile(&levels, 0.1);
        let is_sound = |&level: &f32| level > SILENCE.max(2.0 * background);
        let start = levels.iter().position(is_sound)? * TICK;
        let end = (levels.iter().rposition(is_sound)? + SYLLABLE_TICKS) * TICK;
        self.samples.truncate(end + MARGIN);
        Some(self.split_off(start.saturating_sub(MARGIN)))
    }

    /// Whether, after the first `len` samples, there is a word's worth of sound about as loud as
    /// the rest.
    pub fn is_loud_after(&self, len: usize) -> bool {
        const WORD_TICKS: usize = 25;
        let levels = levels(&self.samples, SYLLABLE_TICKS);
        let loud = (quantile(&levels, 0.9) / 30.0).max(2.0 * quantile(&levels, 0.1));
        levels.iter().skip(len / TICK).filter(|&&level| level > loud).count() >= WORD_TICKS
    }

    /// Whether the sound ever has a pitch for as long as a short vowel. Wind, traffic and breath
    /// have none.
    pub fn has_pitch(&self) -> bool {
        const PERIODS: Range<usize> = SAMPLE_RATE / 400..SAMPLE_RATE / 65;
        const VOWEL_TICKS: usize = 3;
        const LIKENESS: f32 = 0.55;
        let repeats = |stretch: &[f32]| {
            let tick = &stretch[..TICK];
            let energy = dot(tick, tick);
            energy > SILENCE * TICK as f32
                && PERIODS.map(|period| &stretch[period..][..TICK]).any(|later| {
                    let product = dot(tick, later);
                    product > LIKENESS * energy && product > LIKENESS * dot(later, later)
                })
        };
        let mut run = 0;
        voice_band(&self.samples).windows(TICK + PERIODS.end).step_by(TICK).any(|stretch| {
            run = if repeats(stretch) { run + 1 } else { 0 };
            run == VOWEL_TICKS
        })
    }
}

pub fn seconds(samples: usize) -> f64 {
    samples as f64 / SAMPLE_RATE as f64
}

/// The middle of the quietest stretch. A later one wins if it is nearly as quiet.
pub fn pause(samples: &[f32]) -> usize {
    const DECIBELS_PER_TICK: f32 = 0.02;
    let costs = levels(samples, PAUSE_TICKS).into_iter().enumerate().map(|(tick, level)| {
        (tick, 10.0 * (level + SILENCE).log10() - DECIBELS_PER_TICK * tick as f32)
    });
    let best = costs.min_by(|a, b| a.1.total_cmp(&b.1));
    best.map_or(samples.len() / 2, |(tick, _)| (tick + PAUSE_TICKS / 2) * TICK)
}

/// The mean power of the voice band over `span` ticks from each tick on.
fn levels(samples: &[f32], span: usize) -> Vec<f32> {
    let band = voice_band(samples);
    let ticks: Vec<f32> =
        band.chunks_exact(TICK).map(|tick| dot(tick, tick) / TICK as f32).collect();
    ticks.windows(span).map(|ticks| ticks.iter().sum::<f32>() / span as f32).collect()
}

/// From about 300 Hz to 2 kHz, where voices are strong, and rumble and hiss are not.
fn voice_band(samples: &[f32]) -> Vec<f32> {
    let first = samples.first().copied().unwrap_or(0.0);
    let (mut below_band, mut below_top) = (first, first);
    let filter = |sample: &f32| {
        // The offset keeps a decay into silence away from the slow subnormal numbers.
        let sample = sample + 1e-9;
        below_band += 0.11 * (sample - below_band);
        below_top += 0.55 * (sample - below_top);
        below_top - below_band
    };
    samples.iter().map(filter).collect()
}

fn dot(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn quantile(levels: &[f32], share: f32) -> f32 {
    let mut sorted = levels.to_vec();
    sorted.sort_by(f32::total_cmp);
    sorted.get((share * levels.len() as f32) as usize).copied().unwrap_or(0.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A 500 Hz tone whose amplitude is `loudness` of the time in seconds.
    fn tone(duration_s: usize, loudness: impl Fn(f64) -> f32) -> Window {
        let sample = |n| loudness(seconds(n)) * (n as f32 * std::f32::consts::TAU / 32.0).sin();
        Window { offset: 0, samples: (0..duration_s * SAMPLE_RATE).map(sample).collect() }
    }

    #[test]
    fn a_cut_prefers_a_real_pause_to_a_later_gap_inside_a_word() {
        let quiet = |at| (3.0..3.4).contains(&at) || (7.0..7.08).contains(&at);
        let sound = tone(8, |at| if quiet(at) { 0.001 } else { 0.3 });
        assert!((3.1..3.3).contains(&seconds(pause(&sound.samples))));
    }

    #[test]
    fn steady_sound_is_trimmed_away() {
        assert!(tone(10, |_| 0.0).trimmed().is_none());
        assert!(tone(10, |_| 0.3).trimmed().is_none());
        let word = tone(10, |at| if (4.0..5.0).contains(&at) { 0.3 } else { 0.05 });
        let word = word.trimmed().unwrap();
        assert!((3.3..3.6).contains(&seconds(word.offset)));
        assert!((2.0..2.3).contains(&word.duration_s()));
    }

    #[test]
    fn a_tone_has_pitch_even_in_noise_and_noise_alone_has_none() {
        let mut rng = fastrand::Rng::with_seed(1);
        for (loudness, has_pitch) in [(0.2, true), (0.0, false)] {
            let mut sound = tone(5, |at| if (2.0..2.2).contains(&at) { loudness } else { 0.0 });
            sound.samples.iter_mut().for_each(|sample| *sample += 0.3 * (rng.f32() - 0.5));
            assert_eq!(sound.has_pitch(), has_pitch);
        }
    }

    #[test]
    fn faint_sound_after_the_words_is_not_taken_for_more_words() {
        let sound = tone(10, |at| if at < 5.0 { 0.3 } else { 0.01 });
        assert!(sound.is_loud_after(3 * SAMPLE_RATE));
        assert!(!sound.is_loud_after(5 * SAMPLE_RATE));
    }
}
