//! The `covey` binary: commands, HTTP routes, and the wiring of the crates that do the work.

mod api;
mod cli;
mod client;
mod commands;
mod computer;
mod config;
mod node;
mod peers;
mod terminal;

use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    match commands::run(cli::Cli::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{}", terminal::printable(&format!("{error:#}")));
            ExitCode::FAILURE
        }
    }
}
