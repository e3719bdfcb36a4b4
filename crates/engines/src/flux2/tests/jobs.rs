//! Whole jobs, through the crate's public interface.

use std::fs;
use std::ops::ControlFlow;
use std::path::Path;

use candle_core::{Device, safetensors};
use covey_media::picture::Picture;
use covey_protocol::{Failure, FailureKind, ImageTask, Progress, Task};
use serde_json::json;

use super::{job, recorded};
use crate::testing::{copy_of, set};
use crate::{Engine, Request, load};

#[derive(Debug)]
struct Made {
    picture: Picture,
    notes: Vec<String>,
    reports: Vec<Progress>,
}

/// Runs `task`, and cancels it on first hearing of the stage `cancel_at`.
fn run(
    engine: &mut dyn Engine,
    task: &ImageTask,
    input: Option<&Path>,
    cancel_at: &str,
) -> Result<Made, Failure> {
    let (folder, mut reports) = (tempfile::tempdir().unwrap(), Vec::new());
    let progress = &mut |progress: Progress| {
        let cancel = reports.push_mut(progress).stage == cancel_at;
        if cancel { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    };
    let (task, output_dir) = (&Task::Image(task.clone()), folder.path());
    let output = engine.run(Request { task, input, output_dir, progress })?;
    let picture = Picture::read(&output_dir.join(&output.files[0])).unwrap();
    Ok(Made { picture, notes: output.notes, reports })
}

#[test]
fn an_edit_gives_diffusers_picture_and_a_repeated_prompt_is_not_read_again() {
    let mut engine = load(&recorded("published")).unwrap();
    let mut edit =
        || run(&mut *engine, &job("edit").task, Some(&recorded("wide.png")), "").unwrap();
    let (first, second) = (edit(), edit());

    let expected = Picture::read(&recorded("edit.png")).unwrap();
    let differences = first.picture.rgb().iter().zip(expected.rgb()).map(|(a, b)| a.abs_diff(*b));
    let mean = differences.map(f32::from).sum::<f32>() / expected.rgb().len() as f32;
    assert!(mean <= 3.0, "the pixels are off by {mean} of 255");
    assert_eq!(second.picture, first.picture);

    let mut stages: Vec<_> = first.reports.iter().map(|report| report.stage.as_str()).collect();
    stages.dedup();
    assert_eq!(
        stages,
        ["reading the prompt", "reading the picture", "step 1 of 2", "step 2 of 2", "decoding"]
    );
    assert!(first.reports.is_sorted_by_key(|report| report.fraction));
    assert_eq!(first.reports.len() - second.reports.len(), 27, "one for each layer of Qwen");
}

#[test]
fn a_cancelled_job_leaves_the_model_usable_and_what_is_ignored_is_noted() {
    let mut engine = load(&recorded("diffusers")).unwrap();
    let task = ImageTask { width: 72, height: 88, guidance: 4.0, ..job("combine").task };
    let cancelled = run(&mut *engine, &task, None, "step 1 of 1");
    assert_eq!(cancelled.unwrap_err().kind, FailureKind::Cancelled);

    let Made { picture, notes, .. } =
        run(&mut *engine, &task, Some(&recorded("tall.png")), "").unwrap();
    assert_eq!(picture.dimensions(), (72, 88));
    assert!(
        notes[0].contains("only the first 512") && notes[1].contains("no guidance"),
        "{notes:?}"
    );
}

#[test]
fn damaged_weights_are_named_or_fail_the_job() {
    let folder = copy_of(&recorded("diffusers"));
    let path = folder.path().join("transformer/diffusion_pytorch_model.safetensors");
    let mut tensors = safetensors::load(&path, &Device::Cpu).unwrap();
    let name = "single_transformer_blocks.1.attn.to_out.weight";
    let weight = tensors.remove(name).unwrap();
    safetensors::save(&tensors, &path).unwrap();
    assert!(load(folder.path()).err().unwrap().message.contains(&format!("{name} is missing")));

    tensors.insert(name.to_owned(), (weight * f64::NAN).unwrap());
    safetensors::save(&tensors, &path).unwrap();
    let failure = run(&mut *load(folder.path()).unwrap(), &job("edit").task, None, "").unwrap_err();
    assert!(failure.message.contains("NaN"), "{failure:?}");
}

#[test]
fn incomplete_folders_and_base_models_are_refused() {
    let folder = copy_of(&recorded("published"));
    fs::write(folder.path().join("Qwen3-4B-Q4_K_M.gguf"), "Not found").unwrap();
    let message = load(folder.path()).err().unwrap().message;
    assert!(message.contains("Qwen3-4B-Q4_K_M.gguf cannot be read"), "{message}");

    let folder = copy_of(&recorded("diffusers"));
    set(&folder.path().join("model_index.json"), "is_distilled", json!(false));
    assert!(load(folder.path()).err().unwrap().message.contains("base model"));
}
