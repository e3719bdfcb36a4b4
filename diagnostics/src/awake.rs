//! Keeps the computer from falling asleep by itself. Its owner can still put it to sleep.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

/// Work that ends sooner than this is not worth starting a program for.
const GRACE: Duration = Duration::from_millis(500);

/// Stops idle sleep until it is dropped or this process ends. Where the system offers no way to do
/// that, it does nothing.
#[derive(Debug)]
#[must_use = "the computer may sleep again as soon as this is dropped"]
pub struct KeepAwake {
    _release: Sender<()>,
}

impl KeepAwake {
    pub fn new() -> Self {
        Self::by(system::hold)
    }

    /// Holding has a thread of its own, because Windows ties the request to one.
    fn by(hold: impl FnOnce(Receiver<()>) + Send + 'static) -> Self {
        let (release, released) = mpsc::channel();
        let _ = std::thread::Builder::new().name("keep-awake".into()).spawn(move || {
            if released.recv_timeout(GRACE) == Err(RecvTimeoutError::Timeout) {
                hold(released);
            }
        });
        Self { _release: release }
    }
}

impl Default for KeepAwake {
    fn default() -> Self {
        Self::new()
    }
}

#[cfg(unix)]
mod system {
    use std::process::Stdio;
    use std::sync::mpsc::Receiver;

    use covey_process::Child;
    use tokio::process::Command;

    /// Each holds off sleep while the command that follows it runs.
    const INHIBITORS: &[&[&str]] = if cfg!(target_os = "macos") {
        &[&["/usr/bin/caffeinate", "-i"]]
    } else {
        &[
            &["systemd-inhibit", "--what=idle", "--who=Covey", "--why=Running a job"],
            // GNOME keeps an idle timer of its own.
            &[
                "gnome-session-inhibit",
                "--inhibit",
                "suspend",
                "--reason",
                "Covey is running a job",
            ],
        ]
    };

    pub(super) fn hold(released: Receiver<()>) {
        hold_with(INHIBITORS, released);
    }

    pub(super) fn hold_with(inhibitors: &[&[&str]], released: Receiver<()>) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let Ok(runtime) = runtime else { return };
        runtime.block_on(async {
            let children = Vec::from_iter(inhibitors.iter().filter_map(|words| start(words)));
            let _ = released.recv();
            for mut child in children {
                let _ = child.kill().await;
            }
        });
    }

    fn start(words: &[&str]) -> Option<Child> {
        let mut command = Command::new(words[0]);
        // `cat` ends when its input closes, which it does even if this process is killed.
        command.args(&words[1..]).arg("cat").stderr(Stdio::null());
        Child::spawn(command).ok()
    }
}

#[cfg(windows)]
mod system {
    use std::sync::mpsc::Receiver;

    use windows_sys::Win32::System::Power::{
        ES_CONTINUOUS, ES_SYSTEM_REQUIRED, SetThreadExecutionState,
    };

    pub(super) fn hold(released: Receiver<()>) {
        for state in [ES_CONTINUOUS | ES_SYSTEM_REQUIRED, ES_CONTINUOUS] {
            // SAFETY: the call takes flags and touches no memory.
            unsafe { SetThreadExecutionState(state) };
            let _ = released.recv();
        }
    }
}

#[cfg(all(test, unix))]
mod tests {
    use std::fs::File;
    use std::io::Read;

    use super::*;

    #[test]
    fn an_inhibitor_runs_for_as_long_as_the_guard_is_held() {
        let folder = tempfile::tempdir().unwrap();
        let pipe = folder.path().join("held");
        assert!(std::process::Command::new("mkfifo").arg(&pipe).status().unwrap().success());
        let script =
            format!("exec 3>'{}'; echo \"$0\" >&3; \"$0\"; echo early >&3", pipe.display());
        let guard = KeepAwake::by(move |released| {
            system::hold_with(&[&["not-installed-here"], &["sh", "-c", &script]], released);
        });

        let mut held = File::open(pipe).unwrap();
        let mut command = [0; 4];
        held.read_exact(&mut command).unwrap();
        assert_eq!(&command, b"cat\n");
        std::thread::spawn(move || drop(guard));
        // The pipe closes only once the inhibitor and its command have both ended.
        assert_eq!(std::io::read_to_string(held).unwrap(), "");
    }
}
