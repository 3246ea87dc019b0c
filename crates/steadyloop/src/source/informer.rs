//! Keys from an informer's changes.

use std::fmt::Debug;
use std::sync::Arc;

use super::{Source, SourceKind};
use crate::failure::Panic;
use crate::informer::{Batch, Change, ChangeFilter, Informer, Subscription};
use crate::key::key_text;
use crate::queue::{EnqueueReason, ReasonKind};

/// Turns an informer's changes into a controller's keys, of type `C`.
pub(crate) trait Mapper<C>: Send {
    /// Maps the changes since the last call, or every object on the first. `on_start` is called
    /// first, unless there is nothing to map.
    fn map_changes(&mut self, subscription: &Subscription, on_start: &mut dyn FnMut())
    -> Mapped<C>;
    fn map_all(&mut self, why: ReasonKind) -> Mapped<C>;
}

/// The keys that one round of mapping gave.
pub(crate) struct Mapped<C> {
    pub(crate) keys: Vec<(C, EnqueueReason)>,
    /// The first object on which the mapper panicked, if it did.
    pub(crate) panic: Option<(String, Panic)>,
}

struct MapWith<K, T, F> {
    informer: Informer<K, T>,
    map: F,
    filter: Option<ChangeFilter<K, T>>,
}

/// As a controller's source. Mappers run on one thread for each controller, once all the caches
/// that it names are synced, and may read them.
impl<K, T> Informer<K, T>
where
    K: Clone + Ord + Debug + Send + Sync + 'static,
    T: Send + Sync + 'static,
{
    /// Queues the key of each object that changes.
    pub fn keys<'a>(&self) -> Source<'a, K> {
        self.keys_if(|_| true)
    }

    /// Queues the key of each object whose change passes `filter`. The key of an object that has
    /// never decoded is always queued, so that it shows as failing.
    #[doc(alias = "predicate")]
    pub fn keys_if<'a>(
        &self,
        mut filter: impl FnMut(&Change<K, T>) -> bool + Send + 'a,
    ) -> Source<'a, K> {
        self.source(move |change, emit| {
            if change.is_unreadable() || filter(change) {
                emit(change.key().clone());
            }
        })
    }

    /// Queues the keys that `keys_of` gives for an object that changes, such as its owner's. It is
    /// asked about the object both as it was and as it is.
    pub fn map<'a, C, I: IntoIterator<Item = C>>(
        &self,
        mut keys_of: impl FnMut(&T) -> I + Send + 'a,
    ) -> Source<'a, C> {
        self.source(move |change, emit| change.objects().flat_map(&mut keys_of).for_each(emit))
    }

    /// Queues the keys that `keys_of` gives for each change.
    pub fn map_changes<'a, C, I: IntoIterator<Item = C>>(
        &self,
        mut keys_of: impl FnMut(&Change<K, T>) -> I + Send + 'a,
    ) -> Source<'a, C> {
        self.source(move |change, emit| {
            if !change.is_unreadable() {
                keys_of(change).into_iter().for_each(emit);
            }
        })
    }

    /// Like [`map_changes`](Self::map_changes), for the changes that pass `filter`. The others do not
    /// wake the controller's thread, which counts where many controllers share a busy informer.
    ///
    /// `filter` runs with the cache locked, and may be asked twice. It must be quick, and look only
    /// at the change.
    #[doc(alias = "predicate")]
    pub fn map_changes_if<'a, C, I: IntoIterator<Item = C>>(
        &self,
        filter: impl Fn(&Change<K, T>) -> bool + Send + Sync + 'static,
        mut keys_of: impl FnMut(&Change<K, T>) -> I + Send + 'a,
    ) -> Source<'a, C> {
        let passes: ChangeFilter<K, T> =
            Arc::new(move |change| !change.is_unreadable() && filter(change));
        let filter = Some(Arc::clone(&passes));
        // A list is one batch, of which only some changes may pass.
        let map = move |change: &Change<K, T>, emit: &mut dyn FnMut(C)| {
            if passes(change) {
                keys_of(change).into_iter().for_each(emit);
            }
        };
        self.source_with(Some(Box::new(MapWith { informer: self.clone(), map, filter })))
    }

    /// Queues nothing, and only makes sure that the cache runs and is synced.
    pub fn read_only<'a, C>(&self) -> Source<'a, C> {
        self.source_with(None)
    }

    fn source<'a, C>(
        &self,
        map: impl FnMut(&Change<K, T>, &mut dyn FnMut(C)) + Send + 'a,
    ) -> Source<'a, C> {
        self.source_with(Some(Box::new(MapWith { informer: self.clone(), map, filter: None })))
    }

    fn source_with<'a, C>(&self, mapper: Option<Box<dyn Mapper<C> + 'a>>) -> Source<'a, C> {
        let informer = self.erased();
        Source::one(Arc::clone(informer.name()), SourceKind::Informer(informer, mapper))
    }
}

impl<K: Debug, T, F> MapWith<K, T, F> {
    /// `listing` is why every object is being mapped, if these are not changes.
    fn map<C>(&mut self, batches: &[Batch<K, T>], listing: Option<ReasonKind>) -> Mapped<C>
    where
        F: FnMut(&Change<K, T>, &mut dyn FnMut(C)),
    {
        let mut mapped = Mapped { keys: Vec::new(), panic: None };
        for change in batches.iter().flat_map(|batch| batch.iter()) {
            let kind = if change.is_deletion { ReasonKind::Vanished } else { ReasonKind::Changed };
            let reason = EnqueueReason::new(listing.unwrap_or(kind));
            let reason = EnqueueReason { version: change.version as u16, ..reason };
            let mut emit = |key: C| mapped.keys.push((key, reason));
            if let Err(panic) = Panic::catch(|| (self.map)(change, &mut emit)) {
                mapped.panic.get_or_insert_with(|| (key_text(change.key()), panic));
            }
        }
        mapped
    }
}

impl<K, T, C, F> Mapper<C> for MapWith<K, T, F>
where
    K: Clone + Ord + Debug + Send + Sync + 'static,
    T: Send + Sync + 'static,
    F: FnMut(&Change<K, T>, &mut dyn FnMut(C)) + Send,
{
    fn map_changes(
        &mut self,
        subscription: &Subscription,
        on_start: &mut dyn FnMut(),
    ) -> Mapped<C> {
        let (batches, is_first) = self.informer.take_changes(subscription, self.filter.clone());
        if batches.iter().any(|batch| !batch.is_empty()) {
            on_start();
        }
        self.map(&batches, is_first.then_some(ReasonKind::Listed))
    }

    fn map_all(&mut self, why: ReasonKind) -> Mapped<C> {
        self.map(&[self.informer.as_additions()], Some(why))
    }
}
