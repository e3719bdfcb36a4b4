//! Attention in candle's own operations, for GPUs.

use candle_core::{DType, Result, Tensor};

/// Head sizes for which candle has a fused Metal kernel in every type.
const FUSED_HEAD_SIZES: [usize; 7] = [32, 64, 72, 80, 96, 128, 256];
/// The most scores that exist at once where there is no fused kernel.
const MAX_SCORES: usize = if cfg!(test) { 4096 } else { 64 << 20 };

/// `[batch, tokens, width]` to `[batch, heads, tokens, head size]`.
pub fn split_heads(tensor: &Tensor, heads: usize) -> Result<Tensor> {
    let (batch, tokens, width) = tensor.dims3()?;
    tensor.reshape((batch, tokens, heads, width / heads))?.transpose(1, 2)?.contiguous()
}

/// `keys` and `values` are already split into heads; `queries` and the result are not.
pub fn attend(queries: &Tensor, keys: &Tensor, values: &Tensor, causal: bool) -> Result<Tensor> {
    let (_, heads, _, size) = keys.dims4()?;
    let split = split_heads(queries, heads)?;
    let scale = (size as f64).sqrt().recip();
    let masked = causal && queries.dim(1)? > 1;
    let output = if queries.device().is_metal() && FUSED_HEAD_SIZES.contains(&size) && !masked {
        candle_nn::ops::sdpa(&split, keys, values, None, false, scale as f32, 1.0)?
    } else {
        // Scaled first, so that the scores stay within half precision's range.
        in_bands(&(split * scale)?, &keys.contiguous()?, &values.contiguous()?, masked)?
    };
    output.transpose(1, 2)?.reshape(queries.shape())
}

fn in_bands(queries: &Tensor, keys: &Tensor, values: &Tensor, masked: bool) -> Result<Tensor> {
    let (batch, heads, tokens, _) = queries.dims4()?;
    let len = keys.dim(2)?;
    let band = (MAX_SCORES / (batch * heads * len)).max(1);
    let bands = (0..tokens).step_by(band).map(|first| {
        let count = band.min(tokens - first);
        let mut scores = queries.narrow(2, first, count)?.contiguous()?.matmul(&keys.t()?)?;
        if masked {
            let bias =
                |query, key| if key + tokens > len + query { f32::NEG_INFINITY } else { 0.0 };
            let mask = (first..first + count).flat_map(|q| (0..len).map(move |k| bias(q, k)));
            let mask = Tensor::from_iter(mask, scores.device())?.reshape((count, len))?;
            scores = scores.broadcast_add(&mask.to_dtype(scores.dtype())?)?;
        }
        // A sum over thousands of keys needs more than half precision.
        let wide = if scores.dtype() == DType::F64 { DType::F64 } else { DType::F32 };
        let weights = candle_nn::ops::softmax_last_dim(&scores.to_dtype(wide)?)?;
        weights.to_dtype(values.dtype())?.matmul(values)
    });
    Tensor::cat(&bands.collect::<Result<Vec<_>>>()?, 2)
}
