//! What a test can tell the simulated nodes to do.

use std::fmt;

use steadyloop_kube::ObjectKey;
use steadyloop_node::SimulatedNodes;
use steadyloop_sim::ensure;

use super::{TestCluster, key_in_namespace};

/// An order for a pod that does not exist yet waits for it.
impl TestCluster {
    /// Has its node end a pod as `Failed`, with exit code 1, whatever its restart policy.
    pub fn fail_pod(&self, name: &str) {
        let key: ObjectKey = key_in_namespace(name);
        self.tell_nodes(format_args!("fail pod {key}"), |nodes| nodes.end_pod(&key, 1));
    }

    /// Has its node end a pod as `Succeeded`, whatever its restart policy.
    pub fn complete_pod(&self, name: &str) {
        let key: ObjectKey = key_in_namespace(name);
        self.tell_nodes(format_args!("complete pod {key}"), |nodes| nodes.end_pod(&key, 0));
    }

    /// Makes a pod's readiness probe pass or fail from now on.
    pub fn set_pod_ready(&self, name: &str, is_ready: bool) {
        let key: ObjectKey = key_in_namespace(name);
        let state: &str = if is_ready { "ready" } else { "not ready" };
        let order = |nodes: &SimulatedNodes| nodes.set_ready(&key, is_ready);
        self.tell_nodes(format_args!("make pod {key} {state}"), order);
    }

    /// Cuts off a node, such as `node-0`: it renews no Lease, and its pods stay as they are.
    /// Deleting a Node does the same.
    ///
    /// # Panics
    ///
    /// If it is not one of the cluster's simulated nodes.
    #[track_caller]
    pub fn silence_node(&self, name: &str) {
        self.require_node(name);
        self.tell_nodes(format_args!("silence {name}"), |nodes| nodes.silence(name));
    }

    /// Brings a silent or deleted node back.
    ///
    /// # Panics
    ///
    /// If it is not one of the cluster's simulated nodes.
    #[track_caller]
    pub fn revive_node(&self, name: &str) {
        self.require_node(name);
        self.tell_nodes(format_args!("revive {name}"), |nodes| nodes.resume(name));
    }

    /// A node that has ended a pod sets its grace period to zero. Only a finalizer keeps it then.
    pub(super) fn wait_for_terminating_pods(&self) {
        let (store, nodes) = (self.store.clone(), self.nodes.clone());
        self.sim.delay_settling(move || {
            for pod in store.objects_of("pods") {
                let is_in_grace: bool =
                    pod.tree()["metadata"]["deletionGracePeriodSeconds"].int() > 0;
                let node: &str = pod.tree()["spec"]["nodeName"].text();
                ensure!(!(is_in_grace && nodes.is_live(node)), "{} is terminating", pod.name());
            }
            Ok(())
        });
    }

    /// An order that nobody obeys would let a test pass without testing anything.
    #[track_caller]
    fn require_node(&self, name: &str) {
        let names: Vec<String> = self.nodes.names();
        assert!(names.iter().any(|it| it == name), "there is no node {name:?} among {names:?}");
    }

    fn tell_nodes(&self, what: fmt::Arguments<'_>, order: impl FnOnce(&SimulatedNodes)) {
        // Only a process's calls can fail.
        let _ = self.sim.write(what, || order(&self.nodes));
    }
}
