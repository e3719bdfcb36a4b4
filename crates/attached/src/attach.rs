//! Checks what the user asked for, and meets the server for the first time.

use covey_outbound::{Outbound, Place, StatusCode, Url};
use covey_protocol::Kind;

use crate::Server;
use crate::refusal::{Trouble, excerpt};

const KINDS: [Kind; 3] = [Kind::Image, Kind::Transcribe, Kind::Speak];
const MAX_SLOTS: u32 = 64;

/// A request to attach a server.
#[derive(Clone)]
pub struct Attachment {
    pub url: String,
    pub kind: Kind,
    pub key: Option<String>,
    pub slots: u32,
    pub stands_in_for: Option<String>,
    pub only_model: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum AttachError {
    #[error("The server's address {0}. It should look like http://127.0.0.1:1234/v1.")]
    Url(&'static str),
    #[error("A server cannot be attached for {0} jobs yet. Choose image, transcribe or speak.")]
    Kind(Kind),
    #[error("--slots must be from 1 to {MAX_SLOTS}.")]
    Slots,
    #[error("The key must be one line of plain text. Check that its file holds nothing else.")]
    Key,
    #[error("The key would cross the internet unencrypted. Use the server's https:// address.")]
    KeyInTheClear,
    #[error("{0}")]
    Unusable(String),
    #[error("--as needs one model, and the server has several: {0}. Choose one with --model.")]
    SeveralModels(String),
    #[error(
        "A server outside your own network runs only jobs that name its model, so it cannot stand \
         in for another. Leave out --as."
    )]
    OutsideStandIn,
}

impl Server {
    pub async fn attach(request: Attachment, outbound: &Outbound) -> Result<Self, AttachError> {
        let url = base_url(&request.url)?;
        let mut server = Self::described_by(request, &url)?;
        let place = outbound.locate(&url).await;
        let place = place.map_err(|error| server.unusable(error.into()))?;
        server.outside = place == Place::Outside;
        if server.outside && server.stands_in_for.is_some() {
            return Err(AttachError::OutsideStandIn);
        }
        if server.outside && server.key.is_some() && url.scheme() == "http" {
            return Err(AttachError::KeyInTheClear);
        }

        let mut models = server.list_models(outbound).await;
        if server.only_model.is_some()
            && let Err(Trouble::Refused { status: StatusCode::NOT_FOUND, .. }) = models
        {
            server.unlisted = true;
            models = Ok(Vec::from_iter(server.only_model.clone()));
        }
        server.models = models.map_err(|trouble| server.unusable(trouble))?;

        if server.stands_in_for.is_some() {
            let [model] = server.models.as_slice() else {
                return Err(AttachError::SeveralModels(excerpt(&server.models.join(", "))));
            };
            // Whatever the server lists later, no other model answers to the borrowed id.
            server.only_model = Some(model.clone());
        }
        Ok(server)
    }

    fn described_by(request: Attachment, url: &Url) -> Result<Self, AttachError> {
        let Attachment { kind, key, slots, stands_in_for, only_model, .. } = request;
        if !KINDS.contains(&kind) {
            return Err(AttachError::Kind(kind));
        }
        if !(1..=MAX_SLOTS).contains(&slots) {
            return Err(AttachError::Slots);
        }
        Ok(Self {
            name: name(url, kind),
            url: url.to_string(),
            key: key.as_deref().map(clean_key).transpose()?,
            kind,
            slots,
            stands_in_for,
            outside: false,
            models: Vec::new(),
            only_model,
            unlisted: false,
        })
    }

    fn unusable(&self, trouble: Trouble) -> AttachError {
        AttachError::Unusable(self.explain(trouble).message)
    }
}

/// The one spelling of an address. A failure never repeats the text, which may hold a password.
pub(crate) fn base_url(text: &str) -> Result<Url, AttachError> {
    let text = text.trim().trim_end_matches('/');
    let problem = match Url::parse(text) {
        Ok(url) if !matches!(url.scheme(), "http" | "https") => "must be an http or https URL",
        Ok(url) if !url.username().is_empty() || url.password().is_some() => {
            "must not hold a password (give a key with --key-file)"
        }
        Ok(url) if url.path().ends_with("/v1") && url.query().or(url.fragment()).is_none() => {
            return Ok(url);
        }
        Ok(_) => "must end in /v1",
        Err(_) => "must be an http or https URL",
    };
    Err(AttachError::Url(problem))
}

/// The address without the parts that nearly all of them share, and the kind.
fn name(url: &Url, kind: Kind) -> String {
    let address = url.as_str().strip_prefix("http://").unwrap_or(url.as_str());
    format!("{} {kind}", address.strip_suffix("/v1").unwrap_or(address))
}

/// Editors leave a line ending after a key, and some a byte order mark before it.
fn clean_key(key: &str) -> Result<String, AttachError> {
    let key = key.trim_start_matches('\u{feff}').trim();
    let plain = !key.is_empty() && key.bytes().all(|byte| matches!(byte, b' '..=b'~'));
    plain.then(|| key.to_owned()).ok_or(AttachError::Key)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_differ_whenever_addresses_do() {
        for (url, expected) in [
            (" http://Studio.local:1234/v1/ ", "studio.local:1234 image"),
            ("https://studio.local:1234/v1", "https://studio.local:1234 image"),
            ("http://[::1]:8080/flux/v1", "[::1]:8080/flux image"),
        ] {
            assert_eq!(name(&base_url(url).unwrap(), Kind::Image), expected);
        }
    }

    #[test]
    fn a_wrong_address_is_explained_and_never_repeated() {
        for (url, expected) in [
            ("localhost:1234/v1", "http or https"),
            ("127.0.0.1:1234/v1", "http or https"),
            ("http://localhost:1234", "end in /v1"),
            ("http://localhost/v1/images/generations", "end in /v1"),
            ("http://localhost/v1?key=hunter2", "end in /v1"),
            ("http://me:hunter2@localhost/v1", "--key-file"),
        ] {
            let message = base_url(url).unwrap_err().to_string();
            assert!(message.contains(expected) && !message.contains("hunter2"), "{message}");
        }
    }
}
