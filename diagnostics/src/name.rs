//! The default name of this computer.

use sysinfo::System;

const MAX_CHARS: usize = 32;

/// A name that is easy to type after `--on`: "Annas-Mac-Studio.local" gives "annas-mac-studio".
pub fn host_name() -> String {
    friendly(&System::host_name().unwrap_or_default())
}

fn friendly(host: &str) -> String {
    let label = host.split('.').next().unwrap_or_default().to_lowercase().replace(['\'', '’'], "");
    let words = label.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    let name: String = words.collect::<Vec<_>>().join("-").chars().take(MAX_CHARS).collect();
    match name.trim_end_matches('-') {
        "" | "localhost" => "computer".into(),
        name => name.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn host_names_become_short_and_typeable() {
        for (host, name) in [
            ("Annas-Mac-Studio.local", "annas-mac-studio"),
            ("Zoë’s  PC", "zoës-pc"),
            ("the-very-long-name-of-a-machine-in-the-attic", "the-very-long-name-of-a-machine"),
            ("localhost.localdomain", "computer"),
            ("", "computer"),
        ] {
            assert_eq!(friendly(host), name);
        }
    }
}
