//! Runs models. Each model family is one module and one line in [`FAMILIES`].

mod device;
mod diffusion;
mod error;
mod flux2;
mod language;
mod stable_diffusion;
#[cfg(test)]
mod testing;
mod weights;
mod whisper;

use std::ops::ControlFlow;
use std::path::Path;

use candle_core::Device;
use covey_protocol::{Failure, FailureKind, Progress, Task, Transcript};

pub use device::calibrate;
use error::{Error, Result};

/// A loaded model, which runs one job at a time.
pub trait Engine: Send {
    fn run(&mut self, request: Request<'_>) -> Result<Output, Failure>;
}

pub struct Request<'a> {
    pub task: &'a Task,
    /// Its format is told from its content, never from its name.
    pub input: Option<&'a Path>,
    /// An existing folder. Pictures are written to it as `1.png`, `2.png` and so on.
    pub output_dir: &'a Path,
    /// Answering `Break` ends the job soon, with [`FailureKind::Cancelled`].
    pub progress: &'a mut (dyn FnMut(Progress) -> ControlFlow<()> + Send),
}

#[derive(Debug, Default)]
pub struct Output {
    pub transcript: Option<Transcript>,
    /// Names of the files written to the request's `output_dir`.
    pub files: Vec<String>,
    /// Things that the person who asked should know, such as that a recording was cut short.
    pub notes: Vec<String>,
}

/// Loads the model in `folder` on this computer's best device.
pub fn load(folder: &Path) -> Result<Box<dyn Engine>, Failure> {
    let Some(family) = FAMILIES.iter().find(|family| (family.recognises)(folder)) else {
        let names: Vec<_> = FAMILIES.iter().map(|family| family.name).collect();
        let message = format!(
            "{} holds no model that Covey can run. Choose a folder with one of these: {}.",
            folder.display(),
            names.join(", ")
        );
        return Err(Failure::new(FailureKind::Engine, message));
    };
    let engine = device::on_compute_threads(|| (family.load)(folder, &device::best()))?;
    Ok(Box::new(OnComputeThreads(engine)))
}

const FAMILIES: &[Family] = &[whisper::FAMILY, flux2::FAMILY, stable_diffusion::FAMILY];

struct Family {
    name: &'static str,
    recognises: fn(&Path) -> bool,
    load: fn(&Path, &Device) -> Result<Box<dyn Engine>>,
}

/// Told, between layers, what share of a network has run. An error stops the network.
type OnProgress<'a> = &'a mut dyn FnMut(f32) -> Result<()>;

struct OnComputeThreads(Box<dyn Engine>);

impl Engine for OnComputeThreads {
    fn run(&mut self, request: Request<'_>) -> Result<Output, Failure> {
        device::on_compute_threads(|| self.0.run(request))
    }
}

impl Request<'_> {
    /// Reports progress, and fails if the job has been cancelled.
    fn report(&mut self, stage: impl Into<String>, fraction: f32) -> Result<()> {
        match (self.progress)(Progress { stage: stage.into(), fraction }) {
            ControlFlow::Continue(()) => Ok(()),
            ControlFlow::Break(()) => Err(Error::Cancelled),
        }
    }
}
