//! The controllers that listen to one informer, and the changes that each has yet to map.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::cache::Change;
use crate::failure::Panic;
use crate::notify::Notify;

/// The informer reads nothing more while a subscriber has this many changes left to map.
const BACKLOG_LIMIT: usize = 4096;

/// The changes of one event or one list. Every subscriber shares them.
pub(crate) type Batch<K, T> = Arc<Vec<Change<K, T>>>;

/// Whether a subscriber wants to hear of a change.
pub(crate) type ChangeFilter<K, T> = Arc<dyn Fn(&Change<K, T>) -> bool + Send + Sync>;

pub(super) struct Subscribers<K, T> {
    by_id: BTreeMap<u64, Subscriber<K, T>>,
    next_id: u64,
}

struct Subscriber<K, T> {
    notify: Notify,
    /// `None` until it has asked for changes; till then it hears only of the informer's status.
    backlog: Option<Vec<Batch<K, T>>>,
    /// How many changes the backlog holds.
    behind: usize,
    filter: Option<ChangeFilter<K, T>>,
}

impl<K, T> Subscribers<K, T> {
    pub(super) fn new() -> Self {
        Self { by_id: BTreeMap::new(), next_id: 0 }
    }

    pub(super) fn add(&mut self, notify: Notify) -> u64 {
        self.next_id += 1;
        self.by_id
            .insert(self.next_id, Subscriber { notify, backlog: None, behind: 0, filter: None });
        self.next_id
    }

    pub(super) fn remove(&mut self, id: u64) {
        self.by_id.remove(&id);
    }

    pub(super) fn publish(&mut self, changes: &Batch<K, T>) {
        for subscriber in self.by_id.values_mut().filter(|_| !changes.is_empty()) {
            // A filter that panics does so again in the mapper, where that is reported.
            let passes = |filter: &ChangeFilter<K, T>| {
                Panic::catch(|| changes.iter().any(&**filter)).unwrap_or(true)
            };
            if let Some(backlog) = &mut subscriber.backlog
                && subscriber.filter.as_ref().is_none_or(passes)
            {
                backlog.push(Arc::clone(changes));
                subscriber.behind += changes.len();
                subscriber.notify.notify();
            }
        }
    }

    /// The changes since the last call, or `None` on the first. Until the next call, a batch is left
    /// out if none of its changes passes `filter`.
    pub(super) fn take(
        &mut self,
        id: u64,
        filter: Option<ChangeFilter<K, T>>,
    ) -> Option<Vec<Batch<K, T>>> {
        let subscriber = self.by_id.get_mut(&id)?;
        subscriber.behind = 0;
        subscriber.filter = filter;
        subscriber.backlog.replace(Vec::new())
    }

    pub(super) fn notify_all(&self) {
        self.by_id.values().for_each(|subscriber| subscriber.notify.notify());
    }

    pub(super) fn have_room(&self) -> bool {
        self.by_id.values().all(|subscriber| subscriber.behind < BACKLOG_LIMIT)
    }
}
