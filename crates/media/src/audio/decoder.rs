//! Turns a sound track's packets into mono blocks at the track's own rate.

use std::ops::RangeInclusive;

use symphonia::core::packet::Packet;

use super::codec::Codec;
use super::container::{Container, Next};
use super::{AudioError, LENGTH_SLACK_S};

const SAMPLE_RATES: RangeInclusive<u32> = 1_000..=768_000;

/// A file is refused when this many packets fail before the first sound.
const MAX_LEADING_FAILURES: usize = 32;

/// Always holds one decoded block, so a `Decoder` proves that the file has sound.
pub struct Decoder {
    container: Container,
    codec: Codec,
    /// A packet that waits while the gap before it is filled.
    early: Option<Packet>,
    block: Vec<f32>,
    sample_rate: u32,
    position_s: f64,
    damaged_s: f64,
}

impl Decoder {
    pub fn new(container: Container) -> Result<Self, AudioError> {
        let mut decoder = Self {
            codec: Codec::new(container.codec())?,
            container,
            early: None,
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
                Next::NewStream => self.codec = Codec::new(self.container.codec())?,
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
        let Some(rate) = self.codec.decode(packet, &mut self.block) else { return Ok(false) };
        if !SAMPLE_RATES.contains(&rate) {
            return Err(AudioError::UnsupportedRate(rate));
        }
        self.sample_rate = rate;
        Ok(true)
    }

    /// An MP3 decoder refuses every packet after a change of rate or channels.
    fn decode_afresh(&mut self, packet: &Packet) -> Result<bool, AudioError> {
        self.codec = Codec::new(self.container.codec())?;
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
