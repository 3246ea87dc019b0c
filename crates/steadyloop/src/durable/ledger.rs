//! What a durable source's threads share with its controller's workers.

use std::fmt::Display;
use std::str::FromStr;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;

use super::feed::Feed;
use super::store::{KeyState, Settled, Store, Summary};
use super::window::{Found, Window};
use crate::clock::Clock;
use crate::context::Context;
use crate::failure::{BoxError, Panic, report, safe_log};
use crate::key::{Key, KeyName, key_text};
use crate::notify::Notify;
use crate::observe::{Cause, ControllerStatus, FailingKey, SCHEDULED_SHOWN, ScheduledKey};
use crate::queue::{EnqueueReason, Release};
use crate::source::{Host, Ledger, Producer, Turn};
use crate::stop::StopHook;

/// PostgreSQL cannot index much more.
pub(super) const LONGEST_KEY: usize = 2000;
const CALL_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a worker rests after it could not read a key's state.
const LOOKUP_PAUSE: Duration = Duration::from_secs(1);
/// How long after the stop the last outcomes may be stored. With the release of the lock, a stop
/// must end within a second.
const FLUSH_DEADLINE: Duration = Duration::from_millis(300);
/// What they get if the reconciles have used that time up.
const SHORTEST_FLUSH: Duration = Duration::from_millis(50);

/// The bounds of a key that can be stored, under one name.
pub(super) trait StoredKey: Key + Display + FromStr<Err: Display> {}

impl<K: Key + Display + FromStr<Err: Display>> StoredKey for K {}

pub(super) struct StoredQueue<K> {
    pub(super) store: Box<dyn Store>,
    pub(super) name: Arc<str>,
    pub(super) window: Mutex<Window<K>>,
    /// Wakes the feed.
    pub(super) notify: Notify,
    /// Whether the feed has something left to read.
    pub(super) is_behind: AtomicBool,
    /// How many times this replica has stored something.
    pub(super) saves: AtomicU64,
    /// The latest summary, and how many of those saves it shows.
    pub(super) summary: Mutex<(Summary, u64)>,
    /// The keys with the earliest timers, read with the summary.
    pub(super) upcoming: Mutex<Vec<(String, KeyState)>>,
    started: OnceLock<(Clock, StopHook)>,
    stopped_at: Arc<OnceLock<Instant>>,
}

impl<K: StoredKey> StoredQueue<K> {
    pub(super) fn new(store: Box<dyn Store>, name: &str) -> Self {
        Self {
            store,
            name: name.into(),
            window: Mutex::new(Window::new()),
            notify: Notify::default(),
            is_behind: AtomicBool::new(true),
            summary: Mutex::default(),
            upcoming: Mutex::default(),
            saves: AtomicU64::new(0),
            started: OnceLock::new(),
            stopped_at: Arc::default(),
        }
    }

    /// Calls the store with a time limit, and turns its panic into an error.
    pub(super) fn call<T>(
        &self,
        cx: &Context,
        call: impl FnOnce(&dyn Store, &Context) -> Result<T, BoxError>,
    ) -> Result<T, BoxError> {
        Panic::catch(|| call(&*self.store, &cx.with_timeout(CALL_TIMEOUT)))?
    }

    /// Stores the outcomes that wait, and returns the earliest timer among them. Only one thread
    /// calls it at a time.
    pub(super) fn save(
        &self,
        with_held_back: bool,
        cx: &Context,
    ) -> Result<Option<SystemTime>, BoxError> {
        let (keys, settlements) = self.window.lock().take_unsaved(with_held_back);
        if settlements.is_empty() {
            return Ok(None);
        }
        let answer = self.call(cx, |store, cx| store.settle(&self.name, &settlements, cx));
        self.saves.fetch_add(1, Ordering::SeqCst);
        let mut results = answer.iter().flatten().copied();
        let mut timers: Vec<SystemTime> = Vec::new();
        let mut deposed = Vec::new();
        let mut window = self.window.lock();
        for (key, settlement) in keys.into_iter().zip(settlements) {
            timers.extend(settlement.state.iter().flatten().filter_map(|state| state.due));
            deposed.extend(window.settled(
                key,
                settlement,
                results.next().unwrap_or(Settled::Held),
            ));
        }
        drop(window);
        deposed.iter().for_each(|term| term.end());
        if let Some(term) = deposed.first() {
            let (lock, token) = (term.lock(), term.token());
            return Err(format!(
                "the store's lock {lock} has a later term than {token}; if the election has moved \
                 to another kind of lock, delete that record"
            )
            .into());
        }
        answer.map(|_| timers.into_iter().min())
    }

    /// Looks among the keys that reports name.
    fn reported(&self, is_wanted: impl Fn(&K) -> bool) -> Option<(K, KeyState)> {
        let rows = [self.summary.lock().0.failing.clone(), self.upcoming.lock().clone()];
        rows.into_iter()
            .flatten()
            .find_map(|(text, state)| Some((parse(&text).ok().filter(&is_wanted)?, state)))
    }

    /// Reads the state of a key that another source queued.
    fn look_up(&self, text: String, cx: &Context) -> Option<Found> {
        match self.call(cx, |store, cx| store.state(&self.name, &text, cx)) {
            Ok(state) => Some(Found { text, state, term: cx.term.clone() }),
            Err(error) => {
                // The feed reports an outage, since its own calls fail too.
                let queue = &*self.name;
                safe_log!(log::Level::Debug, queue; "cannot read {text:?}: {}", report(&*error));
                let _ = cx.sleep(LOOKUP_PAUSE);
                None
            }
        }
    }
}

impl<K: StoredKey> Ledger<K> for StoredQueue<K> {
    fn producer<'a>(self: Arc<Self>, host: Host<'a, K>, cx: &Context) -> Arc<dyn Producer<K> + 'a> {
        let (stopped_at, clock) = (Arc::clone(&self.stopped_at), cx.clock.clone());
        let hook = cx.stop().on_stop_inline(move || _ = stopped_at.set(clock.now()));
        let _ = self.started.set((cx.clock.clone(), hook));
        Arc::new(Feed::new(self, host, cx))
    }

    fn begin(&self, key: &K, reason: EnqueueReason, cx: &Context) -> Turn {
        let mut window = self.window.lock();
        let mut found: Option<Found> = None;
        if !window.knows(key, cx.term.as_ref()) {
            drop(window);
            let text = Panic::catch(|| key.to_string()).ok();
            let Some(text) = text.filter(|text| is_storable(text)) else {
                return Turn::InMemory;
            };
            found = self.look_up(text, cx);
            // Under a later term, the window may hold the key by now.
            window = self.window.lock();
            if found.is_none() || cx.is_deposed() {
                return Turn::Postpone;
            }
        }
        let failures = window.begin(key, found, reason, cx.wall());
        drop(window);
        failures.map(|failures| Turn::Run { failures }).unwrap_or_else(|| {
            self.notify.notify();
            Turn::Skip
        })
    }

    fn finish(&self, key: &K, release: Release, error: Option<&Arc<str>>, cx: &Context) {
        // A reconcile that a stop or a handover cut short has not used up an attempt.
        let counts = error.is_none() || !cx.stop().is_stopped();
        let failure = error.map(|error| (error, cx.attempt));
        self.window.lock().finish(key, counts.then_some(release), failure, cx.wall());
        self.notify.notify();
    }

    fn flush(&self, cx: &Context) {
        let now = cx.now();
        let since_stop = now.saturating_duration_since(*self.stopped_at.get().unwrap_or(&now));
        let limit = FLUSH_DEADLINE.saturating_sub(since_stop).max(SHORTEST_FLUSH);
        self.window.lock().forget_ended_terms(now);
        if let Err(error) = self.save(true, &cx.detached().with_timeout(limit)) {
            let (queue, error) = (&*self.name, report(&*error));
            safe_log!(log::Level::Warn, queue; "the last keys will run again, since their outcomes cannot be stored: {error}");
        }
    }

    fn close(&self) {
        *self.window.lock() = Window::new();
    }

    fn is_idle(&self) -> bool {
        self.window.lock().is_empty()
            && self.notify.is_idle()
            && self.window.lock().is_empty()
            && !self.is_behind.load(Ordering::SeqCst)
            && self.summary.lock().1 == self.saves.load(Ordering::SeqCst)
    }

    fn report(&self, status: &mut ControllerStatus) {
        let Some(now) = self.started.get().map(|(clock, _)| clock.wall()) else {
            return;
        };
        let Summary { changes, timers, failing, failing_count } = self.summary.lock().0.clone();
        let shown =
            |text: &str| parse::<K>(text).map_or_else(|_| key_text(&text), |key| key_text(&key));
        let describe = |(text, state): (String, KeyState)| FailingKey {
            key: shown(&text),
            error: state.error.unwrap_or_default(),
            failures: state.failures,
            failing_for: now.duration_since(state.failing_since.unwrap_or(now)).unwrap_or_default(),
            next_try: state.due.map(|due| due.duration_since(now).unwrap_or_default()),
            gave_up: state.due.is_none(),
        };
        status.depth = status.depth.max(changes.saturating_sub(status.in_hand.len()));
        status.delayed += timers;
        status.failing = failing.into_iter().map(describe).collect();
        status.failing_count = failing_count;

        let upcoming = self.upcoming.lock().clone();
        status.scheduled.extend(upcoming.iter().map(|(text, state)| ScheduledKey {
            key: shown(text),
            due_in: state.due.and_then(|due| due.duration_since(now).ok()).unwrap_or_default(),
            cause: if state.failures > 0 { Cause::Retry } else { Cause::Requeue },
        }));
        status.scheduled.sort_by_key(|scheduled| scheduled.due_in);
        status.scheduled.truncate(SCHEDULED_SHOWN);
    }

    fn parse(&self, name: &KeyName<'_>) -> Option<K> {
        let unquoted = name.text.strip_prefix('"').and_then(|text| text.strip_suffix('"'));
        let spellings = unquoted.into_iter().chain([name.text]);
        let is_stored_as = |key: &K| unquoted.is_none() && key.to_string() == name.text;
        spellings
            .filter_map(|text| parse(text).ok())
            .find(|key| name.names(key) || is_stored_as(key))
    }

    fn find(&self, name: &KeyName<'_>) -> Option<K> {
        self.reported(|key| name.names(key)).map(|(key, _)| key)
    }

    fn next_run(&self, key: &K) -> Option<Duration> {
        let due = self.reported(|other| other == key)?.1.due?;
        Some(due.duration_since(self.started.get()?.0.wall()).unwrap_or_default())
    }

    fn failures(&self, key: &K) -> Option<u32> {
        let listed = self.reported(|other| other == key).map(|(_, state)| state.failures);
        let would_be_listed = is_storable(&key.to_string());
        let summary = &self.summary.lock().0;
        listed.or((would_be_listed && summary.failing.len() >= summary.failing_count).then_some(0))
    }

    fn pass_on(&self, key: &K, cx: &Context) {
        let (queue, text) = (&*self.name, key.to_string());
        if let Err(error) = self.call(cx, |store, cx| store.enqueue(queue, &[&text], cx)) {
            safe_log!(log::Level::Warn, queue, key:?; "cannot pass a retry on to the key's replica: {}", report(&*error));
        }
    }
}

/// A store reads bytes that are not UTF-8 as U+FFFD, which would name another key.
fn is_storable(text: &str) -> bool {
    text.len() <= LONGEST_KEY && !text.contains(['\0', char::REPLACEMENT_CHARACTER])
}

/// The key that `text` names, or why it names none.
pub(super) fn parse<K: StoredKey>(text: &str) -> Result<K, String> {
    if !is_storable(text) {
        return Err(format!(
            "a key may have up to {LONGEST_KEY} bytes of UTF-8, and no NUL or U+FFFD"
        ));
    }
    let parsed = Panic::catch(|| text.parse::<K>().map_err(|error| error.to_string()));
    let parsed = parsed.unwrap_or_else(|panic| Err(panic.to_string()));
    parsed.map_err(|error| format!("the key does not parse: {}", error.escape_debug()))
}
