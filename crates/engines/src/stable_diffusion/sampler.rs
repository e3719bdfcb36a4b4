//! The Euler sampler, on the noise schedule that the model was trained with.
//!
//! A latent at noise level sigma is the clean latent plus sigma times unit noise.

use candle_core::Tensor;
use serde::Deserialize;
use serde_json::json;

use crate::Result;
use crate::diffusion::folder::Folder;

pub struct Sampler {
    /// The noise level at each training timestep, from least to most.
    sigmas: Vec<f64>,
    config: Config,
}

#[derive(Debug, Clone, Copy)]
pub struct Step {
    pub timestep: f64,
    pub sigma: f64,
    pub next_sigma: f64,
}

/// Whichever sampler a folder names, these settings mean the same. Defaults are diffusers' Euler's.
#[derive(Deserialize)]
struct Config {
    num_train_timesteps: u16,
    beta_start: f64,
    beta_end: f64,
    #[serde(default)]
    prediction_type: Prediction,
    #[serde(default)]
    timestep_spacing: Spacing,
    #[serde(default)]
    steps_offset: f64,
}

#[derive(Default, Deserialize)]
enum Prediction {
    #[default]
    #[serde(rename = "epsilon")]
    Noise,
    #[serde(rename = "v_prediction")]
    Velocity,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Spacing {
    #[default]
    Linspace,
    Leading,
    Trailing,
}

impl Sampler {
    pub fn load(folder: &Folder) -> Result<Self> {
        let only = json!({
            "beta_schedule": ["scaled_linear"], "trained_betas": [null],
            "prediction_type": ["epsilon", "v_prediction"], "rescale_betas_zero_snr": [false],
            "timestep_spacing": ["linspace", "leading", "trailing"], "timestep_type": ["discrete"],
        });
        let config: Config = folder.config("scheduler/scheduler_config.json", &only)?;
        if config.num_train_timesteps < 2 {
            return Err(folder.unsupported("its scheduler has fewer than two timesteps"));
        }
        let (first, last) = (config.beta_start.sqrt(), config.beta_end.sqrt());
        let rise = (last - first) / f64::from(config.num_train_timesteps - 1);
        let sigmas = (0..config.num_train_timesteps).scan(1.0, |signal: &mut f64, timestep| {
            *signal *= 1.0 - (first + rise * f64::from(timestep)).powi(2);
            Some(((1.0 - *signal) / *signal).sqrt())
        });
        Ok(Self { sigmas: sigmas.collect(), config })
    }

    /// `count` steps down through the least noisy `strength` of the schedule. They are the last
    /// `count` of the `count / strength` steps that would cross all of it.
    pub fn steps(&self, count: u32, strength: f32) -> Vec<Step> {
        let total = self.sigmas.len() as f64;
        let stride = (total * f64::from(strength)).round().max(1.0) / f64::from(count);
        let timestep = |from_end: f64| match self.config.timestep_spacing {
            Spacing::Linspace => from_end * (total - 1.0) / (total / stride - 1.0).max(1.0),
            Spacing::Leading => from_end * stride.floor() + self.config.steps_offset,
            Spacing::Trailing => ((from_end + 1.0) * stride).round_ties_even() - 1.0,
        };
        let mut steps = Vec::new();
        let mut next_sigma = 0.0;
        for from_end in 0..count {
            let timestep = timestep(from_end.into()).clamp(0.0, total - 1.0);
            let below = self.sigmas[timestep.floor() as usize];
            let sigma = below + (self.sigmas[timestep.ceil() as usize] - below) * timestep.fract();
            steps.push(Step { timestep, sigma, next_sigma });
            next_sigma = sigma;
        }
        steps.reverse();
        steps
    }

    /// What unit noise is multiplied by to start a picture from nothing.
    pub fn starting_scale(&self, first: Step) -> f64 {
        match self.config.timestep_spacing {
            Spacing::Leading => first.deviation(),
            Spacing::Linspace | Spacing::Trailing => first.sigma,
        }
    }

    /// Moves `latent` to the step's next noise level, given the denoiser's `prediction` for it.
    pub fn advance(&self, step: Step, latent: &Tensor, prediction: Tensor) -> Result<Tensor> {
        let noise = match self.config.prediction_type {
            Prediction::Noise => prediction,
            Prediction::Velocity => {
                let deviation = step.deviation();
                ((prediction / deviation)? + (latent * (step.sigma / deviation.powi(2)))?)?
            }
        };
        Ok((latent + (noise * (step.next_sigma - step.sigma))?)?)
    }
}

impl Step {
    /// Of a latent at this step. The denoiser takes the latent divided by it.
    pub fn deviation(self) -> f64 {
        self.sigma.hypot(1.0)
    }
}
