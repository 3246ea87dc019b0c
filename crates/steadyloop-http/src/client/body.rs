//! The body of a response, read as it arrives.

use std::fmt;
use std::io::{self, BufRead, BufReader, Read};
use std::sync::Arc;
use std::time::Duration;

use http::Response;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH};
use steadyloop::Stop;

use super::content::Content;
use super::error::{Error, ErrorKind};
use crate::socket::{IoControl, Timeout};

const BUFFER: usize = 16 * 1024;

/// The body of a response, with gzip undone. The request's stop signal and time-out still apply.
///
/// Read to its end and dropped, it leaves its connection for the next request. The errors of its
/// [`Read`] hold an [`Error`], which [`io::Error::downcast`] gives back.
pub struct Body {
    reader: BufReader<Content>,
    control: Arc<IoControl>,
    stop: Stop,
    origin: String,
}

impl Body {
    pub(super) fn decode(
        response: Response<impl Read + Send + Sync + 'static>,
        is_empty: bool,
        control: Arc<IoControl>,
        stop: Stop,
        origin: String,
    ) -> Response<Self> {
        let (mut head, raw) = response.into_parts();
        let is_gzip = !is_empty
            && head
                .headers
                .get(CONTENT_ENCODING)
                .is_some_and(|coding| coding.as_bytes().eq_ignore_ascii_case(b"gzip"));
        if is_gzip {
            head.headers.remove(CONTENT_ENCODING);
            head.headers.remove(CONTENT_LENGTH);
        }
        let reader = BufReader::with_capacity(BUFFER, Content::new(raw, is_gzip));
        Response::from_parts(head, Self { reader, control, stop, origin })
    }

    /// Lifts the request's time-out, for a stream with no set end. From here on, only a silence
    /// of `timeout` fails it. `Duration::MAX` allows any silence.
    pub fn set_idle_timeout(&mut self, timeout: Duration) {
        self.control.set_timeout(Timeout::Idle(timeout));
    }

    /// The rest of the body, if that is at most `limit` bytes.
    pub fn bytes(mut self, limit: usize) -> Result<Vec<u8>, Error> {
        let mut bytes: Vec<u8> = self.reader.buffer().to_vec();
        let fits = self.reader.get_mut().read_within(&mut bytes, limit);
        let fits: bool = fits.map_err(|error| failure(&self.origin, error))?;
        if fits { Ok(bytes) } else { Err(self.too_large("the body", limit)) }
    }

    /// Replaces `line` with the next line of at most `limit` bytes, without its `\n`. Returns
    /// `false` at the end of the body. A line that a broken connection cut short is an error.
    pub fn next_line(&mut self, line: &mut Vec<u8>, limit: usize) -> Result<bool, Error> {
        line.clear();
        self.stop.check().map_err(|stopped| failure(&self.origin, stopped.into()))?;
        let max_read = (limit as u64).saturating_add(1);
        let read = (&mut self.reader).take(max_read).read_until(b'\n', line);
        let read = read.map_err(|error| failure(&self.origin, error))?;
        line.pop_if(|last| *last == b'\n');
        if line.len() > limit { Err(self.too_large("a line", limit)) } else { Ok(read > 0) }
    }

    /// Whether a whole line has been buffered, so that [`next_line`](Self::next_line) will not wait.
    pub fn has_line(&self) -> bool {
        self.reader.buffer().contains(&b'\n')
    }

    fn too_large(&self, what: &str, limit: usize) -> Error {
        let cause = format!("{what} is over the limit of {limit} bytes");
        Error::new(ErrorKind::TooLarge, true, &self.origin, Some(cause.into()))
    }
}

fn failure(origin: &str, error: io::Error) -> Error {
    Error::from_io(error, true, origin)
}

impl Read for Body {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.reader.read(buffer).map_err(|error| failure(&self.origin, error).into())
    }
}

impl BufRead for Body {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        self.reader.fill_buf().map_err(|error| failure(&self.origin, error).into())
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
