//! Cuts a recording at its pauses into windows that can be transcribed independently.

use std::path::Path;

use covey_media::audio::{AudioError, Reader};

use super::mel::{SAMPLE_RATE, WINDOW_SAMPLES};

/// At most 30 seconds of a recording.
pub struct Window {
    /// How many samples come before it.
    pub offset: usize,
    pub samples: Vec<f32>,
}

/// Reads windows one by one, and holds little more than one in memory.
pub struct Windows {
    reader: Reader,
    unread: Window,
}

/// Loudness is measured in ticks of 20 ms, which is also the step of Whisper's timestamps.
pub const TICK: usize = SAMPLE_RATE / 50;
/// A window is cut no earlier than this, since a short one costs as much as a full one.
const EARLIEST_CUT: usize = 22 * SAMPLE_RATE;
/// The gaps inside words are shorter than this.
const PAUSE_TICKS: usize = 12;
const SYLLABLE_TICKS: usize = 5;
/// The power of the last bit of 16-bit audio.
const SILENCE: f32 = 1e-9;

impl Windows {
    pub fn open(path: &Path) -> Result<Self, AudioError> {
        let reader = Reader::open(path, SAMPLE_RATE as u32)?;
        Ok(Self { reader, unread: Window { offset: 0, samples: Vec::new() } })
    }

    pub fn next(&mut self) -> Result<Option<Window>, AudioError> {
        let samples = &mut self.unread.samples;
        while samples.len() <= WINDOW_SAMPLES && self.reader.read(samples)? {}
        let cut = match samples.len() {
            0 => return Ok(None),
            len @ ..=WINDOW_SAMPLES => len,
            _ => EARLIEST_CUT + pause(&samples[EARLIEST_CUT..WINDOW_SAMPLES]),
        };
        let rest = self.unread.split_off(cut);
        Ok(Some(std::mem::replace(&mut self.unread, rest)))
    }

    /// The length of the windows that have been read.
    pub fn read_s(&self) -> f64 {
        seconds(self.unread.offset)
    }

    pub fn warning(&self) -> Option<String> {
        self.reader.warning()
    }
}

impl Window {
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
        // Speech always rises and falls, though a word or two may be too short to show it.
        let background =
            if self.samples.len() < SAMPLE_RATE { 0.0 } else { quantile(&levels, 0.1) };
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
}

pub fn seconds(samples: usize) -> f64 {
    samples as f64 / SAMPLE_RATE as f64
}

/// The middle of the quietest stretch. A later one wins if it is nearly as quiet.
fn pause(samples: &[f32]) -> usize {
    const DECIBELS_PER_TICK: f32 = 0.02;
    let costs = levels(samples, PAUSE_TICKS).into_iter().enumerate().map(|(tick, level)| {
        (tick, 10.0 * (level + SILENCE).log10() - DECIBELS_PER_TICK * tick as f32)
    });
    let best = costs.min_by(|a, b| a.1.total_cmp(&b.1));
    best.map_or(samples.len() / 2, |(tick, _)| (tick + PAUSE_TICKS / 2) * TICK)
}

/// The mean power over `span` ticks from each tick on, between about 300 Hz and 2 kHz: where voices
/// are strong, and rumble and hiss are not.
fn levels(samples: &[f32], span: usize) -> Vec<f32> {
    let first = samples.first().copied().unwrap_or(0.0);
    let (mut below_band, mut below_top) = (first, first);
    let ticks = samples.chunks_exact(TICK).map(|tick| {
        let powers = tick.iter().map(|sample| {
            below_band += 0.11 * (sample - below_band);
            below_top += 0.55 * (sample - below_top);
            (below_top - below_band).powi(2)
        });
        powers.sum::<f32>() / TICK as f32
    });
    let ticks: Vec<f32> = ticks.collect();
    ticks.windows(span).map(|ticks| ticks.iter().sum::<f32>() / span as f32).collect()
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
        assert!((2.0..2.3).contains(&seconds(word.samples.len())));
    }

    #[test]
    fn faint_sound_after_the_words_is_not_taken_for_more_words() {
        let sound = tone(10, |at| if at < 5.0 { 0.3 } else { 0.01 });
        assert!(sound.is_loud_after(3 * SAMPLE_RATE));
        assert!(!sound.is_loud_after(5 * SAMPLE_RATE));
    }
}
