//! Recordings in any common format, streamed as mono samples at the rate that the caller wants.

mod codec;
mod container;
mod decoder;
mod repair;
mod resample;

use std::io;
use std::path::Path;

use covey_protocol::Seconds;

use container::Container;
use decoder::Decoder;
use resample::Resampler;

const FORMATS: &str = "WAV, FLAC, MP3, M4A or Ogg";

/// Headers and decoders count an encoder's padding differently, so a little may seem to be missing.
const LENGTH_SLACK_S: f64 = 0.15;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct AudioInfo {
    /// As the header gives it, so a truncated file holds less.
    pub duration_s: f64,
    pub sample_rate: u32,
}

/// Decodes a recording block by block, in constant memory.
pub struct Reader {
    decoder: Decoder,
    resampler: Resampler,
    finished: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum AudioError {
    #[error("The file is empty.")]
    Empty,
    #[error("The file is not audio in a format that Covey reads. Convert it to {FORMATS}.")]
    NotAudio,
    #[error("The file has no sound track.")]
    NoSoundTrack,
    #[error("The recording uses {0}, which Covey cannot decode. Convert it to WAV, FLAC or MP3.")]
    UnsupportedCodec(&'static str),
    #[error("The recording has a sample rate of {0} Hz. Convert it to between 1 and 768 kHz.")]
    UnsupportedRate(u32),
    #[error(
        "The recording is cut short or damaged, and none of it could be read: the index that an \
         M4A or MP4 file needs is lost. Copy or export it again."
    )]
    IndexLost,
    #[error("The recording holds no sound that could be read. Copy or export it again.")]
    NoSound,
    #[error("The file could not be read: {0}.")]
    Io(#[from] io::Error),
}

/// Checks that a file is a recording whose first sound decodes, and finds its length.
pub fn probe(path: &Path) -> Result<AudioInfo, AudioError> {
    let decoder = Decoder::new(Container::open(path)?)?;
    let sample_rate = decoder.sample_rate();
    let duration_s = match decoder.container().declared_s() {
        Some(declared_s) => declared_s,
        None => Container::open(path)?.measure_s()?,
    };
    Ok(AudioInfo { duration_s, sample_rate })
}

impl Reader {
    pub fn open(path: &Path, sample_rate: u32) -> Result<Self, AudioError> {
        let decoder = Decoder::new(Container::open(path)?)?;
        let resampler = Resampler::new(decoder.sample_rate(), sample_rate)?;
        Ok(Self { decoder, resampler, finished: false })
    }

    /// Appends the next block to `out`, or appends nothing and returns false at the end.
    pub fn read(&mut self, out: &mut Vec<f32>) -> Result<bool, AudioError> {
        let start = out.len();
        while out.len() == start && !self.finished {
            // Joined recordings can change rate part of the way through.
            if self.decoder.sample_rate() != self.resampler.input_rate() {
                self.resampler.flush(out);
                self.resampler =
                    Resampler::new(self.decoder.sample_rate(), self.resampler.output_rate())?;
            }
            self.resampler.push(self.decoder.block(), out);
            if !self.decoder.advance()? {
                self.resampler.flush(out);
                self.finished = true;
            }
        }
        Ok(out.len() > start)
    }

    /// What people should know about the part that could not be read. Ask after the last block.
    pub fn warning(&self) -> Option<String> {
        let container = self.decoder.container();
        let read_s = self.decoder.position_s();
        let cut = match container.declared_s() {
            Some(declared_s) if read_s + LENGTH_SLACK_S < declared_s => Some(format!(
                "The recording is cut short: only the first {} of {} could be read.",
                Seconds(read_s),
                Seconds(declared_s)
            )),
            _ if container.broke_off() => Some(format!(
                "The recording is cut short: only the first {} could be read.",
                Seconds(read_s)
            )),
            _ => None,
        };
        let damaged_s = self.decoder.damaged_s();
        let damaged = (damaged_s > LENGTH_SLACK_S).then(|| {
            format!("The recording is damaged: {} of it was read as silence.", Seconds(damaged_s))
        });
        cut.into_iter().chain(damaged).reduce(|cut, damaged| format!("{cut} {damaged}"))
    }
}
