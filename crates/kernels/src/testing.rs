//! What the layers' tests share.

use std::cell::Cell;

use candle_core::{DType, Device, Result, Tensor};

use crate::Precision;
use crate::simd::InstructionSet;

/// The relative error allowed in one product.
pub const TOLERANCES: [(Precision, f64); 2] = [(Precision::F32, 1e-5), (Precision::Int8, 0.025)];

thread_local! {
    pub static FORCED_INSTRUCTION_SET: Cell<Option<InstructionSet>> = const { Cell::new(None) };
}

/// Runs `test` once for each instruction set that this processor has.
pub fn on_every_instruction_set(test: impl Fn() -> Result<()> + Sync) {
    for set in InstructionSet::available() {
        let pool = rayon::ThreadPoolBuilder::new()
            .num_threads(3)
            .start_handler(move |_| FORCED_INSTRUCTION_SET.set(Some(set)));
        println!("with vectors of {} lanes", set.lanes());
        pool.build().unwrap().install(&test).unwrap();
    }
}

/// Values spread evenly from -1 to 1, the same for the same seed.
pub fn random(shape: &[usize], seed: u64) -> Tensor {
    let mut rng = fastrand::Rng::with_seed(seed);
    let values = (0..shape.iter().product()).map(|_: usize| 2.0 * rng.f32() - 1.0).collect();
    Tensor::from_vec(values, shape, &Device::Cpu).unwrap()
}

/// In double precision, which layers hand to candle's operations just as they do on a GPU.
pub fn exact(tensor: &Tensor) -> Tensor {
    tensor.to_dtype(DType::F64).unwrap()
}

/// Compares the length of the difference with the length of `expected`.
#[track_caller]
pub fn assert_close(actual: &Tensor, expected: &Tensor, tolerance: f64) {
    assert_eq!(actual.shape(), expected.shape());
    let length = |tensor: Tensor| tensor.norm().unwrap().to_scalar::<f64>().unwrap();
    let error = length((exact(actual) - exact(expected)).unwrap()) / length(exact(expected));
    assert!(error <= tolerance, "relative error {error:.2e} in shape {:?}", actual.shape());
}
