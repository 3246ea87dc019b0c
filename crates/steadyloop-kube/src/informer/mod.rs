//! Shared caches of Kubernetes objects, on the core's informer.
//!
//! Versions are ordered within one watch only, so each namespace has a core informer of its own.

mod list_watch;
mod registry;
mod sources;
mod versions;
mod write_effect;

use std::borrow::Borrow;
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use steadyloop::Context;

pub(crate) use registry::Registry;

use crate::api::Collection;
use crate::error::{Error, Result};
use crate::key::ObjectKey;
use crate::kind::Kind;
use crate::object::Object;
use list_watch::Scope;
use versions::Versions;

/// A cache of objects, kept up to date by a watch. Cheap to clone.
///
/// Get one from [`Client::informer`](crate::Client::informer), and name it among a controller's
/// sources with [`keys`](Self::keys), [`owners`](Self::owners) or their neighbours. The manager
/// then runs it, and starts the controller once it is synced. Reading it before that is an error,
/// not an empty list.
///
/// ```
/// use steadyloop::{Action, Context, Controller, Sources};
/// use steadyloop_kube::k8s_openapi::api::{apps::v1::ReplicaSet, core::v1::Pod};
/// use steadyloop_kube::{Error, Informer, ObjectKey, Result};
///
/// struct Census {
///     sets: Informer<ReplicaSet>,
///     pods: Informer<Pod>,
/// }
///
/// impl Controller for Census {
///     type Key = ObjectKey;
///     type Error = Error;
///
///     fn sources(&self) -> Sources<'_, ObjectKey> {
///         Sources::new().with(self.sets.keys()).with(self.pods.owners::<ReplicaSet>())
///     }
///
///     fn reconcile(&self, key: &ObjectKey, _: &Context) -> Result<Action> {
///         if let Some(set) = self.sets.get(key)? {
///             println!("{key} has {} pods", self.pods.owned_by(&*set)?.len());
///         }
///         Ok(Action::Done)
///     }
/// }
/// ```
pub struct Informer<K> {
    kind: Kind,
    /// In the order of their namespaces.
    informers: Arc<[Arc<ScopedInformer<K>>]>,
}

/// The cache of one namespace, or of all.
struct ScopedInformer<K> {
    scope: Scope,
    cache: steadyloop::Informer<ObjectKey, K>,
    by_controller: OnceLock<steadyloop::informer::Index<String, ObjectKey, K>>,
    versions: Arc<Versions>,
    has_warned_of_namespace: AtomicBool,
    registry: Weak<Registry>,
}

/// Finds cached objects by a value other than their key. Made by [`Informer::index`].
pub struct Index<V, K> {
    indexes: Vec<steadyloop::informer::Index<V, ObjectKey, K>>,
    /// Keeps the informer registered, so that whoever asks for it next runs the indexed cache.
    informer: Informer<K>,
}

/// Keeps an informer running outside a manager, until it is dropped. Made by [`Informer::start`].
#[must_use = "the informer stops when this is dropped"]
pub struct RunningInformer {
    running: Vec<steadyloop::informer::RunningInformer>,
    /// Keeps the informer shared, and told of writes.
    _registered: Box<dyn Send + Sync>,
}

impl<K: Object> Informer<K> {
    pub(crate) fn shared(collection: &Collection) -> Self {
        let Collection { client, kind, filter, .. } = collection;
        let informers = collection.namespaces().map(|namespace| {
            let (kind, filter) = (kind.clone(), filter.clone());
            let scope = Scope { kind, namespace: namespace.to_owned(), filter };
            client.informers.get_or_create(scope, &client.connection)
        });
        Self { kind: kind.clone(), informers: informers.collect() }
    }

    /// The cached object, or `None` if there is none. For a kind that has no namespaces, the key's
    /// is ignored, as it is by an [`Api`](crate::Api).
    ///
    /// An object that exists but has never decoded is an error of kind
    /// [`Decode`](crate::ErrorKind::Decode).
    pub fn get(&self, key: &ObjectKey) -> Result<Option<Arc<K>>> {
        if !self.kind.is_namespaced() && !key.namespace().is_empty() {
            return self.get(&ObjectKey::cluster(key.name()));
        }
        self.informer_for(key.namespace()).map_or(Ok(None), |scoped| Ok(scoped.cache.get(key)?))
    }

    /// Every cached object, in the order of their keys.
    pub fn list(&self) -> Result<Vec<Arc<K>>> {
        concat(self.informers.iter().map(|scoped| Ok(scoped.cache.list()?)))
    }

    /// The cached objects of one namespace, in the order of their names.
    pub fn list_in(&self, namespace: &str) -> Result<Vec<Arc<K>>> {
        let Some(scoped) = self.informer_for(namespace) else { return Ok(Vec::new()) };
        let first = ObjectKey::new(namespace, "");
        Ok(scoped.cache.list_from(&first, |key| key.namespace() == namespace)?)
    }

    /// The cached objects that `owner` controls, found by its UID in an index.
    pub fn owned_by(&self, owner: &impl Object) -> Result<Vec<Arc<K>>> {
        self.controlled_by(&owner.key(), owner.uid())
    }

    pub(crate) fn controlled_by(&self, owner: &ObjectKey, uid: &str) -> Result<Vec<Arc<K>>> {
        let mut owned = concat(self.informers.iter().map(|scoped| scoped.controlled_by(uid)))?;
        // A reference from another namespace is not valid, whatever UID it names.
        if !owner.namespace().is_empty() {
            owned.retain(|object| object.key().namespace() == owner.namespace());
        }
        Ok(owned)
    }

    /// Indexes the objects by what `values_of` gives for each, for as long as the result is kept.
    /// `values_of` runs with the cache locked, so it must not read this informer.
    pub fn index<V, I>(
        &self,
        values_of: impl Fn(&K) -> I + Clone + Send + Sync + 'static,
    ) -> Index<V, K>
    where
        V: Ord + Send + Sync + 'static,
        I: IntoIterator<Item = V>,
    {
        let indexes = self.informers.iter().map(|scoped| scoped.cache.index(values_of.clone()));
        Index { indexes: indexes.collect(), informer: self.clone() }
    }

    /// Whether the cache can be read.
    pub fn is_synced(&self) -> bool {
        self.informers.iter().all(|scoped| scoped.cache.is_synced())
    }

    /// Runs the informer outside a manager until the result is dropped, and returns once it is
    /// synced. If `cx` stops first, the error says what stood in the way.
    pub fn start(&self, cx: &Context) -> Result<RunningInformer> {
        let running =
            self.informers.iter().map(|scoped| scoped.cache.start(cx).map_err(Error::other));
        let running = RunningInformer {
            running: running.collect::<Result<_>>()?,
            _registered: Box::new(self.clone()),
        };
        self.informers.iter().try_for_each(|scoped| scoped.cache.wait_synced(cx))?;
        Ok(running)
    }

    /// The kind that it caches.
    pub fn kind(&self) -> &Kind {
        &self.kind
    }

    pub(crate) fn keeps_managed_fields(&self) -> bool {
        self.informers.iter().all(|scoped| scoped.scope.filter.keeps_managed_fields)
    }

    fn informer_for(&self, namespace: &str) -> Option<&Arc<ScopedInformer<K>>> {
        let found = self.informers.iter().find(|scoped| scoped.scope.covers(namespace));
        if found.is_none()
            && !self.informers[0].has_warned_of_namespace.swap(true, Ordering::Relaxed)
        {
            let covered =
                Vec::from_iter(self.informers.iter().map(|scoped| &scoped.scope.namespace));
            log::warn!(
                "the informer of {} covers only {covered:?}, so it finds nothing in {namespace:?}; \
                 add that namespace with `within_each`, or read the server with `Api::get`",
                self.kind
            );
        }
        found
    }
}

impl<K: Object> ScopedInformer<K> {
    fn controlled_by(&self, uid: &str) -> Result<Vec<Arc<K>>> {
        let controller_uid = |object: &K| object.controller().map(|owner| owner.uid.to_owned());
        Ok(self.by_controller.get_or_init(|| self.cache.index(controller_uid)).get(uid)?)
    }
}

impl<V: Ord + 'static, K: Object> Index<V, K> {
    /// The cached objects that have `value`, in the order of their keys.
    pub fn get<Q: Ord + ?Sized>(&self, value: &Q) -> Result<Vec<Arc<K>>>
    where
        V: Borrow<Q>,
    {
        concat(self.indexes.iter().map(|scoped| Ok(scoped.get(value)?)))
    }

    /// How many cached objects have `value`, at a cost that does not grow with their number.
    pub fn count<Q: Ord + ?Sized>(&self, value: &Q) -> Result<usize>
    where
        V: Borrow<Q>,
    {
        self.indexes.iter().map(|scoped| Ok(scoped.count(value)?)).sum()
    }
}

fn concat<T>(mut lists: impl Iterator<Item = Result<Vec<T>>>) -> Result<Vec<T>> {
    let mut all = lists.next().transpose()?.unwrap_or_default();
    for list in lists {
        all.extend(list?);
    }
    Ok(all)
}

impl<K> Clone for Informer<K> {
    fn clone(&self) -> Self {
        Self { kind: self.kind.clone(), informers: self.informers.clone() }
    }
}

impl<V, K> Clone for Index<V, K> {
    fn clone(&self) -> Self {
        Self { indexes: self.indexes.clone(), informer: self.informer.clone() }
    }
}

impl<K> fmt::Debug for Informer<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.informers.iter().map(|scoped| &scoped.cache)).finish()
    }
}

impl<V, K> fmt::Debug for Index<V, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.indexes.fmt(f)
    }
}

impl fmt::Debug for RunningInformer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.running.fmt(f)
    }
}
