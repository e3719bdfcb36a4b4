//! Text to image and image to image with SD-Turbo, SD 1.5 and the models tuned from them.
//!
//! Pictures are `[height, width, channels]` throughout, and are made one at a time.

mod autoencoder;
mod clip;
mod folder;
mod noise;
mod pipeline;
mod resnet;
mod sampler;
#[cfg(test)]
mod tests;
mod tokenizer;
mod transformer;
mod unet;

use std::ops::RangeInclusive;
use std::path::Path;

use candle_core::{DType, Device, Tensor};
use covey_kernels::Precision;
use covey_media::picture::Picture;
use covey_protocol::{Failure, ImageTask, Task};

use crate::{Engine, Error, Family, Output, Request, Result, device};
use folder::Folder;
use pipeline::Pipeline;

pub(crate) const FAMILY: Family = Family {
    name: "Stable Diffusion in the diffusers layout",
    recognises: |path| path.join("model_index.json").is_file(),
    load: |path, device| {
        Ok(Box::new(Pipeline::load(&Folder { path, device, dtype: device::dtype(device) })?))
    },
};

/// Rounding to bytes would be quicker, but what it does to a picture can only be judged on real
/// weights.
const PRECISION: Precision = Precision::F32;

const SIDES: RangeInclusive<u32> = 64..=2048;
const SIDE_STEP: u32 = 8;
const STEPS: RangeInclusive<u32> = 1..=1000;

/// Roughly what encoding and decoding a picture cost, in passes of the denoiser.
const ENCODE_PASSES: f32 = 0.7;
const DECODE_PASSES: f32 = 1.3;

/// Told, between layers, what share of a network has run. An error stops the network.
type OnProgress<'a> = &'a mut dyn FnMut(f32) -> Result<()>;

/// Turns progress within each stage into progress through the job, counted in passes of the denoiser.
struct Meter<'a, 'request> {
    request: &'a mut Request<'request>,
    done: f32,
    total: f32,
}

impl Engine for Pipeline {
    fn run(&mut self, mut request: Request<'_>) -> Result<Output, Failure> {
        let Task::Image(task) = request.task else {
            return Err(Error::BadInput("This model only makes pictures.".to_owned()).into());
        };
        Ok(make_pictures(self, task, &mut request)?)
    }
}

fn make_pictures(pipeline: &Pipeline, task: &ImageTask, request: &mut Request) -> Result<Output> {
    check(task, request.input.is_some())?;
    let source = request.input.map(|path| read_pixels(path, task)).transpose()?;
    let mut output = Output { notes: notes(pipeline, task)?, ..Output::default() };

    let encode_passes = if source.is_some() { ENCODE_PASSES } else { 0.0 };
    let step_passes = if task.guidance > 1.0 { 2.0 } else { 1.0 };
    let picture_passes = task.steps as f32 * step_passes + DECODE_PASSES;
    let (total, output_dir) =
        (encode_passes + task.count as f32 * picture_passes, request.output_dir);
    request.report("reading the prompt", 0.0)?;
    let mut meter = Meter { request, done: 0.0, total };

    let plan = meter.stage("reading the picture", encode_passes, |progress| {
        pipeline.plan(task, source.as_ref(), progress)
    })?;
    for n in 0..task.count {
        let which = match task.count {
            1 => String::new(),
            count => format!("picture {} of {count}, ", n + 1),
        };
        let seed = task.seed.wrapping_add(n.into());
        let mut latent = pipeline.start(&plan, seed)?;
        for (i, &step) in plan.steps.iter().enumerate() {
            let stage = format!("{which}step {} of {}", i + 1, task.steps);
            latent = meter.stage(&stage, step_passes, |progress| {
                pipeline.denoise(&plan, step, &latent, progress)
            })?;
        }
        let pixels = meter.stage(&format!("{which}decoding"), DECODE_PASSES, |progress| {
            pipeline.decode(&latent, progress)
        })?;

        let name = format!("{}.png", n + 1);
        let settings = describe(task, seed, source.is_some());
        write_pixels(&pixels, &output_dir.join(&name), &settings)?;
        output.files.push(name);
    }
    Ok(output)
}

impl Meter<'_, '_> {
    fn stage<T>(
        &mut self,
        name: &str,
        passes: f32,
        work: impl FnOnce(OnProgress) -> Result<T>,
    ) -> Result<T> {
        let (before, total) = (self.done, self.total);
        self.done += passes;
        work(&mut |share| self.request.report(name, (before + share * passes) / total))
    }
}

fn check(task: &ImageTask, from_picture: bool) -> Result<()> {
    let ImageTask { width, height, steps, strength, .. } = *task;
    let fits = |side: u32| SIDES.contains(&side) && side.is_multiple_of(SIDE_STEP);
    let problem = if !fits(width) || !fits(height) {
        let (least, most) = SIDES.into_inner();
        format!(
            "Each side must be a multiple of {SIDE_STEP} from {least} to {most}, not {width}x{height}."
        )
    } else if !STEPS.contains(&steps) {
        format!(
            "The number of steps must be from {} to {}, not {steps}.",
            STEPS.start(),
            STEPS.end()
        )
    } else if from_picture && !(strength > 0.0 && strength <= 1.0) {
        format!("The strength must be above 0 and at most 1, not {strength}.")
    } else if !task.guidance.is_finite() {
        format!("The guidance must be a number, not {}.", task.guidance)
    } else if task.count == 0 {
        "The number of pictures must be at least 1.".to_owned()
    } else {
        return Ok(());
    };
    Err(Error::BadInput(problem))
}

/// Says which parts of the prompts have no effect.
fn notes(pipeline: &Pipeline, task: &ImageTask) -> Result<Vec<String>> {
    let mut notes = Vec::new();
    for (name, text) in [("prompt", &task.prompt), ("negative prompt", &task.negative_prompt)] {
        let tokens = pipeline.tokenize(text)?;
        if let Some(left_out) = tokens.left_out {
            let start: String = left_out.chars().take(40).collect();
            notes.push(format!(
                "The {name} is longer than this model's {} tokens, so it was ignored from \"{}\" on.",
                tokens.ids.len(),
                start.trim()
            ));
        }
    }
    if task.guidance <= 1.0 && !task.negative_prompt.trim().is_empty() {
        notes.push("The negative prompt was ignored, because it needs a guidance above 1.".into());
    }
    Ok(notes)
}

/// The settings, in the form that other picture tools read from a PNG's `parameters`.
fn describe(task: &ImageTask, seed: u64, from_picture: bool) -> String {
    let ImageTask { prompt, negative_prompt, steps, width, height, strength, .. } = task;
    let mut text = format!("{prompt}\n");
    if !negative_prompt.is_empty() {
        text += &format!("Negative prompt: {negative_prompt}\n");
    }
    text += &format!(
        "Steps: {steps}, Sampler: Euler, CFG scale: {}, Seed: {seed}, Size: {width}x{height}",
        task.guidance.max(1.0)
    );
    if from_picture {
        text += &format!(", Denoising strength: {strength}");
    }
    text
}

fn read_pixels(path: &Path, task: &ImageTask) -> Result<Tensor> {
    let picture = Picture::read(path).map_err(|error| Error::BadInput(error.to_string()))?;
    let shape = (task.height as usize, task.width as usize, 3);
    let bytes =
        Tensor::from_slice(picture.fill(task.width, task.height).rgb(), shape, &Device::Cpu)?;
    Ok(bytes.to_dtype(DType::F32)?.affine(1.0 / 127.5, -1.0)?)
}

fn write_pixels(pixels: &Tensor, path: &Path, settings: &str) -> Result<()> {
    let (height, width, _) = pixels.dims3()?;
    let bytes =
        pixels.affine(127.5, 127.5)?.round()?.to_dtype(DType::U8)?.flatten_all()?.to_vec1()?;
    let picture = Picture::from_rgb(width as u32, height as u32, bytes).expect("three colours");
    picture
        .write_png(path, &[("parameters", settings)])
        .map_err(|error| Error::Model(format!("The picture could not be saved: {error}.")))
}
