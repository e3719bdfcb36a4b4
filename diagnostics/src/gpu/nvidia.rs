//! NVIDIA GPUs, through the management library that comes with the driver.

use std::sync::LazyLock;

use covey_protocol::{Gpu, GpuKind};
use nvml_wrapper::enum_wrappers::device::Clock;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};

/// Kept, because starting the library is far slower than asking it.
static NVML: LazyLock<Option<Nvml>> = LazyLock::new(|| Nvml::init().ok());

pub(super) fn probe() -> Vec<Gpu> {
    each_device(describe)
}

pub(super) fn loads() -> Vec<f32> {
    each_device(load)
}

fn each_device<T>(read: fn(&Device) -> Result<T, NvmlError>) -> Vec<T> {
    let Some(nvml) = &*NVML else { return Vec::new() };
    let indices = 0..nvml.device_count().unwrap_or(0);
    indices.filter_map(|index| read(&nvml.device_by_index(index).ok()?).ok()).collect()
}

fn describe(device: &Device) -> Result<Gpu, NvmlError> {
    Ok(Gpu {
        name: device.name()?,
        kind: GpuKind::Nvidia,
        // GPUs that share main memory report none of their own.
        memory_bytes: device.memory_info().map_or(0, |memory| memory.total),
        usable: cfg!(feature = "cuda"),
    })
}

fn load(device: &Device) -> Result<f32, NvmlError> {
    let busy = device.utilization_rates()?.gpu as f32 / 100.0;
    // That is a share of time, and at its resting clock a GPU takes long even over a desktop.
    // A working one often stays well under its top clock, so half of it counts as full speed.
    let clocks = (device.clock_info(Clock::Graphics), device.max_clock_info(Clock::Graphics));
    let (Ok(now), Ok(top @ 1..)) = clocks else { return Ok(busy) };
    Ok(busy * (2.0 * now as f32 / top as f32).min(1.0))
}
