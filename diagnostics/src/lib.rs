//! Finds out what this computer is made of, and how much of it is free.

mod gpu;
mod hardware;
mod memory;
mod name;

pub use hardware::probe;
pub use memory::free_memory;
pub use name::host_name;
