//! The settings of a test cluster.

use std::sync::Arc;
use std::time::Duration;

use steadyloop::{Manager, Random};
use steadyloop_controllers::StockControllers;
use steadyloop_kube::Amount;
use steadyloop_node::SimulatedNodes;
use steadyloop_sim::{Sim, Standalone};
use steadyloop_store::{Options, Store};

use super::harm::Harm;
use super::objects::succeeded;
use super::transport::Marked;
use super::{TestCluster, rules};
use crate::builder::runs;

/// Sets up a [`TestCluster`]. Made by [`TestCluster::builder`].
///
/// ```
/// use steadyloop_cluster::TestCluster;
/// use steadyloop_kube::k8s_openapi::api::core::v1::Node;
///
/// let small = TestCluster::builder().nodes(4).zones(2).capacity("cpu", "2");
/// let cluster = small.controllers(["scheduler", "job"]).build();
/// assert_eq!(cluster.list::<Node>().len(), 4);
/// ```
#[derive(Debug)]
#[must_use]
pub struct TestClusterBuilder {
    nodes: SimulatedNodes,
    binds_pods: Option<bool>,
    controllers: StockControllers,
    seed: u64,
    tests_stock: bool,
}

impl TestClusterBuilder {
    pub(super) fn new() -> Self {
        Self {
            nodes: SimulatedNodes::new(3),
            binds_pods: None,
            controllers: StockControllers::all(),
            seed: 0,
            tests_stock: false,
        }
    }

    /// How many nodes there are, called `node-0` and so on. By default 3.
    pub fn nodes(self, count: usize) -> Self {
        Self { nodes: self.nodes.count(count), ..self }
    }

    /// Deals the nodes out to this many zones, `zone-0` and so on. By default they have none.
    pub fn zones(self, count: usize) -> Self {
        Self { nodes: self.nodes.zones(count), ..self }
    }

    /// How much of a resource each node has, such as `("cpu", "4")`. By default they have plenty of
    /// CPU, memory, storage and room for pods.
    ///
    /// # Panics
    ///
    /// If `amount` is not a quantity.
    #[track_caller]
    pub fn capacity(self, resource: &str, amount: &str) -> Self {
        succeeded(amount.parse::<Amount>());
        Self { nodes: self.nodes.capacity(resource, amount), ..self }
    }

    /// How long a pod that is meant to finish runs, unless its annotations say. By default no time.
    pub fn job_duration(self, duration: Duration) -> Self {
        Self { nodes: self.nodes.job_duration(duration), ..self }
    }

    /// Whether the nodes take unscheduled pods in turn, without looking at what they ask for. By
    /// default they do so unless `scheduler` runs. Turn it off to test a scheduler of your own.
    pub fn bind_pods(self, binds_pods: bool) -> Self {
        Self { binds_pods: Some(binds_pods), ..self }
    }

    /// Which stock controllers run, in the words of [`StockControllers::select`]. By default all of
    /// them.
    ///
    /// # Panics
    ///
    /// If a name is not known.
    #[track_caller]
    pub fn controllers<'a>(self, names: impl IntoIterator<Item = &'a str>) -> Self {
        let controllers = succeeded(self.controllers.select(&Vec::from_iter(names).join(",")));
        Self { controllers, ..self }
    }

    /// Stock controllers with options of their own.
    pub fn stock_controllers(self, controllers: StockControllers) -> Self {
        Self { controllers, ..self }
    }

    /// Puts the stock controllers themselves to the test, as `steadyloop simulate` does: their
    /// invariants are checked, and every workload must converge. In a simulation, faults then
    /// strike them too, and pods fail and are deleted.
    pub fn test_stock_controllers(self) -> Self {
        Self { tests_stock: true, ..self }
    }

    /// Decides UIDs, generated names and the order of the controllers, outside a simulation.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Makes a cluster with no faults, whose nodes have registered.
    pub fn build(self) -> TestCluster {
        let owner = Arc::new(Standalone::new(self.seed));
        TestCluster { _owner: Some(Arc::clone(&owner)), ..self.build_within(&owner) }
    }

    /// Makes the cluster of one run of a simulation.
    pub fn build_within(self, sim: &Sim) -> TestCluster {
        let Self { nodes, binds_pods, controllers, tests_stock, .. } = self;
        let cx = sim.context();
        let mut random: Random = cx.random().fork();
        if sim.variant() > 0 {
            random = Random::seeded(random.next_u64() ^ sim.variant());
        }
        // The checks read every write from the history, so one large step must not push any out.
        let options = Options::new(cx.clock().clone(), random).history_bytes(1 << 30);
        let store = Store::new(options);
        let transport = Marked::new(sim, &store);
        let nodes = nodes
            .bind_pods(binds_pods.unwrap_or(!runs(&controllers, "scheduler")))
            .lift_taint(!runs(&controllers, "nodelifecycle"));
        let fleet = nodes.clone();
        let chosen: Vec<_> = controllers.selected().map(|entry| entry.name()).collect();
        let controllers = crate::in_process::fitted_to(&store, controllers);
        transport.process("nodes", move |client| fleet.add_to(Manager::new(), client)).reliable();
        let control_plane =
            transport.process("stock", move |client| controllers.add_to(Manager::new(), client));
        let control_plane = if tests_stock { control_plane } else { control_plane.reliable() };
        sim.advance(Duration::ZERO);
        let (sim, client) = (sim.clone(), transport.client());
        let cluster = TestCluster {
            sim,
            store,
            client,
            nodes,
            permissions: Arc::default(),
            control_plane,
            #[cfg(feature = "streams")]
            scripts: Arc::clone(&transport.scripts),
            #[cfg(feature = "webhooks")]
            webhook_routes: Arc::default(),
            _owner: None,
        };
        cluster.vary_versions();
        cluster.wait_for_terminating_pods();
        let harm = Harm::new(&cluster.store);
        cluster.offer_objects(&harm);
        cluster.let_nodes_go_silent(&harm);
        if tests_stock {
            cluster.let_pods_come_to_harm(&harm);
            rules::add_to(&cluster.sim, &cluster.store, &chosen, &transport.has_created_late);
        }
        cluster
    }
}
