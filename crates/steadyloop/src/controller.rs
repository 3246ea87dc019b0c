//! The trait that users implement, and its settings.

use std::fmt::Debug;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use crate::action::{Action, Retry};
use crate::backoff::Backoff;
use crate::context::Context;
use crate::failure::BoxError;
use crate::rate::Rate;
use crate::source::Sources;

/// Brings the actual state into line with the desired state, one key at a time.
///
/// See the [crate's front page](crate) for a whole example. Several workers call it at once, so
/// state that changes belongs in a `Mutex` or an atomic.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a controller",
    label = "it needs `impl steadyloop::Controller`, with `sources` and `reconcile`",
    note = "`&`, `Arc` and `Box` of a controller are controllers too; `&mut`, `Rc` and `Result` are not"
)]
pub trait Controller: Send + Sync {
    /// Names one thing to reconcile. Its `Debug` form appears in logs and reports.
    type Key: Clone + Eq + Hash + Debug + Send + Sync + 'static;
    /// What a reconcile fails with: any error that is `Send + Sync`, `anyhow::Error` or `String`.
    /// To mix errors, use [`BoxError`] and not a plain `Box<dyn Error>`, which cannot cross threads.
    type Error: Into<BoxError>;

    /// Where the keys come from. Called once, when the controller starts.
    fn sources(&self) -> Sources<'_, Self::Key>;

    /// Reads the present state of `key`, and acts on it.
    ///
    /// It never runs twice at once for one key. An error or a panic retries the key with backoff.
    fn reconcile(&self, key: &Self::Key, cx: &Context) -> Result<Action, Self::Error>;

    /// The controller's name and settings. Called once, when the controller starts.
    fn config(&self) -> Config {
        Config::new()
    }

    /// What to do about a key whose reconcile returned `error`.
    fn retry(&self, key: &Self::Key, error: &Self::Error) -> Retry {
        let _ = (key, error);
        Retry::Backoff
    }

    /// The bytes that decide a key's shard under [`Election::shards`](crate::Election::shards).
    /// Every replica and every build must give the same ones.
    ///
    /// By default all keys share one shard, so that one replica at a time runs the controller.
    fn shard_bytes(&self, key: &Self::Key) -> Vec<u8> {
        let _ = key;
        Vec::new()
    }
}

/// A controller's name and settings, for [`Controller::config`].
///
/// ```
/// use std::time::Duration;
/// use steadyloop::Config;
///
/// let config = Config::new().name("backups").workers(2).resync(Duration::from_secs(600));
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Config {
    pub(crate) name: Option<String>,
    pub(crate) workers: Option<usize>,
    pub(crate) backoff: Backoff,
    pub(crate) retry_rate: Rate,
    pub(crate) max_attempts: Option<u32>,
    pub(crate) resync: Option<Duration>,
    pub(crate) debounce: Duration,
    pub(crate) max_waiting: Option<usize>,
    pub(crate) fatal_panics: bool,
    pub(crate) on_every_replica: bool,
    pub(crate) sync_timeout: Duration,
    pub(crate) stuck_after: Duration,
    pub(crate) reconcile_timeout: Option<Duration>,
}

impl Config {
    /// The defaults, which each method describes.
    pub fn new() -> Self {
        Self {
            name: None,
            workers: None,
            backoff: Backoff::default(),
            retry_rate: Rate::UNLIMITED,
            max_attempts: None,
            resync: None,
            debounce: Duration::ZERO,
            max_waiting: None,
            fatal_panics: false,
            on_every_replica: false,
            sync_timeout: Duration::from_secs(120),
            stuck_after: Duration::from_secs(60),
            reconcile_timeout: None,
        }
    }

    /// What logs, metrics and threads call the controller. By default, the name of its type.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// How many keys it reconciles at once, up to 100,000. By default, the number that the manager was given.
    pub fn workers(self, workers: usize) -> Self {
        Self { workers: Some(workers), ..self }
    }

    /// The backoff between one key's retries. By default from 5 ms to 5 minutes.
    pub fn backoff(self, backoff: Backoff) -> Self {
        Self { backoff, ..self }
    }

    /// A rate limit on the retries of all keys together. A retry waits for this or for its key's
    /// backoff, whichever is longer. By default there is no limit.
    pub fn retry_rate(self, retry_rate: Rate) -> Self {
        Self { retry_rate, ..self }
    }

    /// After this many failures in a row a key gives up, and is no longer retried. A change then
    /// gives it a full set of attempts again, and a poll or a resync gives it a single attempt. By
    /// default it never gives up.
    pub fn max_attempts(self, attempts: u32) -> Self {
        Self { max_attempts: Some(attempts), ..self }
    }

    /// Queues every key that the sources know once per `period`, at a lower priority than changes.
    /// By default, or with a period of zero, it never does.
    pub fn resync(self, period: Duration) -> Self {
        Self { resync: Some(period).filter(|period| !period.is_zero()), ..self }
    }

    /// Runs a key this long after its first change, so that a burst costs one reconcile. By
    /// default it runs at once.
    pub fn debounce(self, debounce: Duration) -> Self {
        Self { debounce, ..self }
    }

    /// Stops taking keys from [channels](crate::source::channel) while this many sent or changed
    /// keys wait for a worker or a debounce, so that a bounded channel blocks its senders. Lists,
    /// retries and requeues do not count, and other sources are never paused. A standby runs
    /// nothing, so its senders wait until it leads. By default there is no limit.
    pub fn max_waiting(self, keys: usize) -> Self {
        Self { max_waiting: Some(keys.max(1)), ..self }
    }

    /// Makes a reconcile's panic end the controller with an error, instead of retrying the key.
    pub fn fatal_panics(self) -> Self {
        Self { fatal_panics: true, ..self }
    }

    /// Runs the controller on standbys too, and on all its keys, whatever the election says. It is
    /// for work that belongs to this process, such as sending its own events.
    pub fn on_every_replica(self) -> Self {
        Self { on_every_replica: true, ..self }
    }

    /// How long its caches may take to sync before it ends with an error. By default two minutes.
    pub fn sync_timeout(self, sync_timeout: Duration) -> Self {
        Self { sync_timeout, ..self }
    }

    /// How long a reconcile, or a source's list, poll or mapper, may run before it is reported as
    /// stuck. By default a minute.
    pub fn stuck_after(self, stuck_after: Duration) -> Self {
        Self { stuck_after, ..self }
    }

    /// Stops a reconcile's [`Context`], and cancels its requests in flight, once it has run this
    /// long. By default, or with zero, there is no limit.
    ///
    /// A reconcile that overruns has failed, even if it returns `Ok`. It is retried with backoff,
    /// unless its error asks for [`Retry::NotBefore`]. A thread cannot be killed, so one that ignores
    /// its context keeps its worker and its key until it returns.
    pub fn reconcile_timeout(self, limit: Duration) -> Self {
        Self { reconcile_timeout: Some(limit).filter(|limit| !limit.is_zero()), ..self }
    }

    /// Names the controller, unless it has a name.
    #[doc(hidden)]
    pub fn or_named(mut self, name: impl FnOnce() -> String) -> Self {
        self.name.get_or_insert_with(name);
        self
    }

    pub(crate) fn or_named_after<C: ?Sized>(self) -> Self {
        self.or_named(|| {
            let path = std::any::type_name::<C>().split('<').next().unwrap_or_default();
            path.rsplit("::").next().unwrap_or(path).to_owned()
        })
    }
}

impl Default for Config {
    fn default() -> Self {
        Self::new()
    }
}

macro_rules! forward_controller {
    ($($pointer:ty),*) => {$(
        impl<C: Controller + ?Sized> Controller for $pointer {
            type Key = C::Key;
            type Error = C::Error;

            fn sources(&self) -> Sources<'_, C::Key> {
                C::sources(self)
            }

            fn reconcile(&self, key: &C::Key, cx: &Context) -> Result<Action, C::Error> {
                C::reconcile(self, key, cx)
            }

            fn config(&self) -> Config {
                C::config(self).or_named_after::<C>()
            }

            fn retry(&self, key: &C::Key, error: &C::Error) -> Retry {
                C::retry(self, key, error)
            }

            fn shard_bytes(&self, key: &C::Key) -> Vec<u8> {
                C::shard_bytes(self, key)
            }
        }
    )*};
}

forward_controller!(&C, Arc<C>, Box<C>);
