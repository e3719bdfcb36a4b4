//! The client, which follows redirects itself so that it sees every hop.

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use reqwest::header::LOCATION;
use reqwest::{Client, ClientBuilder, StatusCode, Url, redirect};

use crate::network::{self, Lookup, Resolver};
use crate::{OutboundError, Place, Request};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_REDIRECTS: usize = 10;

/// The way to every HTTP server. Clones share their connections.
#[derive(Clone)]
pub struct Outbound {
    /// One for each [`Place`], built on first use: reading the system's certificates takes time
    /// and can fail, and a node that stays offline never needs them.
    clients: Arc<[OnceLock<Client>; 2]>,
    lookup: Option<Lookup>,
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

/// An answer of any status, whose body has not been read yet.
#[derive(Debug)]
pub struct Response {
    inner: reqwest::Response,
    patience: Option<Duration>,
}

impl Outbound {
    pub fn new(record: impl Fn(Departure) + Send + Sync + 'static) -> Self {
        Self { clients: Arc::default(), lookup: None, record: Arc::new(record) }
    }

    /// Finds addresses with `lookup` alone: not through the system, and so not through its proxy.
    pub fn resolving_with(
        self,
        lookup: impl Fn(&str) -> io::Result<Vec<SocketAddr>> + Send + Sync + 'static,
    ) -> Self {
        Self { clients: Arc::default(), lookup: Some(Arc::new(lookup)), ..self }
    }

    /// Where the URL's host is at present, judged by every address that it has. Nothing is dialled.
    pub async fn locate(&self, url: &Url) -> Result<Place, OutboundError> {
        let host = host_of(url);
        match network::resolve(self.lookup.clone(), host).await {
            Ok(addresses) => Ok(Place::of(host, &addresses)),
            Err(error) => {
                Err(OutboundError::Unreachable { host: host.into(), cause: error.to_string() })
            }
        }
    }

    pub async fn send(&self, request: Request<'_>) -> Result<Response, OutboundError> {
        let mut url = request.url.clone();
        for _ in 0..=MAX_REDIRECTS {
            let response = self.send_hop(&request, &url).await?;
            match response.redirect_target()? {
                Some(next) if request.follows(&next) => url = next,
                _ => return Ok(response),
            }
        }
        Err(OutboundError::Redirect { host: host_of(&url).into(), problem: "too many times" })
    }

    async fn send_hop(&self, request: &Request<'_>, url: &Url) -> Result<Response, OutboundError> {
        let host = host_of(url);
        let hop = request.hop(self.client(request.place)?, url).await?;
        if request.place == Place::Outside {
            (self.record)(Departure {
                host: host.into(),
                url: url.origin().ascii_serialization() + url.path(),
                purpose: request.purpose.into(),
            });
        } else if let Some(address) = network::literal(host)
            && Place::of(host, &[address]) == Place::Outside
        {
            // The resolver guards names, but never sees an address that is spelt out.
            return Err(OutboundError::Outside { host: host.into() });
        }
        let inner = transfer(host, request.patience, hop.send()).await?;
        Ok(Response { inner, patience: request.patience })
    }

    fn client(&self, place: Place) -> Result<&Client, OutboundError> {
        let slot = &self.clients[place as usize];
        if let Some(client) = slot.get() {
            return Ok(client);
        }
        let client = self.builder(place).build().or_else(|error| match place {
            // A container may have no certificates at all, and plain HTTP needs none.
            Place::Inside => self.builder(place).tls_certs_only([]).build(),
            Place::Outside => Err(error),
        });
        let client = client.map_err(OutboundError::setup)?;
        Ok(slot.get_or_init(|| client))
    }

    fn builder(&self, place: Place) -> ClientBuilder {
        let inside_only = place == Place::Inside;
        let builder = Client::builder()
            .user_agent(concat!("covey/", env!("CARGO_PKG_VERSION")))
            .redirect(redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .dns_resolver(Resolver { lookup: self.lookup.clone(), inside_only });
        match place {
            // Connecting is cheap here, and a kept connection may be closed just as it is reused.
            Place::Inside => builder.no_proxy().pool_max_idle_per_host(0),
            Place::Outside if self.lookup.is_some() => builder.no_proxy(),
            Place::Outside => builder,
        }
    }
}

impl Response {
    pub fn status(&self) -> StatusCode {
        self.inner.status()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.inner.headers().get(name)?.to_str().ok()
    }

    /// The host that answered, after any redirects.
    pub fn host(&self) -> &str {
        host_of(self.inner.url())
    }

    /// The next piece of the body, or `None` at its end.
    pub async fn chunk(&mut self) -> Result<Option<Bytes>, OutboundError> {
        let host = self.host().to_owned();
        transfer(&host, self.patience, self.inner.chunk()).await
    }

    /// The whole body, unless it is longer than `limit` bytes.
    pub async fn read(mut self, limit: usize) -> Result<Vec<u8>, OutboundError> {
        let mut body = Vec::new();
        while let Some(chunk) = self.chunk().await? {
            if body.len() + chunk.len() > limit {
                return Err(OutboundError::TooLarge { host: self.host().into(), limit });
            }
            body.extend_from_slice(&chunk);
        }
        Ok(body)
    }

    fn redirect_target(&self) -> Result<Option<Url>, OutboundError> {
        let location = self.header(LOCATION.as_str()).filter(|_| self.status().is_redirection());
        let Some(location) = location else { return Ok(None) };
        follow(self.inner.url(), location)
            .map(Some)
            .map_err(|problem| OutboundError::Redirect { host: self.host().into(), problem })
    }
}

async fn transfer<T>(
    host: &str,
    patience: Option<Duration>,
    step: impl Future<Output = reqwest::Result<T>>,
) -> Result<T, OutboundError> {
    let result = match patience {
        Some(patience) => tokio::time::timeout(patience, step).await,
        None => Ok(step.await),
    };
    result
        .map_err(|_| OutboundError::Stalled { host: host.into() })?
        .map_err(|error| OutboundError::transfer(host, error))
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
