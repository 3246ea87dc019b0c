//! Containers' logs: for the present run and the one before, two files of bounded size each.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, mem};

use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use steadyloop::Context;
use steadyloop::service::{Broadcaster, Subscriber};

use super::folders::create_private;
use crate::status::wall;

const FILE_BYTES: usize = 1 << 20;
/// A follower that falls this many lines behind is cut off.
const FOLLOWER_LINES: usize = 4096;
/// Each run's files, with the older first.
const CURRENT: [&str; 2] = ["current.log.1", "current.log"];
const PREVIOUS: [&str; 2] = ["previous.log.1", "previous.log"];

/// Which lines of a log to read. The default is all that the present run has printed so far.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct LogQuery {
    /// Goes on until the container ends.
    pub follow: bool,
    /// Reads the run before the present one.
    pub previous: bool,
    /// Puts the time before each line.
    pub timestamps: bool,
    /// Starts this many lines from the end.
    pub tail_lines: Option<usize>,
    /// Ends after this many bytes.
    pub limit_bytes: Option<usize>,
    /// Starts this long ago.
    pub since: Option<Duration>,
    /// Starts at this time.
    pub since_time: Option<Timestamp>,
}

/// The lines that a [`LogQuery`] asked for.
pub struct LogStream {
    query: LogQuery,
    stored: Vec<u8>,
    subscriber: Option<Subscriber<Arc<[u8]>>>,
}

/// One container's log. Each stored line starts with its time and a space.
pub(super) struct Log {
    folder: PathBuf,
    writing: Mutex<Option<Writing>>,
}

struct Writing {
    file: File,
    bytes: usize,
    followers: Broadcaster<Arc<[u8]>>,
}

pub(super) fn not_started(container: &str) -> io::Error {
    io::Error::new(io::ErrorKind::NotFound, format!("container {container:?} has not started"))
}

impl Log {
    pub(super) fn new(folder: PathBuf) -> Self {
        Self { folder, writing: Mutex::default() }
    }

    /// Whether the container was ever started, by this agent or an earlier one.
    pub(super) fn exists(&self) -> bool {
        self.folder.join(CURRENT[1]).exists()
    }

    pub(super) fn begin_run(&self) -> io::Result<()> {
        let mut writing = self.writing.lock();
        create_private(&self.folder)?;
        for (current, previous) in CURRENT.into_iter().zip(PREVIOUS) {
            // Either may not exist.
            fs::remove_file(self.folder.join(previous)).ok();
            fs::rename(self.folder.join(current), self.folder.join(previous)).ok();
        }
        let file = File::create(self.folder.join(CURRENT[1]))?;
        *writing = Some(Writing { file, bytes: 0, followers: Broadcaster::new(FOLLOWER_LINES) });
        Ok(())
    }

    pub(super) fn end_run(&self) {
        self.writing.lock().take();
    }

    pub(super) fn append(&self, time: Timestamp, text: &[u8]) -> io::Result<()> {
        let line = [format!("{time:.9} ").as_bytes(), text, b"\n"].concat();
        let mut writing = self.writing.lock();
        let Some(writing) = writing.as_mut() else { return Ok(()) };
        writing.followers.send(line[..].into());
        if writing.bytes + line.len() > FILE_BYTES {
            let [older, newer] = CURRENT.map(|name| self.folder.join(name));
            fs::rename(&newer, older)?;
            (writing.file, writing.bytes) = (File::create(newer)?, 0);
        }
        writing.bytes += line.len();
        writing.file.write_all(&line)
    }

    pub(super) fn open(&self, cx: &Context, query: &LogQuery) -> io::Result<LogStream> {
        // Held, so that no line falls between what is stored and what is followed.
        let writing = self.writing.lock();
        // Between two runs, the one that crashed is the previous one too.
        let is_between_runs = writing.is_none();
        let files = if query.previous && !is_between_runs { PREVIOUS } else { CURRENT };
        let [older, newer] = files.map(|name| fs::read(self.folder.join(name)));
        let newer = newer.map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => io::Error::new(error.kind(), "there has been no such run"),
            _ => error,
        })?;
        let followed = writing.as_ref().filter(|_| query.follow && !query.previous);
        let ago = query.since.and_then(|since| wall(cx).checked_sub(since).ok());
        Ok(LogStream {
            query: LogQuery { since_time: query.since_time.max(ago), ..query.clone() },
            stored: [older.unwrap_or_default(), newer].concat(),
            subscriber: followed.map(|writing| writing.followers.subscribe()),
        })
    }
}

impl LogStream {
    /// Writes the lines to `out`. When following, it returns once the container ends or `cx` stops.
    pub fn copy_to(mut self, out: &mut dyn Write, cx: &Context) -> io::Result<()> {
        let mut room = self.query.limit_bytes.unwrap_or(usize::MAX);
        let mut send = |text: &[u8]| {
            let fitting = &text[..text.len().min(room)];
            room -= fitting.len();
            out.write_all(fitting).and_then(|()| out.flush()).map(|()| room > 0)
        };
        let stored = mem::take(&mut self.stored);
        let lines: Vec<_> = stored.split_inclusive(|byte| *byte == b'\n').collect();
        let skipped = lines.len().saturating_sub(self.query.tail_lines.unwrap_or(usize::MAX));
        let shown: Vec<_> = lines[skipped..].iter().map(|line| self.shown(line)).collect();
        let mut has_room = send(&shown.concat())?;

        let Some(subscriber) = &self.subscriber else { return Ok(()) };
        while has_room && let Ok(line) = subscriber.recv(cx) {
            has_room = send(self.shown(&line))?;
        }
        if subscriber.was_cut_off() {
            return Err(io::Error::other("the container prints faster than its log is read"));
        }
        Ok(())
    }

    /// As much of a stored line as the query asks for.
    fn shown<'a>(&self, line: &'a [u8]) -> &'a [u8] {
        let mut parts = line.splitn(2, |byte| *byte == b' ');
        let (time, text) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
        let time = || str::from_utf8(time).ok()?.parse::<Timestamp>().ok();
        match self.query.since_time {
            Some(since) if time() < Some(since) => &[],
            _ if self.query.timestamps => line,
            _ => text,
        }
    }
}

impl fmt::Debug for LogStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("LogStream").field(&self.query).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn text(stream: LogStream) -> String {
        let mut bytes = Vec::new();
        stream.copy_to(&mut bytes, &Context::background()).unwrap();
        String::from_utf8(bytes).unwrap()
    }

    #[test]
    fn a_chatty_container_keeps_its_latest_lines_in_bounded_space() {
        let folder = tempfile::tempdir().unwrap();
        let log = Log::new(folder.path().into());
        log.begin_run().unwrap();
        for line in 0..500 {
            log.append(Timestamp::UNIX_EPOCH, format!("{line:10000}").as_bytes()).unwrap();
        }
        let kept = text(log.open(&Context::background(), &LogQuery::default()).unwrap());
        assert!((FILE_BYTES..=2 * FILE_BYTES).contains(&kept.len()));
        assert!(kept.ends_with(" 499\n"));
    }

    #[test]
    fn a_follower_gets_the_tail_and_then_the_rest_of_the_run() {
        let (folder, cx) = (tempfile::tempdir().unwrap(), Context::background());
        let log = Log::new(folder.path().into());
        let print =
            |second, text| log.append(Timestamp::from_second(second).unwrap(), text).unwrap();
        log.begin_run().unwrap();
        print(1, b"a");
        print(2, b"b");
        let follow = LogQuery { follow: true, tail_lines: Some(1), ..LogQuery::default() };
        let following = log.open(&cx, &follow).unwrap();
        print(3, b"c");
        log.end_run();
        assert_eq!(text(following), "b\nc\n");

        log.begin_run().unwrap();
        let since_time = Timestamp::from_second(3).ok();
        let query =
            LogQuery { previous: true, timestamps: true, since_time, ..LogQuery::default() };
        assert_eq!(text(log.open(&cx, &query).unwrap()), "1970-01-01T00:00:03.000000000Z c\n");
    }
}
