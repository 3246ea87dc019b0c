//! Reads YAML and JSON files as kubectl does, and as people really save them.
//!
//! - A file gives the values that kubectl would send, with a warning where those may surprise.
//! - Size, nesting and what aliases expand to are counted while the values are built. A large
//!   file has a dry run first, so refusing it takes little more memory than its text.
//! - No message quotes a value, which may be a secret.
//!
//! This is shared with the other steadyloop crates, and is not part of the public API.

mod json;
mod list;
mod scalar;
mod text;
mod tree;
mod yaml;

use std::{error, fmt};

use serde_json::Value;

pub use list::objects;
pub(crate) use text::from_utf16;
pub use text::read_bounded;
use tree::Pass;

/// Values can take a hundred times the memory of their text.
const LARGE_FILE: usize = 1 << 20;

/// One document of a file.
#[derive(Clone, Debug, PartialEq)]
pub struct Document {
    /// Where it starts, counted from 1.
    pub line: usize,
    /// Its content, which is never `null`.
    pub value: Value,
    /// What was probably not meant, such as a key that is given twice. Each starts with its field.
    pub warnings: Vec<String>,
}

/// Why a file cannot be read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Malformed {
    /// Where, counted from 1, if that is known.
    pub line: Option<usize>,
    /// What is wrong.
    pub message: String,
}

/// The documents of a YAML file or of a stream of JSON objects, without the empty ones.
pub fn parse(bytes: &[u8]) -> Result<Vec<Document>, Malformed> {
    let text = text::decode(bytes)?;
    let read = |pass: Pass| {
        let documents = if text.trim_start().starts_with('{') {
            json_or_flow_yaml(&text, pass)
        } else {
            yaml::parse(&text, pass)
        };
        documents.map_err(|fault| text::with_advice(fault, &text))
    };
    if text.len() > LARGE_FILE {
        read(Pass::DryRun)?;
    }
    read(Pass::Build)
}

fn json_or_flow_yaml(text: &str, pass: Pass) -> Result<Vec<Document>, Malformed> {
    match json::parse(text, pass) {
        Ok(documents) => Ok(documents),
        Err(json::Fault::Content(fault)) => Err(fault),
        // If both parsers fail, the one that got further has the more useful error.
        Err(json::Fault::Syntax(not_json)) => yaml::parse(text, pass)
            .map_err(|not_yaml| if not_yaml.line > not_json.line { not_yaml } else { not_json }),
    }
}

impl Malformed {
    fn at(line: usize, message: impl Into<String>) -> Self {
        Self { line: Some(line), message: message.into() }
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
mod tests;
