//! The decoder. Tokens are `[1, tokens, width]` throughout.

use candle_core::{Module, Tensor};
use covey_kernels::{Activation, Attention, Linear, Precision, RmsNorm, Rotary};

use super::config::Config;
use crate::weights::{Weights, unreadable};
use crate::{OnProgress, Result};

/// Holds only its mapped file. Reading a text packs one layer at a time, which costs a fraction of
/// the time that the layer runs for and saves gigabytes.
pub struct Decoder {
    pub weights: Weights,
    pub width: usize,
    config: Config,
    vocabulary: usize,
    head_size: usize,
    precision: Precision,
}

struct Layer {
    attention_norm: RmsNorm,
    query: Linear,
    key: Linear,
    value: Linear,
    out: Linear,
    query_norm: Option<RmsNorm>,
    key_norm: Option<RmsNorm>,
    feed_forward_norm: RmsNorm,
    gate: Linear,
    up: Linear,
    down: Linear,
    heads: usize,
    /// How many heads of queries share one head of keys and values.
    group: usize,
}

impl Decoder {
    pub fn new(weights: Weights, precision: Precision) -> Result<Self> {
        let config = Config::of(&weights)?;
        let names = config.names;
        let (vocabulary, width) = weights.size(names.embedding)?;
        let queries = weights.size(&format!("{}.0.{}.weight", names.layers, names.attention[0]))?.0;
        let head_size = queries / config.heads;
        if head_size < 2 {
            return Err(unreadable(&weights.path, "it has more heads than its queries can fill"));
        }
        Ok(Self { weights, width, config, vocabulary, head_size, precision })
    }

    /// The tokens as they are after each of `depths` layers, side by side, with no last norm.
    ///
    /// The `ids` after the first `real` are padding, to which nothing attends.
    pub fn hidden_states(
        &self,
        ids: &[u32],
        real: usize,
        depths: &[usize],
        progress: OnProgress,
    ) -> Result<Tensor> {
        let Config { layers, rotary_base, pairing, names, .. } = self.config;
        let deepest = depths.iter().copied().max().unwrap_or_default();
        if deepest > layers {
            let problem = format!("it has {layers} layers, and {deepest} are needed");
            return Err(unreadable(&self.weights.path, problem));
        }
        let embedding = self.weights.matrix(names.embedding, self.vocabulary, self.width)?;
        let mut x = embedding.look_up(ids)?.unsqueeze(0)?;
        let pairs = self.head_size / 2;
        let angles = (0..ids.len()).flat_map(|at| Rotary::angles(at as f64, pairs, rotary_base));
        let rotary = Rotary::new(&angles.collect::<Vec<_>>(), pairs, pairing, &x)?;

        let mut kept = Vec::new();
        for index in 0..deepest {
            progress(index as f32 / deepest as f32)?;
            x = self.layer(index)?.forward(&x, real, &rotary)?;
            if depths.contains(&(index + 1)) {
                kept.push(x.clone());
            }
        }
        Ok(Tensor::cat(&kept, 2)?)
    }

    fn layer(&self, index: usize) -> Result<Layer> {
        let (weights, width) = (&self.weights, self.width);
        let Config { heads, epsilon, names, .. } = self.config;
        let name = |part: &str, kind: &str| format!("{}.{index}.{part}.{kind}", names.layers);
        let norm = |part, size| -> Result<_> {
            Ok(RmsNorm { weight: weights.vector(&name(part, "weight"), size)?, epsilon })
        };
        let linear = |part, outputs, inputs| {
            let bias = name(part, "bias");
            let bias = weights.has(&bias).then(|| weights.vector(&bias, outputs)).transpose()?;
            let matrix = weights.matrix(&name(part, "weight"), outputs, inputs)?;
            matrix.linear(bias.as_ref(), self.precision)
        };
        let [query_norm, key_norm] = names.head_norms.map(|part| {
            weights.has(&name(part, "weight")).then(|| norm(part, self.head_size)).transpose()
        });

        let ([query, key, value, out], [gate, up, down]) = (names.attention, names.feed_forward);
        let (queries, keys) = (heads * self.head_size, weights.size(&name(key, "weight"))?.0);
        let inner = weights.size(&name(gate, "weight"))?.0;
        Ok(Layer {
            attention_norm: norm(names.attention_norm, width)?,
            query: linear(query, queries, width)?,
            key: linear(key, keys, width)?,
            value: linear(value, keys, width)?,
            out: linear(out, width, queries)?,
            query_norm: query_norm?,
            key_norm: key_norm?,
            feed_forward_norm: norm(names.feed_forward_norm, width)?,
            gate: linear(gate, inner, width)?,
            up: linear(up, inner, width)?,
            down: linear(down, width, inner)?,
            heads,
            group: (queries / keys).max(1),
        })
    }
}

impl Layer {
    fn forward(&self, x: &Tensor, real: usize, rotary: &Rotary) -> Result<Tensor> {
        let attended = self.attend(&self.attention_norm.forward(x)?, real, rotary)?;
        let x = self.out.forward_add(&attended, x)?;
        let normed = self.feed_forward_norm.forward(&x)?;
        let inner = Activation::Silu.gate(&normed.apply(&self.gate)?, &normed.apply(&self.up)?)?;
        Ok(self.down.forward_add(&inner, &x)?)
    }

    fn attend(&self, x: &Tensor, real: usize, rotary: &Rotary) -> Result<Tensor> {
        let queries = x.apply(&self.query)?.apply(&self.query_norm.as_ref())?.apply(rotary)?;
        let seen = x.narrow(1, 0, real)?;
        let keys = seen.apply(&self.key)?.apply(&self.key_norm.as_ref())?.apply(rotary)?;
        let for_every_head = |shared: Tensor| {
            let shared = shared.reshape((real, self.heads / self.group, 1, ()))?;
            Tensor::cat(&vec![shared; self.group], 2)?.reshape((real, ()))
        };
        let causal = Attention { heads: self.heads, causal: true, precision: Precision::F32 };
        let values = seen.apply(&self.value)?;
        let cache = causal.cache(&for_every_head(keys)?, &for_every_head(values)?)?;

        let mut parts = vec![causal.forward_cached(&queries.narrow(1, 0, real)?, &[&cache])?];
        let padding = x.dim(1)? - real;
        if padding > 0 {
            let open = Attention { causal: false, ..causal };
            parts.push(open.forward_cached(&queries.narrow(1, real, padding)?, &[&cache])?);
        }
        Ok(Tensor::cat(&parts, 1)?)
    }
}
