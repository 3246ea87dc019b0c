//! Kinds of object, and where the server keeps each.

use std::any::TypeId;
use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use kube_core::{ClusterResourceScope, Resource};

use crate::object::Typed;

/// A kind of object that a server serves, such as `apps/v1` `Deployment`. Cheap to clone.
///
/// It prints as kubectl names it: `pods`, `deployments.apps`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[doc(alias("GroupVersionKind", "GroupVersionResource", "ApiResource"))]
pub struct Kind(Arc<Names>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Names {
    api_version: Cow<'static, str>,
    kind: Cow<'static, str>,
    plural: Cow<'static, str>,
    namespaced: bool,
}

impl Kind {
    /// The kind of `K`.
    pub fn of<K: Typed>() -> Self {
        K::served_as()
    }

    /// A kind whose objects live in namespaces.
    /// [`Client::discover_kind`](crate::Client::discover_kind) asks the server instead.
    pub fn namespaced(api_version: &str, kind: &str, plural: &str) -> Self {
        Self::named(api_version, kind, plural, true)
    }

    /// A kind whose objects belong to no namespace.
    pub fn cluster(api_version: &str, kind: &str, plural: &str) -> Self {
        Self::named(api_version, kind, plural, false)
    }

    pub(crate) fn named(api_version: &str, kind: &str, plural: &str, namespaced: bool) -> Self {
        let own = |text: &str| Cow::Owned(text.to_owned());
        let (api_version, kind, plural) = (own(api_version), own(kind), own(plural));
        Self(Arc::new(Names { api_version, kind, plural, namespaced }))
    }

    pub(crate) fn of_resource<K: Resource<DynamicType = (), Scope: 'static>>() -> Self {
        Self(Arc::new(Names {
            api_version: K::api_version(&()),
            kind: K::kind(&()),
            plural: K::plural(&()),
            namespaced: TypeId::of::<K::Scope>() != TypeId::of::<ClusterResourceScope>(),
        }))
    }

    /// Such as `apps/v1`, or `v1`.
    pub fn api_version(&self) -> &str {
        &self.0.api_version
    }

    /// Such as `apps`. The core group is empty.
    pub fn group(&self) -> &str {
        group_of(self.api_version())
    }

    /// Such as `Deployment`.
    pub fn name(&self) -> &str {
        &self.0.kind
    }

    /// The name in URLs and RBAC rules, such as `deployments`.
    pub fn plural(&self) -> &str {
        &self.0.plural
    }

    /// Whether its objects live in namespaces.
    pub fn is_namespaced(&self) -> bool {
        self.0.namespaced
    }

    /// Whether a reference to `api_version` and `kind` means this kind, in any of its versions.
    pub fn is(&self, api_version: &str, kind: &str) -> bool {
        self.name() == kind && self.group() == group_of(api_version)
    }
}

fn group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.group() {
            "" => f.write_str(self.plural()),
            group => write!(f, "{}.{group}", self.plural()),
        }
    }
}
