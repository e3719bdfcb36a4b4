//! The vocabulary that nodes share: jobs, capabilities and wire messages. No I/O.
//!
//! These types travel as postcard, which cannot skip fields and numbers variants by position.
//! Add variants at the end, and never reorder fields.

mod hardware;
mod model;
mod task;
mod units;

pub use hardware::{Gpu, GpuKind, Hardware};
pub use model::{ImageDefaults, Kind, ModelInfo};
pub use task::{
    Failure, FailureKind, ImageTask, Progress, Segment, Task, TranscribeTask, Transcript,
};
pub use units::{Bytes, Seconds};
