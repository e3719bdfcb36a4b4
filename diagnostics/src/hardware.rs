//! The description of this computer that its peers see.

use covey_protocol::Hardware;
use sysinfo::{CpuRefreshKind, RefreshKind, System};

use crate::{gpu, memory};

/// Describes this computer. It loads GPU drivers, so call it once and keep the answer.
pub fn probe() -> Hardware {
    Hardware {
        system: system(),
        architecture: std::env::consts::ARCH.into(),
        processor: processor().unwrap_or_else(|| "Unknown processor".into()),
        // The standard library honours both affinity masks and container quotas.
        cores: std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32),
        memory_bytes: memory::measure().total,
        gpus: gpu::probe(),
    }
}

fn system() -> String {
    let name = if cfg!(target_os = "macos") { Ok("macOS".into()) } else { System::name() };
    let name = name.unwrap_or_else(|_| std::env::consts::OS.into());
    format!("{name} {}", System::os_version().unwrap_or_default()).trim().into()
}

fn processor() -> Option<String> {
    let wanted = RefreshKind::nothing().with_cpu(CpuRefreshKind::nothing());
    let system = System::new_with_specifics(wanted).ok()?;
    Some(plain_brand(system.cpus().first()?.brand())).filter(|brand| !brand.is_empty())
}

/// Drops the trademark signs, the clock speed and the number of cores.
fn plain_brand(brand: &str) -> String {
    let brand = brand.replace("(R)", "").replace("(TM)", "");
    let words = brand.split_whitespace().take_while(|&word| word != "@");
    let is_clutter = |word: &str| matches!(word, "CPU" | "Processor") || word.ends_with("-Core");
    words.filter(|word| !is_clutter(word)).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn this_computer_is_described() {
        let hardware = probe();
        assert!(!hardware.system.is_empty() && !hardware.processor.is_empty());
        assert!((1..=hardware.memory_bytes).contains(&crate::free_memory()), "{hardware:?}");
    }

    #[test]
    fn brands_lose_their_clutter() {
        assert_eq!(plain_brand("Intel(R) Core(TM) i7-8700 CPU @ 3.20GHz"), "Intel Core i7-8700");
        assert_eq!(plain_brand("AMD Ryzen 9 7950X 16-Core Processor  "), "AMD Ryzen 9 7950X");
        assert_eq!(plain_brand("Apple M2 Ultra"), "Apple M2 Ultra");
    }
}
