//! Reads a model's files: JSON configuration and memory-mapped safetensors.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use candle_core::safetensors::MmapedSafetensors;
use candle_core::{DType, Device, Shape, Tensor, bail};
use candle_nn::var_builder::SimpleBackend;
use candle_nn::{Init, VarBuilder};
use serde::de::DeserializeOwned;

use crate::{Error, Result};

/// Maps a safetensors file. Each tensor is converted to `dtype` when a layer asks for it.
pub fn open(path: &Path, dtype: DType, device: &Device) -> Result<VarBuilder<'static>> {
    // SAFETY: the map is unsound only if the file changes while it is open. Covey never writes to
    // an installed model's files, and the map is dropped once the layers hold their own copies.
    let file = unsafe { MmapedSafetensors::new(path) }.map_err(|error| unreadable(path, error))?;
    let unused = Mutex::new(file.tensors().into_iter().map(|(name, _)| name).collect());
    let weights = Weights { path: path.to_owned(), file, unused };
    Ok(VarBuilder::from_backend(Box::new(weights), dtype, device.clone()))
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let bytes = std::fs::read(path).map_err(|error| unreadable(path, error))?;
    serde_json::from_slice(&bytes).map_err(|error| unreadable(path, error))
}

pub fn unreadable(path: &Path, cause: impl Display) -> Error {
    Error::Model(format!("{} cannot be read: {cause}. {REMEDY}", path.display()))
}

const REMEDY: &str = "Remove the model and install it again.";

struct Weights {
    path: PathBuf,
    file: MmapedSafetensors,
    unused: Mutex<BTreeSet<String>>,
}

impl SimpleBackend for Weights {
    fn get(
        &self,
        shape: Shape,
        name: &str,
        _: Init,
        dtype: DType,
        device: &Device,
    ) -> candle_core::Result<Tensor> {
        let tensor = self.get_unchecked(name, dtype, device)?;
        if tensor.shape() != &shape {
            let (path, found) = (self.path.display(), tensor.shape());
            bail!("the tensor {name} in {path} has shape {found:?}, not {shape:?}. {REMEDY}");
        }
        Ok(tensor)
    }

    fn get_unchecked(
        &self,
        name: &str,
        dtype: DType,
        device: &Device,
    ) -> candle_core::Result<Tensor> {
        if !self.contains_tensor(name) {
            bail!("the tensor {name} is missing from {}. {REMEDY}", self.path.display());
        }
        if let Ok(mut unused) = self.unused.lock() {
            unused.remove(name);
        }
        // Converted first, so that the GPU never holds a wider copy.
        self.file.load(name, &Device::Cpu)?.to_dtype(dtype)?.to_device(device)
    }

    fn contains_tensor(&self, name: &str) -> bool {
        self.file.get(name).is_ok()
    }
}

impl Drop for Weights {
    fn drop(&mut self) {
        if let Ok(unused) = self.unused.get_mut()
            && !unused.is_empty()
        {
            tracing::debug!(file = %self.path.display(), ?unused, "some tensors were not used");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn saved_as(dtype: DType) -> (tempfile::TempDir, PathBuf) {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("model.safetensors");
        let tensor = Tensor::new(&[[1.5f32, -2.0]], &Device::Cpu).unwrap();
        tensor.to_dtype(dtype).unwrap().save_safetensors("layer.weight", &path).unwrap();
        (folder, path)
    }

    #[test]
    fn every_float_type_loads() {
        for dtype in [DType::F32, DType::F16, DType::BF16] {
            let (_folder, path) = saved_as(dtype);
            let weights = open(&path, DType::F32, &Device::Cpu).unwrap();
            let tensor = weights.get((1, 2), "layer.weight").unwrap();
            assert_eq!(tensor.to_vec2::<f32>().unwrap(), [[1.5, -2.0]]);
        }
    }

    #[test]
    fn a_missing_or_misshapen_tensor_is_named() {
        let (_folder, path) = saved_as(DType::F32);
        let layer = open(&path, DType::F32, &Device::Cpu).unwrap().pp("layer");
        let missing = layer.get(2, "bias").unwrap_err().to_string();
        assert!(missing.contains("layer.bias is missing"), "{missing}");
        let misshapen = layer.get((2, 1), "weight").unwrap_err().to_string();
        assert!(misshapen.contains("layer.weight"), "{misshapen}");
        assert!(misshapen.contains("[1, 2], not [2, 1]"), "{misshapen}");
    }

    #[test]
    fn a_truncated_file_is_refused() {
        let (_folder, path) = saved_as(DType::F32);
        let bytes = std::fs::read(&path).unwrap();
        std::fs::write(&path, &bytes[..bytes.len() - 1]).unwrap();
        let error = open(&path, DType::F32, &Device::Cpu).err().unwrap().to_string();
        assert!(error.contains("model.safetensors cannot be read"), "{error}");
    }
}
