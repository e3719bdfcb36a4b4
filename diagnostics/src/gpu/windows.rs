//! AMD and Intel GPUs on Windows, which join through an attached server.

use covey_protocol::{Gpu, GpuKind};
use sysinfo::Gpus;

pub(super) fn probe() -> Vec<Gpu> {
    let Ok(gpus) = Gpus::new_with_refreshed_list() else { return Vec::new() };
    gpus.iter().filter_map(describe).collect()
}

fn describe(gpu: &sysinfo::Gpu) -> Option<Gpu> {
    let kind = match gpu.vendor()? {
        vendor if vendor.contains("AMD") => GpuKind::Amd,
        vendor if vendor.contains("Intel") => GpuKind::Intel,
        _ => return None,
    };
    let memory_bytes = gpu.total_memory().unwrap_or(0);
    Some(Gpu { name: gpu.model()?.into(), kind, memory_bytes, usable: false })
}
