//! Keys, retries and timers that outlive the process.
//!
//! Add [`source`] to a controller's sources, and a [`Store`] records its pending work:
//!
//! - Every change that was committed is followed by a reconcile of its key. A crash may repeat a
//!   reconcile, and never skips one.
//! - Attempts, backoff, `RequeueAfter`, the last error and having given up are kept, for the keys
//!   of all its sources. A timer takes no memory until it is due.
//! - A key that gave up is retried only after a change, not after a restart, handover or resync.
//! - A replica that has lost its lease cannot store results, if the store is also the lock.
//!
//! `steadyloop-sql` has the stores for SQLite and PostgreSQL.
//!
//! ```
//! use std::time::Duration;
//! use steadyloop::durable::{self, MemoryStore, Store};
//! use steadyloop::{Action, BoxError, Context, Controller, Manager, ManualClock, Sources};
//!
//! const DAY: Duration = Duration::from_hours(24);
//!
//! struct Renewals(MemoryStore);
//!
//! impl Controller for Renewals {
//!     type Key = String;
//!     type Error = BoxError;
//!
//!     fn sources(&self) -> Sources<'_, String> {
//!         Sources::new().with(durable::source(self.0.clone(), "renewals"))
//!     }
//!
//!     fn reconcile(&self, _domain: &String, _: &Context) -> Result<Action, BoxError> {
//!         Ok(Action::RequeueAfter(30 * DAY))
//!     }
//! }
//!
//! let (store, time) = (MemoryStore::new(), ManualClock::new());
//! store.enqueue("renewals", &["example.org"], &Context::background())?;
//!
//! // The process crashes every 20 days.
//! let mut reconciles = 0;
//! for seed in 0..2 {
//!     let manager = Manager::new().controller(Renewals(store.clone()));
//!     reconciles += manager.stepper(1, &time, seed)?.run_for(20 * DAY)?.len();
//! }
//! assert_eq!(reconciles, 2);
//! # Ok::<(), BoxError>(())
//! ```

mod conformance;
mod feed;
mod intake;
mod ledger;
mod limiter;
mod memory;
mod store;
mod sweep;
mod window;

use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::str::FromStr;
use std::sync::Arc;

use crate::source::{Source, SourceKind};
pub use conformance::check_store;
use ledger::StoredQueue;
pub use limiter::SharedLimiter;
pub use memory::{MemoryStore, Uncommitted};
pub use store::{Change, KeyState, Settled, Settlement, Store, Summary};

/// Queues the keys that are enqueued to `queue` in `store`, and keeps the controller's retries and
/// timers there. Several replicas need an [`Election`](crate::Election), best on the same store.
///
/// A key is stored as its `Display` text, of up to 2,000 bytes, and read back with `FromStr`. One
/// that does not parse is reported as having given up. A controller may have one such source, and
/// not in a [`Dynamic`](crate::source::Dynamic). A queue serves one controller.
pub fn source<'a, K>(store: impl Store + 'static, queue: &str) -> Source<'a, K>
where
    K: Clone + Eq + Hash + Debug + Display + FromStr<Err: Display> + Send + Sync + 'static,
{
    Source::one("durable", SourceKind::Durable(Arc::new(StoredQueue::new(Box::new(store), queue))))
}
