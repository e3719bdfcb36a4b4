//! Where models run, and how fast.

use std::num::NonZero;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use candle_core::{DType, Device, Module, Tensor};
use covey_kernels::{Linear, Precision};
use rayon::{ThreadPool, ThreadPoolBuilder};

/// Billions of operations a second on this computer's best device, from about 50 ms of work.
pub fn calibrate() -> f64 {
    on_compute_threads(|| measure(&best()).or_else(|_| measure(&Device::Cpu))).unwrap_or(0.0)
}

/// The GPU if this build can use one, or else the processor.
pub fn best() -> Device {
    let gpu = if candle_core::utils::metal_is_available() {
        Device::new_metal(0)
    } else {
        Device::cuda_if_available(0)
    };
    gpu.unwrap_or_else(|error| {
        tracing::warn!(%error, "the GPU cannot be used, so models run on the processor");
        Device::Cpu
    })
}

/// The type of the tensors that pass between layers on `device`.
pub fn dtype(device: &Device) -> DType {
    if device.is_cpu() { DType::F32 } else { DType::F16 }
}

/// Runs `work` on a pool with one thread for each fast core. From inside the pool a layer shares
/// out its work without first waking another thread, which matters when it takes microseconds.
pub fn on_compute_threads<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    static POOL: LazyLock<ThreadPool> = LazyLock::new(|| {
        // candle counts physical cores, but knows nothing of a container's limit.
        let allowed = std::thread::available_parallelism().map_or(1, NonZero::get);
        ThreadPoolBuilder::new()
            .num_threads(candle_core::utils::get_num_threads().min(allowed))
            .stack_size(8 << 20)
            .start_handler(|_| candle_core::utils::set_thread_affinity())
            .build()
            .expect("the system refused to start threads")
    });
    POOL.install(work)
}

/// The best of several runs of one linear layer, since other programs only ever slow it.
fn measure(device: &Device) -> candle_core::Result<f64> {
    let size = if device.is_cpu() { 768 } else { 2048 };
    let matrix = Tensor::ones((size, size), dtype(device), device)?;
    let layer = Linear::new(&matrix, None, Precision::Int8)?;
    let time_one_run = || {
        let start = Instant::now();
        layer.forward(&matrix)?;
        device.synchronize().map(|()| start.elapsed())
    };
    // The first run on a GPU also compiles its kernel.
    let mut fastest = time_one_run()?;
    let start = Instant::now();
    while start.elapsed() < Duration::from_millis(40) {
        fastest = fastest.min(time_one_run()?);
    }
    Ok(2.0 * (size as f64).powi(3) / fastest.as_secs_f64() / 1e9)
}
