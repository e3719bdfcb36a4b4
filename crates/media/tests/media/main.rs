//! Reads files that ffmpeg makes.

mod audio;
mod picture;

use std::fs;
use std::process::Command;

use tempfile::{NamedTempFile, TempPath};

/// Runs ffmpeg on a generated `source`. With a file to write to, it can go back to fill in headers.
fn ffmpeg(source: &str, options: &str) -> Vec<u8> {
    let file = saved(&[]);
    run_ffmpeg(source, options, file.to_str().unwrap());
    fs::read(&file).unwrap()
}

fn ffmpeg_piped(source: &str, options: &str) -> Vec<u8> {
    run_ffmpeg(source, options, "-")
}

fn run_ffmpeg(source: &str, options: &str, target: &str) -> Vec<u8> {
    let output = Command::new("ffmpeg")
        .args(["-nostdin", "-v", "error", "-y", "-f", "lavfi", "-i", source])
        .args(options.split_whitespace())
        .arg(target)
        .output()
        .expect("these tests need ffmpeg; ops/test installs it");
    assert!(output.status.success(), "{options}: {}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

/// A file with no extension, as a runner gets it.
fn saved(bytes: &[u8]) -> TempPath {
    let path = NamedTempFile::with_prefix("input").unwrap().into_temp_path();
    fs::write(&path, bytes).unwrap();
    path
}
