//! What a key must be.

use std::fmt::Debug;
use std::hash::Hash;

use crate::failure::Panic;

/// The bounds of [`Controller::Key`](crate::Controller::Key), under one name.
pub(crate) trait Key: Clone + Eq + Hash + Debug + Send + Sync + 'static {}

impl<K: Clone + Eq + Hash + Debug + Send + Sync + 'static> Key for K {}

/// The key as logs and reports show it, even if its `Debug` panics.
pub(crate) fn key_text(key: &impl Debug) -> String {
    Panic::catch(|| format!("{key:?}")).unwrap_or_else(|panic| format!("(a key that {panic})"))
}
