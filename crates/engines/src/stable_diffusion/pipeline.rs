//! From a prompt, and perhaps a picture, to pixels.
//!
//! Between the networks, latents are `f32` on the processor. They are small, and rounding them to
//! half precision at every step would add up.

use candle_core::{DType, Device, Tensor};
use covey_protocol::ImageTask;
use serde::de::IgnoredAny;
use serde_json::json;

use super::clip::TextEncoder;
use super::sampler::{Sampler, Step};
use super::tokenizer::{Tokenizer, Tokens};
use super::unet::{LATENT_CHANNELS, Unet};
use crate::diffusion::autoencoder::{Autoencoder, COLOURS, Config, Encoded};
use crate::diffusion::fetch;
use crate::diffusion::folder::Folder;
use crate::diffusion::noise::Noise;
use crate::{OnProgress, Result};

pub struct Pipeline {
    tokenizer: Tokenizer,
    text_encoder: TextEncoder,
    unet: Unet,
    autoencoder: Autoencoder,
    sampler: Sampler,
    device: Device,
    dtype: DType,
}

/// What all the pictures of one job share.
pub struct Plan {
    pub steps: Vec<Step>,
    pub text: Tensor,
    /// The text to steer away from, and how strongly.
    guidance: Option<(Tensor, f64)>,
    source: Option<Encoded>,
    latent_shape: (usize, usize, usize),
}

impl Pipeline {
    pub fn load(folder: &Folder) -> Result<Self> {
        let classes = ["StableDiffusionPipeline", "StableDiffusionImg2ImgPipeline"];
        folder.config::<IgnoredAny>("model_index.json", &json!({ "_class_name": classes }))?;
        let sampler = Sampler::load(folder)?;
        let tokenizer = Tokenizer::load(&folder.path.join("tokenizer"))?;
        let (unet, (text_encoder, autoencoder)) = rayon::join(
            || Unet::load(folder),
            || rayon::join(|| TextEncoder::load(folder), || load_autoencoder(folder)),
        );
        Ok(Self {
            tokenizer,
            text_encoder: text_encoder?,
            unet: unet?,
            autoencoder: autoencoder?,
            sampler,
            device: folder.device.clone(),
            dtype: folder.dtype,
        })
    }

    pub fn tokenize(&self, text: &str) -> Result<Tokens> {
        self.tokenizer.encode(text, self.text_encoder.length())
    }

    /// `source` is the pixels to start from, at the task's size. `progress` follows their encoding.
    pub fn plan(
        &self,
        task: &ImageTask,
        source: Option<&Tensor>,
        progress: OnProgress,
    ) -> Result<Plan> {
        let encode = |text| self.text_encoder.encode(&self.tokenize(text)?.ids);
        let guidance = (task.guidance > 1.0).then(|| encode(&task.negative_prompt)).transpose()?;
        let source = source.map(|pixels| -> Result<_> {
            let Encoded { mean, deviation } =
                self.autoencoder.encode(self.send(pixels)?, progress)?;
            Ok(Encoded { mean: fetch(&mean)?, deviation: fetch(&deviation)? })
        });
        let source = source.transpose()?;
        let reduced = |side: u32| side as usize / self.autoencoder.reduction();
        Ok(Plan {
            steps: self
                .sampler
                .steps(task.steps, if source.is_some() { task.strength } else { 1.0 }),
            text: encode(&task.prompt)?,
            guidance: guidance.map(|negative| (negative, task.guidance.into())),
            source,
            latent_shape: (reduced(task.height), reduced(task.width), LATENT_CHANNELS),
        })
    }

    /// The latent before the first step.
    pub fn start(&self, plan: &Plan, seed: u64) -> Result<Tensor> {
        let (mut noise, first) = (Noise::new(seed), plan.steps[0]);
        let mut draw = || noise.draw(plan.latent_shape);
        Ok(match &plan.source {
            None => (draw()? * self.sampler.starting_scale(first))?,
            Some(Encoded { mean, deviation }) => {
                let clean = (mean + (deviation * draw()?)?)?;
                (clean + (draw()? * first.sigma)?)?
            }
        })
    }

    pub fn denoise(
        &self,
        plan: &Plan,
        step: Step,
        latent: &Tensor,
        progress: OnProgress,
    ) -> Result<Tensor> {
        let input = self.send(&(latent / step.deviation())?)?;
        let passes = if plan.guidance.is_some() { 2.0 } else { 1.0 };
        let mut predict = |text, pass: f32| {
            let mut progress = |done| progress((pass + done) / passes);
            fetch(&self.unet.forward(&input, step.timestep, text, &mut progress)?)
        };
        let mut prediction = predict(&plan.text, 0.0)?;
        if let Some((negative, strength)) = &plan.guidance {
            let unwanted = predict(negative, 1.0)?;
            prediction = (((prediction - &unwanted)? * *strength)? + unwanted)?;
        }
        self.sampler.advance(step, latent, prediction)
    }

    /// Gives `[height, width, 3]`, from -1 to 1.
    pub fn decode(&self, latent: &Tensor, progress: OnProgress) -> Result<Tensor> {
        let pixels = fetch(&self.autoencoder.decode(&self.send(latent)?, progress)?)?;
        Ok(pixels.clamp(-1.0_f32, 1.0_f32)?)
    }

    fn send(&self, tensor: &Tensor) -> Result<Tensor> {
        Ok(tensor.to_dtype(self.dtype)?.to_device(&self.device)?)
    }
}

fn load_autoencoder(folder: &Folder) -> Result<Autoencoder> {
    let only = json!({
        "_class_name": ["AutoencoderKL"], "in_channels": [COLOURS], "out_channels": [COLOURS],
        "act_fn": ["silu"], "mid_block_add_attention": [true],
        "use_quant_conv": [true], "use_post_quant_conv": [true],
        "shift_factor": [null], "latents_mean": [null], "latents_std": [null],
    });
    let config: Config = folder.config("vae/config.json", &only)?;
    if config.block_out_channels.is_empty() {
        return Err(folder.unsupported("vae/config.json lists no blocks"));
    }
    Autoencoder::new(config, &folder.weights("vae/diffusion_pytorch_model")?)
}
