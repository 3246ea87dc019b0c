//! Which pods the node should run, and which it does.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use k8s_openapi::api::core::v1::Pod;
use parking_lot::Mutex;
use steadyloop::Context;
use steadyloop::service::KeyedWorkers;
use steadyloop::source::Handle;
use steadyloop_kube::{Object, ObjectKey};

use super::folders::NodeFolder;
use super::tenant::{PodId, Tenant};

/// Where a pod was asked for. If several ask for one name, the first in this order wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Origin {
    Folder,
    Etcd,
    Api,
}

pub(super) struct Roster {
    pub(super) node: String,
    pub(super) folder: NodeFolder,
    pub(super) workers: KeyedWorkers<PodId, Arc<Pod>>,
    /// Takes the pods whose status may have changed.
    pub(super) wake_status: Handle<ObjectKey>,
    /// Takes the UIDs of the pods that came, changed or left.
    pub(super) wake_volumes: Handle<String>,
    places: Mutex<BTreeMap<ObjectKey, Place>>,
    admissions: AtomicU64,
}

/// One name, which one pod at a time may hold.
#[derive(Default)]
struct Place {
    wanted: BTreeMap<Origin, Arc<Pod>>,
    tenant: Option<Arc<Tenant>>,
}

impl Roster {
    pub(super) fn new(node: &str, folder: NodeFolder) -> Self {
        Self {
            node: node.to_owned(),
            folder,
            workers: KeyedWorkers::new("pod"),
            wake_status: Handle::new(),
            wake_volumes: Handle::new(),
            places: Mutex::default(),
            admissions: AtomicU64::new(0),
        }
    }

    /// Says what `origin` wants under this name now.
    pub(super) fn want(
        &self,
        cx: &Context,
        key: &ObjectKey,
        origin: Origin,
        pod: Option<Arc<Pod>>,
    ) {
        self.change(cx, key, |place| match pod {
            Some(pod) => drop(place.wanted.insert(origin, pod)),
            None => drop(place.wanted.remove(&origin)),
        });
    }

    /// Lets the next pod of this name in, now that the last has been torn down.
    pub(super) fn vacate(&self, cx: &Context, key: &ObjectKey) {
        self.change(cx, key, |_| {});
        self.wake_status.add(key.clone());
    }

    /// A number that no other tenant has had.
    pub(super) fn admit(&self) -> u64 {
        self.admissions.fetch_add(1, Ordering::Relaxed)
    }

    pub(super) fn tenant(&self, key: &ObjectKey) -> Option<Arc<Tenant>> {
        self.places.lock().get(key)?.tenant.clone()
    }

    pub(super) fn tenants(&self) -> Vec<Arc<Tenant>> {
        self.places.lock().values().filter_map(|place| place.tenant.clone()).collect()
    }

    pub(super) fn tenant_with(&self, uid: &str) -> Option<Arc<Tenant>> {
        self.tenants().into_iter().find(|tenant| tenant.id.uid == uid)
    }

    /// Removes a pod's folder, unless the pod has come back.
    pub(super) fn discard_folder(&self, uid: &str) -> io::Result<()> {
        let (folder, trash) = (self.folder.pod(uid)?, self.folder.trash(uid)?);
        let places = self.places.lock();
        let mut tenants = places.values().filter_map(|place| place.tenant.as_ref());
        if !tenants.any(|tenant| tenant.id.uid == uid) && folder.exists() && !trash.exists() {
            fs::rename(folder, &trash)?;
        }
        drop(places);
        if trash.exists() { fs::remove_dir_all(trash) } else { Ok(()) }
    }

    fn change(&self, cx: &Context, key: &ObjectKey, edit: impl FnOnce(&mut Place)) {
        let mut places = self.places.lock();
        let place = places.entry(key.clone()).or_default();
        edit(place);
        self.settle(cx, place);
        if place.tenant.is_none() && place.wanted.is_empty() {
            places.remove(key);
        }
    }

    fn settle(&self, cx: &Context, place: &mut Place) {
        let wanted = place.wanted.first_key_value();
        let is_wanted = |tenant: &Tenant| {
            wanted
                .is_some_and(|(origin, pod)| *origin == tenant.origin && pod.uid() == tenant.id.uid)
        };
        // A static pod can be asked for again, under the same UID, while it is being torn down.
        let is_over = |tenant: &mut Arc<Tenant>| {
            tenant.is_torn_down() && (!is_wanted(tenant) || tenant.origin != Origin::Api)
        };
        if let Some(former) = place.tenant.take_if(is_over) {
            self.wake_volumes.add(former.id.uid.clone());
        }
        match (&place.tenant, wanted) {
            (Some(tenant), Some((_, pod))) if is_wanted(tenant) => {
                if tenant.update(cx, pod) {
                    self.wake_volumes.add(tenant.id.uid.clone());
                }
            }
            (Some(tenant), _) => tenant.evict(cx),
            (None, Some((origin, pod))) => {
                let tenant = place.tenant.insert(Arc::new(Tenant::new(cx, self, *origin, pod)));
                tenant.update(cx, pod);
                tenant.wake();
                self.wake_volumes.add(tenant.id.uid.clone());
            }
            (None, None) => {}
        }
    }
}
