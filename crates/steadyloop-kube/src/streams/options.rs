//! What to run, and which streams to open.

use std::fmt;

use crate::call::Call;

/// A command, for [`Api::exec`](crate::Api::exec).
#[derive(Clone)]
#[must_use]
pub struct Exec {
    pub(super) command: Vec<String>,
    pub(super) streams: Attach,
}

/// The streams of a container, for [`Api::attach`](crate::Api::attach).
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Attach {
    container: String,
    pub(super) has_stdin: bool,
    has_tty: bool,
}

impl Exec {
    /// A program and its arguments, which no shell reads. They are part of the URL, and so of the
    /// server's audit log: send secrets through [`stdin`](Self::stdin).
    pub fn new(command: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { command: command.into_iter().map(Into::into).collect(), streams: Attach::new() }
    }

    /// Which container it runs in. A pod with several needs this.
    pub fn container(self, name: &str) -> Self {
        Self { streams: self.streams.container(name), ..self }
    }

    /// Gives it an input. By default it has none.
    ///
    /// The API server then reports exit code 0 if the kubelet dies during the command, so check its
    /// output too.
    pub fn stdin(self) -> Self {
        Self { streams: self.streams.stdin(), ..self }
    }

    /// Gives it a terminal, which joins its error output to its output.
    pub fn tty(self) -> Self {
        Self { streams: self.streams.tty(), ..self }
    }
}

impl Attach {
    /// The output and the error output of the pod's only container.
    pub fn new() -> Self {
        Self::default()
    }

    /// Which container. A pod with several needs this.
    pub fn container(self, name: &str) -> Self {
        Self { container: name.to_owned(), ..self }
    }

    /// Its input too. The container's spec must have `stdin`.
    pub fn stdin(self) -> Self {
        Self { has_stdin: true, ..self }
    }

    /// Its terminal. The container's spec must have `tty`.
    pub fn tty(self) -> Self {
        Self { has_tty: true, ..self }
    }

    pub(super) fn added_to<'a>(&self, call: Call<'a>) -> Call<'a> {
        let flags = [
            ("stdin", self.has_stdin),
            ("stdout", true),
            ("stderr", !self.has_tty),
            ("tty", self.has_tty),
        ];
        let set = flags.into_iter().filter(|(_, is_set)| *is_set);
        set.fold(call.query("container", &self.container), |call, (name, _)| {
            call.query(name, "true")
        })
    }
}

impl fmt::Debug for Exec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Not the arguments, which may hold a password all the same.
        let mut fields = f.debug_struct("Exec");
        fields
            .field("program", &self.command.first())
            .field("streams", &self.streams)
            .finish_non_exhaustive()
    }
}
