//! Free disk space.

use std::path::Path;

/// The bytes that this user may still write under `path`, which need not exist yet.
pub fn free_disk(path: &Path) -> Option<u64> {
    let path = std::path::absolute(path).ok()?;
    fs4::available_space(path.ancestors().find(|folder| folder.exists())?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_that_is_still_to_be_made_has_the_space_of_its_disk() {
        let folder = tempfile::tempdir().unwrap();
        let free = free_disk(&folder.path().join("not/yet")).unwrap();
        assert!((1..=fs4::total_space(folder.path()).unwrap()).contains(&free));
    }
}
