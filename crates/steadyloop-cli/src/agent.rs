//! `steadyloop agent`.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use clap::Args;
use k8s_openapi::api::coordination::v1::Lease;
use log::LevelFilter;
use steadyloop::{Context, Manager, report};
use steadyloop_etcd::Prefix;
use steadyloop_kube::{Amount, Client, ObjectKey, Recorder};
use steadyloop_node::SimulatedNodes;
use steadyloop_types::Name;
use tempfile::TempDir;

use crate::connection::ConnectionFlags;
use crate::failure::Failure;
use crate::output;
use crate::runtime::{Runtime, raise_file_limit};
use crate::service::{Service, ServiceFlags};
use crate::values::{Switch, duration};

/// Register nodes with a cluster, and simulate or run the pods that are bound to them
#[derive(Args)]
#[command(after_help = "\
The nodes have no taint, so any pod of the cluster may land on them. With --runtime process, whoever \
can create pods can run programs as you.

Examples:
  steadyloop agent --kubeconfig admin.conf --nodes 100
  steadyloop agent --runtime process --node-name laptop --pod-manifest-path pods/")]
pub(crate) struct Agent {
    /// What the nodes do with their pods
    #[arg(long, default_value = "simulated")]
    runtime: Runtime,
    /// How many nodes to register, called PREFIX-0 and so on
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=10_000))]
    nodes: u16,
    /// What the nodes' names start with; agents on one cluster need different ones
    #[arg(long, value_name = "PREFIX", default_value = "node", value_parser = prefix)]
    node_prefix: String,
    /// How often each node renews its Lease
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = duration)]
    heartbeat: Duration,
    #[command(flatten)]
    service: ServiceFlags,
    #[command(flatten)]
    simulated: SimulatedFlags,
    #[command(flatten)]
    process: ProcessFlags,
    #[command(flatten)]
    connection: ConnectionFlags,
}

#[derive(Args, Default, PartialEq)]
#[command(next_help_heading = "Simulated runtime")]
struct SimulatedFlags {
    /// Bind unscheduled pods to the nodes in turn [default: unless kube-scheduler holds its Lease]
    #[arg(long, switch = true, default_value = None, hide_default_value = true)]
    bind_pods: Option<bool>,
    /// How long a pod that is meant to finish runs [default: 0s]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    job_duration: Option<Duration>,
    /// Deal the nodes out to this many zones
    #[arg(long, value_name = "N")]
    zones: Option<usize>,
    /// What each node has, such as cpu=4,pods=110 [default: plenty]
    #[arg(long, value_name = "RESOURCE=AMOUNT", value_delimiter = ',', value_parser = capacity)]
    capacity: Vec<(String, String)>,
}

#[derive(Args, Default, PartialEq)]
#[command(next_help_heading = "Process runtime")]
struct ProcessFlags {
    /// The node's name [default: PREFIX-0]
    #[arg(long, value_name = "NAME", conflicts_with = "node_prefix")]
    node_name: Option<String>,
    /// Keep volumes and logs here, across runs [default: a temporary folder]
    #[arg(long, value_name = "DIR")]
    root_dir: Option<PathBuf>,
    /// Also run the pods in this folder's YAML and JSON files
    #[arg(long, value_name = "DIR")]
    pod_manifest_path: Option<PathBuf>,
    /// Also run the pods in the values under this etcd prefix
    #[arg(long, value_name = "PREFIX", requires = "etcd_servers")]
    etcd_prefix: Option<String>,
    /// The etcd endpoints for --etcd-prefix
    #[arg(long, value_name = "URL", value_delimiter = ',', requires = "etcd_prefix")]
    etcd_servers: Vec<String>,
    /// The authority that signed etcd's certificates
    #[arg(long, value_name = "FILE", requires = "etcd_prefix")]
    etcd_cafile: Option<PathBuf>,
    /// A client certificate for etcd
    #[arg(long, value_name = "FILE", requires_all = ["etcd_prefix", "etcd_keyfile"])]
    etcd_certfile: Option<PathBuf>,
    /// That certificate's key
    #[arg(long, value_name = "FILE", requires = "etcd_certfile")]
    etcd_keyfile: Option<PathBuf>,
}

impl Agent {
    pub(crate) fn run(self) -> Result<(), Failure> {
        output::start_logging(LevelFilter::Info);
        self.check().map_err(Failure::bad_input)?;
        let service = self.service.start()?;
        let client = self.connection.client()?;
        match self.runtime {
            Runtime::Simulated => self.simulate(service, &client),
            Runtime::Process => self.run_processes(service, &client),
        }
    }

    fn check(&self) -> Result<(), &'static str> {
        match self.runtime {
            _ if self.heartbeat.is_zero() => Err("--heartbeat must be longer than zero"),
            Runtime::Simulated if self.process != ProcessFlags::default() => {
                Err("--node-name, --root-dir and static manifests need --runtime process")
            }
            Runtime::Process if self.simulated != SimulatedFlags::default() => {
                Err("--bind-pods, --job-duration, --zones and --capacity are for simulated nodes")
            }
            Runtime::Process if self.nodes > 1 => {
                Err("an agent with --runtime process is one node; start one agent for each")
            }
            _ => Ok(()),
        }
    }

    fn simulate(&self, service: Service, client: &Client) -> Result<(), Failure> {
        let SimulatedFlags { bind_pods, job_duration, zones, capacity } = &self.simulated;
        let binds = bind_pods.unwrap_or_else(|| lacks_scheduler(client, &service.context()));
        let mut nodes = (SimulatedNodes::new(self.nodes.into()).prefix(&self.node_prefix))
            .heartbeat(self.heartbeat)
            .job_duration(job_duration.unwrap_or_default())
            .zones(zones.unwrap_or(0))
            .bind_pods(binds);
        for (resource, amount) in capacity {
            nodes = nodes.capacity(resource, amount);
        }
        let binding = if binds { ", and binding unscheduled pods to them" } else { "" };
        log::info!("simulating {} node(s){binding}", self.nodes);
        service.run(nodes.add_to(Manager::new(), client))
    }

    fn run_processes(&self, service: Service, client: &Client) -> Result<(), Failure> {
        let ProcessFlags { node_name, root_dir, pod_manifest_path, .. } = &self.process;
        let name = node_name.clone().unwrap_or_else(|| format!("{}-0", self.node_prefix));
        let scratch;
        let root = match root_dir {
            Some(folder) => folder,
            None => {
                scratch = TempDir::with_prefix("steadyloop-").map_err(Failure::caused_by)?;
                scratch.path()
            }
        };
        let agent = steadyloop_node::Agent::open(&name, root).map_err(Failure::bad_input)?;
        let mut agent = agent.heartbeat(self.heartbeat);
        if let Some(folder) = pod_manifest_path {
            fs::read_dir(folder).map_err(|error| unreadable(folder, &error))?;
            agent = agent.manifests_in(folder);
        }
        if let Some(prefix) = self.process.etcd()? {
            agent = agent.manifests_under(prefix);
        }

        log::info!("node {name} runs pods as local processes; its files are in {}", root.display());
        raise_file_limit();
        let recorder = Recorder::new(client, "node-agent");
        let manager = agent.add_to(Manager::new(), client, &recorder).controller(recorder);
        let agents = [agent];
        service.with_metrics(move || steadyloop_node::Agent::metrics(&agents)).run(manager)
    }
}

impl ProcessFlags {
    fn etcd(&self) -> Result<Option<Prefix>, Failure> {
        let Some(prefix) = &self.etcd_prefix else { return Ok(None) };
        let read = |path: &PathBuf| fs::read(path).map_err(|error| unreadable(path, &error));
        let mut builder = steadyloop_etcd::Client::builder(&self.etcd_servers);
        if let Some(roots) = &self.etcd_cafile {
            builder = builder.roots(read(roots)?);
        }
        if let (Some(chain), Some(key)) = (&self.etcd_certfile, &self.etcd_keyfile) {
            builder = builder.certificate(read(chain)?, read(key)?);
        }
        let client = builder.build().map_err(|error| Failure::bad_input(report(&error)))?;
        Ok(Some(client.prefix(prefix)))
    }
}

fn unreadable(path: &Path, error: &io::Error) -> Failure {
    Failure::bad_input(format_args!("cannot read {}: {error}", path.display()))
}

/// Waits for a server that is not up yet. If the Lease may not be read, pods are left alone.
fn lacks_scheduler(client: &Client, cx: &Context) -> bool {
    let key = ObjectKey::new("kube-system", "kube-scheduler");
    loop {
        match client.api::<Lease>().get(cx, &key) {
            Ok(lease) => {
                let holder = lease.and_then(|lease| lease.spec?.holder_identity);
                return holder.is_none_or(|holder| holder.is_empty());
            }
            Err(error) if error.status().is_some_and(|status| status.code == 403) => return false,
            Err(_) if cx.stop().is_stopped() => return false,
            Err(error) => log::warn!("{}; trying again", report(&error)),
        }
        cx.sleep(Duration::from_secs(2)).ok();
    }
}

fn prefix(text: &str) -> Result<String, String> {
    // The longest name has to fit in a label.
    let longest = format!("{text}-9999");
    Name::DnsLabel.check(&longest).map(|()| text.to_owned()).map_err(|error| error.to_string())
}

fn capacity(text: &str) -> Result<(String, String), String> {
    let (resource, amount) =
        text.split_once('=').ok_or("expected RESOURCE=AMOUNT, such as cpu=4")?;
    Name::Qualified.check(resource).map_err(|error| error.to_string())?;
    if amount.parse::<Amount>().map_err(|error| error.to_string())?.millis() < 0 {
        return Err("an amount cannot be negative".to_owned());
    }
    Ok((resource.to_owned(), amount.to_owned()))
}
