//! What becomes of an object, given the state of its owners.

use steadyloop_kube::Propagation;

use crate::view::Meta;

pub(super) const ORPHAN: &str = "orphan";
pub(super) const FOREGROUND: &str = "foregroundDeletion";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum OwnerState {
    Present,
    /// It is being deleted in the foreground, and waits for its dependents.
    Waiting,
    /// The server said so.
    Gone,
}

#[derive(Debug, PartialEq)]
pub(super) enum Fate {
    Keep,
    /// It stays for the sake of another owner, without the references to those that are not present.
    Trim,
    Delete(Propagation),
}

/// Whether it is being deleted, and held by `finalizer`.
pub(super) fn is_held_by(object: &Meta, finalizer: &str) -> bool {
    object.is_terminating() && object.has_finalizer(finalizer)
}

impl OwnerState {
    pub(super) fn of(owner: &Meta) -> Self {
        if is_held_by(owner, FOREGROUND) { Self::Waiting } else { Self::Present }
    }
}

pub(super) fn plan(object: &Meta, owners: &[OwnerState], has_dependents: bool) -> Fate {
    if owners.iter().all(|owner| *owner == OwnerState::Present) {
        Fate::Keep
    } else if owners.contains(&OwnerState::Present) {
        Fate::Trim
    } else if owners.contains(&OwnerState::Waiting) && has_dependents {
        Fate::Delete(Propagation::Foreground)
    } else if object.has_finalizer(ORPHAN) {
        Fate::Delete(Propagation::Orphan)
    } else if object.has_finalizer(FOREGROUND) {
        Fate::Delete(Propagation::Foreground)
    } else {
        Fate::Delete(Propagation::Background)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::OwnerState::{Gone, Present, Waiting};
    use super::*;
    use crate::view::decoded;

    #[test]
    fn an_object_goes_only_with_its_last_owner() {
        let cases: [(&[_], _, _, _); 8] = [
            (&[], "", false, Fate::Keep),
            (&[Present, Present], "", false, Fate::Keep),
            (&[Gone, Present], "", false, Fate::Trim),
            (&[Waiting, Present], "", false, Fate::Trim),
            (&[Gone, Gone], "", true, Fate::Delete(Propagation::Background)),
            (&[Gone], ORPHAN, true, Fate::Delete(Propagation::Orphan)),
            (&[Waiting], "", false, Fate::Delete(Propagation::Background)),
            (&[Gone, Waiting], "", true, Fate::Delete(Propagation::Foreground)),
        ];
        for (owners, finalizer, has_dependents, expected) in cases {
            let object = decoded(json!({ "finalizers": [finalizer] }));
            assert_eq!(plan(&object, owners, has_dependents), expected, "{owners:?}");
        }
    }
}
