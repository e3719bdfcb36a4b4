//! Text to image and image to image with SD-Turbo, SD 1.5 and the models tuned from them.

mod clip;
mod pipeline;
mod sampler;
#[cfg(test)]
mod tests;
mod tokenizer;
mod transformer;
mod unet;

use covey_protocol::{Failure, ImageTask};

use crate::diffusion::folder::Folder;
use crate::diffusion::job::{Costs, Job, read_pixels};
use crate::{Engine, Family, Output, Request, Result, device};
use pipeline::Pipeline;

pub(crate) const FAMILY: Family = Family {
    name: "Stable Diffusion in the diffusers layout",
    recognises: |path| path.join("model_index.json").is_file(),
    load: |path, device| {
        Ok(Box::new(Pipeline::load(&Folder { path, device, dtype: device::dtype(device) })?))
    },
};

/// Roughly what encoding and decoding a picture cost, in passes of the denoiser.
const ENCODE_PASSES: f32 = 0.7;
const DECODE_PASSES: f32 = 1.3;

impl Engine for Pipeline {
    fn run(&mut self, mut request: Request<'_>) -> Result<Output, Failure> {
        Ok(make_pictures(self, &mut request)?)
    }
}

fn make_pictures(pipeline: &Pipeline, request: &mut Request) -> Result<Output> {
    let task = Job::task(request)?;
    let source =
        request.input.map(|path| read_pixels(path, (task.width, task.height))).transpose()?;
    let notes = notes(pipeline, task)?;

    let preparing = if source.is_some() { ENCODE_PASSES } else { 0.0 };
    let step = if task.guidance > 1.0 { 2.0 } else { 1.0 };
    let mut job = Job::new(request, task, Costs { preparing, step, decoding: DECODE_PASSES })?;
    let plan = job.stage("reading the picture", preparing, |progress| {
        pipeline.plan(task, source.as_ref(), progress)
    })?;
    let strength = source.map(|_| format!(", Denoising strength: {}", task.strength));
    let files = job.paint(
        (task, &strength.unwrap_or_default()),
        |seed| pipeline.start(&plan, seed),
        |step, latent, progress| pipeline.denoise(&plan, plan.steps[step], latent, progress),
        |latent, progress| pipeline.decode(latent, progress),
    )?;
    Ok(Output { files, notes, ..Output::default() })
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
