//! The eight digits that a person carries from one computer to another.

use std::fmt;
use std::str::FromStr;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Code(u32);

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("A pairing code is 8 digits, like 1234-5678. Run `covey pair` on the other computer.")]
pub struct InvalidCode;

impl Code {
    pub fn generate() -> Self {
        Self(rand::random_range(0..100_000_000))
    }
}

impl FromStr for Code {
    type Err = InvalidCode;

    fn from_str(text: &str) -> Result<Self, InvalidCode> {
        // Chat apps and word processors turn a hyphen into one of the longer dashes.
        let is_separator = |c: char| c.is_whitespace() || matches!(c, '-' | '‐'..='―' | '−');
        let digits = text.replace(is_separator, "");
        if digits.len() != 8 || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
            return Err(InvalidCode);
        }
        digits.parse().map(Self).map_err(|_| InvalidCode)
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:04}-{:04}", self.0 / 10_000, self.0 % 10_000)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spaces_and_dashes_do_not_matter() {
        for text in ["0012-0034", "00120034", " 0012 0034\n", "00-12-00-34", "0012–0034"] {
            assert_eq!(text.parse::<Code>().unwrap().to_string(), "0012-0034");
        }
    }

    #[test]
    fn anything_but_eight_digits_is_refused() {
        for text in ["", "1234-567", "1234-56789", "+1234567", "abcd-efgh"] {
            assert_eq!(text.parse::<Code>(), Err(InvalidCode));
        }
    }
}
