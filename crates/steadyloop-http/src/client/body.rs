//! The body of a response, read as it arrives.

use std::fmt;
use std::io::{self, BufRead, BufReader, Read};
use std::time::Duration;

use super::error::{Error, ErrorKind};
use super::pool::Loan;
use crate::socket::Patience;

const BUFFER: usize = 16 * 1024;

/// The body of a response, with gzip undone. The request's stop signal and time-out still apply.
///
/// Read to its end and dropped, it leaves its connection for the next request. The errors of its
/// [`Read`] hold an [`Error`], which [`io::Error::downcast`] gives back.
pub struct Body {
    reader: BufReader<ureq::BodyReader<'static>>,
    // After the reader, which has to let go of the connection first.
    loan: Loan,
}

impl Body {
    pub(super) fn new(body: ureq::Body, loan: Loan) -> Self {
        Self { reader: BufReader::with_capacity(BUFFER, body.into_reader()), loan }
    }

    /// Lifts the request's time-out, for a stream with no set end. From here on, only a silence
    /// of `timeout` fails it. `Duration::MAX` allows any silence.
    pub fn set_idle_timeout(&mut self, timeout: Duration) {
        self.loan.lane().route.leash.set(Patience::Idle(timeout));
    }

    /// The rest of the body, if that is at most `limit` bytes.
    pub fn bytes(mut self, limit: usize) -> Result<Vec<u8>, Error> {
        let mut bytes = Vec::new();
        let most = (limit as u64).saturating_add(1);
        (&mut self.reader)
            .take(most)
            .read_to_end(&mut bytes)
            .map_err(|e| failure(&self.loan, e))?;
        if bytes.len() > limit { Err(self.too_large("the body", limit)) } else { Ok(bytes) }
    }

    /// Replaces `line` with the next line of at most `limit` bytes, without its `\n`. Returns
    /// `false` at the end of the body. A line that a broken connection cut short is an error.
    pub fn next_line(&mut self, line: &mut Vec<u8>, limit: usize) -> Result<bool, Error> {
        line.clear();
        self.loan.stop().check().map_err(|stopped| failure(&self.loan, stopped.into()))?;
        let most = (limit as u64).saturating_add(1);
        let read = (&mut self.reader).take(most).read_until(b'\n', line);
        let read = read.map_err(|error| failure(&self.loan, error))?;
        line.pop_if(|last| *last == b'\n');
        if line.len() > limit { Err(self.too_large("a line", limit)) } else { Ok(read > 0) }
    }

    /// Whether a whole line has been buffered, so that [`next_line`](Self::next_line) will not wait.
    pub fn has_line(&self) -> bool {
        self.reader.buffer().contains(&b'\n')
    }

    fn too_large(&self, what: &str, limit: usize) -> Error {
        let origin = self.loan.lane().route.origin.to_string();
        let cause = format!("{what} is over the limit of {limit} bytes");
        Error::new(ErrorKind::TooLarge, true, &origin, Some(cause.into()))
    }
}

fn failure(loan: &Loan, error: io::Error) -> Error {
    let origin = loan.lane().route.origin.to_string();
    match ureq::Error::from(error) {
        ureq::Error::Decompress(_, inner) => Error::from_ureq(inner.into(), true, &origin),
        other => Error::from_ureq(other, true, &origin),
    }
}

impl Read for Body {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.reader.read(buffer).map_err(|error| failure(&self.loan, error).into())
    }
}

impl BufRead for Body {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        self.reader.fill_buf().map_err(|error| failure(&self.loan, error).into())
    }

    fn consume(&mut self, amount: usize) {
        self.reader.consume(amount);
    }
}

impl fmt::Debug for Body {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Body").finish_non_exhaustive()
    }
}
