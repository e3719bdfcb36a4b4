//! FLUX.2 klein: makes a picture from text, or edits one by instruction.

mod files;
mod latents;
mod names;
mod pipeline;
mod prompt;
#[cfg(test)]
mod tests;
mod transformer;

use candle_core::DType;
use covey_kernels::Precision;
use covey_protocol::{Failure, ImageTask};

use crate::diffusion::folder::Folder;
use crate::diffusion::job::{Costs, Job, read_pixels};
use crate::{Engine, Family, Output, Request, Result};
use files::Files;
use latents::TOKEN_SIDE;
use pipeline::{Pipeline, Plan};

pub(crate) const FAMILY: Family = Family {
    name: "FLUX.2 klein",
    recognises: files::are_in,
    load: |path, device| {
        // It was trained in bfloat16, and its activations can pass the range of half precision.
        let dtype = if device.is_cpu() { DType::F32 } else { DType::BF16 };
        let files = Files::open(&Folder { path, device, dtype })?;
        Ok(Box::new(Pipeline::load(files, Precision::Int8)?))
    },
};

/// Roughly what each stage costs, in steps at 512x512.
const PROMPT_COST: f32 = 0.4;
const ENCODE_COST: f32 = 0.15;
const DECODE_COST: f32 = 0.2;

impl Engine for Pipeline {
    fn run(&mut self, mut request: Request<'_>) -> Result<Output, Failure> {
        Ok(make_pictures(self, &mut request)?)
    }
}

fn make_pictures(pipeline: &mut Pipeline, request: &mut Request) -> Result<Output> {
    let task = Job::task(request)?;
    // A size between two whole numbers of tokens is made at the larger, and trimmed.
    let size = (task.width.next_multiple_of(TOKEN_SIDE), task.height.next_multiple_of(TOKEN_SIDE));
    let sources: Vec<_> =
        request.input.iter().map(|path| read_pixels(path, size)).collect::<Result<_>>()?;
    let notes = notes(pipeline, task)?;

    let prompt_cost =
        if pipeline.prompts.remembered(&task.prompt).is_some() { 0.0 } else { PROMPT_COST };
    let preparing = prompt_cost + ENCODE_COST * sources.len() as f32;
    let mut job = Job::new(request, task, Costs { preparing, step: 1.0, decoding: DECODE_COST })?;
    let text = job.stage("reading the prompt", prompt_cost, |progress| {
        pipeline.prompts.encode(&task.prompt, progress)
    })?;
    let encode = |pixels| {
        job.stage("reading the picture", ENCODE_COST, |progress| {
            pipeline.latents.encode(pixels, progress)
        })
    };
    let plan =
        Plan::new(text, sources.iter().map(encode).collect::<Result<_>>()?, size, task.steps);

    let as_run = ImageTask { guidance: 1.0, negative_prompt: String::new(), ..task.clone() };
    let files = job.paint(
        (&as_run, ", Model: FLUX.2 klein"),
        |seed| plan.start(seed),
        |step, latent, progress| pipeline.denoise(&plan, step, latent, progress),
        |latent, progress| {
            let pixels = pipeline.latents.decode(latent, progress)?;
            let trim = |made: u32, wanted: u32| (((made - wanted) / 2) as usize, wanted as usize);
            let ((top, height), (left, width)) =
                (trim(size.1, task.height), trim(size.0, task.width));
            Ok(pixels.narrow(0, top, height)?.narrow(1, left, width)?)
        },
    )?;
    Ok(Output { files, notes, ..Output::default() })
}

/// Says which parts of the job have no effect.
fn notes(pipeline: &Pipeline, task: &ImageTask) -> Result<Vec<String>> {
    let mut notes = Vec::new();
    let tokens = pipeline.prompts.tokenize(&task.prompt)?.len();
    if tokens > prompt::LENGTH {
        notes.push(format!(
            "The prompt has {tokens} tokens, and this model reads only the first {}.",
            prompt::LENGTH
        ));
    }
    if task.guidance > 1.0 || !task.negative_prompt.trim().is_empty() {
        notes.push("This model takes no guidance or negative prompt, so they were ignored.".into());
    }
    Ok(notes)
}
