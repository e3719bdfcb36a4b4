//! A background process that outlives its parent.

use std::fs::File;
use std::io;
use std::process::{Child, Command, Stdio};

/// Starts `command` apart from this process and its terminal, with all its output going to `log`.
///
/// Dropping the returned handle leaves the process running.
pub fn spawn_detached(mut command: Command, log: File) -> io::Result<Child> {
    command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
    detach(&mut command);
    command.spawn()
}

#[cfg(unix)]
fn detach(command: &mut Command) {
    use std::os::unix::process::CommandExt;

    // SAFETY: the closure runs between fork and exec, where `setsid` and reading `errno` are both
    // async-signal-safe, and it allocates nothing.
    unsafe {
        command.pre_exec(|| match libc::setsid() {
            -1 => Err(io::Error::last_os_error()),
            _ => Ok(()),
        });
    }
}

#[cfg(windows)]
fn detach(command: &mut Command) {
    use std::os::windows::io::AsRawHandle;
    use std::os::windows::process::CommandExt;

    use windows_sys::Win32::Foundation::{HANDLE_FLAG_INHERIT, SetHandleInformation};
    use windows_sys::Win32::System::Threading::{CREATE_NEW_PROCESS_GROUP, CREATE_NO_WINDOW};

    // A child inherits every inheritable handle, so a script that reads this process's output would
    // otherwise wait for the background process too.
    for handle in [io::stdout().as_raw_handle(), io::stderr().as_raw_handle()] {
        // SAFETY: the call only clears a flag, and fails harmlessly if the handle is not open.
        unsafe { SetHandleInformation(handle, HANDLE_FLAG_INHERIT, 0) };
    }
    // A hidden console, rather than none, keeps the process's own children from opening windows.
    command.creation_flags(CREATE_NO_WINDOW | CREATE_NEW_PROCESS_GROUP);
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn both_outputs_go_to_the_log_and_input_is_empty() {
        let log = tempfile::NamedTempFile::new().unwrap();
        let mut command = Command::new("sh");
        command.args(["-c", "cat; echo out; echo error >&2"]);
        spawn_detached(command, log.reopen().unwrap()).unwrap().wait().unwrap();
        assert_eq!(std::fs::read_to_string(log.path()).unwrap(), "out\nerror\n");
    }

    #[test]
    fn the_process_leads_a_session_of_its_own() {
        let mut command = Command::new("sleep");
        command.arg("600");
        let mut child = spawn_detached(command, tempfile::tempfile().unwrap()).unwrap();
        let id = child.id() as libc::pid_t;
        // SAFETY: `getsid` takes a number and touches no memory.
        let session = unsafe { libc::getsid(id) };
        child.kill().unwrap();
        child.wait().unwrap();
        assert_eq!(session, id);
    }
}
