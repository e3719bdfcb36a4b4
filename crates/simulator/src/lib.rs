//! The real [`covey_scheduler::Asker`] and [`covey_scheduler::Runner`] on simulated computers.
//!
//! A [`World`] supplies what the product's shell does: disks, clocks, a network and engines. It is
//! deterministic for a seed, and panics at the first step that breaks one of the ledger's rules.

mod agenda;
mod ask;
mod change;
mod engine;
mod ledger;
mod machine;
mod messages;
mod network;
mod node;
mod shell;

mod world;

pub mod benchmark;
pub mod chaos;

pub use ask::{Ask, Flaw, picture, recording};
pub use change::Change;
pub use ledger::Record;
pub use machine::{GB, Machine, Model};
pub use world::World;
