//! Everything that is stored: collections, their history and subscribers, and the disk.
//!
//! One lock guards it all, and is held to look up, and to print and commit a write. See
//! [`Transaction`].

mod allocations;
mod collection;
mod disk;
mod state;
mod subscription;
#[cfg(test)]
mod tests;
mod transaction;

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};

use parking_lot::{Mutex, MutexGuard, RwLock};

use crate::model::{Result, WebhookCaller};
pub(crate) use allocations::{Allocations, cluster_address, node_ports};
pub(crate) use disk::Disk;
pub use disk::DiskError;
pub(crate) use state::{ClusterState, EVENTS, Secrets};
pub(crate) use subscription::{Subscription, WatchEvent};
pub(crate) use transaction::{Operation, Transaction};

pub(crate) struct Storage {
    state: Mutex<ClusterState>,
    pub(crate) disk: Option<Disk>,
    /// Transactions share this. One that keeps losing to the others takes it alone.
    writers: RwLock<()>,
    pub(crate) webhooks: OnceLock<Arc<dyn WebhookCaller>>,
    /// How many reviews webhooks have been sent.
    pub(crate) reviews: AtomicU64,
}

impl Storage {
    pub(crate) fn new(state: ClusterState, disk: Option<Disk>) -> Self {
        let (writers, webhooks, reviews) = Default::default();
        Self { state: Mutex::new(state), disk, writers, webhooks, reviews }
    }

    /// The state, with writes that may not be on disk yet.
    pub(crate) fn lock(&self) -> MutexGuard<'_, ClusterState> {
        self.state.lock()
    }

    /// Runs `work` alone on the state, and returns once all that it wrote or saw is durable.
    pub(crate) fn durably<T>(
        &self,
        work: impl FnOnce(&mut ClusterState) -> Result<T>,
    ) -> Result<T> {
        let mut state = self.lock();
        let result = work(&mut state);
        if let Some(disk) = &self.disk {
            disk.sync(&mut state)?;
        }
        result
    }
}
