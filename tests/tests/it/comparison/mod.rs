//! The stock controllers beside kube-controller-manager, taking turns on one real API server.

mod broken_kinds;
mod control_plane;
mod protection;
mod scenarios;
mod snapshot;
mod workloads;

use steadyloop::Manager;
use steadyloop_cluster::StockControllers;
use steadyloop_tests::{ControlPlane, Program, Running};

/// A turn lasts until its result is dropped.
struct Contest {
    plane: ControlPlane,
    controllers: String,
}

impl Contest {
    /// `controllers` are the long names, which both programs know.
    fn start(controllers: &[&str]) -> Self {
        Self { plane: ControlPlane::start(), controllers: controllers.join(",") }
    }

    fn their_turn(&self, flags: &[&str]) -> Program {
        let controllers = format!("--controllers={}", self.controllers);
        let usual = [&controllers, "--kube-api-qps=500", "--kube-api-burst=500"];
        self.plane.controller_manager(&[&usual, flags].concat())
    }

    fn our_turn(&self, options: StockControllers) -> Running {
        let stock = options.select(&self.controllers).unwrap();
        Running::start(stock.add_to(Manager::new(), &self.plane.client()))
    }
}
