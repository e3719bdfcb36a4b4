//! A decoder's settings and tensor names. Its other sizes are read from the tensors.

use covey_kernels::Pairing;
use serde_json::Value;

use crate::weights::{Weights, read_json, unreadable};
use crate::{Error, Result};

pub struct Config {
    pub layers: usize,
    pub heads: usize,
    pub epsilon: f32,
    pub rotary_base: f64,
    pub pairing: Pairing,
    pub names: &'static Names,
}

pub struct Names {
    pub embedding: &'static str,
    /// Followed by the layer's number, then by one of the names below.
    pub layers: &'static str,
    pub attention_norm: &'static str,
    /// Queries, keys, values and output.
    pub attention: [&'static str; 4],
    /// For queries and keys. Only Qwen3 has them.
    pub head_norms: [&'static str; 2],
    pub feed_forward_norm: &'static str,
    /// Gate, up and down.
    pub feed_forward: [&'static str; 3],
}

const GGUF: Names = Names {
    embedding: "token_embd.weight",
    layers: "blk",
    attention_norm: "attn_norm",
    attention: ["attn_q", "attn_k", "attn_v", "attn_output"],
    head_norms: ["attn_q_norm", "attn_k_norm"],
    feed_forward_norm: "ffn_norm",
    feed_forward: ["ffn_gate", "ffn_up", "ffn_down"],
};

const TRANSFORMERS: Names = Names {
    embedding: "model.embed_tokens.weight",
    layers: "model.layers",
    attention_norm: "input_layernorm",
    attention: ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj", "self_attn.o_proj"],
    head_norms: ["self_attn.q_norm", "self_attn.k_norm"],
    feed_forward_norm: "post_attention_layernorm",
    feed_forward: ["mlp.gate_proj", "mlp.up_proj", "mlp.down_proj"],
};

const FAMILIES: [&str; 3] = ["llama", "qwen2", "qwen3"];
const DEFAULT_ROTARY_BASE: f64 = 10_000.0;

/// What either kind of file says, before it is checked.
struct Stated<'a> {
    family: &'a Value,
    layers: &'a Value,
    heads: &'a Value,
    epsilon: &'a Value,
    rotary_base: &'a Value,
    stretches_positions: bool,
}

impl Config {
    /// From a GGUF file's metadata, or else from the `config.json` beside the weights.
    pub fn of(weights: &Weights) -> Result<Self> {
        let Some(metadata) = weights.metadata() else { return Self::from_json(weights) };
        let family = metadata.get("general.architecture").unwrap_or(&Value::Null);
        let prefix = family.as_str().unwrap_or_default();
        let setting = |key| metadata.get(&format!("{prefix}.{key}")).unwrap_or(&Value::Null);
        let stated = Stated {
            family,
            layers: setting("block_count"),
            heads: setting("attention.head_count"),
            epsilon: setting("attention.layer_norm_rms_epsilon"),
            rotary_base: setting("rope.freq_base"),
            stretches_positions: weights.has("rope_freqs.weight")
                || setting("rope.scaling.type").as_str().is_some_and(|kind| kind != "none"),
        };
        // Converting a Llama to GGUF reorders the rows of its queries and keys.
        let pairing = if family == "llama" { Pairing::Neighbours } else { Pairing::Halves };
        stated.check(weights, pairing, &GGUF)
    }

    fn from_json(weights: &Weights) -> Result<Self> {
        let config: Value = read_json(&weights.path.with_file_name("config.json"))?;
        // transformers 5 gathers the rotary settings in one place.
        let rotary = config.get("rope_parameters").unwrap_or(&config);
        let stated = Stated {
            family: &config["model_type"],
            layers: &config["num_hidden_layers"],
            heads: &config["num_attention_heads"],
            epsilon: &config["rms_norm_eps"],
            rotary_base: &rotary["rope_theta"],
            stretches_positions: !config["rope_scaling"].is_null()
                || rotary["rope_type"].as_str().is_some_and(|kind| kind != "default"),
        };
        stated.check(weights, Pairing::Halves, &TRANSFORMERS)
    }
}

impl Stated<'_> {
    fn check(self, weights: &Weights, pairing: Pairing, names: &'static Names) -> Result<Config> {
        if self.stretches_positions || !FAMILIES.iter().any(|family| self.family == family) {
            return Err(Error::Model(format!(
                "{} holds a language model of type {} that Covey cannot run. Choose a Llama, \
                 Qwen2 or Qwen3 model without rotary scaling.",
                weights.path.display(),
                self.family
            )));
        }
        let number = |value: &Value, what| {
            let number = value.as_f64().filter(|&number| number > 0.0);
            number.ok_or_else(|| unreadable(&weights.path, format!("its {what} is not given")))
        };
        Ok(Config {
            layers: number(self.layers, "number of layers")?.ceil() as usize,
            heads: number(self.heads, "number of heads")?.ceil() as usize,
            epsilon: number(self.epsilon, "norms' epsilon")? as f32,
            rotary_base: self.rotary_base.as_f64().unwrap_or(DEFAULT_ROTARY_BASE),
            pairing,
            names,
        })
    }
}
