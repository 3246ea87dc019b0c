//! Keeps a release's folder as it was frozen.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use sha2::{Digest, Sha256};

use crate::Result;

const LIST: &str = "SHA256SUMS";
/// Manifests follow the workspace's dependencies, and exceptions come after the release.
const EDITABLE: [&str; 3] = [LIST, "Cargo.toml", super::EXCEPTIONS];

/// Lists the folder's files, and returns the list's own checksum.
pub(super) fn freeze(folder: &Path) -> Result<String> {
    let list: String = lines(folder, folder)?.into_iter().map(|line| line + "\n").collect();
    fs::write(folder.join(LIST), list)?;
    of_file(&folder.join(LIST))
}

/// Fails if a file was changed, added or removed since [`freeze`] returned `checksum`.
pub(super) fn verify(folder: &Path, checksum: &str) -> Result {
    verify_file(&folder.join(LIST), checksum)?;
    let frozen = fs::read_to_string(folder.join(LIST))?.lines().map(String::from).collect();
    let found = lines(folder, folder)?;
    let changed: BTreeSet<&str> = found
        .symmetric_difference(&frozen)
        .filter_map(|line| Some(line.split_once("  ")?.1))
        .collect();
    if changed.is_empty() {
        return Ok(());
    }
    let names = Vec::from_iter(changed).join(", ");
    Err(format!("{} is frozen, but these differ: {names}; restore them", folder.display()).into())
}

pub(super) fn verify_file(file: &Path, checksum: &str) -> Result {
    if of_file(file)? == checksum {
        return Ok(());
    }
    Err(format!("{} is frozen, but has changed; restore it", file.display()).into())
}

fn of_file(file: &Path) -> Result<String> {
    let bytes = fs::read(file).map_err(|error| format!("{}: {error}", file.display()))?;
    Ok(Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect())
}

/// In the format of `sha256sum`, with paths from `root`.
fn lines(root: &Path, folder: &Path) -> Result<BTreeSet<String>> {
    let mut found: BTreeSet<String> = BTreeSet::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() {
            found.extend(lines(root, &path)?);
        } else if !EDITABLE.iter().any(|name| path.ends_with(name)) {
            found.insert(format!("{}  {}", of_file(&path)?, path.strip_prefix(root)?.display()));
        }
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_is_edited_added_or_removed_is_named_and_a_new_list_does_not_hide_it() {
        let folder = tempfile::tempdir().unwrap();
        let folder = folder.path();
        for name in ["edited", "removed", "same", "Cargo.toml"] {
            fs::write(folder.join(name), "released").unwrap();
        }
        let checksum = freeze(folder).unwrap();
        fs::write(folder.join("Cargo.toml"), "later").unwrap();
        verify(folder, &checksum).unwrap();

        fs::write(folder.join("edited"), "later").unwrap();
        fs::write(folder.join("added"), "later").unwrap();
        fs::remove_file(folder.join("removed")).unwrap();
        let error = verify(folder, &checksum).unwrap_err().to_string();
        assert!(error.contains(": added, edited, removed;"), "{error}");

        freeze(folder).unwrap();
        assert!(verify(folder, &checksum).unwrap_err().to_string().contains(LIST));
    }
}
