//! FLUX.2 klein: its three published files side by side, or as the diffusers library saves it.

use covey_protocol::{ImageDefaults, Kind};
use serde_json::Value;

use super::{Folder, Recognised};
use crate::ModelError;

/// The finer one is taken where there are both, as the engine does.
const TRANSFORMERS: [&str; 2] = ["flux-2-klein-4b-Q8_0.gguf", "flux-2-klein-4b-Q4_0.gguf"];
const DEFAULTS: ImageDefaults = ImageDefaults { width: 512, height: 512, steps: 4, guidance: 1.0 };
/// A job of the default size is about 46,000 GFLOP with 3.9 billion parameters, and counts as 7 units.
const OPERATIONS_PER_PARAMETER: f64 = 1700.0;
/// On a processor, whatever the file's type. Only the transformer is held whole.
const BYTES_PER_PARAMETER: f64 = 1.3;
/// The autoencoder with its activations, which outweigh those of the other stages.
const WORKING_BYTES: f64 = 1.2e9;

pub(super) fn recognise(folder: &mut Folder<'_>) -> Result<Option<Recognised>, ModelError> {
    let parameters = if let Some(transformer) = TRANSFORMERS.iter().find(|file| folder.has(file)) {
        folder.gguf("Qwen3-4B-Q4_K_M.gguf")?;
        folder.weights("full_encoder_small_decoder.safetensors")?;
        folder.gguf(transformer)?
    } else if folder.has("model_index.json") {
        let index: Value = folder.config("model_index.json")?;
        if index["_class_name"] != "Flux2KleinPipeline" {
            return Ok(None);
        }
        if index["is_distilled"] != true {
            let problem = "holds a base model, and Covey runs only the distilled FLUX.2 klein.";
            return Err(ModelError::unusable(folder.path, problem));
        }
        diffusers(folder)?
    } else {
        return Ok(None);
    };
    Ok(Some(Recognised {
        kind: Kind::Image,
        files: folder.used.clone(),
        memory_bytes: (BYTES_PER_PARAMETER * parameters + WORKING_BYTES) as u64,
        quality: 80,
        gflop_per_unit: parameters * OPERATIONS_PER_PARAMETER / 1e9,
        image_defaults: Some(DEFAULTS),
    }))
}

/// Counts the transformer's parameters.
fn diffusers(folder: &mut Folder<'_>) -> Result<f64, ModelError> {
    for part in ["transformer", "text_encoder", "vae"] {
        folder.require(&format!("{part}/config.json"))?;
    }
    folder.require("scheduler/scheduler_config.json")?;
    folder.require("tokenizer/tokenizer.json")?;
    folder.network("text_encoder/model")?;
    folder.network("vae/diffusion_pytorch_model")?;
    folder.network("transformer/diffusion_pytorch_model")
}
