//! What to send, and how far it may go.

use std::path::Path;
use std::time::Duration;

use reqwest::header::{CONTENT_TYPE, RANGE};
use reqwest::multipart::{Form, Part};
use reqwest::{Client, Method, RequestBuilder, Url};

use crate::{OutboundError, Place};

/// A transfer may take any time, as long as it is never silent for this long.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Request<'a> {
    pub(crate) url: Url,
    pub(crate) purpose: &'a str,
    pub(crate) place: Place,
    pub(crate) patience: Option<Duration>,
    method: Method,
    body: Option<Body<'a>>,
    token: Option<&'a str>,
    first_byte: u64,
    stays_on_origin: bool,
}

#[derive(Clone)]
pub enum Body<'a> {
    Json(String),
    /// Text fields, followed by one file.
    Form(Vec<(String, String)>, Upload<'a>),
}

/// A file that is streamed from disk.
#[derive(Clone, Copy)]
pub struct Upload<'a> {
    pub field: &'a str,
    /// The name that the server is told, from which the content type follows.
    pub file_name: &'a str,
    pub path: &'a Path,
}

impl<'a> Request<'a> {
    pub fn get(url: Url, purpose: &'a str) -> Self {
        Self {
            url,
            purpose,
            place: Place::Outside,
            patience: Some(STALL_TIMEOUT),
            method: Method::GET,
            body: None,
            token: None,
            first_byte: 0,
            stays_on_origin: false,
        }
    }

    pub fn head(url: Url, purpose: &'a str) -> Self {
        Self { method: Method::HEAD, ..Self::get(url, purpose) }
    }

    /// The body goes to `url` alone: a redirect is returned as the answer.
    pub fn post(url: Url, purpose: &'a str, body: Body<'a>) -> Self {
        Self { method: Method::POST, body: Some(body), ..Self::get(url, purpose) }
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

    /// Refuses any address outside the user's own network and uses no proxy. Nothing leaves, so
    /// nothing is recorded.
    pub fn staying_inside(self) -> Self {
        Self { place: Place::Inside, ..self }
    }

    /// Lets the server be silent for as long as it likes. Drop the future to give up.
    pub fn patient(self) -> Self {
        Self { patience: None, ..self }
    }

    pub fn url(&self) -> &Url {
        &self.url
    }

    pub(crate) fn follows(&self, redirect: &Url) -> bool {
        self.body.is_none() && (!self.stays_on_origin || self.has_origin_of(redirect))
    }

    /// The request as it goes to `url`, which is its own or one that it was redirected to.
    pub(crate) async fn hop(
        &self,
        client: &Client,
        url: &Url,
    ) -> Result<RequestBuilder, OutboundError> {
        let mut hop = client.request(self.method.clone(), url.clone());
        if let Some(token) = self.token.filter(|_| self.has_origin_of(url)) {
            hop = hop.bearer_auth(token);
        }
        if self.first_byte > 0 {
            hop = hop.header(RANGE, format!("bytes={}-", self.first_byte));
        }
        Ok(match self.body.clone() {
            None => hop,
            Some(Body::Json(json)) => hop.header(CONTENT_TYPE, "application/json").body(json),
            Some(Body::Form(fields, upload)) => hop.multipart(form(fields, upload).await?),
        })
    }

    fn has_origin_of(&self, url: &Url) -> bool {
        self.url.origin() == url.origin()
    }
}

async fn form(fields: Vec<(String, String)>, upload: Upload<'_>) -> Result<Form, OutboundError> {
    let content_type = mime_guess::from_path(upload.file_name).first_or_octet_stream();
    let file = Part::file(upload.path).await.map_err(OutboundError::Upload)?;
    let file = file.file_name(upload.file_name.to_owned()).mime_str(content_type.as_ref());
    let form = fields.into_iter().fold(Form::new(), |form, (name, value)| form.text(name, value));
    Ok(form.part(upload.field.to_owned(), file.expect("a guessed type is well formed")))
}
