//! Language models of the Llama and Qwen families, from GGUF or as transformers saves them.

mod config;
mod decoder;
#[cfg(test)]
mod tests;
mod tokenizer;

pub use decoder::Decoder;
pub use tokenizer::from_gguf as tokenizer_from_gguf;
