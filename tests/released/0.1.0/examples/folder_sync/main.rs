//! Keeps a folder equal to another.
//!
//! `folder_sync FROM TO` looks every two seconds, until it is interrupted. Whatever is only in `TO`
//! is deleted, so one that is not empty is refused unless `--overwrite` follows.

mod entry;
mod mirror;

use std::collections::BTreeMap;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs, io};

use steadyloop::service::Operation;
use steadyloop::{BoxError, Context, Manager};
use steadyloop_examples::{eventually, log_warnings, until_interrupted};

use mirror::Mirror;

fn main() -> Result<(), BoxError> {
    log_warnings();
    let cx = until_interrupted()?;
    let arguments: Vec<PathBuf> = env::args_os().skip(1).map(PathBuf::from).collect();
    let (from, to) = match &arguments[..] {
        [] => return demonstrate(&cx),
        [_, to] if fs::read_dir(to).is_ok_and(|mut entries| entries.next().is_some()) => {
            let to = to.display();
            return Err(
                format!("{to} is not empty: add --overwrite to replace what is there").into()
            );
        }
        [from, to] => (from, to),
        [from, to, flag] if flag == "--overwrite" => (from, to),
        _ => return Err("usage: folder_sync [FROM TO [--overwrite]]".into()),
    };
    run(Mirror::new(from, to, Duration::from_secs(2))?, &cx)
}

fn run(mirror: Mirror, cx: &Context) -> Result<(), BoxError> {
    Ok(Manager::new().controller(mirror).run_until(4, cx.stop())?)
}

fn demonstrate(cx: &Context) -> Result<(), BoxError> {
    let scratch = tempfile::tempdir()?;
    let [from, to] = ["from", "to"].map(|name| scratch.path().join(name));
    fs::create_dir_all(from.join("photos/2025"))?;
    for number in 0..20 {
        fs::write(from.join(format!("photos/2025/{number}.jpg")), [number; 1000])?;
    }
    fs::write(from.join("notes"), "first draft")?;
    symlink("photos/2025", from.join("latest"))?;

    let mirror = Mirror::new(&from, &to, Duration::from_millis(100))?;
    let syncing = Operation::start(cx, "manager", |cx| run(mirror, cx));
    let converge = |after: &str| -> Result<(), BoxError> {
        let wanted = contents(&from)?;
        eventually(cx, after, || contents(&to).ok().filter(|found| *found == wanted))?;
        println!("equal after {after}: {} entries", wanted.len());
        Ok(())
    };
    converge("the first copy")?;

    fs::write(from.join("notes"), "the second draft")?;
    fs::remove_file(from.join("photos/2025/7.jpg"))?;
    converge("an edit and a deletion")?;

    fs::remove_file(from.join("notes"))?;
    fs::create_dir(from.join("notes"))?;
    fs::write(from.join("notes/monday"), "a file has become a folder")?;
    converge("a file became a folder")?;

    fs::write(to.join("stray"), "not in the original")?;
    fs::remove_file(to.join("latest"))?;
    fs::write(to.join("photos/2025/3.jpg"), "damaged")?;
    converge("damage to the copy")?;

    syncing.cancel();
    Ok(syncing.wait(cx)?)
}

/// Everything under `root` with its bytes, read without the help of the code that is checked.
fn contents(root: &Path) -> io::Result<BTreeMap<PathBuf, String>> {
    let mut found = BTreeMap::new();
    let mut folders = vec![PathBuf::new()];
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(root.join(&folder))? {
            let entry = entry?;
            let (path, kind) = (folder.join(entry.file_name()), entry.file_type()?);
            let content = if kind.is_dir() {
                folders.push(path.clone());
                "a folder".to_owned()
            } else if kind.is_symlink() {
                format!("a link to {}", fs::read_link(entry.path())?.display())
            } else {
                format!("{:?}", fs::read(entry.path())?)
            };
            found.insert(path, content);
        }
    }
    Ok(found)
}
