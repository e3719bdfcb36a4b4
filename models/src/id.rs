//! Model ids, which are typed on command lines and used as file names on every system.

use crate::ModelError;

const MAX_LENGTH: usize = 64;

pub(crate) fn validate(id: &str) -> Result<(), ModelError> {
    let starts_well = id.starts_with(|c: char| c.is_ascii_alphanumeric());
    if starts_well && id.len() <= MAX_LENGTH && id.chars().all(is_allowed) {
        Ok(())
    } else {
        Err(ModelError::InvalidId { id: id.into() })
    }
}

/// The id nearest to a folder's name: "My Whisper (v2)" gives "my-whisper-v2".
pub(crate) fn from_name(name: &str) -> Result<String, ModelError> {
    let lowercase = name.to_lowercase();
    let words = lowercase.split(|c| c == '-' || !is_allowed(c)).filter(|word| !word.is_empty());
    let mut id = words.collect::<Vec<_>>().join("-").trim_matches(['.', '_', '-']).to_owned();
    id.truncate(MAX_LENGTH);
    validate(&id).map(|()| id).map_err(|_| ModelError::InvalidId { id: name.into() })
}

fn is_allowed(c: char) -> bool {
    matches!(c, 'a'..='z' | '0'..='9' | '.' | '-' | '_')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_cannot_be_paths_or_options() {
        for id in ["", "..", "../x", "a/b", "a\\b", "-x", "Upper", "two words", &"x".repeat(65)] {
            assert!(validate(id).is_err(), "{id}");
        }
        assert!(validate("sd-1.5").is_ok());
    }

    #[test]
    fn folder_names_become_ids() {
        assert_eq!(from_name("My Whisper (v2)").unwrap(), "my-whisper-v2");
        assert_eq!(from_name(".hidden - copy").unwrap(), "hidden-copy");
        assert!(from_name("模型").is_err());
    }
}
