//! Whether the computer is running down its battery.

/// False on a desktop, on a laptop that is plugged in, and wherever the system cannot tell.
#[cfg(target_os = "macos")]
pub fn on_battery() -> bool {
    objc2_io_kit::IOPSGetTimeRemainingEstimate() != objc2_io_kit::kIOPSTimeRemainingUnlimited
}

/// False on a desktop, on a laptop that is plugged in, and wherever the system cannot tell.
#[cfg(windows)]
pub fn on_battery() -> bool {
    use windows_sys::Win32::System::Power::{GetSystemPowerStatus, SYSTEM_POWER_STATUS};

    const OFFLINE: u8 = 0;
    let mut status = SYSTEM_POWER_STATUS::default();
    // SAFETY: the call fills in the one structure that it is given, which outlives it.
    let known = unsafe { GetSystemPowerStatus(&mut status) } != 0;
    known && status.ACLineStatus == OFFLINE
}

/// False on a desktop, on a laptop that is plugged in, and wherever the system cannot tell.
#[cfg(not(any(target_os = "macos", windows)))]
pub fn on_battery() -> bool {
    linux::on_battery("/sys/class/power_supply".as_ref())
}

#[cfg(not(any(target_os = "macos", windows)))]
mod linux {
    use std::fs;
    use std::path::Path;

    pub(super) fn on_battery(supplies: &Path) -> bool {
        let (mut draining, mut plugged_in) = (false, false);
        for supply in fs::read_dir(supplies).into_iter().flatten().flatten() {
            let read = |name| fs::read_to_string(supply.path().join(name)).unwrap_or_default();
            match (read("scope").trim(), read("type").trim()) {
                // A wireless mouse has a battery too.
                ("Device", _) => {}
                (_, "Battery" | "UPS") => draining |= read("status").trim() == "Discharging",
                // A battery above its charge limit may drain while the cable is in.
                _ => plugged_in |= matches!(read("online").trim(), "1" | "2"),
            }
        }
        draining && !plugged_in
    }

    #[cfg(test)]
    mod tests {
        use super::*;

        #[test]
        fn only_the_computers_own_battery_counts_and_only_when_unplugged() {
            let supplies = tempfile::tempdir().unwrap();
            let after = |supply: &str, attributes: &[(&str, &str)]| {
                let folder = supplies.path().join(supply);
                fs::create_dir_all(&folder).unwrap();
                for (name, value) in attributes {
                    fs::write(folder.join(name), format!("{value}\n")).unwrap();
                }
                on_battery(supplies.path())
            };
            let draining = [("type", "Battery"), ("status", "Discharging")];
            assert!(!after("hidpp_battery_0", &[draining[0], draining[1], ("scope", "Device")]));
            assert!(after("BAT0", &draining));
            assert!(after("AC", &[("type", "Mains"), ("online", "0")]));
            assert!(!after("AC", &[("online", "1")]));
        }
    }
}
