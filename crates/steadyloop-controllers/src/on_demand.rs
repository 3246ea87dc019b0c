//! Controllers that list and watch nothing until the cluster has an object for them.
//!
//! Most embedded clusters never see a claim or a disruption budget, and a simulation builds a
//! cluster for every seed.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use steadyloop::{Action, Context, Controller, Source, Sources, source};
use steadyloop_kube::{Client, Error, Kind, ObjectKey, Result};

use crate::garbagecollector::KindsInUse;
use crate::stock::Wiring;

/// How long a key waits for the first lists of a controller that has just woken.
const SYNC_PAUSE: Duration = Duration::from_millis(20);

/// A controller whose keys are objects of one kind.
pub(crate) trait Dormant: Send + Sync + 'static {
    fn kind() -> Kind;
    fn new(client: &Client) -> Self;
    fn source(&self) -> Source<'static, ObjectKey>;
    /// Whether every cache that it reads has been filled.
    fn is_synced(&self) -> bool;
    fn reconcile(&self, key: &ObjectKey, cx: &Context) -> Result<Action>;
}

/// Wakes `C` at its kind's first object, or at once if the server cannot tell of that.
pub(crate) struct OnDemand<C> {
    kinds_in_use: Option<KindsInUse>,
    /// The server's listener must not keep this: its client keeps the server.
    shared: Arc<Shared<C>>,
}

struct Shared<C> {
    client: Client,
    controller: OnceLock<C>,
    sources: source::Dynamic<ObjectKey>,
}

impl<C: Dormant> OnDemand<C> {
    pub(crate) fn new(wiring: &Wiring) -> Self {
        let shared = Shared {
            client: wiring.client.clone(),
            controller: OnceLock::new(),
            sources: source::Dynamic::new(),
        };
        Self { kinds_in_use: wiring.options.kinds_in_use.clone(), shared: Arc::new(shared) }
    }
}

impl<C: Dormant> Shared<C> {
    fn awake(&self) -> &C {
        self.controller.get_or_init(|| C::new(&self.client))
    }
}

impl<C: Dormant> Controller for OnDemand<C> {
    type Key = ObjectKey;
    type Error = Error;

    fn sources(&self) -> Sources<'_, ObjectKey> {
        let Some(KindsInUse(subscribe)) = &self.kinds_in_use else {
            return Sources::new().with(self.shared.awake().source());
        };
        let (shared, wanted) = (Arc::downgrade(&self.shared), C::kind());
        subscribe(Box::new(move |kind| {
            if kind != wanted {
                return shared.strong_count() > 0;
            }
            if let Some(shared) = shared.upgrade() {
                shared.sources.insert("watches", shared.awake().source());
            }
            false
        }));
        Sources::new().with(self.shared.sources.source())
    }

    fn reconcile(&self, key: &ObjectKey, cx: &Context) -> Result<Action> {
        let controller: &C = self.shared.awake();
        if controller.is_synced() {
            controller.reconcile(key, cx)
        } else {
            Ok(Action::RequeueAfter(SYNC_PAUSE))
        }
    }
}
