//! Leader election and sharding, over any [`Lock`].
//!
//! - A standby never runs the work, and keeps its caches warm.
//! - Work is told to stop by the renew deadline, even while a renewal hangs.
//! - Expiry is counted on the local monotonic clock, with the holder's own duration.
//! - A lock is released only after the work under it has ended.
//! - Each new holder has a higher [term](crate::Context::term), to use as a fencing token.
//! - Replicas with different numbers of shards never run together.

// For a reader of client-go's `leaderelection`: `Lock` is `resourcelock.Interface`, `Record` is
// `LeaderElectionRecord`, `Campaign` is `LeaderElector`, and `Elector` is its observed record and time.

mod campaign;
mod conformance;
mod elector;
mod file;
mod held_leases;
mod layout_lock;
mod lease_holder;
mod lock;
mod memory;
mod roster;
mod sharding;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::clock::FOREVER;
use crate::context::Context;
use crate::failure::{BoxError, report};
use crate::observe::{ElectionStatus, SeatStatus};
pub(crate) use campaign::Campaign;
pub use conformance::{check_lock, check_lock_for_shards};
pub use file::FileLock;
pub(crate) use held_leases::HeldLeases;
pub(crate) use lease_holder::OnLoss;
pub use lock::{Lock, Record};
pub use memory::MemoryLock;

/// Each shard costs a write per retry period.
const MAX_SHARDS: usize = 1024;
const DEFAULT_LEASE_DURATION: Duration = Duration::from_secs(15);

/// Lets one replica at a time run a manager's controllers, or lets several share the keys.
///
/// ```
/// use steadyloop::{Election, Manager, election::MemoryLock};
///
/// let manager = Manager::new().election(Election::new(MemoryLock::new(), "billing"));
/// ```
#[derive(Clone)]
#[must_use]
pub struct Election {
    lock: Arc<dyn Lock>,
    name: Arc<str>,
    identity: String,
    lease_duration: Duration,
    renew_deadline: Duration,
    retry_period: Duration,
    stands_again: bool,
    shards: Option<usize>,
}

impl Election {
    /// An election among the replicas that use the same `name` in the same `lock`.
    pub fn new(lock: impl Lock + 'static, name: &str) -> Self {
        Self {
            lock: Arc::new(lock),
            name: name.into(),
            identity: String::new(),
            lease_duration: DEFAULT_LEASE_DURATION,
            renew_deadline: Duration::from_secs(10),
            retry_period: Duration::from_secs(2),
            stands_again: false,
            shards: None,
        }
    }

    /// What this replica is called; no two may share it. By default, the `HOSTNAME` variable and a
    /// random suffix.
    pub fn identity(self, identity: impl Into<String>) -> Self {
        Self { identity: identity.into(), ..self }
    }

    /// How long other replicas wait before they take over a lease that is not being renewed. By
    /// default 15 seconds.
    pub fn lease_duration(self, lease_duration: Duration) -> Self {
        Self { lease_duration: lease_duration.min(FOREVER), ..self }
    }

    /// How long a holder keeps working without a successful renewal. By default 10 seconds. The
    /// rest of the lease duration is the time that its work has to stop before another replica can
    /// take over.
    pub fn renew_deadline(self, renew_deadline: Duration) -> Self {
        Self { renew_deadline, ..self }
    }

    /// How often a holder renews and a standby tries to acquire the lock. By default 2 seconds.
    pub fn retry_period(self, retry_period: Duration) -> Self {
        Self { retry_period, ..self }
    }

    /// Makes a leader that loses its lease a standby, which can be elected again. By default its
    /// manager ends with an error.
    pub fn stand_again(self) -> Self {
        Self { stands_again: true, ..self }
    }

    /// Divides the keys into `count` shards, up to 1,024, which the replicas share evenly.
    ///
    /// A key's shard is [`shard_of`] its [`shard_bytes`](crate::Controller::shard_bytes). A replica
    /// skips the keys of other replicas' shards, and queues all the keys of a shard when it
    /// acquires it, so each controller needs a source that can list. It waits while others run with
    /// another count, or with no shards.
    pub fn shards(self, count: usize) -> Self {
        Self { shards: Some(count), stands_again: true, ..self }
    }

    /// Returns the holder of the lease, or of each shard's lease, without joining the election. A
    /// holder that has died is returned until another takes over.
    pub fn holders(&self, cx: &Context) -> Result<Vec<Option<String>>, BoxError> {
        let holder = |shard: usize| {
            Ok(self.lock.read(&self.lock_name(shard), cx)?.and_then(|record| record.holder))
        };
        (0..self.shards.unwrap_or(1)).map(holder).collect()
    }

    pub(crate) fn name(&self) -> &Arc<str> {
        &self.name
    }

    pub(crate) fn stands_again(&self) -> bool {
        self.stands_again
    }

    /// Checks the settings, and fills in the default identity.
    pub(crate) fn prepared(mut self, cx: &Context) -> Result<Self, String> {
        let Self { lease_duration: lease, renew_deadline: renew, retry_period: retry, .. } = self;
        if retry.is_zero() || retry >= renew || renew >= lease {
            return Err(format!(
                "the retry period ({retry:?}) must be above zero and below the renew deadline \
                 ({renew:?}), and that below the lease duration ({lease:?})"
            ));
        }
        if self.shards.is_some_and(|count| !(1..=MAX_SHARDS).contains(&count)) {
            return Err(format!("the number of shards must be from 1 to {MAX_SHARDS}"));
        }
        if self.identity.is_empty() {
            // A simulation must not depend on the machine that it runs on.
            let host = std::env::var("HOSTNAME").ok().filter(|_| !cx.clock.is_driven());
            let host = host.as_deref().unwrap_or("replica");
            self.identity = format!("{host}_{:012x}", cx.random().next_u64() >> 16);
        }
        Ok(self)
    }

    fn lock_name(&self, shard: usize) -> String {
        match self.shards {
            Some(_) => self.shard_name(shard),
            None => self.name.to_string(),
        }
    }

    fn shard_name(&self, shard: usize) -> String {
        format!("{}-shard-{shard}", self.name)
    }

    /// The context for one call to the lock. It lasts half of the renew deadline, so that one hung
    /// connection leaves time for another try.
    fn call_context(&self, cx: &Context) -> Context {
        cx.with_timeout(self.renew_deadline / 2)
    }

    /// Makes one call to the lock. Past its time-out, the lock itself can only say "stopped".
    fn call<T>(
        &self,
        cx: &Context,
        call: impl FnOnce(&dyn Lock, &Context) -> Result<T, BoxError>,
    ) -> Result<T, BoxError> {
        let (began, limited) = (cx.now(), self.call_context(cx));
        call(&*self.lock, &limited).map_err(|error| {
            if !limited.cutoff().is_stopped() || cx.cutoff().is_stopped() {
                return error;
            }
            format!("timed out after {:.1?}: {}", cx.now() - began, report(&*error)).into()
        })
    }

    fn layout_conflict(&self, obstacle: &str) -> BoxError {
        let count = self.shards.map_or("no".to_owned(), |count| count.to_string());
        format!("this replica has {count} shards, and waits because {obstacle}").into()
    }

    fn initial_status(&self, leases: usize) -> ElectionStatus {
        ElectionStatus {
            name: Arc::clone(&self.name),
            identity: self.identity.clone(),
            seats: vec![SeatStatus::default(); leases],
            last_error: None,
            busy_for: None,
            stuck: false,
        }
    }
}

/// The shard, in `0..shards`, of a key with these bytes. It is the same in every release.
pub fn shard_of(bytes: &[u8], shards: usize) -> usize {
    (stable_hash(bytes) % shards.max(1) as u64) as usize
}

/// 64-bit FNV-1a, with the top half folded into the bottom, whose bits alone mix poorly.
fn stable_hash(bytes: &[u8]) -> u64 {
    let step = |hash: u64, byte: &u8| (hash ^ u64::from(*byte)).wrapping_mul(0x0100_0000_01b3);
    let hash = bytes.iter().fold(0xcbf2_9ce4_8422_2325, step);
    hash ^ (hash >> 32)
}

impl fmt::Debug for Election {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Election").field("name", &self.name).finish_non_exhaustive()
    }
}
