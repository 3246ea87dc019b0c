//! The two ways in which a command ends badly.

use std::error::Error;
use std::fmt::Display;
use std::process::ExitCode;

use steadyloop_cluster::ErrorKind;

use crate::output;

/// More than this many would scroll the first, which is often the cause of the rest, out of sight.
const MOST_PROBLEMS: usize = 50;

/// What to tell the user, one problem on each line, and the exit status.
#[derive(Debug)]
pub(crate) struct Failure {
    status: u8,
    problems: String,
}

impl Failure {
    /// Status 2, which promises that nothing was applied.
    pub(crate) fn bad_input(problems: impl Display) -> Self {
        Self { status: 2, problems: problems.to_string() }
    }

    /// Status 1.
    pub(crate) fn failed(problems: impl Display) -> Self {
        Self { status: 1, problems: problems.to_string() }
    }

    /// Status 1, with the error's whole chain of causes.
    pub(crate) fn caused_by(error: impl Error + 'static) -> Self {
        Self::failed(steadyloop::report(&error))
    }

    pub(crate) fn report(self) -> ExitCode {
        let mut problems = self.problems.lines();
        for problem in problems.by_ref().take(MOST_PROBLEMS) {
            output::note(format_args!("error: {problem}"));
        }
        if let more @ 1.. = problems.count() {
            output::note(format_args!("error: and {more} more"));
        }
        self.status.into()
    }
}

impl From<steadyloop_cluster::Error> for Failure {
    fn from(error: steadyloop_cluster::Error) -> Self {
        match error.kind() {
            ErrorKind::Manifests | ErrorKind::Setup => Self::bad_input(error),
            _ => Self::failed(error),
        }
    }
}
