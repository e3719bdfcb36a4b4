//! Which language each window is written in.

use std::collections::BTreeMap;

use crate::{Error, Result};

#[derive(Debug, Clone, PartialEq)]
pub struct Language {
    pub code: String,
    /// What follows the start token. A model that knows only English takes nothing.
    pub prompt: Vec<u32>,
}

/// The languages that a model knows: at least one.
pub struct Languages(Vec<Language>);

/// How likely the model finds each of its languages in one window.
pub struct Guess {
    probabilities: Vec<f32>,
    duration_s: f64,
}

/// ISO 639-1 codes that Whisper spells in its own way.
const SPELLINGS: [(&str, &str); 2] = [("jv", "jw"), ("nb", "no")];
/// An accent or a few words can mislead, so a window needs both to leave the recording's language.
const CERTAIN_PROBABILITY: f32 = 0.95;
const CERTAIN_DURATION_S: f64 = 10.0;

impl Languages {
    /// `tokens` has names such as `<|en|>`, and is empty for a model that knows only English.
    pub fn new(tokens: &BTreeMap<String, u32>, transcribe: Option<u32>) -> Self {
        let Some(transcribe) = transcribe.filter(|_| !tokens.is_empty()) else {
            return Self(vec![Language { code: "en".to_owned(), prompt: Vec::new() }]);
        };
        let language = |(name, &token): (&String, _)| Language {
            code: name.trim_matches(['<', '|', '>']).to_owned(),
            prompt: vec![token, transcribe],
        };
        Self(tokens.iter().map(language).collect())
    }

    /// Finds a language by its code, which may have a region, as in `pt-BR`.
    pub fn find(&self, asked: &str) -> Result<&Language> {
        let code = asked.split(['-', '_']).next().unwrap_or(asked).to_lowercase();
        let code = SPELLINGS.iter().find(|(iso, _)| *iso == code).map_or(&*code, |(_, own)| own);
        self.0.iter().find(|language| language.code == code).ok_or_else(|| {
            let codes: Vec<_> = self.0.iter().map(|language| &*language.code).collect();
            Error::BadInput(format!(
                "This model does not know the language \"{asked}\". Leave the language out, or \
                 use one of these codes: {}.",
                codes.join(", ")
            ))
        })
    }

    /// `probability` is that of a token coming straight after the start token.
    pub fn guess(&self, duration_s: f64, probability: impl Fn(u32) -> f32) -> Guess {
        let of = |language: &Language| language.prompt.first().map_or(1.0, |&id| probability(id));
        Guess { probabilities: self.0.iter().map(of).collect(), duration_s }
    }

    /// The likeliest language over several windows, each counted by its length.
    pub fn likeliest(&self, guesses: &[Guess]) -> &Language {
        let votes = |index: usize| -> f64 {
            guesses.iter().map(|g| g.duration_s * f64::from(g.probabilities[index])).sum()
        };
        let best = (0..self.0.len()).max_by(|&a, &b| votes(a).total_cmp(&votes(b)));
        &self.0[best.unwrap_or(0)]
    }

    /// The window's language, if there is no doubt of it.
    pub fn certain(&self, guess: &Guess) -> Option<&Language> {
        let index = guess.probabilities.iter().position(|&p| p > CERTAIN_PROBABILITY)?;
        (guess.duration_s >= CERTAIN_DURATION_S).then(|| &self.0[index])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GERMAN: u32 = 1;
    const NORWEGIAN: u32 = 2;

    fn languages() -> Languages {
        Languages::new(&[("<|de|>".into(), GERMAN), ("<|no|>".into(), NORWEGIAN)].into(), Some(9))
    }

    #[test]
    fn codes_are_found_as_people_and_systems_write_them() {
        for (asked, token) in [("de", GERMAN), ("DE-ch", GERMAN), ("nb_NO", NORWEGIAN)] {
            assert_eq!(languages().find(asked).unwrap().prompt, [token, 9]);
        }
    }

    #[test]
    fn an_english_only_model_takes_no_prompt_and_no_other_language() {
        let languages = Languages::new(&BTreeMap::new(), None);
        let guess = languages.guess(5.0, |_| 0.0);
        assert_eq!(languages.likeliest(&[guess]), &Language { code: "en".into(), prompt: vec![] });
        assert!(languages.find("de").unwrap_err().to_string().ends_with("codes: en."));
    }

    #[test]
    fn only_a_long_and_clear_window_has_its_own_language() {
        let languages = languages();
        let guess = |duration_s, german: f32| {
            languages.guess(duration_s, |token| if token == GERMAN { german } else { 1.0 - german })
        };
        assert_eq!(languages.likeliest(&[guess(2.0, 0.99), guess(25.0, 0.3)]).code, "no");
        assert_eq!(languages.certain(&guess(25.0, 0.99)).unwrap().code, "de");
        assert_eq!(languages.certain(&guess(2.0, 0.99)), None);
        assert_eq!(languages.certain(&guess(25.0, 0.8)), None);
    }
}
