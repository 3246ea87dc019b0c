//! What an informer's clones, its runner and its subscribers share.
//!
//! Locks are taken in this order: `lifecycle`, `runner`, `cache`, `hub`.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::{Arc, Weak};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{io, mem};

use parking_lot::{Mutex, RwLock};

use super::cache::{Cache, Change};
use super::list_watch::ListWatch;
use super::runner::Runner;
use super::writes::{Barriers, Expected, STALL_TIMEOUT, WaitGroup};
use crate::clock::{Alarm, after};
use crate::context::Context;
use crate::notify::Notify;
use crate::stop::Trigger;

/// The informer reads nothing more while a subscriber has this many changes left to map.
const BACKLOG_LIMIT: usize = 4096;
/// How many unreadable objects are remembered for reports.
const UNREADABLE_LIMIT: usize = 16;

pub(super) struct Shared<K, T> {
    pub(super) name: Arc<str>,
    pub(super) source: Box<dyn ListWatch<Key = K, Object = T>>,
    pub(super) cache: RwLock<Cache<K, T>>,
    pub(super) state: Mutex<InformerState<K, T>>,
    /// Wakes the runner when a subscriber makes room.
    pub(super) room: Notify,
    /// Holds the runner when a stepper drives it; a thread owns its own.
    pub(super) runner: Mutex<Option<Runner<K, T>>>,
    lifecycle: Mutex<Lifecycle>,
    this: Weak<Self>,
}

#[derive(Default)]
struct Lifecycle {
    users: usize,
    running: Option<(Trigger, Option<JoinHandle<()>>)>,
}

pub(super) struct InformerState<K, T> {
    pub(super) idle_timeout: Duration,
    pub(super) last_error: Option<String>,
    pub(super) refused_since: Option<Instant>,
    pub(super) version: u64,
    pub(super) list_wanted: bool,
    pub(super) is_watching: bool,
    /// Ends the open watch.
    pub(super) hang_up: Option<Trigger>,
    pub(super) barriers: Barriers<K>,
    /// The barriers' mark from the start of the last finished list.
    pub(super) listed: u64,
    pub(super) unreadable: BTreeMap<K, String>,
    /// Present while the informer runs.
    review: Option<(Context, Alarm)>,
    subscribers: BTreeMap<u64, Subscriber<K, T>>,
    next_subscriber: u64,
}

struct Subscriber<K, T> {
    notify: Notify,
    /// `None` until it has asked for changes; till then it hears only of the informer's status.
    backlog: Option<Vec<Change<K, T>>>,
}

impl<K, T> Shared<K, T>
where
    K: Clone + Ord + Debug + Send + Sync + 'static,
    T: Send + Sync + 'static,
{
    pub(super) fn new(source: Box<dyn ListWatch<Key = K, Object = T>>) -> Arc<Self> {
        Arc::new_cyclic(|this| Self {
            name: source.name().into(),
            source,
            cache: RwLock::new(Cache::new()),
            state: Mutex::new(InformerState {
                idle_timeout: Duration::from_secs(300),
                last_error: None,
                refused_since: None,
                version: 0,
                list_wanted: false,
                is_watching: false,
                hang_up: None,
                barriers: Barriers::new(),
                listed: 0,
                unreadable: BTreeMap::new(),
                review: None,
                subscribers: BTreeMap::new(),
                next_subscriber: 0,
            }),
            room: Notify::default(),
            runner: Mutex::new(None),
            lifecycle: Mutex::default(),
            this: this.clone(),
        })
    }

    /// Counts a user. The first starts the informer, on the clock of `cx` but not under its stop.
    pub(super) fn add_user(self: &Arc<Self>, cx: &Context) -> io::Result<()> {
        let mut lifecycle = self.lifecycle.lock();
        if lifecycle.users == 0 {
            let (trigger, mut cx) = cx.detached().child();
            cx.random = cx.random.fork();
            let this = self.this.clone();
            let review = cx.clock.alarm(move |now| this.upgrade()?.review_barriers(now));
            self.state.lock().review = Some((cx.clone(), review));
            let is_driven = cx.clock.is_driven();
            let runner = Runner::new(cx);
            let thread = if is_driven {
                *self.runner.lock() = Some(runner);
                None
            } else {
                let shared = Arc::clone(self);
                let thread = thread::Builder::new()
                    .name(crate::thread_name::thread_name(&self.name, "watch"));
                Some(thread.spawn(move || runner.run(&shared)).inspect_err(|_| self.reset())?)
            };
            lifecycle.running = Some((trigger, thread));
        }
        lifecycle.users += 1;
        Ok(())
    }

    pub(super) fn remove_user(&self) {
        let mut lifecycle = self.lifecycle.lock();
        lifecycle.users -= 1;
        if lifecycle.users == 0
            && let Some((trigger, thread)) = lifecycle.running.take()
        {
            trigger.stop();
            if let Some(thread) = thread {
                let _ = thread.join();
            }
            // A runner that is in the middle of a step sees its stop, and changes nothing more.
            if let Some(mut runner) = self.runner.try_lock() {
                *runner = None;
            }
            self.reset();
        }
    }

    /// A cache that nothing keeps up would go stale unnoticed, so it is emptied and unsynced.
    fn reset(&self) {
        self.cache.write().clear();
        let mut state = self.state.lock();
        let barriers = mem::replace(&mut state.barriers, Barriers::new());
        (state.version, state.listed, state.refused_since) = (0, 0, None);
        state.is_watching = false;
        state.unreadable.clear();
        let ended = (state.review.take(), state.hang_up.take(), barriers);
        drop(state);
        drop(ended);
    }

    /// Keeps `latch` shut until the cache shows `expected`.
    pub(super) fn hold(&self, expected: Expected<K>, wait_group: WaitGroup) {
        let cache = self.cache.read();
        let mut guard = self.state.lock();
        let state = &mut *guard;
        let Some((cx, review)) = &state.review else {
            return;
        };
        let (now, needs_list) = (cx.now(), expected.needs_list());
        review.fire_by(after(now, STALL_TIMEOUT));
        state.barriers.raise(expected, wait_group, state.version, now);
        let passed = state.barriers.passed(&cache, state.version, state.listed);
        drop((guard, cache));
        drop(passed);
        if needs_list {
            self.list_again();
        }
    }

    fn review_barriers(&self, now: Instant) -> Option<Instant> {
        let mut state = self.state.lock();
        let version = state.version;
        let (is_stalled, next) = state.barriers.review(version, now);
        drop(state);
        if is_stalled {
            log::debug!("the watch of {} has not shown a write; listing again", self.name);
            self.list_again();
        }
        next
    }

    pub(super) fn list_again(&self) {
        self.state.lock().list_wanted = true;
        self.hang_up();
    }

    pub(super) fn hang_up(&self) {
        let hang_up = self.state.lock().hang_up.take();
        hang_up.iter().for_each(Trigger::stop);
    }

    pub(super) fn subscribe(&self, notify: Notify) -> u64 {
        let mut state = self.state.lock();
        let id = state.next_subscriber;
        state.next_subscriber += 1;
        state.subscribers.insert(id, Subscriber { notify, backlog: None });
        id
    }

    pub(super) fn unsubscribe(&self, id: u64) {
        self.state.lock().subscribers.remove(&id);
        self.room.notify();
    }

    /// The changes since the last call. The first call gives every object, and says so.
    pub(super) fn take_changes(&self, id: u64) -> (Vec<Change<K, T>>, bool) {
        let cache = self.cache.read();
        let mut state = self.state.lock();
        let backlog = state.subscribers.get_mut(&id).and_then(|it| it.backlog.replace(Vec::new()));
        drop(state);
        match backlog {
            None => (cache.as_additions().collect(), true),
            Some(changes) => {
                if changes.len() >= BACKLOG_LIMIT {
                    self.room.notify();
                }
                (changes, false)
            }
        }
    }
}

impl<K: Clone + Ord, T> InformerState<K, T> {
    pub(super) fn publish(&mut self, changes: &[Change<K, T>]) {
        for subscriber in self.subscribers.values_mut() {
            match &mut subscriber.backlog {
                Some(backlog) if !changes.is_empty() => {
                    backlog.extend_from_slice(changes);
                    subscriber.notify.notify();
                }
                _ => {}
            }
        }
    }

    pub(super) fn announce_status(&self) {
        self.subscribers.values().for_each(|subscriber| subscriber.notify.notify());
    }

    pub(super) fn has_room(&self) -> bool {
        let mut backlogs = self.subscribers.values().filter_map(|it| it.backlog.as_ref());
        backlogs.all(|backlog| backlog.len() < BACKLOG_LIMIT)
    }

    /// Returns whether this is news, and so worth a line in the log.
    pub(super) fn note_unreadable(&mut self, key: &K, problem: &str) -> bool {
        let has_room =
            self.unreadable.len() < UNREADABLE_LIMIT || self.unreadable.contains_key(key);
        has_room
            && self.unreadable.insert(key.clone(), problem.to_owned()).as_deref() != Some(problem)
    }
}
