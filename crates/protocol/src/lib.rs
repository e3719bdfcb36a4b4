//! The vocabulary that nodes share: jobs, capabilities and wire messages. No I/O.
//!
//! These types travel as postcard, which cannot skip fields and numbers variants by position.
//! Add variants at the end, and never reorder fields: `tests/golden.rs` holds the bytes.

mod advert;
mod framed;
mod hardware;
mod id;
mod membership;
mod model;
mod name;
mod request;
mod task;
mod units;

pub use advert::{Advert, Engine, Gap, Holding, ModelAdvert, Pace, Stage, Standing};
pub use hardware::{Gpu, GpuKind, Hardware};
pub use id::{AttemptId, JobId, NodeId};
pub use membership::{Contact, Directory, Hello, Introduction, Purpose, Record, Statement, Update};
pub use model::{ImageDefaults, Kind, ModelInfo};
pub use name::{ComputerName, FileName, InvalidName};
pub use request::{Answer, Control, Instruction, JobMessage, Outcome, Report, Request, Work};
pub use task::{
    Failure, FailureKind, ImageTask, Progress, Segment, SpeakTask, Task, TranscribeTask, Transcript,
};
pub use units::{Bytes, Seconds};

/// The major version of the wire format. Nodes that differ in it refuse each other's handshake.
pub const VERSION: u32 = 1;
