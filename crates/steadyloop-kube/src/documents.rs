//! Reads YAML and JSON files as kubectl does, and as people really save them.
//!
//! This is shared with the other steadyloop crates, and is not part of the public API.

use std::borrow::Cow;
use std::io::{self, Read};
use std::{error, fmt};

use serde_json::Value;
use serde_saphyr::{DuplicateKeyPolicy, Spanned};

/// The most bytes in one file.
pub const LARGEST_FILE: usize = 64 << 20;
const DEEPEST_NESTING: usize = 100;
const MOST_NODES: usize = 4_000_000;
const MOST_NODES_FROM_ALIASES: usize = 1_000_000;

/// One document of a file.
#[derive(Clone, Debug, PartialEq)]
pub struct Document {
    /// Where it starts, counted from 1.
    pub line: usize,
    /// Its content, which is never `null`.
    pub value: Value,
}

/// Why a file cannot be read. It never quotes a line of the file, which may hold secrets.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Malformed {
    /// Where, counted from 1, if that is known.
    pub line: Option<usize>,
    /// What is wrong.
    pub message: String,
}

/// Reads `input` to its end, or until it is too large for [`parse`], which then says so.
pub fn read_bounded(input: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    input.take(LARGEST_FILE as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// The documents of a YAML file or of a stream of JSON objects, without the empty ones.
pub fn parse(bytes: &[u8]) -> Result<Vec<Document>, Malformed> {
    if bytes.len() > LARGEST_FILE {
        return Err(Malformed::new(None, format!("larger than {} MiB", LARGEST_FILE >> 20)));
    }
    let text = decode(bytes)?;
    // Files that were joined with `cat` have a byte order mark at the start of each.
    let text = text.trim_start_matches('\u{feff}').replace("\n\u{feff}", "\n");
    let mut documents = if text.trim_start().starts_with('{') {
        // YAML's flow style starts the same way.
        parse_json(&text).or_else(|not_json| parse_yaml(&text).map_err(|_| not_json))?
    } else {
        parse_yaml(&text)?
    };
    documents.retain(|document| !document.value.is_null());
    Ok(documents)
}

fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, Malformed> {
    let unit = match bytes {
        [0xff, 0xfe, ..] | [1..=0xff, 0, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] | [0, 1..=0xff, ..] => u16::from_be_bytes,
        _ => {
            return str::from_utf8(bytes).map(Cow::Borrowed).map_err(|error| {
                let line = 1 + newlines(&bytes[..error.valid_up_to()]);
                Malformed::new(Some(line), "not UTF-8 text; save the file as UTF-8")
            });
        }
    };
    let (pairs, rest) = bytes.as_chunks();
    let text: Result<String, _> = char::decode_utf16(pairs.iter().copied().map(unit)).collect();
    let text = text.ok().filter(|text| rest.is_empty() && !text.contains('\0'));
    text.map(Cow::Owned).ok_or_else(|| Malformed::new(None, "neither UTF-8 nor UTF-16 text"))
}

fn parse_json(text: &str) -> Result<Vec<Document>, Malformed> {
    let mut stream = serde_json::Deserializer::from_str(text).into_iter();
    let mut documents = Vec::new();
    let (mut line, mut counted) = (1, 0);
    loop {
        let start = text.len() - text[stream.byte_offset()..].trim_start().len();
        line += newlines(&text.as_bytes()[counted..start]);
        counted = start;
        match stream.next() {
            None => return Ok(documents),
            Some(Ok(value)) => documents.push(Document { line, value }),
            Some(Err(error)) => return Err(Malformed::located(Some(error.line()), &error)),
        }
    }
}

fn parse_yaml(text: &str) -> Result<Vec<Document>, Malformed> {
    let options = serde_saphyr::options! {
        legacy_octal_numbers: true,
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_depth: DEEPEST_NESTING,
            max_documents: MOST_NODES,
            max_nodes: MOST_NODES,
            max_events: 2 * MOST_NODES,
            max_aliases: MOST_NODES_FROM_ALIASES,
            max_merge_keys: MOST_NODES_FROM_ALIASES,
            enforce_alias_anchor_ratio: false,
        },
        alias_limits: serde_saphyr::alias_limits! {
            max_total_replayed_events: MOST_NODES_FROM_ALIASES,
        },
    };
    let line_of = |location: serde_saphyr::Location| location.line() as usize;
    let documents: Vec<Spanned<Value>> = serde_saphyr::from_multiple_with_options(text, options)
        .map_err(|error| Malformed::located(error.location().map(line_of), &error))?;
    let document = |it: Spanned<Value>| Document { line: line_of(it.referenced), value: it.value };
    Ok(documents.into_iter().map(document).collect())
}

fn newlines(bytes: &[u8]) -> usize {
    bytes.iter().filter(|byte| **byte == b'\n').count()
}

impl Malformed {
    fn new(line: Option<usize>, message: impl Into<String>) -> Self {
        Self { line, message: message.into() }
    }

    /// From a parser's error, which ends by saying the line itself.
    fn located(line: Option<usize>, error: &dyn error::Error) -> Self {
        let message = error.to_string();
        Self::new(line, message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause))
    }
}

impl fmt::Display for Malformed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(line) = self.line {
            write!(f, "line {line}: ")?;
        }
        f.write_str(&self.message)
    }
}

impl error::Error for Malformed {}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn lines_and_values(bytes: &[u8]) -> Vec<(usize, Value)> {
        parse(bytes).unwrap().into_iter().map(|it| (it.line, it.value)).collect()
    }

    #[test]
    fn files_read_alike_however_they_were_saved() {
        let clean = "# note\n---\n---\nmode: 0644\ntext: |\n  é\n---\nkey: 1\nkey: 2\n";
        let expected = [(4, json!({"mode": 420, "text": "é\n"})), (8, json!({"key": 2}))];
        let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
        let little: Vec<_> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let big: Vec<_> = clean.encode_utf16().flat_map(u16::to_be_bytes).collect();
        for bytes in [clean.as_bytes(), windows.as_bytes(), &little, &big] {
            assert_eq!(lines_and_values(bytes), expected);
        }
        assert_eq!(lines_and_values(b""), []);
    }

    #[test]
    fn json_streams_and_flow_style_yaml_both_read() {
        let expected = [(2, json!({"a": 1})), (4, json!({"b": 2}))];
        assert_eq!(lines_and_values(b"\n{\"a\":\n\t1}\n{\"b\": 2}\n"), expected);
        assert_eq!(lines_and_values(b"\n{a: 1}\n---\n{b: 2}\n"), expected);
    }

    #[test]
    fn an_error_gives_the_line_and_does_not_quote_it() {
        for bytes in [&b"a: 1\ntoken: secret: b\n"[..], b"{\"a\":\n\"secret\" 1}", b"a: 1\nb: \xe9"]
        {
            let error = parse(bytes).unwrap_err();
            assert_eq!(error.line, Some(2), "{error}");
            assert!(!error.to_string().contains("secret"), "{error}");
        }
    }

    #[test]
    fn deep_nesting_and_expanding_aliases_are_refused() {
        assert!(parse("[".repeat(10_000).as_bytes()).is_err());
        assert!(parse("{\"a\":".repeat(10_000).as_bytes()).is_err());
        let long = format!("a: &a {}\nb: [{}]", "x".repeat(100_000), "*a,".repeat(100_000));
        assert!(parse(long.as_bytes()).is_err());
    }
}
