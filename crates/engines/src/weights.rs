//! Reads a model's files: JSON configuration, and weights in memory-mapped safetensors or GGUF.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use candle_core::quantized::GgmlDType;
use candle_core::safetensors::MmapedSafetensors;
use candle_core::{CpuStorage, DType, Device, Shape, Tensor, bail};
use candle_nn::var_builder::SimpleBackend;
use candle_nn::{Init, VarBuilder};
use covey_gguf::{Format, Gguf};
use covey_kernels::{Linear, Precision};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::{Error, Result};

/// Mapped tensors. Each is converted to `dtype` on `device` when a layer asks for it.
pub struct Weights {
    pub path: PathBuf,
    dtype: DType,
    device: Device,
    file: File,
    unused: Mutex<BTreeSet<String>>,
}

/// A rectangle of one stored matrix.
pub struct Matrix<'a> {
    weights: &'a Weights,
    stored: Stored<'a>,
    rows: Range<usize>,
    columns: Range<usize>,
}

pub fn open(path: &Path, dtype: DType, device: &Device) -> Result<VarBuilder<'static>> {
    Ok(Weights::open(path, dtype, device)?.into_vars())
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let bytes = std::fs::read(path).map_err(|error| unreadable(path, error))?;
    serde_json::from_slice(&bytes).map_err(|error| unreadable(path, error))
}

pub fn unreadable(path: &Path, cause: impl Display) -> Error {
    Error::Model(format!("{} cannot be read: {cause}. {REMEDY}", path.display()))
}

const REMEDY: &str = "Remove the model and install it again.";

enum File {
    Safetensors(MmapedSafetensors),
    Gguf(Gguf),
}

struct Stored<'a> {
    shape: Vec<usize>,
    encoding: Encoding,
    bytes: &'a [u8],
}

enum Encoding {
    Plain(DType),
    Blocks(GgmlDType),
}

impl Weights {
    /// Opens a `.gguf` or `.safetensors` file, or the `.json` index of several safetensors files.
    pub fn open(path: &Path, dtype: DType, device: &Device) -> Result<Self> {
        let file = match path.extension().and_then(|extension| extension.to_str()) {
            Some("gguf") => File::Gguf(Gguf::open(path).map_err(|error| unreadable(path, error))?),
            extension => {
                let paths =
                    if extension == Some("json") { shards(path)? } else { vec![path.into()] };
                // SAFETY: the map is unsound only if a file changes while it is open, and Covey
                // never writes to an installed model's files.
                let files = unsafe { MmapedSafetensors::multi(&paths) };
                File::Safetensors(files.map_err(|error| unreadable(path, error))?)
            }
        };
        let unused = Mutex::new(match &file {
            File::Safetensors(file) => file.tensors().into_iter().map(|(name, _)| name).collect(),
            File::Gguf(file) => file.names().map(str::to_owned).collect(),
        });
        Ok(Self { path: path.to_owned(), dtype, device: device.clone(), file, unused })
    }

    pub fn into_vars(self) -> VarBuilder<'static> {
        let (dtype, device) = (self.dtype, self.device.clone());
        VarBuilder::from_backend(Box::new(self), dtype, device)
    }

    /// Only a GGUF file has any.
    pub fn metadata(&self) -> Option<&Map<String, Value>> {
        match &self.file {
            File::Safetensors(_) => None,
            File::Gguf(file) => Some(&file.metadata),
        }
    }

    pub fn has(&self, name: &str) -> bool {
        match &self.file {
            File::Safetensors(file) => file.get(name).is_ok(),
            File::Gguf(file) => file.tensor(name).is_some(),
        }
    }

    /// The rows and columns of a matrix. A vector is one column.
    pub fn size(&self, name: &str) -> Result<(usize, usize)> {
        let shape = self.stored(name)?.shape;
        Ok((shape.first().copied().unwrap_or(1), shape.iter().skip(1).product()))
    }

    pub fn vector(&self, name: &str, len: usize) -> Result<Tensor> {
        Ok(self.get(len.into(), name, Init::Const(0.0), self.dtype, &self.device)?)
    }

    pub fn matrix(&self, name: &str, rows: usize, columns: usize) -> Result<Matrix<'_>> {
        let stored = self.stored(name)?;
        self.check_shape(name, &stored.shape, &[rows, columns])?;
        Ok(Matrix { weights: self, stored, rows: 0..rows, columns: 0..columns })
    }

    fn stored(&self, name: &str) -> candle_core::Result<Stored<'_>> {
        let stored = match &self.file {
            File::Safetensors(file) => match file.get(name) {
                Ok(view) => {
                    let encoding = Encoding::Plain(view.dtype().try_into()?);
                    Some(Stored { shape: view.shape().into(), encoding, bytes: view.data() })
                }
                Err(_) => None,
            },
            File::Gguf(file) => file.tensor(name).map(|tensor| Stored {
                shape: tensor.shape.into(),
                encoding: tensor.format.into(),
                bytes: tensor.bytes,
            }),
        };
        let Some(stored) = stored.filter(|stored| !stored.bytes.is_empty()) else {
            bail!("the tensor {name} is missing from {}. {REMEDY}", self.path.display());
        };
        if let Ok(mut unused) = self.unused.lock() {
            unused.remove(name);
        }
        Ok(stored)
    }

    /// A linear layer may have been saved as a 1×1 convolution.
    fn check_shape(&self, name: &str, found: &[usize], shape: &[usize]) -> candle_core::Result<()> {
        if !matches!(found.strip_prefix(shape), Some([] | [1, 1])) {
            let path = self.path.display();
            bail!("the tensor {name} in {path} has shape {found:?}, not {shape:?}. {REMEDY}");
        }
        Ok(())
    }
}

impl Matrix<'_> {
    pub fn rows(self, first: usize, count: usize) -> Self {
        Self { rows: first..first + count, ..self }
    }

    pub fn columns(self, first: usize, count: usize) -> Self {
        Self { columns: first..first + count, ..self }
    }

    /// Packs it straight from the file, a few rows at a time.
    pub fn linear(&self, bias: Option<&Tensor>, precision: Precision) -> Result<Linear> {
        Ok(Linear::from_bands(self.rows.len(), |band| self.read(band), bias, precision)?)
    }

    /// Reads only the rows with these numbers, which is all that an embedding needs.
    pub fn look_up(&self, ids: &[u32]) -> Result<Tensor> {
        let row = |&id: &u32| self.read(id as usize..id as usize + 1);
        Ok(Tensor::cat(&ids.iter().map(row).collect::<Result<Vec<_>, _>>()?, 0)?)
    }

    fn read(&self, band: Range<usize>) -> candle_core::Result<Tensor> {
        let Stored { shape, encoding, bytes } = &self.stored;
        let (first, row_bytes) = (self.rows.start + band.start, bytes.len() / shape[0]);
        let Some(bytes) = bytes.get(first * row_bytes..(first + band.len()) * row_bytes) else {
            bail!("a tensor in {} has no row {first}. {REMEDY}", self.weights.path.display());
        };
        encoding
            .decode(bytes, &[band.len(), shape[1]])?
            .narrow(1, self.columns.start, self.columns.len())?
            .to_dtype(self.weights.dtype)?
            .to_device(&self.weights.device)
    }
}

impl Encoding {
    fn decode(&self, bytes: &[u8], shape: &[usize]) -> candle_core::Result<Tensor> {
        match self {
            Self::Plain(dtype) => Tensor::from_raw_buffer(bytes, *dtype, shape, &Device::Cpu),
            Self::Blocks(format) => {
                match format.from_data(Cow::Borrowed(bytes)).dequantize(shape.iter().product())? {
                    CpuStorage::F32(values) => Tensor::from_vec(values, shape, &Device::Cpu),
                    _ => bail!("{format:?} did not decode to f32"),
                }
            }
        }
    }
}

impl From<Format> for Encoding {
    fn from(format: Format) -> Self {
        match format {
            Format::F32 => Self::Plain(DType::F32),
            Format::F16 => Self::Plain(DType::F16),
            Format::Bf16 => Self::Plain(DType::BF16),
            Format::Q4_0 => Self::Blocks(GgmlDType::Q4_0),
            Format::Q8_0 => Self::Blocks(GgmlDType::Q8_0),
            Format::Q4K => Self::Blocks(GgmlDType::Q4K),
            Format::Q6K => Self::Blocks(GgmlDType::Q6K),
        }
    }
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
        self.check_shape(name, tensor.dims(), shape.dims())?;
        tensor.reshape(shape)
    }

    fn get_unchecked(
        &self,
        name: &str,
        dtype: DType,
        device: &Device,
    ) -> candle_core::Result<Tensor> {
        let Stored { shape, encoding, bytes } = self.stored(name)?;
        // Converted first, so that the GPU never holds a wider copy.
        encoding.decode(bytes, &shape)?.to_dtype(dtype)?.to_device(device)
    }

    fn contains_tensor(&self, name: &str) -> bool {
        self.has(name)
    }
}

fn shards(index: &Path) -> Result<Vec<PathBuf>> {
    #[derive(Deserialize)]
    struct Index {
        weight_map: BTreeMap<String, String>,
    }

    let files: BTreeSet<_> = read_json::<Index>(index)?.weight_map.into_values().collect();
    Ok(files.iter().map(|file| index.with_file_name(file)).collect())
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
