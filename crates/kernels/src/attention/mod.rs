//! Scaled dot-product attention.
//!
//! Queries, keys and values are `[batch, tokens, heads × head size]`, as linear layers give them.

mod gpu;
mod head;

use candle_core::{Device, Result, Tensor, bail};
use ndarray::{ArrayView2, s};
use rayon::prelude::*;

use crate::Precision;
use crate::rows::{fill_in_parts, is_native, with_rows};
use head::Head;

/// How one attention layer works. It has no weights of its own.
#[derive(Debug, Clone, Copy)]
pub struct Attention {
    pub heads: usize,
    /// Whether a query is kept from later keys. The last query lines up with the last key.
    pub causal: bool,
    pub precision: Precision,
}

/// One sequence's keys and values, ready to be attended to many times. A batch is any list of
/// caches, so sequences can differ in length and leave the batch when they end.
pub struct KvCache {
    store: Store,
    len: usize,
    grows: bool,
    width: usize,
}

enum Store {
    Native(Vec<Head>),
    /// Both are `[1, heads, room, head size]`.
    Candle {
        keys: Tensor,
        values: Tensor,
    },
}

impl Attention {
    pub fn forward(&self, queries: &Tensor, keys: &Tensor, values: &Tensor) -> Result<Tensor> {
        if !is_native(queries) {
            let [keys, values] = [keys, values].map(|tensor| gpu::split_heads(tensor, self.heads));
            return gpu::attend(queries, &keys?, &values?, self.causal);
        }
        let caches = (0..keys.dim(0)?).map(|i| self.cache(&keys.get(i)?, &values.get(i)?));
        let caches = caches.collect::<Result<Vec<_>>>()?;
        self.forward_cached(queries, &caches.iter().collect::<Vec<_>>())
    }

    /// Attends each sequence of `queries` to its own cache.
    pub fn forward_cached(&self, queries: &Tensor, caches: &[&KvCache]) -> Result<Tensor> {
        let (batch, tokens, width) = queries.dims3()?;
        let fewest_keys = if self.causal { tokens } else { 1 };
        let fits = |cache: &&KvCache| cache.width == width && cache.len >= fewest_keys;
        if caches.len() != batch || !caches.iter().all(fits) {
            bail!("queries of shape {:?} do not fit their keys", queries.shape());
        }
        if is_native(queries) {
            let heads = caches.iter().map(|cache| cache.heads()).collect::<Result<Vec<_>>>()?;
            let output = with_rows(queries, |queries| self.attend_native(queries, &heads))?;
            return Tensor::from_vec(output, queries.shape(), &Device::Cpu);
        }
        let outputs = caches.iter().enumerate().map(|(i, cache)| {
            let (keys, values) = cache.tensors()?;
            gpu::attend(&queries.narrow(0, i, 1)?, &keys, &values, self.causal)
        });
        Tensor::cat(&outputs.collect::<Result<Vec<_>>>()?, 0)
    }

    /// A finished cache of `keys` and `values`, both `[tokens, width]`, in this layer's precision.
    pub fn cache(&self, keys: &Tensor, values: &Tensor) -> Result<KvCache> {
        let (len, width) = common_shape(keys, values)?;
        let size = self.head_size(width)?;
        let store = if is_native(keys) {
            Store::Native(with_both(keys, values, |keys, values| {
                let head =
                    |h| Head::new(part(keys, h, size), part(values, h, size), self.precision);
                (0..self.heads).into_par_iter().map(head).collect()
            })?)
        } else {
            let split = |tensor: &Tensor| gpu::split_heads(&tensor.unsqueeze(0)?, self.heads);
            Store::Candle { keys: split(keys)?, values: split(values)? }
        };
        Ok(KvCache { store, len, grows: false, width })
    }

    /// A cache to append to, for tokens of the width, type and device of `like`. It keeps them
    /// unrounded.
    pub fn empty_cache(&self, like: &Tensor) -> Result<KvCache> {
        let width = like.dim(candle_core::D::Minus1)?;
        let size = self.head_size(width)?;
        let store = if is_native(like) {
            Store::Native((0..self.heads).map(|_| Head::empty(size)).collect())
        } else {
            let zeros =
                || Tensor::zeros((1, self.heads, room_for(0), size), like.dtype(), like.device());
            Store::Candle { keys: zeros()?, values: zeros()? }
        };
        Ok(KvCache { store, len: 0, grows: true, width })
    }

    fn head_size(&self, width: usize) -> Result<usize> {
        if width == 0 || !width.is_multiple_of(self.heads) {
            bail!("a width of {width} cannot be shared among {} heads", self.heads);
        }
        Ok(width / self.heads)
    }

    /// One task takes a band of one sequence's queries through one head.
    fn attend_native(&self, queries: ArrayView2<f32>, sequences: &[&[Head]]) -> Vec<f32> {
        let (tokens, size) = (queries.nrows() / sequences.len(), queries.ncols() / self.heads);
        let band_rows = sequences[0][0].band_rows();
        let shape = [sequences.len(), tokens, queries.ncols()];
        fill_in_parts(shape, (band_rows, size), |[sequence, first, column], output| {
            let row = sequence * tokens + first;
            let band = queries.slice(s![row..row + output.nrows(), column..column + size]);
            let hidden = if self.causal { tokens - first - 1 } else { 0 };
            sequences[sequence][column / size].attend(band, hidden, output);
        })
    }
}

impl KvCache {
    /// Adds `keys` and `values`, both `[tokens, width]`.
    pub fn append(&mut self, keys: &Tensor, values: &Tensor) -> Result<()> {
        let (tokens, width) = common_shape(keys, values)?;
        if width != self.width || !self.grows {
            bail!("keys of shape {:?} cannot be added to this cache", keys.shape());
        }
        match &mut self.store {
            Store::Native(heads) => with_both(keys, values, |keys, values| {
                let size = width / heads.len();
                for (h, head) in heads.iter_mut().enumerate() {
                    head.append(part(keys, h, size), part(values, h, size));
                }
            })?,
            Store::Candle { keys: all_keys, values: all_values } => {
                for (all, new) in [(all_keys, keys), (all_values, values)] {
                    *all = all.pad_with_zeros(2, 0, room_for(self.len + tokens) - all.dim(2)?)?;
                    all.slice_set(
                        &gpu::split_heads(&new.unsqueeze(0)?, all.dim(1)?)?,
                        2,
                        self.len,
                    )?;
                }
            }
        }
        self.len += tokens;
        Ok(())
    }

    fn heads(&self) -> Result<&[Head]> {
        let Store::Native(heads) = &self.store else { bail!("{MIXED_TYPES}") };
        Ok(heads)
    }

    fn tensors(&self) -> Result<(Tensor, Tensor)> {
        let Store::Candle { keys, values } = &self.store else { bail!("{MIXED_TYPES}") };
        Ok((keys.narrow(2, 0, self.len)?, values.narrow(2, 0, self.len)?))
    }
}

/// How many tokens a growing cache has room for when it holds `len`. Long ones grow in long steps.
fn room_for(len: usize) -> usize {
    len.max(1).next_multiple_of((len.next_power_of_two() / 8).max(32))
}

const MIXED_TYPES: &str = "queries and keys must have the same type and device";

fn common_shape(keys: &Tensor, values: &Tensor) -> Result<(usize, usize)> {
    if keys.shape() != values.shape() {
        bail!("keys of shape {:?} do not match values of {:?}", keys.shape(), values.shape());
    }
    keys.dims2()
}

fn with_both<T>(
    keys: &Tensor,
    values: &Tensor,
    read: impl FnOnce(ArrayView2<f32>, ArrayView2<f32>) -> T,
) -> Result<T> {
    with_rows(keys, |keys| with_rows(values, |values| read(keys, values)))?
}

/// The columns that belong to one head.
fn part(rows: ArrayView2<f32>, head: usize, size: usize) -> ArrayView2<f32> {
    rows.slice_move(s![.., head * size..(head + 1) * size])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{TOLERANCES, assert_close, exact, on_every_instruction_set, random};

    const CAUSAL: Attention = Attention { heads: 2, causal: true, precision: Precision::F32 };

    #[test]
    fn odd_shapes_match_candle() {
        let cases = [
            // Heads, head size, queries, keys, causal.
            (3, 40, 53, 77, false),
            (2, 64, 1, 150, false),
            (2, 80, 70, 70, true),
            (1, 160, 5, 131, true),
            (1, 512, 20, 9, false),
            (2, 7, 3, 1, false),
        ];
        on_every_instruction_set(|| {
            for (heads, size, queries, keys, causal) in cases {
                let q = (random(&[2, queries, heads * size], 1) * 3.0)?;
                let k = (random(&[2, keys, heads * size], 2) + 2.0)?;
                let v = random(&[2, keys, heads * size], 3);
                for (precision, tolerance) in TOLERANCES {
                    let layer = Attention { heads, causal, precision };
                    let expected = layer.forward(&exact(&q), &exact(&k), &exact(&v))?;
                    assert_close(&layer.forward(&q, &k, &v)?, &expected, 2.0 * tolerance);
                }
            }
            Ok(())
        });
    }

    #[test]
    fn a_growing_cache_gives_what_one_causal_pass_does() {
        on_every_instruction_set(|| {
            let native = [1, 2, 3].map(|seed| random(&[1, 40, 22], seed));
            for [q, k, v] in [native.each_ref().map(exact), native] {
                let whole = CAUSAL.forward(&q, &k, &v)?;
                let mut cache = CAUSAL.empty_cache(&q)?;
                for (start, len) in [(0, 3), (3, 1), (4, 35), (39, 1)] {
                    let new = |tensor: &Tensor| tensor.narrow(1, start, len);
                    cache.append(&new(&k)?.get(0)?, &new(&v)?.get(0)?)?;
                    assert_close(
                        &CAUSAL.forward_cached(&new(&q)?, &[&cache])?,
                        &new(&whole)?,
                        1e-5,
                    );
                }
                let (k, v) = (k.get(0)?, v.get(0)?);
                assert!(CAUSAL.cache(&k, &v)?.append(&k, &v).is_err(), "a finished cache");
            }
            Ok(())
        });
    }

    #[test]
    fn sequences_in_a_batch_may_differ_in_length() -> Result<()> {
        let native = [random(&[2, 1, 16], 1), random(&[5, 16], 2), random(&[33, 16], 3)];
        for [q, short, long] in [native.each_ref().map(exact), native] {
            let caches = [&CAUSAL.cache(&short, &short)?, &CAUSAL.cache(&long, &long)?];
            let together = CAUSAL.forward_cached(&q, &caches)?;
            for (i, keys) in [short.unsqueeze(0)?, long.unsqueeze(0)?].iter().enumerate() {
                let alone = CAUSAL.forward(&q.narrow(0, i, 1)?, keys, keys)?;
                assert_close(&together.narrow(0, i, 1)?, &alone, 1e-6);
            }
        }
        Ok(())
    }
}
