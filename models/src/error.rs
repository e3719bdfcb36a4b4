//! Everything that can go wrong with a model, in words for its owner.

use std::io;
use std::path::{Path, PathBuf};

use covey_outbound::{OutboundError, StatusCode};
use covey_protocol::{Bytes, Kind};

use crate::catalog;

#[derive(Debug, thiserror::Error)]
pub enum ModelError {
    #[error("There is no model called {id:?} in the catalog. Choose one of {}.", catalog_ids())]
    NotInCatalog { id: String },
    #[error("{id:?} is not installed on this computer. `covey models` lists what is.")]
    NotInstalled { id: String },
    #[error(
        "{id:?} cannot be a model's id. Choose one with --id: up to 64 lowercase letters, digits, \
         dots, dashes and underscores, starting with a letter or a digit."
    )]
    InvalidId { id: String },
    #[error(
        "Different files are already installed as {id}. Run `covey models remove {id}` first, or \
         add one of the two under another name with --id."
    )]
    IdTaken { id: String },
    #[error("{id} is the catalog's name for a model of kind {kind}. Choose another with --id.")]
    IdOfOtherKind { id: String, kind: Kind },
    #[error("{id} is being downloaded. Stop the download, or let it finish, and try again.")]
    Busy { id: String },
    #[error("{} does not exist.", path.display())]
    NoSuchPath { path: PathBuf },
    #[error(
        "{} is not a model that Covey can run. Give it a Whisper folder (with config.json and \
         model.safetensors), a picture model in the diffusers layout (with model_index.json), or \
         a folder with flux-2-klein-4b-Q4_0.gguf and its two companion files.", path.display()
    )]
    NotAModel { path: PathBuf },
    #[error("{} {problem}", path.display())]
    Unusable { path: PathBuf, problem: String },

    #[error(
        "{id} needs another {} of disk space, and {} has {} free. Make room and try again.",
        Bytes(*needed), folder.display(), Bytes(*free)
    )]
    NoSpace { id: String, folder: PathBuf, needed: u64, free: u64 },
    #[error("{} could not be read or written: {cause}.", path.display())]
    Disk { path: PathBuf, cause: io::Error },

    #[error(
        "HF_ENDPOINT is {value:?}, which is not an http or https address. Correct or unset it."
    )]
    BadEndpoint { value: String },
    #[error("{0} Check the network and try again: the download continues where it stopped.")]
    Network(OutboundError),
    #[error(
        "{repository} is gated. Accept its terms at {page}, then restart Covey with HF_TOKEN set to \
         a read token from https://huggingface.co/settings/tokens."
    )]
    Gated { repository: String, page: String },
    #[error(
        "{host} refused access to {repository} ({status}). If HF_TOKEN is set, check that it is \
         valid. A copy from elsewhere can be installed with `covey models add FOLDER`."
    )]
    Refused { host: String, repository: String, status: StatusCode },
    #[error(
        "{host} does not have {file} of {repository}. If HF_ENDPOINT names a mirror, try without it."
    )]
    MissingOnHub { host: String, repository: String, file: String },
    #[error("{host} answered {status}. Try again later: the download continues where it stopped.")]
    HubFailed { host: String, status: StatusCode },
    #[error(
        "{host} gave no size and checksum for {file}, so it cannot be verified. If HF_ENDPOINT names \
         a mirror, try without it."
    )]
    Unverifiable { host: String, file: String },
    #[error(
        "What arrived as {file} does not match its published size and checksum, and was discarded. \
         Try again; if it happens again, a proxy or mirror may be changing it."
    )]
    Corrupt { file: String },
}

impl ModelError {
    /// Whether the request itself was wrong, rather than the disk, the network or the hub.
    pub fn is_callers_mistake(&self) -> bool {
        matches!(
            self,
            Self::NotInCatalog { .. }
                | Self::NotInstalled { .. }
                | Self::InvalidId { .. }
                | Self::IdTaken { .. }
                | Self::IdOfOtherKind { .. }
                | Self::Busy { .. }
                | Self::NoSuchPath { .. }
                | Self::NotAModel { .. }
                | Self::Unusable { .. }
        )
    }

    pub(crate) fn is_transient(&self) -> bool {
        match self {
            Self::Network(error) => error.is_transient(),
            Self::HubFailed { status, .. } => {
                status.is_server_error() || *status == StatusCode::TOO_MANY_REQUESTS
            }
            _ => false,
        }
    }

    pub(crate) fn unusable(path: &Path, problem: impl Into<String>) -> Self {
        Self::Unusable { path: path.into(), problem: problem.into() }
    }
}

/// Adds the path to an I/O error.
pub(crate) trait At<T> {
    fn at(self, path: &Path) -> Result<T, ModelError>;
}

impl<T> At<T> for io::Result<T> {
    fn at(self, path: &Path) -> Result<T, ModelError> {
        self.map_err(|cause| ModelError::Disk { path: path.into(), cause })
    }
}

fn catalog_ids() -> String {
    catalog().iter().map(|entry| entry.id.as_str()).collect::<Vec<_>>().join(", ")
}
