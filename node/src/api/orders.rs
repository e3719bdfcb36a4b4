//! Checks what a caller asked for, and fixes the model and every parameter.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::Path;
use std::str::FromStr;

use covey_models::CatalogEntry;
use covey_protocol::{ImageDefaults, ImageTask, JobId, Kind, SpeakTask, Task, TranscribeTask};
use covey_scheduler::{Input, Need, Order, Part, Wishes};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::error::{ApiError, ApiResult};
use super::{computers, present};
use crate::node::Node;

pub const MAX_PIECES: usize = 500;
const MAX_TEXT_CHARS: usize = 20_000;
const SIDES: RangeInclusive<u32> = 64..=2048;
const SIDE_STEP: u32 = 8;
const SPEECH_FORMATS: [&str; 5] = ["wav", "mp3", "opus", "flac", "aac"];
/// For an attached model that Covey knows nothing about. Zero leaves the choice to the server.
const UNKNOWN_MODEL: ImageDefaults =
    ImageDefaults { width: 1024, height: 1024, steps: 0, guidance: 0.0 };

#[derive(Serialize, Deserialize, ToSchema)]
pub struct JobRequest {
    pub task: TaskRequest,
    pub model: Option<String>,
    /// The name or id of the only computer that may run it.
    pub on: Option<String>,
    /// Keep the work on this computer.
    #[serde(default)]
    pub here: bool,
    #[serde(default)]
    pub avoid_battery: bool,
    /// Accept the job even if every computer that could run it is offline.
    #[serde(default)]
    pub patient: bool,
    /// Only say where it would run.
    #[serde(default)]
    pub dry_run: bool,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum TaskRequest {
    Transcribe(TranscribeRequest),
    Image(ImageRequest),
    Speak(SpeakRequest),
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
pub struct TranscribeRequest {
    pub language: Option<String>,
    /// Stands for the recording in a dry run that sends none.
    pub duration_s: Option<f64>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct ImageRequest {
    pub prompt: String,
    pub negative_prompt: Option<String>,
    pub size: Option<Size>,
    pub steps: Option<u32>,
    pub guidance: Option<f32>,
    pub strength: Option<f32>,
    pub seed: Option<u64>,
    pub count: Option<u32>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct SpeakRequest {
    pub text: String,
    pub voice: Option<String>,
    pub speed: Option<f32>,
    /// wav (the default), mp3, opus, flac or aac.
    pub format: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Size {
    pub width: u32,
    pub height: u32,
}

/// A checked request, which lacks only what depends on the model.
struct Draft {
    kind: Kind,
    title: String,
    notes: Vec<String>,
    parts: Box<dyn Fn(ImageDefaults) -> Vec<Part>>,
}

/// `inputs` are files in `folder`.
pub fn make(
    node: &Node,
    request: JobRequest,
    inputs: Vec<Input>,
    folder: &Path,
) -> ApiResult<Order> {
    let config = node.computer.config();
    let only_on = match &request.on {
        Some(name) => Some(computers::find(node, name)?.0),
        None => (request.here || config.keep_work_here).then(|| node.mesh.id()),
    };
    let avoid_battery = request.avoid_battery || config.avoid_battery;
    let wishes = Wishes { only_on, avoid_battery, patient: request.patient };
    let Draft { kind, title, mut notes, parts } = match request.task {
        TaskRequest::Transcribe(task) => transcription(task, inputs, folder, request.dry_run)?,
        TaskRequest::Image(task) => pictures(task, inputs, folder)?,
        TaskRequest::Speak(task) => speech(task)?,
    };

    let defaults = |id: &str, own: Option<ImageDefaults>| {
        own.or_else(|| CatalogEntry::find(id).ok()?.image_defaults).unwrap_or(UNKNOWN_MODEL)
    };
    let named = request.model.as_deref();
    let installed = node.jobs.consult(|asker, now| {
        asker.choose_model(now, kind, named, wishes, |m| parts(defaults(&m.id, m.image_defaults)))
    });
    let (mut need, own_defaults) = match installed {
        Some((need, info)) => (need, info.image_defaults),
        None => (missing_model(node, kind, named)?, None),
    };
    need.in_catalog = CatalogEntry::find(&need.model).is_ok();
    let parts = parts(defaults(&need.model, own_defaults));
    if let Task::Image(task) = &parts[0].task
        && !task.negative_prompt.is_empty()
        && task.guidance <= 1.0
        && task.steps > 0
    {
        notes.push("The negative prompt has no effect unless guidance is above 1.".to_owned());
    }
    Ok(Order { id: JobId(rand::random()), title, need, wishes, parts, notes })
}

/// A need that no computer meets, so that the job's explanation can say how to meet it.
fn missing_model(node: &Node, kind: Kind, named: Option<&str>) -> ApiResult<Need> {
    let known = present::models(node);
    let adverts = present::computers(node).into_iter().filter_map(|computer| computer.advert);
    let most_memory = adverts.map(|advert| advert.hardware.memory_bytes).max().unwrap_or_default();
    let recommended = || covey_models::recommended(kind, most_memory).map(|entry| &*entry.id);
    let id = named.or_else(recommended).ok_or_else(|| {
        ApiError::bad_request(format!(
            "No computer has a model for {kind} jobs. Attach a server that has one with `covey \
             engines add URL --kind {kind}`, and name its model if it is outside your network."
        ))
    })?;
    let model = known.iter().find(|model| model.id == id);
    if let Some(other) = model.filter(|model| model.kind != kind) {
        let message = format!("{id} is for {} jobs. See `covey models` for others.", other.kind);
        return Err(ApiError::bad_request(message));
    }
    Ok(Need {
        kind,
        model: id.to_owned(),
        digest: String::new(),
        memory_bytes: model.map_or(0, |model| model.memory_bytes),
        in_catalog: false,
        may_go_outside: false,
    })
}

fn transcription(
    request: TranscribeRequest,
    inputs: Vec<Input>,
    folder: &Path,
    dry_run: bool,
) -> ApiResult<Draft> {
    let language = request.language.map(|code| code.trim().to_lowercase()).filter(|c| c != "auto");
    let part = |duration_s, input| {
        let task = TranscribeTask { language: language.clone(), duration_s };
        Part { task: Task::Transcribe(task), input }
    };
    let title = match &inputs[..] {
        [only] => only.label.clone(),
        several => format!("{} recordings", several.len()),
    };
    let mut parts = Vec::new();
    for input in inputs {
        let info = covey_media::audio::probe(&folder.join(input.file.as_str()));
        parts.push(part(info.map_err(|error| unreadable(&input, error))?.duration_s, Some(input)));
    }
    if parts.is_empty() {
        let duration_s = request.duration_s.filter(|_| dry_run);
        let duration_s = duration_s.ok_or(ApiError::bad_request("Send a recording."))?;
        parts.push(part(within("The length", duration_s, 0.0..=1e6)?, None));
    }
    let parts = Box::new(move |_| parts.clone());
    Ok(Draft { kind: Kind::Transcribe, title, notes: Vec::new(), parts })
}

fn pictures(request: ImageRequest, mut inputs: Vec<Input>, folder: &Path) -> ApiResult<Draft> {
    let prompt = text("prompt", request.prompt)?;
    let negative_prompt = request.negative_prompt.unwrap_or_default();
    let steps = request.steps.map(|n| within("The number of steps", n, 1..=150)).transpose()?;
    let guidance = request.guidance.map(|n| within("Guidance", n, 0.0..=30.0)).transpose()?;
    let strength = within("Strength", request.strength.unwrap_or(0.6), 0.01..=1.0)?;
    let count = within("The count", request.count.unwrap_or(1), 1..=MAX_PIECES as u32)?;
    let seed = request.seed.unwrap_or_else(|| rand::random_range(0..1 << 30));

    let mut notes = Vec::new();
    let size = request.size.map(Size::checked).transpose()?;
    if let Some(Size { width, height }) = size.filter(|_| size != request.size) {
        notes.push(format!("The size was rounded to {width}x{height}."));
    }
    within("The number of pictures to start from", inputs.len(), 0..=1)?;
    let input = inputs.pop();
    let measure = |input: &Input| {
        let dimensions = covey_media::picture::dimensions(&folder.join(input.file.as_str()));
        dimensions.map_err(|error| unreadable(input, error))
    };
    let shape = input.as_ref().map(measure).transpose()?;

    let title = prompt.clone();
    let parts = move |defaults: ImageDefaults| {
        let Size { width, height } = size.unwrap_or_else(|| Size::suited_to(defaults, shape));
        let part = |n: u32| Part {
            task: Task::Image(ImageTask {
                prompt: prompt.clone(),
                negative_prompt: negative_prompt.clone(),
                width,
                height,
                steps: steps.unwrap_or(defaults.steps),
                guidance: guidance.unwrap_or(defaults.guidance),
                strength,
                seed: seed.wrapping_add(n.into()),
                count: 1,
            }),
            input: input.clone(),
        };
        (0..count).map(part).collect()
    };
    Ok(Draft { kind: Kind::Image, title, notes, parts: Box::new(parts) })
}

fn speech(request: SpeakRequest) -> ApiResult<Draft> {
    let format = request.format.unwrap_or_else(|| SPEECH_FORMATS[0].to_owned()).to_lowercase();
    if !SPEECH_FORMATS.contains(&format.as_str()) {
        let message =
            format!("Speech cannot be {format:?}. Choose from {}.", SPEECH_FORMATS.join(", "));
        return Err(ApiError::bad_request(message));
    }
    let speed = within("Speed", request.speed.unwrap_or(1.0), 0.25..=4.0)?;
    let task = SpeakTask { text: text("text", request.text)?, voice: request.voice, speed, format };
    let title = task.text.chars().take(200).collect();
    let parts = move |_| vec![Part { task: Task::Speak(task.clone()), input: None }];
    Ok(Draft { kind: Kind::Speak, title, notes: Vec::new(), parts: Box::new(parts) })
}

fn within<T: PartialOrd + Display>(what: &str, value: T, range: RangeInclusive<T>) -> ApiResult<T> {
    let (least, most) = (range.start(), range.end());
    let message = format!("{what} must be from {least} to {most}, not {value}.");
    range.contains(&value).then_some(value).ok_or(ApiError::bad_request(message))
}

fn text(what: &str, text: String) -> ApiResult<String> {
    let length = text.trim().chars().count();
    within(&format!("The length of the {what}"), length, 1..=MAX_TEXT_CHARS).map(|_| text)
}

fn unreadable(input: &Input, error: impl Display) -> ApiError {
    ApiError::bad_request(format!("{}: {error}", input.label))
}

impl Size {
    fn checked(self) -> ApiResult<Self> {
        let width = within("The width", self.width, SIDES)?;
        Ok(Self::rounded(width.into(), within("The height", self.height, SIDES)?.into()))
    }

    /// The model's own size, or as many pixels in the `shape` of the picture to start from.
    fn suited_to(defaults: ImageDefaults, shape: Option<(u32, u32)>) -> Self {
        let (width, height) = shape.unwrap_or((defaults.width, defaults.height));
        let (width, height) = (f64::from(width), f64::from(height));
        let area = f64::from(defaults.width) * f64::from(defaults.height);
        let scale =
            (area / (width * height)).sqrt().min(f64::from(*SIDES.end()) / width.max(height));
        Self::rounded(width * scale, height * scale)
    }

    fn rounded(width: f64, height: f64) -> Self {
        let round = |side: f64| {
            ((side / f64::from(SIDE_STEP)).round() as u32 * SIDE_STEP).max(*SIDES.start())
        };
        Self { width: round(width), height: round(height) }
    }
}

impl FromStr for Size {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = |(width, height): (&str, &str)| {
            Some(Self { width: width.trim().parse().ok()?, height: height.trim().parse().ok()? })
        };
        text.split_once(['x', 'X', '×']).and_then(parse).ok_or("give it as WxH, such as 768x512")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_photo_keeps_its_shape_at_the_models_size() {
        let defaults = ImageDefaults { width: 512, height: 512, steps: 1, guidance: 0.0 };
        let size = |shape| Size::suited_to(defaults, shape);
        assert_eq!(size(None), "512x512".parse().unwrap());
        assert_eq!(size(Some((4032, 3024))), "592x440".parse().unwrap());
        assert_eq!(size(Some((20_000, 100))), "2048x64".parse().unwrap());
    }
}
