//! Decodes one packet to mono.

use opus_pure::{MAX_PACKET_SAMPLES, OpusMSDecoder};
use rusty_aac::AacDecoder;
use symphonia::core::codecs::audio::well_known::*;
use symphonia::core::codecs::audio::{
    AudioCodecId, AudioCodecParameters, AudioDecoder, AudioDecoderOptions,
};
use symphonia::core::packet::Packet;

use super::AudioError;

const OPUS_RATE: u32 = 48_000;

/// Codecs that the containers recognise and the decoders lack, in whole or in part.
const NAMES: [(AudioCodecId, &str); 8] = [
    (CODEC_ID_AAC, "a rare profile of AAC"),
    (CODEC_ID_AC3, "Dolby Digital (AC-3)"),
    (CODEC_ID_DCA, "DTS"),
    (CODEC_ID_EAC3, "Dolby Digital Plus (E-AC-3)"),
    (CODEC_ID_SPEEX, "Speex"),
    (CODEC_ID_TRUEHD, "Dolby TrueHD"),
    (CODEC_ID_WAVPACK, "WavPack"),
    (CODEC_ID_WMA, "Windows Media Audio"),
];

pub struct Codec {
    backend: Backend,
    interleaved: Vec<f32>,
}

enum Backend {
    Symphonia(Box<dyn AudioDecoder>),
    FullAac(Box<AacDecoder>),
    Opus(OpusMSDecoder, usize),
}

impl Codec {
    pub fn new(parameters: Option<&AudioCodecParameters>) -> Result<Self, AudioError> {
        let backend = parameters.and_then(|parameters| match parameters.codec {
            CODEC_ID_OPUS => opus(parameters),
            CODEC_ID_AAC => symphonia(parameters).or_else(|| full_aac(parameters)),
            _ => symphonia(parameters),
        });
        let backend = backend.ok_or_else(|| {
            let named = NAMES.iter().find(|(id, _)| parameters.is_some_and(|p| p.codec == *id));
            AudioError::UnsupportedCodec(named.map_or("a rare codec", |(_, name)| name))
        })?;
        Ok(Self { backend, interleaved: Vec::new() })
    }

    /// Replaces `mono` and returns its sample rate, or leaves it alone if the packet is damaged.
    pub fn decode(&mut self, packet: &Packet, mono: &mut Vec<f32>) -> Option<u32> {
        let (rate, channels, frames) = match &mut self.backend {
            Backend::Symphonia(decoder) => {
                let audio = decoder.decode(packet).ok()?;
                audio.copy_to_vec_interleaved(&mut self.interleaved);
                (audio.spec().rate(), audio.num_planes(), audio.frames())
            }
            Backend::FullAac(decoder) => {
                let audio = decoder.decode(&packet.data, None).ok()?;
                let shape = (audio.sample_rate, usize::from(audio.channels), audio.frames());
                self.interleaved = audio.samples;
                shape
            }
            Backend::Opus(decoder, channels) => {
                self.interleaved.resize(MAX_PACKET_SAMPLES * *channels, 0.0);
                let frames =
                    decoder.decode(&packet.data, MAX_PACKET_SAMPLES, &mut self.interleaved);
                (OPUS_RATE, *channels, frames.ok()?)
            }
        };
        mono.clear();
        mono.extend(self.interleaved.chunks_exact(channels.max(1)).take(frames).map(|frame| {
            let mean = frame.iter().sum::<f32>() / channels as f32;
            // Floating-point files can hold NaNs, and one would spread through every filter.
            if mean.is_finite() { mean } else { 0.0 }
        }));
        Some(rate)
    }
}

fn symphonia(parameters: &AudioCodecParameters) -> Option<Backend> {
    // Gapless decoding drops everything past the declared length, which in MP3s that were joined
    // end to end is all but the first.
    let options = AudioDecoderOptions::default().gapless(false);
    let decoder = symphonia::default::get_codecs().make_audio_decoder(parameters, &options);
    decoder.ok().map(Backend::Symphonia)
}

/// The offsets are those of the identification header in RFC 7845, section 5.1.
fn opus(parameters: &AudioCodecParameters) -> Option<Backend> {
    let header = parameters.extra_data.as_deref()?;
    let (channels, mapping_family) = (usize::from(*header.get(9)?), *header.get(18)?);
    let decoder = OpusMSDecoder::new(OPUS_RATE as i32, channels, mapping_family).ok()?;
    Some(Backend::Opus(decoder, channels))
}

/// symphonia's AAC is the plain profile in mono or stereo. This adds surround and high efficiency.
fn full_aac(parameters: &AudioCodecParameters) -> Option<Backend> {
    let decoder = AacDecoder::with_config_bytes(parameters.extra_data.as_deref()?);
    decoder.ok().map(Box::new).map(Backend::FullAac)
}
