//! A node whose pods are local processes. It pulls no images and isolates nothing.
//!
//! ```text
//! folder, etcd ─► manifests ─┐                  ┌─► a worker for each pod (run)
//! API server ◄──► api_pods ◄─┴─► roster ◄───────┼─► volumes
//!                                               └─► usage
//! ```
//!
//! - A worker never waits for a status write, so pods restart and end while the server is away.
//! - Two pods of one name never run at once.
//! - When the manager ends, for whatever reason, so do the pods.

mod api_pods;
mod downward;
mod folders;
mod logs;
mod manifests;
mod procfs;
mod roster;
mod run;
mod tenant;
mod usage;
mod volumes;

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{env, fmt, io, thread};

use steadyloop::source::Handle;
use steadyloop::{Context, Manager};
use steadyloop_etcd::Prefix;
use steadyloop_kube::{Client, ObjectKey, Recorder};
use steadyloop_types::Name;

use crate::pod_view::PodView;
use crate::registration::{HEARTBEAT, Machine, Machines, Registration};
use api_pods::ApiPods;
use folders::NodeFolder;
pub use logs::{LogQuery, LogStream};
use manifests::{Manifests, Shelf};
use roster::Roster;
use run::Runtime;
use usage::OomWatch;
use volumes::Volumes;

const HOST_ADDRESS: Ipv4Addr = Ipv4Addr::LOCALHOST;

/// The agent of one node with the process runtime. Clones share the node.
#[derive(Clone)]
#[must_use]
pub struct Agent {
    roster: Arc<Roster>,
    heartbeat: Duration,
    lifts_taint: bool,
    shelves: Vec<Shelf>,
}

impl Agent {
    /// The agent of the node `name`, which keeps its pods' files under `root`. Several nodes may
    /// share one `root`, and then share their claims' folders.
    ///
    /// It fails if another agent has that node's folder, and kills what an earlier one left.
    pub fn open(name: &str, root: &Path) -> io::Result<Self> {
        for rule in [Name::Subdomain, Name::LabelValue] {
            rule.check(name).map_err(|error| io::Error::new(io::ErrorKind::InvalidInput, error))?;
        }
        let roster = Arc::new(Roster::new(name, NodeFolder::open(root, name)?));
        Ok(Self { roster, heartbeat: HEARTBEAT, lifts_taint: true, shelves: Vec::new() })
    }

    /// How often the node renews its Lease. By default every 10 seconds.
    pub fn heartbeat(self, period: Duration) -> Self {
        Self { heartbeat: period.max(Duration::from_millis(1)), ..self }
    }

    /// Whether it lifts the `not-ready` taint that a new Node gets, as by default. Turn this off
    /// where a node lifecycle controller is known to run, or the two race to do it.
    pub fn lift_taint(self, lifts_taint: bool) -> Self {
        Self { lifts_taint, ..self }
    }

    /// Also runs the pods in the YAML and JSON files of `folder`, which is read every second.
    pub fn manifests_in(mut self, folder: impl Into<PathBuf>) -> Self {
        self.shelves.retain(|shelf| !matches!(shelf, Shelf::Folder(_)));
        self.shelves.push(Shelf::Folder(folder.into()));
        self
    }

    /// Also runs the pods in the values under an etcd prefix.
    pub fn manifests_under(mut self, prefix: Prefix) -> Self {
        self.shelves.retain(|shelf| !matches!(shelf, Shelf::Etcd(_)));
        self.shelves.push(Shelf::Etcd(prefix));
        self
    }

    /// Adds the node's controllers and tasks to `manager`, which must also run `recorder`.
    pub fn add_to<'a>(
        &self,
        mut manager: Manager<'a>,
        client: &Client,
        recorder: &Recorder,
    ) -> Manager<'a> {
        let (roster, node) = (&self.roster, &self.roster.node);
        for shelf in &self.shelves {
            manager = manager.controller(Manifests::new(shelf.clone(), Arc::clone(roster)));
        }
        let own = format!("spec.nodeName={node}");
        let (pods, wake) = (client.api::<PodView>().fields(&own).informer(), Handle::new());
        wake.add(ObjectKey::cluster(node));
        let host = Arc::new(Host { name: node.clone() });
        let registration = Registration::new(client, host, pods, wake, self.heartbeat)
            .lifting_taint(self.lifts_taint);

        let (recorder, pods) = (recorder.named("node-agent"), client.api().fields(&own).informer());
        let oom = OomWatch::new(Path::new("/proc/vmstat"));
        let runtime = Arc::new(Runtime::new(Arc::clone(roster), client, &recorder, oom));
        let watched = Arc::clone(&runtime);
        manager
            .controller(registration.named(format!("{node}-registration")))
            .controller(ApiPods::new(Arc::clone(roster), client, pods.clone()))
            .controller(Volumes::new(Arc::clone(roster), client, pods, &recorder))
            .task(&format!("{node}-workers"), move |cx| runtime.run(cx))
            .task(&format!("{node}-memory"), move |cx| usage::police(&watched, cx))
    }

    /// The node's name.
    pub fn name(&self) -> &str {
        &self.roster.node
    }

    /// What a container of one of this node's pods has printed.
    pub fn logs(
        &self,
        cx: &Context,
        pod: &ObjectKey,
        container: &str,
        query: &LogQuery,
    ) -> io::Result<LogStream> {
        let log = self.roster.tenant(pod).and_then(|tenant| tenant.log(container));
        log.ok_or_else(|| logs::not_started(container))?.open(cx, query)
    }

    /// The CPU time and the memory of every pod of `agents`, in Prometheus's text format.
    pub fn metrics(agents: &[Self]) -> String {
        usage::metrics(&agents.iter().flat_map(|agent| agent.roster.tenants()).collect::<Vec<_>>())
    }
}

/// This machine.
struct Host {
    name: String,
}

impl Machines for Host {
    fn speaking(&self, name: &str) -> Option<Machine> {
        let machine = || {
            let cores = thread::available_parallelism().map_or(1, usize::from);
            let memory = procfs::total_memory().unwrap_or(1 << 40);
            let capacity = [
                ("cpu", cores.to_string()),
                ("memory", memory.to_string()),
                ("ephemeral-storage", "1Ti".to_owned()),
                ("pods", "1000".to_owned()),
            ];
            Machine {
                address: HOST_ADDRESS,
                runtime: "process",
                architecture: match env::consts::ARCH {
                    "x86_64" => "amd64",
                    "aarch64" => "arm64",
                    other => other,
                },
                labels: BTreeMap::new(),
                capacity: capacity.map(|(resource, amount)| (resource.to_owned(), amount)).into(),
            }
        };
        (name == self.name).then(machine)
    }
}

impl fmt::Debug for Agent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Agent").field(&self.name()).finish()
    }
}
