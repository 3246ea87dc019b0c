//! What a [`Reconciler`](super::Reconciler)'s functions are handed beside the object.

use std::any::{Any, type_name};
use std::collections::BTreeMap;
use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, to_value};
use steadyloop::Context;
use steadyloop_types::Selector;

use super::own_writes::OwnWrites;
use crate::api::{Api, Collection, StatusOutcome, View, view_as};
use crate::client::Client;
use crate::error::{Error, ErrorKind, Result};
use crate::informer::Informer;
use crate::key::ObjectKey;
use crate::object::{Object, Owner, Typed, controller_reference};

/// The [`Context`] of one object's reconcile, which also knows its children, what it refers to and
/// its status. Pass it wherever a `&Context` is wanted.
pub struct ObjectContext<'a> {
    cx: &'a Context,
    collection: &'a Collection,
    caches: &'a Caches,
    own_writes: &'a OwnWrites,
    key: ObjectKey,
    as_owner: OwnerReference,
    /// The object, with the status that this reconcile last wrote.
    latest: Mutex<Value>,
    view: View,
}

/// Each entry is a [`Cache`] of some type.
#[derive(Default)]
pub(super) struct Caches {
    owned: Vec<Box<dyn Any + Send + Sync>>,
    referred: Vec<Box<dyn Any + Send + Sync>>,
}

struct Cache<T> {
    api: Api<T>,
    informer: Informer<T>,
}

impl Caches {
    pub(super) fn add_owned<T: Object>(&mut self, api: Api<T>) {
        self.owned.push(Box::new(Cache { informer: api.informer(), api }));
    }

    pub(super) fn add_referred<T: Object>(&mut self, api: Api<T>) {
        self.referred.push(Box::new(Cache { informer: api.informer(), api }));
    }

    /// At least one.
    fn owned<T: Object>(&self) -> Result<Vec<&Cache<T>>> {
        let found = Vec::from_iter(self.owned.iter().filter_map(|cache| cache.downcast_ref()));
        if found.is_empty() { Err(undeclared::<T>("`owns`")) } else { Ok(found) }
    }
}

fn undeclared<T>(methods: &str) -> Error {
    let name = type_name::<T>();
    Error::new(
        ErrorKind::NotSynced,
        format!("the reconciler has no cache of {name}; add {methods}"),
    )
}

impl<'a> ObjectContext<'a> {
    pub(super) fn new<K: Typed + Serialize>(
        cx: &'a Context,
        collection: &'a Collection,
        caches: &'a Caches,
        own_writes: &'a OwnWrites,
        object: &K,
    ) -> Result<Self> {
        let (key, as_owner) = (object.key(), controller_reference(object));
        Ok(Self {
            cx,
            collection,
            caches,
            own_writes,
            key,
            as_owner,
            latest: Mutex::new(to_value(object)?),
            view: view_as::<K>,
        })
    }

    pub(super) fn into_metadata(self) -> Result<ObjectMeta> {
        Ok(ObjectMeta::deserialize(&self.latest.into_inner()["metadata"])?)
    }

    /// The object's namespace and name.
    pub fn key(&self) -> &ObjectKey {
        &self.key
    }

    /// The reconciler's client, for any other call.
    pub fn client(&self) -> &Client {
        &self.collection.client
    }

    /// The cached object called `name` in this object's namespace, of a kind that the reconciler
    /// [`refers_to`](super::Reconciler::refers_to) or [`owns`](super::Reconciler::owns).
    pub fn get<T: Object>(&self, name: &str) -> Result<Option<Arc<T>>> {
        let all = self.caches.referred.iter().chain(&self.caches.owned);
        let mut caches = all.filter_map(|cache| cache.downcast_ref::<Cache<T>>()).peekable();
        caches.peek().ok_or_else(|| undeclared::<T>("`refers_to` or `owns`"))?;
        let key = self.key.sibling(name);
        let read = |cache: &Cache<T>| cache.informer.get(&cache.api.collection.resolve(&key));
        caches.find_map(|cache| read(cache).transpose()).transpose()
    }

    /// This object's cached children of one kind, for deleting those that it no longer needs.
    pub fn children<T: Object>(&self) -> Result<Vec<Arc<T>>> {
        let mut by_key = BTreeMap::new();
        for cache in self.caches.owned::<T>()? {
            for child in cache.informer.controlled_by(&self.key, &self.as_owner.uid)? {
                by_key.entry(child.key()).or_insert(child);
            }
        }
        Ok(by_key.into_values().collect())
    }

    /// Applies `child`, a typed object or a `json!` value, [if the cache differs](Api::apply_if_changed),
    /// and returns it as it is stored. The reconciler must [own](super::Reconciler::owns) its kind.
    ///
    /// It fills in the name, the namespace, the owner reference, and each `key=value` label by which
    /// the cache is narrowed. An existing object of that name is adopted, unless another controls it.
    /// If a selector may hide that object from the cache, the server is asked, where `get` is allowed.
    pub fn apply_child<T: Object + Serialize>(
        &self,
        name: &str,
        child: impl Serialize,
    ) -> Result<Arc<T>> {
        let caches = self.caches.owned::<T>()?;
        let kind = caches[0].api.kind();
        let in_attempt = |error: Error| error.during(format_args!("apply {kind} {name}"));
        let child = to_value(child)?;
        let place_in = |index: usize| {
            let placed = self.as_child(&caches[index].api.collection, name, child.clone());
            placed.map(|(key, child)| (caches[index], key, child))
        };
        let (cache, key, child) = place_in(0)
            .or_else(|error| (1..caches.len()).find_map(|index| place_in(index).ok()).ok_or(error))
            .map_err(in_attempt)?;
        if let Some(owner) = self.other_controller(cache, &key)? {
            let message = format!("{owner} controls it");
            return Err(in_attempt(Error::new(ErrorKind::AlreadyExists, message)));
        }
        cache.api.apply_if_changed(self, &cache.informer, &key, child)
    }

    /// Writes this object's status, as [`Api::set_status`] does, and returns whether it changed.
    pub fn set_status(&self, status: &impl Serialize) -> Result<bool> {
        let (latest, status) = (self.latest.lock().clone(), to_value(status)?);
        let version = latest["metadata"]["resourceVersion"].as_str().unwrap_or_default().to_owned();
        let write = || self.collection.set_status(self, latest, status, self.view);
        let has_replaced =
            |outcome: &StatusOutcome| outcome.replaced_version.as_ref() == Some(&version);
        let outcome = self.own_writes.track(&self.key, &version, write, has_replaced)?;
        *self.latest.lock() = outcome.object;
        Ok(outcome.replaced_version.is_some())
    }

    /// The kind and name of whatever controls the object at `key`, unless that is this object.
    fn other_controller<T: Object>(
        &self,
        cache: &Cache<T>,
        key: &ObjectKey,
    ) -> Result<Option<String>> {
        let unless_this = |owner: Owner<'_>| {
            let is_this = self.collection.kind.is(owner.api_version, owner.kind)
                && owner.name == self.key.name();
            (!is_this).then(|| format!("{} {}", owner.kind, owner.name))
        };
        let children = &cache.api.collection;
        let is_narrowed =
            children.filter.labels != Selector::default() || !children.filter.fields.is_empty();
        match cache.informer.get(key) {
            Ok(Some(cached)) => return Ok(cached.controller().and_then(unless_this)),
            Ok(None) if !is_narrowed => return Ok(None),
            Err(error) if error.kind() != ErrorKind::Decode => return Err(error),
            // A selector may hide it, or it does not decode and the apply may mend it.
            Ok(None) | Err(_) => {}
        }
        let metadata = match children.get_metadata(self, key) {
            // As for an informer, a role without `get` weakens a check and stops no work.
            Err(error) if error.kind() == ErrorKind::Forbidden => None,
            read => read?,
        };
        let owners = metadata.and_then(|metadata| metadata.owner_references).unwrap_or_default();
        Ok(Owner::controlling(&owners).and_then(unless_this))
    }

    fn as_child(
        &self,
        children: &Collection,
        name: &str,
        mut child: Value,
    ) -> Result<(ObjectKey, Value)> {
        let fields = child.as_object_mut().ok_or_else(|| Error::invalid("it is not an object"))?;
        let given = fields.get("metadata").map(ObjectMeta::deserialize).transpose()?;
        let mut metadata = given.unwrap_or_default();
        let namespace = metadata.namespace.as_deref().unwrap_or(self.key.namespace());
        let key = children.resolve(&ObjectKey::new(namespace, name));
        if !self.key.namespace().is_empty() && key.namespace() != self.key.namespace() {
            return Err(Error::invalid("a child must be in the namespace of its owner"));
        }
        let selector = &children.filter.labels;
        for (label, value) in selector.required_labels() {
            let labels = metadata.labels.get_or_insert_default();
            labels.entry(label.to_owned()).or_insert_with(|| value.to_owned());
        }
        // A child that the cache cannot see would never be repaired.
        if !selector.matches_with(|label| Some(metadata.labels.as_ref()?.get(label)?)) {
            return Err(Error::invalid(format!("its labels do not match the cache's, {selector}")));
        }
        if !children.namespaces().any(|cached| cached.is_empty() || cached == key.namespace()) {
            return Err(Error::invalid(format!("the cache does not cover {}", key.namespace())));
        }
        metadata.name = Some(name.to_owned());
        let owners = metadata.owner_references.get_or_insert_default();
        owners.retain(|owner| owner.uid != self.as_owner.uid);
        owners.push(self.as_owner.clone());
        fields.insert("metadata".to_owned(), to_value(metadata)?);
        Ok((key, child))
    }
}

impl Deref for ObjectContext<'_> {
    type Target = Context;

    fn deref(&self) -> &Context {
        self.cx
    }
}

impl fmt::Debug for ObjectContext<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ObjectContext({} {})", self.collection.kind, self.key)
    }
}
