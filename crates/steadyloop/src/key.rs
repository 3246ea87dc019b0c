//! What a key must be, and how it is shown.

use std::fmt::{self, Debug, Write};
use std::hash::Hash;

use crate::failure::Panic;

/// The bounds of [`Controller::Key`](crate::Controller::Key), under one name.
pub(crate) trait Key: Clone + Eq + Hash + Debug + Send + Sync + 'static {}

impl<K: Clone + Eq + Hash + Debug + Send + Sync + 'static> Key for K {}

/// The key as logs and reports show it, even if its `Debug` panics.
pub(crate) fn key_text(key: &impl Debug) -> String {
    Panic::catch(|| format!("{key:?}")).unwrap_or_else(|panic| format!("(a key that {panic})"))
}

/// What a person calls a key: its [text](key_text), or the string that this quotes.
pub(crate) struct KeyName<'a> {
    pub(crate) text: &'a str,
    quoted: String,
}

/// What is left of each spelling that the output has matched so far.
struct Comparison<'a>([Option<&'a str>; 2]);

impl<'a> KeyName<'a> {
    pub(crate) fn new(text: &'a str) -> Self {
        // Quoting it again would name another key: the string with those quotes in it.
        let is_quoted = text.len() > 1 && text.starts_with('"') && text.ends_with('"');
        Self { text, quoted: if is_quoted { text.to_owned() } else { format!("{text:?}") } }
    }

    /// It allocates nothing, since it may be asked of millions of keys.
    pub(crate) fn names(&self, key: &impl Debug) -> bool {
        let mut comparison = Comparison([Some(self.text), Some(&self.quoted)]);
        Panic::catch(|| write!(comparison, "{key:?}")).is_ok() && comparison.0.contains(&Some(""))
    }
}

impl Write for Comparison<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0 = self.0.map(|rest| rest?.strip_prefix(text));
        Ok(())
    }
}
