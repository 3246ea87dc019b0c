//! The settings of a test cluster.

use std::sync::Arc;
use std::time::Duration;

use steadyloop::Manager;
use steadyloop_controllers::StockControllers;
use steadyloop_node::SimulatedNodes;
use steadyloop_sim::{Sim, Standalone};
use steadyloop_store::{Options, Store};

use super::transport::Marked;
use super::{TestCluster, rules};

/// Sets up a [`TestCluster`]. Made by [`TestCluster::builder`].
#[derive(Debug)]
#[must_use]
pub struct TestClusterBuilder {
    nodes: SimulatedNodes,
    controllers: StockControllers,
    seed: u64,
    tests_stock: bool,
}

impl TestClusterBuilder {
    pub(super) fn new() -> Self {
        let builder = Self {
            nodes: SimulatedNodes::new(3),
            controllers: StockControllers::new(),
            seed: 0,
            tests_stock: false,
        };
        builder.controllers(StockControllers::catalogue().iter().map(|entry| entry.name()))
    }

    /// How many nodes there are, called `node-0` and so on. By default 3.
    pub fn nodes(self, count: usize) -> Self {
        self.simulated_nodes(SimulatedNodes::new(count))
    }

    /// Nodes with zones, capacities or other settings.
    pub fn simulated_nodes(self, nodes: SimulatedNodes) -> Self {
        Self { nodes, ..self }
    }

    /// Which stock controllers run, in the words of [`StockControllers::select`]. By default all of
    /// them. Without `scheduler`, the nodes take pods in turn.
    ///
    /// # Panics
    ///
    /// If a name is not known.
    #[track_caller]
    pub fn controllers<'a>(self, names: impl IntoIterator<Item = &'a str>) -> Self {
        match StockControllers::new().select(&Vec::from_iter(names).join(",")) {
            Ok(controllers) => self.stock_controllers(controllers),
            Err(error) => panic!("{error}"),
        }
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
        let Self { nodes, controllers, tests_stock, .. } = self;
        let cx = sim.context();
        let store = Store::new(Options::new(cx.clock().clone(), cx.random().fork()));
        let transport = Marked::new(sim, &store);
        let nodes = nodes.bind_pods(!controllers.chosen().any(|it| it.name() == "scheduler"));
        let fleet = nodes.clone();
        let chosen: Vec<_> = controllers.chosen().map(|entry| entry.name()).collect();
        let controllers = crate::in_process::fitted_to(&store, controllers);
        transport.process("nodes", move |client| fleet.add_to(Manager::new(), client)).reliable();
        let control_plane =
            transport.process("stock", move |client| controllers.add_to(Manager::new(), client));
        let control_plane = if tests_stock { control_plane } else { control_plane.reliable() };
        sim.advance(Duration::ZERO);
        let (sim, client) = (sim.clone(), transport.client());
        let cluster = TestCluster { sim, store, client, nodes, control_plane, _owner: None };
        cluster.let_nodes_go_silent();
        if tests_stock {
            cluster.let_pods_come_to_harm();
            rules::add_to(&cluster.sim, &cluster.store, &chosen);
        }
        cluster
    }
}
