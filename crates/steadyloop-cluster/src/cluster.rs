//! The embedded cluster, on threads and the system's clock.

use std::fmt;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::Value;
use steadyloop::{Context, Manager, ManagerHandle};
use steadyloop_controllers::StockControllers;
use steadyloop_kube::Client;
use steadyloop_node::{Agent, SimulatedNodes};
use steadyloop_store::{Change, Store};

use crate::builder::{ClusterBuilder, runs};
use crate::error::{Error, ErrorKind};
use crate::in_process::InProcess;
use crate::manifests::Manifests;
use crate::processes::Processes;
use crate::progress::{Progress, controller_of};
use crate::server::ApiServer;
use crate::webhook_caller::HttpsCaller;

const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

/// An API store, the stock controllers and simulated nodes, in this process. Clones share it.
///
/// ```
/// use std::{thread, time::Duration};
///
/// use steadyloop::{Context, Stop};
/// use steadyloop_cluster::{Cluster, Manifests};
///
/// let pod = "{apiVersion: v1, kind: Pod, metadata: {name: web},
///             spec: {containers: [{name: web, image: nginx}]}}";
/// let cluster = Cluster::builder().nodes(2).build()?;
/// cluster.apply(&Manifests::parse("pod.yaml", pod)?)?;
///
/// // Your own controllers join with `.controller(..)`, and use `cluster.client()`.
/// let manager = cluster.manager();
/// let (trigger, stop) = Stop::new();
/// let running = thread::spawn(move || manager.run_until(2, &stop));
///
/// let cx = Context::background().with_timeout(Duration::from_secs(60));
/// assert_eq!(cluster.wait_converged(&cx)?.ready_pods, 1);
/// trigger.stop();
/// running.join().unwrap()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Cluster(Arc<Parts>);

struct Parts {
    store: Store,
    server: Option<Arc<ApiServer>>,
    client: Client,
    controllers: StockControllers,
    nodes: SimulatedNodes,
    /// If present, these take the place of the simulated nodes.
    processes: Option<Processes>,
    webhook_caller: OnceLock<Arc<HttpsCaller>>,
    manager: Mutex<Option<ManagerHandle>>,
    /// What the objects said at a version, so that looking at a cluster at rest costs nothing.
    judged: Mutex<Option<(u64, Progress)>>,
}

impl Cluster {
    /// The settings of a cluster in memory, with three nodes and every stock controller.
    pub fn builder() -> ClusterBuilder {
        ClusterBuilder::new()
    }

    pub(crate) fn assemble(
        store: Store,
        server: Option<ApiServer>,
        controllers: StockControllers,
        nodes: SimulatedNodes,
        processes: Option<Processes>,
    ) -> Self {
        let controllers = crate::in_process::fitted_to(&store, controllers);
        let client = Client::new(InProcess(store.clone()));
        let server = server.map(Arc::new);
        let (manager, judged) = Default::default();
        Self(Arc::new(Parts {
            store,
            server,
            client,
            controllers,
            nodes,
            processes,
            webhook_caller: OnceLock::new(),
            manager,
            judged,
        }))
    }

    pub(crate) fn call_webhooks(&self) {
        self.0
            .store
            .call_webhooks(Arc::clone(self.0.webhook_caller.get_or_init(Arc::default)) as _);
    }

    /// A client that shares its caches with the stock controllers. It works before the manager
    /// runs, and after.
    pub fn client(&self) -> &Client {
        &self.0.client
    }

    /// Where its API server is reached from this machine, if it [listens](ClusterBuilder::listen).
    pub fn address(&self) -> Option<SocketAddr> {
        self.0.server.as_deref().map(ApiServer::address)
    }

    /// Writes an administrator's kubeconfig that only its owner can read. It fails if the cluster
    /// does not [listen](ClusterBuilder::listen), or if the file is a kubeconfig of other clusters.
    pub fn write_kubeconfig(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        let unreachable =
            || Error::setup("the cluster has no kubeconfig, since it does not listen");
        self.0.server.as_ref().ok_or_else(unreachable)?.write_kubeconfig(path.as_ref())
    }

    /// A manager with the cluster's controllers, nodes and server, for you to add to and to run.
    /// Run one at a time: [`progress`](Self::progress) asks the latest whether work is due.
    pub fn manager<'a>(&self) -> Manager<'a> {
        let Parts { client, controllers, nodes, processes, .. } = &*self.0;
        let manager = controllers.add_to(Manager::new(), client);
        let mut manager = match processes {
            Some(processes) => processes.add_to(manager, client),
            None => nodes.add_to(manager, client),
        };
        if let Some(server) = self.0.server.clone() {
            let agents = self.agents();
            manager = manager.task("api-server", move |cx| server.serve(cx, &agents));
        }
        if let Some(caller) = self.0.webhook_caller.get().cloned() {
            manager = caller.stop_with(manager);
        }
        *self.0.manager.lock() = Some(manager.handle());
        manager
    }

    /// Creates or updates the objects by server-side apply, and returns the warnings.
    ///
    /// They are tried on a copy of the cluster first, so if any is refused, none is applied.
    pub fn apply(&self, manifests: &Manifests) -> Result<Vec<String>, Error> {
        let trial = self.0.store.copy_in_memory();
        let mut warnings = manifests.apply_to(&trial)?;
        if !self.0.store.adopt(&trial) {
            warnings = manifests.apply_to(&self.0.store).map_err(|error| {
                Error::new(ErrorKind::Write, error.problems().map(str::to_owned).collect())
            })?;
        }
        warnings.extend(manifests.remarks(|api_version, kind| self.neglect(api_version, kind)));
        Ok(warnings)
    }

    /// Every object, in order of resource, namespace and name.
    pub fn objects(&self) -> Vec<Value> {
        self.0.store.objects().iter().map(|object| object.tree().to_serde()).collect()
    }

    /// The CPU time and the memory of each pod that runs [as processes](ClusterBuilder::run_processes),
    /// in Prometheus's text format.
    pub fn pod_metrics(&self) -> String {
        self.0.processes.as_ref().map(|it| Agent::metrics(&it.agents)).unwrap_or_default()
    }

    /// How the cluster stands now.
    pub fn progress(&self) -> Progress {
        // Any reconcile that is not over by the look at the manager has been seen by it, or has
        // been caused by a write, which moves the version.
        let version = self.0.store.version();
        let is_at_rest = self.is_at_rest();
        let mut progress = self.judge(version);
        if let Some(manager) = &*self.0.manager.lock() {
            progress.add_failures(&manager.snapshot());
        }
        progress.converged &= is_at_rest && self.is_at_rest() && self.0.store.version() == version;
        progress
    }

    /// Blocks until the cluster has [converged](Progress::converged). If `cx` stops first, the
    /// error says which objects fall short, and why.
    pub fn wait_converged(&self, cx: &Context) -> Result<Progress, Error> {
        let began = cx.now();
        loop {
            let is_over = cx.stop().is_stopped();
            if is_over || self.is_at_rest() {
                let progress = self.progress();
                if progress.converged {
                    return Ok(progress);
                } else if is_over {
                    return Err(Error::new(ErrorKind::NotConverged, progress.shortfalls()));
                }
            }
            // Nothing announces that work has run out. Looking this often adds a twentieth to a
            // wait at most, and spares the workers a signal for each key.
            let _ = cx.sleep(((cx.now() - began) / 20).clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
        }
    }

    /// In the order in which work flows, so that a change on its way is not missed.
    fn is_at_rest(&self) -> bool {
        self.0.store.watches_are_drained()
            && self.0.manager.lock().as_ref().is_some_and(ManagerHandle::is_idle)
    }

    fn agents(&self) -> Arc<[Agent]> {
        self.0.processes.as_ref().map(|it| Arc::clone(&it.agents)).unwrap_or_default()
    }

    fn judge(&self, version: u64) -> Progress {
        let mut judged = self.0.judged.lock();
        // Heartbeats change no standing, and must not have a large cluster read again and again.
        let is_heartbeat = |change: &Change| change.resource() == "leases.coordination.k8s.io";
        judged.take_if(|(judged_at, _)| {
            let changes: Option<Vec<Change>> = self.0.store.changes_since(*judged_at);
            *judged_at = version;
            !changes.is_some_and(|changes| changes.iter().all(is_heartbeat))
        });
        let judge = || (version, Progress::of(&self.0.store, &|name| self.runs(name)));
        judged.get_or_insert_with(judge).1.clone()
    }

    fn runs(&self, controller: &str) -> bool {
        runs(&self.0.controllers, controller)
    }

    /// Why objects of a kind that asks for pods will get none.
    fn neglect(&self, api_version: &str, kind: &str) -> Option<String> {
        if kind == "HorizontalPodAutoscaler" {
            return Some("it has no controller: the embedded cluster does not autoscale".into());
        }
        let controller = controller_of(api_version, kind).filter(|name| !self.runs(name))?;
        Some(format!("it has no controller: {controller} is not running"))
    }
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cluster").field("version", &self.0.store.version()).finish_non_exhaustive()
    }
}
