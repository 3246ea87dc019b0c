//! Setting the `caBundle`s of one object, without fighting another writer at full speed.

use parking_lot::Mutex;
use serde_json::{Value, json};
use steadyloop::Context;
use steadyloop_kube::{Api, Client, DynamicObject, Error, Kind, ObjectKey, Patch, Result};

/// How often one bundle is set with no pause, as an install may apply its manifests more than once.
const PROMPT_INJECTIONS: u32 = 3;
/// In seconds, as is the next.
const LONGEST_PAUSE: u64 = 30;
/// An injection that has lasted this long was not contested.
const QUIET_PERIOD: u64 = 300;

/// A webhook configuration or a definition.
pub(super) struct Trusting {
    api: Api<DynamicObject>,
    kind: Kind,
    key: ObjectKey,
    injections: Mutex<Injections>,
}

/// The recent injections of one bundle. The queue's backoff cannot count them: each one succeeds,
/// and the other writer's change wakes the controller at once.
#[derive(Clone, Default)]
struct Injections {
    bundle: Value,
    count: u32,
    /// In seconds from 1970.
    latest: u64,
}

impl Trusting {
    pub(super) fn new(client: &Client, kind: Kind, key: ObjectKey) -> Self {
        Self { api: client.dynamic(&kind), kind, key, injections: Mutex::default() }
    }

    pub(super) fn read(&self, cx: &Context) -> Result<Option<DynamicObject>> {
        self.api.get(cx, &self.key)
    }

    /// Sends the `patch` that sets `bundle`. If that keeps being undone, it fails, and sends the
    /// patch only after a growing pause.
    pub(super) fn inject(
        &self,
        cx: &Context,
        patch: Value,
        bundle: &Value,
        now: u64,
    ) -> Result<()> {
        let past: Injections = self.injections.lock().clone();
        let elapsed: u64 = now.abs_diff(past.latest);
        let count = if past.bundle == *bundle && elapsed < QUIET_PERIOD { past.count } else { 0 };
        let pause: Option<u64> = (count.checked_sub(PROMPT_INJECTIONS))
            .map(|excess| 2_u64.saturating_pow(excess).min(LONGEST_PAUSE));
        if pause.is_none_or(|pause| elapsed >= pause) {
            self.api.patch(cx, &self.key, Patch::Merge(patch))?;
            *self.injections.lock() =
                Injections { bundle: bundle.clone(), count: count.saturating_add(1), latest: now };
        }
        if pause.is_none() {
            return Ok(());
        }
        Err(Error::other(format!(
            "something else keeps rewriting the caBundle of the {} {}: stop it, or use \
             certificate_files",
            self.kind.name(),
            self.key
        )))
    }
}

/// The merge patch that gives every webhook of a configuration or a definition `bundle`, unless all
/// have it.
pub(super) fn injection(object: DynamicObject, bundle: &Value) -> Option<Value> {
    let mut patch = json!({ "metadata": { "resourceVersion": object.metadata.resource_version } });
    let configs: Vec<&mut Value> = if object.data["spec"]["conversion"]["strategy"] == "Webhook" {
        patch["spec"]["conversion"] = object.data["spec"]["conversion"].clone();
        vec![&mut patch["spec"]["conversion"]["webhook"]["clientConfig"]]
    } else {
        patch["webhooks"] = object.data["webhooks"].clone();
        patch["webhooks"].as_array_mut()?.iter_mut().map(|hook| &mut hook["clientConfig"]).collect()
    };
    let mut is_needed = false;
    for config in configs {
        is_needed |= std::mem::replace(&mut config["caBundle"], bundle.clone()) != *bundle;
    }
    is_needed.then_some(patch)
}
