//! Reads a group's output as lines.

use std::io::{self, PipeReader, Read};
use std::sync::Arc;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, ioctl_fionread};
use steadyloop::Panic;

/// A longer line is handed over in pieces.
const MAX_LINE_BYTES: usize = 16 * 1024;

pub(crate) type LineHook = Arc<dyn Fn(&[u8]) + Send + Sync>;

/// Reads until every writer has closed `output`, or `finish` is closed: a process that left the
/// group may hold `output` open for ever.
pub(crate) fn read_lines(
    mut output: PipeReader,
    finish: &PipeReader,
    hook: &LineHook,
) -> io::Result<()> {
    let mut pending = Vec::new();
    loop {
        let mut waits = [PollFd::new(&output, PollFlags::IN), PollFd::new(finish, PollFlags::IN)];
        match poll(&mut waits, None) {
            Err(Errno::INTR) => continue,
            polled => polled?,
        };
        let is_finished = !waits[1].revents().is_empty();
        // A pipe that is readable and empty has no writer left.
        let available = ioctl_fionread(&output)?;
        output.by_ref().take(available).read_to_end(&mut pending)?;
        let is_last = is_finished || available == 0;
        let handed = hand_over(&pending, is_last, hook);
        pending.drain(..handed);
        if is_last {
            return Ok(());
        }
    }
}

/// Calls `hook` with each whole line, and returns how many bytes that used.
fn hand_over(bytes: &[u8], is_last: bool, hook: &LineHook) -> usize {
    let mut rest = bytes;
    loop {
        let end = rest.iter().take(MAX_LINE_BYTES + 1).position(|byte| *byte == b'\n');
        let (line, after) = match end {
            Some(end) => (&rest[..end], &rest[end + 1..]),
            None if rest.len() > MAX_LINE_BYTES => rest.split_at(MAX_LINE_BYTES),
            None if is_last && !rest.is_empty() => rest.split_at(rest.len()),
            None => return bytes.len() - rest.len(),
        };
        // If the reading stopped, the process would block on a full pipe.
        if let Err(panic) = Panic::catch(|| hook(line)) {
            log::error!("an output hook {panic}");
        }
        rest = after;
    }
}

/// A line as text that cannot forge log lines or drive a terminal.
pub(crate) fn printable(line: &[u8]) -> String {
    let text = String::from_utf8_lossy(line.trim_ascii_end());
    text.replace(|character: char| character.is_control() && character != '\t', "\u{fffd}")
}
