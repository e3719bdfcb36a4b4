//! How a command reaches its node, starting one if need be.

use std::fs::File;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use covey_store::Home;
use futures_util::TryStreamExt;
use reqwest::{Method, RequestBuilder, Response, Url};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufRead, AsyncBufReadExt};
use tokio::time::{Instant, sleep};
use tokio_util::io::StreamReader;

use crate::api::views::Problem;

const START_TIME: Duration = Duration::from_secs(30);
pub const POLL: Duration = Duration::from_millis(20);

pub struct Client {
    http: reqwest::Client,
    base: Url,
    key: String,
}

impl Client {
    /// Starts a node in the background if none is running, and says so.
    pub async fn connect(home: &Home) -> Result<Self> {
        match Self::running(home).await? {
            Some(client) => Ok(client),
            None => start_node(home).await,
        }
    }

    /// Waits for a node that is still starting, but never starts one.
    pub async fn running(home: &Home) -> Result<Option<Self>> {
        let deadline = Instant::now() + START_TIME;
        while home.is_locked() {
            if let Some(address) = home.node_address() {
                return Self::new(home, address).map(Some);
            }
            if Instant::now() > deadline {
                bail!("The node is not answering. See {}.", home.log().display());
            }
            sleep(POLL).await;
        }
        Ok(None)
    }

    /// `path` is below `/api`. Each part is escaped, so it may be anything that the user typed.
    pub fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        let mut url = self.base.clone();
        url.path_segments_mut().expect("an http URL has a path").extend(path);
        self.http.request(method, url).bearer_auth(&self.key)
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &[&str]) -> Result<T> {
        Ok(send(self.request(Method::GET, path)).await?.json().await?)
    }

    pub async fn post<T: DeserializeOwned>(
        &self,
        path: &[&str],
        body: impl Serialize,
    ) -> Result<T> {
        Ok(send(self.request(Method::POST, path).json(&body)).await?.json().await?)
    }

    /// For requests with no body either way.
    pub async fn tell(&self, method: Method, path: &[&str]) -> Result<()> {
        send(self.request(method, path)).await.map(drop)
    }

    pub async fn events(
        &self,
        method: Method,
        path: &[&str],
    ) -> Result<Events<impl AsyncBufRead + Unpin>> {
        Ok(Events(body(send(self.request(method, path)).await?).lines()))
    }

    fn new(home: &Home, address: SocketAddr) -> Result<Self> {
        let key = std::fs::read_to_string(home.owner_key())
            .with_context(|| format!("Could not read {}", home.owner_key().display()))?;
        // Plain HTTP on this computer: a proxy must not see the key, and loading roots is slow.
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build()?;
        let base = format!("http://{}/api", reachable(address)).parse()?;
        Ok(Self { http, base, key: key.trim().to_owned() })
    }
}

/// The node's server-sent events, each of which is one line of JSON.
pub struct Events<R>(tokio::io::Lines<R>);

impl<R: AsyncBufRead + Unpin> Events<R> {
    /// Absent once the stream has ended or broken.
    pub async fn next<T: DeserializeOwned>(&mut self) -> Result<Option<T>> {
        while let Ok(Some(line)) = self.0.next_line().await {
            if let Some(json) = line.strip_prefix("data: ") {
                return Ok(Some(serde_json::from_str(json)?));
            }
        }
        Ok(None)
    }
}

/// Turns a refusal into an error with the node's own message.
pub async fn send(request: RequestBuilder) -> Result<Response> {
    let response = request.send().await.context("The node did not answer")?;
    let status = response.status();
    if status.is_success() {
        return Ok(response);
    }
    let text = response.text().await?;
    Err(match serde_json::from_str(&text) {
        Ok(Problem { error }) => anyhow!(error),
        Err(_) => anyhow!("The node answered {status}: {text}"),
    })
}

pub fn body(response: Response) -> impl AsyncBufRead + Unpin {
    StreamReader::new(response.bytes_stream().map_err(std::io::Error::other))
}

/// A listener on every address is reached through loopback.
pub fn reachable(listener: SocketAddr) -> SocketAddr {
    match listener {
        SocketAddr::V4(v4) if v4.ip().is_unspecified() => (Ipv4Addr::LOCALHOST, v4.port()).into(),
        SocketAddr::V6(v6) if v6.ip().is_unspecified() => (Ipv6Addr::LOCALHOST, v6.port()).into(),
        specific => specific,
    }
}

async fn start_node(home: &Home) -> Result<Client> {
    home.create()?;
    let log = File::options().create(true).append(true).open(home.log())?;
    let old_lines = log.metadata()?.len() as usize;
    let mut command = Command::new(std::env::current_exe()?);
    command.arg("up").arg("--home").arg(home.root()).current_dir(home.root());
    let mut child = covey_process::spawn_detached(command, log)?;
    loop {
        // Checked first: a child that lost to another command's node has left that one running.
        let exited = child.try_wait()?.is_some();
        if let Some(client) = Client::running(home).await? {
            eprintln!("Started Covey in the background. `covey down` stops it.");
            return Ok(client);
        }
        if exited {
            let log = std::fs::read(home.log())?;
            let said = String::from_utf8_lossy(log.get(old_lines..).unwrap_or_default());
            bail!("Covey could not start. {}", said.trim());
        }
        sleep(POLL).await;
    }
}
