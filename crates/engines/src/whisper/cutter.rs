//! Cuts a recording at its pauses into windows that can be transcribed independently.

use std::path::Path;

use covey_media::audio::{AudioError, Reader};

use super::mel::{SAMPLE_RATE, WINDOW_SAMPLES};
use super::window::{Window, pause, seconds};

/// Reads windows one by one, and holds little more than one in memory.
pub struct Cutter {
    reader: Reader,
    unread: Window,
}

/// A window is cut no earlier than this, since a short one costs as much as a full one.
const EARLIEST_CUT: usize = 22 * SAMPLE_RATE;

impl Cutter {
    pub fn open(path: &Path) -> Result<Self, AudioError> {
        let reader = Reader::open(path, SAMPLE_RATE as u32)?;
        Ok(Self { reader, unread: Window { offset: 0, samples: Vec::new() } })
    }

    pub fn next(&mut self) -> Result<Option<Window>, AudioError> {
        self.read_ahead()?;
        let samples = &self.unread.samples;
        let cut = match samples.len() {
            0 => return Ok(None),
            len @ ..=WINDOW_SAMPLES => len,
            _ => EARLIEST_CUT + pause(&samples[EARLIEST_CUT..WINDOW_SAMPLES]),
        };
        let rest = self.unread.split_off(cut);
        Ok(Some(std::mem::replace(&mut self.unread, rest)))
    }

    /// Does the slow part of [`Self::next`] in advance.
    pub fn read_ahead(&mut self) -> Result<(), AudioError> {
        let samples = &mut self.unread.samples;
        while samples.len() <= WINDOW_SAMPLES && self.reader.read(samples)? {}
        Ok(())
    }

    /// The length of the windows that have been read.
    pub fn read_s(&self) -> f64 {
        seconds(self.unread.offset)
    }

    pub fn warning(&self) -> Option<String> {
        self.reader.warning()
    }
}
