//! The manager.
//!
//! - `run` returns `Ok` only after a requested stop, with every thread that it started joined.
//! - A stop ends waits and watches at once, and requests in flight after a short grace.
//! - A lock is released only after the work under it has been joined.
//! - No hook, observer or logger runs on a thread that keeps time or leadership.
//! - An idle manager wakes no thread.

mod handle;
mod registry;
mod slow_stop;
pub mod step;
mod task;
mod threads;

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crossbeam_channel::Receiver;

use crate::context::Context;
use crate::controller::{Config, Controller};
use crate::election::{Campaign, Election, HeldLeases, OnLoss};
use crate::failure::BoxError;
use crate::observe::meter::Meter;
use crate::observe::{Notice, NoticeKind, Observer, OnNotice, Reporter};
use crate::run_error::RunError;
use crate::runtime::{AnyController, Instance, Launch};
use crate::stop::Stop;
pub use handle::{ControllerHandle, ManagerHandle};
use registry::Registry;
use task::{Runs, Task};

/// Runs controllers, each with its own queue and workers, until it is told to stop.
///
/// See the [crate's front page](crate) for a whole program. Controllers may borrow from the caller;
/// such a manager runs on the caller's thread or on a scoped one, and not under `thread::spawn`.
///
/// ```
/// # use steadyloop::{Action, BoxError, Context, Controller, Sources, source};
/// # struct Sweeper<'a>(&'a str);
/// # impl Controller for Sweeper<'_> {
/// #     type Key = ();
/// #     type Error = BoxError;
/// #     fn sources(&self) -> Sources<'_, ()> { Sources::new() }
/// #     fn reconcile(&self, _: &(), _: &Context) -> Result<Action, BoxError> { Ok(Action::Done) }
/// # }
/// use std::{thread, time::Duration};
/// use steadyloop::{Manager, Stop};
///
/// let folder = String::from("/var/spool");
/// let manager = Manager::new().controller(Sweeper(&folder));
/// let (handle, (shutdown, stop)) = (manager.handle(), Stop::new());
/// thread::scope(|scope| {
///     let running = scope.spawn(|| manager.run_until(4, &stop));
///     let ready = handle.wait_ready(Duration::from_secs(30));
///     shutdown.stop();
///     running.join().unwrap()?;
///     Ok::<(), BoxError>(ready?)
/// })?;
/// # Ok::<(), BoxError>(())
/// ```
#[must_use = "a manager does nothing until it is run"]
pub struct Manager<'a> {
    controllers: Vec<Registered<'a>>,
    tasks: Vec<Task<'a>>,
    settings: Settings,
    inbox: Receiver<Message>,
    _ends_waits: EndOnDrop,
}

struct Settings {
    cx: Context,
    observers: Vec<Arc<dyn Observer>>,
    election: Option<Election>,
    grace: Duration,
    drain: Option<Duration>,
    handle: ManagerHandle,
}

enum Message {
    Start(Box<Registered<'static>>),
    Fatal(RunError),
}

/// A controller, listed in the registry until it has been dropped.
struct Registered<'a> {
    controller: Box<dyn AnyController + 'a>,
    id: u64,
    name: Arc<str>,
    config: Config,
    /// Set for one that a handle started, whose failure is its own affair.
    own_stop: Option<Stop>,
    error: Arc<OnceLock<Arc<str>>>,
    _registration: Registration,
}

struct Registration(Arc<Registry>, u64);

struct EndOnDrop(Arc<Registry>);

impl<'a> Manager<'a> {
    /// A manager with no controllers yet.
    pub fn new() -> Self {
        let (sender, inbox) = crossbeam_channel::unbounded();
        let registry: Arc<Registry> = Arc::default();
        let settings = Settings {
            cx: Context::background(),
            observers: Vec::new(),
            election: None,
            grace: Duration::from_millis(300),
            drain: None,
            handle: ManagerHandle { registry: Arc::clone(&registry), inbox: sender },
        };
        let (controllers, tasks) = (Vec::new(), Vec::new());
        Self { controllers, tasks, settings, inbox, _ends_waits: EndOnDrop(registry) }
    }

    /// Adds a controller.
    pub fn controller(mut self, controller: impl Controller + 'a) -> Self {
        let registry = &self.settings.handle.registry;
        self.controllers.push(Registered::new(Box::new(controller), registry, None));
        self
    }

    /// Adds work that has a thread of its own, such as a listener, and that runs on a standby too.
    ///
    /// It should return when `cx` stops. If it fails or panics, it is restarted with backoff; if it
    /// returns `Ok`, it is finished.
    pub fn task<E: Into<BoxError>>(
        mut self,
        name: &str,
        work: impl FnMut(&Context) -> Result<(), E> + Send + 'a,
    ) -> Self {
        self.tasks.push(Task::new(
            name,
            Runs::OnEveryReplica,
            work,
            &self.settings.handle.registry,
        ));
        self
    }

    /// Like [`task`](Self::task), for work that only one replica may do at a time: the leader, or
    /// the holder of the first shard. With no election it simply runs.
    ///
    /// It starts anew with each term that this replica wins. Its `cx` has that
    /// [term](Context::term) and stops with it, and the lock is not given up until it has returned.
    pub fn leader_task<E: Into<BoxError>>(
        mut self,
        name: &str,
        work: impl FnMut(&Context) -> Result<(), E> + Send + 'a,
    ) -> Self {
        self.tasks.push(Task::new(name, Runs::OnTheLeader, work, &self.settings.handle.registry));
        self
    }

    /// Reconciles only while this replica leads, or only the keys of the shards that it holds.
    pub fn election(mut self, election: Election) -> Self {
        self.settings.election = Some(election);
        self
    }

    /// Adds an observer.
    pub fn observer(mut self, observer: impl Observer + 'static) -> Self {
        self.settings.observers.push(Arc::new(observer));
        self
    }

    /// Adds a hook that hears of each [notice](NoticeKind), on a thread of its own. See
    /// [`Observer::notice`].
    pub fn on_notice(self, hook: impl Fn(&Notice) + Send + Sync + 'static) -> Self {
        self.observer(OnNotice(hook))
    }

    /// Takes the clock and the randomness from `cx`, as a test or a simulation would.
    pub fn context(mut self, cx: &Context) -> Self {
        let cx = cx.detached().with_meters_of(&self.settings.cx);
        self.settings.cx = Context { random: cx.random.fork(), ..cx };
        self
    }

    /// Gives `meter` what is recorded on this manager's contexts. It is no part of the API.
    #[doc(hidden)]
    pub fn meter(mut self, meter: Arc<dyn Meter>) -> Self {
        self.settings.cx.meters.push(meter);
        self
    }

    /// How long requests in flight may go on after a stop. By default 300 ms.
    pub fn stop_grace(mut self, grace: Duration) -> Self {
        self.settings.grace = grace;
        self
    }

    /// Makes a stop first run the keys that are due or debounced, for up to `limit`, and report any
    /// that are left then. By default they are all left.
    pub fn drain_on_stop(mut self, limit: Duration) -> Self {
        self.settings.drain = Some(limit);
        self
    }

    /// A handle for other threads, to take before [`run`](Self::run).
    pub fn handle(&self) -> ManagerHandle {
        self.settings.handle.clone()
    }

    /// Runs until a value arrives on `stop` or its senders are dropped, with `workers` threads for
    /// each controller that does not set its own number.
    ///
    /// It returns `Ok` only after that stop, and either way with every thread joined. The one
    /// exception is the thread of an informer that another manager still uses.
    ///
    /// `stop` is a [crossbeam](crate::crossbeam_channel) channel of any type, such as
    /// `bounded::<()>(0)`. For a [`Stop`], use [`run_until`](Self::run_until).
    pub fn run<T>(self, workers: usize, stop: Receiver<T>) -> Result<(), RunError> {
        let clock = self.settings.cx.clock.clone();
        let result = threads::run(self, workers, &mut |inbox| {
            crossbeam_channel::select_biased! {
                recv(inbox) -> message => message.ok(),
                recv(stop) -> _ => None,
            }
        });
        clock.join_unused_thread();
        result
    }

    /// Like [`run`](Self::run), until `stop` fires. Unlike a value on a channel, one signal stops
    /// any number of managers, and its [trigger](crate::Trigger) fits in a Ctrl-C handler.
    pub fn run_until(self, workers: usize, stop: &Stop) -> Result<(), RunError> {
        self.run(workers, stop.receiver().clone())
    }
}

impl Settings {
    /// Checks the settings, and prepares this replica's part in the election.
    fn prepare(
        &self,
        workers: usize,
        reporter: &Reporter,
        cx: &Context,
    ) -> Result<Option<Campaign>, RunError> {
        if workers == 0 {
            return Err(RunError::setup("the manager", "it needs at least one worker"));
        }
        self.handle.registry.update(|state| state.clock = cx.clock.clone());
        let Some(election) = self.election.clone() else {
            return Ok(None);
        };
        let name = format!("the election for {}", election.name());
        let election = election.prepared(cx).map_err(|why| RunError::setup(&name, &why))?;
        let (on_loss_reporter, inbox) = (reporter.clone(), self.handle.inbox.clone());
        let stands_again = election.stands_again();
        let on_loss: OnLoss = Arc::new(move |lock| {
            on_loss_reporter.announce(NoticeKind::LeadershipLost, lock, Vec::new());
            if !stands_again {
                let _ = inbox.send(Message::Fatal(RunError::leadership_lost(lock)));
            }
        });
        let campaign = Campaign::new(election, &on_loss, reporter, cx);
        self.handle.registry.update(|state| state.leases = Some(campaign.leases()));
        Ok(Some(campaign))
    }
}

impl<'a> Registered<'a> {
    fn new(
        controller: Box<dyn AnyController + 'a>,
        registry: &Arc<Registry>,
        own_stop: Option<Stop>,
    ) -> Self {
        let config = controller.settings();
        let name = config.name.as_deref().unwrap_or_default();
        let (id, name) = registry.register(name, own_stop.is_none());
        let _registration = Registration(Arc::clone(registry), id);
        Self { controller, id, name, config, own_stop, error: Arc::default(), _registration }
    }

    fn launch(
        &self,
        default_workers: usize,
        reporter: &Reporter,
        leases: Option<Arc<HeldLeases>>,
        cx: Context,
    ) -> Result<Box<dyn Instance<'_> + '_>, RunError> {
        let (name, config) = (Arc::clone(&self.name), self.config.clone());
        self.controller.launch(Launch {
            name,
            config,
            default_workers,
            reporter: reporter.clone(),
            leases,
            cx,
        })
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        // Dropped out here, since the last reference to a controller's keys may be among it.
        let _member = self.0.update(|state| state.members.remove(&self.1));
    }
}

impl Drop for EndOnDrop {
    fn drop(&mut self) {
        self.0.update(|state| state.end(None));
    }
}

impl Default for Manager<'_> {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Manager<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<&Arc<str>> =
            self.controllers.iter().map(|controller| &controller.name).collect();
        f.debug_struct("Manager").field("controllers", &names).finish_non_exhaustive()
    }
}
