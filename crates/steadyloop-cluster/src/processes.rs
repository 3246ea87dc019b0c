//! The nodes of a cluster whose pods are local processes, and its service proxy.

use std::net::Ipv4Addr;
use std::path::Path;
use std::sync::Arc;

use steadyloop::Manager;
use steadyloop_kube::{Client, Recorder};
use steadyloop_node::{Agent, Proxy};
use tempfile::TempDir;

use crate::error::Error;

/// Where Services get addresses that the proxy can listen on. The pods have 127.128.0.0/9.
pub(crate) const SERVICE_RANGE: (Ipv4Addr, u8) = (Ipv4Addr::new(127, 64, 0, 0), 10);
/// Each node takes about ten threads, and they all have the same machine.
const MOST_NODES: usize = 100;

pub(crate) struct Processes {
    pub(crate) agents: Arc<[Agent]>,
    has_proxy: bool,
    _scratch: Option<TempDir>,
}

impl Processes {
    /// With no `data_dir`, the pods' files last as long as the cluster.
    pub(crate) fn open(
        nodes: &[String],
        data_dir: Option<&Path>,
        has_proxy: bool,
        lifts_taint: bool,
    ) -> Result<Self, Error> {
        if nodes.len() > MOST_NODES {
            return Err(Error::setup(format_args!("at most {MOST_NODES} nodes can run processes")));
        }
        let scratch = data_dir.is_none().then(|| TempDir::with_prefix("steadyloop-"));
        let scratch = scratch.transpose().map_err(Error::setup)?;
        let root =
            scratch.as_ref().map(TempDir::path).or(data_dir).expect("there is one or the other");
        let agents = nodes.iter().map(|name| Agent::open(name, root).map_err(Error::setup));
        let agents = agents.map(|agent| Ok::<Agent, Error>(agent?.lift_taint(lifts_taint)));
        Ok(Self { agents: agents.collect::<Result<_, _>>()?, has_proxy, _scratch: scratch })
    }

    pub(crate) fn add_to<'a>(&self, mut manager: Manager<'a>, client: &Client) -> Manager<'a> {
        let recorder = Recorder::new(client, "steadyloop");
        for agent in self.agents.iter() {
            manager = agent.add_to(manager, client, &recorder);
        }
        if self.has_proxy {
            manager = manager.controller(Proxy::new(client, &recorder));
        }
        manager.controller(recorder)
    }
}
