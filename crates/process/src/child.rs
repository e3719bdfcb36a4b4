//! A child whose descendants end with it.

use std::io;
use std::process::{ExitStatus, Stdio};

use process_wrap::tokio::{ChildWrapper, CommandWrap};
use tokio::process::{ChildStdin, ChildStdout, Command};

/// A running program and everything that it starts. Dropping it ends them all.
///
/// The tree is a process group on Unix and a job object on Windows, so a Ctrl-C in the parent's
/// terminal does not reach it. On Unix nothing ends it if the parent is killed outright: a child
/// that must not outlive its parent exits when its standard input closes.
#[derive(Debug)]
pub struct Child {
    pub stdin: Option<ChildStdin>,
    pub stdout: Option<ChildStdout>,
    id: u32,
    tree: Box<dyn ChildWrapper>,
    /// Once the tree has ended, its id may be reused and must not be signalled again.
    ended: bool,
}

impl Child {
    /// Starts `command` with piped standard input and output. Standard error is left as it was set.
    pub fn spawn(mut command: Command) -> io::Result<Self> {
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut tree = in_own_tree(command).spawn()?;
        Ok(Self {
            stdin: tree.stdin().take(),
            stdout: tree.stdout().take(),
            id: tree.id().expect("a child has an id until it is waited for"),
            tree,
            ended: false,
        })
    }

    pub fn id(&self) -> u32 {
        self.id
    }

    /// Waits for the program to exit, then ends whatever it left running. Safe to cancel.
    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        let status = self.tree.inner_mut().wait().await?;
        self.end_tree();
        Ok(status)
    }

    /// Ends the whole tree, and waits until the program is gone.
    pub async fn kill(&mut self) -> io::Result<()> {
        self.end_tree();
        self.wait().await.map(drop)
    }

    fn end_tree(&mut self) {
        if !std::mem::replace(&mut self.ended, true) {
            // This fails when every process has already exited, which is the aim.
            let _ = self.tree.start_kill();
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.end_tree();
    }
}

#[cfg(unix)]
fn in_own_tree(command: Command) -> CommandWrap {
    let mut command = CommandWrap::from(command);
    command.wrap(process_wrap::tokio::ProcessGroup::leader());
    command
}

#[cfg(windows)]
fn in_own_tree(command: Command) -> CommandWrap {
    use process_wrap::tokio::{CreationFlags, JobObject, KillOnDrop};
    use windows_sys::Win32::System::Threading::CREATE_NEW_PROCESS_GROUP;

    let mut command = CommandWrap::from(command);
    // `KillOnDrop` ties the job to its handle, which Windows closes however the parent ends.
    command.wrap(CreationFlags(CREATE_NEW_PROCESS_GROUP)).wrap(KillOnDrop).wrap(JobObject);
    command
}

#[cfg(all(test, unix))]
mod tests {
    use std::time::Duration;

    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[tokio::test]
    async fn input_and_output_are_piped() {
        let mut child = Child::spawn(Command::new("cat")).unwrap();
        child.stdin.take().unwrap().write_all(b"hello").await.unwrap();
        assert_eq!(read_until_closed(child.stdout.take().unwrap()).await, "hello");
        assert!(child.wait().await.unwrap().success());
    }

    #[tokio::test]
    async fn killing_ends_grandchildren() {
        let (mut child, output) = with_grandchild("wait").await;
        child.kill().await.unwrap();
        assert!(!child.wait().await.unwrap().success());
        assert_eq!(read_until_closed(output).await, "");
    }

    #[tokio::test]
    async fn dropping_ends_grandchildren() {
        let (child, output) = with_grandchild("wait").await;
        drop(child);
        assert_eq!(read_until_closed(output).await, "");
    }

    #[tokio::test]
    async fn a_child_that_exits_leaves_nothing_behind() {
        let (mut child, output) = with_grandchild("exit 3").await;
        assert_eq!(child.wait().await.unwrap().code(), Some(3));
        assert_eq!(read_until_closed(output).await, "");
    }

    #[tokio::test]
    async fn a_child_is_outside_the_group_that_ctrl_c_signals() {
        let child = Child::spawn(Command::new("cat")).unwrap();
        let id = child.id() as libc::pid_t;
        // SAFETY: `getpgid` takes a number and touches no memory.
        assert_eq!(unsafe { libc::getpgid(id) }, id);
    }

    /// The grandchild holds the returned pipe open for as long as it lives.
    async fn with_grandchild(then: &str) -> (Child, ChildStdout) {
        let mut command = Command::new("sh");
        command.args(["-c", &format!("sleep 600 & echo; {then}")]);
        let mut child = Child::spawn(command).unwrap();
        let mut output = child.stdout.take().unwrap();
        output.read_u8().await.unwrap();
        (child, output)
    }

    async fn read_until_closed(mut output: ChildStdout) -> String {
        let mut text = String::new();
        let read = tokio::time::timeout(Duration::from_secs(60), output.read_to_string(&mut text));
        read.await.expect("a process still holds the pipe").unwrap();
        text
    }
}
