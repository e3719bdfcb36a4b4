//! Main memory, as far as a container or service limit lets this process use it.

use sysinfo::{CGroupLimits, ProcessRefreshKind, ProcessesToUpdate, System};

/// The bytes that a model could take now without pushing other programs into swap.
pub fn free_memory() -> u64 {
    measure().free
}

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Memory {
    pub total: u64,
    pub free: u64,
}

pub(crate) fn measure() -> Memory {
    let Ok(mut system) = System::new() else { return Memory::default() };
    system.refresh_memory();
    let total = system.total_memory();
    // sysinfo's `available_memory` counts other programs' active pages as available on macOS.
    // Everywhere else, this difference is that same figure.
    let physical = Memory { total, free: total.saturating_sub(system.used_memory()) };
    match own_limits(&mut system) {
        Some(limits) => physical.within(&limits),
        None => physical,
    }
}

fn own_limits(system: &mut System) -> Option<CGroupLimits> {
    if !cfg!(target_os = "linux") {
        return None;
    }
    let pid = sysinfo::get_current_pid().ok()?;
    let nothing = ProcessRefreshKind::nothing().without_tasks();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, nothing);
    system.process(pid)?.cgroup_limits().or_else(|| system.cgroup_limits())
}

impl Memory {
    /// The group's own `free_memory` counts cached files as used, so it would fall to nothing after
    /// one large download.
    fn within(self, limits: &CGroupLimits) -> Self {
        let total = self.total.min(limits.total_memory);
        Self { total, free: self.free.min(total.saturating_sub(limits.rss)) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tighter_of_the_container_and_the_computer_counts() {
        let container = CGroupLimits { total_memory: 8, free_memory: 0, free_swap: 0, rss: 3 };
        assert_eq!(Memory { total: 64, free: 40 }.within(&container), Memory { total: 8, free: 5 });
        assert_eq!(Memory { total: 64, free: 2 }.within(&container), Memory { total: 8, free: 2 });
    }
}
