//! Which kinds the garbage collector watches.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use steadyloop::{Action, Context, source};
use steadyloop_kube::{Discovery, Kind, Result};

use super::{GarbageCollector, GarbageKey};

const DISCOVERY_PERIOD: Duration = Duration::from_secs(30);
const VERBS: &[&str] = &["list", "watch", "delete"];

/// Is told of a kind that has objects, and returns whether it wants to hear of more.
pub(crate) type KindListener = Box<dyn Fn(Kind) -> bool + Send + Sync>;

/// Registers a listener with a server that can say which kinds have objects.
#[derive(Clone)]
pub(crate) struct KindsInUse(pub(crate) Arc<dyn Fn(KindListener) + Send + Sync>);

/// The kinds that were announced and have not been looked at.
pub(super) type Announced = Arc<Mutex<BTreeSet<Kind>>>;

impl KindsInUse {
    pub(super) fn subscribe(&self, announced: &Announced, wake: source::Handle<GarbageKey>) {
        let announced = Arc::downgrade(announced);
        self.0(Box::new(move |kind| {
            let Some(announced) = announced.upgrade() else { return false };
            announced.lock().insert(kind);
            wake.add(GarbageKey::Kinds);
            true
        }));
    }
}

impl fmt::Debug for KindsInUse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("KindsInUse")
    }
}

impl GarbageCollector {
    pub(super) fn follow_kinds(&self, cx: &Context) -> Result<Action> {
        if self.kinds_in_use.is_none() {
            let discovery = self.discover(cx)?;
            // Announced first, so that orphaning always has a reason to wait for a kind.
            self.announced.lock().extend(discovery.supporting(VERBS).cloned());
            let failures = discovery.failures();
            *self.undiscovered.lock() = failures
                .map(|(version, error)| format!("{version}: {}", error.message()))
                .collect();
        }
        while let Some(kind) = self.first_announced() {
            self.watch(&kind);
            self.announced.lock().remove(&kind);
        }
        if self.kinds_in_use.is_none() {
            return Ok(Action::RequeueAfter(DISCOVERY_PERIOD));
        }
        // Only a custom kind can stop being served.
        if self.graph.watched().iter().any(|kind| kind.name() == "CustomResourceDefinition") {
            self.discover(cx)?;
        }
        Ok(Action::Done)
    }

    fn first_announced(&self) -> Option<Kind> {
        self.announced.lock().first().cloned()
    }

    /// Whether every kind that may hold a dependent is watched.
    pub(super) fn knows_all_kinds(&self) -> bool {
        self.announced.lock().is_empty()
    }

    /// Stops watching what is not served, and follows a kind to another version.
    fn discover(&self, cx: &Context) -> Result<Discovery> {
        let discovery = self.client.discover(cx)?;
        for kind in self.graph.watched() {
            let is_in_doubt =
                discovery.failures().any(|(version, _)| version == kind.api_version());
            let served =
                discovery.supporting(VERBS).find(|other| other.is(kind.api_version(), kind.name()));
            let is_current = |served: &Kind| *served == kind || self.kinds_in_use.is_some();
            if is_in_doubt || served.is_some_and(is_current) {
                continue;
            }
            self.watches.remove(&kind.to_string());
            match served {
                Some(successor) => self.watch(successor),
                None => self.graph.set_unwatched(&kind),
            }
            // An owner that the dropped cache showed can now go without an event.
            self.graph.dependents_of_kind(&kind).into_iter().for_each(|key| self.wake.add(key));
        }
        Ok(discovery)
    }

    /// Events are many, own nothing, and expire by themselves.
    fn watch(&self, kind: &Kind) {
        let label = kind.to_string();
        if !self.watches.contains(&label) && !matches!(&*label, "events" | "events.events.k8s.io") {
            self.watches.insert(label, self.graph.watch(&self.client, kind));
        }
    }
}
