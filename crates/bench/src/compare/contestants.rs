//! The programs that take turns, and how they are built.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use steadyloop::BoxError;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Program {
    Ours,
    Go,
    KubeRs,
}

pub(super) struct Turn {
    pub(super) who: &'static str,
    pub(super) program: Program,
    /// The program's arguments.
    pub(super) work: String,
}

pub(super) struct Programs {
    ours: PathBuf,
    built: PathBuf,
}

impl Programs {
    /// Builds the peers that `turns` need, beside this program.
    pub(super) fn build<'a>(turns: impl Iterator<Item = &'a Turn>) -> Result<Self, BoxError> {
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
        Ok(Self { ours, built })
    }

    pub(super) fn run(&self, turn: &Turn) -> Result<Vec<(String, f64)>, BoxError> {
        let mut command = Command::new(match turn.program {
            Program::Ours => self.ours.clone(),
            Program::Go => self.built.join("go"),
            Program::KubeRs => self.built.join("release/kube-rs-peer"),
        });
        command.args((turn.program == Program::Ours).then_some("turn")).args(turn.work.split(' '));
        let figure = |line: &str| {
            let (name, value) =
                line.split_once(' ').ok_or_else(|| format!("not a figure: {line}"))?;
            Ok((name.to_owned(), value.parse()?))
        };
        output(&mut command)?.lines().map(figure).collect()
    }
}

fn output(command: &mut Command) -> Result<String, BoxError> {
    let output = command.stderr(Stdio::inherit()).output();
    let output = output.map_err(|error| format!("cannot run {command:?}: {error}"))?;
    if !output.status.success() {
        return Err(format!("{command:?} ended with {}", output.status).into());
    }
    Ok(String::from_utf8(output.stdout)?)
}
