//! Whole jobs, through the crate's public interface.

use std::fs;
use std::ops::ControlFlow;
use std::path::Path;

use covey_media::picture::Picture;
use covey_protocol::{Failure, FailureKind, ImageTask, Progress, Task};
use serde_json::json;
use tempfile::TempDir;

use super::{copy_of, job, recorded, reference, with_setting, with_tensor};
use crate::{Output, Request, load};

struct Run {
    result: Result<Output, Failure>,
    reports: Vec<Progress>,
    folder: TempDir,
}

impl Run {
    fn picture(&self, name: &str) -> Picture {
        Picture::read(&self.folder.path().join(name)).unwrap()
    }
}

/// Runs `task`, and cancels it on first hearing of the stage `cancel_at`.
fn run_until(model: &Path, task: ImageTask, input: Option<&Path>, cancel_at: &str) -> Run {
    let (folder, mut reports) = (tempfile::tempdir().unwrap(), Vec::new());
    let result = load(model).unwrap().run(Request {
        task: &Task::Image(task),
        input,
        output_dir: folder.path(),
        progress: &mut |progress| match reports.push_mut(progress).stage == cancel_at {
            true => ControlFlow::Break(()),
            false => ControlFlow::Continue(()),
        },
    });
    Run { result, reports, folder }
}

fn run(task: ImageTask, input: Option<&Path>) -> Run {
    run_until(&recorded("sd-turbo"), task, input, "never")
}

fn task() -> ImageTask {
    ImageTask { negative_prompt: String::new(), ..job("turbo").task }
}

#[test]
fn a_seed_gives_the_png_that_diffusers_saves() {
    for job in reference().jobs {
        let run =
            run_until(&recorded(&job.model), job.task.clone(), job.input().as_deref(), "never");
        let expected = Picture::read(&recorded(&format!("{}.png", job.name))).unwrap();
        let actual = run.picture("1.png");
        assert_eq!(actual.dimensions(), expected.dimensions());
        let worst = actual.rgb().iter().zip(expected.rgb()).map(|(a, b)| a.abs_diff(*b)).max();
        assert!(worst <= Some(1), "{} is off by {worst:?} of 255", job.name);
    }
}

#[test]
fn each_picture_of_a_job_has_the_next_seed_and_records_it() {
    let both = run(ImageTask { count: 2, seed: u64::MAX, ..task() }, None);
    assert_eq!(both.result.as_ref().unwrap().files, ["1.png", "2.png"]);
    assert!(both.picture("1.png") != both.picture("2.png"));
    assert!(both.picture("2.png") == run(ImageTask { seed: 0, ..task() }, None).picture("1.png"));

    let png = fs::read(both.folder.path().join("2.png")).unwrap();
    let settings = "oil on canvas!\nSteps: 1, Sampler: Euler, CFG scale: 1, Seed: 0, Size: 128x64";
    assert!(String::from_utf8_lossy(&png).contains(settings));
}

#[test]
fn a_picture_of_another_shape_is_fitted_at_any_strength() {
    for strength in [1e-6, 0.37, 1.0] {
        let run = run(ImageTask { strength, steps: 2, ..task() }, Some(&recorded("input.png")));
        assert_eq!(run.picture("1.png").dimensions(), (128, 64));
    }
}

#[test]
fn progress_names_each_stage_and_only_rises() {
    let task = ImageTask { steps: 2, count: 2, guidance: 2.0, ..task() };
    let Run { mut reports, .. } = run(task, Some(&recorded("input.png")));
    assert!(reports.is_sorted_by_key(|report| report.fraction));
    assert!((0.98..=1.0).contains(&reports.last().unwrap().fraction));
    reports.dedup_by(|a, b| a.stage == b.stage);
    let stages: Vec<_> = reports.iter().map(|report| report.stage.as_str()).collect();
    assert_eq!(
        stages[..3],
        ["reading the prompt", "reading the picture", "picture 1 of 2, step 1 of 2"]
    );
    assert_eq!(stages[6..], ["picture 2 of 2, step 2 of 2", "picture 2 of 2, decoding"]);
}

#[test]
fn cancelling_stops_inside_any_network() {
    for stage in ["reading the picture", "step 1 of 1", "decoding"] {
        let run = run_until(&recorded("sd-turbo"), task(), Some(&recorded("input.png")), stage);
        assert_eq!(run.result.unwrap_err().kind, FailureKind::Cancelled);
        assert_eq!(run.reports.iter().filter(|report| report.stage == stage).count(), 1);
        assert_eq!(run.folder.path().read_dir().unwrap().count(), 0);
    }
}

#[test]
fn words_that_have_no_effect_get_a_note() {
    let notes = |task| run(task, None).result.unwrap().notes;
    assert!(notes(ImageTask { prompt: "sea ".repeat(75), ..task() }).is_empty());
    assert_eq!(
        notes(ImageTask { prompt: "sea ".repeat(75) + "étoile de mer", ..task() }),
        [
            "The prompt is longer than this model's 77 tokens, so it was ignored from \"étoile de mer\" on."
        ]
    );
    let unguided = notes(ImageTask { negative_prompt: "fog".into(), ..task() });
    assert!(unguided[0].starts_with("The negative prompt was ignored"));
}

#[test]
fn bad_jobs_are_refused() {
    let (picture, text) = (recorded("input.png"), recorded("reference.json"));
    for (task, input, expected) in [
        (ImageTask { width: 100, ..task() }, &picture, "multiple of 8 from 64 to 2048, not 100x64"),
        (ImageTask { height: 4096, ..task() }, &picture, "not 128x4096"),
        (ImageTask { steps: 0, ..task() }, &picture, "steps must be from 1 to 1000"),
        (ImageTask { strength: f32::NAN, ..task() }, &picture, "strength"),
        (ImageTask { guidance: f32::INFINITY, ..task() }, &picture, "guidance"),
        (ImageTask { count: 0, ..task() }, &picture, "at least 1"),
        (task(), &text, "not a PNG, JPEG or WebP"),
    ] {
        let failure = run(task, Some(input)).result.unwrap_err();
        assert_eq!(failure.kind, FailureKind::BadInput);
        assert!(failure.message.contains(expected), "{failure}");
    }
}

#[test]
fn nans_fail_the_job() {
    for (network, name) in [("unet", "conv_in.bias"), ("vae", "decoder.conv_in.bias")] {
        let model = with_tensor(network, name, |bias| bias * f64::NAN);
        let failure = run_until(model.path(), task(), None, "never").result.unwrap_err();
        assert_eq!(failure.kind, FailureKind::Engine);
        assert!(failure.message.contains("NaN"), "{failure}");
    }
}

#[test]
fn models_of_other_kinds_are_refused_with_the_reason() {
    let setting = |file, key, value| with_setting("sd-1.5", file, key, value);
    let pickled = copy_of("sd-1.5");
    let weights = pickled.path().join("unet/diffusion_pytorch_model.safetensors");
    fs::rename(&weights, weights.with_extension("bin")).unwrap();
    let scheduler = "scheduler/scheduler_config.json";
    for (model, expected) in [
        (
            setting("model_index.json", "_class_name", json!("StableDiffusionXLPipeline")),
            "XLPipeline",
        ),
        (setting("unet/config.json", "in_channels", json!(9)), "sets in_channels to 9"),
        (setting("unet/config.json", "attention_head_dim", json!([8])), "differ in length"),
        (setting("unet/config.json", "cross_attention_dim", json!(768)), "attn2.to_k.weight"),
        (setting("vae/config.json", "_class_name", json!("AutoencoderTiny")), "AutoencoderTiny"),
        (setting(scheduler, "rescale_betas_zero_snr", json!(true)), "rescale_betas_zero_snr"),
        (pickled, "does not read .bin"),
    ] {
        let failure = load(model.path()).err().expect("the model should be refused");
        assert!(failure.message.contains(expected), "{failure}");
    }
}
