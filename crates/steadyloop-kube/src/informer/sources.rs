//! An informer as a controller's source.

use std::sync::Arc;

use kube_core::Resource;
use parking_lot::Mutex;
use steadyloop::Source;
use steadyloop::informer::Change;

use super::Informer;
use crate::key::ObjectKey;
use crate::object::{Object, Typed};

/// Mappers run once all the caches that a controller names are synced, and may read them.
impl<K: Object> Informer<K> {
    /// Queues each object that changes, and each that has never decoded, so that it shows as failing.
    pub fn keys<'a>(&self) -> Source<'a, ObjectKey> {
        self.source(steadyloop::Informer::keys)
    }

    /// Queues an object when it appears, goes, or gets a new generation. For most kinds that is a
    /// change of the spec or the start of its deletion, and not of the status or the labels. An
    /// object that has never decoded is queued at every change.
    pub fn generations<'a>(&self) -> Source<'a, ObjectKey> {
        self.keys_if(|change| {
            let [before, after] =
                [change.before(), change.after()].map(|object| object?.generation());
            before.is_none() || before != after
        })
    }

    pub(crate) fn keys_if<'a>(
        &self,
        filter: impl Fn(&Change<ObjectKey, K>) -> bool + Clone + Send + 'a,
    ) -> Source<'a, ObjectKey> {
        self.source(|cache| cache.keys_if(filter.clone()))
    }

    /// Queues the `O` that controls, or controlled, each object that changes.
    pub fn owners<'a, O: Typed>(&self) -> Source<'a, ObjectKey> {
        let kind = O::served_as();
        self.map_changes(move |change| {
            let namespace = if kind.is_namespaced() { change.key().namespace() } else { "" };
            let [before, after] = [change.before(), change.after()].map(|object| {
                let owner = object?.controller()?;
                kind.is(owner.api_version, owner.kind).then_some(owner.name)
            });
            let owners = [before.filter(|_| before != after), after];
            owners.map(|name| Some(ObjectKey::new(namespace, name?))).into_iter().flatten()
        })
    }

    /// Queues the keys that `keys_of` gives for an object that changes. It is asked about the
    /// object both as it was and as it is.
    pub fn map<'a, C, I: IntoIterator<Item = C>>(
        &self,
        mut keys_of: impl FnMut(&K) -> I + Send + 'a,
    ) -> Source<'a, C> {
        self.map_changes(move |change| {
            [change.before(), change.after()]
                .map(|object| object.map(&mut keys_of))
                .into_iter()
                .flatten()
                .flatten()
        })
    }

    /// Queues the keys that `keys_of` gives for each change, which has the old and the new object.
    pub fn map_changes<'a, C, I: IntoIterator<Item = C>>(
        &self,
        keys_of: impl FnMut(&Change<ObjectKey, K>) -> I + Send + 'a,
    ) -> Source<'a, C> {
        let keys_of = Arc::new(Mutex::new(keys_of));
        self.source(|cache| {
            let keys_of = Arc::clone(&keys_of);
            cache.map_changes(move |change| keys_of.lock()(change))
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
        filter: impl Fn(&Change<ObjectKey, K>) -> bool + Send + Sync + 'static,
        keys_of: impl FnMut(&Change<ObjectKey, K>) -> I + Send + 'a,
    ) -> Source<'a, C> {
        let (filter, keys_of) = (Arc::new(filter), Arc::new(Mutex::new(keys_of)));
        self.source(|cache| {
            let (filter, keys_of) = (Arc::clone(&filter), Arc::clone(&keys_of));
            cache.map_changes_if(move |change| filter(change), move |change| keys_of.lock()(change))
        })
    }

    /// Queues nothing, and only makes sure that the cache runs and is synced.
    pub fn read_only<'a, C>(&self) -> Source<'a, C> {
        self.source(steadyloop::Informer::read_only)
    }

    /// Joins the sources of all namespaces. Each keeps its informer registered, and so told of
    /// writes, after `self` is dropped.
    fn source<'a, C>(
        &self,
        source_of: impl Fn(&steadyloop::Informer<ObjectKey, K>) -> Source<'a, C>,
    ) -> Source<'a, C> {
        let informers = self.informers.iter();
        informers.map(|scoped| source_of(&scoped.cache).holding(Arc::clone(scoped))).collect()
    }
}

/// Name several of these, and [`generations`](Self::generations), for a change of any of them.
impl<K: Object + Resource> Informer<K> {
    /// Queues an object when it appears, goes, or its labels change.
    #[doc(alias = "LabelChangedPredicate")]
    pub fn label_changes<'a>(&self) -> Source<'a, ObjectKey> {
        self.keys_if(|change| differs(change, |object| &object.meta().labels))
    }

    /// Queues an object when it appears, goes, or its annotations change.
    #[doc(alias = "AnnotationChangedPredicate")]
    pub fn annotation_changes<'a>(&self) -> Source<'a, ObjectKey> {
        self.keys_if(|change| differs(change, |object| &object.meta().annotations))
    }
}

fn differs<K, T: PartialEq>(change: &Change<ObjectKey, K>, part: fn(&K) -> &T) -> bool {
    change.before().map(part) != change.after().map(part)
}
