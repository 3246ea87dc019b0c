//! The programs that take turns, and how they are built.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

use steadyloop::BoxError;
use steadyloop_tests::ControlPlane;

use super::real_server::{self, Controllers};
use super::up;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Program {
    Ours,
    /// This program, as an older checkout built it.
    Older,
    /// The `up` command, whose work is a number of Deployments.
    Up,
    OlderUp,
    Go,
    KubeRs,
    StartUp(Controllers),
    ScaleUp(Controllers),
    /// A clean build of the README's controller, or of the kube-rs peer.
    Build,
}

pub(super) type Figures = Vec<(String, f64)>;

pub(super) struct Turn {
    pub(super) who: &'static str,
    pub(super) program: Program,
    /// The program's arguments.
    pub(super) work: String,
}

pub(super) struct Programs {
    ours: PathBuf,
    built: PathBuf,
    /// The folder of an older build's programs.
    older: PathBuf,
    /// Slow to fill, so it is kept from turn to turn.
    populated: Option<ControlPlane>,
}

/// The `steadyloop` command, built as the README installs it.
pub(super) fn our_command() -> Result<PathBuf, BoxError> {
    Ok(std::env::current_exe()?.with_file_name("../dist/steadyloop"))
}

impl Programs {
    /// Builds the peers and the command that `turns` need, beside this program.
    pub(super) fn build<'a>(
        turns: impl Iterator<Item = &'a Turn>,
        older: PathBuf,
    ) -> Result<Self, BoxError> {
        let needed: Vec<Program> = turns.map(|turn| turn.program).collect();
        let ours = std::env::current_exe()?;
        let built = ours.with_file_name("peers");
        let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("peers");
        if needed.contains(&Program::Go) {
            let mut go = Command::new("go");
            output(go.args(["build", "-o"]).arg(built.join("go")).current_dir(sources.join("go")))?;
        }
        if needed.contains(&Program::KubeRs) {
            let mut cargo = Command::new(env!("CARGO"));
            cargo.args(["build", "--release", "--locked", "--target-dir"]).arg(&built);
            output(cargo.current_dir(sources.join("kube-rs")))?;
        }
        let runs_command = |program: &Program| {
            matches!(program, Program::Up | Program::StartUp(_) | Program::ScaleUp(_))
        };
        if needed.iter().any(runs_command) {
            let mut cargo = Command::new(env!("CARGO"));
            cargo.args(["build", "--profile=dist", "--package=steadyloop-cli"]);
            output(cargo.current_dir(env!("CARGO_MANIFEST_DIR")))?;
        }
        Ok(Self { ours, built, older, populated: None })
    }

    pub(super) fn stop_servers(&mut self) {
        self.populated = None;
    }

    pub(super) fn run(&mut self, turn: &Turn) -> Result<Figures, BoxError> {
        let mut command = Command::new(match turn.program {
            Program::Ours => self.ours.clone(),
            Program::Older => self.older.join("bench"),
            Program::Up => return up::converge(&our_command()?, turn.work.parse()?),
            Program::OlderUp => {
                return up::converge(&self.older.join("steadyloop"), turn.work.parse()?);
            }
            Program::Go => self.built.join("go"),
            Program::KubeRs => self.built.join("release/kube-rs-peer"),
            Program::StartUp(whose) => {
                let plane = self.populated.take().map_or_else(real_server::populated, Ok)?;
                return real_server::start_up(self.populated.insert(plane), whose);
            }
            Program::ScaleUp(whose) => return real_server::many_replica_sets(whose),
            Program::Build => return clean_build(&turn.work, &self.built),
        });
        let is_bench: bool = matches!(turn.program, Program::Ours | Program::Older);
        command.args(is_bench.then_some("turn")).args(turn.work.split(' '));
        let figure = |line: &str| {
            let (name, value) =
                line.split_once(' ').ok_or_else(|| format!("not a figure: {line}"))?;
            Ok((name.to_owned(), value.parse()?))
        };
        output(&mut command)?.lines().map(figure).collect()
    }
}

/// What it builds stays in `built`, where the other cases can use it.
fn clean_build(what: &str, built: &Path) -> Result<Figures, BoxError> {
    let (here, scratch) = (Path::new(env!("CARGO_MANIFEST_DIR")), tempfile::tempdir()?);
    let (mut project, mut target) = (here.join("peers").join(what), built.to_owned());
    if what == "README" {
        let readme = include_str!("../../../../README.md");
        let code = readme.split("```").nth(1).and_then(|block| block.strip_prefix("rust"));
        (project, target) = (scratch.path().to_owned(), scratch.path().join("target"));
        fs::write(project.join("main.rs"), code.ok_or("the README does not start with Rust")?)?;
        let package = r#"package = { name = "first", edition = "2024" }"#;
        let (binary, core) =
            (r#"bin = [{ name = "first", path = "main.rs" }]"#, here.join("../steadyloop"));
        fs::write(
            project.join("Cargo.toml"),
            format!("{package}\n{binary}\ndependencies.steadyloop.path = {core:?}"),
        )?;
    }
    output(Command::new(env!("CARGO")).args(["fetch", "--quiet"]).current_dir(&project))?;
    if target.join("release").exists() {
        fs::remove_dir_all(target.join("release"))?;
    }
    let (mut build, start) = (Command::new(env!("CARGO")), Instant::now());
    build.args(["build", "--release", "--quiet", "--target-dir"]).arg(target);
    output(build.current_dir(&project))?;
    Ok(vec![("time".to_owned(), start.elapsed().as_secs_f64())])
}

fn output(command: &mut Command) -> Result<String, BoxError> {
    let output = command.stderr(Stdio::inherit()).output();
    let output = output.map_err(|error| format!("cannot run {command:?}: {error}"))?;
    if !output.status.success() {
        return Err(format!("{command:?} ended with {}", output.status).into());
    }
    Ok(String::from_utf8(output.stdout)?)
}
