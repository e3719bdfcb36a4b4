//! AMD and Intel GPUs on Linux. The engines cannot use them, but people expect to see them listed.

use std::fs;
use std::path::Path;

use covey_protocol::{Gpu, GpuKind};

const DRM: &str = "/sys/class/drm";

pub(super) fn probe() -> Vec<Gpu> {
    each_device(Path::new(DRM), describe)
}

pub(super) fn loads() -> Vec<f32> {
    each_device(Path::new(DRM), load)
}

fn each_device<T>(drm: &Path, read: fn(&Path) -> Option<T>) -> Vec<T> {
    let entries = fs::read_dir(drm).into_iter().flatten().flatten();
    // Each GPU has one `cardN`, beside entries for its connectors and render nodes.
    let mut cards: Vec<u32> = entries
        .filter_map(|entry| entry.file_name().to_str()?.strip_prefix("card")?.parse().ok())
        .collect();
    cards.sort_unstable();
    cards.iter().filter_map(|card| read(&drm.join(format!("card{card}/device")))).collect()
}

fn describe(device: &Path) -> Option<Gpu> {
    let read = |name| attribute(device, name);
    let (kind, generic_name) = match read("vendor")?.as_str() {
        "0x1002" => (GpuKind::Amd, "AMD graphics"),
        "0x8086" => (GpuKind::Intel, "Intel graphics"),
        _ => return None,
    };
    Some(Gpu {
        name: read("product_name").unwrap_or_else(|| generic_name.into()),
        kind,
        memory_bytes: read("mem_info_vram_total").and_then(|text| text.parse().ok()).unwrap_or(0),
        usable: false,
    })
}

/// Only AMD's driver gives one.
fn load(device: &Path) -> Option<f32> {
    // Asking would wake a laptop's sleeping GPU.
    if attribute(device, "power/runtime_status").as_deref() == Some("suspended") {
        return None;
    }
    Some(attribute(device, "gpu_busy_percent")?.parse::<f32>().ok()? / 100.0)
}

fn attribute(device: &Path, name: &str) -> Option<String> {
    let text = fs::read_to_string(device.join(name)).ok()?;
    Some(text.trim().to_owned()).filter(|text| !text.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_card_is_listed_once_and_nvidia_is_left_to_its_driver() {
        let drm = drm(&[
            ("card0", "vendor", "0x8086\n"),
            ("card1", "vendor", "0x1002\n"),
            ("card1", "mem_info_vram_total", "17163091968\n"),
            ("card1-DP-1", "vendor", "0x1002\n"),
            ("renderD128", "vendor", "0x1002\n"),
            ("card2", "vendor", "0x10de\n"),
        ]);
        let found = each_device(drm.path(), describe);
        let found = Vec::from_iter(found.iter().map(|gpu| (gpu.kind, gpu.memory_bytes)));
        assert_eq!(found, [(GpuKind::Intel, 0), (GpuKind::Amd, 17_163_091_968)]);
    }

    #[test]
    fn load_is_read_from_cards_that_are_awake() {
        let drm = drm(&[
            ("card0", "vendor", "0x8086\n"),
            ("card1", "gpu_busy_percent", "75\n"),
            ("card2", "gpu_busy_percent", "99\n"),
            ("card2", "power/runtime_status", "suspended\n"),
        ]);
        assert_eq!(each_device(drm.path(), load), [0.75]);
    }

    fn drm(files: &[(&str, &str, &str)]) -> tempfile::TempDir {
        let drm = tempfile::tempdir().unwrap();
        for (entry, file, text) in files {
            let path = drm.path().join(entry).join("device").join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        drm
    }
}
