//! `steadyloop new`: a project whose tests pass at once.

mod name;
mod templates;

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use clap::Args;
use serde_json::Value;

use crate::failure::Failure;
use crate::output;
use crate::values::Switch;

const NAME_IN_TEMPLATES: &str = "project-name";
const CLONE_IN_TEMPLATES: &str = "path = \"CLONE/";

/// Write a new operator, or a service on SQLite, with its tests and all that it needs to ship
#[derive(Args)]
#[command(after_help = "\
Examples:
  steadyloop new backups --git https://git.example/steadyloop.git
  steadyloop new billing --service --path ~/steadyloop")]
pub(crate) struct New {
    /// The project's folder, which is created. No file in it is ever overwritten
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    #[command(flatten)]
    source: SourceFlags,
    /// Write a plain service on SQLite, and not a Kubernetes operator
    #[arg(long, switch = false)]
    service: bool,
    /// The name of the package and of its Kubernetes objects [default: from DIR]
    #[arg(long, value_parser = name::checked)]
    name: Option<String>,
}

#[derive(Args)]
#[group(required = true, multiple = false)]
struct SourceFlags {
    /// Depend on steadyloop at this git URL
    #[arg(long, value_name = "URL")]
    git: Option<String>,
    /// Depend on this clone of steadyloop
    #[arg(long, value_name = "CLONE")]
    path: Option<PathBuf>,
}

/// Where the project gets steadyloop.
enum Source {
    Git(String),
    Clone(String),
}

impl New {
    pub(crate) fn run(self) -> Result<(), Failure> {
        let name = self
            .name
            .map_or_else(|| name::of_folder(&self.folder), Ok)
            .map_err(Failure::bad_input)?;
        let source = match self.source.git {
            Some(url) => Source::git(url),
            None => Source::clone_at(&self.source.path.unwrap_or_default()),
        };
        let source = source.map_err(Failure::bad_input)?;
        let templates = if self.service { templates::SERVICE } else { templates::OPERATOR };
        let files = Vec::from_iter(templates.iter().map(|(path, template)| {
            // The name first, because the source may hold any text.
            let text = template.replace(NAME_IN_TEMPLATES, &name);
            (self.folder.join(path), source.filled_into(&text))
        }));
        let obstacles = Vec::from_iter(files.iter().filter_map(|(path, _)| obstacle(path)));
        if let Some(first) = obstacles.first() {
            return Err(Failure::bad_input(format_args!("{first}; nothing was written")));
        }
        write_all_or_none(&files)?;
        let done = format!(
            "Wrote {name} to {:?}. Run `cargo test` there, and see its README.md.\n",
            self.folder
        );
        output::print(done.as_bytes())
    }
}

impl Source {
    /// No error repeats the URL, which may hold a password.
    fn git(url: String) -> Result<Self, String> {
        let is_scheme = |scheme: &str| ["https", "http", "ssh", "git", "file"].contains(&scheme);
        let rest =
            url.split_once("://").filter(|(scheme, rest)| is_scheme(scheme) && !rest.is_empty());
        let Some((scheme, rest)) = rest.filter(|_| !url.contains(char::is_control)) else {
            return Err(
                "--git needs a URL such as https://HOST/PATH, ssh://git@HOST/PATH or file:///PATH"
                    .into(),
            );
        };
        // Over HTTP a token can stand as the user, and extra slashes before it are ignored.
        let is_http = scheme.starts_with("http");
        let rest = if is_http { rest.trim_start_matches(['/', '\\']) } else { rest };
        let user = rest.split('/').next().and_then(|authority| authority.rsplit_once('@'));
        if user.is_some_and(|(user, _)| is_http || user.contains(':')) {
            return Err("--git has a password or a token before its `@`, which would be written to Cargo.toml; use a git credential helper".into());
        }
        Ok(Self::Git(url))
    }

    fn clone_at(path: &Path) -> Result<Self, String> {
        let refusal = |why: &str| format!("--path {path:?}: {why}");
        let root = path.canonicalize().map_err(|error| refusal(&error.to_string()))?;
        if !root.join("crates/steadyloop/Cargo.toml").is_file() {
            return Err(refusal(
                "it is not a clone of steadyloop, since it has no crates/steadyloop",
            ));
        }
        let root = root
            .to_str()
            .ok_or_else(|| refusal("Cargo.toml cannot hold a path that is not UTF-8"))?;
        Ok(Self::Clone(root.to_owned()))
    }

    /// Replaces each `path = "CLONE/…"`.
    fn filled_into(&self, template: &str) -> String {
        let mut parts = template.split(CLONE_IN_TEMPLATES);
        let mut text = parts.next().unwrap_or_default().to_owned();
        for (package, rest) in parts.filter_map(|part| part.split_once('"')) {
            text += &match self {
                Self::Git(url) => format!("git = {}{rest}", toml_string(url)),
                Self::Clone(root) => {
                    format!("path = {}{rest}", toml_string(&format!("{root}/{package}")))
                }
            };
        }
        text
    }
}

/// TOML escapes as JSON does, and DEL as well.
fn toml_string(text: &str) -> String {
    Value::from(text).to_string().replace('\u{7f}', "\\u007f")
}

/// Why a new file cannot be made at `path`. A dangling link is in the way too.
fn obstacle(path: &Path) -> Option<String> {
    match path.symlink_metadata() {
        Ok(_) => Some(format!("{path:?} exists")),
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        Err(error) => Some(format!("{path:?}: {error}")),
    }
}

/// After a failure the new files are removed, so that the command can be run again.
fn write_all_or_none(files: &[(PathBuf, String)]) -> Result<(), Failure> {
    let mut created: Vec<&Path> = Vec::new();
    for (path, text) in files {
        let written: io::Result<()> = (path.parent().map_or(Ok(()), fs::create_dir_all))
            .and_then(|()| File::create_new(path))
            .inspect(|_| created.push(path))
            .and_then(|mut file| file.write_all(text.as_bytes()));
        if let Err(error) = written {
            for path in created {
                let _ = fs::remove_file(path);
            }
            return Err(Failure::failed(format_args!("cannot write {path:?}: {error}")));
        }
    }
    Ok(())
}
