//! Graphics processors. A computer without a maker's driver simply has none of that maker's.

#[cfg(all(target_os = "macos", target_arch = "aarch64"))]
mod apple;
#[cfg(not(target_os = "macos"))]
mod nvidia;
#[cfg(target_os = "linux")]
mod sysfs;

use covey_protocol::Gpu;

const SOURCES: &[fn() -> Vec<Gpu>] = &[
    #[cfg(all(target_os = "macos", target_arch = "aarch64"))]
    apple::probe,
    #[cfg(not(target_os = "macos"))]
    nvidia::probe,
    #[cfg(target_os = "linux")]
    sysfs::probe,
];

pub(crate) fn probe() -> Vec<Gpu> {
    SOURCES.iter().flat_map(|source| source()).collect()
}
