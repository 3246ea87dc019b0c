//! Nodes that run nothing, and report what a kubelet would.
//!
//! - They are two ordinary controllers, so they work on threads and on virtual time alike.
//! - A pod's progress is read back from its status, so a restart of the agent changes no pod.
//! - A pod that needs no waiting costs one write to start, and one to finish.

mod addresses;
mod fleet;
mod life;
mod pods;
mod script;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use steadyloop::{Controller, Manager};
use steadyloop_kube::{Client, Error, ObjectKey};

use crate::registration::{HEARTBEAT, Registration};
use fleet::{Fleet, Orders};
use pods::Pods;

/// A set of simulated nodes, and the handle that tells them what to do. Clones share the orders,
/// which outlive the controllers as machines outlive a process.
///
/// A pod becomes ready at once. One whose `restartPolicy` is not `Always` then succeeds. These
/// annotations on a pod change that:
///
/// | annotation | value |
/// |---|---|
/// | `steadyloop/run-for` | how long its containers run, such as `30s`, or `forever` |
/// | `steadyloop/exit-code` | what they exit with; the restart policy decides what follows |
/// | `steadyloop/ready-after` | how long they take to become ready, or `never` |
/// | `steadyloop/stop-after` | how long they take to end once deleted, up to the grace period |
#[derive(Clone, Debug)]
#[must_use]
pub struct SimulatedNodes {
    settings: Settings,
    orders: Arc<Orders>,
}

#[derive(Clone, Debug)]
struct Settings {
    count: usize,
    prefix: String,
    zones: usize,
    capacity: BTreeMap<String, String>,
    heartbeat: Duration,
    job_duration: Duration,
    binds_pods: bool,
    lifts_taint: bool,
}

impl SimulatedNodes {
    /// Nodes called `node-0`, `node-1` and so on, each with room for any reasonable load.
    pub fn new(count: usize) -> Self {
        let capacity =
            [("cpu", "100k"), ("memory", "1Pi"), ("ephemeral-storage", "1Pi"), ("pods", "1M")];
        let settings = Settings {
            count,
            prefix: "node".to_owned(),
            zones: 0,
            capacity: capacity.map(|(name, amount)| (name.to_owned(), amount.to_owned())).into(),
            heartbeat: HEARTBEAT,
            job_duration: Duration::ZERO,
            binds_pods: false,
            lifts_taint: true,
        };
        Self { settings, orders: Arc::default() }
    }

    /// Changes how many there are.
    pub fn count(mut self, count: usize) -> Self {
        self.settings.count = count;
        self
    }

    /// Calls the nodes `PREFIX-0`, `PREFIX-1` and so on.
    pub fn prefix(mut self, prefix: &str) -> Self {
        prefix.clone_into(&mut self.settings.prefix);
        self
    }

    /// Deals the nodes out to this many zones, `zone-0` and so on. By default they have none.
    pub fn zones(mut self, zones: usize) -> Self {
        self.settings.zones = zones;
        self
    }

    /// Sets how much of a resource each node has, such as `("cpu", "4")`.
    pub fn capacity(mut self, resource: &str, quantity: &str) -> Self {
        self.settings.capacity.insert(resource.to_owned(), quantity.to_owned());
        self
    }

    /// How often each node renews its Lease. By default every 10 seconds.
    pub fn heartbeat(mut self, period: Duration) -> Self {
        self.settings.heartbeat = period.max(Duration::from_millis(1));
        self
    }

    /// How long a pod that is meant to finish runs, unless it says so itself. By default no time.
    pub fn job_duration(mut self, duration: Duration) -> Self {
        self.settings.job_duration = duration;
        self
    }

    /// Also binds unscheduled pods to the nodes in turn, for a cluster that has no scheduler.
    /// Resources, selectors and taints are not looked at.
    pub fn bind_pods(mut self, binds_pods: bool) -> Self {
        self.settings.binds_pods = binds_pods;
        self
    }

    /// Whether they lift the `not-ready` taint that a new Node gets, as by default. Turn this off
    /// where a node lifecycle controller is known to run, or the two race to do it.
    pub fn lift_taint(mut self, lifts_taint: bool) -> Self {
        self.settings.lifts_taint = lifts_taint;
        self
    }

    /// The nodes' names.
    pub fn names(&self) -> Vec<String> {
        (0..self.settings.count).map(|index| self.settings.name(index)).collect()
    }

    /// Adds both controllers to `manager`, unless there are no nodes.
    pub fn add_to<'a>(&self, manager: Manager<'a>, client: &Client) -> Manager<'a> {
        if self.settings.count == 0 {
            return manager;
        }
        manager.controller(self.node_controller(client)).controller(self.pod_controller(client))
    }

    /// The controller that registers the Nodes and renews their Leases. A newer one takes over
    /// from an older one.
    pub fn node_controller(
        &self,
        client: &Client,
    ) -> impl Controller<Key = ObjectKey, Error = Error> + use<> {
        let wake = self.orders.attach_nodes();
        self.names().iter().for_each(|name| wake.add(ObjectKey::cluster(name)));
        let fleet = Arc::new(self.fleet());
        Registration::new(client, fleet, client.informer(), wake, self.settings.heartbeat)
            .lifting_taint(self.settings.lifts_taint)
    }

    /// The controller that starts, finishes and removes the nodes' pods. A newer one takes over
    /// from an older one.
    pub fn pod_controller(
        &self,
        client: &Client,
    ) -> impl Controller<Key = ObjectKey, Error = Error> + use<> {
        Pods::new(client, self.fleet())
    }

    /// Ends a pod for good, whatever its restart policy: as `Succeeded` if `exit_code` is 0, and
    /// otherwise as `Failed`. If there is no such pod yet, the order waits for it.
    pub fn end_pod(&self, pod: &ObjectKey, exit_code: i32) {
        self.orders.give(pod, |order| order.exit_code = Some(exit_code));
    }

    /// Makes a pod's readiness probe pass or fail from now on.
    pub fn set_ready(&self, pod: &ObjectKey, is_ready: bool) {
        self.orders.give(pod, |order| order.is_ready = Some(is_ready));
    }

    /// Cuts a node off: it renews no Lease, and its pods neither start, change nor go away.
    /// Deleting a Node does the same.
    pub fn silence(&self, node: &str) {
        self.orders.silence(node);
    }

    /// Brings a silent or deleted node back.
    pub fn resume(&self, node: &str) {
        self.orders.resume(node);
    }

    /// Whether `node` is one of these, and is not cut off.
    pub fn is_live(&self, node: &str) -> bool {
        self.settings.index_of(node).is_some() && !self.orders.is_silent(node)
    }

    fn fleet(&self) -> Fleet {
        Fleet { settings: self.settings.clone(), orders: Arc::clone(&self.orders) }
    }
}

impl Settings {
    fn name(&self, index: usize) -> String {
        format!("{}-{index}", self.prefix)
    }

    fn index_of(&self, node: &str) -> Option<usize> {
        let digits = node.strip_prefix(&self.prefix)?.strip_prefix('-')?;
        let is_as_written = digits == "0" || !digits.starts_with(['0', '+']);
        digits.parse().ok().filter(|index| is_as_written && *index < self.count)
    }
}
