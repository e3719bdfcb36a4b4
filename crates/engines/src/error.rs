//! What goes wrong inside an engine, and whose fault it is.

use covey_protocol::{Failure, FailureKind};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The job is at fault.
    #[error("{0}")]
    BadInput(String),
    /// The model's files are at fault.
    #[error("{0}")]
    Model(String),
    #[error("The model could not run: {0}")]
    Tensor(#[from] candle_core::Error),
    #[error("The job was cancelled.")]
    Cancelled,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let kind = match error {
            Error::BadInput(_) => FailureKind::BadInput,
            Error::Model(_) | Error::Tensor(_) => FailureKind::Engine,
            Error::Cancelled => FailureKind::Cancelled,
        };
        Self::new(kind, error)
    }
}
