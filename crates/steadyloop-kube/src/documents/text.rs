//! From a file's bytes to its text, whichever program saved it.

use std::borrow::Cow;
use std::io::{self, ErrorKind, Read};

use super::Malformed;

const MAX_FILE_SIZE: usize = 64 << 20;
const BYTE_ORDER_MARK: char = '\u{feff}';
pub(super) const NO_BREAK_SPACE: char = '\u{a0}';

/// Reads `input` to its end, or fails past the size limit.
pub fn read_bounded(input: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes: Vec<u8> = Vec::new();
    let mut input = input.take(MAX_FILE_SIZE as u64);
    input.read_to_end(&mut bytes)?;
    // The extra byte is read separately, because appending it would double the buffer.
    if input.limit() == 0 && input.into_inner().read(&mut [0])? > 0 {
        return Err(io::Error::new(ErrorKind::FileTooLarge, too_large()));
    }
    Ok(bytes)
}

fn too_large() -> String {
    format!("larger than {} MiB", MAX_FILE_SIZE >> 20)
}

pub(super) fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, Malformed> {
    if bytes.len() > MAX_FILE_SIZE {
        return Err(Malformed { line: None, message: too_large() });
    }
    let not_text = |before: &[u8]| {
        Malformed::at(1 + newlines(before), "not UTF-8 or UTF-16 text; save the file as UTF-8")
    };
    let text: Cow<'_, str> = match from_utf16(bytes) {
        Some(text) => text.into(),
        None => {
            str::from_utf8(bytes).map_err(|error| not_text(&bytes[..error.valid_up_to()]))?.into()
        }
    };
    if let Some(position) = text.find('\0') {
        return Err(not_text(&text.as_bytes()[..position]));
    }
    if !text.contains(BYTE_ORDER_MARK) {
        return Ok(text);
    }
    // Files that were joined with `cat` have a byte order mark at the start of each.
    Ok(text.split_inclusive('\n').map(|line| line.trim_start_matches(BYTE_ORDER_MARK)).collect())
}

/// The text, if `bytes` are UTF-16, which is what `>` writes in Windows PowerShell.
pub(crate) fn from_utf16(bytes: &[u8]) -> Option<String> {
    let unit = match bytes {
        [0xff, 0xfe, ..] | [1..=0xff, 0, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] | [0, 1..=0xff, ..] => u16::from_be_bytes,
        _ => return None,
    };
    let (pairs, []) = bytes.as_chunks() else { return None };
    char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<_, _>>().ok()
}

pub(super) fn newlines(bytes: &[u8]) -> usize {
    bytes.iter().filter(|byte| **byte == b'\n').count()
}

/// Adds the likely cause, where a parser's words would not lead anyone to it. A parser often
/// notices one line late, and a bad first line later still.
pub(super) fn with_advice(mut fault: Malformed, text: &str) -> Malformed {
    let cause = |line: &str| match line.trim_start() {
        _ if line.contains(NO_BREAK_SPACE) => Some("has a no-break space; type a plain one"),
        code if code.starts_with("```") => Some("is a Markdown fence; remove it"),
        code if code.starts_with("//") || code.starts_with("/*") => {
            Some("is a comment of a kind that neither JSON nor YAML has")
        }
        code if code.contains("{{") => Some("looks like a template; render it first"),
        _ => None,
    };
    let Some(last) = fault.line else { return fault };
    let lines = || (1..=last).zip(text.lines());
    let mut suspects = lines().skip(last.saturating_sub(2)).chain(lines().take(1));
    if let Some((number, cause)) = suspects.find_map(|(at, line)| Some((at, cause(line)?))) {
        fault.message += &format!(" (line {number} {cause})");
    }
    fault
}
