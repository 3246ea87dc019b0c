//! The process under test.

use std::alloc::System;
use std::path::Path;
use std::time::Duration;

use cap::Cap;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use steadyloop::{Action, BoxError, Context, Controller, Manager, ManagerHandle, Sources};
use steadyloop_cluster::StockControllers;
use steadyloop_kube::{Client, Error, Informer, ObjectKey, Patch, child_of, json};
use steadyloop_node::SimulatedNodes;
use steadyloop_observe::Observe;

/// The replica that lives through the whole soak, and the one that is killed in each round.
pub(crate) const RESIDENT: &str = "resident";
pub(crate) const RIVAL: &str = "rival";
pub(crate) const LEASE: &str = "soak";
pub(crate) const NODES: usize = 3;

/// What the replica prints for each such event, for the soak to count.
pub(crate) const PANIC: &str = "a panic on purpose";
pub(crate) const MANAGER_RESTART: &str = "restarted a manager";
pub(crate) const CONTROLLER_RESTART: &str = "restarted a controller";

/// The bytes that are allocated and not freed. Resident memory is too noisy to show a small leak.
pub(crate) const HEAP_METRIC: &str = "soak_heap_bytes";
#[global_allocator]
static HEAP: Cap<System> = Cap::new(System, usize::MAX);

const RESTART_PERIOD: Duration = Duration::from_secs(10);
const PATIENCE: Duration = Duration::from_secs(180);

/// Runs every stock controller under an election, until the process is killed.
pub(crate) fn run(identity: &str, kubeconfig: &Path, address: &str) -> Result<(), BoxError> {
    env_logger::init_from_env(env_logger::Env::new().default_filter_or("warn"));
    let client: Client = Client::from_kubeconfig(kubeconfig)?;
    let election = client.election(LEASE).identity(identity).stand_again();
    let stock: StockControllers = StockControllers::new().select("*,scheduler")?;
    let mut manager: Manager<'_> = (stock.add_to(Manager::new(), &client))
        .controller(Copier::new(&client, "copy"))
        .election(election);
    if identity == RESIDENT {
        let handle: ManagerHandle = manager.handle();
        manager = manager
            .task("nodes", |cx| restart_nodes(kubeconfig, cx))
            .task("guest", move |cx| restart_guest(&handle, &client, cx));
    }
    let observe: Observe =
        Observe::new().metrics(|| format!("{HEAP_METRIC} {}\n", HEAP.allocated()));
    let manager: Manager<'_> = observe.listen(address)?.attach(manager).0;
    Ok(manager.run(2, steadyloop::crossbeam_channel::never::<()>())?)
}

/// Runs the nodes in one manager after another, each with a new client.
fn restart_nodes(kubeconfig: &Path, cx: &Context) -> Result<(), BoxError> {
    let nodes: SimulatedNodes = SimulatedNodes::new(NODES);
    while !cx.stop().is_stopped() {
        let client: Client = Client::from_kubeconfig(kubeconfig)?;
        let turn: Context = cx.with_timeout(RESTART_PERIOD);
        nodes.add_to(Manager::new(), &client).run_until(2, turn.stop())?;
        eprintln!("{MANAGER_RESTART}");
    }
    Ok(())
}

/// Starts and stops a controller within the long-lived manager. It shares one informer with the
/// others, and has one of its own.
fn restart_guest(manager: &ManagerHandle, client: &Client, cx: &Context) -> Result<(), BoxError> {
    loop {
        let secrets: Informer<Secret> = client.api().fields("type=Opaque").informer();
        let guest = manager.start(Copier { secrets, ..Copier::new(client, "guest") });
        cx.sleep(RESTART_PERIOD)?;
        guest.stop(PATIENCE)?;
        eprintln!("{CONTROLLER_RESTART}");
    }
}

/// Copies each ConfigMap that is labelled `soak` to the Secret `NAME-SUFFIX`. A third of its
/// reconciles panic before the write and a third after it, and all those of a map with `poison`.
struct Copier {
    client: Client,
    maps: Informer<ConfigMap>,
    secrets: Informer<Secret>,
    suffix: &'static str,
}

impl Copier {
    fn new(client: &Client, suffix: &'static str) -> Self {
        Self { client: client.clone(), maps: client.informer(), secrets: client.informer(), suffix }
    }
}

impl Controller for Copier {
    type Key = ObjectKey;
    type Error = Error;

    fn sources(&self) -> Sources<'_, ObjectKey> {
        Sources::new().with(self.maps.keys()).with(self.secrets.owners::<ConfigMap>())
    }

    fn reconcile(&self, key: &ObjectKey, cx: &Context) -> Result<Action, Error> {
        let Some(map) = self.maps.get(key)? else { return Ok(Action::Done) };
        let Some(labels) = map.metadata.labels.as_ref().filter(|it| it.contains_key("soak")) else {
            return Ok(Action::Done);
        };
        let fate: usize = cx.random().below(3);
        assert!(fate != 0 && !labels.contains_key("poison"), "{PANIC}");
        let copy = ObjectKey::new(key.namespace(), &format!("{}-{}", key.name(), self.suffix));
        let mut secret = json!({ "metadata": child_of(&*map, copy.name()) });
        secret["metadata"]["labels"] = json!(labels);
        self.client.api::<Secret>().patch(cx, &copy, Patch::Apply(secret))?;
        assert!(fate != 1, "{PANIC}");
        Ok(Action::Done)
    }
}
