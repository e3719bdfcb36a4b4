//! Against what tests/reference/language.py records from transformers, mostly on real weights.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use candle_core::{DType, Device, Module};
use covey_kernels::{Precision, RmsNorm};
use serde::Deserialize;

use super::{Decoder, tokenizer_from_gguf};
use crate::Result;
use crate::testing::{cached, copy_of, record, set, worst_stage};
use crate::weights::{Weights, read_json};

#[derive(Deserialize)]
struct Reference {
    /// For each GGUF file, texts and their token ids.
    samples: std::collections::BTreeMap<String, Vec<(String, Vec<u32>)>>,
    passage: Vec<u32>,
    perplexity: f32,
}

fn recorded(name: &str) -> PathBuf {
    static FOLDER: LazyLock<PathBuf> =
        LazyLock::new(|| record("language", &["flux2_stand_in", "vocabulary"]));
    FOLDER.join(name)
}

fn reference() -> Reference {
    read_json(&recorded("reference.json")).unwrap()
}

fn open(path: &Path) -> Weights {
    Weights::open(path, DType::F32, &Device::Cpu).unwrap()
}

/// SmolLM2's perplexity on the passage, as a multiple of what transformers finds.
fn relative_perplexity(
    path: &Path,
    [norm, embedding]: [&str; 2],
    precision: Precision,
) -> Result<f32> {
    let Reference { passage, perplexity: expected, .. } = reference();
    let decoder = Decoder::new(open(path), precision)?;
    let (weights, read) = (&decoder.weights, passage.len() - 1);
    let states = decoder.hidden_states(&passage[..read], read, &[30], &mut |_| Ok(()))?;
    let norm = RmsNorm { weight: weights.vector(norm, decoder.width)?, epsilon: 1e-5 };
    let head = weights.matrix(embedding, weights.size(embedding)?.0, decoder.width)?;
    let logits = head.linear(None, Precision::F32)?.forward(&norm.forward(&states)?)?.squeeze(0)?;
    let next = candle_core::Tensor::new(&passage[1..], &Device::Cpu)?;
    let actual = candle_nn::loss::cross_entropy(&logits, &next)?.to_scalar::<f32>()?.exp();
    println!("{:?} in {precision:?}: {actual}, against {expected}", path.file_name());
    Ok(actual / expected)
}

#[test]
fn token_ids_from_gguf_match_with_the_real_vocabularies() {
    for (file, samples) in reference().samples {
        let tokenizer = tokenizer_from_gguf(&open(&recorded(&file))).unwrap();
        let ids = |text: &str| tokenizer.encode(text, false).unwrap().get_ids().to_vec();
        for (text, expected) in samples {
            assert_eq!(ids(&text), expected, "{text:?} in {file}");
        }
        if file == "qwen.gguf" {
            assert_eq!(ids("<|im_start|>user\nHello<think>"), [151644, 872, 198, 9707, 151667]);
        }
    }
}

#[test]
fn perplexity_from_safetensors_matches() -> Result<()> {
    let path = cached("SmolLM2-135M-Instruct").join("model.safetensors");
    for (precision, tolerance) in [(Precision::F32, 1e-3), (Precision::Int8, 0.02)] {
        let names = ["model.norm.weight", "model.embed_tokens.weight"];
        assert!((relative_perplexity(&path, names, precision)? - 1.0).abs() <= tolerance);
    }
    Ok(())
}

#[test]
fn perplexity_from_gguf_matches() -> Result<()> {
    let names = ["output_norm.weight", "token_embd.weight"];
    let ratio = relative_perplexity(&recorded("smollm.gguf"), names, Precision::Int8)?;
    assert!((ratio - 1.0).abs() <= 0.02);
    Ok(())
}

#[test]
fn qwen2_matches() -> Result<()> {
    let decoder = Decoder::new(open(&recorded("qwen2/model.safetensors")), Precision::F32)?;
    let states = decoder.hidden_states(&Vec::from_iter(0..9), 9, &[2], &mut |_| Ok(()))?;
    let expected = recorded("qwen2/expected.safetensors");
    assert!(worst_stage(vec![("states".to_owned(), states)], &expected).0 <= 1e-3);
    Ok(())
}

#[test]
fn other_families_and_rotary_scaling_are_refused() {
    let scaling = serde_json::json!({ "rope_type": "yarn" });
    for (key, value) in [("model_type", "gemma".into()), ("rope_scaling", scaling)] {
        let folder = copy_of(&recorded("qwen2"));
        set(&folder.path().join("config.json"), key, value);
        let decoder = Decoder::new(open(&folder.path().join("model.safetensors")), Precision::F32);
        assert!(decoder.err().unwrap().to_string().contains("Covey cannot run"));
    }
}
