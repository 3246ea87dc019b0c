//! The settings of a cluster.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};

use steadyloop::report;
use steadyloop_controllers::StockControllers;
use steadyloop_node::SimulatedNodes;
use steadyloop_store::{Options, Store};

use crate::cluster::Cluster;
use crate::error::Error;
use crate::processes::{Processes, SERVICE_RANGE};
use crate::server::ApiServer;

/// Sets up a [`Cluster`]. Made by [`Cluster::builder`].
#[derive(Debug)]
#[must_use]
pub struct ClusterBuilder {
    nodes: usize,
    controllers: StockControllers,
    address: Option<SocketAddr>,
    data_dir: Option<PathBuf>,
    runs_processes: bool,
    has_proxy: bool,
    calls_webhooks: bool,
    options: Options,
}

impl ClusterBuilder {
    pub(crate) fn new() -> Self {
        Self {
            nodes: 3,
            controllers: StockControllers::all(),
            address: None,
            data_dir: None,
            runs_processes: false,
            has_proxy: true,
            calls_webhooks: false,
            options: Options::default(),
        }
    }

    /// How many nodes there are, called `node-0` and so on. By default 3.
    pub fn nodes(self, count: usize) -> Self {
        Self { nodes: count, ..self }
    }

    /// Makes the nodes run each container's command as a local process, and gives Services loopback
    /// addresses. By default the nodes are simulated.
    ///
    /// No image is pulled and nothing is isolated: whoever can create a pod can run a program as you.
    pub fn run_processes(self, runs_processes: bool) -> Self {
        Self { runs_processes, ..self }
    }

    /// Whether a cluster that [runs processes](Self::run_processes) also forwards each Service's
    /// address to its pods. By default it does.
    pub fn service_proxy(self, has_proxy: bool) -> Self {
        Self { has_proxy, ..self }
    }

    /// Whether admission and conversion webhooks are called, at loopback addresses only. By default
    /// they are not, because an install bundle's webhook has no real pod behind it here.
    pub fn call_webhooks(self, calls_webhooks: bool) -> Self {
        Self { calls_webhooks, ..self }
    }

    /// Which stock controllers run. By default [all of them](StockControllers::all).
    pub fn stock_controllers(self, controllers: StockControllers) -> Self {
        Self { controllers, ..self }
    }

    /// The network from which Services get their addresses. By default `10.96.0.0/12`. The
    /// length is kept between 8 and 29. A cluster that runs processes always uses a loopback network.
    pub fn service_range(self, network: Ipv4Addr, prefix_length: u8) -> Self {
        Self { options: self.options.service_range(network, prefix_length), ..self }
    }

    /// Serves the Kubernetes API over HTTPS, to whoever has the [kubeconfig](Cluster::write_kubeconfig).
    /// Port 0 picks a free port: the last run's, if there is a data folder and it can.
    pub fn listen(self, address: impl Into<SocketAddr>) -> Self {
        Self { address: Some(address.into()), ..self }
    }

    /// Keeps the objects and the server's credentials in `folder`, which is made if need be. A write
    /// is answered only once it is on disk. One process at a time can use a folder.
    pub fn data_dir(self, folder: impl Into<PathBuf>) -> Self {
        Self { data_dir: Some(folder.into()), ..self }
    }

    /// Makes the cluster. Nothing runs until its [manager](Cluster::manager) does.
    pub fn build(self) -> Result<Cluster, Error> {
        let mut options = self.options;
        if self.runs_processes {
            options = options.service_range(SERVICE_RANGE.0, SERVICE_RANGE.1);
        }
        let store = match &self.data_dir {
            Some(folder) => Store::open(folder, options).map_err(|it| Error::setup(report(&it)))?,
            None => Store::new(options),
        };
        let server = self.address.map(|address| ApiServer::bind(&store, address)).transpose()?;
        let lifts_taint: bool = !runs(&self.controllers, "nodelifecycle");
        let nodes = SimulatedNodes::new(self.nodes).lift_taint(lifts_taint);
        let data_dir: Option<&Path> = self.data_dir.as_deref();
        let open = || Processes::open(&nodes.names(), data_dir, self.has_proxy, lifts_taint);
        let processes = self.runs_processes.then(open).transpose()?;
        let cluster = Cluster::assemble(store, server, self.controllers, nodes, processes);
        if self.calls_webhooks {
            cluster.call_webhooks();
        }
        Ok(cluster)
    }
}

/// Whether the controller of this short name is among `controllers`.
pub(crate) fn runs(controllers: &StockControllers, name: &str) -> bool {
    controllers.selected().any(|entry| entry.name() == name)
}
