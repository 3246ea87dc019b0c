//! The error of every parser here.

use std::{error, fmt};

/// A quantity, a selector or the like is not well formed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SyntaxError {
    what: &'static str,
    text: String,
    reason: String,
}

impl SyntaxError {
    pub(crate) fn new(what: &'static str, text: &str, reason: impl Into<String>) -> Self {
        Self { what, text: text.chars().take(300).collect(), reason: reason.into() }
    }

    /// The rule that the text breaks, without the text.
    pub fn reason(&self) -> &str {
        &self.reason
    }
}

impl fmt::Display for SyntaxError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "invalid {} {:?}: {}", self.what, self.text, self.reason)
    }
}

impl error::Error for SyntaxError {}
