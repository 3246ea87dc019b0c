//! What a key must be.

use std::fmt::Debug;
use std::hash::Hash;

/// The bounds of [`Controller::Key`](crate::Controller::Key), under one name.
pub(crate) trait Key: Clone + Eq + Hash + Debug + Send + Sync + 'static {}

impl<K: Clone + Eq + Hash + Debug + Send + Sync + 'static> Key for K {}
