//! From the paths that a user gave to the bytes of each file.

use std::fs::{self, DirEntry, File};
use std::io;
use std::path::{Path, PathBuf};

use steadyloop_kube::documents::read_bounded;

use super::Reader;

const EXTENSIONS: [&str; 3] = ["json", "yaml", "yml"];

/// What messages call `path`.
pub(super) fn name(path: &Path) -> String {
    if path == "-" { "standard input".to_owned() } else { path.display().to_string() }
}

pub(super) fn read(path: &Path, recursive: bool, reader: &mut Reader) {
    if path == "-" || !path.is_dir() {
        return read_file(path, reader);
    }
    match files_in(path, recursive) {
        Ok(files) if files.is_empty() => reader
            .problems
            .push(format!("{}: the folder holds no .yaml, .yml or .json file", name(path))),
        Ok(files) => files.iter().for_each(|file| read_file(file, reader)),
        Err(error) => reader.problems.push(format!("{}: {error}", name(path))),
    }
}

fn read_file(path: &Path, reader: &mut Reader) {
    let name = name(path);
    let bytes = if path == "-" {
        read_bounded(io::stdin().lock())
    } else {
        File::open(path).and_then(read_bounded)
    };
    match bytes {
        Ok(bytes) => reader.text(&name, &bytes),
        Err(_) if name.contains("://") => {
            reader.problems.push(format!("{name}: URLs are not fetched; download the file first"));
        }
        Err(error) => reader.problems.push(format!("{name}: {error}")),
    }
}

/// In order of name. Links to folders are not followed, so the walk always ends.
fn files_in(folder: &Path, recursive: bool) -> io::Result<Vec<PathBuf>> {
    let mut entries = fs::read_dir(folder)?.collect::<io::Result<Vec<_>>>()?;
    entries.sort_by_key(DirEntry::file_name);
    let mut files = Vec::new();
    // Hidden files are editors' locks, archivers' leftovers and tools' settings.
    entries.retain(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    for entry in entries {
        let path = entry.path();
        if !entry.file_type()?.is_dir() {
            files.extend(has_manifest_extension(&path).then_some(path));
        } else if recursive {
            files.extend(files_in(&path, true)?);
        }
    }
    Ok(files)
}

fn has_manifest_extension(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default();
    EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known))
}
