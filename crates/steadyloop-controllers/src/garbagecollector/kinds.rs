//! Which kinds the garbage collector watches.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use steadyloop::{Action, Context, source};
use steadyloop_kube::{Kind, Result};

use super::{GarbageCollector, GarbageKey};

const DISCOVERY_PERIOD: Duration = Duration::from_secs(30);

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
            let served = self.discover(cx)?;
            self.announced.lock().extend(served);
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

    /// Returns what is served, and stops watching what is not.
    fn discover(&self, cx: &Context) -> Result<Vec<Kind>> {
        let discovery = self.client.discover(cx)?;
        let served: Vec<_> = discovery.supporting(&["list", "watch", "delete"]).cloned().collect();
        for kind in self.graph.watched() {
            let is_in_doubt =
                discovery.failures().any(|(version, _)| version == kind.api_version());
            let is_namesake = |other: &Kind| other.is(kind.api_version(), kind.name());
            let is_served = if self.kinds_in_use.is_some() {
                served.iter().any(is_namesake)
            } else {
                served.contains(&kind)
            };
            if !is_served && !is_in_doubt {
                self.watches.remove(&kind.to_string());
                self.graph.set_unwatched(&kind);
            }
        }
        Ok(served)
    }

    /// Events are many, own nothing, and expire by themselves.
    fn watch(&self, kind: &Kind) {
        let label = kind.to_string();
        if !self.watches.contains(&label) && !matches!(&*label, "events" | "events.events.k8s.io") {
            self.watches.insert(label, self.graph.watch(&self.client, kind));
        }
    }
}
