//! CLIP's tokenizer.

use std::path::Path;

use serde_json::Value;
use tokenizers::models::bpe::BPE;
use tokenizers::normalizers::{self, Lowercase, NFC};
use tokenizers::pre_tokenizers::byte_level::ByteLevel;
use tokenizers::pre_tokenizers::sequence::Sequence;
use tokenizers::pre_tokenizers::split::{Split, SplitPattern};
use tokenizers::{AddedToken, SplitDelimiterBehavior};

use crate::weights::{read_json, unreadable};
use crate::{Error, Result};

const START: &str = "<|startoftext|>";
const END: &str = "<|endoftext|>";
const WORD: &str = r"'s|'t|'re|'ve|'m|'ll|'d|\p{L}+|\p{N}|[^\s\p{L}\p{N}]+";

pub struct Tokenizer {
    words: tokenizers::Tokenizer,
    start: u32,
    end: u32,
    pad: u32,
}

pub struct Tokens {
    pub ids: Vec<u32>,
    /// The end of the text, where it did not fit.
    pub left_out: Option<String>,
}

impl Tokenizer {
    pub fn load(folder: &Path) -> Result<Self> {
        let pad = pad_token(folder)?;
        let words = build(folder, &pad).map_err(|error| unreadable(folder, error))?;
        let id = |token: &str| {
            words.token_to_id(token).ok_or_else(|| unreadable(folder, format!("it lacks {token}")))
        };
        Ok(Self { start: id(START)?, end: id(END)?, pad: id(&pad)?, words })
    }

    /// Exactly `length` ids, the start and end marks included.
    pub fn encode(&self, text: &str, length: usize) -> Result<Tokens> {
        let encoding = self.words.encode(text, false).map_err(|error| {
            Error::BadInput(format!("The prompt could not be split into words: {error}."))
        })?;
        let room = length.saturating_sub(2);
        let mut ids = vec![self.start];
        ids.extend(encoding.get_ids().iter().take(room));
        ids.push(self.end);
        ids.resize(length, self.pad);
        let first_left_out = encoding.get_offsets().get(room);
        let left_out = first_left_out.map(|&(at, _)| text[text.floor_char_boundary(at)..].into());
        Ok(Tokens { ids, left_out })
    }
}

/// SD 1.5 pads with the end mark and SD-Turbo with "!". Where the two files disagree, as SD 2.1's
/// do, transformers believes the first.
fn pad_token(folder: &Path) -> Result<String> {
    for file in ["special_tokens_map.json", "tokenizer_config.json"] {
        if folder.join(file).is_file() {
            let token = &read_json::<Value>(&folder.join(file))?["pad_token"];
            if let Some(token) = token.as_str().or(token["content"].as_str()) {
                return Ok(token.to_owned());
            }
        }
    }
    Ok(END.to_owned())
}

fn build(folder: &Path, pad: &str) -> tokenizers::Result<tokenizers::Tokenizer> {
    let [vocabulary, merges] = ["vocab.json", "merges.txt"].map(|file| folder.join(file));
    if !vocabulary.is_file() {
        // transformers 5 saves only this.
        return tokenizers::Tokenizer::from_file(folder.join("tokenizer.json"));
    }
    let model = BPE::from_file(&vocabulary.to_string_lossy(), &merges.to_string_lossy())
        .unk_token(END.into())
        .end_of_word_suffix("</w>".into())
        .build()?;
    let words =
        Split::new(SplitPattern::Regex(WORD.into()), SplitDelimiterBehavior::Removed, true)?;
    let bytes = ByteLevel::default().add_prefix_space(false);
    let mut tokenizer = tokenizers::Tokenizer::new(model);
    tokenizer
        .with_normalizer(Some(normalizers::Sequence::new(vec![NFC.into(), Lowercase.into()])))?
        .with_pre_tokenizer(Some(Sequence::new(vec![words.into(), bytes.into()])))
        .add_special_tokens([START, END, pad].map(|token| AddedToken::from(token, true)))?;
    Ok(tokenizer)
}
