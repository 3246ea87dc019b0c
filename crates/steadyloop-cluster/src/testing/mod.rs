//! The embedded cluster on virtual time: alone for ordinary tests, or inside a simulation.

mod accounts;
mod builder;
mod difference;
mod edits;
mod end_state;
mod harm;
mod manifest_file;
mod objects;
mod orders;
mod permissions;
mod rules;
#[cfg(feature = "streams")]
mod streams;
mod transport;
#[cfg(feature = "webhooks")]
mod webhooks;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use steadyloop::{Context, Controller, Manager};
use steadyloop_kube::{Client, ObjectKey};
use steadyloop_node::SimulatedNodes;
use steadyloop_sim::{Process, Sim, Standalone, Verdict};
use steadyloop_store::Store;

pub use builder::TestClusterBuilder;
pub use edits::Edits;
pub use manifest_file::assert_manifest;
pub use permissions::Permissions;
#[cfg(feature = "streams")]
pub use streams::{PodAnswer, PodCall};
use transport::Marked;

/// A cluster for one test, with the stock controllers and simulated nodes running on virtual time.
///
/// It has no threads: things happen only inside [`settle`](Self::settle),
/// [`advance`](Self::advance) and [`wait_until`](Self::wait_until). Its methods panic where a test
/// would unwrap. An object is named as `name` in the namespace `default`, or as `namespace/name`.
///
/// ```
/// use steadyloop_cluster::TestCluster;
/// use steadyloop_kube::k8s_openapi::api::core::v1::Pod;
///
/// let cluster = TestCluster::new();
/// cluster.apply(
///     "apiVersion: v1
/// kind: Pod
/// metadata: {name: web}
/// spec: {containers: [{name: web, image: nginx}]}",
/// );
/// cluster.settle();
/// let status = cluster.get::<Pod>("web").unwrap().status.unwrap();
/// assert_eq!(status.phase.as_deref(), Some("Running"));
/// ```
///
/// To put the same test under faults, make the cluster [`within`](Self::within) a simulation.
#[derive(Clone)]
pub struct TestCluster {
    sim: Sim,
    store: Store,
    client: Client,
    nodes: SimulatedNodes,
    /// Where the next process's requests are recorded.
    permissions: Arc<Mutex<Option<Permissions>>>,
    control_plane: Process,
    #[cfg(feature = "streams")]
    scripts: Arc<streams::Scripts>,
    #[cfg(feature = "webhooks")]
    webhook_routes: Arc<webhooks::Routes>,
    /// Ends the run with the test. The copies that the run itself holds have none.
    _owner: Option<Arc<Standalone>>,
}

impl TestCluster {
    /// Every stock controller and three nodes, with no faults.
    #[track_caller]
    pub fn new() -> Self {
        Self::builder().build()
    }

    /// The same as one run of a [`Simulation`](steadyloop_sim::Simulation). Faults strike the
    /// controllers that are added to it, and nodes go silent.
    #[track_caller]
    pub fn within(sim: &Sim) -> Self {
        Self::builder().build_within(sim)
    }

    /// Chooses the nodes and the stock controllers.
    pub fn builder() -> TestClusterBuilder {
        TestClusterBuilder::new()
    }

    /// Runs a controller as a process of its own. After a crash `factory` is called again, with a
    /// new client and so with new caches.
    pub fn controller<C: Controller + 'static>(
        &self,
        name: &str,
        factory: impl Fn(&Client) -> C + Send + Sync + 'static,
    ) -> Process {
        self.process(name, move |client| Manager::new().controller(factory(client)))
    }

    /// Like [`controller`](Self::controller), for a manager with several, or with an election.
    pub fn process(
        &self,
        name: &str,
        factory: impl Fn(&Client) -> Manager<'static> + Send + Sync + 'static,
    ) -> Process {
        let permissions = self.permissions.lock().clone();
        let transport = Marked::new(&self.sim, &self.store);
        #[cfg(feature = "streams")]
        let transport = transport.scripted(&self.scripts);
        transport.recording(permissions).process(name, factory)
    }

    /// Runs until all is at rest, as [`Sim::settle`] describes. Outside a simulation that is when no
    /// key waits for a retry and a second has passed without a write, heartbeats and events aside.
    /// It also waits for pods that are terminating on a live node, for up to 30 minutes.
    ///
    /// # Panics
    ///
    /// If that never happens, with the keys that are in the way and the end of the timeline.
    pub fn settle(&self) {
        self.sim.settle();
    }

    /// Lets `duration` pass, and the controllers do all that falls due in it.
    pub fn advance(&self, duration: Duration) {
        self.sim.advance(duration);
    }

    /// Runs until `is_reached`.
    ///
    /// # Panics
    ///
    /// If that takes more than 30 minutes of virtual time.
    pub fn wait_until(&self, what: &str, mut is_reached: impl FnMut(&Self) -> bool) {
        self.sim.wait_until(what, || is_reached(self));
    }

    /// Adds an invariant, which is checked after every write.
    pub fn always(&self, name: &str, mut check: impl FnMut(&Self) -> Verdict + Send + 'static) {
        let cluster = self.unowned();
        self.sim.always(name, move || check(&cluster));
    }

    /// Adds a goal, which [`settle`](Self::settle) waits for.
    pub fn eventually(&self, name: &str, mut check: impl FnMut(&Self) -> Verdict + Send + 'static) {
        let cluster = self.unowned();
        self.sim.eventually(name, move || check(&cluster));
    }

    /// Has `action` happen while the controllers work, as [`Sim::meanwhile`] describes.
    pub fn meanwhile(&self, action: impl FnOnce(&Self) + Send + 'static) {
        let cluster = self.unowned();
        self.sim.meanwhile(move || action(&cluster));
    }

    /// The process that runs the stock controllers.
    pub fn control_plane(&self) -> &Process {
        &self.control_plane
    }

    /// The write requests of all controllers and nodes, oldest first, without heartbeats and events.
    /// Each starts like `create pods default/web` or `patch jobs/status default/report`.
    pub fn writes(&self) -> Vec<String> {
        self.sim.writes()
    }

    /// The test's own client, which no fault strikes.
    pub fn client(&self) -> &Client {
        &self.client
    }

    /// The context for calls on [`client`](Self::client), and the cluster's time.
    pub fn context(&self) -> &Context {
        self.sim.context()
    }

    /// The run, for its timeline and for marking the calls of other fakes.
    pub fn sim(&self) -> &Sim {
        &self.sim
    }

    fn unowned(&self) -> Self {
        Self { _owner: None, ..self.clone() }
    }
}

fn key_in_namespace(name: &str) -> ObjectKey {
    let (namespace, name) = name.split_once('/').unwrap_or(("default", name));
    ObjectKey::new(namespace, name)
}

impl Default for TestCluster {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for TestCluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TestCluster").field(&self.sim).finish()
    }
}
