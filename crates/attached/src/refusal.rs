//! What can go wrong with a server, whose fault it is, and how to say so.

use std::io;

use covey_outbound::{OutboundError, StatusCode};
use covey_protocol::{Failure, FailureKind};
use serde_json::Value;

use crate::Server;

const EXCERPT_CHARS: usize = 300;
/// How servers say that they do not know a field, as opposed to disliking its value.
const IGNORANCE: [&str; 7] =
    ["unknown", "unrecogni", "unexpected", "support", "compatible", "extra ", "not allowed"];

#[derive(Debug, thiserror::Error)]
pub(crate) enum Trouble {
    #[error(transparent)]
    Transfer(#[from] OutboundError),
    #[error("answered {status}")]
    Refused { path: String, status: StatusCode, message: String },
    #[error("did not answer with {expected}")]
    Garbled { expected: &'static str, message: String },
    #[error("lists no models. Load one there first.")]
    NoModels,
    #[error("has no model {wanted} for this kind of job. It has: {has}.")]
    NoModel { wanted: String, has: String },
    #[error("The server's answer could not be saved: {0}. Check this computer's free disk space.")]
    Disk(#[from] io::Error),
    /// Already in its final words.
    #[error(transparent)]
    Job(#[from] Failure),
}

impl Trouble {
    /// Some servers report an error with a successful status, so what they said is kept.
    pub(crate) fn garbled(expected: &'static str, body: &[u8]) -> Self {
        let json = serde_json::from_slice(body).unwrap_or_default();
        Self::Garbled { expected, message: complaint(&json).unwrap_or_default() }
    }

    /// Whether the server refused the request, naming this field.
    pub(crate) fn is_about(&self, field: &str) -> bool {
        let objection = self.objection();
        objection.split(|c: char| !c.is_alphanumeric() && c != '_').any(|word| word == field)
    }

    pub(crate) fn is_ignorance_of(&self, field: &str) -> bool {
        self.is_about(field) && IGNORANCE.iter().any(|sign| self.objection().contains(sign))
    }

    fn objection(&self) -> String {
        match self {
            Self::Refused { status, message, .. } if blames_input(*status) => {
                message.to_lowercase()
            }
            _ => String::new(),
        }
    }
}

impl Server {
    pub(crate) fn explain(&self, trouble: Trouble) -> Failure {
        let server = format!("The server at {}", self.url);
        let message = match &trouble {
            Trouble::Job(failure) => return failure.clone(),
            Trouble::Refused { status, message, .. } if blames_input(*status) => {
                let reason = if message.is_empty() { status.to_string() } else { message.clone() };
                let message = format!("{server} refused the request{}.", self.quote(&reason));
                return Failure::new(FailureKind::BadInput, message);
            }
            Trouble::Refused { path, status, message } => {
                let advice = self.advice(path, *status);
                format!("{server} {trouble}{}. {advice}", self.quote(message))
            }
            Trouble::Garbled { message, .. } if message.is_empty() => {
                format!(
                    "{server} {trouble}. Check that it is an OpenAI-compatible {} server.",
                    self.kind
                )
            }
            Trouble::Garbled { message, .. } => {
                format!(
                    "{server} {trouble}{}. Check its settings and its log.",
                    self.quote(message)
                )
            }
            Trouble::NoModels | Trouble::NoModel { .. } => format!("{server} {trouble}"),
            Trouble::Transfer(OutboundError::Outside { .. }) => {
                format!("{trouble} If the server has moved there, add {} again.", self.url)
            }
            Trouble::Transfer(OutboundError::TooLarge { .. }) => {
                format!("{trouble} Ask for something smaller, or check the server's log.")
            }
            Trouble::Transfer(OutboundError::Upload(_)) | Trouble::Disk(_) => trouble.to_string(),
            Trouble::Transfer(_) => {
                format!("{trouble} Check that the server at {} is running.", self.url)
            }
        };
        Failure::new(FailureKind::Engine, message)
    }

    fn advice(&self, path: &str, status: StatusCode) -> String {
        match status.as_u16() {
            300..=399 => "Add it again, with the address that it redirects to.".into(),
            401 | 403 if self.key.is_some() => "Add it again, with a key that it accepts.".into(),
            401 | 403 => "It needs a key: add it with --key-file.".into(),
            404 if path.ends_with("/models") => {
                "Check the address. If the server lists no models, name one with --model.".into()
            }
            404 | 405 | 501 => format!("Check that it has the model, and that it serves {path}."),
            429 => "It is busy or over its quota: wait, or add it again with fewer --slots.".into(),
            _ => "The server's log should say why.".into(),
        }
    }

    /// The server's own words, for the end of a sentence. They reach other computers and logs, so
    /// a key that they repeat is taken out.
    fn quote(&self, message: &str) -> String {
        let message = match &self.key {
            Some(key) => excerpt(&message.replace(key, "[key]")),
            None => excerpt(message),
        };
        if message.is_empty() { message } else { format!(": {}", message.trim_end_matches('.')) }
    }
}

/// What the body of a refusal says, if it says anything to a person.
pub(crate) fn message_in(body: &[u8]) -> String {
    let said = match serde_json::from_slice(body) {
        Ok(json) => complaint(&json),
        Err(_) => String::from_utf8(body.into()).ok().filter(|text| !text.trim().starts_with('<')),
    };
    said.unwrap_or_default()
}

/// One short line, safe to print in a terminal.
pub(crate) fn excerpt(text: &str) -> String {
    let words = text.split(|c: char| c.is_whitespace() || c.is_control());
    let line = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ");
    match line.char_indices().nth(EXCERPT_CHARS) {
        Some((end, _)) => format!("{}…", &line[..end]),
        None => line,
    }
}

fn blames_input(status: StatusCode) -> bool {
    matches!(status.as_u16(), 400 | 413 | 415 | 422)
}

/// Reads OpenAI's `error.message`, the flatter shapes of C++ servers, and FastAPI's `detail`.
fn complaint(json: &Value) -> Option<String> {
    match json {
        Value::String(text) => Some(text.clone()),
        Value::Array(items) => Some(Vec::from_iter(items.iter().filter_map(complaint)).join("; ")),
        Value::Object(members) => {
            let mut found = ["message", "msg", "error", "detail"].into_iter();
            let said = found.find_map(|name| complaint(members.get(name)?))?;
            let field = json["loc"].as_array().and_then(|path| path.last()?.as_str());
            Some(field.map(|field| format!("{field}: {said}")).unwrap_or(said))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_shape_of_error_gives_its_message() {
        for (body, expected) in [
            (r#"{"error":{"message":"Too long.","code":null}}"#, "Too long."),
            (r#"{"error":"invalid params"}"#, "invalid params"),
            (r#"{"error":"server_error","message":"bad_alloc"}"#, "bad_alloc"),
            (r#"{"detail":[{"loc":["body","voice"],"msg":"Required"}]}"#, "voice: Required"),
            ("Invalid request", "Invalid request"),
            ("<html><body>502</body></html>", ""),
        ] {
            assert_eq!(message_in(body.as_bytes()), expected);
        }
    }

    #[test]
    fn only_a_field_that_is_unknown_is_given_up() {
        let ignorant = |status: u16, message: &str, field| {
            let (status, message) = (status.try_into().unwrap(), message.into());
            Trouble::Refused { path: String::new(), status, message }.is_ignorance_of(field)
        };
        assert!(ignorant(400, "Unknown parameter: 'seed'.", "seed"));
        assert!(ignorant(422, "seed: Extra inputs are not permitted", "seed"));
        assert!(!ignorant(400, "Unknown parameter: 'num_inference_steps'.", "step"));
        assert!(!ignorant(400, "seed must be below 100", "seed"));
        assert!(!ignorant(500, "Unknown parameter: 'seed'.", "seed"));
    }

    #[test]
    fn an_excerpt_is_one_short_line() {
        assert_eq!(excerpt(" a\r\n\x1b[2J b "), "a [2J b");
        assert_eq!(excerpt(&"é".repeat(1000)).chars().count(), EXCERPT_CHARS + 1);
    }
}
