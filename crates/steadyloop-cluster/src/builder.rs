//! The settings of a cluster.

use steadyloop_controllers::StockControllers;
use steadyloop_node::SimulatedNodes;
use steadyloop_store::{Options, Store};

use crate::cluster::Cluster;
use crate::error::Error;

/// Sets up a [`Cluster`]. Made by [`Cluster::builder`].
#[derive(Debug)]
#[must_use]
pub struct ClusterBuilder {
    nodes: usize,
    controllers: StockControllers,
}

impl ClusterBuilder {
    pub(crate) fn new() -> Self {
        let mut controllers = StockControllers::new();
        for entry in StockControllers::catalogue().iter().filter(|it| it.name() == "scheduler") {
            let list = format!("*,{}", entry.name());
            controllers = controllers.select(&list).expect("the name is from the catalogue");
        }
        Self { nodes: 3, controllers }
    }

    /// How many simulated nodes there are, called `node-0` and so on. By default 3.
    pub fn nodes(self, count: usize) -> Self {
        Self { nodes: count, ..self }
    }

    /// Which stock controllers run. By default all of them, the scheduler included.
    pub fn controllers(self, controllers: StockControllers) -> Self {
        Self { controllers, ..self }
    }

    /// Makes the cluster. Nothing runs until its [manager](Cluster::manager) does.
    pub fn build(self) -> Result<Cluster, Error> {
        let store = Store::new(Options::default());
        let schedules = StockControllers::catalogue().iter().any(|it| it.name() == "scheduler");
        let nodes = SimulatedNodes::new(self.nodes).bind_pods(!schedules);
        Ok(Cluster::assemble(store, self.controllers, nodes))
    }
}
