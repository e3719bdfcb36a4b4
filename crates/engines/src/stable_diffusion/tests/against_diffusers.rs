//! The mathematics: token ids, the text encoding, each step's latent and the pixels.

use std::path::Path;

use candle_core::{DType, Device, Tensor};
use serde_json::json;

use super::{Job, job, recorded, reference, with_setting, with_tensor};
use crate::diffusion::folder::Folder;
use crate::diffusion::job::read_pixels;
use crate::stable_diffusion::pipeline::Pipeline;
use crate::testing::worst_stage;

const TOLERANCE: f32 = 1e-3;
/// In half precision and on candle's own operations, as a GPU runs it.
const HALF_TOLERANCE: f32 = 3e-2;

fn load(path: &Path, dtype: DType) -> Pipeline {
    Pipeline::load(&Folder { path, device: &Device::Cpu, dtype }).unwrap()
}

/// The largest relative error at any stage of `job`, and that stage.
fn worst_error(model: &Path, job: &Job, dtype: DType) -> (f32, String) {
    let pipeline = load(model, dtype);
    let source =
        job.input().map(|path| read_pixels(&path, (job.task.width, job.task.height)).unwrap());
    let plan = pipeline.plan(&job.task, source.as_ref(), &mut |_| Ok(())).unwrap();
    let mut stages = vec![("text".to_owned(), plan.text.squeeze(0).unwrap())];
    let mut latent = pipeline.start(&plan, job.task.seed).unwrap();
    for (i, &step) in plan.steps.iter().enumerate() {
        latent = pipeline.denoise(&plan, step, &latent, &mut |_| Ok(())).unwrap();
        stages.push((format!("step {}", i + 1), latent.clone()));
    }
    stages.push(("pixels".to_owned(), pipeline.decode(&latent, &mut |_| Ok(())).unwrap()));

    worst_stage(stages, &recorded(&format!("{}.safetensors", job.name)))
}

#[test]
fn token_ids_match() {
    let prompts = reference().prompts;
    for prompts in prompts.chunk_by(|a, b| a.model == b.model) {
        let pipeline = load(&recorded(&prompts[0].model), DType::F32);
        for prompt in prompts {
            let ids = pipeline.tokenize(&prompt.text).unwrap().ids;
            assert_eq!(ids, prompt.ids, "{:?} in {}", prompt.text, prompt.model);
        }
    }
}

#[test]
fn the_vocabulary_is_clips_own_and_each_model_pads_its_own_way() {
    for (model, pad) in [("sd-turbo", 0), ("sd-1.5", 49407)] {
        let tokens = load(&recorded(model), DType::F32).tokenize("a photo of a cat").unwrap();
        assert_eq!(tokens.ids[..8], [49406, 320, 1125, 539, 320, 2368, 49407, pad]);
    }
}

#[test]
fn every_stage_matches() {
    for job in reference().jobs {
        let (error, stage) = worst_error(&recorded(&job.model), &job, DType::F32);
        assert!(error <= TOLERANCE, "{} is off by {error} at {stage}", job.name);
    }
}

#[test]
fn every_stage_matches_on_the_path_that_gpus_take() {
    for job in ["turbo", "guided-from-picture"].map(job) {
        let (error, stage) = worst_error(&recorded(&job.model), &job, DType::F16);
        assert!(error <= HALF_TOLERANCE, "{} is off by {error} at {stage}", job.name);
    }
}

#[test]
fn small_mistakes_break_the_match() {
    let setting = |file, key, value| with_setting("sd-turbo", file, key, value);
    let swap_axes = |filters: &Tensor| filters.transpose(2, 3)?.contiguous();
    let deep_keys = "mid_block.attentions.0.transformer_blocks.0.attn2.to_k.weight";
    for (mistake, model) in [
        ("sigmas", setting("scheduler/scheduler_config.json", "beta_end", json!(0.0121))),
        ("heads", setting("unet/config.json", "attention_head_dim", json!([1, 2, 4, 2]))),
        ("activation", setting("text_encoder/config.json", "hidden_act", json!("quick_gelu"))),
        ("padding", setting("tokenizer/special_tokens_map.json", "pad_token", json!(null))),
        ("deepest keys", with_tensor("unet", deep_keys, Tensor::neg)),
        ("axes", with_tensor("vae", "encoder.down_blocks.2.downsamplers.0.conv.weight", swap_axes)),
    ] {
        let (error, _) = worst_error(model.path(), &job("turbo-from-picture"), DType::F32);
        assert!(error > TOLERANCE, "wrong {mistake} passed, with an error of {error}");
    }
}
