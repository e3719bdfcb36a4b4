//! Pictures: `images/generations`, or `images/edits` when the job starts from one.

use std::path::{Path, PathBuf};
use std::{fs, io};

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use covey_media::picture::{self, Picture, PictureError};
use covey_outbound::{Request, Upload};
use covey_protocol::{Failure, FailureKind, ImageTask, Outcome};
use serde::Deserialize;
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::call::{Call, Post, decimal, output_name, parse};
use crate::refusal::Trouble;

/// The id that stable-diffusion.cpp's server gives, whichever model it has loaded.
const SD_SERVER: &str = "sd-cpp-local";
const MAX_SCHEDULE: f64 = 1000.0;
const PICTURE: &str = "a picture";
const PNG_START: &[u8] = b"\x89PNG";
const PNG_END: &[u8] = b"IEND\xae\x42\x60\x82";

/// OpenAI's API has no such settings, so these are the names that other servers have given them:
/// diffusers' own, and LocalAI's `step`.
const OPTIONAL: &[&str] = &[
    "seed",
    "num_inference_steps",
    "step",
    "guidance_scale",
    "negative_prompt",
    "strength",
    "response_format",
];

#[derive(Deserialize)]
struct Pictures {
    data: Vec<Delivery>,
}

#[derive(Deserialize)]
struct Delivery {
    b64_json: Option<String>,
    url: Option<String>,
}

pub(crate) async fn run(
    call: Call<'_>,
    model: &str,
    task: &ImageTask,
    input: Option<&Path>,
    output_dir: &Path,
) -> Result<Outcome, Trouble> {
    let start = match input {
        Some(input) => Some(fit_input(input.into(), task, output_dir.into()).await?),
        None => None,
    };
    let upload =
        start.as_ref().map(|file| Upload { field: "image", file_name: "1.png", path: file.path() });
    let path = if upload.is_some() { "images/edits" } else { "images/generations" };
    let fields = fields(model, task, upload.is_some());
    let answer = call.post(Post { path, fields, optional: OPTIONAL, upload }).await?;

    let picture = collect(call, &answer.body).await?;
    let name = output_name("png")?;
    let size = save_as_png(picture, output_dir.join(name.as_str())).await?;
    let notes = notes(task, size, &answer.left_out);
    Ok(Outcome { files: vec![name], notes, ..Outcome::default() })
}

/// Steps and guidance of 0 stand for the server's own, and are not sent.
fn fields(model: &str, task: &ImageTask, edit: bool) -> Value {
    // Servers run only the share of their steps that the strength says, and a task runs them all.
    let share = if edit { decimal(task.strength) } else { 1.0 };
    let steps = (f64::from(task.steps) / share).ceil().min(MAX_SCHEDULE) as u32;
    let steps = (task.steps > 0).then_some(steps);
    let guidance = (task.guidance > 0.0).then(|| decimal(task.guidance.max(1.0)));
    let strength = edit.then_some(share);
    let negative_prompt = Some(&task.negative_prompt).filter(|text| !text.is_empty());

    let mut prompt = task.prompt.clone();
    if model == SD_SERVER {
        let settings = json!({
            // A negative seed would ask for a random one.
            "seed": task.seed & i64::MAX as u64,
            "negative_prompt": negative_prompt,
            "strength": strength,
            "sample_params": { "sample_steps": steps, "guidance": { "txt_cfg": guidance } },
        });
        // sd-server reads settings only from the first such block, where it ignores nulls.
        let settings = settings.to_string().replace('<', "\\u003c");
        prompt = format!("<sd_cpp_extra_args>{settings}</sd_cpp_extra_args>{prompt}");
    }
    json!({
        "model": model,
        "prompt": prompt,
        "n": 1,
        "size": format!("{}x{}", task.width, task.height),
        "response_format": "b64_json",
        "seed": task.seed,
        "num_inference_steps": steps,
        "step": steps,
        "guidance_scale": guidance,
        "negative_prompt": negative_prompt,
        "strength": strength,
    })
}

/// Makes the input what a built-in engine would see. Few servers read WebP or turn a photo upright,
/// and none has a use for the place where it was taken.
async fn fit_input(
    input: PathBuf,
    task: &ImageTask,
    folder: PathBuf,
) -> Result<NamedTempFile, Trouble> {
    let (width, height) = (task.width, task.height);
    off_thread(move || {
        let picture = Picture::read(&input).map_err(|error| match error {
            PictureError::Io(_) => Failure::new(FailureKind::Engine, error),
            _ => Failure::new(FailureKind::BadInput, error),
        })?;
        let file = NamedTempFile::new_in(folder)?;
        picture.fill(width, height).write_png(file.path(), &[])?;
        Ok(file)
    })
    .await
}

async fn collect(call: Call<'_>, answer: &[u8]) -> Result<Vec<u8>, Trouble> {
    let garbled = || Trouble::garbled(PICTURE, answer);
    let delivery = parse::<Pictures>(answer, PICTURE)?.data.into_iter().next();
    let Delivery { b64_json, url } = delivery.ok_or_else(garbled)?;
    if let Some(encoded) = b64_json.filter(|text| !text.is_empty()) {
        return decode(&encoded).ok_or_else(garbled);
    }
    let link = url.ok_or_else(garbled)?;
    if link.starts_with("data:") {
        return decode(&link).ok_or_else(garbled);
    }
    let base = call.server.endpoint("")?;
    // A server must not be able to send this computer anywhere else.
    let link = base.join(&link).ok().filter(|link| link.origin() == base.origin());
    let message = "it gave a link to another server".to_owned();
    let link = link.ok_or(Trouble::Garbled { expected: PICTURE, message })?;
    call.send(Request::get(link, call.purpose)).await
}

/// Base64, alone or as a data URL.
fn decode(text: &str) -> Option<Vec<u8>> {
    let encoded = text.rsplit_once(',').map_or(text, |(_, encoded)| encoded);
    BASE64_STANDARD_NO_PAD.decode(encoded.trim_end().trim_end_matches('=')).ok()
}

/// Returns the picture's size. A whole PNG is kept as it came, with its transparency and text.
async fn save_as_png(bytes: Vec<u8>, path: PathBuf) -> Result<(u32, u32), Trouble> {
    off_thread(move || {
        fs::write(&path, &bytes)?;
        let size = if bytes.starts_with(PNG_START) && bytes.ends_with(PNG_END) {
            picture::dimensions(&path)
        } else {
            Picture::read(&path).and_then(|picture| {
                picture.write_png(&path, &[])?;
                Ok(picture.dimensions())
            })
        };
        size.map_err(|error| {
            let _ = fs::remove_file(&path);
            match error {
                PictureError::Io(error) => Trouble::Disk(error),
                _ => Trouble::garbled(PICTURE, &[]),
            }
        })
    })
    .await
}

fn notes(task: &ImageTask, (width, height): (u32, u32), left_out: &[&str]) -> Vec<String> {
    let mut notes = Vec::new();
    let ignored = left_out.iter().filter(|&&name| !matches!(name, "response_format" | "step"));
    let ignored = Vec::from_iter(ignored.copied()).join(", ");
    if !ignored.is_empty() {
        notes.push(format!(
            "The server does not take these settings, so it used its own: {ignored}."
        ));
    }
    if (width, height) != (task.width, task.height) {
        let asked = format!("{}x{}", task.width, task.height);
        notes.push(format!("The server made the picture {width}x{height}, not {asked}."));
    }
    notes
}

async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Trouble> + Send + 'static,
) -> Result<T, Trouble> {
    tokio::task::spawn_blocking(work).await.map_err(io::Error::from)?
}
