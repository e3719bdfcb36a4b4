//! Sizes and times as messages show them.

use std::fmt;

/// Displays as "290 MB" or "5.2 GB", in the decimal units that model hubs use.
#[derive(Debug, Clone, Copy)]
pub struct Bytes(pub u64);

/// Displays as "0.4 s", "12 s" or "3 min 42 s".
#[derive(Debug, Clone, Copy)]
pub struct Seconds(pub f64);

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bytes = self.0 as f64;
        match self.0 {
            0..1_000 => write!(f, "{bytes} bytes"),
            1_000..999_500 => write!(f, "{:.0} kB", bytes / 1e3),
            999_500..999_500_000 => write!(f, "{:.0} MB", bytes / 1e6),
            _ => write!(f, "{:.1} GB", bytes / 1e9),
        }
    }
}

impl fmt::Display for Seconds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.round() as u64 {
            0..10 => write!(f, "{:.1} s", self.0),
            whole @ 10..60 => write!(f, "{whole} s"),
            whole @ 60..3600 => write!(f, "{} min {} s", whole / 60, whole % 60),
            whole => write!(f, "{} h {} min", whole / 3600, whole % 3600 / 60),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_carries_into_the_next_unit() {
        assert_eq!(Bytes(290_400_000).to_string(), "290 MB");
        assert_eq!(Bytes(999_999_999).to_string(), "1.0 GB");
        assert_eq!(Seconds(0.42).to_string(), "0.4 s");
        assert_eq!(Seconds(59.7).to_string(), "1 min 0 s");
        assert_eq!(Seconds(7_380.0).to_string(), "2 h 3 min");
    }
}
