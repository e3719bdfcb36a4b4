//! The one place that starts child processes.

mod child;
mod detached;

pub use child::Child;
pub use detached::spawn_detached;
