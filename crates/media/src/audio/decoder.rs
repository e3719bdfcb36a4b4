//! Turns a sound track's packets into mono blocks at the track's own rate.

use symphonia::core::codecs::audio::well_known::*;
use symphonia::core::codecs::audio::{AudioCodecId, AudioDecoder, AudioDecoderOptions};
use symphonia::core::packet::Packet;

use super::container::{Container, Next};
use super::{AudioError, LENGTH_SLACK_S};

/// A file is refused when this many packets fail before the first sound.
const MAX_LEADING_FAILURES: usize = 32;

/// Codecs that symphonia's containers recognise and its decoders lack, in whole or in part.
const CODEC_NAMES: [(AudioCodecId, &str); 9] = [
    (CODEC_ID_AAC, "surround or high-efficiency AAC"),
    (CODEC_ID_AC3, "Dolby Digital (AC-3)"),
    (CODEC_ID_DCA, "DTS"),
    (CODEC_ID_EAC3, "Dolby Digital Plus (E-AC-3)"),
    (CODEC_ID_OPUS, "Opus"),
    (CODEC_ID_SPEEX, "Speex"),
    (CODEC_ID_TRUEHD, "Dolby TrueHD"),
    (CODEC_ID_WAVPACK, "WavPack"),
    (CODEC_ID_WMA, "Windows Media Audio"),
];

/// Always holds one decoded block, so a `Decoder` proves that the file has sound.
pub struct Decoder {
    container: Container,
    codec: Box<dyn AudioDecoder>,
    /// A packet that waits while the gap before it is filled.
    early: Option<Packet>,
    planes: Vec<Vec<f32>>,
    block: Vec<f32>,
    sample_rate: u32,
    position_s: f64,
    damaged_s: f64,
}

impl Decoder {
    pub fn new(container: Container) -> Result<Self, AudioError> {
        let mut decoder = Self {
            codec: make_codec(&container)?,
            container,
            early: None,
            planes: Vec::new(),
            block: Vec::new(),
            sample_rate: 0,
            position_s: 0.0,
            damaged_s: 0.0,
        };
        match decoder.advance()? {
            true => Ok(decoder),
            false if decoder.container.is_bare() => Err(AudioError::NotAudio),
            false => Err(AudioError::NoSound),
        }
    }

    pub fn container(&self) -> &Container {
        &self.container
    }

    pub fn block(&self) -> &[f32] {
        &self.block
    }

    /// The rate of the current block.
    pub fn sample_rate(&self) -> u32 {
        self.sample_rate
    }

    /// The time at the end of the current block.
    pub fn position_s(&self) -> f64 {
        self.position_s
    }

    /// How much would not decode, and was replaced by silence to keep later timestamps right.
    pub fn damaged_s(&self) -> f64 {
        self.damaged_s
    }

    /// Moves to the next block, or returns false at the end.
    pub fn advance(&mut self) -> Result<bool, AudioError> {
        let mut leading_failures = 0;
        while leading_failures < MAX_LEADING_FAILURES {
            let Some(packet) = self.next_packet()? else { break };
            let gap_s = self.gap_before_s(&packet);
            if gap_s > LENGTH_SLACK_S {
                self.early = Some(packet);
                self.fall_silent((gap_s.min(1.0) * f64::from(self.sample_rate)) as usize);
            } else if self.decode(&packet)? || self.decode_afresh(&packet)? {
                if self.block.is_empty() {
                    continue;
                }
            } else if self.position_s > 0.0 {
                self.fall_silent(self.block.len());
            } else {
                leading_failures += 1;
                continue;
            }
            self.position_s += self.block_s();
            return Ok(true);
        }
        Ok(false)
    }

    fn next_packet(&mut self) -> Result<Option<Packet>, AudioError> {
        while self.early.is_none() {
            match self.container.next()? {
                Next::Packet(packet) => return Ok(Some(packet)),
                Next::NewStream => self.codec = make_codec(&self.container)?,
                Next::End => break,
            }
        }
        Ok(self.early.take())
    }

    /// The time that the container passed over to reach `packet`, having found damage there.
    fn gap_before_s(&self, packet: &Packet) -> f64 {
        let start_s = self.container.start_s(packet);
        let plausible = self.container.declared_s().is_some_and(|length_s| start_s < length_s);
        if plausible && self.position_s > 0.0 { start_s - self.position_s } else { 0.0 }
    }

    /// Replaces the block, or returns false if the packet will not decode.
    fn decode(&mut self, packet: &Packet) -> Result<bool, AudioError> {
        let Ok(audio) = self.codec.decode(packet) else { return Ok(false) };
        self.sample_rate = supported(audio.spec().rate())?;
        audio.copy_to_vecs_planar(&mut self.planes);
        mix(&self.planes, &mut self.block);
        Ok(true)
    }

    /// An MP3 decoder refuses every packet after a change of rate or channels.
    fn decode_afresh(&mut self, packet: &Packet) -> Result<bool, AudioError> {
        self.codec = make_codec(&self.container)?;
        self.decode(packet)
    }

    fn fall_silent(&mut self, frames: usize) {
        self.block = vec![0.0; frames];
        self.damaged_s += self.block_s();
    }

    fn block_s(&self) -> f64 {
        self.block.len() as f64 / f64::from(self.sample_rate)
    }
}

fn make_codec(container: &Container) -> Result<Box<dyn AudioDecoder>, AudioError> {
    let unknown = "a rare codec";
    let parameters = container.codec().ok_or(AudioError::UnsupportedCodec(unknown))?;
    // Gapless decoding drops everything past the declared length, which in MP3s that were joined
    // end to end is all but the first.
    let options = AudioDecoderOptions::default().gapless(false);
    symphonia::default::get_codecs().make_audio_decoder(parameters, &options).map_err(|_| {
        let named = CODEC_NAMES.iter().find(|(id, _)| *id == parameters.codec);
        AudioError::UnsupportedCodec(named.map_or(unknown, |(_, name)| name))
    })
}

fn supported(sample_rate: u32) -> Result<u32, AudioError> {
    match sample_rate {
        1_000..=768_000 => Ok(sample_rate),
        _ => Err(AudioError::UnsupportedRate(sample_rate)),
    }
}

fn mix(planes: &[Vec<f32>], mono: &mut Vec<f32>) {
    mono.clear();
    mono.resize(planes.first().map_or(0, Vec::len), 0.0);
    let share = 1.0 / planes.len() as f32;
    for plane in planes {
        for (sum, sample) in mono.iter_mut().zip(plane) {
            // Floating-point files can hold NaNs, and one would spread through every filter.
            *sum += if sample.is_finite() { sample * share } else { 0.0 };
        }
    }
}
