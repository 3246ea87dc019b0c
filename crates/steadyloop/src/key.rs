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

/// Whether `text` is the key's [text](key_text), or the string that it quotes. It allocates nothing,
/// since it may be asked of millions of keys.
pub(crate) fn has_text(key: &impl Debug, text: &str) -> bool {
    let prints_as = |expected: &mut dyn Iterator<Item = char>| {
        let mut comparison = Comparison { expected, is_equal: true };
        let printed = Panic::catch(|| write!(comparison, "{key:?}"));
        printed.is_ok() && comparison.is_equal && comparison.expected.next().is_none()
    };
    // Unlike `escape_debug`, a string's `Debug` leaves an apostrophe alone.
    let escaped =
        text.chars().flat_map(|letter| letter.escape_debug().skip((letter == '\'').into()));
    prints_as(&mut text.chars()) || prints_as(&mut ['"'].into_iter().chain(escaped).chain(['"']))
}

struct Comparison<'a> {
    expected: &'a mut dyn Iterator<Item = char>,
    is_equal: bool,
}

impl Write for Comparison<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.is_equal =
            self.is_equal && text.chars().all(|letter| self.expected.next() == Some(letter));
        Ok(())
    }
}
