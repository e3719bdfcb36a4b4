//! Reads GGUF files, versions 2 and 3. Tensors stay in the mapped file, and may have any rank.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::Path;

use memmap2::Mmap;
use serde_json::{Map, Value};

/// A file whose every tensor is known to lie inside it.
pub struct Gguf {
    pub metadata: Map<String, Value>,
    tensors: BTreeMap<String, Entry>,
    data_start: usize,
    map: Mmap,
}

pub struct Tensor<'a> {
    /// Outermost first, as in PyTorch.
    pub shape: &'a [usize],
    pub format: Format,
    /// They start at a multiple of 8 in memory.
    pub bytes: &'a [u8],
}

/// How a tensor's values are stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    F32,
    F16,
    Bf16,
    Q4_0,
    Q8_0,
    Q4K,
    Q6K,
}

#[derive(Debug, thiserror::Error)]
pub enum GgufError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it is not a GGUF file of version 2 or 3")]
    NotGguf,
    #[error("it is damaged or cut short")]
    Damaged,
    #[error(
        "its tensor {tensor} has GGUF type {code}, and Covey reads only F32, F16, BF16, Q4_0, \
         Q8_0, Q4_K and Q6_K"
    )]
    Format { tensor: String, code: u32 },
}

type Result<T> = std::result::Result<T, GgufError>;

struct Entry {
    shape: Vec<usize>,
    format: Format,
    /// Counted from the start of the data.
    bytes: Range<usize>,
}

/// Each format's code in the file, and the values and bytes in one of its blocks.
const FORMATS: [(u32, Format, usize, usize); 7] = [
    (0, Format::F32, 1, 4),
    (1, Format::F16, 1, 2),
    (2, Format::Q4_0, 32, 18),
    (8, Format::Q8_0, 32, 34),
    (12, Format::Q4K, 256, 144),
    (14, Format::Q6K, 256, 210),
    (30, Format::Bf16, 1, 2),
];
const DEFAULT_ALIGNMENT: u64 = 32;
const LEAST_ALIGNMENT: usize = 8;
/// Far more than any vocabulary. It keeps a damaged count from using up the memory.
const MAX_COUNT: usize = 1 << 22;

impl Gguf {
    pub fn open(path: &Path) -> Result<Self> {
        // SAFETY: the map is unsound only if the file changes while it is open, and Covey never
        // writes to an installed model's files.
        let map = unsafe { Mmap::map(&File::open(path)?) }?;
        let mut header = Header(&map);
        if !matches!(header.bytes::<8>(), Ok([b'G', b'G', b'U', b'F', 2 | 3, 0, 0, 0])) {
            return Err(GgufError::NotGguf);
        }
        let (tensor_count, setting_count) = (header.count()?, header.count()?);
        let metadata: Map<_, _> =
            (0..setting_count).map(|_| header.setting()).collect::<Result<_>>()?;
        let tensors: BTreeMap<_, _> =
            (0..tensor_count).map(|_| header.tensor()).collect::<Result<_>>()?;

        let alignment = metadata.get("general.alignment").and_then(Value::as_u64);
        let alignment = alignment.unwrap_or(DEFAULT_ALIGNMENT) as usize;
        let data_start = (map.len() - header.0.len()).checked_next_multiple_of(alignment);
        let data_start = data_start.ok_or(GgufError::Damaged)?;
        let fits = |entry: &Entry| {
            entry.bytes.start.is_multiple_of(LEAST_ALIGNMENT)
                && map.len().checked_sub(data_start).is_some_and(|len| entry.bytes.end <= len)
        };
        if !alignment.is_multiple_of(LEAST_ALIGNMENT) || !tensors.values().all(fits) {
            return Err(GgufError::Damaged);
        }
        Ok(Self { metadata, tensors, data_start, map })
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.tensors.keys().map(String::as_str)
    }

    pub fn tensor(&self, name: &str) -> Option<Tensor<'_>> {
        let Entry { shape, format, bytes } = self.tensors.get(name)?;
        Some(Tensor { shape, format: *format, bytes: &self.map[self.data_start..][bytes.clone()] })
    }
}

/// What is still to be read.
struct Header<'a>(&'a [u8]);

impl Header<'_> {
    fn setting(&mut self) -> Result<(String, Value)> {
        const LIST: u32 = 9;
        let (key, kind) = (self.text()?, self.u32()?);
        if kind != LIST {
            return Ok((key, self.value(kind)?));
        }
        let kind = self.u32()?;
        Ok((key, (0..self.count()?).map(|_| self.value(kind)).collect::<Result<_>>()?))
    }

    fn value(&mut self, kind: u32) -> Result<Value> {
        Ok(match kind {
            0 => u8::from_le_bytes(self.bytes()?).into(),
            1 => i8::from_le_bytes(self.bytes()?).into(),
            2 => u16::from_le_bytes(self.bytes()?).into(),
            3 => i16::from_le_bytes(self.bytes()?).into(),
            4 => self.u32()?.into(),
            5 => i32::from_le_bytes(self.bytes()?).into(),
            6 => f32::from_le_bytes(self.bytes()?).into(),
            7 => (self.bytes::<1>()? != [0]).into(),
            8 => self.text()?.into(),
            10 => u64::from_le_bytes(self.bytes()?).into(),
            11 => i64::from_le_bytes(self.bytes()?).into(),
            12 => f64::from_le_bytes(self.bytes()?).into(),
            _ => return Err(GgufError::Damaged),
        })
    }

    fn tensor(&mut self) -> Result<(String, Entry)> {
        let name = self.text()?;
        let mut shape = (0..self.u32()?).map(|_| self.size()).collect::<Result<Vec<_>>>()?;
        shape.reverse();
        let (code, start) = (self.u32()?, self.size()?);
        let Some(&(_, format, block_values, block_bytes)) = FORMATS.iter().find(|f| f.0 == code)
        else {
            return Err(GgufError::Format { tensor: name, code });
        };
        let end = shape
            .iter()
            .try_fold(1, |values: usize, &side| values.checked_mul(side))
            .filter(|_| shape.last().unwrap_or(&1).is_multiple_of(block_values))
            .and_then(|values| {
                (values / block_values).checked_mul(block_bytes)?.checked_add(start)
            });
        Ok((name, Entry { shape, format, bytes: start..end.ok_or(GgufError::Damaged)? }))
    }

    fn text(&mut self) -> Result<String> {
        let len = self.size()?;
        let text = self.0.split_off(..len).ok_or(GgufError::Damaged)?;
        Ok(String::from_utf8_lossy(text).into_owned())
    }

    fn count(&mut self) -> Result<usize> {
        Some(self.size()?).filter(|&count| count <= MAX_COUNT).ok_or(GgufError::Damaged)
    }

    fn size(&mut self) -> Result<usize> {
        u64::from_le_bytes(self.bytes()?).try_into().map_err(|_| GgufError::Damaged)
    }

    fn u32(&mut self) -> Result<u32> {
        self.bytes().map(u32::from_le_bytes)
    }

    fn bytes<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (bytes, rest) = self.0.split_first_chunk().ok_or(GgufError::Damaged)?;
        self.0 = rest;
        Ok(*bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One list of two numbers, and one tensor of five dimensions with two blocks of Q4_0.
    fn file(format: u32) -> Vec<u8> {
        let long = |numbers: &[u64]| numbers.iter().flat_map(|n| n.to_le_bytes()).collect();
        let short = |numbers: &[u32]| numbers.iter().flat_map(|n| n.to_le_bytes()).collect();
        let parts: [Vec<u8>; _] = [
            b"GGUF\x03\0\0\0".into(),
            long(&[1, 1, 3]),
            b"key".into(),
            short(&[9, 4, 2, 0, 7, 8]),
            long(&[1]),
            b"w".into(),
            short(&[5]),
            long(&[32, 1, 1, 1, 2]),
            short(&[format, 0, 0]),
        ];
        let mut file = parts.concat();
        file.resize(file.len().next_multiple_of(32), 0);
        file.extend(1..=36);
        file
    }

    fn open(bytes: &[u8]) -> Result<Gguf> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        Gguf::open(file.path())
    }

    #[test]
    fn metadata_and_tensors_of_any_rank_are_read() {
        let gguf = open(&file(2)).unwrap();
        assert_eq!(gguf.metadata["key"], serde_json::json!([7, 8]));
        let tensor = gguf.tensor("w").unwrap();
        assert_eq!((tensor.shape, tensor.format), (&[2, 1, 1, 1, 32][..], Format::Q4_0));
        assert_eq!(tensor.bytes, Vec::from_iter(1..=36));
    }

    #[test]
    fn an_unknown_format_is_named() {
        assert!(open(&file(23)).err().unwrap().to_string().contains("tensor w has GGUF type 23"));
    }

    #[test]
    fn a_file_cut_anywhere_is_refused_and_a_spoiled_one_never_panics() {
        let whole = file(2);
        for place in 0..whole.len() {
            assert!(open(&whole[..place]).is_err(), "cut at {place}");
            let mut spoiled = whole.clone();
            spoiled[place] = 0xff;
            if let Ok(gguf) = open(&spoiled) {
                assert!(gguf.names().all(|name| gguf.tensor(name).is_some()));
            }
        }
    }
}
