//! Empties each namespace that is being deleted, and then lets it go.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use steadyloop::{Action, Backoff, Config, Context, Controller, Sources};
use steadyloop_kube::{
    Client, Delete, Error, ErrorKind, Informer, Kind, ObjectKey, Propagation, Result,
};

use crate::pod::Pod;
use crate::requests::{is_unsupported, merge_if_unchanged, unless_gone};
use crate::time::now;
use crate::view::{AnyObject, Spec, View};

const FINALIZER: &str = "kubernetes";
const PARALLEL_DELETES: usize = 8;
const FIRST_POLL: Duration = Duration::from_millis(500);
const LONGEST_POLL: Duration = Duration::from_secs(30);

pub(crate) type Namespace = View<NamespaceSpec, NamespaceStatus>;

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct NamespaceSpec {
    finalizers: Vec<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct NamespaceStatus {
    conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct Condition {
    #[serde(rename = "type")]
    type_: String,
    status: String,
    reason: String,
    message: String,
    last_transition_time: Option<Timestamp>,
}

impl Spec for NamespaceSpec {
    fn kind() -> Kind {
        Kind::cluster("v1", "Namespace", "namespaces")
    }
}

/// Deletes everything in a namespace that is being deleted, pods first, and then removes it.
pub struct NamespaceController {
    client: Client,
    namespaces: Informer<Namespace>,
}

/// What one pass over a namespace could not remove.
#[derive(Debug, Default)]
struct Remains {
    undiscovered: Vec<String>,
    failures: Vec<String>,
    objects: BTreeMap<String, usize>,
    finalizers: BTreeMap<String, usize>,
}

impl NamespaceController {
    /// A controller for every namespace.
    pub fn new(client: &Client) -> Self {
        Self { client: client.clone(), namespaces: client.informer() }
    }

    /// Fails only if `cx` stops. Other failures are among the remains.
    fn sweep(&self, cx: &Context, namespace: &str) -> Result<Remains> {
        let mut remains = Remains::default();
        // Pods end before what protects them, such as their NetworkPolicies.
        self.sweep_kind(cx, &Kind::of::<Pod>(), namespace, &mut remains)?;
        if !remains.is_empty() {
            return Ok(remains);
        }
        let discovery = match self.client.discover(cx) {
            Err(error) if error.kind() == ErrorKind::Stopped => return Err(error),
            Err(error) => return Ok(Remains { undiscovered: vec![error.to_string()], ..remains }),
            Ok(discovery) => discovery,
        };
        remains.undiscovered =
            discovery.failures().map(|(version, error)| format!("{version}: {error}")).collect();
        for kind in discovery.supporting(&["list", "delete"]).filter(|kind| kind.is_namespaced()) {
            self.sweep_kind(cx, kind, namespace, &mut remains)?;
        }
        Ok(remains)
    }

    fn sweep_kind(
        &self,
        cx: &Context,
        kind: &Kind,
        namespace: &str,
        remains: &mut Remains,
    ) -> Result<()> {
        match self.empty(cx, kind, namespace, remains) {
            Err(error) if error.kind() == ErrorKind::Stopped => return Err(error),
            Err(error) if !error.is_not_found() => remains.failures.push(error.to_string()),
            _ => {}
        }
        Ok(())
    }

    fn empty(
        &self,
        cx: &Context,
        kind: &Kind,
        namespace: &str,
        remains: &mut Remains,
    ) -> Result<()> {
        let api = self.client.dynamic::<AnyObject>(kind).within(namespace);
        let mut objects = match api.list(cx) {
            Err(error) if is_unsupported(&error) => return Ok(()),
            listed => listed?,
        };
        let deleted = cx.fan_out(
            objects.iter().filter(|it| !it.meta.is_terminating()),
            PARALLEL_DELETES,
            |it, cx| {
                let options =
                    Delete::new().if_uid(&it.meta.uid).propagation(Propagation::Background);
                api.delete_with(cx, &it.meta.key, &options)
            },
        )?;
        if !deleted.is_empty() {
            objects = api.list(cx)?;
        }
        for AnyObject { meta } in objects {
            *remains.objects.entry(kind.to_string()).or_default() += 1;
            for finalizer in &meta.finalizers {
                *remains.finalizers.entry(finalizer.to_string()).or_default() += 1;
            }
        }
        Ok(())
    }

    fn finalize(&self, cx: &Context, namespace: &Namespace) -> Result<()> {
        // The subresource takes only a whole object, so none of its fields may be left out.
        let (api, key) = (self.client.api::<Namespace>(), &namespace.meta.key);
        let stored = api.get_subresource::<Value>(cx, key, "")?;
        let Some(mut stored) = stored.filter(|it| it["metadata"]["uid"] == *namespace.meta.uid)
        else {
            return Ok(());
        };
        if let Some(finalizers) = stored["spec"]["finalizers"].as_array_mut() {
            finalizers.retain(|finalizer| finalizer != FINALIZER);
        }
        unless_gone(api.update_subresource(cx, key, "finalize", &stored))
    }
}

impl Remains {
    fn is_empty(&self) -> bool {
        self.undiscovered.is_empty() && self.failures.is_empty() && self.objects.is_empty()
    }

    /// The `present` conditions, with those that tell of these remains brought up to date.
    fn conditions(&self, present: &[Condition], now: Timestamp) -> Vec<Condition> {
        let counted = |counts: &BTreeMap<String, usize>, verb| {
            Vec::from_iter(
                counts
                    .iter()
                    .map(|(name, count)| format!("{name} {verb} {count} resource instances")),
            )
        };
        #[rustfmt::skip]
        let reports = [
            ("NamespaceDeletionDiscoveryFailure", self.undiscovered.clone(), ("DiscoveryFailed", "Discovery failed for some groups"), ("ResourcesDiscovered", "All resources successfully discovered")),
            ("NamespaceDeletionContentFailure", self.failures.clone(), ("ContentDeletionFailed", "Failed to delete all resource types"), ("ContentDeleted", "All content successfully deleted, may be waiting on finalization")),
            ("NamespaceContentRemaining", counted(&self.objects, "has"), ("SomeResourcesRemain", "Some resources are remaining"), ("ContentRemoved", "All content successfully removed")),
            ("NamespaceFinalizersRemaining", counted(&self.finalizers, "in"), ("SomeFinalizersRemain", "Some content in the namespace has finalizers remaining"), ("ContentHasNoFinalizers", "All content-preserving finalizers finished")),
        ];
        let mut conditions = present.to_vec();
        for (type_, problems, bad, good) in reports {
            let (status, reason, message) = match &*problems {
                [] => ("False", good.0, good.1.to_owned()),
                _ => ("True", bad.0, format!("{}: {}", bad.1, problems.join(", "))),
            };
            let old = conditions.iter().position(|it| it.type_ == type_);
            let since = old
                .map(|at| &conditions[at])
                .filter(|it| it.status == status)
                .and_then(|it| it.last_transition_time);
            let (type_, status, reason) = (type_.into(), status.into(), reason.into());
            let new = Condition {
                type_,
                status,
                reason,
                message,
                last_transition_time: since.or(Some(now)),
            };
            match old {
                Some(at) => conditions[at] = new,
                None => conditions.push(new),
            }
        }
        conditions
    }
}

impl Controller for NamespaceController {
    type Key = ObjectKey;
    type Error = Error;

    fn sources(&self) -> Sources<'_, ObjectKey> {
        // Not for a change of conditions: they quote errors, which may differ at every try.
        Sources::new().with(self.namespaces.map_changes(|change| {
            let [before, after] = [change.before(), change.after()].map(|namespace| {
                namespace
                    .map(|Namespace { meta, spec, .. }| (&meta.uid, meta.deleted, &spec.finalizers))
            });
            (before != after).then(|| change.key().clone())
        }))
    }

    fn config(&self) -> Config {
        Config::new().backoff(Backoff::new(FIRST_POLL, LONGEST_POLL))
    }

    fn reconcile(&self, key: &ObjectKey, cx: &Context) -> Result<Action> {
        let is_held = |it: &Namespace| it.spec.finalizers.iter().any(|name| name == FINALIZER);
        if !self.namespaces.get(key)?.is_some_and(|it| it.meta.is_terminating() && is_held(&it)) {
            return Ok(Action::Done);
        }
        // The name may belong to a new namespace by now, whose objects must not be touched.
        let api = self.client.api::<Namespace>();
        let Some(namespace) = api.get(cx, key)? else { return Ok(Action::Done) };
        let Some(deleted) = namespace.meta.deleted else { return Ok(Action::Done) };
        let remains = self.sweep(cx, key.name())?;
        if remains.is_empty() {
            return self.finalize(cx, &namespace).map(|()| Action::Done);
        }
        let conditions = remains.conditions(&namespace.status.conditions, now(cx));
        if conditions != namespace.status.conditions {
            let patch = json!({ "status": { "conditions": conditions } });
            unless_gone(api.patch_status(cx, key, merge_if_unchanged(&namespace.meta, patch)))?;
        }
        let problems = [remains.undiscovered, remains.failures].concat();
        if !problems.is_empty() {
            return Err(Error::other(problems.join("; ")));
        }
        // What remains can be of any kind, so it is polled for, less often as time goes by.
        let waited = Duration::try_from(now(cx).duration_since(deleted)).unwrap_or_default();
        Ok(Action::RequeueAfter((waited / 2).clamp(FIRST_POLL, LONGEST_POLL)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_same_remains_later_change_no_condition() {
        let remains = Remains { objects: [("pods".to_owned(), 2)].into(), ..Remains::default() };
        let first = remains.conditions(&[], Timestamp::UNIX_EPOCH);
        let holding: Vec<_> =
            first.iter().filter(|it| it.status == "True").map(|it| &it.message).collect();
        assert_eq!(holding, ["Some resources are remaining: pods has 2 resource instances"]);
        assert_eq!(remains.conditions(&first, Timestamp::MAX), first);
    }
}
