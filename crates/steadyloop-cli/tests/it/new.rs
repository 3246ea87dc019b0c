//! `steadyloop new` as a command. `cargo xtask new` builds and tests what it writes.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use crate::command::{Ran, repository, run, steadyloop};

const GIT: &str = "--git=https://git.example/steadyloop.git";

fn new(folder: &Path, args: &[&str]) -> Ran {
    run(steadyloop("new").args(args).arg(folder), "")
}

fn files(folder: &Path) -> BTreeMap<PathBuf, String> {
    let within = |path: PathBuf| match path.is_dir() {
        true => files(&path),
        false => [(path.clone(), fs::read_to_string(&path).unwrap_or_default())].into(),
    };
    folder.read_dir().unwrap().flat_map(|entry| within(entry.unwrap().path())).collect()
}

/// The package as cargo reads it. With `--no-deps` that fetches nothing.
fn package(folder: &Path) -> Value {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(folder).args(["metadata", "--no-deps", "--offline", "--format-version=1"]);
    serde_json::from_str::<Value>(&run(&mut cargo, "").exits(0).stdout).unwrap()["packages"][0]
        .take()
}

fn ours(package: &Value) -> Vec<&Value> {
    let all = package["dependencies"].as_array().unwrap().iter();
    let ours =
        Vec::from_iter(all.filter(|each| each["name"].as_str().unwrap().starts_with("steadyloop")));
    assert!(ours.len() >= 5, "{package}");
    ours
}

#[test]
fn every_template_is_written_under_the_folders_name() {
    for (sort, flag) in [("operator", "--service=false"), ("service", "--service")] {
        let scratch = tempfile::tempdir().unwrap();
        fs::write(scratch.path().join("Cargo.toml"), "[workspace]").unwrap();
        let folder = scratch.path().join("My \"App\"_v2 $(x)");
        new(&folder, &[GIT, flag]).exits(0).prints("Wrote my-app-v2-x to");
        let written = files(&folder);
        let templates = files(&repository().join("crates/steadyloop-cli/templates").join(sort));
        assert_eq!(written.len(), templates.len() + [".gitignore", ".dockerignore"].len());
        for (path, text) in written {
            assert!(
                !text.is_empty() && !text.contains("project-name") && !text.contains("CLONE"),
                "{path:?}"
            );
        }
        let dockerfile = fs::read_to_string(folder.join("Dockerfile")).unwrap();
        assert_eq!(dockerfile.matches("/usr/local/bin/my-app-v2-x").count(), 2, "{dockerfile}");
        let package = package(&folder);
        assert_eq!(package["name"], "my-app-v2-x");
        for dependency in ours(&package) {
            assert_eq!(dependency["source"], "git+https://git.example/steadyloop.git");
        }
    }
}

#[test]
fn a_path_or_a_url_stays_text() {
    let scratch = tempfile::tempdir().unwrap();
    let scratch = scratch.path().canonicalize().unwrap();
    let clone = scratch.join("it's \"project-name\" }\n\u{7f}é path = \"CLONE");
    fs::create_dir_all(clone.join("crates/steadyloop")).unwrap();
    fs::write(clone.join("crates/steadyloop/Cargo.toml"), "").unwrap();
    let relative: &OsStr = clone.file_name().unwrap();
    run(steadyloop("new by-path --path").arg(relative).current_dir(&scratch), "").exits(0);
    let manifest = fs::read_to_string(scratch.join("by-path/Cargo.toml")).unwrap();
    let escaped = r#"/it's \"project-name\" }\n\u007fé path = \"CLONE/crates/steadyloop-kube" }"#;
    assert!(
        manifest.contains(&format!("{{ path = \"{}{escaped}\n", scratch.display())),
        "{manifest}"
    );

    new(&scratch.join("by-url"), &[r#"--git=https://git.example/project-name",rev="x"#]).exits(0);
    for dependency in ours(&package(&scratch.join("by-url"))) {
        assert_eq!(dependency["source"], "git+https://git.example/project-name%22,rev=%22x");
    }
}

#[test]
fn nothing_is_overwritten() {
    let scratch = tempfile::tempdir().unwrap();
    let folder = scratch.path().join("shop");
    fs::create_dir_all(folder.join("src")).unwrap();
    fs::write(folder.join("notes.txt"), "mine").unwrap();
    let (main, deploy) = (folder.join("src/main.rs"), folder.join("deploy"));
    let is_refused_for = |path: &Path, words: &str| {
        let before = files(scratch.path());
        new(&folder, &[GIT]).exits(2).says(words).says("nothing was written");
        assert_eq!(files(scratch.path()), before);
        fs::remove_file(path).unwrap();
    };
    fs::write(&main, "mine").unwrap();
    is_refused_for(&main, "main.rs\" exists");
    symlink(scratch.path().join("missing"), &main).unwrap();
    is_refused_for(&main, "main.rs\" exists");
    fs::write(&deploy, "mine").unwrap();
    is_refused_for(&deploy, "Not a directory");

    // This shows only once some files are written.
    symlink(scratch.path().join("missing"), &deploy).unwrap();
    new(&folder, &[GIT]).exits(1).says("cannot write");
    fs::remove_file(deploy).unwrap();

    run(steadyloop("new .").arg(GIT).current_dir(&folder), "").exits(0).prints("Wrote shop");
    assert_eq!(fs::read_to_string(folder.join("notes.txt")).unwrap(), "mine");
}

#[test]
fn bad_input_is_refused_with_the_reason() {
    let scratch = tempfile::tempdir().unwrap();
    let too_long = "a".repeat(41);
    let cases: [(&str, &[&str], &str); 16] = [
        ("shop", &[], "--git"),
        ("shop", &[GIT, "--path=."], "cannot be used with"),
        ("shop", &["--git=git@git.example:steadyloop.git"], "ssh://git@HOST/PATH"),
        ("shop", &["--git=https://git.example/a\nb"], "needs a URL"),
        ("shop", &["--git=https://ada:hunter2@git.example/a"], "has a password"),
        ("shop", &["--git=https://hunter2@git.example/a"], "or a token"),
        ("shop", &["--git=http:///hunter2@git.example/a"], "or a token"),
        ("shop", &["--git=ssh://ada:hunter2@git.example/a"], "has a password"),
        ("shop", &["--path=docs"], "not a clone"),
        ("shop", &["--path=missing"], "No such file"),
        ("shop", &[GIT, "--name=Shop"], "a-z"),
        ("2fast", &[GIT], "--name"),
        ("käse", &[GIT], "--name"),
        (&too_long, &[GIT], "up to 40"),
        ("admin", &[GIT], "a role"),
        ("No", &[GIT], "YAML"),
    ];
    for (folder, args, reason) in cases {
        let ran = new(&scratch.path().join(folder), args).exits(2).says(reason);
        assert!(!ran.stderr.contains("hunter2"));
    }
    assert_eq!(scratch.path().read_dir().unwrap().count(), 0);
    new(&scratch.path().join("käse"), &[GIT, "--name=cheese"]).exits(0).prints("Wrote cheese");
    new(&scratch.path().join("shop"), &["--git=ssh://git@git.example/a"]).exits(0);
}
