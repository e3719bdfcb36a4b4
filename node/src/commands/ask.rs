//! The commands that ask for a job: `transcribe`, `image` and `speak`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use covey_protocol::Bytes;
use reqwest::Method;
use reqwest::multipart::{Form, Part};
use tokio_util::io::ReaderStream;

use super::lifecycle::interrupted;
use super::results::{self, Delivery};
use super::{Session, jobs, why};
use crate::api::MAX_UPLOAD_BYTES;
use crate::api::orders::{
    ImageRequest, JobRequest, MAX_PIECES, SpeakRequest, TaskRequest, TranscribeRequest,
};
use crate::api::views::JobView;
use crate::cli::{Image, JobOptions, Speak, Transcribe};
use crate::client::{Client, send};
use crate::terminal::note;

pub async fn transcribe(session: &Session, args: Transcribe) -> Result<()> {
    let task = TranscribeRequest { language: args.language, duration_s: None };
    let delivery = Delivery { timestamps: args.timestamps, output: None };
    ask(session, TaskRequest::Transcribe(task), &args.files, args.job, delivery).await
}

pub async fn image(session: &Session, args: Image) -> Result<()> {
    let Image { prompt, size, steps, guidance, strength, seed, count, .. } = args;
    let delivery = Delivery::to_file(args.output, "png")?;
    ensure!(delivery.format() == "png", "Pictures are PNG files, so end the name with .png.");
    let negative_prompt = args.negative;
    let task =
        ImageRequest { prompt, negative_prompt, size, steps, guidance, strength, seed, count };
    ask(session, TaskRequest::Image(task), args.from.as_slice(), args.job, delivery).await
}

pub async fn speak(session: &Session, args: Speak) -> Result<()> {
    let Speak { text, voice, speed, .. } = args;
    let delivery = Delivery::to_file(args.output, "wav")?;
    let task = SpeakRequest { text, voice, speed, format: Some(delivery.format()) };
    ask(session, TaskRequest::Speak(task), &[], args.job, delivery).await
}

pub async fn submit(
    client: &Client,
    task: TaskRequest,
    files: Vec<Part>,
    options: JobOptions,
) -> Result<JobView> {
    let JobOptions { model, on, here, avoid_battery, detach, dry_run } = options;
    let request = JobRequest { task, model, on, here, avoid_battery, patient: detach, dry_run };
    let form = Form::new().text("request", serde_json::to_string(&request)?);
    let form = files.into_iter().fold(form, |form, file| form.part("file", file));
    Ok(send(client.request(Method::POST, &["jobs"]).multipart(form)).await?.json().await?)
}

async fn ask(
    session: &Session,
    task: TaskRequest,
    paths: &[PathBuf],
    options: JobOptions,
    delivery: Delivery,
) -> Result<()> {
    ensure!(paths.len() <= MAX_PIECES, "A job takes up to {MAX_PIECES} files.");
    let (files, sizes): (_, Vec<u64>) =
        paths.iter().map(|path| upload(path)).collect::<Result<(Vec<Part>, _)>>()?;
    let fits = sizes.iter().sum::<u64>() < MAX_UPLOAD_BYTES;
    ensure!(fits, "A job's files may add up to {}.", Bytes(MAX_UPLOAD_BYTES));

    let (detach, dry_run) = (options.detach, options.dry_run);
    let client = session.client().await?;
    let job = submit(&client, task, files, options).await?;
    if dry_run {
        return session.terminal.show(&job, why::preview(&job));
    }
    delivery.remember(&session.home, &job)?;
    if detach && job.actual_s.is_none() {
        note(format!("Collect the result with `covey jobs wait {}`.", &job.id[..8]));
        return session.terminal.show(&job, &job.id);
    }

    let interrupted = interrupted()?;
    let ended = tokio::select! {
        ended = jobs::follow(&client, &job.id) => ended?,
        () = interrupted => client.post(&["jobs", &job.id, "cancel"], ()).await?,
    };
    results::deliver(session, &client, ended).await
}

/// The file is opened only when its turn comes, since a batch may have more than can be open at once.
fn upload(path: &Path) -> Result<(Part, u64)> {
    use futures_util::TryFutureExt;

    let unreadable = || format!("Could not read {}", path.display());
    let metadata = std::fs::metadata(path).with_context(unreadable)?;
    ensure!(!metadata.is_dir(), "{} is a folder. Name the files in it.", path.display());
    if metadata.is_file() {
        std::fs::File::open(path).with_context(unreadable)?;
    }
    let content = tokio::fs::File::open(path.to_owned())
        .map_ok(|file| ReaderStream::with_capacity(file, 256 << 10))
        .try_flatten_stream();
    let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    Ok((Part::stream(reqwest::Body::wrap_stream(content)).file_name(name), metadata.len()))
}
