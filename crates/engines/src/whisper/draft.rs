//! One window's transcript, as it is written token by token.
//!
//! Whisper writes phrases: a timestamp, text, and another timestamp. A draft takes the likeliest
//! token that keeps to that form.

use std::ops::Range;

use covey_kernels::{Peak, log_add};

use super::config::Tokens;

pub struct Draft<'a> {
    tokens: &'a Tokens,
    /// The window's length. Times here are in ticks of 20 ms from its start.
    ticks: usize,
    phrases: Vec<Phrase>,
    /// The phrase that is being written. It runs to the window's end until it is closed.
    open: Option<Phrase>,
    /// All the text so far.
    text: Vec<u32>,
    log_probability: f32,
    steps: usize,
}

#[derive(Debug, PartialEq)]
pub struct Phrase {
    pub ticks: Range<usize>,
    pub text: Vec<u32>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Step {
    Wrote(u32),
    Ended,
    /// The model was saying the same thing again and again. The repeats have been removed.
    Looped,
}

/// In ticks.
const SECOND: usize = 50;
/// Text is a loop when a stretch comes this many times running, and over this many tokens in all.
const LOOP_REPEATS: usize = 4;
const LOOP_TOKENS: usize = 32;

impl<'a> Draft<'a> {
    pub fn new(tokens: &'a Tokens, ticks: usize) -> Self {
        let (phrases, text) = (Vec::new(), Vec::new());
        Self { tokens, ticks, phrases, open: None, text, log_probability: 0.0, steps: 0 }
    }

    /// Chooses the next token. The logits must be finite.
    pub fn step(&mut self, logits: &mut [f32]) -> Step {
        let token = self.choose(logits);
        if token == self.tokens.end {
            return Step::Ended;
        }
        let tick = token.checked_sub(self.tokens.first_timestamp()).map(|tick| tick as usize);
        match (tick.map(|tick| tick.min(self.ticks)), self.open.take()) {
            (Some(start), None) => {
                self.open = Some(Phrase { ticks: start..self.ticks, text: Vec::new() });
            }
            (Some(end), Some(phrase)) => {
                self.phrases.push(Phrase { ticks: phrase.ticks.start..end, ..phrase });
            }
            (None, phrase) => {
                self.open = phrase;
                self.open.iter_mut().for_each(|phrase| phrase.text.push(token));
                self.text.push(token);
                if let Some(repeated) = repeated_tokens(&self.text) {
                    self.unwrite(repeated);
                    return Step::Looped;
                }
            }
        }
        // What starts after the sound has ended can only be invented.
        let past_the_end = self.open.as_ref().is_some_and(|open| open.ticks.is_empty());
        if past_the_end { Step::Ended } else { Step::Wrote(token) }
    }

    /// Where the last complete phrase ends.
    pub fn written_ticks(&self) -> usize {
        self.phrases.last().map_or(0, |phrase| phrase.ticks.end)
    }

    pub fn mean_log_probability(&self) -> f32 {
        self.log_probability / self.steps as f32
    }

    /// The complete phrases, and the one that was left open.
    pub fn into_phrases(self) -> (Vec<Phrase>, Option<Phrase>) {
        (self.phrases, self.open.filter(|phrase| !phrase.text.is_empty()))
    }

    fn choose(&mut self, logits: &mut [f32]) -> u32 {
        for &token in &self.tokens.suppressed {
            logits.get_mut(token as usize).into_iter().for_each(|logit| *logit = f32::MIN);
        }
        let (end, first) = (self.tokens.end as usize, self.tokens.first_timestamp() as usize);
        let from_tick = |tick: usize| (first + tick).min(logits.len())..logits.len();
        let (words, times) = match &self.open {
            // The first phrase starts within a second, as in training.
            None if self.steps == 0 => (0..0, first..from_tick(SECOND + 1).start),
            None => (end..end + 1, from_tick(self.written_ticks())),
            Some(phrase) if phrase.text.is_empty() => {
                // Whisper may open a phrase and stop, to leave it to the next window. These windows
                // end at pauses, so the phrase is all here.
                let must_write = !self.phrases.is_empty() && phrase.ticks.len() > SECOND;
                (0..end + usize::from(!must_write), 0..0)
            }
            Some(phrase) => (0..end + 1, from_tick(phrase.ticks.start + 1)),
        };
        let (word, time) = (Peak::of(&logits[words.clone()]), Peak::of(&logits[times.clone()]));
        // A moment's probability is spread over neighbouring timestamps, so they count together.
        let (token, log_total) = if time.log_total > word.logit {
            (times.start + time.index, time.log_total)
        } else {
            (words.start + word.index, log_add(word.log_total, time.log_total))
        };
        self.log_probability += logits[token] - log_total;
        self.steps += 1;
        token as u32
    }

    /// Removes the last `count` tokens of text, and leaves open the phrase where they began.
    fn unwrite(&mut self, mut count: usize) {
        while let Some(mut phrase) = self.open.take().or_else(|| self.phrases.pop()) {
            if let Some(kept) = phrase.text.len().checked_sub(count) {
                phrase.text.truncate(kept);
                self.open = Some(Phrase { ticks: phrase.ticks.start..self.ticks, ..phrase });
                return;
            }
            count -= phrase.text.len();
        }
    }
}

/// If `text` ends in a loop, how many tokens merely repeat its first round.
fn repeated_tokens(text: &[u32]) -> Option<usize> {
    (1..=text.len() / LOOP_REPEATS).find_map(|period| {
        let rounds = LOOP_REPEATS.max(LOOP_TOKENS.div_ceil(period));
        let tail = &text[text.len().checked_sub(rounds * period)?..];
        (tail[period..] == tail[..tail.len() - period]).then_some(tail.len() - period)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const END: u32 = 20;
    const SUPPRESSED: u32 = 9;

    fn at(tick: u32) -> u32 {
        30 + tick
    }

    fn phrase(ticks: Range<usize>, text: &[u32]) -> Phrase {
        Phrase { ticks, text: text.to_vec() }
    }

    /// Writes a window of 100 ticks. Each step lists the tokens that the model likes, best first.
    fn write(steps: &[&[u32]]) -> (Step, Vec<Phrase>, Option<Phrase>) {
        let tokens = serde_json::json!({
            "eos_token_id": END,
            "decoder_start_token_id": 21,
            "no_timestamps_token_id": at(0) - 1,
            "suppress_tokens": [SUPPRESSED],
        });
        let tokens = serde_json::from_value(tokens).unwrap();
        let mut draft = Draft::new(&tokens, 100);
        let mut outcomes = steps.iter().map(|liked| {
            let mut logits = vec![-50.0; 200];
            for (rank, &token) in liked.iter().enumerate() {
                logits[token as usize] = -(rank as f32);
            }
            draft.step(&mut logits)
        });
        let last = outcomes.find(|step| !matches!(step, Step::Wrote(_))).expect("an ending");
        let (phrases, open) = draft.into_phrases();
        (last, phrases, open)
    }

    #[test]
    fn tokens_that_break_the_form_are_passed_over() {
        let written = write(&[
            &[1, END, at(60), at(5)],
            &[at(9), SUPPRESSED, 21, 1],
            &[at(5), at(40)],
            &[2, at(39), at(42)],
            &[END, 3],
            &[at(120)],
            &[4, END],
        ]);
        assert_eq!(written, (Step::Ended, vec![phrase(5..40, &[1]), phrase(42..100, &[3])], None));
    }

    #[test]
    fn nothing_is_written_after_the_sound_has_ended() {
        let written = write(&[&[at(0)], &[1], &[at(100)], &[at(100)], &[2]]);
        assert_eq!(written, (Step::Ended, vec![phrase(0..100, &[1])], None));
    }

    #[test]
    fn a_loop_is_cut_back_to_one_round() {
        let mut steps: Vec<&[u32]> = vec![&[30], &[7], &[40], &[40]];
        steps.extend([&[1u32][..], &[2]].repeat(40));
        let expected = (Step::Looped, vec![phrase(0..10, &[7])], Some(phrase(10..100, &[1, 2])));
        assert_eq!(write(&steps), expected);
    }

    #[test]
    fn a_loop_is_seen_through_its_timestamps() {
        let rounds = (0..20).flat_map(|n| [[at(2 * n)], [1], [2], [3], [at(2 * n + 2)]]);
        let steps: Vec<_> = rounds.collect();
        let steps: Vec<_> = steps.iter().map(|step| &step[..]).collect();
        assert_eq!(write(&steps), (Step::Looped, vec![phrase(0..2, &[1, 2, 3])], None));
    }

    #[test]
    fn a_few_repeats_are_not_a_loop() {
        assert_eq!(repeated_tokens(&[1, 2].repeat(10)), None);
        assert_eq!(repeated_tokens(&(0..20).collect::<Vec<_>>().repeat(3)), None);
    }
}
