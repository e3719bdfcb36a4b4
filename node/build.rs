//! Builds the web app into `$OUT_DIR/web/dist`, for the binary to embed.
//!
//! npm works on a copy of the sources, so that a build never writes into the checkout.

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::{env, fs, io};

const LOCK_FILE: &str = "package-lock.json";
const SOURCES: [&str; 6] =
    ["index.html", "package.json", LOCK_FILE, "public", "src", "tsconfig.json"];

fn main() -> ExitCode {
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    match build(Path::new("web"), &out.join("web")) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("The web app could not be built. It needs Node.js 20.19 or later, with npm.");
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}

fn build(sources: &Path, work: &Path) -> io::Result<()> {
    fs::create_dir_all(work)?;
    for name in SOURCES {
        println!("cargo::rerun-if-changed={}", sources.join(name).display());
        mirror(&sources.join(name), &work.join(name))?;
    }
    install_packages(work)?;
    npm(work, &["run", "build"])
}

fn install_packages(work: &Path) -> io::Result<()> {
    let lock = fs::read(work.join(LOCK_FILE))?;
    let installed_from = work.join("node_modules/.covey-lock");
    if fs::read(&installed_from).is_ok_and(|installed| installed == lock) {
        return Ok(());
    }
    npm(work, &["ci", "--omit=dev", "--ignore-scripts", "--prefer-offline", "--no-audit"])?;
    fs::write(installed_from, lock)
}

/// Makes `to` a copy of the file or folder `from`, with nothing left from an earlier copy.
fn mirror(from: &Path, to: &Path) -> io::Result<()> {
    if from.is_file() {
        // `fs::copy` would carry a read-only flag over, and then fail on the next build.
        return fs::write(to, fs::read(from)?);
    }
    if to.exists() {
        fs::remove_dir_all(to)?;
    }
    fs::create_dir(to)?;
    for entry in fs::read_dir(from)? {
        let name = entry?.file_name();
        mirror(&from.join(&name), &to.join(&name))?;
    }
    Ok(())
}

fn npm(work: &Path, arguments: &[&str]) -> io::Result<()> {
    let program = if cfg!(windows) { "npm.cmd" } else { "npm" };
    // Cargo reads this script's standard output as instructions.
    let run = Command::new(program).args(arguments).current_dir(work).stdout(io::stderr()).status();
    let problem = match run {
        Ok(status) if status.success() => return Ok(()),
        Ok(status) => status.to_string(),
        Err(error) => error.to_string(),
    };
    Err(io::Error::other(format!("`npm {}` failed: {problem}", arguments.join(" "))))
}
