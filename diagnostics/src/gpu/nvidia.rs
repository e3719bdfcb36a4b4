//! NVIDIA GPUs, through the management library that comes with the driver.

use covey_protocol::{Gpu, GpuKind};
use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;

pub(super) fn probe() -> Vec<Gpu> {
    let Ok(nvml) = Nvml::init() else { return Vec::new() };
    let count = nvml.device_count().unwrap_or(0);
    (0..count).filter_map(|index| describe(&nvml, index).ok()).collect()
}

fn describe(nvml: &Nvml, index: u32) -> Result<Gpu, NvmlError> {
    let device = nvml.device_by_index(index)?;
    Ok(Gpu {
        name: device.name()?,
        kind: GpuKind::Nvidia,
        // GPUs that share main memory report none of their own.
        memory_bytes: device.memory_info().map_or(0, |memory| memory.total),
        usable: cfg!(feature = "cuda"),
    })
}
