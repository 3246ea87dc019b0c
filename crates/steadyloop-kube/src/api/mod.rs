//! Typed access to one kind.
//!
//! [`Api`] is a thin shell that encodes and decodes. The requests are made by [`Collection`],
//! which is compiled once and not for every type.

mod collection;
mod if_changed;
mod managed_fields;
mod options;
mod read;
mod write;

use std::fmt;
use std::marker::PhantomData;

use steadyloop_types::Selector;

pub(crate) use collection::{Collection, Filter};
pub(crate) use if_changed::{StatusOutcome, View, view_as};
pub use options::{Delete, Logs, Patch, Propagation};
pub(crate) use read::PAGE_SIZE;
pub use read::{Page, Watch, WatchEvent};
pub use write::{Written, retry_on_conflict};

use crate::client::Client;
use crate::informer::Informer;
use crate::kind::Kind;
use crate::object::Object;

/// Reads and writes objects of one kind on the server, decoded as `K`. Cheap to make and to clone.
///
/// A call on one object takes its [`ObjectKey`](crate::ObjectKey), and so works in any namespace.
/// [`within`](Self::within), [`labels`](Self::labels) and [`fields`](Self::fields) narrow the calls
/// on many: lists, watches and informers.
///
/// ```
/// use steadyloop::Context;
/// use steadyloop_kube::k8s_openapi::api::core::v1::Pod;
/// use steadyloop_kube::{Client, ObjectKey, Result};
///
/// fn delete_failed_builds(client: &Client, cx: &Context) -> Result<()> {
///     let builds = client.api::<Pod>().within("ci").labels("app=build".parse()?);
///     let failed = builds.fields("status.phase=Failed");
///     for pod in failed.list(cx)? {
///         failed.delete(cx, &ObjectKey::of(&pod))?;
///     }
///     Ok(())
/// }
/// ```
pub struct Api<K> {
    pub(crate) collection: Collection,
    decoded_as: PhantomData<fn() -> K>,
}

impl<K: Object> Api<K> {
    pub(crate) fn new(client: Client, kind: Kind) -> Self {
        let collection = Collection::new(client, kind, K::is_metadata_only());
        Self { collection, decoded_as: PhantomData }
    }

    /// Narrows to one namespace, which is also where objects that name none are created.
    #[must_use]
    pub fn within(self, namespace: &str) -> Self {
        self.within_each([namespace])
    }

    /// Narrows to several namespaces, which needs no permission outside them. An empty list, or an
    /// empty name in it, stands for all namespaces.
    #[must_use]
    pub fn within_each(mut self, namespaces: impl IntoIterator<Item: AsRef<str>>) -> Self {
        let names = namespaces.into_iter().map(|name| name.as_ref().to_owned());
        self.collection.set_namespaces(names.collect());
        self
    }

    /// Narrows to the objects whose labels match.
    #[must_use]
    pub fn labels(mut self, selector: Selector) -> Self {
        self.collection.filter.labels = selector;
        self
    }

    /// Narrows by a field selector, such as `spec.nodeName=a,status.phase!=Failed`.
    #[must_use]
    pub fn fields(mut self, selector: &str) -> Self {
        selector.clone_into(&mut self.collection.filter.fields);
        self
    }

    /// Keeps `metadata.managedFields` in the informer's objects, which drop it otherwise.
    #[must_use]
    pub fn with_managed_fields(mut self) -> Self {
        self.collection.filter.keeps_managed_fields = true;
        self
    }

    /// The cache of these objects, shared with everyone who asks this client for the same type,
    /// namespace and selectors.
    pub fn informer(&self) -> Informer<K> {
        Informer::shared(&self.collection)
    }

    /// The kind that it reads and writes.
    pub fn kind(&self) -> &Kind {
        &self.collection.kind
    }
}

impl<K> Clone for Api<K> {
    fn clone(&self) -> Self {
        Self { collection: self.collection.clone(), decoded_as: PhantomData }
    }
}

impl<K> fmt::Debug for Api<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Api({})", self.collection.kind)
    }
}
