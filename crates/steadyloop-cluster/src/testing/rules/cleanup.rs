//! The garbage collector, namespaces and their default accounts: nothing is left behind.

use std::collections::BTreeSet;

use steadyloop_sim::{Verdict, ensure};
use steadyloop_types::tree::Value;

use super::Rules;
use super::world::{Object, World, Write, items, text};

#[derive(Default)]
pub(super) struct Garbage {
    deleted: BTreeSet<String>,
}

fn owners(object: &Object) -> &[Value] {
    items(&object["metadata"]["ownerReferences"])
}

fn is_held_by(object: &Object, finalizer: &str) -> bool {
    object.is_terminating()
        && items(&object["metadata"]["finalizers"]).iter().any(|it| it == finalizer)
}

impl Rules for Garbage {
    fn after_write(&mut self, write: &Write, _: &World) -> Verdict {
        self.deleted.extend(write.is_deletion.then(|| write.object.uid().to_owned()));
        Ok(())
    }

    fn at_rest(&self, world: &World) -> Verdict {
        for object in world.everything() {
            let is_gone = |owner: &Value| self.deleted.contains(text(&owner["uid"]));
            ensure!(
                object.is_terminating() || !owners(object).iter().any(is_gone),
                "{object} names an owner that is gone"
            );
            ensure!(!is_held_by(object, "orphan"), "{object} still waits to orphan its dependents");
            ensure!(
                !is_held_by(object, "foregroundDeletion"),
                "{object} still waits for its dependents"
            );
        }
        Ok(())
    }
}

pub(super) struct Namespaces;

impl Rules for Namespaces {
    fn after_write(&mut self, write: &Write, world: &World) -> Verdict {
        if write.resource == "namespaces" && write.is_deletion {
            let left = world.everything().find(|it| it.namespace() == write.object.name());
            left.map_or(Ok(()), |left| Err(format!("{} went before {left}", write.object)))?;
        }
        Ok(())
    }

    fn at_rest(&self, world: &World) -> Verdict {
        let ending = world.all("namespaces").find(|namespace| namespace.is_terminating());
        ending.map_or(Ok(()), |namespace| Err(format!("{namespace} has not gone").into()))
    }
}

pub(super) struct Accounts;

impl Rules for Accounts {
    fn at_rest(&self, world: &World) -> Verdict {
        for namespace in world.all("namespaces").filter(|namespace| !namespace.is_terminating()) {
            let account = world.get("serviceaccounts", namespace.name(), "default");
            ensure!(account.is_some(), "{namespace} has no default ServiceAccount");
        }
        Ok(())
    }
}
