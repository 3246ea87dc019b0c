//! `cargo xtask e2e`: every `#[ignore]`d test. Each starts its own servers on loopback.

use std::process::{Command, Stdio};

use crate::process::{cargo, run_to_end};
use crate::{Result, browser, control_plane, new, postgres};

#[derive(clap::Args)]
#[command(after_help = "The control plane is installed under target/ with micromamba, unless \
                        STEADYLOOP_CONTROL_PLANE names a folder that has its programs. So is \
                        PostgreSQL, unless STEADYLOOP_POSTGRES does. PgBouncer, Chromium, Node.js \
                        and promtool must be installed.")]
pub(crate) struct Options {
    /// Run only the tests whose names contain this
    filter: Option<String>,
    /// Run only this package's tests
    #[arg(short, long)]
    package: Vec<String>,
    /// Arguments for the test programs, such as --nocapture or --test-threads=1
    #[arg(last = true)]
    test_args: Vec<String>,
}

pub(crate) fn run(options: &Options) -> Result {
    // Some tests run the examples as programs.
    run_to_end(options.cargo("build").arg("--examples"))?;
    if options.package.is_empty() || options.package.iter().any(|name| name == "steadyloop-cli") {
        new::build()?;
    }
    let listed = options.cargo_test().arg("--list").stderr(Stdio::inherit()).output()?;
    if !listed.status.success() {
        return Err("the tests do not build".into());
    }
    if !String::from_utf8_lossy(&listed.stdout).contains(": test") {
        return Err("no ignored test matches".into());
    }
    let mut tests = options.cargo_test();
    control_plane::provide_to(&mut tests)?;
    postgres::provide_to(&mut tests)?;
    browser::provide_to(&mut tests)?;
    // Tests that are killed cannot delete their servers' data themselves.
    let scratch = tempfile::tempdir()?;
    run_to_end(tests.env("TMPDIR", scratch.path()).args(&options.test_args))
}

impl Options {
    fn cargo(&self, subcommand: &str) -> Command {
        let mut cargo = cargo();
        cargo.arg(subcommand).args(self.package.is_empty().then_some("--workspace"));
        cargo.args(self.package.iter().map(|package| format!("--package={package}")));
        cargo
    }

    fn cargo_test(&self) -> Command {
        let mut cargo = self.cargo("test");
        // Not doc tests, where `ignore` means that the code does not compile.
        cargo.args(["--no-fail-fast", "--tests", "--", "--ignored"]).args(&self.filter);
        cargo
    }
}
