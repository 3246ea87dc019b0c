//! The usual controller of one kind, as a [`Controller`] made from a function.
//!
//! - The finalizer is stored before the function first runs, and removed only after the clean-up.
//! - The function never gets an object that is being deleted.
//! - Every change of an object queues it, but for the reconciler's own writes to a kind that has a
//!   `generation`.

mod context;
mod own_writes;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use kube_core::{ObjectMeta, Resource};
use serde::Serialize;
use steadyloop::informer::Change;
use steadyloop::{Action, Config, Context, Controller, Source, Sources};

pub use context::ObjectContext;

use crate::api::{Api, retry_on_conflict};
use crate::error::{Error, Result};
use crate::informer::Informer;
use crate::key::ObjectKey;
use crate::object::{Object, Typed};
use crate::wire;
use context::Caches;
use own_writes::OwnWrites;

type Handler<K> = Box<dyn Fn(&K, &ObjectContext<'_>) -> Result<Action> + Send + Sync>;
type MakeSource = Box<dyn Fn() -> Source<'static, ObjectKey> + Send + Sync>;

/// A [`Controller`] that calls a function with each object of one kind.
///
/// The function runs when an object appears or changes, and when something that it
/// [`owns`](Self::owns) or [`refers_to`](Self::refers_to) does, but not for a status that it set
/// itself. An error or a panic retries it with backoff. For anything else, implement [`Controller`].
///
/// A kind with no `generation`, such as a Service or a Node, is queued at every change, its own
/// writes included. Its status must come to rest, so it should not hold the time of each run.
///
/// ```no_run
/// use steadyloop::{Action, Manager};
/// use steadyloop_kube::k8s_openapi::api::{apps::v1::Deployment, policy::v1::PodDisruptionBudget};
/// use steadyloop_kube::{Client, Reconciler, json};
///
/// let client = Client::infer()?;
/// let budgets = Reconciler::new(client.api::<Deployment>(), |deployment, cx| {
///     let selector = deployment.spec.as_ref().map(|spec| &spec.selector);
///     let budget = json!({ "spec": { "maxUnavailable": 1, "selector": selector } });
///     cx.apply_child::<PodDisruptionBudget>(cx.key().name(), budget)?;
///     Ok(Action::Done)
/// });
/// let manager = Manager::new().controller(budgets.owns(client.api::<PodDisruptionBudget>()));
/// # Ok::<(), steadyloop_kube::Error>(())
/// ```
#[must_use = "a controller does nothing until it is added to a manager"]
pub struct Reconciler<K> {
    api: Api<K>,
    objects: Informer<K>,
    reconcile: Handler<K>,
    filter: Box<dyn Fn(&K) -> bool + Send + Sync>,
    finalizers: Vec<(String, Handler<K>)>,
    caches: Caches,
    own_writes: OwnWrites,
    sources: Vec<MakeSource>,
    config: Config,
}

impl<K: Typed + Resource + Serialize> Reconciler<K> {
    /// Calls `reconcile` with each object of `api`, which may be [narrowed](Api::within).
    #[doc(alias = "For")]
    pub fn new(
        api: Api<K>,
        reconcile: impl Fn(&K, &ObjectContext<'_>) -> Result<Action> + Send + Sync + 'static,
    ) -> Self {
        Self {
            objects: api.informer(),
            api,
            reconcile: Box::new(reconcile),
            filter: Box::new(|_| true),
            finalizers: Vec::new(),
            caches: Caches::default(),
            own_writes: OwnWrites::default(),
            sources: Vec::new(),
            config: Config::new(),
        }
    }

    /// Caches the objects of `children` for [`ObjectContext::apply_child`], and reconciles the owner
    /// of each that changes. Narrow it with [`Api::labels`] to cache only your own.
    ///
    /// Of several caches of one type, a child belongs to the first whose labels and namespaces allow it.
    pub fn owns<T: Object>(mut self, children: Api<T>) -> Self {
        let children = children.with_managed_fields();
        let informer = children.informer();
        self.caches.add_owned(children);
        self.watches(move || informer.owners::<K>())
    }

    /// Caches the objects of `referents` for [`ObjectContext::get`], and reconciles an object when
    /// one that `names_in` gives for it appears, changes or goes.
    ///
    /// The names are in the object's own namespace. If it has none, they are in the one that
    /// `referents` is [`within`](Api::within), or else the client's.
    pub fn refers_to<T: Object, I: IntoIterator<Item = String>>(
        mut self,
        referents: Api<T>,
        names_in: impl Fn(&K) -> I + Send + Sync + 'static,
    ) -> Self {
        let (informer, collection) = (referents.informer(), referents.collection.clone());
        let referred_to = Arc::new(move |object: &K| {
            let key = object.key();
            let names = names_in(object).into_iter();
            Vec::from_iter(names.map(|name| collection.resolve(&key.sibling(&name))))
        });
        let referrers = self.objects.index(move |object| referred_to(object));
        self.caches.add_referred(referents);
        self.watches(move || {
            let referrers = referrers.clone();
            informer.map_changes(move |change| {
                // Mappers run only once the caches are synced, so this cannot fail.
                let referrers = referrers.get(change.key()).unwrap_or_default();
                referrers.into_iter().map(|object| object.key())
            })
        })
    }

    /// Also reconciles the keys of any other source, such as [`Informer::map`] or a channel.
    pub fn watches(
        mut self,
        source: impl Fn() -> Source<'static, ObjectKey> + Send + Sync + 'static,
    ) -> Self {
        self.sources.push(Box::new(source));
        self
    }

    /// Reconciles only the objects that pass `filter`, such as those with some annotation. The others
    /// get no finalizer, but one that has it already is still cleaned up when it is deleted.
    #[doc(alias = "predicate")]
    pub fn filter(self, filter: impl Fn(&K) -> bool + Send + Sync + 'static) -> Self {
        let earlier = self.filter;
        Self { filter: Box::new(move |object| earlier(object) && filter(object)), ..self }
    }

    /// Adds the finalizer `name`, such as `example.com/dns`, before an object's first reconcile, and
    /// calls `clean_up` once the object is being deleted.
    ///
    /// [`Action::Done`] removes the finalizer; an error or [`Action::RequeueAfter`] keeps it.
    /// `clean_up` may run more than once, and for an object that was never reconciled. Of several,
    /// the last that was added runs first.
    pub fn finalizer(
        mut self,
        name: &str,
        clean_up: impl Fn(&K, &ObjectContext<'_>) -> Result<Action> + Send + Sync + 'static,
    ) -> Self {
        self.finalizers.push((name.to_owned(), Box::new(clean_up)));
        self
    }

    /// Sets the workers, the resync and so on. By default the controller is named after its kind.
    pub fn with_config(self, config: Config) -> Self {
        Self { config, ..self }
    }

    fn matters(&self, change: &Change<ObjectKey, K>) -> bool {
        let (Some(before), Some(after)) = (change.before(), change.after()) else { return true };
        let (old, new) = (before.meta(), after.meta());
        // Another's write may have come first, and made ours conflict.
        !self.own_writes.take(change.key(), version_of(old))
            || new.generation.is_none()
            || (old.generation, &old.uid) != (new.generation, &new.uid)
            || (&old.labels, &old.annotations) != (&new.labels, &new.annotations)
    }

    fn context<'a>(&'a self, cx: &'a Context, object: &K) -> Result<ObjectContext<'a>> {
        ObjectContext::new(cx, &self.api.collection, &self.caches, &self.own_writes, object)
    }

    /// Gives the object as it was stored, so that the next write does not conflict with this one.
    fn set_finalizer(
        &self,
        cx: &Context,
        key: &ObjectKey,
        metadata: &ObjectMeta,
        name: &str,
        wanted: bool,
    ) -> Result<Option<Arc<K>>> {
        let write = || self.api.collection.set_finalizer(cx, key, metadata, name, wanted);
        let stored = self.own_writes.track(key, version_of(metadata), write, Option::is_some)?;
        stored.map(|body| wire::decode(wire::text(&body)?).map(Arc::new)).transpose()
    }

    /// Only the removal is retried. A clean-up that writes the object would conflict again if it ran again.
    fn remove_finalizer(
        &self,
        cx: &Context,
        key: &ObjectKey,
        known: &ObjectMeta,
        name: &str,
    ) -> Result<Option<Arc<K>>> {
        let mut untried = Some(known);
        retry_on_conflict(cx, || {
            if let Some(known) = untried.take() {
                return self.set_finalizer(cx, key, known, name, false);
            }
            match self.api.collection.get_metadata(cx, key)? {
                Some(current) if current.uid == known.uid => {
                    self.set_finalizer(cx, key, &current, name, false)
                }
                _ => Ok(None),
            }
        })
    }

    fn reconcile_or_finalize(&self, key: &ObjectKey, cx: &Context) -> Result<Action> {
        let Some(mut object) = self.objects.get(key)? else { return Ok(Action::Done) };
        if object.meta().deletion_timestamp.is_some() {
            return self.finalize(cx, object);
        }
        if !(self.filter)(&object) {
            return Ok(Action::Done);
        }
        for (name, _) in &self.finalizers {
            if let Some(stored) = self.set_finalizer(cx, key, object.meta(), name, true)? {
                object = stored;
            }
        }
        (self.reconcile)(&object, &self.context(cx, &object)?)
    }

    fn finalize(&self, cx: &Context, mut object: Arc<K>) -> Result<Action> {
        for (name, clean_up) in self.finalizers.iter().rev() {
            if !has_finalizer(&*object, name) {
                continue;
            }
            let object_cx = self.context(cx, &object)?;
            let action = clean_up(&object, &object_cx)?;
            if action != Action::Done {
                return Ok(action);
            }
            // The clean-up may have written the status, and so changed the version.
            let latest = object_cx.into_metadata()?;
            let Some(stored) = self.remove_finalizer(cx, &object.key(), &latest, name)? else {
                break;
            };
            object = stored;
        }
        Ok(Action::Done)
    }
}

fn version_of(metadata: &ObjectMeta) -> &str {
    metadata.resource_version.as_deref().unwrap_or_default()
}

fn has_finalizer(object: &impl Resource, name: &str) -> bool {
    object.meta().finalizers.iter().flatten().any(|present| present == name)
}

impl<K: Typed + Resource + Serialize> Controller for Reconciler<K> {
    type Key = ObjectKey;
    type Error = Error;

    fn sources(&self) -> Sources<'_, ObjectKey> {
        let objects = Sources::new().with(self.objects.keys_if(|change| self.matters(change)));
        self.sources.iter().fold(objects, |sources, source| sources.with(source()))
    }

    fn reconcile(&self, key: &ObjectKey, cx: &Context) -> Result<Action> {
        self.own_writes.forget(key);
        let outcome = self.reconcile_or_finalize(key, cx);
        if self.own_writes.take_mistake(key) && outcome.is_ok() {
            // Not zero, which the runtime warns of.
            return Ok(Action::RequeueAfter(Duration::from_millis(1)));
        }
        outcome
    }

    fn config(&self) -> Config {
        self.config.clone().or_named(|| self.api.kind().name().to_lowercase())
    }

    fn shard_bytes(&self, key: &ObjectKey) -> Vec<u8> {
        key.to_string().into_bytes()
    }
}

impl<K> fmt::Debug for Reconciler<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Reconciler({})", self.api.collection.kind)
    }
}
