//! Hugging Face, or a mirror of it.

use std::env;

use covey_outbound::{Outbound, Request, Response, StatusCode, Url};

use crate::catalog::CatalogFile;
use crate::checksum::Checksum;
use crate::{CatalogEntry, ModelError};

const DEFAULT_ENDPOINT: &str = "https://huggingface.co";

pub(crate) struct Hub {
    endpoint: Url,
    token: Option<String>,
    outbound: Outbound,
}

/// One catalog model's repository, at its pinned revision.
pub(crate) struct Repository<'a> {
    pub hub: &'a Hub,
    pub entry: &'a CatalogEntry,
}

/// A file, with all that is needed to verify it.
#[derive(Debug, Clone)]
pub(crate) struct RemoteFile {
    pub path: String,
    pub bytes: u64,
    pub checksum: Checksum,
}

impl Hub {
    pub fn from_env(outbound: &Outbound) -> Result<Self, ModelError> {
        let setting = |name| {
            env::var(name).ok().map(|value| value.trim().to_owned()).filter(|v| !v.is_empty())
        };
        let endpoint = setting("HF_ENDPOINT");
        Self::new(endpoint.as_deref().unwrap_or(DEFAULT_ENDPOINT), setting("HF_TOKEN"), outbound)
    }

    pub fn new(
        endpoint: &str,
        token: Option<String>,
        outbound: &Outbound,
    ) -> Result<Self, ModelError> {
        match Url::parse(endpoint) {
            Ok(endpoint) if matches!(endpoint.scheme(), "http" | "https") => {
                Ok(Self { endpoint, token, outbound: outbound.clone() })
            }
            _ => Err(ModelError::BadEndpoint { value: endpoint.into() }),
        }
    }
}

impl Repository<'_> {
    /// Asks the hub only if the catalog has no checksum for the file.
    pub async fn describe(&self, file: &CatalogFile) -> Result<RemoteFile, ModelError> {
        let path = file.path.clone();
        if let Some(sha256) = file.sha256.clone() {
            return Ok(RemoteFile { path, bytes: file.bytes, checksum: Checksum::Sha256(sha256) });
        }
        // A large file redirects to storage, and only the hub's own answer carries its checksum.
        let purpose = self.purpose();
        let request = Request::head(self.url(&path), &purpose).staying_on_origin();
        let response = self.send(request, &path).await?;
        let header = |linked, own| {
            response.header(linked).or(response.header(own).filter(|_| response.status() == 200))
        };
        let checksum = header("x-linked-etag", "etag").and_then(Checksum::from_etag);
        let bytes = header("x-linked-size", "content-length").and_then(|size| size.parse().ok());
        match (bytes, checksum) {
            (Some(bytes), Some(checksum)) => Ok(RemoteFile { path, bytes, checksum }),
            _ => Err(ModelError::Unverifiable { host: response.host().into(), file: path }),
        }
    }

    pub async fn open(&self, path: &str, first_byte: u64) -> Result<Response, ModelError> {
        self.send(Request::get(self.url(path), &self.purpose()).starting_at(first_byte), path).await
    }

    async fn send(&self, request: Request<'_>, path: &str) -> Result<Response, ModelError> {
        let request = request.token(self.hub.token.as_deref());
        let response = self.hub.outbound.send(request).await.map_err(ModelError::Network)?;
        let status = response.status();
        if status.is_success() || status.is_redirection() {
            return Ok(response);
        }
        let (host, repository) =
            (response.host().to_owned(), self.entry.source_of(path).0.to_owned());
        Err(match status {
            _ if response.header("x-error-code") == Some("GatedRepo") => {
                ModelError::Gated { page: format!("{DEFAULT_ENDPOINT}/{repository}"), repository }
            }
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                ModelError::Refused { host, repository, status }
            }
            StatusCode::NOT_FOUND => {
                ModelError::MissingOnHub { host, repository, file: path.into() }
            }
            _ => ModelError::HubFailed { host, status },
        })
    }

    fn url(&self, path: &str) -> Url {
        let (repository, revision) = self.entry.source_of(path);
        let mut url = self.hub.endpoint.clone();
        let base = self.hub.endpoint.path().trim_end_matches('/');
        url.set_path(&format!("{base}/{repository}/resolve/{revision}/{path}"));
        url
    }

    fn purpose(&self) -> String {
        format!("Download {}", self.entry.id)
    }
}
