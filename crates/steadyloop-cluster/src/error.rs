//! Why the embedded cluster could not do what was asked.

use std::fmt;

/// A failure, with every problem that was found. It prints one on each line.
pub struct Error {
    kind: ErrorKind,
    problems: Vec<String>,
}

/// What sort of [`Error`] it was.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Manifests cannot be read or would be refused. None of them was applied.
    Manifests,
    /// A setting, the data folder or the address to listen on cannot be used.
    Setup,
    /// A write failed although it had passed the checks, so earlier ones may have been made.
    Write,
    /// The wait ended before the cluster had converged.
    NotConverged,
}

impl Error {
    /// Its sort.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Each thing that is wrong, with the file or the object that it is about.
    pub fn problems(&self) -> impl Iterator<Item = &str> {
        self.problems.iter().map(String::as_str)
    }

    pub(crate) fn new(kind: ErrorKind, problems: Vec<String>) -> Self {
        Self { kind, problems }
    }

    pub(crate) fn setup(problem: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Setup, vec![problem.to_string()])
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.problems.join("\n"))
    }
}

/// The same as `Display`, since this is what `unwrap` and a failing `main` print.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}
