//! Finds out what this computer is made of, and how much of it is free, and keeps it awake.

mod awake;
mod battery;
mod disk;
mod gpu;
mod hardware;
mod memory;
mod name;

pub use awake::KeepAwake;
pub use battery::on_battery;
pub use disk::free_disk;
pub use gpu::gpu_in_use;
pub use hardware::probe;
pub use memory::free_memory;
pub use name::host_name;
