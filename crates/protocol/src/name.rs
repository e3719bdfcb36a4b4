//! Text from other computers that ends up on terminals and in paths, checked as it is parsed.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// What people call a computer.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct ComputerName(String);

/// The name of a job's input or output, which cannot lead out of the job's folder.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct FileName(String);

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum InvalidName {
    #[error("a computer's name is 1 to 64 characters on one line")]
    Computer,
    #[error("a job's file is named with letters, digits and an extension")]
    File,
}

const MAX_CHARS: usize = 64;

impl TryFrom<String> for ComputerName {
    type Error = InvalidName;

    fn try_from(text: String) -> Result<Self, InvalidName> {
        let name = text.trim();
        let fits = (1..=MAX_CHARS).contains(&name.chars().count());
        let valid = fits && !name.contains(char::is_control);
        valid.then(|| Self(name.to_owned())).ok_or(InvalidName::Computer)
    }
}

impl TryFrom<String> for FileName {
    type Error = InvalidName;

    fn try_from(name: String) -> Result<Self, InvalidName> {
        let word = |part: &str| !part.is_empty() && part.bytes().all(|b| b.is_ascii_alphanumeric());
        let valid = name.len() <= MAX_CHARS && name.split('.').all(word);
        valid.then_some(Self(name)).ok_or(InvalidName::File)
    }
}

impl FileName {
    /// A job's one input, whatever the user's file was called.
    pub fn input() -> Self {
        Self("input".to_owned())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for ComputerName {
    type Err = InvalidName;

    fn from_str(text: &str) -> Result<Self, InvalidName> {
        text.to_owned().try_into()
    }
}

impl fmt::Display for ComputerName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn file_names_stay_in_their_folder() {
        assert!(FileName::try_from("1.png".to_owned()).is_ok());
        for name in ["", ".", "..", "../a", "a/b", "a\\b", "/a", "c:a", ".a"] {
            assert_eq!(FileName::try_from(name.to_owned()), Err(InvalidName::File), "{name}");
        }
    }

    #[test]
    fn computer_names_cannot_drive_a_terminal() {
        assert_eq!(" Büro Mac ".parse::<ComputerName>().unwrap().to_string(), "Büro Mac");
        for name in ["", "  ", "a\nb", "\x1b[2J", &"x".repeat(65)] {
            assert_eq!(name.parse::<ComputerName>(), Err(InvalidName::Computer));
        }
    }
}
