//! Decides where each job runs, and sees it through. No I/O and no clock.
//!
//! The [`Asker`] and the [`Runner`] take events through their `handle_*` methods, and give what
//! must be done through `poll_action`. Every `now` is in seconds on the caller's own clock; only
//! durations ever pass between computers.

mod asker;
mod choice;
mod clock;
mod fleet;
mod job;
mod placement;
mod queue;
mod runner;

pub use asker::{Asker, AskerAction};
pub use fleet::{Computer, Link};
pub use job::{Attempt, End, Input, Job, JobState, Need, Order, Part, Piece, Wishes};
pub use placement::{Candidate, Estimate, Placement};
pub use queue::backlog_s;
pub use runner::{
    Conditions, Held, History, Installed, RunEvent, RunId, Runner, RunnerAction, WorkerId,
};
