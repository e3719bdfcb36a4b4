//! The command line. Its doc comments are the text of `--help`.

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::builder::FalseyValueParser;
use clap::{Args, Parser, Subcommand};
use covey_pairing::Code;
use covey_protocol::{ComputerName, Kind};

use crate::api::orders::Size;

/// Turns your computers into one private AI machine.
#[derive(Parser)]
#[command(name = "covey", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// The data folder
    #[arg(long, global = true, env = "COVEY_HOME", value_name = "DIR")]
    pub home: Option<PathBuf>,
    /// Print one JSON value, and nothing else, on standard output
    #[arg(long, global = true)]
    pub json: bool,
    /// Agree to any question
    #[arg(long, short, global = true)]
    pub yes: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run this computer's node in the foreground
    Up(Up),
    /// Stop this computer's node
    Down,
    /// Show whether the node is running, and where
    Status,
    /// Open Diagnostics in the browser
    Open,
    /// Pair two nodes on this computer, and send a recording from one to the other
    Demo,

    /// Show a code with which another computer can join
    Pair {
        /// How long the code is good for
        #[arg(long, value_name = "SECONDS", default_value_t = 600)]
        valid_for: u64,
    },
    /// Pair with the computer that shows CODE
    Join {
        #[arg(required = true, value_name = "CODE")]
        code: Vec<String>,
        /// Where that computer is, if it cannot be found on this network
        #[arg(long, value_name = "HOST:PORT")]
        address: Option<String>,
    },
    /// List the other computers
    Peers,
    /// Remove a computer for good
    Remove { name: String },
    /// Leave the other computers, keeping everything on this one
    Leave,
    /// Give this computer a new name
    Rename { name: ComputerName },
    /// Free the memory and start no jobs; waiting work moves elsewhere or is kept
    Pause(Where),
    /// Take jobs again
    Resume(Where),
    /// Show or choose the kinds of job that this computer takes
    Takes {
        /// all, none, or any of: chat, embed, transcribe, speak, image, video
        kinds: Vec<String>,
    },

    /// List, download, add and remove models
    Models {
        #[command(subcommand)]
        action: Option<Models>,
    },
    /// Use OpenAI-compatible servers as engines of this computer
    Engines {
        #[command(subcommand)]
        action: Option<Engines>,
    },
    /// Make and revoke keys for other apps
    Keys {
        #[command(subcommand)]
        action: Option<Keys>,
    },

    /// Turn recordings into text
    Transcribe(Transcribe),
    /// Make a picture from words, or from another picture
    Image(Image),
    /// Read text aloud, on an attached engine
    Speak(Speak),
    /// List, show, wait for and cancel jobs
    Jobs {
        #[command(subcommand)]
        action: Option<Jobs>,
    },
    /// Explain where a job went
    Why { id: String },

    /// Hold one model for a node; with none, measure this computer's speed
    #[command(hide = true)]
    Worker { model: Option<PathBuf> },
}

/// These win over `config.toml`.
#[derive(Args, Default)]
pub struct Up {
    /// What to call this computer
    #[arg(long)]
    pub name: Option<ComputerName>,
    /// Where to serve the web app and the API [default: 127.0.0.1:7331]
    #[arg(long, env = "COVEY_HTTP", value_name = "ADDR")]
    pub http: Option<SocketAddr>,
    /// Where to listen for other computers, on UDP [default: 0.0.0.0:7332]
    #[arg(long, env = "COVEY_LISTEN", value_name = "ADDR")]
    pub listen: Option<SocketAddr>,
    /// Neither announce this computer nor look for others
    #[arg(long, env = "COVEY_NO_MDNS", value_parser = FalseyValueParser::new())]
    pub no_mdns: bool,
}

#[derive(Args)]
pub struct Where {
    /// Another computer, instead of this one
    #[arg(long, value_name = "NAME")]
    pub on: Option<String>,
}

#[derive(Subcommand)]
pub enum Models {
    /// Download a model from the catalog to this computer
    Pull { id: String },
    /// Use a model that is already on disk, where it is
    Add {
        path: PathBuf,
        #[arg(long)]
        id: Option<String>,
    },
    /// Remove a model from this computer; files that Covey did not download are left alone
    Remove { id: String },
}

#[derive(Subcommand)]
pub enum Engines {
    /// Attach a server whose URL ends in /v1
    Add {
        url: String,
        /// image, transcribe or speak
        #[arg(long, value_parser = parse_kind)]
        kind: Kind,
        /// Let its model stand in for this one
        #[arg(long = "as", value_name = "ID")]
        stands_in_for: Option<String>,
        /// Use only this one of its models
        #[arg(long, value_name = "ID")]
        model: Option<String>,
        /// How many jobs it may run at once
        #[arg(long, default_value_t = 1)]
        slots: u32,
        /// A file that holds its key, or - for standard input
        #[arg(long, value_name = "FILE")]
        key_file: Option<PathBuf>,
    },
    List,
    Remove {
        #[arg(value_name = "NAME-OR-URL")]
        name: String,
    },
}

#[derive(Subcommand)]
pub enum Keys {
    /// Make a key, which is shown only once
    Create {
        name: String,
        /// models (the default), knowledge or assistant
        #[arg(long = "scope")]
        scopes: Vec<String>,
    },
    /// List app keys and signed-in browsers
    List,
    Revoke {
        name: String,
    },
}

#[derive(Subcommand)]
pub enum Jobs {
    Show {
        id: String,
    },
    /// Wait for a job to end, and collect its results
    Wait {
        id: String,
    },
    Cancel {
        id: String,
    },
}

#[derive(Args, Default)]
pub struct JobOptions {
    /// [default: the best installed one that will finish in reasonable time]
    #[arg(long, value_name = "ID")]
    pub model: Option<String>,
    /// Run it on this computer and no other
    #[arg(long, value_name = "NAME")]
    pub on: Option<String>,
    /// Keep the work on this computer
    #[arg(long, conflicts_with = "on")]
    pub here: bool,
    /// Use a computer on battery only if no other can run it
    #[arg(long)]
    pub avoid_battery: bool,
    /// Return at once; the job waits for a computer if it has to
    #[arg(long)]
    pub detach: bool,
    /// Show where it would run, without running it
    #[arg(long, conflicts_with = "detach")]
    pub dry_run: bool,
}

#[derive(Args)]
pub struct Transcribe {
    #[arg(required = true, value_name = "FILE")]
    pub files: Vec<PathBuf>,
    /// A code such as en or de [default: detected]
    #[arg(long)]
    pub language: Option<String>,
    /// Print when each sentence was said
    #[arg(long)]
    pub timestamps: bool,
    #[command(flatten)]
    pub job: JobOptions,
}

#[derive(Args)]
pub struct Image {
    pub prompt: String,
    /// A .png file; with --count they are numbered
    #[arg(long, short, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Start from this picture
    #[arg(long, value_name = "PICTURE")]
    pub from: Option<PathBuf>,
    /// How much of that picture may change, up to 1 [default: 0.6]
    #[arg(long, requires = "from")]
    pub strength: Option<f32>,
    #[arg(long, value_name = "WxH")]
    pub size: Option<Size>,
    #[arg(long)]
    pub steps: Option<u32>,
    #[arg(long)]
    pub guidance: Option<f32>,
    /// What to steer away from; it needs guidance above 1
    #[arg(long, value_name = "PROMPT")]
    pub negative: Option<String>,
    #[arg(long)]
    pub seed: Option<u64>,
    #[arg(long)]
    pub count: Option<u32>,
    #[command(flatten)]
    pub job: JobOptions,
}

#[derive(Args)]
pub struct Speak {
    pub text: String,
    /// Its ending picks the format: wav, mp3, opus, flac or aac
    #[arg(long, short, value_name = "FILE")]
    pub output: Option<PathBuf>,
    #[arg(long)]
    pub voice: Option<String>,
    /// From 0.25 to 4
    #[arg(long)]
    pub speed: Option<f32>,
    #[command(flatten)]
    pub job: JobOptions,
}

pub fn parse_kind(text: &str) -> Result<Kind, String> {
    let names = Kind::ALL.map(|kind| kind.to_string()).join(", ");
    let kind = Kind::ALL.into_iter().find(|kind| kind.to_string() == text);
    kind.ok_or_else(|| format!("{text:?} is not a kind of job. Choose from {names}."))
}

/// A code typed with spaces arrives as several arguments.
pub fn parse_code(words: &[String]) -> anyhow::Result<Code> {
    Ok(words.concat().parse()?)
}
