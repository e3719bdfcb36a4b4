//! The GPU of Apple silicon, through Metal.

use covey_protocol::{Gpu, GpuKind};
use objc2_metal::{MTLCopyAllDevices, MTLDevice};

pub(super) fn probe() -> Vec<Gpu> {
    // Unlike the default device, this list is there for programs without a window.
    let devices = MTLCopyAllDevices().to_vec().into_iter();
    devices
        .map(|device| Gpu {
            name: device.name().to_string(),
            kind: GpuKind::Apple,
            // The share of unified memory that macOS lets the GPU hold.
            memory_bytes: device.recommendedMaxWorkingSetSize(),
            usable: true,
        })
        .collect()
}

/// The "Device Utilization %" that the driver publishes.
pub(super) fn loads() -> Vec<f32> {
    let Ok(gpus) = sysinfo::Gpus::new_with_refreshed_list() else { return Vec::new() };
    gpus.iter().filter_map(|gpu| Some(gpu.usage()? / 100.0)).collect()
}
