//! Neural network layers for candle tensors.
//!
//! A model is written once against these layers. Given `f32` tensors on the processor, they run
//! this crate's own kernels on rayon's threads, with the best vector instructions found at run
//! time. Given anything else, such as half precision on a GPU, they use candle's operations, which
//! are also what the tests compare the kernels with.

mod activation;
mod attention;
mod conv;
mod group_norm;
mod layer_norm;
mod linear;
mod matmul;
mod rms_norm;
mod rotary;
mod rows;
mod simd;
mod softmax;
#[cfg(test)]
mod testing;

pub use activation::Activation;
pub use attention::{Attention, KvCache};
pub use conv::{Conv3x3, ConvFused};
pub use group_norm::GroupNorm;
pub use layer_norm::LayerNorm;
pub use linear::{Fused, Linear};
pub use matmul::Precision;
pub use rms_norm::RmsNorm;
pub use rotary::{Pairing, Rotary};
pub use softmax::{Peak, log_add};
