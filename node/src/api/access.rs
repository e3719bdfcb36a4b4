//! Who is calling, and whether they may. `docs/security.md` has the table.

use std::net::{IpAddr, SocketAddr};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use axum::Extension;
use axum::extract::{ConnectInfo, Request};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use covey_store::{Home, Role, Store, write_private};

use super::NodeState;
use super::error::{ApiError, ApiResult};

/// Apps that insist on a key are given any placeholder. Only this prefix marks a real one.
const KEY_PREFIX: &str = "covey_";
const SIGN_IN_TIME: Duration = Duration::from_secs(120);
const PROXY_HEADERS: [&str; 7] = [
    "forwarded",
    "via",
    "x-forwarded-for",
    "x-forwarded-host",
    "x-forwarded-proto",
    "x-real-ip",
    "cf-connecting-ip",
];
const RESPONSE_HEADERS: [(&str, &str); 4] = [
    ("content-security-policy", "default-src 'self'; base-uri 'none'; frame-ancestors 'none'"),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
];

pub struct Access {
    store: Store,
    /// Hashes compare in constant time.
    owner_key: blake3::Hash,
    sign_in_codes: Mutex<Vec<(blake3::Hash, SystemTime)>>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Caller {
    Owner,
    /// The owner, in a browser whose key has this name.
    Browser(String),
    App {
        scopes: Vec<String>,
    },
    /// A program on this computer, with no key.
    Loopback,
    Stranger,
}

impl Access {
    pub fn new(home: &Home, store: Store) -> anyhow::Result<Self> {
        let saved = std::fs::read_to_string(home.owner_key()).unwrap_or_default();
        let key = if saved.starts_with(KEY_PREFIX) { saved.trim().to_owned() } else { new_key() };
        if key != saved.trim() {
            write_private(&home.owner_key(), &key)?;
        }
        Ok(Self { store, owner_key: hash(&key), sign_in_codes: Mutex::default() })
    }

    pub fn new_sign_in_code(&self) -> String {
        let code = hex::encode(rand::random::<[u8; 16]>());
        let mut codes = self.sign_in_codes.lock().unwrap_or_else(PoisonError::into_inner);
        codes.retain(|&(_, expires_at)| SystemTime::now() < expires_at);
        codes.push((hash(&code), SystemTime::now() + SIGN_IN_TIME));
        code
    }

    /// Spends `code`, and says whether it was good.
    pub fn redeem(&self, code: &str) -> bool {
        let mut codes = self.sign_in_codes.lock().unwrap_or_else(PoisonError::into_inner);
        let mut spent = codes.extract_if(.., |(known, _)| *known == hash(code));
        spent.next().is_some_and(|(_, expires_at)| SystemTime::now() < expires_at)
    }

    /// Proof that the node itself gave out a link to `subject`.
    pub fn pass(&self, subject: &str) -> blake3::Hash {
        blake3::keyed_hash(self.owner_key.as_bytes(), subject.as_bytes())
    }

    /// For a stream that outlasts its request: a browser may be signed out meanwhile.
    pub fn still_admits(&self, caller: &Caller) -> bool {
        let Caller::Browser(name) = caller else { return true };
        self.store.keys().is_ok_and(|keys| keys.iter().any(|key| key.name == *name))
    }

    fn identify(&self, from: IpAddr, headers: &HeaderMap) -> ApiResult<Caller> {
        let bearer = text(headers, header::AUTHORIZATION).and_then(|value| value.split_once(' '));
        let key = bearer.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        let Some(key) = key.map(|(_, key)| key.trim()).filter(|k| k.starts_with(KEY_PREFIX)) else {
            let proxied = PROXY_HEADERS.iter().any(|name| headers.contains_key(*name));
            let local = from.to_canonical().is_loopback() && !proxied;
            return Ok(if local { Caller::Loopback } else { Caller::Stranger });
        };
        if hash(key) == self.owner_key {
            return Ok(Caller::Owner);
        }
        let unknown =
            "That key is unknown or revoked. Make a new one with `covey keys create NAME`.";
        let record = self.store.find_key(key)?;
        let record = record.ok_or(ApiError::new(StatusCode::UNAUTHORIZED, unknown))?;
        Ok(match record.role {
            Role::Browser => Caller::Browser(record.name),
            Role::App { scopes } => Caller::App { scopes },
        })
    }
}

pub fn new_key() -> String {
    format!("{KEY_PREFIX}{}", hex::encode(rand::random::<[u8; 24]>()))
}

/// Runs before every route, so that no web page can reach the node.
pub async fn guard(
    node: NodeState,
    ConnectInfo(from): ConnectInfo<SocketAddr>,
    mut request: Request,
    next: Next,
) -> ApiResult<Response> {
    check_host_and_origin(request.headers(), node.http.port())?;
    let caller = node.access.identify(from.ip(), request.headers())?;
    request.extensions_mut().insert(caller);
    let mut response = next.run(request).await;
    for (name, value) in RESPONSE_HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    Ok(response)
}

pub async fn require_owner(
    Extension(caller): Extension<Caller>,
    request: Request,
    next: Next,
) -> ApiResult<Response> {
    let message = "This is for the owner only. Run `covey open` to sign a browser in, or send the \
                   key in the data folder's owner.key as a bearer token.";
    match caller {
        Caller::Owner | Caller::Browser(_) => Ok(next.run(request).await),
        Caller::App { .. } => Err(ApiError::new(StatusCode::FORBIDDEN, message)),
        Caller::Loopback | Caller::Stranger => {
            Err(ApiError::new(StatusCode::UNAUTHORIZED, message))
        }
    }
}

pub async fn require_models_scope(
    Extension(caller): Extension<Caller>,
    request: Request,
    next: Next,
) -> ApiResult<Response> {
    let message = "This needs a key with the models scope. Make one with `covey keys create NAME`, \
                   and send it as a bearer token.";
    match caller {
        Caller::Stranger => Err(ApiError::new(StatusCode::UNAUTHORIZED, message)),
        Caller::App { scopes } if !scopes.iter().any(|scope| scope == "models") => {
            Err(ApiError::new(StatusCode::FORBIDDEN, message))
        }
        _ => Ok(next.run(request).await),
    }
}

/// A page can point a name of its own at this computer, but not an address or `localhost`.
fn check_host_and_origin(headers: &HeaderMap, port: u16) -> ApiResult<()> {
    let refuse = |message: String| Err(ApiError::new(StatusCode::FORBIDDEN, message));
    let host = text(headers, header::HOST).unwrap_or_default();
    let is_ours = host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost") || name.parse::<IpAddr>().is_ok()
    });
    if !is_ours {
        return refuse(format!(
            "Covey does not answer to the Host {host:?}. Use http://127.0.0.1:{port} instead."
        ));
    }
    match headers.get(header::ORIGIN) {
        Some(origin) if origin != &format!("http://{host}") => refuse(format!(
            "Covey does not answer pages from another Origin ({origin:?}). Call it from a program, \
             or use its own pages with `covey open`."
        )),
        _ => Ok(()),
    }
}

fn text(headers: &HeaderMap, name: header::HeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

fn hash(secret: &str) -> blake3::Hash {
    blake3::hash(secret.as_bytes())
}
