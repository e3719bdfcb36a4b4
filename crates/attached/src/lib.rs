//! An OpenAI-compatible server as an engine of this computer.
//!
//! [`Server`] is plain data that the node saves. Each kind of job has a module that turns its task
//! into a request and the answer into an outcome, over the one exchange in `call`.

mod attach;
mod call;
mod image;
mod refusal;
mod server;
mod sniff;
mod speak;
mod transcribe;

pub use attach::{AttachError, Attachment};
pub use server::Server;
