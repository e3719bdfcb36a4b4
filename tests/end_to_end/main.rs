//! Covey as people use it: real processes, QUIC, SQLite and a small real model.
//!
//! `ops/test install` fetches what these need. The tests of signals and network namespaces run on
//! Linux only.

mod access;
mod engines;
#[cfg(target_os = "linux")]
mod failures;
mod harness;
mod jobs;
mod node;
mod openai;
mod owner;
mod pairing;
mod story;
