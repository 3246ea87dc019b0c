//! Makes a folder hold exactly some files.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::agent::folders::{at, create_private, inside};

pub(super) struct File {
    pub(super) path: String,
    pub(super) content: Vec<u8>,
    pub(super) mode: i32,
}

/// A reader sees each file whole, old or new. If any path is refused, nothing is written.
pub(super) fn make_equal(folder: &Path, files: &[File]) -> io::Result<()> {
    let placed = files.iter().map(|file| Ok((inside(folder, &file.path)?, file)));
    let wanted: BTreeMap<_, _> = placed.collect::<io::Result<_>>()?;
    if folder.is_symlink() {
        fs::remove_file(folder)?;
    }
    create_private(folder)?;
    remove_others(folder, &wanted)?;
    let scratch = folder.parent().unwrap_or(folder);
    wanted
        .iter()
        .try_for_each(|(path, file)| write(path, file, scratch).map_err(|it| at(path, &it)))
}

/// Links go too, so that no write can follow one.
fn remove_others(folder: &Path, wanted: &BTreeMap<PathBuf, &File>) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let (path, kind) = (entry.path(), entry.file_type()?);
        if !kind.is_dir() {
            if !kind.is_file() || !wanted.contains_key(&path) {
                fs::remove_file(path)?;
            }
        } else if wanted.keys().any(|file| file.starts_with(&path) && *file != path) {
            remove_others(&path, wanted)?;
        } else {
            fs::remove_dir_all(path)?;
        }
    }
    Ok(())
}

fn write(path: &Path, file: &File, scratch: &Path) -> io::Result<()> {
    let mode = file.mode.unsigned_abs() & 0o777;
    let has_mode = fs::metadata(path).is_ok_and(|it| it.permissions().mode() & 0o777 == mode);
    if has_mode && fs::read(path).is_ok_and(|content| content == file.content) {
        return Ok(());
    }
    path.parent().map_or(Ok(()), create_private)?;
    let mut draft = NamedTempFile::new_in(scratch)?;
    draft.write_all(&file.content)?;
    draft.as_file().set_permissions(Permissions::from_mode(mode))?;
    draft.persist(path).map(drop).map_err(io::Error::from)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    fn file(path: &str) -> File {
        File { path: path.to_owned(), content: b"new".into(), mode: 0o600 }
    }

    #[test]
    fn neither_a_path_nor_a_link_leads_a_write_out_of_the_volume() {
        let root = tempfile::tempdir().unwrap();
        let [volume, outside] = ["volume", "outside"].map(|name| root.path().join(name));
        [&volume, &outside].iter().for_each(|folder| fs::create_dir(folder).unwrap());
        symlink(&outside, volume.join("conf")).unwrap();
        fs::write(volume.join("stale"), "old").unwrap();

        assert!(make_equal(&volume, &[file("../outside/a")]).is_err());
        make_equal(&volume, &[file("conf/a")]).unwrap();
        assert_eq!(fs::read_dir(&outside).unwrap().count(), 0);
        assert_eq!(fs::read(volume.join("conf/a")).unwrap(), b"new");
        assert!(!volume.join("stale").exists());
    }
}
