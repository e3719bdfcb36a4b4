//! CLIP's text encoder.
//!
//! candle-transformers has three, and none fits SD-Turbo: one takes no config and approximates
//! GELU, one has only SD 1.5's activation, and one lacks the causal mask.

use candle_core::{Module, Tensor};
use candle_nn::VarBuilder;
use covey_kernels::{Activation, Attention, LayerNorm, Linear};
use serde::Deserialize;
use serde_json::json;

use crate::Result;
use crate::diffusion::PRECISION;
use crate::diffusion::folder::Folder;

pub struct TextEncoder {
    /// `[vocabulary, width]`
    tokens: Tensor,
    /// `[length, width]`
    positions: Tensor,
    layers: Vec<Layer>,
    final_norm: LayerNorm,
}

#[derive(Deserialize)]
struct Config {
    vocab_size: usize,
    max_position_embeddings: usize,
    hidden_size: usize,
    intermediate_size: usize,
    num_hidden_layers: usize,
    num_attention_heads: usize,
    hidden_act: Gelu,
    layer_norm_eps: f32,
}

#[derive(Clone, Copy, Deserialize)]
enum Gelu {
    #[serde(rename = "gelu")]
    Exact,
    #[serde(rename = "quick_gelu")]
    Quick,
}

struct Layer {
    attention_norm: LayerNorm,
    query: Linear,
    key: Linear,
    value: Linear,
    attention: Attention,
    attention_out: Linear,
    mlp_norm: LayerNorm,
    widen: Linear,
    gelu: Gelu,
    narrow: Linear,
}

impl TextEncoder {
    pub fn load(folder: &Folder) -> Result<Self> {
        let only = json!({ "hidden_act": ["gelu", "quick_gelu"] });
        let config: Config = folder.config("text_encoder/config.json", &only)?;
        let mut vars = folder.weights("text_encoder/model")?;
        // transformers 5 saves its names without this prefix.
        if vars.contains_tensor("text_model.final_layer_norm.weight") {
            vars = vars.pp("text_model");
        }
        let width = config.hidden_size;
        let table = |name, rows| vars.pp("embeddings").pp(name).get((rows, width), "weight");
        let layer = |i| Layer::load(&vars.pp("encoder.layers").pp(i), &config);
        Ok(Self {
            tokens: table("token_embedding", config.vocab_size)?,
            positions: table("position_embedding", config.max_position_embeddings)?,
            layers: (0..config.num_hidden_layers).map(layer).collect::<Result<_>>()?,
            final_norm: LayerNorm::load(
                &vars.pp("final_layer_norm"),
                width,
                config.layer_norm_eps,
            )?,
        })
    }

    /// How many tokens it takes.
    pub fn length(&self) -> usize {
        self.positions.dims()[0]
    }

    /// Gives `[1, length, width]`.
    pub fn encode(&self, ids: &[u32]) -> Result<Tensor> {
        let words = self.tokens.embedding(&Tensor::new(ids, self.tokens.device())?)?;
        let mut x = (words + &self.positions)?.unsqueeze(0)?;
        for layer in &self.layers {
            x = layer.forward(&x)?;
        }
        Ok(self.final_norm.forward(&x)?)
    }
}

impl Layer {
    fn load(vars: &VarBuilder, config: &Config) -> Result<Self> {
        let (width, inner) = (config.hidden_size, config.intermediate_size);
        let norm = |name| LayerNorm::load(&vars.pp(name), width, config.layer_norm_eps);
        let linear =
            |name, inputs, outputs| Linear::load(&vars.pp(name), inputs, outputs, PRECISION);
        let heads = config.num_attention_heads;
        Ok(Self {
            attention_norm: norm("layer_norm1")?,
            query: linear("self_attn.q_proj", width, width)?,
            key: linear("self_attn.k_proj", width, width)?,
            value: linear("self_attn.v_proj", width, width)?,
            attention: Attention { heads, causal: true, precision: PRECISION },
            attention_out: linear("self_attn.out_proj", width, width)?,
            mlp_norm: norm("layer_norm2")?,
            widen: linear("mlp.fc1", width, inner)?,
            gelu: config.hidden_act,
            narrow: linear("mlp.fc2", inner, width)?,
        })
    }

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let normed = self.attention_norm.forward(x)?;
        let [queries, keys, values] =
            [&self.query, &self.key, &self.value].map(|to| normed.apply(to));
        let attended = self.attention.forward(&queries?, &keys?, &values?)?;
        let x = self.attention_out.forward_add(&attended, x)?;

        let normed = self.mlp_norm.forward(&x)?;
        let wide = match self.gelu {
            Gelu::Exact => self.widen.forward_then(&normed, Activation::Gelu)?,
            Gelu::Quick => {
                const SLOPE: f64 = 1.702;
                ((self.widen.forward(&normed)? * SLOPE)?.apply(&Activation::Silu)? / SLOPE)?
            }
        };
        Ok(self.narrow.forward_add(&wide, &x)?)
    }
}
