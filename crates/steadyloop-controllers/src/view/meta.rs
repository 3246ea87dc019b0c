//! An object's metadata.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use steadyloop_kube::{Object, ObjectKey, Owner};

use super::word::Text;
use super::{Labels, Word};

#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Sent<'de>")]
pub(crate) struct Meta {
    pub(crate) key: ObjectKey,
    pub(crate) uid: Box<str>,
    /// The resource version, for preconditions.
    pub(crate) version: Box<str>,
    pub(crate) generation: i64,
    pub(crate) labels: Labels,
    pub(crate) annotations: Labels,
    pub(crate) owners: Box<[OwnerReference]>,
    pub(crate) finalizers: Box<[Word]>,
    pub(crate) created: Timestamp,
    /// When its grace period ends, once it has been asked to go.
    pub(crate) deleted: Option<Timestamp>,
    pub(crate) grace_seconds: Option<i64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct OwnerReference {
    pub(crate) api_version: Word,
    pub(crate) kind: Word,
    pub(crate) name: Box<str>,
    pub(crate) uid: Box<str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) controller: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) block_owner_deletion: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Sent<'a> {
    #[serde(borrow)]
    namespace: Text<'a>,
    #[serde(borrow)]
    name: Text<'a>,
    uid: Box<str>,
    resource_version: Box<str>,
    generation: i64,
    labels: Labels,
    annotations: Labels,
    owner_references: Option<Box<[OwnerReference]>>,
    finalizers: Option<Box<[Word]>>,
    creation_timestamp: Option<Timestamp>,
    deletion_timestamp: Option<Timestamp>,
    deletion_grace_period_seconds: Option<i64>,
}

impl From<Sent<'_>> for Meta {
    fn from(sent: Sent<'_>) -> Self {
        Self {
            key: ObjectKey::new(&sent.namespace.0, &sent.name.0),
            uid: sent.uid,
            version: sent.resource_version,
            generation: sent.generation,
            labels: sent.labels,
            annotations: sent.annotations,
            owners: sent.owner_references.unwrap_or_default(),
            finalizers: sent.finalizers.unwrap_or_default(),
            created: sent.creation_timestamp.unwrap_or_default(),
            deleted: sent.deletion_timestamp,
            grace_seconds: sent.deletion_grace_period_seconds,
        }
    }
}

impl Meta {
    pub(crate) fn name(&self) -> &str {
        self.key.name()
    }

    pub(crate) fn namespace(&self) -> &str {
        self.key.namespace()
    }

    pub(crate) fn is_terminating(&self) -> bool {
        self.deleted.is_some()
    }

    pub(crate) fn has_finalizer(&self, finalizer: &str) -> bool {
        self.finalizers.iter().any(|other| *other == finalizer)
    }

    pub(crate) fn controller(&self) -> Option<Owner<'_>> {
        let owner = self.owners.iter().find(|owner| owner.controller == Some(true))?;
        Some(Owner::new(&owner.api_version, &owner.kind, &owner.name, &owner.uid))
    }
}

impl Object for Meta {
    fn key(&self) -> ObjectKey {
        self.key.clone()
    }

    fn uid(&self) -> &str {
        &self.uid
    }

    fn controller(&self) -> Option<Owner<'_>> {
        Self::controller(self)
    }
}
