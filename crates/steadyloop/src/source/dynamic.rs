//! Sources that are added and removed while the controller runs.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Source, SourceKind};
use crate::notify::Notify;

/// A changing set of sources, each under a label. Cheap to clone; it serves one controller.
///
/// The controller does not wait for these to sync, and goes on if one never does, so reading such a
/// cache can fail with [`NotSynced`](crate::informer::NotSynced). If a thread cannot be spawned for
/// one, that is reported and retried, and the others keep running.
///
/// ```
/// use std::time::Duration;
/// use steadyloop::source;
///
/// let tenants = source::Dynamic::new(); // the controller returns `tenants.source()`
/// tenants.insert("acme", source::every(Duration::from_secs(60), "acme"));
/// tenants.remove("acme");
/// assert!(!tenants.contains("acme"));
/// ```
pub struct Dynamic<K>(Arc<Mutex<Set<K>>>);

struct Set<K> {
    labels: BTreeSet<String>,
    edits: Vec<Edit<K>>,
    notify: Option<Notify>,
}

/// A source to start under a label, or `None` to stop the one that has it.
pub(crate) struct Edit<K> {
    pub(crate) label: String,
    pub(crate) source: Option<Source<'static, K>>,
}

impl<K> Dynamic<K> {
    /// An empty set.
    pub fn new() -> Self {
        Self(Arc::new(Mutex::new(Set { labels: BTreeSet::new(), edits: Vec::new(), notify: None })))
    }

    /// The source for the controller to return.
    pub fn source<'a>(&self) -> Source<'a, K> {
        Source::one("dynamic", SourceKind::Dynamic(self.clone()))
    }

    /// Starts `source`, and stops what had this label before.
    pub fn insert(&self, label: impl Into<String>, source: Source<'static, K>) {
        self.edit(Edit { label: label.into(), source: Some(source) });
    }

    /// Stops the source with this label. Keys that it has queued still run.
    pub fn remove(&self, label: &str) {
        self.edit(Edit { label: label.to_owned(), source: None });
    }

    /// Whether a source has this label.
    pub fn contains(&self, label: &str) -> bool {
        self.0.lock().labels.contains(label)
    }

    fn edit(&self, edit: Edit<K>) {
        let mut set = self.0.lock();
        if edit.source.is_some() {
            set.labels.insert(edit.label.clone());
        } else {
            set.labels.remove(&edit.label);
        }
        set.edits.push(edit);
        if let Some(notify) = &set.notify {
            notify.notify();
        }
    }

    /// Notifies of each edit. Returns false if another controller has the set.
    pub(crate) fn attach(&self, notify: &Notify) -> bool {
        let mut set = self.0.lock();
        let is_free = set.notify.is_none();
        set.notify.get_or_insert_with(|| notify.clone());
        is_free
    }

    /// Returns the edits since the last call.
    pub(crate) fn take_edits(&self) -> Vec<Edit<K>> {
        std::mem::take(&mut self.0.lock().edits)
    }

    /// The sources ended with their controller.
    pub(crate) fn detach(&self) {
        let mut set = self.0.lock();
        (set.notify, set.labels) = (None, BTreeSet::new());
        set.edits.clear();
    }
}

impl<K> Clone for Dynamic<K> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<K> Default for Dynamic<K> {
    fn default() -> Self {
        Self::new()
    }
}

impl<K> fmt::Debug for Dynamic<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(&self.0.lock().labels).finish()
    }
}
