//! Private networks, small disks and signals. The namespaces belong to a user namespace, so they
//! need no root, and they end with the test however it ends.

use std::io::Read;
use std::process::{Child, Command, Stdio};

use super::Computer;
use super::files::succeed;

/// Keeps namespaces alive until it is dropped.
pub struct Namespace {
    holder: Child,
    entry: Vec<String>,
}

/// A switch with no way out.
pub struct Lan {
    switch: Namespace,
    hosts: Vec<Namespace>,
}

impl Namespace {
    /// `kind` is `--net` or `--mount`. Inside `parent`, it shares that user namespace.
    fn new(kind: &str, parent: Option<&Self>) -> Self {
        let mut command = match parent {
            Some(parent) => parent.command("unshare"),
            None => Command::new("unshare"),
        };
        command.args(parent.is_none().then_some("--map-root-user"));
        command.args([kind, "sh", "-c", "echo; exec cat"]);
        let mut holder = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let ready = holder.stdout.as_mut().unwrap().read_exact(&mut [0]);
        ready.expect("these tests need unprivileged user namespaces, or root");
        let target = format!("--target={}", holder.id());
        let entry = ["nsenter", &target, "--user", "--preserve-credentials", kind];
        Self { holder, entry: entry.map(String::from).into() }
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(&self.entry[0]);
        command.args(&self.entry[1..]).arg(program);
        command
    }

    pub fn shell(&self, script: &str) {
        succeed(self.command("sh").args(["-ec", &format!("PATH=$PATH:/usr/sbin; {script}")]));
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        self.holder.kill().ok();
        self.holder.wait().ok();
    }
}

impl Lan {
    pub fn new() -> Self {
        let switch = Namespace::new("--net", None);
        switch.shell("ip link add name switch up type bridge mcast_snooping 0");
        Self { switch, hosts: Vec::new() }
    }

    /// Starts a computer with Covey's default ports and mDNS.
    pub fn computer(&mut self, name: &str) -> Computer {
        let host = Namespace::new("--net", Some(&self.switch));
        let (pid, number) = (host.holder.id(), self.hosts.len() + 1);
        self.switch.shell(&format!(
            "ip link add name {name} type veth peer name eth0 netns {pid}
             ip link set dev {name} master switch up"
        ));
        host.shell(&format!(
            "ip link set dev lo up; ip address add 192.0.2.{number}/24 dev eth0; ip link set dev eth0 up"
        ));
        let mut computer = Computer::stopped(name, host.entry.clone());
        self.hosts.push(host);
        computer.up();
        computer
    }

    /// The computer is not told: its packets just stop arriving.
    pub fn set_plugged_in(&self, computer: &Computer, plugged_in: bool) {
        let port = if plugged_in { "master switch" } else { "nomaster" };
        self.switch.shell(&format!("ip link set dev {} {port}", computer.name));
    }

    pub fn renumber(&self, host: usize, number: u8) {
        let script =
            format!("ip address flush dev eth0; ip address add 192.0.2.{number}/24 dev eth0");
        self.hosts[host].shell(&script);
    }
}

/// Starts a computer whose data folder is on a disk of its own.
pub fn computer_with_disk(name: &str, megabytes: u32) -> (Namespace, Computer) {
    let disk = Namespace::new("--mount", None);
    let mut computer = Computer::stopped(name, disk.entry.clone());
    let home = computer.home().display().to_string();
    disk.shell(&format!("mkdir '{home}'; mount -t tmpfs -o size={megabytes}m disk '{home}'"));
    computer.up();
    (disk, computer)
}

pub fn signal(pid: u32, signal: &str) {
    succeed(Command::new("sh").args(["-c", &format!("kill -s {signal} {pid}")]));
}

/// The workers of `computer` that hold a model, found by their working folder, orphans included.
pub fn workers(computer: &Computer) -> Vec<u32> {
    let is_worker = |pid: &u32| {
        let arguments = std::fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default();
        let folder = std::fs::read_link(format!("/proc/{pid}/cwd"));
        arguments.contains("\0worker\0/") && folder.is_ok_and(|folder| folder == computer.home())
    };
    let entries = std::fs::read_dir("/proc").unwrap().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).filter(is_worker).collect()
}
