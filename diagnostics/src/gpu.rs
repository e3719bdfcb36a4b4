//! Graphics processors. A computer without a maker's driver simply has none of that maker's.

#[cfg(all(target_os = "macos", target_arch = "aarch64"))]
mod apple;
#[cfg(not(target_os = "macos"))]
mod nvidia;
#[cfg(target_os = "linux")]
mod sysfs;
#[cfg(windows)]
mod windows;

use covey_protocol::Gpu;

const SOURCES: &[fn() -> Vec<Gpu>] = &[
    #[cfg(all(target_os = "macos", target_arch = "aarch64"))]
    apple::probe,
    #[cfg(not(target_os = "macos"))]
    nvidia::probe,
    #[cfg(target_os = "linux")]
    sysfs::probe,
    #[cfg(windows)]
    windows::probe,
];

/// Each gives the load of its GPUs, from 0 to 1.
const METERS: &[fn() -> Vec<f32>] = &[
    #[cfg(all(target_os = "macos", target_arch = "aarch64"))]
    apple::loads,
    #[cfg(not(target_os = "macos"))]
    nvidia::loads,
    #[cfg(target_os = "linux")]
    sysfs::loads,
];

/// Well above what drawing a desktop takes, and below a game or a render.
const BUSY_LOAD: f32 = 0.6;

/// Whether a GPU is busy at this moment, whichever program is the cause.
pub fn gpu_in_use() -> bool {
    METERS.iter().flat_map(|meter| meter()).any(|load| load >= BUSY_LOAD)
}

pub(crate) fn probe() -> Vec<Gpu> {
    SOURCES.iter().flat_map(|source| source()).collect()
}
