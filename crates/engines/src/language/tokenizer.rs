//! Builds a byte-level BPE tokenizer from the vocabulary in a GGUF file's metadata.

use serde_json::{Map, Value};
use tokenizers::models::bpe::{BPE, Vocab};
use tokenizers::normalizers::NFC;
use tokenizers::pre_tokenizers::PreTokenizerWrapper;
use tokenizers::pre_tokenizers::byte_level::ByteLevel;
use tokenizers::pre_tokenizers::digits::Digits;
use tokenizers::pre_tokenizers::sequence::Sequence;
use tokenizers::pre_tokenizers::split::{Split, SplitPattern};
use tokenizers::{AddedToken, SplitDelimiterBehavior, Tokenizer};

use crate::Result;
use crate::weights::{Weights, unreadable};

const QWEN_WORDS: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";

/// The kinds of token that are matched whole, before the text is split into words.
const CONTROL: u64 = 3;
const USER_DEFINED: u64 = 4;

pub fn from_gguf(weights: &Weights) -> Result<Tokenizer> {
    let built = weights.metadata().ok_or_else(|| "it has no vocabulary".into()).and_then(build);
    built.map_err(|error| unreadable(&weights.path, error))
}

fn build(metadata: &Map<String, Value>) -> tokenizers::Result<Tokenizer> {
    let setting = |key| metadata.get(&format!("tokenizer.ggml.{key}")).unwrap_or(&Value::Null);
    let list = |key| setting(key).as_array().ok_or(format!("it has no tokenizer.ggml.{key}"));
    let texts = |key| list(key).map(|list| list.iter().map(|v| v.as_str().unwrap_or_default()));

    // A file names its rules for splitting words, and wrong ones give wrong ids without an error.
    let bytes = |split_as_gpt2| ByteLevel::new(false, false, split_as_gpt2);
    let (composes, steps): (_, [PreTokenizerWrapper; 2]) = match setting("pre").as_str() {
        Some("qwen2") => {
            let pattern = SplitPattern::Regex(QWEN_WORDS.to_owned());
            let words = Split::new(pattern, SplitDelimiterBehavior::Isolated, false)?;
            (true, [words.into(), bytes(false).into()])
        }
        Some("smollm") => (false, [Digits::new(true).into(), bytes(true).into()]),
        _ => return Err(format!("Covey does not know the tokenizer {}", setting("pre")).into()),
    };

    let vocabulary: Vocab = texts("tokens")?.map(str::to_owned).zip(0..).collect();
    let merges = texts("merges")?.filter_map(|merge| merge.split_once(' '));
    let merges = merges.map(|(left, right)| (left.to_owned(), right.to_owned())).collect();
    let mut tokenizer =
        Tokenizer::new(BPE::builder().vocab_and_merges(vocabulary, merges).build()?);
    tokenizer.with_normalizer(composes.then_some(NFC))?;
    tokenizer.with_pre_tokenizer(Some(Sequence::new(steps.into())));
    tokenizer.with_decoder(Some(bytes(false)));
    let whole = texts("tokens")?.zip(list("token_type")?).filter_map(|(token, kind)| {
        let kind = kind.as_u64().filter(|kind| [CONTROL, USER_DEFINED].contains(kind))?;
        Some(AddedToken::from(token, kind == CONTROL).normalized(false))
    });
    tokenizer.add_tokens(whole.collect::<Vec<_>>())?;
    Ok(tokenizer)
}
