//! Results go to stdout, and everything else to stderr. Either may have been closed.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};
use std::sync::{Mutex, MutexGuard, PoisonError};

use console::Term;
use log::LevelFilter;

use crate::failure::Failure;

/// The lines at the foot of the terminal that are redrawn in place. Other text goes above them.
static LIVE_LINES: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// Writes a result. A reader that has had enough, such as `head`, is no failure.
pub(crate) fn print(bytes: &[u8]) -> Result<(), Failure> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(Failure::failed(format_args!("cannot write to standard output: {error}")))
        }
        _ => Ok(()),
    }
}

/// Writes one line to stderr.
pub(crate) fn note(line: impl Display) {
    let live = live_lines();
    redraw(live.len(), &(printable(&line.to_string()) + "\n"), &live);
}

/// Replaces the live lines, which must fit the terminal.
pub(crate) fn show_live(lines: Vec<String>) {
    let mut live = live_lines();
    if *live != lines {
        redraw(live.len(), "", &lines);
        *live = lines;
    }
}

/// The rows and columns of stderr, if it is a terminal that can redraw.
pub(crate) fn terminal_size() -> Option<(usize, usize)> {
    let is_dumb = std::env::var_os("TERM").is_some_and(|name| name == "dumb");
    let (rows, columns) = Term::stderr().size_checked().filter(|_| !is_dumb)?;
    Some((rows.into(), columns.into()))
}

/// Text from files and objects must not be able to steer the terminal.
pub(crate) fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// Logs at `level`, unless `RUST_LOG` says otherwise.
pub(crate) fn start_logging(level: LevelFilter) {
    let mut logger = env_logger::Builder::new();
    logger.filter_level(level).parse_default_env();
    logger.target(env_logger::Target::Pipe(Box::new(LogLines))).init();
}

struct LogLines;

impl Write for LogLines {
    /// The logger hands over one whole record at a time.
    fn write(&mut self, record: &[u8]) -> io::Result<usize> {
        note(String::from_utf8_lossy(record).trim_end());
        Ok(record.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn live_lines() -> MutexGuard<'static, Vec<String>> {
    LIVE_LINES.lock().unwrap_or_else(PoisonError::into_inner)
}

/// One write, so that the terminal does not flicker.
fn redraw(drawn: usize, above: &str, live: &[String]) {
    let erase = if drawn == 0 { String::new() } else { format!("\r\x1b[{drawn}A\x1b[J") };
    let live: String = live.iter().flat_map(|line| [line, "\n"]).collect();
    let _ = io::stderr().write_all([&erase, above, &live].concat().as_bytes());
}
