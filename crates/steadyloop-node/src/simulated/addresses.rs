//! Addresses for simulated nodes and pods. They are data, and nothing listens on them.
//!
//! The pods' statuses are the record of what is taken, so a restart forgets nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr};

use parking_lot::Mutex;
use steadyloop::Random;
use steadyloop_kube::{Index, Informer, ObjectKey, Result};

use crate::pod_view::PodView;

const FIRST_NODE: u32 = Ipv4Addr::new(10, 0, 0, 1).to_bits();
/// The pods have 10.128.0.0/9.
const FIRST_POD: u32 = Ipv4Addr::new(10, 128, 0, 0).to_bits();
const RANGE: usize = 1 << 23;

pub(super) struct Addresses {
    stored: Index<IpAddr, PodView>,
    promised: Mutex<Promised>,
}

/// The addresses that were handed out, and that the cache may not show yet.
#[derive(Default)]
struct Promised {
    by_pod: BTreeMap<ObjectKey, Ipv4Addr>,
    all: BTreeSet<Ipv4Addr>,
}

pub(super) fn of_node(index: usize) -> Ipv4Addr {
    Ipv4Addr::from_bits(FIRST_NODE + (index % RANGE) as u32)
}

impl Addresses {
    pub(super) fn new(pods: &Informer<PodView>) -> Self {
        Self { stored: pods.index(|pod| pod.status.address), promised: Mutex::default() }
    }

    /// An address that no other pod has. It is drawn at random, so that two agents on one cluster
    /// are unlikely to pick the same one before either has seen the other's.
    pub(super) fn promise(&self, pod: &ObjectKey, random: &Random) -> Result<Ipv4Addr> {
        let mut promised = self.promised.lock();
        if let Some(address) = promised.by_pod.get(pod) {
            return Ok(*address);
        }
        loop {
            let address = Ipv4Addr::from_bits(FIRST_POD + random.below(RANGE) as u32);
            if self.stored.get(&address.into())?.is_empty() && promised.all.insert(address) {
                promised.by_pod.insert(pod.clone(), address);
                return Ok(address);
            }
        }
    }

    /// For when the cache shows the pod's address, or that the pod is gone.
    pub(super) fn settle(&self, pod: &ObjectKey) {
        let mut promised = self.promised.lock();
        if let Some(address) = promised.by_pod.remove(pod) {
            promised.all.remove(&address);
        }
    }
}
