//! Hashes of files.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;

use ring::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY, SHA256};

/// What a hub publishes for a file, in hexadecimal.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Checksum {
    Sha256(String),
    /// Git's id for the contents, which is all that Hugging Face has for small files.
    GitBlob(String),
}

impl Checksum {
    pub fn from_etag(etag: &str) -> Option<Self> {
        let bytes = hex::decode(etag.trim_start_matches("W/").trim_matches('"')).ok()?;
        match bytes.len() {
            32 => Some(Self::Sha256(hex::encode(bytes))),
            20 => Some(Self::GitBlob(hex::encode(bytes))),
            _ => None,
        }
    }

    /// The file's SHA-256 if it matches this checksum.
    pub fn verify(&self, path: &Path) -> io::Result<Option<String>> {
        let sha256 = sha256(path)?;
        let matches = match self {
            Self::Sha256(expected) => *expected == sha256,
            Self::GitBlob(expected) => *expected == git_blob_id(path)?,
        };
        Ok(matches.then_some(sha256))
    }
}

pub(crate) fn sha256(path: &Path) -> io::Result<String> {
    hash(Context::new(&SHA256), path)
}

pub(crate) fn git_blob_id(path: &Path) -> io::Result<String> {
    let mut context = Context::new(&SHA1_FOR_LEGACY_USE_ONLY);
    context.update(format!("blob {}\0", path.metadata()?.len()).as_bytes());
    hash(context, path)
}

fn hash(mut context: Context, path: &Path) -> io::Result<String> {
    let mut file = BufReader::with_capacity(1 << 20, File::open(path)?);
    while let block @ [_, ..] = file.fill_buf()? {
        context.update(block);
        let length = block.len();
        file.consume(length);
    }
    Ok(hex::encode(context.finish()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_kinds_of_etag_agree_with_git_and_sha256sum() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "hello\n").unwrap();
        let sha256 = "5891b5b522d5df086d0ff0b110fbd9d21bb4fc7163af34d08286a2e846f6be03";
        for etag in ["W/\"ce013625030ba8dba906f756967f9e9ca394464a\"", sha256] {
            let verified = Checksum::from_etag(etag).unwrap().verify(file.path()).unwrap();
            assert_eq!(verified.as_deref(), Some(sha256));
        }
        assert_eq!(Checksum::from_etag("\"5f3a-1b2\""), None);
    }
}
