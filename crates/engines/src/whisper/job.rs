//! Takes one recording through the model, a batch of windows at a time.
//!
//! Windows are encoded one by one, which already fills the processor, and decoded together, so that
//! the decoder's weights are read from memory once for all of them.

use candle_core::Tensor;
use covey_kernels::Peak;
use covey_protocol::{Segment, TranscribeTask, Transcript};
use rayon::prelude::*;

use super::Whisper;
use super::cutter::Cutter;
use super::draft::{Draft, Phrase, Step};
use super::language::Language;
use super::mel::SAMPLE_RATE;
use super::network::Memory;
use super::window::{TICK, Window, seconds};
use crate::{Error, Output, Request, Result};

/// A second try must start this much later than the first, so that tries come to an end.
const LEAST_ADVANCE: usize = 2 * SAMPLE_RATE;
const SHORTEST_TO_HALVE: usize = 8 * SAMPLE_RATE;
/// Roughly the encoder's share of the time, for progress.
const ENCODER_SHARE: f64 = 0.7;

pub fn transcribe(model: &Whisper, task: &TranscribeTask, request: Request) -> Result<Output> {
    let language = task.language.as_deref().map(|code| model.languages.find(code)).transpose()?;
    let input = request.input.ok_or_else(|| Error::BadInput("The job has no recording.".into()))?;
    let mut job = Job {
        model,
        source: Source { cutter: Cutter::open(input)?, again: Vec::new() },
        meter: Meter { request, duration_s: task.duration_s, encoded_s: 0.0, decoded_s: 0.0 },
        language,
        detects: language.is_none(),
        segments: Vec::new(),
    };
    while let Some(batch) = job.encode_batch()? {
        job.decode_batch(batch)?;
    }
    job.meter.request.report(STAGE, 1.0)?;

    let Job { source: Source { cutter, .. }, language, mut segments, .. } = job;
    segments.sort_by(|a, b| a.start_s.total_cmp(&b.start_s));
    let no_speech = segments.is_empty().then(|| "No speech was heard in the recording.".to_owned());
    // "und" is ISO 639's code for an undetermined language.
    let language = language.map_or("und", |language| &language.code).to_owned();
    Ok(Output {
        transcript: Some(Transcript { language, duration_s: cutter.read_s(), segments }),
        notes: cutter.warning().into_iter().chain(no_speech).collect(),
        files: Vec::new(),
    })
}

struct Job<'a, 'r> {
    model: &'a Whisper,
    source: Source,
    meter: Meter<'r>,
    /// As asked for, or as detected in the first batch that had speech.
    language: Option<&'a Language>,
    detects: bool,
    segments: Vec<Segment>,
}

/// A window on its way through the decoder.
struct Lane<'a> {
    window: Window,
    memory: Memory,
    draft: Draft<'a>,
    last: Step,
}

impl<'a> Job<'a, '_> {
    fn encode_batch(&mut self) -> Result<Option<Vec<Lane<'a>>>> {
        let Self { model, source, meter, .. } = self;
        let mut batch = Vec::new();
        let mut next = source.next(model, || meter.report())?;
        while let Some((window, mels)) = next {
            let (from_s, to_s) = (meter.encoded_s, source.cutter.read_s());
            let has_room = batch.len() + 1 < model.batch_windows;
            let mut proceed = |share: f64| {
                meter.encoded_s = from_s + share * (to_s - from_s);
                meter.report()
            };
            let (audio, read) = rayon::join(
                || model.encoder.forward(&mels, &mut proceed),
                || source.cutter.read_ahead(),
            );
            read?;
            batch.push(Lane {
                memory: model.decoder.remember(&audio?)?,
                draft: Draft::new(&model.tokens, window.samples.len().div_ceil(TICK)),
                last: Step::Wrote(model.tokens.start),
                window,
            });
            next = if has_room { source.next(model, || proceed(1.0))? } else { None };
        }
        Ok((!batch.is_empty()).then_some(batch))
    }

    fn decode_batch(&mut self, mut batch: Vec<Lane<'a>>) -> Result<()> {
        let Whisper { tokens, languages, max_tokens, .. } = self.model;
        // The start token alone draws out the language, or that nobody speaks.
        let mut logits = self.forward(&[tokens.start].repeat(batch.len()), batch.iter_mut())?;
        let (mut guesses, mut no_speech) = (Vec::new(), Vec::new());
        for (lane, logits) in batch.iter().zip(&logits) {
            let log_total = Peak::of(logits).log_total;
            let probability = |token| (logits[token as usize] - log_total).exp();
            guesses.push(languages.guess(lane.window.duration_s(), probability));
            no_speech.push(probability(tokens.no_speech()));
        }
        let language = self.language.unwrap_or_else(|| languages.likeliest(&guesses));
        if !language.prompt.is_empty() {
            let own = |guess| languages.certain(guess).filter(|_| self.detects).unwrap_or(language);
            let prompts: Vec<_> = guesses.iter().flat_map(|g| own(g).prompt.clone()).collect();
            logits = self.forward(&prompts, batch.iter_mut())?;
        }
        self.write(&mut batch, logits, max_tokens - language.prompt.len())?;

        for (lane, no_speech) in batch.into_iter().zip(no_speech) {
            if !lane.is_invented(no_speech) {
                self.keep(lane)?;
            }
        }
        if !self.segments.is_empty() {
            self.language = Some(language);
        }
        Ok(())
    }

    /// Writes every window until it ends or has `limit` tokens.
    fn write(
        &mut self,
        batch: &mut [Lane<'a>],
        mut logits: Vec<Vec<f32>>,
        limit: usize,
    ) -> Result<()> {
        let (from_s, lanes) = (self.meter.decoded_s, batch.len());
        let mut active: Vec<_> = batch.iter_mut().collect();
        for written in 1.. {
            active.par_iter_mut().zip(&mut logits).for_each(|(lane, logits)| {
                lane.last = lane.draft.step(logits);
            });
            let mut tokens = Vec::new();
            active.retain(|lane| match lane.last {
                Step::Wrote(token) => {
                    tokens.push(token);
                    true
                }
                Step::Ended | Step::Looped => false,
            });
            let left: f64 = active.iter().map(|lane| lane.share_left()).sum::<f64>() / lanes as f64;
            let decoded_s = self.meter.encoded_s - left * (self.meter.encoded_s - from_s);
            self.meter.decoded_s = self.meter.decoded_s.max(decoded_s);
            self.meter.report()?;
            if active.is_empty() || written >= limit {
                break;
            }
            logits = self.forward(&tokens, active.iter_mut().map(|lane| &mut **lane))?;
        }
        Ok(())
    }

    fn forward<'l>(
        &self,
        tokens: &[u32],
        lanes: impl Iterator<Item = &'l mut Lane<'a>>,
    ) -> Result<Vec<Vec<f32>>>
    where
        'a: 'l,
    {
        let mut memories: Vec<_> = lanes.map(|lane| &mut lane.memory).collect();
        let logits = self.model.decoder.forward(tokens, &mut memories)?;
        // One bad number anywhere in the network spreads to every logit.
        if logits.iter().any(|logits| !logits[0].is_finite()) {
            let message = "The model's output is not a number. Remove it and install it again.";
            return Err(Error::Model(message.into()));
        }
        Ok(logits)
    }

    /// Keeps a window's phrases. Where the model stopped early, looped or ran out of room, the
    /// sound that is left gets another try: a different cut nearly always gets through.
    fn keep(&mut self, Lane { mut window, draft, last, .. }: Lane) -> Result<()> {
        let (offset, len) = (window.offset, window.samples.len());
        let written = (draft.written_ticks() * TICK).min(len);
        let (mut phrases, open) = draft.into_phrases();
        if written >= LEAST_ADVANCE && window.is_loud_after(written) {
            self.source.again.push(window.split_off(written));
        } else if written < LEAST_ADVANCE && last != Step::Ended && len >= SHORTEST_TO_HALVE {
            self.source.again.extend(window.halves());
            return Ok(());
        } else {
            phrases.extend(open);
        }
        for Phrase { ticks, text } in phrases {
            let [start_s, end_s] =
                [ticks.start, ticks.end].map(|tick| seconds(offset + (tick * TICK).min(len)));
            let text = self.model.text(&text)?;
            if text.contains(char::is_alphanumeric) {
                self.segments.push(Segment { start_s, end_s, text });
            }
        }
        Ok(())
    }
}

impl Lane<'_> {
    /// Whisper writes words for any noise. Its own probability that nobody speaks is also high for
    /// a lone word, so that needs a second witness.
    fn is_invented(&self, no_speech: f32) -> bool {
        // The first pair of limits is that of Whisper's authors.
        (no_speech > 0.6 && self.draft.mean_log_probability() < -1.0)
            || (no_speech > 0.3 && !self.window.has_pitch())
    }

    fn share_left(&self) -> f64 {
        (1.0 - seconds(self.draft.written_ticks() * TICK) / self.window.duration_s()).max(0.0)
    }
}

/// The windows that are still to be heard.
struct Source {
    cutter: Cutter,
    again: Vec<Window>,
}

impl Source {
    /// The next window that has sound, and its spectrogram. `proceed` is asked for each one skipped.
    fn next(
        &mut self,
        model: &Whisper,
        mut proceed: impl FnMut() -> Result<()>,
    ) -> Result<Option<(Window, Tensor)>> {
        while let Some(window) = self.again.pop().map(Ok).or_else(|| self.cutter.next().transpose())
        {
            proceed()?;
            if let Some(window) = window?.trimmed() {
                let mels = model.spectrogram.of(&window.samples)?;
                return Ok(Some((window, mels)));
            }
        }
        Ok(None)
    }
}

const STAGE: &str = "transcribing";

/// How far into the recording each half of the model has come.
struct Meter<'r> {
    request: Request<'r>,
    duration_s: f64,
    encoded_s: f64,
    decoded_s: f64,
}

impl Meter<'_> {
    fn report(&mut self) -> Result<()> {
        let done_s = ENCODER_SHARE * self.encoded_s + (1.0 - ENCODER_SHARE) * self.decoded_s;
        // The duration is only what the file's header claims.
        self.request.report(STAGE, (done_s / self.duration_s.max(0.1)).min(0.99) as f32)
    }
}
