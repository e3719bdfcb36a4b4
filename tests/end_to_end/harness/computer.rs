//! One computer: a data folder, a working folder, and a `covey up` process.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;

use super::{eventually, items, text, wait_until};

pub struct Computer {
    pub name: String,
    folder: TempDir,
    /// The command that enters this computer's namespaces, if it has any.
    entry: Vec<String>,
    node: Option<Child>,
}

#[derive(Debug)]
pub struct Output {
    pub success: bool,
    pub stdout: String,
    pub stderr: String,
}

/// Starts computers on loopback, and pairs each with the first.
pub fn mesh<const N: usize>(names: [&str; N]) -> [Computer; N] {
    let computers = names.map(Computer::start);
    computers[1..].iter().for_each(|computer| computer.join(&computers[0]));
    computers.iter().for_each(|computer| computer.wait_for_peers(N - 1));
    computers
}

impl Computer {
    pub fn start(name: &str) -> Self {
        let mut computer = Self::stopped(name, Vec::new());
        computer.up();
        computer
    }

    pub fn stopped(name: &str, entry: Vec<String>) -> Self {
        Self { name: name.to_owned(), folder: TempDir::new().unwrap(), entry, node: None }
    }

    pub fn up(&mut self) {
        let log = File::options().create(true).append(true).open(self.path("up.log")).unwrap();
        let mut command = self.command(&["up", "--name", &self.name]);
        self.node = Some(command.stdout(Stdio::null()).stderr(log).spawn().unwrap());
        wait_until("the node is up", || self.run(&["status"]).success);
    }

    /// Stops the node cleanly.
    pub fn down(&mut self) {
        self.ok(&["down"]);
        assert!(self.wait_for_exit());
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        self.node.as_mut().unwrap().kill().unwrap();
        self.wait_for_exit();
    }

    /// Whether the node's exit status was a success.
    pub fn wait_for_exit(&mut self) -> bool {
        self.node.take().unwrap().wait().unwrap().success()
    }

    pub fn pid(&self) -> u32 {
        self.node.as_ref().unwrap().id()
    }

    /// In the folder where this computer's commands run.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn home(&self) -> PathBuf {
        self.path("home")
    }

    pub fn configure(&self, settings: &str) {
        std::fs::create_dir_all(self.home()).unwrap();
        std::fs::write(self.home().join("config.toml"), settings).unwrap();
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut words = self.entry.iter().map(String::as_str).chain([env!("CARGO_BIN_EXE_covey")]);
        let mut command = Command::new(words.next().unwrap());
        command.args(words).args(args).current_dir(self.folder.path()).stdin(Stdio::null());
        command.env("COVEY_HOME", self.home()).env("COVEY_HTTP", "127.0.0.1:0");
        // Multicast and the real ports are only for a network that the test has made.
        if self.entry.iter().any(|word| word == "--net") {
            command.env_remove("COVEY_NO_MDNS").env_remove("COVEY_LISTEN");
        } else {
            command.env("COVEY_NO_MDNS", "1").env("COVEY_LISTEN", "127.0.0.1:0");
        }
        command
    }

    pub fn run(&self, args: &[&str]) -> Output {
        self.command(args).output().unwrap().into()
    }

    #[track_caller]
    pub fn ok(&self, args: &[&str]) -> Output {
        let output = self.run(args);
        assert!(output.success, "{}: covey {args:?} failed:\n{}", self.name, output.stderr);
        output
    }

    #[track_caller]
    pub fn json(&self, args: &[&str]) -> Value {
        serde_json::from_str(&self.ok(&[args, &["--json"]].concat()).stdout).unwrap()
    }

    /// The message of a command that must fail.
    #[track_caller]
    pub fn fails(&self, args: &[&str]) -> String {
        let output = self.run(args);
        assert!(!output.success, "{}: covey {args:?} succeeded:\n{}", self.name, output.stdout);
        output.stderr
    }

    pub fn status(&self, field: &str) -> String {
        text(&self.json(&["status"])[field]).to_owned()
    }

    pub fn code(&self) -> String {
        text(&self.json(&["pair"])["code"]).to_owned()
    }

    pub fn join(&self, host: &Self) {
        self.ok(&["join", &host.code(), "--address", &host.status("listen")]);
    }

    /// Each peer's name, with " (offline)" where it is.
    pub fn peers(&self) -> Vec<String> {
        let describe = |peer: &Value| {
            let state = if peer["online"] == true { "" } else { " (offline)" };
            format!("{}{state}", text(&peer["name"]))
        };
        items(&self.json(&["peers"])).iter().map(describe).collect()
    }

    /// Waits until this computer has just so many peers, all online.
    pub fn wait_for_peers(&self, count: usize) {
        wait_until("the peers are online", || {
            let peers = self.peers();
            peers.len() == count && !peers.iter().any(|peer| peer.ends_with("(offline)"))
        });
    }

    /// What the peer called `name` last told this computer.
    pub fn advert_of(&self, name: &str) -> Value {
        let peers = self.json(&["peers"]);
        items(&peers).iter().find(|peer| peer["name"] == name).unwrap()["advert"].clone()
    }

    pub fn add_model(&self, folder: &Path, id: &str) {
        self.ok(&["models", "add", folder.to_str().unwrap(), "--id", id]);
    }

    pub fn wait_for_model(&self, id: &str, on: &str) {
        let has_it =
            |model: &Value| model["id"] == id && items(&model["installed_on"]).contains(&on.into());
        wait_until("the model is advertised", || items(&self.json(&["models"])).iter().any(has_it));
    }

    /// Returns the job's id.
    #[track_caller]
    pub fn detach(&self, args: &[&str]) -> String {
        text(&self.json(&[args, &["--detach"]].concat())["id"]).to_owned()
    }

    #[track_caller]
    pub fn wait_for_job(&self, id: &str, what: &str, test: impl Fn(&Value) -> bool) -> Value {
        eventually(what, || Some(self.json(&["jobs", "show", id])).filter(&test))
    }

    /// The job as it ended, however that was.
    #[track_caller]
    pub fn finished(&self, id: &str) -> Value {
        self.wait_for_job(id, "the job ends", |job| !job["actual_s"].is_null());
        serde_json::from_str(&self.run(&["jobs", "wait", id, "--json"]).stdout).unwrap()
    }

    /// Waits until this computer keeps nothing of the jobs that it ran.
    pub fn wait_until_clean(&self) {
        let held = self.home().join("held");
        wait_until("the runner deletes its copies", || held.read_dir().unwrap().next().is_none());
    }
}

impl Drop for Computer {
    fn drop(&mut self) {
        if self.node.is_some() {
            self.kill();
        } else {
            // A command may have started one in the background.
            self.run(&["down"]);
        }
        if std::thread::panicking() {
            let log = std::fs::read_to_string(self.path("up.log")).unwrap_or_default();
            eprintln!("--- the log of {}:\n{log}", self.name);
        }
    }
}

impl From<std::process::Output> for Output {
    fn from(output: std::process::Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        let success = output.status.success();
        Self { success, stdout: text(output.stdout), stderr: text(output.stderr) }
    }
}
