//! AMD and Intel GPUs on Linux. The engines cannot use them, but people expect to see them listed.

use std::fs;
use std::path::Path;

use covey_protocol::{Gpu, GpuKind};

pub(super) fn probe() -> Vec<Gpu> {
    probe_in(Path::new("/sys/class/drm"))
}

fn probe_in(drm: &Path) -> Vec<Gpu> {
    let entries = fs::read_dir(drm).into_iter().flatten().flatten();
    // Each GPU has one `cardN`, beside entries for its connectors and render nodes.
    let mut cards: Vec<u32> = entries
        .filter_map(|entry| entry.file_name().to_str()?.strip_prefix("card")?.parse().ok())
        .collect();
    cards.sort_unstable();
    cards.iter().filter_map(|card| describe(&drm.join(format!("card{card}/device")))).collect()
}

fn describe(device: &Path) -> Option<Gpu> {
    let read = |name: &str| {
        let text = fs::read_to_string(device.join(name)).ok()?;
        Some(text.trim().to_owned()).filter(|text| !text.is_empty())
    };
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_card_is_listed_once_and_nvidia_is_left_to_its_driver() {
        let drm = tempfile::tempdir().unwrap();
        for (entry, file, text) in [
            ("card0", "vendor", "0x8086\n"),
            ("card1", "vendor", "0x1002\n"),
            ("card1", "mem_info_vram_total", "17163091968\n"),
            ("card1-DP-1", "vendor", "0x1002\n"),
            ("renderD128", "vendor", "0x1002\n"),
            ("card2", "vendor", "0x10de\n"),
        ] {
            let device = drm.path().join(entry).join("device");
            fs::create_dir_all(&device).unwrap();
            fs::write(device.join(file), text).unwrap();
        }
        let found: Vec<_> =
            probe_in(drm.path()).iter().map(|gpu| (gpu.kind, gpu.memory_bytes)).collect();
        assert_eq!(found, [(GpuKind::Intel, 0), (GpuKind::Amd, 17_163_091_968)]);
    }
}
