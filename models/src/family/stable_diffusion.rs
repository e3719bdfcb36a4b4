//! Stable Diffusion 1 and 2 and their distilled forms, as the diffusers library saves them.

use covey_protocol::{ImageDefaults, Kind};
use serde::Deserialize;

use super::{Folder, Recognised};
use crate::ModelError;

const PIPELINES: [&str; 2] = ["StableDiffusionPipeline", "StableDiffusionImg2ImgPipeline"];
/// One pass of a UNet of 860 million parameters over 512x512 pixels is about 800 GFLOP.
const OPERATIONS_PER_PARAMETER: f64 = 930.0;
/// On a processor, which keeps more than a GPU does: measured at SD-Turbo's size.
const BYTES_PER_PARAMETER: f64 = 3.2;
/// The autoencoder's activations set the peak, for each pixel and each channel of its first block.
const WORKING_BYTES_PER_VALUE: f64 = 20.0;

#[derive(Deserialize)]
struct Index {
    #[serde(rename = "_class_name")]
    class: String,
}

#[derive(Deserialize)]
struct Scheduler {
    timestep_spacing: Option<String>,
}

#[derive(Deserialize)]
struct Unet {
    sample_size: u16,
}

#[derive(Deserialize)]
struct Autoencoder {
    block_out_channels: Vec<f64>,
}

pub(super) fn recognise(folder: &mut Folder<'_>) -> Result<Option<Recognised>, ModelError> {
    if !folder.has("model_index.json") {
        return Ok(None);
    }
    let Index { class } = folder.config("model_index.json")?;
    if !PIPELINES.contains(&class.as_str()) {
        let problem =
            format!("holds a {class}, and Covey runs only FLUX.2 klein, SD-Turbo and SD 1.5.");
        return Err(ModelError::unusable(folder.path, problem));
    }
    let scheduler: Scheduler = folder.config("scheduler/scheduler_config.json")?;
    let unet: Unet = folder.config("unet/config.json")?;
    let autoencoder: Autoencoder = folder.config("vae/config.json")?;
    folder.require("text_encoder/config.json")?;
    tokenizer(folder)?;
    let unet_parameters = folder.network("unet/diffusion_pytorch_model")?;
    let parameters = unet_parameters
        + folder.network("vae/diffusion_pytorch_model")?
        + folder.network("text_encoder/model")?;

    let channels = &autoencoder.block_out_channels;
    let side = u32::from(unet.sample_size) << (channels.len().clamp(1, 8) - 1);
    let values = f64::from(side).powi(2) * channels.first().unwrap_or(&0.0);
    // Only a model distilled for a step or two is published with a schedule that starts at pure noise.
    let distilled = scheduler.timestep_spacing.as_deref() == Some("trailing");
    let (steps, guidance, quality) = if distilled { (1, 1.0, 35) } else { (20, 7.5, 30) };
    Ok(Some(Recognised {
        kind: Kind::Image,
        files: folder.used.clone(),
        memory_bytes: (BYTES_PER_PARAMETER * parameters + WORKING_BYTES_PER_VALUE * values) as u64,
        quality,
        gflop_per_unit: unet_parameters * OPERATIONS_PER_PARAMETER / 1e9,
        image_defaults: Some(ImageDefaults { width: side, height: side, steps, guidance }),
    }))
}

fn tokenizer(folder: &mut Folder<'_>) -> Result<(), ModelError> {
    // transformers 5 saves one file in place of the published pair.
    if !folder.has("tokenizer/vocab.json") && folder.has("tokenizer/tokenizer.json") {
        folder.require("tokenizer/tokenizer.json")?;
    } else {
        folder.require("tokenizer/vocab.json")?;
        folder.require("tokenizer/merges.txt")?;
    }
    for file in ["tokenizer/tokenizer_config.json", "tokenizer/special_tokens_map.json"] {
        if folder.has(file) {
            folder.require(file)?;
        }
    }
    Ok(())
}
