//! Keeps each ResourceQuota's status true to what its namespace holds.
//!
//! Admission adds to `status.used` and never subtracts, so it is this count that frees quota.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ResourceQuotaSpec;
use parking_lot::Mutex;
use serde::{Deserialize, Deserializer, de};
use serde_json::{Value, json};
use steadyloop::{Action, Backoff, Config, Context, Controller, Sources, source};
use steadyloop_kube::{Amount, Client, Error, Informer, Kind, ObjectKey, Result};
use steadyloop_types::{Amounts, Usage};

use crate::requests::{merge_if_unchanged, unless_gone};
use crate::time::{after, look_again, now};
use crate::view::{AnyObject, Meta, Spec, View, view_without_spec};
use crate::workload::excuse_conflict;

/// Catches what admission charged for an object that was then never stored.
const RECOUNT_SECONDS: i64 = 300;
const SYNC_POLL: Duration = Duration::from_millis(50);
/// How long a quota waits for a resource's first list, before it is counted without it.
const SYNC_PATIENCE: Duration = Duration::from_secs(5);

type Quota = View<ResourceQuotaSpec, QuotaStatus>;

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct QuotaStatus {
    hard: Amounts,
    used: Amounts,
}

impl Spec for ResourceQuotaSpec {
    fn kind() -> Kind {
        Kind::namespaced("v1", "ResourceQuota", "resourcequotas")
    }
}

/// A pod, a Service or a claim, of which only the usage is kept.
struct Charged {
    meta: Meta,
    usage: Usage,
}

view_without_spec!(Charged);

impl<'de> Deserialize<'de> for Charged {
    /// The items of a list do not say their kind, so it is told by the shape of the spec.
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let object = Value::deserialize(deserializer)?;
        let resource = match &object["spec"] {
            spec if spec.get("containers").is_some() => "pods",
            spec if spec.get("resources").is_some() => "persistentvolumeclaims",
            _ => "services",
        };
        let meta = Meta::deserialize(&object["metadata"]).map_err(de::Error::custom)?;
        Ok(Self { meta, usage: Usage::of(resource, &object) })
    }
}

/// The cache of one resource that some quota limits.
#[derive(Clone)]
enum Counter {
    Measured(Informer<Charged>),
    Counted(Informer<AnyObject>),
}

/// What a quota's namespace holds.
#[derive(Default)]
struct Tally {
    used: Amounts,
    /// When a pod that is stuck in termination will stop counting.
    next_release: Option<Timestamp>,
    /// Why a resource could not be counted. It keeps the amount that the status has.
    failure: Option<Error>,
}

/// Counts objects and adds up requests and limits for each ResourceQuota.
pub struct ResourceQuotaController {
    client: Client,
    quotas: Informer<Quota>,
    /// A resource is watched only once a quota names it, and has the time at which that began.
    counters: Mutex<BTreeMap<String, (Counter, Instant)>>,
    watches: source::Dynamic<ObjectKey>,
}

/// The total for one of a quota's names.
fn used<'a>(
    name: &str,
    spec: &ResourceQuotaSpec,
    usages: impl Iterator<Item = &'a Usage>,
) -> Amount {
    usages
        .filter(|usage| usage.is_in_scope(spec))
        .filter_map(|usage| usage.amounts().get(name).copied())
        .sum()
}

impl ResourceQuotaController {
    /// A controller for the quotas of every namespace.
    pub fn new(client: &Client) -> Self {
        Self {
            client: client.clone(),
            quotas: client.informer(),
            counters: Mutex::default(),
            watches: source::Dynamic::new(),
        }
    }

    /// Starts to watch those of `resources` that are served and not watched yet.
    fn watch(&self, cx: &Context, resources: &BTreeSet<&str>) -> Result<()> {
        if resources.iter().all(|resource| self.watches.contains(resource)) {
            return Ok(());
        }
        let discovery = self.client.discover(cx)?;
        let mut counters = self.counters.lock();
        for kind in discovery.supporting(&["list", "watch"]).filter(|kind| kind.is_namespaced()) {
            let resource = kind.to_string();
            if !resources.contains(&*resource) || self.watches.contains(&resource) {
                continue;
            }
            let quotas = self.quotas.clone();
            let quotas_over = move |key: &ObjectKey, matters: bool| {
                let quotas = matters.then(|| quotas.list_in(key.namespace()).unwrap_or_default());
                quotas.into_iter().flatten().map(|quota| quota.meta.key.clone())
            };
            let (counter, source) =
                if matches!(&*resource, "pods" | "services" | "persistentvolumeclaims") {
                    let objects = self.client.dynamic::<Charged>(kind).informer();
                    let source = objects.map_changes(move |change| {
                        let [before, after] = [change.before(), change.after()]
                            .map(|it| it.map(|it| (&it.usage, it.meta.deleted)));
                        quotas_over(change.key(), before != after)
                    });
                    (Counter::Measured(objects), source)
                } else {
                    let objects = self.client.dynamic::<AnyObject>(kind).informer();
                    let source = objects.map_changes(move |change| {
                        quotas_over(change.key(), change.objects().count() == 1)
                    });
                    (Counter::Counted(objects), source)
                };
            counters.insert(resource.clone(), (counter, cx.now()));
            self.watches.insert(resource, source);
        }
        Ok(())
    }

    /// Gives `None` while a first list may soon arrive.
    fn count(&self, cx: &Context, quota: &Quota, hard: &Amounts) -> Option<Tally> {
        let mut tally = Tally::default();
        for name in hard.keys() {
            let Some(resource) = Usage::resource_for(name) else { continue };
            let Some((counter, since)) = self.counters.lock().get(resource).cloned() else {
                continue;
            };
            let total = match counter.total(quota, resource, name, now(cx)) {
                Ok((total, next_release)) => {
                    tally.next_release = tally.next_release.into_iter().chain(next_release).min();
                    Some(total)
                }
                Err(_) if cx.now() < since + SYNC_PATIENCE => return None,
                Err(error) => {
                    tally.failure = Some(error);
                    quota.status.used.get(name).copied()
                }
            };
            tally.used.extend(total.map(|total| (name.clone(), total)));
        }
        Some(tally)
    }
}

impl Counter {
    /// What is used of the quota's `name`, and when that will fall by itself.
    fn total(
        &self,
        quota: &Quota,
        resource: &str,
        name: &str,
        now: Timestamp,
    ) -> Result<(Amount, Option<Timestamp>)> {
        match self {
            Self::Counted(objects) => {
                let each =
                    used(name, &quota.spec, [&Usage::of(resource, &Value::Null)].into_iter());
                Ok((each * objects.list_in(quota.meta.namespace())?.len() as i64, None))
            }
            Self::Measured(objects) => {
                let lapses = resource == "pods" && name != "count/pods";
                let end = |it: &Arc<Charged>| {
                    Some(after(it.meta.deleted?, it.meta.grace_seconds? + 1)).filter(|_| lapses)
                };
                let mut objects = objects.list_in(quota.meta.namespace())?;
                objects.retain(|it| end(it).is_none_or(|end| end > now));
                let total = used(name, &quota.spec, objects.iter().map(|it| &it.usage));
                Ok((total, objects.iter().filter_map(end).min()))
            }
        }
    }
}

/// The merge patch that turns `present` into `wanted`.
fn amounts_patch(present: &Amounts, wanted: &Amounts) -> Value {
    let removed = present.keys().map(|name| (name.clone(), Value::Null));
    removed
        .chain(wanted.iter().map(|(name, amount)| (name.clone(), amount.to_string().into())))
        .collect()
}

impl Controller for ResourceQuotaController {
    type Key = ObjectKey;
    type Error = Error;

    fn sources(&self) -> Sources<'_, ObjectKey> {
        // A change of `used` alone is admission's. The object that it was for is not cached yet,
        // so a count made now would give that quota away twice.
        let quotas = self.quotas.map_changes(|change| {
            let is_alike = change
                .before()
                .zip(change.after())
                .is_some_and(|(a, b)| a.spec == b.spec && a.status.hard == b.status.hard);
            (!is_alike).then(|| change.key().clone())
        });
        Sources::new().with(quotas).with(self.watches.source())
    }

    /// A first list that holds nothing of a quota's namespace does not queue it.
    fn config(&self) -> Config {
        Config::new().backoff(Backoff::new(SYNC_POLL, Duration::from_secs(30)))
    }

    fn reconcile(&self, key: &ObjectKey, cx: &Context) -> Result<Action> {
        let Some(quota) = self.quotas.get(key)? else { return Ok(Action::Done) };
        let limits = quota.spec.hard.iter().flatten();
        let hard: Amounts =
            limits.filter_map(|(name, it)| Some((name.clone(), it.try_into().ok()?))).collect();
        self.watch(cx, &hard.keys().filter_map(|name| Usage::resource_for(name)).collect())?;
        let Some(Tally { used, next_release, failure }) = self.count(cx, &quota, &hard) else {
            return Ok(Action::RequeueAfter(SYNC_POLL));
        };
        let (present, wanted) = (&quota.status, QuotaStatus { hard, used });
        if *present != wanted {
            let (hard, used) = (
                amounts_patch(&present.hard, &wanted.hard),
                amounts_patch(&present.used, &wanted.used),
            );
            let patch = merge_if_unchanged(
                &quota.meta,
                json!({ "status": { "hard": hard, "used": used } }),
            );
            let written = unless_gone(self.client.api::<Quota>().patch_status(cx, key, patch));
            if written.is_err() {
                // The server's admission writes this status too, so conflicts are routine.
                return excuse_conflict(written.map(|()| Action::Done));
            }
        }
        if let Some(error) = failure {
            return Err(error);
        }
        Ok(look_again(cx, next_release.into_iter().chain([after(now(cx), RECOUNT_SECONDS)]).min()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::view::decoded;

    #[test]
    fn tenths_add_up_exactly() {
        let container = json!({ "resources": { "requests": { "cpu": "0.1" } } });
        let pod: Charged =
            decoded(json!({ "metadata": {}, "spec": { "containers": [container] } }));
        let total =
            used("requests.cpu", &ResourceQuotaSpec::default(), [&pod.usage; 30].into_iter());
        assert_eq!(total.to_string(), "3");
    }
}
