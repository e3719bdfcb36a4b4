//! Why a request gave no usable answer.

use std::error::Error;

/// Names the host and never the URL, whose query may hold a signature.
#[derive(Debug, thiserror::Error)]
pub enum OutboundError {
    #[error("Secure connections could not be set up ({cause}).")]
    Setup { cause: String },
    #[error("{host} could not be reached ({cause}).")]
    Unreachable { host: String, cause: String },
    #[error("{host} stopped answering.")]
    Stalled { host: String },
    #[error("The connection to {host} broke ({cause}).")]
    Broken { host: String, cause: String },
    #[error("The request to {host} is not valid ({cause}).")]
    Invalid { host: String, cause: String },
    #[error("{host} redirected the request {problem}.")]
    Redirect { host: String, problem: &'static str },
    #[error("{host} has an address outside your own network, so nothing was sent to it.")]
    Outside { host: String },
    #[error("{host} answered with more than {} MB.", limit / 1_000_000)]
    TooLarge { host: String, limit: usize },
    #[error("The file to send could not be read: {0}.")]
    Upload(std::io::Error),
}

impl OutboundError {
    /// Whether the same request may well succeed in a moment.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Unreachable { .. } | Self::Stalled { .. } | Self::Broken { .. })
    }

    pub(crate) fn setup(error: reqwest::Error) -> Self {
        Self::Setup { cause: root_cause(&error).to_string() }
    }

    pub(crate) fn transfer(host: &str, error: reqwest::Error) -> Self {
        let error = error.without_url();
        let (host, cause) = (host.to_owned(), root_cause(&error).to_string());
        if let Some(Self::Outside { .. }) = root_cause(&error).downcast_ref() {
            Self::Outside { host }
        } else if error.is_builder() {
            Self::Invalid { host, cause }
        } else if error.is_connect() {
            Self::Unreachable { host, cause }
        } else if error.is_timeout() {
            Self::Stalled { host }
        } else {
            Self::Broken { host, cause }
        }
    }
}

fn root_cause<'a>(mut error: &'a (dyn Error + 'static)) -> &'a (dyn Error + 'static) {
    while let Some(source) = error.source() {
        error = source;
    }
    error
}
