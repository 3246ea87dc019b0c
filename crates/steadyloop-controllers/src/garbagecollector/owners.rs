//! Asks the server whether an owner exists.
//!
//! A server answers 404 both for an object that is gone and for a kind that it does not serve. The
//! objects of such a kind may still be stored, so only the first is proof.

use steadyloop::Context;
use steadyloop_kube::{Kind, ObjectKey, Result, Subject};

use super::GarbageCollector;
use super::graph::{definitions, owner_key};
use super::plan::OwnerState;
use crate::requests::is_unsupported;
use crate::view::{AnyObject, Meta, OwnerReference};

const REMEMBERED_OWNERS: usize = 1000;

impl GarbageCollector {
    /// A reference that cannot be followed keeps its object.
    pub(super) fn ask_about(
        &self,
        cx: &Context,
        kind: &Kind,
        object: &Meta,
        owner: &OwnerReference,
    ) -> Result<OwnerState> {
        let known = self.graph.kind_of(owner);
        let owner_kind = match known
            .map_or_else(|| self.client.discover_kind(cx, &owner.api_version, &owner.kind), Ok)
        {
            Err(error) if error.is_not_found() => return Ok(OwnerState::Present),
            found => found?,
        };
        let Some(key) = owner_key(&owner_kind, owner, object) else {
            let message = format!(
                "the owner {} {} is namespaced, and this object is not",
                owner.kind, owner.name
            );
            let subject = Subject::new(kind, &object.key, &object.uid);
            self.recorder.warning(cx, subject, "OwnerRefInvalidNamespace", message);
            return Ok(OwnerState::Present);
        };
        let identity = (owner_kind, key, owner.uid.clone());
        if self.gone.lock().contains(&identity) {
            return Ok(OwnerState::Gone);
        }
        let (owner_kind, key, uid) = &identity;
        match self.client.dynamic::<AnyObject>(owner_kind).get(cx, key)? {
            Some(stored) if stored.meta.uid == *uid => return Ok(OwnerState::of(&stored.meta)),
            None if !self.confirm_absence(cx, owner_kind, key, uid)? => {
                return Ok(OwnerState::Present);
            }
            _ => {}
        }
        let mut gone = self.gone.lock();
        if gone.len() >= REMEMBERED_OWNERS {
            gone.clear();
        }
        gone.insert(identity);
        Ok(OwnerState::Gone)
    }

    /// A list by name tells the two apart: it is empty for a missing object, and fails for a
    /// missing kind.
    fn confirm_absence(
        &self,
        cx: &Context,
        kind: &Kind,
        key: &ObjectKey,
        uid: &str,
    ) -> Result<bool> {
        let name = key.name().replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=");
        let api = self.client.dynamic::<AnyObject>(kind).within(key.namespace());
        match api.fields(&format!("metadata.name={name}")).list(cx) {
            Ok(objects) => Ok(objects.iter().all(|object| *object.meta.uid != *uid)),
            Err(error) if is_unsupported(&error) => Ok(true),
            Err(error) if error.is_not_found() => self.is_definition_deleted(cx, kind),
            Err(error) => Err(error),
        }
    }

    /// The server deletes a custom kind's objects before it lets their definition go.
    fn is_definition_deleted(&self, cx: &Context, kind: &Kind) -> Result<bool> {
        if !self.graph.is_custom(kind) {
            return Ok(false);
        }
        let key = ObjectKey::cluster(&kind.to_string());
        Ok(self.client.dynamic::<AnyObject>(&definitions()).get(cx, &key)?.is_none())
    }
}
