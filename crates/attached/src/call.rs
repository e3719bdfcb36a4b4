//! One exchange with a server.

use covey_outbound::{Body, Outbound, Request, Upload, Url};
use covey_protocol::{Failure, FailureKind, FileName};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::Server;
use crate::refusal::{Trouble, message_in};

/// Room for an hour of uncompressed speech.
const MAX_ANSWER_BYTES: usize = 256_000_000;
const MAX_REFUSAL_BYTES: usize = 1_000_000;

#[derive(Clone, Copy)]
pub(crate) struct Call<'a> {
    pub(crate) server: &'a Server,
    pub(crate) outbound: &'a Outbound,
    pub(crate) purpose: &'a str,
}

/// What a job asks of a server: JSON, or a form if there is an upload.
pub(crate) struct Post<'a> {
    pub(crate) path: &'static str,
    /// A JSON object, whose null members are not sent.
    pub(crate) fields: Value,
    /// Fields to do without if the server says that it does not know them. Most servers ignore
    /// what they do not know, but OpenAI's own refuses the whole request.
    pub(crate) optional: &'static [&'static str],
    pub(crate) upload: Option<Upload<'a>>,
}

pub(crate) struct Answer {
    pub(crate) body: Vec<u8>,
    /// The optional fields that had to be left out.
    pub(crate) left_out: Vec<&'static str>,
}

impl Call<'_> {
    pub(crate) async fn post(self, post: Post<'_>) -> Result<Answer, Trouble> {
        let url = self.server.endpoint(post.path)?;
        let mut fields = post.fields.as_object().cloned().unwrap_or_default();
        fields.retain(|_, value| !value.is_null());
        let mut left_out = Vec::new();
        loop {
            let request = Request::post(url.clone(), self.purpose, body(&fields, post.upload));
            let trouble = match self.send(request.patient()).await {
                Ok(body) => return Ok(Answer { body, left_out }),
                Err(trouble) => trouble,
            };
            let sent = fields.len();
            for &name in post.optional {
                if trouble.is_ignorance_of(name) && fields.remove(name).is_some() {
                    left_out.push(name);
                }
            }
            if fields.len() == sent {
                return Err(trouble);
            }
        }
    }

    /// The body of a successful answer.
    pub(crate) async fn send(self, request: Request<'_>) -> Result<Vec<u8>, Trouble> {
        let path = request.url().path().to_owned();
        let request = request.token(self.server.key.as_deref()).staying_on_origin();
        let request = if self.server.outside { request } else { request.staying_inside() };
        let response = self.outbound.send(request).await?;
        let status = response.status();
        if status.is_success() {
            return Ok(response.read(MAX_ANSWER_BYTES).await?);
        }
        let body = response.read(MAX_REFUSAL_BYTES).await.unwrap_or_default();
        Err(Trouble::Refused { path, status, message: message_in(&body) })
    }
}

impl Server {
    pub(crate) fn endpoint(&self, path: &str) -> Result<Url, Trouble> {
        Url::parse(&format!("{}/{path}", self.url)).map_err(|_| {
            let message = format!("The engine {} has no valid address. Add it again.", self.name);
            Failure::new(FailureKind::Engine, message).into()
        })
    }
}

pub(crate) fn parse<T: DeserializeOwned>(
    body: &[u8],
    expected: &'static str,
) -> Result<T, Trouble> {
    serde_json::from_slice(body).map_err(|_| Trouble::garbled(expected, body))
}

/// The name of a job's one output.
pub(crate) fn output_name(extension: &str) -> Result<FileName, Trouble> {
    format!("1.{extension}").try_into().map_err(|_| {
        Failure::new(FailureKind::BadInput, format!("{extension:?} is not a file format.")).into()
    })
}

/// The number as it was typed: widening 0.6 directly would give 0.6000000238418579.
pub(crate) fn decimal(number: f32) -> f64 {
    number.to_string().parse().unwrap_or(number.into())
}

fn body<'a>(fields: &Map<String, Value>, upload: Option<Upload<'a>>) -> Body<'a> {
    let Some(upload) = upload else { return Body::Json(Value::from(fields.clone()).to_string()) };
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    Body::Form(fields.iter().map(|(name, value)| (name.clone(), text(value))).collect(), upload)
}
