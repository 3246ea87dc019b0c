//! What the client asks of the types that it decodes into.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use kube_core::Resource;
use serde::de::DeserializeOwned;
use steadyloop_types::tree::Decoder;

use crate::key::ObjectKey;
use crate::kind::Kind;

/// A type that objects are decoded into.
///
/// Every k8s-openapi and `CustomResource` type is one already, as are [`DynamicObject`] and
/// [`Metadata`]. Implement it, with [`Typed`], for a slim view that has only the fields that a
/// controller reads: the rest is then never decoded or kept.
///
/// [`DynamicObject`]: crate::DynamicObject
/// [`Metadata`]: crate::Metadata
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a Kubernetes object",
    note = "an informer gives an `Arc`: pass what is in it, as `&*object`",
    note = "`#[derive(CustomResource)]` on `BackupSpec` makes the object `Backup`; use that one",
    note = "a built-in kind must come from the release of k8s-openapi that steadyloop-kube uses, 0.29",
    note = "for a slim view of your own, implement `steadyloop_kube::Object`"
)]
pub trait Object: DeserializeOwned + Send + Sync + 'static {
    /// Whether to ask the server for nothing but `metadata`.
    fn is_metadata_only() -> bool {
        false
    }

    /// Its namespace and name.
    fn key(&self) -> ObjectKey;

    /// `metadata.uid`, which is empty for an object that has not been stored.
    fn uid(&self) -> &str;

    /// The owner that controls it.
    fn controller(&self) -> Option<Owner<'_>>;

    /// `metadata.generation`. Without one, every change counts as a new generation.
    fn generation(&self) -> Option<i64> {
        None
    }

    /// For steadyloop's own views, and no part of the API: how to decode an object of the embedded
    /// store without its JSON. It is not the default, since it compiles a type's decoder twice.
    #[doc(hidden)]
    const TREE_DECODER: Option<Decoder<Self>> = None;
}

/// An [`Object`] whose kind is known from its type.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a Kubernetes object of a known kind",
    note = "an informer gives an `Arc`: pass what is in it, as `&*object`",
    note = "`#[derive(CustomResource)]` on `BackupSpec` makes the object `Backup`; use that one",
    note = "a built-in kind must come from the release of k8s-openapi that steadyloop-kube uses, 0.29",
    note = "for a `DynamicObject`, name the kind with `Client::dynamic`",
    note = "for a slim view of your own, implement `steadyloop_kube::Typed`"
)]
pub trait Typed: Object {
    /// For a view of pods, `Kind::of::<Pod>()`.
    fn served_as() -> Kind;
}

#[diagnostic::do_not_recommend]
impl<K: Resource + DeserializeOwned + Send + Sync + 'static> Object for K {
    fn is_metadata_only() -> bool {
        K::metadata_api()
    }

    fn key(&self) -> ObjectKey {
        key_in(self.meta())
    }

    fn uid(&self) -> &str {
        self.meta().uid.as_deref().unwrap_or_default()
    }

    fn controller(&self) -> Option<Owner<'_>> {
        Owner::controlling(self.meta().owner_references.as_deref().unwrap_or_default())
    }

    fn generation(&self) -> Option<i64> {
        self.meta().generation
    }
}

#[diagnostic::do_not_recommend]
impl<K> Typed for K
where
    K: Resource<DynamicType = (), Scope: 'static> + DeserializeOwned + Send + Sync + 'static,
{
    fn served_as() -> Kind {
        Kind::of_resource::<K>()
    }
}

fn key_in(metadata: &ObjectMeta) -> ObjectKey {
    let namespace = metadata.namespace.as_deref().unwrap_or_default();
    ObjectKey::new(namespace, metadata.name.as_deref().unwrap_or_default())
}

/// An owner reference, borrowed from the object that holds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Owner<'a> {
    /// Such as `apps/v1`.
    pub api_version: &'a str,
    /// Such as `ReplicaSet`.
    pub kind: &'a str,
    /// The owner's name. A namespaced owner is in the namespace of what it owns.
    pub name: &'a str,
    /// The owner's UID.
    pub uid: &'a str,
}

impl<'a> Owner<'a> {
    /// For a view that keeps its owner in a form of its own.
    pub fn new(api_version: &'a str, kind: &'a str, name: &'a str, uid: &'a str) -> Self {
        Self { api_version, kind, name, uid }
    }

    /// The one among `references` that is marked as the controller.
    pub fn controlling(references: &'a [OwnerReference]) -> Option<Self> {
        let owner = references.iter().find(|owner| owner.controller == Some(true))?;
        Some(Self::new(&owner.api_version, &owner.kind, &owner.name, &owner.uid))
    }
}

/// A reference that makes `owner` the controller of the object that holds it, so that the object
/// is deleted with its owner and queues it through [`Informer::owners`](crate::Informer::owners).
#[doc(alias = "NewControllerRef")]
pub fn controller_reference<K: Typed>(owner: &K) -> OwnerReference {
    let kind = K::served_as();
    OwnerReference {
        api_version: kind.api_version().to_owned(),
        kind: kind.name().to_owned(),
        name: owner.key().name().to_owned(),
        uid: owner.uid().to_owned(),
        controller: Some(true),
        block_owner_deletion: Some(true),
    }
}

/// The metadata of a new object called `name`, in `owner`'s namespace and controlled by it.
pub fn child_of(owner: &impl Typed, name: &str) -> ObjectMeta {
    ObjectMeta {
        name: Some(name.to_owned()),
        namespace: Some(owner.key().namespace().to_owned()).filter(|name| !name.is_empty()),
        owner_references: Some(vec![controller_reference(owner)]),
        ..ObjectMeta::default()
    }
}
