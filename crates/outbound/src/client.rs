//! The client, which follows redirects itself so that it sees every hop.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use reqwest::header::{LOCATION, RANGE};
use reqwest::{Client, Method, StatusCode, Url, redirect};

use crate::OutboundError;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// A transfer may take any time, as long as it is never silent for this long.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_REDIRECTS: usize = 10;

/// The way out to the internet. Clones share their connections.
#[derive(Clone)]
pub struct Outbound {
    /// Built on first use: reading the system's certificates takes time and can fail, and a node
    /// that stays offline never needs them.
    client: Arc<OnceLock<Client>>,
    record: Arc<dyn Fn(Departure) + Send + Sync>,
}

/// One request, or one redirect of it, reported just before it is sent.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Departure {
    pub host: String,
    /// Without its query, fragment or credentials.
    pub url: String,
    /// Why it was sent, for people: "Download whisper-small".
    pub purpose: String,
}

#[derive(Clone)]
pub struct Request<'a> {
    method: Method,
    url: Url,
    purpose: &'a str,
    token: Option<&'a str>,
    first_byte: u64,
    stays_on_origin: bool,
}

/// An answer of any status, whose body has not been read yet.
#[derive(Debug)]
pub struct Response(reqwest::Response);

impl Outbound {
    pub fn new(record: impl Fn(Departure) + Send + Sync + 'static) -> Self {
        Self { client: Arc::default(), record: Arc::new(record) }
    }

    pub async fn send(&self, request: Request<'_>) -> Result<Response, OutboundError> {
        let mut url = request.url.clone();
        for _ in 0..=MAX_REDIRECTS {
            let response = self.send_hop(&request, &url).await?;
            match response.redirect_target()? {
                Some(next) if !request.stays_on_origin || request.has_origin_of(&next) => {
                    url = next
                }
                _ => return Ok(response),
            }
        }
        Err(OutboundError::Redirect { host: host_of(&url).into(), problem: "too many times" })
    }

    async fn send_hop(&self, request: &Request<'_>, url: &Url) -> Result<Response, OutboundError> {
        let mut hop = self.client()?.request(request.method.clone(), url.clone());
        if let Some(token) = request.token.filter(|_| request.has_origin_of(url)) {
            hop = hop.bearer_auth(token);
        }
        if request.first_byte > 0 {
            hop = hop.header(RANGE, format!("bytes={}-", request.first_byte));
        }
        (self.record)(Departure {
            host: host_of(url).into(),
            url: url.origin().ascii_serialization() + url.path(),
            purpose: request.purpose.into(),
        });
        hop.send().await.map(Response).map_err(|error| OutboundError::transfer(host_of(url), error))
    }

    fn client(&self) -> Result<&Client, OutboundError> {
        if let Some(client) = self.client.get() {
            return Ok(client);
        }
        // This fails only if a provider is already installed, which serves as well.
        #[allow(deprecated, reason = "ring builds everywhere with only a C compiler")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let client = Client::builder()
            .user_agent(concat!("covey/", env!("CARGO_PKG_VERSION")))
            .redirect(redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .read_timeout(STALL_TIMEOUT)
            .build()
            .map_err(OutboundError::setup)?;
        Ok(self.client.get_or_init(|| client))
    }
}

impl<'a> Request<'a> {
    pub fn get(url: Url, purpose: &'a str) -> Self {
        let method = Method::GET;
        Self { method, url, purpose, token: None, first_byte: 0, stays_on_origin: false }
    }

    pub fn head(url: Url, purpose: &'a str) -> Self {
        Self { method: Method::HEAD, ..Self::get(url, purpose) }
    }

    /// Sends a bearer token, to the URL's own scheme, host and port only.
    pub fn token(self, token: Option<&'a str>) -> Self {
        Self { token, ..self }
    }

    /// Asks for the body from this byte on. A server may ignore that, and then answers 200, not 206.
    pub fn starting_at(self, first_byte: u64) -> Self {
        Self { first_byte, ..self }
    }

    /// Returns a redirect to another server as the answer, instead of following it.
    pub fn staying_on_origin(self) -> Self {
        Self { stays_on_origin: true, ..self }
    }

    fn has_origin_of(&self, url: &Url) -> bool {
        self.url.origin() == url.origin()
    }
}

impl Response {
    pub fn status(&self) -> StatusCode {
        self.0.status()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.0.headers().get(name)?.to_str().ok()
    }

    /// The host that answered, after any redirects.
    pub fn host(&self) -> &str {
        host_of(self.0.url())
    }

    /// The next piece of the body, or `None` at its end.
    pub async fn chunk(&mut self) -> Result<Option<Bytes>, OutboundError> {
        self.0.chunk().await.map_err(|error| OutboundError::transfer(self.host(), error))
    }

    fn redirect_target(&self) -> Result<Option<Url>, OutboundError> {
        let location = self.header(LOCATION.as_str()).filter(|_| self.status().is_redirection());
        let Some(location) = location else { return Ok(None) };
        follow(self.0.url(), location)
            .map(Some)
            .map_err(|problem| OutboundError::Redirect { host: self.host().into(), problem })
    }
}

fn follow(from: &Url, location: &str) -> Result<Url, &'static str> {
    let to = from.join(location).map_err(|_| "to an address that cannot be read")?;
    match (from.scheme(), to.scheme()) {
        (_, "https") | ("http", "http") => Ok(to),
        _ => Err("to an address that is not secure"),
    }
}

fn host_of(url: &Url) -> &str {
    url.host_str().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_redirect_never_gives_up_encryption_or_leaves_http() {
        let secure = Url::parse("https://hub.example/a/b").unwrap();
        assert_eq!(follow(&secure, "../c").unwrap().as_str(), "https://hub.example/c");
        assert!(follow(&secure, "http://hub.example/c").is_err());
        assert!(follow(&secure, "file:///c").is_err());
    }
}
