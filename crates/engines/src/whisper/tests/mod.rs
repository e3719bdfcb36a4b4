//! Runs the real whisper-tiny on speech that espeak-ng makes.

mod against_transformers;
mod jobs;

use std::process::Command;

use covey_media::audio::Reader;
use tempfile::NamedTempFile;

use super::mel::SAMPLE_RATE;
use crate::testing::cached;

fn say(voice: &str, text: &str) -> Vec<f32> {
    let file = NamedTempFile::new().unwrap();
    let mut espeak = Command::new("espeak-ng");
    espeak.args(["-v", voice, "-s", "140", "-w"]).arg(file.path()).arg(text);
    assert!(espeak.status().expect("espeak-ng is missing; run ops/test").success());
    let mut reader = Reader::open(file.path(), SAMPLE_RATE as u32).unwrap();
    let mut samples = Vec::new();
    while reader.read(&mut samples).unwrap() {}
    samples
}

fn wav(samples: &[f32]) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    let format = hound::WavSpec {
        channels: 1,
        sample_rate: SAMPLE_RATE as u32,
        bits_per_sample: 32,
        sample_format: hound::SampleFormat::Float,
    };
    let mut writer = hound::WavWriter::create(file.path(), format).unwrap();
    samples.iter().for_each(|&sample| writer.write_sample(sample).unwrap());
    writer.finalize().unwrap();
    file
}
