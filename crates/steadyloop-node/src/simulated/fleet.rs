//! What the simulated machines have been told.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::Mutex;
use steadyloop::source::Handle;
use steadyloop_kube::ObjectKey;

use super::{Settings, addresses};
use crate::registration::{Machine, Machines};

pub(super) struct Fleet {
    pub(super) settings: Settings,
    pub(super) orders: Arc<Orders>,
}

#[derive(Debug, Default)]
pub(super) struct Orders(Mutex<Standing>);

#[derive(Debug, Default)]
struct Standing {
    /// Each silent node, with the pods that came up meanwhile.
    silent: BTreeMap<String, BTreeSet<ObjectKey>>,
    /// An order is for the first pod that it meets, and not for a later one of the same name.
    pods: BTreeMap<ObjectKey, (Option<String>, Order)>,
    wake_node: Option<Handle<ObjectKey>>,
    wake_pod: Option<Handle<ObjectKey>>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Order {
    pub(super) exit_code: Option<i32>,
    pub(super) is_ready: Option<bool>,
}

impl Orders {
    pub(super) fn attach_nodes(&self) -> Handle<ObjectKey> {
        self.0.lock().wake_node.insert(Handle::new()).clone()
    }

    pub(super) fn attach_pods(&self) -> Handle<ObjectKey> {
        self.0.lock().wake_pod.insert(Handle::new()).clone()
    }

    pub(super) fn give(&self, pod: &ObjectKey, change: impl FnOnce(&mut Order)) {
        let mut standing = self.0.lock();
        change(&mut standing.pods.entry(pod.clone()).or_default().1);
        standing.wake_pod.iter().for_each(|wake| wake.add(pod.clone()));
    }

    /// The order for the pod that now has this name, whose UID is `None` if there is no such pod.
    pub(super) fn for_pod(&self, pod: &ObjectKey, uid: Option<&str>) -> Order {
        let mut standing = self.0.lock();
        let Some((met, order)) = standing.pods.get_mut(pod) else { return Order::default() };
        if met.is_none() {
            *met = uid.map(str::to_owned);
        }
        if met.as_deref() == uid {
            return *order;
        }
        standing.pods.remove(pod);
        Order::default()
    }

    pub(super) fn silence(&self, node: &str) {
        self.0.lock().silent.entry(node.to_owned()).or_default();
    }

    pub(super) fn resume(&self, node: &str) {
        let mut standing = self.0.lock();
        for pod in standing.silent.remove(node).unwrap_or_default() {
            standing.wake_pod.iter().for_each(|wake| wake.add(pod.clone()));
        }
        standing.wake_node.iter().for_each(|wake| wake.add(ObjectKey::cluster(node)));
    }

    pub(super) fn is_silent(&self, node: &str) -> bool {
        self.0.lock().silent.contains_key(node)
    }

    /// If `node` is silent, keeps `pod` for when it comes back and returns true.
    pub(super) fn put_off(&self, node: &str, pod: &ObjectKey) -> bool {
        self.0.lock().silent.get_mut(node).map(|pods| pods.insert(pod.clone())).is_some()
    }
}

impl Machines for Fleet {
    fn speaking(&self, name: &str) -> Option<Machine> {
        let index = self.settings.index_of(name).filter(|_| !self.orders.is_silent(name))?;
        let zone = index
            .checked_rem(self.settings.zones)
            .map(|zone| ("topology.kubernetes.io/zone".to_owned(), format!("zone-{zone}")));
        Some(Machine {
            address: addresses::of_node(index),
            runtime: "simulated",
            architecture: "amd64",
            labels: zone.into_iter().collect(),
            capacity: self.settings.capacity.clone(),
        })
    }

    fn deleted(&self, name: &str) {
        self.orders.silence(name);
    }
}
