//! What an informer's clones, its threads and its subscribers share.
//!
//! Locks are taken in this order: `users`, `runner`, `cache`, `state`.

use std::fmt::Debug;
use std::sync::{Arc, Weak};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{io, mem};

use parking_lot::{Mutex, RwLock};

use super::barriers::Barriers;
use super::cache::Cache;
use super::list_watch::ListWatch;
use super::read_back::ReadBackoff;
use super::runner::Runner;
use super::subscribers::Subscribers;
use super::writes::{Expectations, Wrote};
use crate::clock::Alarm;
use crate::context::Context;
use crate::notify::Notify;
use crate::observe::Activity;
use crate::stop::Trigger;
use crate::thread_name::thread_name;
use crate::write_log::{BarrierEnd, WaitGroup};

pub(super) struct Shared<K, T> {
    pub(super) name: Arc<str>,
    pub(super) metric_label: String,
    pub(super) source: Box<dyn ListWatch<Key = K, Object = T>>,
    pub(super) cache: RwLock<Cache<K, T>>,
    pub(super) state: Mutex<InformerState<K, T>>,
    /// Of lists and watches.
    pub(super) activity: Arc<Activity>,
    /// Of the reads that settle writes in doubt.
    pub(super) read_activity: Arc<Activity>,
    /// Wakes the runner when a subscriber makes room.
    pub(super) room: Notify,
    pub(super) read_due: Notify,
    /// Holds the runner when a stepper drives it; a thread owns its own.
    pub(super) runner: Mutex<Option<Runner<K, T>>>,
    users: Mutex<usize>,
    this: Weak<Self>,
}

pub(super) struct InformerState<K, T> {
    pub(super) idle_timeout: Duration,
    pub(super) refused_since: Option<Instant>,
    /// The cache's version, for the timer thread, which must not wait for the cache's readers.
    pub(super) version: u64,
    pub(super) list_wanted: bool,
    pub(super) is_watching: bool,
    pub(super) lists_begun: u64,
    pub(super) watches_opened: u64,
    pub(super) cancel_watch: Option<Trigger>,
    pub(super) barriers: Barriers<K>,
    pub(super) reads: ReadBackoff,
    pub(super) subscribers: Subscribers<K, T>,
    pub(super) running: Option<Running>,
}

/// What an informer has only while somebody uses it.
pub(super) struct Running {
    pub(super) cx: Context,
    stop: Trigger,
    review_alarm: Alarm,
    watch_thread: Option<JoinHandle<()>>,
    read_thread: Option<JoinHandle<()>>,
}

impl<K, T> Shared<K, T>
where
    K: Clone + Ord + Debug + Send + Sync + 'static,
    T: Send + Sync + 'static,
{
    pub(super) fn new(source: Box<dyn ListWatch<Key = K, Object = T>>) -> Arc<Self> {
        Arc::new_cyclic(|this| Self {
            name: source.name().into(),
            metric_label: source.metric_label(),
            source,
            cache: RwLock::new(Cache::new()),
            state: Mutex::new(InformerState {
                idle_timeout: Duration::from_secs(300),
                refused_since: None,
                version: 0,
                list_wanted: false,
                is_watching: false,
                lists_begun: 0,
                watches_opened: 0,
                cancel_watch: None,
                barriers: Barriers::new(),
                reads: ReadBackoff::default(),
                subscribers: Subscribers::new(),
                running: None,
            }),
            activity: Arc::default(),
            read_activity: Arc::default(),
            room: Notify::default(),
            read_due: Notify::default(),
            runner: Mutex::new(None),
            users: Mutex::new(0),
            this: this.clone(),
        })
    }

    /// Counts a user. The first starts the informer, on the clock of `cx` but not under its stop.
    pub(super) fn add_user(self: &Arc<Self>, cx: &Context) -> io::Result<()> {
        let mut users = self.users.lock();
        if *users == 0 {
            let (stop, mut cx) = cx.detached().child();
            cx.random = cx.random.fork();
            let this = self.this.clone();
            let review_alarm = cx.clock.alarm(move |_| {
                this.upgrade()?.review_barriers();
                None
            });
            let runner = Runner::new(cx.clone());
            let watch_thread = if cx.clock.is_driven() {
                *self.runner.lock() = Some(runner);
                None
            } else {
                Some(self.spawn("watch", move |shared| runner.run(shared))?)
            };
            let running = Running { cx, stop, review_alarm, watch_thread, read_thread: None };
            self.state.lock().running = Some(running);
        } else if cx.is_metered()
            && let Some(running) = &mut self.state.lock().running
        {
            // Set-up code may have started it, with a context that reports to nobody.
            running.cx.meters = cx.meters.clone();
        }
        *users += 1;
        Ok(())
    }

    pub(super) fn remove_user(&self) {
        let mut users = self.users.lock();
        *users -= 1;
        let Some(running) = self.state.lock().running.take_if(|_| *users == 0) else {
            return;
        };
        running.stop.stop();
        for thread in running.watch_thread.into_iter().chain(running.read_thread) {
            let _ = thread.join();
        }
        // A runner that is in the middle of a step sees its stop, and changes nothing more.
        if let Some(runner) = self.runner.try_lock().and_then(|mut runner| runner.take()) {
            runner.end(self);
        }
        self.reset();
    }

    /// A cache that nothing keeps up would go stale unnoticed, so it is emptied and unsynced.
    fn reset(&self) {
        self.cache.write().clear();
        let mut state = self.state.lock();
        let barriers = mem::replace(&mut state.barriers, Barriers::new());
        state.version = 0;
        state.refused_since = None;
        state.is_watching = false;
        state.reads = ReadBackoff::default();
        let cancel_watch = state.cancel_watch.take();
        drop(state);
        drop(cancel_watch);
        barriers.end_all();
    }

    /// Tells `group` once the cache shows the writes of a reconcile that began at `began`.
    pub(super) fn raise_barrier(
        &self,
        mut expected: Expectations<K>,
        began: Instant,
        group: WaitGroup,
    ) {
        let cache = self.cache.read();
        let mut guard = self.state.lock();
        let state = &mut *guard;
        let Some(running) = &mut state.running else {
            return group.done(BarrierEnd::Reached);
        };
        if !expected.in_doubt.is_empty()
            && running.watch_thread.is_some()
            && running.read_thread.is_none()
        {
            let cx = running.cx.clone();
            let started = self.spawn("read", move |shared| shared.read_back_until_stopped(&cx));
            expected.needs_list |= started.is_err();
            running.read_thread = started.ok();
        }
        state.barriers.raise(expected, group, (began, running.cx.now()), &cache);
        drop((guard, cache));
        self.review_barriers();
    }

    /// Tells `group` once a list that begins after this call is in the cache. It is not paced.
    pub(super) fn refresh(&self, group: WaitGroup, unless_it_fails: bool) {
        let cache = self.cache.read();
        let mut state = self.state.lock();
        let Some(now) = state.running.as_ref().map(|running| running.cx.now()) else {
            return group.done(BarrierEnd::Reached);
        };
        let id =
            state.barriers.raise(Expectations::of(Wrote::unknown()), group, (now, now), &cache);
        if unless_it_fails {
            state.barriers.end_if_list_fails(id);
        }
        drop((state, cache));
        self.list_again();
    }

    /// Starts the read or the list that the barriers need now, and sets the alarm for the next.
    pub(super) fn review_barriers(&self) {
        let mut guard = self.state.lock();
        if guard.is_read_due() {
            self.read_due.notify();
        }
        let state = &mut *guard;
        let Some(running) = &state.running else {
            return;
        };
        let now = running.cx.now();
        let (lists_now, next_review) = state.barriers.review(state.version, now);
        let next_read = state.reads.resume_at.filter(|at| *at > now);
        if let Some(next) = next_review.into_iter().chain(next_read).min() {
            running.review_alarm.fire_by(next);
        }
        drop(guard);
        if lists_now {
            self.list_again();
        }
    }

    pub(super) fn list_again(&self) {
        self.state.lock().list_wanted = true;
        self.cancel_watch();
    }

    pub(super) fn cancel_watch(&self) {
        let mut state = self.state.lock();
        let clock = state.running.as_ref().map(|running| running.cx.clock.clone());
        let cancel = state.cancel_watch.take();
        drop(state);
        if let Some((clock, cancel)) = clock.zip(cancel) {
            clock.stop(&cancel);
        }
    }

    /// What is wrong with its calls now.
    pub(super) fn last_error(&self) -> Option<String> {
        let is_reading = self.state.lock().has_writes_in_doubt();
        self.activity
            .last_error()
            .or_else(|| self.read_activity.last_error().filter(|_| is_reading))
    }

    fn spawn(
        &self,
        role: &str,
        work: impl FnOnce(&Self) + Send + 'static,
    ) -> io::Result<JoinHandle<()>> {
        let this = self.this.clone();
        thread::Builder::new().name(thread_name(&self.name, role)).spawn(move || {
            if let Some(shared) = this.upgrade() {
                work(&shared);
            }
        })
    }
}
