//! Finds the model's parts: three published files side by side, or a folder in the diffusers layout.

use std::path::{Path, PathBuf};

use candle_nn::VarBuilder;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokenizers::Tokenizer;

use super::latents::{GROUPS, LAYERS_PER_BLOCK, VARIANCE_EPSILON};
use super::transformer::{EPSILON, HEAD_SIZE, ROTARY_BASE};
use crate::diffusion::folder::Folder;
use crate::weights::{Weights, read_json, unreadable};
use crate::{Result, language};

pub struct Files {
    pub transformer: Weights,
    pub text_encoder: Weights,
    pub tokenizer: Tokenizer,
    pub autoencoder: VarBuilder<'static>,
}

/// The finer one is taken where there are both.
const TRANSFORMERS: [&str; 2] = ["flux-2-klein-4b-Q8_0.gguf", "flux-2-klein-4b-Q4_0.gguf"];
const TEXT_ENCODER: &str = "Qwen3-4B-Q4_K_M.gguf";
const AUTOENCODER: &str = "full_encoder_small_decoder.safetensors";

pub fn are_in(path: &Path) -> bool {
    let index = read_json::<Value>(&path.join("model_index.json"));
    published_transformer(path).is_some()
        || index.is_ok_and(|index| index["_class_name"] == "Flux2KleinPipeline")
}

impl Files {
    pub fn open(folder: &Folder) -> Result<Self> {
        let Some(transformer) = published_transformer(folder.path) else {
            return Self::open_diffusers(folder);
        };
        let open = |path: PathBuf| Weights::open(&path, folder.dtype, folder.device);
        let text_encoder = open(folder.path.join(TEXT_ENCODER))?;
        Ok(Self {
            transformer: open(transformer)?,
            tokenizer: language::tokenizer_from_gguf(&text_encoder)?,
            text_encoder,
            autoencoder: open(folder.path.join(AUTOENCODER))?.into_vars(),
        })
    }

    /// The published files have no configs, so a folder's must say what those take for granted.
    fn open_diffusers(folder: &Folder) -> Result<Self> {
        if folder.config::<Value>("model_index.json", &json!({}))?["is_distilled"] != true {
            return Err(folder.unsupported("it is a base model, which needs guidance"));
        }
        let transformer = json!({
            "axes_dims_rope": [vec![HEAD_SIZE / 4; 4]], "rope_theta": [ROTARY_BASE], "eps": [EPSILON],
            "guidance_embeds": [false],
        });
        let autoencoder = json!({
            "_class_name": ["AutoencoderKLFlux2"], "act_fn": ["silu"], "norm_num_groups": [GROUPS],
            "layers_per_block": [LAYERS_PER_BLOCK], "batch_norm_eps": [VARIANCE_EPSILON],
        });
        let scheduler = json!({
            "use_dynamic_shifting": [true], "time_shift_type": ["exponential"],
            "shift_terminal": [null], "invert_sigmas": [false],
        });
        folder.config::<IgnoredAny>("transformer/config.json", &transformer)?;
        folder.config::<IgnoredAny>("vae/config.json", &autoencoder)?;
        folder.config::<IgnoredAny>("scheduler/scheduler_config.json", &scheduler)?;
        let tokenizer = folder.path.join("tokenizer/tokenizer.json");
        Ok(Self {
            transformer: folder.open("transformer/diffusion_pytorch_model")?,
            text_encoder: folder.open("text_encoder/model")?,
            tokenizer: Tokenizer::from_file(&tokenizer)
                .map_err(|error| unreadable(&tokenizer, error))?,
            autoencoder: folder.weights("vae/diffusion_pytorch_model")?,
        })
    }
}

fn published_transformer(folder: &Path) -> Option<PathBuf> {
    TRANSFORMERS.iter().map(|name| folder.join(name)).find(|path| path.is_file())
}
