//! A model folder in the diffusers layout: one subfolder for each network.

use std::path::Path;

use candle_core::{DType, Device};
use candle_nn::VarBuilder;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::weights::{Weights, read_json, unreadable};
use crate::{Error, Result};

pub struct Folder<'a> {
    pub path: &'a Path,
    pub device: &'a Device,
    pub dtype: DType,
}

impl Folder<'_> {
    /// Reads a config. `only` maps each option that Covey does not implement to the values that
    /// leave it off, because ignoring one would make wrong pictures without a word.
    pub fn config<T: DeserializeOwned>(&self, file: &str, only: &Value) -> Result<T> {
        let path = self.path.join(file);
        let config: Value = read_json(&path)?;
        for (key, found) in config.as_object().into_iter().flatten() {
            if only[key].as_array().is_some_and(|allowed| !allowed.contains(found)) {
                return Err(self.unsupported(&format!("{file} sets {key} to {found}")));
            }
        }
        serde_json::from_value(config).map_err(|error| unreadable(&path, error))
    }

    pub fn weights(&self, stem: &str) -> Result<VarBuilder<'static>> {
        self.open(stem).map(Weights::into_vars)
    }

    /// Opens `stem.fp16.safetensors`, which is quicker to read, or else the plain file or its shards.
    pub fn open(&self, stem: &str) -> Result<Weights> {
        let endings = ["fp16.safetensors", "safetensors", "safetensors.index.json"];
        let paths = endings.map(|ending| self.path.join(format!("{stem}.{ending}")));
        let Some(path) = paths.iter().find(|path| path.is_file()) else {
            return Err(Error::Model(format!(
                "{} has no {stem}.safetensors. Covey does not read .bin or .ckpt weights, which \
                 can run code; download the model's .safetensors files.",
                self.path.display()
            )));
        };
        Weights::open(path, self.dtype, self.device)
    }

    pub fn unsupported(&self, reason: &str) -> Error {
        Error::Model(format!(
            "The model in {} is of a kind that Covey cannot run: {reason}. Choose FLUX.2 klein, \
             SD-Turbo, SD 1.5 or a model tuned from them; SDXL and inpainting models do not work.",
            self.path.display()
        ))
    }
}
