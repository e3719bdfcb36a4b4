//! Compares each stage with what tests/reference/whisper.py records.

use std::path::Path;
use std::process::Command;

use candle_core::{DType, Device, Tensor};
use candle_nn::VarBuilder;
use covey_kernels::Precision;

use super::{cached, say, wav};
use crate::whisper::config::Config;
use crate::whisper::mel::Spectrogram;
use crate::whisper::network::{Decoder, Encoder};
use crate::{Result, weights};

#[test]
fn every_stage_matches() -> Result<()> {
    let samples = say("en-us", "The quick brown fox jumps over the lazy dog.");
    let (tiny, out) = (cached("whisper-tiny"), tempfile::tempdir().unwrap());
    let python = cached(if cfg!(windows) { "venv/Scripts/python.exe" } else { "venv/bin/python" });
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/reference/whisper.py");
    let recording = wav(&samples);
    let arguments = [Path::new(script), &tiny, recording.path(), out.path()];
    assert!(Command::new(python).args(arguments).status().unwrap().success());

    // Half precision takes the route that a GPU does, which on a processor suits only a small model.
    let stand_in = out.path().join("stand-in");
    for (model, record, dtype, precision, tolerance) in [
        (&tiny, "real", DType::F32, Precision::F32, 1e-3),
        (&tiny, "real", DType::F32, Precision::Int8, 0.15),
        (&stand_in, "stand-in", DType::F32, Precision::F32, 1e-3),
        (&stand_in, "stand-in", DType::F16, Precision::F32, 0.02),
    ] {
        let record = out.path().join(record).with_extension("safetensors");
        let expected = candle_core::safetensors::load(&record, &Device::Cpu)?;
        let vars = weights::open(&model.join("model.safetensors"), dtype, &Device::Cpu)?;
        let config = weights::read_json(&model.join("config.json"))?;
        let tokens = expected["tokens"].to_dtype(DType::U32)?.to_vec1()?;
        for (stage, actual) in stages(&vars.pp("model"), &config, precision, &samples, &tokens)? {
            let length = |tensor: &Tensor| tensor.norm()?.to_scalar::<f32>();
            let difference = (actual.to_dtype(DType::F32)? - &expected[stage])?;
            let error = length(&difference)? / length(&expected[stage])?;
            println!("{} as {dtype:?} and {precision:?}, {stage}: {error:.1e}", model.display());
            assert!(error < tolerance);
        }
    }
    Ok(())
}

fn stages(
    vars: &VarBuilder,
    config: &Config,
    precision: Precision,
    samples: &[f32],
    tokens: &[u32],
) -> Result<[(&'static str, Tensor); 3]> {
    let mels = Spectrogram::new(config.num_mel_bins).of(samples)?;
    let audio =
        Encoder::load(&vars.pp("encoder"), config, precision)?.forward(&mels, |_| Ok(()))?;
    let decoder = Decoder::load(&vars.pp("decoder"), config, precision)?;
    let mut memory = decoder.remember(&audio)?;
    // A prompt goes in together, and the rest one by one.
    let (prompt, rest) = tokens.split_at(3);
    let mut logits = Vec::new();
    for tokens in [prompt].into_iter().chain(rest.chunks(1)) {
        logits.extend(decoder.forward(tokens, &mut [&mut memory])?);
    }
    Ok([("mels", mels), ("audio", audio), ("logits", Tensor::new(logits, &Device::Cpu)?)])
}
