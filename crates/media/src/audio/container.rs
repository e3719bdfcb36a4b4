//! Finds a file's sound track and hands out its packets.

use std::fs::File;
use std::io::{self, Cursor, Read, Seek};
use std::path::Path;

use symphonia::core::codecs::audio::AudioCodecParameters;
use symphonia::core::errors::Error;
use symphonia::core::formats::well_known::*;
use symphonia::core::formats::{FormatReader, Track, TrackType};
use symphonia::core::io::{MediaSource, MediaSourceStream, ReadOnlySource};
use symphonia::core::packet::Packet;

use super::AudioError;
use super::repair::{WholeMp4, unfinished_wav};

/// How much of a file is searched for the start of a WAV's samples.
const HEAD_BYTES: u64 = 64 * 1024;

/// Containers that symphonia does not know, by their first bytes.
const FOREIGN: [(&[u8], &str); 4] = [
    (b"#!AMR", "AMR"),
    (b"\x30\x26\xb2\x75", "Windows Media Audio"),
    (b"wvpk", "WavPack"),
    (b"RF64", "RF64"),
];

pub struct Container {
    format: Box<dyn FormatReader>,
    track: Track,
    declared_s: Option<f64>,
    broke_off: bool,
}

pub enum Next {
    Packet(Packet),
    /// Another stream begins, as in chained Ogg files, and needs a new decoder.
    NewStream,
    End,
}

impl Container {
    pub fn open(path: &Path) -> Result<Self, AudioError> {
        let format = open_format(path)?;
        let track = sound_track(&*format)?;
        Ok(Self { declared_s: declared_s(&track), format, track, broke_off: false })
    }

    pub fn codec(&self) -> Option<&AudioCodecParameters> {
        self.track.codec_params.as_ref()?.audio()
    }

    /// Whether the file is frames with no wrapper, which other data can resemble by chance.
    pub fn is_bare(&self) -> bool {
        is_bare(&*self.format)
    }

    /// The length that the file's header promises, if it has one.
    pub fn declared_s(&self) -> Option<f64> {
        self.declared_s
    }

    /// Whether the packets stopped before the format's own mark of the end.
    pub fn broke_off(&self) -> bool {
        self.broke_off
    }

    /// When `packet` begins, by the container's own clock.
    pub fn start_s(&self, packet: &Packet) -> f64 {
        let time = self.track.time_base.and_then(|base| base.calc_time(packet.pts));
        time.map_or(0.0, |time| time.as_secs_f64())
    }

    /// Finds the length from the last packet's time, without decoding anything.
    pub fn measure_s(mut self) -> Result<f64, AudioError> {
        let (mut earlier_streams_s, mut stream_s) = (0.0, 0.0);
        loop {
            match self.next()? {
                Next::Packet(packet) => stream_s = self.start_s(&packet).max(0.0),
                Next::NewStream => earlier_streams_s += std::mem::take(&mut stream_s),
                Next::End => return Ok(earlier_streams_s + stream_s),
            }
        }
    }

    pub fn next(&mut self) -> Result<Next, AudioError> {
        loop {
            match self.format.next_packet() {
                Ok(Some(packet)) if packet.track_id == self.track.id => {
                    return Ok(Next::Packet(packet));
                }
                Ok(Some(_)) => {}
                Ok(None) => return Ok(Next::End),
                Err(Error::ResetRequired) => {
                    self.track = sound_track(&*self.format)?;
                    return Ok(Next::NewStream);
                }
                Err(Error::IoError(error)) if error.kind() != io::ErrorKind::UnexpectedEof => {
                    return Err(error.into());
                }
                Err(_) => {
                    // A WAV or WebM file of unknown length has no other way to end.
                    let format = self.format.format_info().format;
                    self.broke_off = ![FORMAT_ID_WAVE, FORMAT_ID_MKV].contains(&format);
                    return Ok(Next::End);
                }
            }
        }
    }
}

fn open_format(path: &Path) -> Result<Box<dyn FormatReader>, AudioError> {
    let mut file = File::open(path)?;
    let mut head = Vec::new();
    file.by_ref().take(HEAD_BYTES).read_to_end(&mut head)?;
    if head.is_empty() {
        return Err(AudioError::Empty);
    }
    if let Some((_, name)) = FOREIGN.iter().find(|(magic, _)| head.starts_with(magic)) {
        return Err(AudioError::UnsupportedCodec(name));
    }
    if is_mp4(&head) {
        return recognise(WholeMp4::new(file)?, &head);
    }
    if is_wav(&head)
        && let Some(patched) = unfinished_wav(&head, file.metadata()?.len())
    {
        return recognise(ReadOnlySource::new(Cursor::new(patched).chain(file)), &head);
    }
    file.rewind()?;
    let format = recognise(file, &head)?;
    if is_bare(&*format) {
        // Where it can seek, symphonia guesses a missing length from the first frames' bit rate.
        // A guess must not pass for a promise.
        return recognise(ReadOnlySource::new(File::open(path)?), &head);
    }
    Ok(format)
}

fn recognise(
    source: impl MediaSource + 'static,
    head: &[u8],
) -> Result<Box<dyn FormatReader>, AudioError> {
    let stream = MediaSourceStream::new(Box::new(source), Default::default());
    let probe = symphonia::default::get_probe();
    probe.probe(&Default::default(), stream, Default::default(), Default::default()).map_err(
        |error| match error {
            Error::IoError(error) if error.kind() != io::ErrorKind::UnexpectedEof => error.into(),
            _ if is_mp4(head) => AudioError::IndexLost,
            Error::Unsupported(_) if is_wav(head) => {
                AudioError::UnsupportedCodec("a compressed kind of WAV")
            }
            _ if is_wav(head) || head.starts_with(b"fLaC") || head.starts_with(b"OggS") => {
                AudioError::NoSound
            }
            _ => AudioError::NotAudio,
        },
    )
}

fn sound_track(format: &dyn FormatReader) -> Result<Track, AudioError> {
    let track = format.default_track(TrackType::Audio);
    track.or_else(|| format.first_track(TrackType::Audio)).cloned().ok_or(AudioError::NoSoundTrack)
}

fn declared_s(track: &Track) -> Option<f64> {
    let seconds = track.time_base?.calc_duration(track.duration?)?.as_secs_f64();
    (seconds > 0.0).then_some(seconds)
}

fn is_bare(format: &dyn FormatReader) -> bool {
    [FORMAT_ID_MP1, FORMAT_ID_MP2, FORMAT_ID_MP3, FORMAT_ID_ADTS]
        .contains(&format.format_info().format)
}

fn is_wav(head: &[u8]) -> bool {
    head.starts_with(b"RIFF") && head.get(8..12) == Some(b"WAVE")
}

fn is_mp4(head: &[u8]) -> bool {
    // HEIC and AVIF photos share MP4's wrapper.
    let photos: [&[u8]; 3] = [b"ftyphei", b"ftypavi", b"ftypmif"];
    let brand = head.get(4..).unwrap_or_default();
    brand.starts_with(b"ftyp") && !photos.iter().any(|photo| brand.starts_with(photo))
}
