//! The mathematics: token ids, the text encoding, each step's latent and the pixels.

use candle_core::{DType, Device};
use covey_kernels::Precision;
use covey_media::picture::dimensions;

use super::{Job, job, recorded};
use crate::Result;
use crate::diffusion::folder::Folder;
use crate::diffusion::job::read_pixels;
use crate::diffusion::noise::Noise;
use crate::flux2::files::Files;
use crate::flux2::pipeline::{Pipeline, Plan, sigmas};
use crate::flux2::transformer::Transformer;
use crate::testing::worst_stage;
use crate::weights::Weights;

const TOLERANCE: f32 = 1e-3;
/// Rounding adds up through the 27 random layers of the text encoder.
const INT8_TOLERANCE: f32 = 0.2;
/// In half precision and on candle's own operations, which are what a GPU runs.
const HALF_TOLERANCE: f32 = 3e-2;

fn load(layout: &str, precision: Precision) -> Result<Pipeline> {
    let folder = Folder { path: &recorded(layout), device: &Device::Cpu, dtype: DType::F32 };
    Pipeline::load(Files::open(&folder)?, precision)
}

/// The largest relative error at any stage of a job whose plan has been through `spoil`.
fn worst_error(pipeline: &mut Pipeline, name: &str, spoil: fn(&mut Plan)) -> Result<f32> {
    let (Job { task, pictures, ids, .. }, quiet) = (job(name), &mut |_| Ok(()));
    assert_eq!(pipeline.prompts.tokenize(&task.prompt)?, ids);
    let text = pipeline.prompts.encode(&task.prompt, quiet)?;
    let mut references = Vec::new();
    for path in pictures.iter().map(|picture| recorded(picture)) {
        let pixels = read_pixels(&path, dimensions(&path).unwrap())?;
        references.push(pipeline.latents.encode(&pixels, quiet)?);
    }
    let mut plan = Plan::new(text.clone(), references, (task.width, task.height), task.steps);
    spoil(&mut plan);

    let mut stages = vec![("text".to_owned(), text)];
    let mut latent = plan.start(task.seed)?;
    for step in 0..task.steps as usize {
        latent = pipeline.denoise(&plan, step, &latent, quiet)?;
        stages.push((format!("step {}", step + 1), latent.clone()));
    }
    stages.push(("pixels".to_owned(), pipeline.latents.decode(&latent, quiet)?));
    Ok(worst_stage(stages, &recorded(&format!("{name}.safetensors"))).0)
}

#[test]
fn every_stage_matches_from_both_layouts() -> Result<()> {
    for layout in ["published", "diffusers"] {
        let mut pipeline = load(layout, Precision::F32)?;
        for name in ["generate", "edit", "combine"] {
            assert!(worst_error(&mut pipeline, name, |_| ())? <= TOLERANCE, "{name}, {layout}");
        }
    }
    Ok(())
}

#[test]
fn every_stage_matches_in_int8() -> Result<()> {
    let mut pipeline = load("published", Precision::Int8)?;
    for name in ["generate", "edit"] {
        assert!(worst_error(&mut pipeline, name, |_| ())? <= INT8_TOLERANCE, "{name}");
    }
    Ok(())
}

/// candle's half precision is too slow on a processor for a whole job, so this takes a few tokens.
#[test]
fn the_transformer_agrees_on_the_path_that_gpus_take() -> Result<()> {
    let velocity = |dtype| -> Result<_> {
        let weights =
            Weights::open(&recorded("published/flux-2-klein-4b-Q4_0.gguf"), dtype, &Device::Cpu)?;
        let tokens = |width| Noise::new(1).draw((1, 2, width))?.to_dtype(dtype);
        let positions = [[0, 0, 0, 0], [0, 0, 0, 1], [0, 1, 2, 0], [10, 3, 0, 0]];
        let transformer = Transformer::load(&weights, 768, Precision::F32)?;
        let velocity =
            transformer.forward(&tokens(768)?, &tokens(128)?, &positions, 0.5, &mut |_| Ok(()))?;
        Ok(velocity.to_dtype(DType::F32)?)
    };
    let (half, exact) = (velocity(DType::F16)?, velocity(DType::F32)?);
    let error = ((half - &exact)?.norm()? / exact.norm()?)?.to_scalar::<f32>()?;
    assert!(error <= HALF_TOLERANCE, "it is off by {error}");
    Ok(())
}

#[test]
fn small_mistakes_break_the_match() -> Result<()> {
    let swapped_axes: fn(&mut Plan) = |plan| plan.positions.iter_mut().for_each(|at| at.swap(1, 2));
    let mut pipeline = load("published", Precision::F32)?;
    for (mistake, spoil) in [
        ("rotary axes", swapped_axes),
        ("sigma", |plan| plan.sigmas[1] *= 0.99),
        ("spacing of pictures", |plan| plan.positions.iter_mut().for_each(|at| at[0] /= 10)),
    ] {
        assert!(worst_error(&mut pipeline, "edit", spoil)? > TOLERANCE, "wrong {mistake} passed");
    }
    Ok(())
}

/// The small model's pictures are too small to show this, so the shifts are diffusers' own figures.
#[test]
fn the_schedule_follows_the_size() {
    for (tokens, shift) in [(1024, 2.03069), (4096, 2.29118), (6400, 1.53999)] {
        let halfway = sigmas(4, tokens)[2];
        assert!(((halfway / (1.0 - halfway)).ln() - shift).abs() < 1e-5, "{tokens} tokens");
    }
}
