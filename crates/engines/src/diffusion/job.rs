//! Runs a picture job through a model: checks it, reports its progress and saves its pictures.

use std::ops::RangeInclusive;
use std::path::Path;

use candle_core::{DType, Device, Tensor};
use covey_media::picture::Picture;
use covey_protocol::{ImageTask, Task};

use crate::{Error, OnProgress, Request, Result};

/// Turns progress within each stage into progress through the job.
pub struct Job<'a, 'request> {
    request: &'a mut Request<'request>,
    costs: Costs,
    done: f32,
    total: f32,
}

/// What a job's stages cost, in any one unit.
#[derive(Clone, Copy)]
pub struct Costs {
    /// All that is done once, before the first picture.
    pub preparing: f32,
    pub step: f32,
    pub decoding: f32,
}

const SIDES: RangeInclusive<u32> = 64..=2048;
const SIDE_STEP: u32 = 8;
const STEPS: RangeInclusive<u32> = 1..=1000;

impl<'a, 'request> Job<'a, 'request> {
    /// The request's task, if it is one that a picture model can run.
    pub fn task(request: &Request<'request>) -> Result<&'request ImageTask> {
        let Task::Image(task) = request.task else {
            return Err(Error::BadInput("This model only makes pictures.".to_owned()));
        };
        check(task, request.input.is_some())?;
        Ok(task)
    }

    pub fn new(request: &'a mut Request<'request>, task: &ImageTask, costs: Costs) -> Result<Self> {
        request.report("reading the prompt", 0.0)?;
        let picture = task.steps as f32 * costs.step + costs.decoding;
        Ok(Self { request, costs, done: 0.0, total: costs.preparing + task.count as f32 * picture })
    }

    pub fn stage<T>(
        &mut self,
        name: &str,
        cost: f32,
        work: impl FnOnce(OnProgress) -> Result<T>,
    ) -> Result<T> {
        let (before, total) = (self.done, self.total);
        self.done += cost;
        work(&mut |share| self.request.report(name, (before + share * cost) / total))
    }

    /// Makes each picture of `task` from the latent that its seed gives, and returns the files' names.
    /// Each records the task, followed by `more_settings`.
    pub fn paint(
        &mut self,
        (task, more_settings): (&ImageTask, &str),
        start: impl Fn(u64) -> Result<Tensor>,
        denoise: impl Fn(usize, &Tensor, OnProgress) -> Result<Tensor>,
        decode: impl Fn(&Tensor, OnProgress) -> Result<Tensor>,
    ) -> Result<Vec<String>> {
        let (mut files, costs) = (Vec::new(), self.costs);
        for n in 0..task.count {
            let which = match task.count {
                1 => String::new(),
                count => format!("picture {} of {count}, ", n + 1),
            };
            let seed = task.seed.wrapping_add(n.into());
            let mut latent = start(seed)?;
            for step in 0..task.steps as usize {
                let stage = format!("{which}step {} of {}", step + 1, task.steps);
                latent =
                    self.stage(&stage, costs.step, |progress| denoise(step, &latent, progress))?;
            }
            let stage = format!("{which}decoding");
            let pixels =
                self.stage(&stage, costs.decoding, |progress| decode(&latent, progress))?;

            let name = format!("{}.png", n + 1);
            let settings = describe(task, seed) + more_settings;
            write_pixels(&pixels, &self.request.output_dir.join(&name), &settings)?;
            files.push(name);
        }
        Ok(files)
    }
}

/// Scales a picture to cover this width and height, and gives its middle, from -1 to 1.
pub fn read_pixels(path: &Path, (width, height): (u32, u32)) -> Result<Tensor> {
    let picture = Picture::read(path).map_err(|error| Error::BadInput(error.to_string()))?;
    let shape = (height as usize, width as usize, 3);
    let bytes = Tensor::from_slice(picture.fill(width, height).rgb(), shape, &Device::Cpu)?;
    Ok(bytes.to_dtype(DType::F32)?.affine(1.0 / 127.5, -1.0)?)
}

/// The settings, in the form that other picture tools read from a PNG's `parameters`.
fn describe(task: &ImageTask, seed: u64) -> String {
    let ImageTask { prompt, negative_prompt, steps, width, height, .. } = task;
    let mut text = format!("{prompt}\n");
    if !negative_prompt.is_empty() {
        text += &format!("Negative prompt: {negative_prompt}\n");
    }
    text + &format!(
        "Steps: {steps}, Sampler: Euler, CFG scale: {}, Seed: {seed}, Size: {width}x{height}",
        task.guidance.max(1.0)
    )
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

fn write_pixels(pixels: &Tensor, path: &Path, settings: &str) -> Result<()> {
    let (height, width, _) = pixels.dims3()?;
    let bytes =
        pixels.affine(127.5, 127.5)?.round()?.to_dtype(DType::U8)?.flatten_all()?.to_vec1()?;
    let picture = Picture::from_rgb(width as u32, height as u32, bytes).expect("three colours");
    picture
        .write_png(path, &[("parameters", settings)])
        .map_err(|error| Error::Model(format!("The picture could not be saved: {error}.")))
}
