//! A command that runs in a container.

use std::fmt;
use std::io::{self, Read, Write};
use std::sync::Arc;

use kube_core::Status;
use serde_json::json;

use super::channel::{CHUNK, CLOSE, Link, RESIZE, Received, STATUS, STDERR, STDIN, STDOUT};
use crate::error::{Error, ErrorKind, Result};

/// How much of each output [`Session::output`] keeps.
const MAX_OUTPUT: usize = 64 << 20;
/// How much of the error output a failure's message repeats.
const QUOTED_STDERR: usize = 1000;

/// The streams of a running command. Dropping it hangs up.
///
/// As an iterator it gives each [`Event`] as it comes, and ends after the exit or an error.
#[must_use = "dropping this hangs up on the command"]
#[doc(alias = "AttachedProcess")]
pub struct Session {
    link: Arc<Link>,
    /// Whether there is an input that [`Session::input`] has not taken.
    has_stdin: bool,
    has_ended: bool,
}

/// Something that a command did.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// It wrote to its output.
    Stdout(Vec<u8>),
    /// It wrote to its error output.
    Stderr(Vec<u8>),
    /// It ended, with this code.
    Exit(i32),
}

/// All that a command wrote, and how it ended.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Output {
    /// Its output.
    pub stdout: Vec<u8>,
    /// Its error output.
    pub stderr: Vec<u8>,
    /// Its exit code.
    pub code: i32,
}

/// A command's input and terminal, which another thread may hold. A write waits while the command
/// takes nothing, so read its output meanwhile.
pub struct Input(Arc<Link>);

impl Session {
    pub(super) fn new(link: Link, has_stdin: bool) -> Self {
        Self { link: Arc::new(link), has_stdin, has_ended: false }
    }

    /// Waits for the command to end, and keeps up to 64 MiB of each output.
    pub fn output(self) -> Result<Output> {
        self.output_with(&[])
    }

    /// Like [`output`](Self::output), and gives the command `input`. That needs
    /// [`Exec::stdin`](super::Exec::stdin).
    pub fn output_with(self, input: &[u8]) -> Result<Output> {
        let (mut stdout, mut stderr) = (Kept(Vec::new()), Kept(Vec::new()));
        let code: i32 = self.pipe(input, &mut stdout, &mut stderr)?;
        Ok(Output { stdout: stdout.0, stderr: stderr.0, code })
    }

    /// Copies `input` to the command and its outputs to the writers, all at once and with no limit
    /// on their size, and returns its exit code. `input` should not wait, as a terminal would.
    pub fn pipe(
        mut self,
        mut input: impl Read,
        mut stdout: impl Write,
        mut stderr: impl Write,
    ) -> Result<i32> {
        let link: Arc<Link> = Arc::clone(&self.link);
        let local = |error: io::Error| Error::from(error).during(&link.call);
        let mut next_chunk = || {
            let mut chunk: Vec<u8> = Vec::new();
            input.by_ref().take(CHUNK as u64).read_to_end(&mut chunk).map(|_| chunk).map_err(local)
        };
        if !self.has_stdin && !next_chunk()?.is_empty() {
            return Err(
                link.error(ErrorKind::Invalid, "there is input, and no stdin to send it to")
            );
        } else if self.has_stdin {
            check_can_close(&link)?;
        }
        loop {
            if self.has_stdin && link.messages.is_drained() {
                let chunk: Vec<u8> = next_chunk()?;
                let queued = if chunk.is_empty() {
                    link.queue(CLOSE, &[STDIN])
                } else {
                    link.queue(STDIN, &chunk)
                };
                // A command may end without reading everything. The next read tells how it did.
                self.has_stdin = queued.is_ok() && !chunk.is_empty();
            }
            match self.receive(self.has_stdin)? {
                Some(Event::Stdout(bytes)) => stdout.write_all(&bytes).map_err(local)?,
                Some(Event::Stderr(bytes)) => stderr.write_all(&bytes).map_err(local)?,
                Some(Event::Exit(code)) => {
                    return stdout.flush().and(stderr.flush()).map(|()| code).map_err(local);
                }
                None => {}
            }
        }
    }

    /// Takes the command's input, if it has one and that has not been taken.
    pub fn input(&mut self) -> Option<Input> {
        std::mem::take(&mut self.has_stdin).then(|| Input(Arc::clone(&self.link)))
    }

    /// `None` for a message that says nothing, or when the input has drained.
    fn receive(&self, until_drained: bool) -> Result<Option<Event>> {
        let message: Vec<u8> = match self.link.receive(until_drained)? {
            Received::Message(message) => message,
            Received::Drained => return Ok(None),
            Received::Closed => {
                let why = "the stream was closed before the command's exit code came";
                return Err(self.link.error(ErrorKind::Connection, why));
            }
        };
        Ok(match message.split_first().filter(|(_, bytes)| !bytes.is_empty()) {
            Some((&STDOUT, bytes)) => Some(Event::Stdout(bytes.to_vec())),
            Some((&STDERR, bytes)) => Some(Event::Stderr(bytes.to_vec())),
            Some((&STATUS, bytes)) => {
                Some(Event::Exit(exit_code(bytes).map_err(|error| error.during(&self.link.call))?))
            }
            _ => None,
        })
    }
}

impl Iterator for Session {
    type Item = Result<Event>;

    fn next(&mut self) -> Option<Result<Event>> {
        while !self.has_ended {
            if let Some(event) = self.receive(false).transpose() {
                self.has_ended = matches!(event, Ok(Event::Exit(_)) | Err(_));
                return Some(event);
            }
        }
        None
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.link.hang_up();
    }
}

/// The error is for a command that could not be run at all.
fn exit_code(status: &[u8]) -> Result<i32> {
    let status: Status = serde_json::from_slice(status).map_err(Error::undecodable)?;
    if status.is_success() {
        return Ok(0);
    }
    let mut causes = status.details.iter().flat_map(|details| &details.causes);
    let code = causes
        .find(|cause| cause.reason == "ExitCode")
        .and_then(|cause| cause.message.parse().ok());
    code.ok_or_else(|| status.into())
}

fn check_can_close(link: &Link) -> Result<()> {
    let why = "the server cannot end a command's input, which takes Kubernetes 1.30 or later";
    if link.can_close_streams { Ok(()) } else { Err(link.error(ErrorKind::Invalid, why)) }
}

impl Output {
    /// The output of a command that exited with 0, as text. Any other code is an error, which
    /// repeats the end of the error output.
    pub fn success(self) -> Result<String> {
        if self.code != 0 {
            let end = String::from_utf8_lossy(
                &self.stderr[self.stderr.len().saturating_sub(QUOTED_STDERR)..],
            );
            return Err(Error::other(format!(
                "the command exited with {}: {:?}",
                self.code,
                end.trim()
            )));
        }
        String::from_utf8(self.stdout)
            .map_err(|error| Error::caused_by(ErrorKind::Decode, error.utf8_error()))
    }
}

impl Input {
    /// Ends the input, which dropping this does not do.
    pub fn close(self) -> Result<()> {
        check_can_close(&self.0)?;
        self.0.send(CLOSE, &[STDIN]).map(drop)
    }

    /// Sets the size of the command's terminal.
    pub fn resize(&self, columns: u16, rows: u16) -> Result<()> {
        self.0
            .send(RESIZE, json!({ "Width": columns, "Height": rows }).to_string().as_bytes())
            .map(drop)
    }
}

impl Write for Input {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.send(STDIN, bytes).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct Kept(Vec<u8>);

impl Write for Kept {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > MAX_OUTPUT {
            return Err(io::Error::other(format!(
                "the output is over {MAX_OUTPUT} bytes; use `pipe`"
            )));
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

// What a command prints stays out of these: it may be a secret.
impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stdout(bytes) => write!(f, "Stdout({} bytes)", bytes.len()),
            Self::Stderr(bytes) => write!(f, "Stderr({} bytes)", bytes.len()),
            Self::Exit(code) => write!(f, "Exit({code})"),
        }
    }
}

impl fmt::Debug for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Output").field("code", &self.code).finish_non_exhaustive()
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Session").field(&self.link.call).finish()
    }
}

impl fmt::Debug for Input {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Input").field(&self.0.call).finish()
    }
}
