//! Makes the calls that the reflector asks for, one a step, and applies what they return.

use std::fmt::Debug;
use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::cache::{Cache, Change, Listing, Stored};
use super::list_watch::{BoxWatch, Event, FailureKind, Item, WatchError};
use super::reflector::{Phase, Reflector};
use super::shared::Shared;
use crate::clock::{Alarm, after};
use crate::context::Context;
use crate::failure::{Panic, repeat_level, report};
use crate::stop::Trigger;

pub(super) struct Runner<K, T> {
    cx: Context,
    reflector: Reflector,
    listing: Listing<K, T>,
    /// The barriers' mark from the start of the list in progress.
    listing_mark: u64,
    watch: Option<(BoxWatch<K, T>, Request)>,
    /// Only there so that whoever moves a manual clock stops at the end of a backoff.
    backoff_end: Alarm,
}

enum Edit<K, T> {
    Put(K, Stored<T>),
    Delete(K, u64),
}

/// A call to the source, which is hung up on when it stays silent for too long.
struct Request {
    cx: Context,
    hang_up: Trigger,
    last_heard: Arc<Mutex<Instant>>,
    _watchdog: Alarm,
}

impl Request {
    fn new(cx: &Context, idle_timeout: Duration) -> Self {
        let (hang_up, cx) = cx.child();
        let last_heard = Arc::new(Mutex::new(cx.now()));
        let (heard, trigger) = (Arc::clone(&last_heard), hang_up.clone());
        let watchdog = cx.clock.alarm(move |now| {
            let deadline = after(*heard.lock(), idle_timeout);
            if deadline <= now {
                trigger.stop();
            }
            (deadline > now).then_some(deadline)
        });
        watchdog.fire_by(cx.clock.deadline(idle_timeout));
        Self { cx, hang_up, last_heard, _watchdog: watchdog }
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        self.hang_up.stop();
    }
}

impl<K, T> Runner<K, T>
where
    K: Clone + Ord + Debug + Send + Sync + 'static,
    T: Send + Sync + 'static,
{
    pub(super) fn new(cx: Context) -> Self {
        Self {
            reflector: Reflector::new(cx.random.clone()),
            listing: Listing::new(),
            listing_mark: 0,
            watch: None,
            backoff_end: cx.clock.alarm(|_| None),
            cx,
        }
    }

    pub(super) fn run(mut self, shared: &Shared<K, T>) {
        let _wake_on_stop = shared.room.notify_on(self.cx.stop());
        while !self.cx.stop().is_stopped() {
            if let Some(until) = self.reflector.waiting_until(self.cx.now()) {
                let _ = self.cx.clock.sleep_until(until, self.cx.stop());
            } else if shared.state.lock().has_room() {
                self.step(shared);
            } else {
                shared.room.wait();
                shared.room.handle(|| ());
            }
        }
    }

    /// Whether a step would do something without blocking.
    pub(super) fn is_due(&mut self, shared: &Shared<K, T>) -> bool {
        let is_ready = match &mut self.watch {
            Some((watch, request)) => request.cx.stop().is_stopped() || watch.is_ready(),
            None => self.reflector.waiting_until(self.cx.now()).is_none(),
        };
        is_ready && !self.cx.stop().is_stopped() && shared.state.lock().has_room()
    }

    pub(super) fn step(&mut self, shared: &Shared<K, T>) {
        if shared.state.lock().list_wanted {
            self.close_watch(shared);
            self.reflector.list_again(self.cx.now());
        }
        let verb = if matches!(self.reflector.phase(), Phase::List(_)) { "list" } else { "watch" };
        let result = Panic::catch(|| match self.reflector.phase() {
            Phase::List(token) => self.read_page(token.clone(), shared),
            Phase::Open => self.open_watch(shared),
            Phase::Read(_) => self.read_event(shared),
        });
        // After a panic nothing is known of the stream, so only a list is safe.
        if let Err(error) = result.unwrap_or_else(|panic| Err(WatchError::expired(panic))) {
            self.fail(verb, &error, shared);
        }
        if let Some(until) = self.reflector.waiting_until(self.cx.now()) {
            self.backoff_end.fire_by(until);
        }
    }

    fn read_page(
        &mut self,
        token: Option<String>,
        shared: &Shared<K, T>,
    ) -> Result<(), WatchError> {
        let mut state = shared.state.lock();
        if token.is_none() {
            (state.list_wanted, self.listing_mark) = (false, state.barriers.mark());
        }
        let idle_timeout = state.idle_timeout;
        drop(state);

        let page =
            shared.source.list(token.as_deref(), &Request::new(&self.cx, idle_timeout).cx)?;
        if page.version < self.reflector.version() {
            let (got, have) = (page.version, self.reflector.version());
            let lag = format!("the answer is from version {got}, and the cache is at {have}");
            return Err(WatchError::failed(lag));
        }
        if page.next.is_some() && page.next == token {
            return Err(WatchError::failed("a page pointed to itself as the next one"));
        }
        for item in page.items {
            let (key, stored) = Self::accept(item, shared);
            self.listing.see(key, stored, &shared.cache.read());
        }
        self.reflector.page_read(page.version, page.next);
        if *self.reflector.phase() == Phase::Open {
            let listing = mem::replace(&mut self.listing, Listing::new());
            shared.state.lock().unreadable.retain(|key, _| listing.contains(key));
            self.commit(shared, Some(self.listing_mark), |cache| {
                cache.replace(listing, page.version)
            });
            let mut state = shared.state.lock();
            (state.last_error, state.refused_since) = (None, None);
            state.announce_status();
        }
        Ok(())
    }

    fn open_watch(&mut self, shared: &Shared<K, T>) -> Result<(), WatchError> {
        let idle_timeout = shared.state.lock().idle_timeout;
        let request = Request::new(&self.cx, idle_timeout);
        let mut state = shared.state.lock();
        if state.list_wanted {
            return Ok(());
        }
        state.hang_up = Some(request.hang_up.clone());
        drop(state);

        match shared.source.watch(self.reflector.version(), &request.cx) {
            Err(_) if shared.state.lock().list_wanted => {}
            Err(error) => return Err(error),
            Ok(watch) => {
                self.reflector.opened(self.cx.now());
                self.watch = Some((watch, request));
                let mut state = shared.state.lock();
                (state.last_error, state.is_watching) = (None, true);
            }
        }
        Ok(())
    }

    fn close_watch(&mut self, shared: &Shared<K, T>) {
        shared.state.lock().is_watching = false;
        self.watch = None;
    }

    fn read_event(&mut self, shared: &Shared<K, T>) -> Result<(), WatchError> {
        let event = match &mut self.watch {
            Some((watch, request)) if !request.cx.stop().is_stopped() => {
                let event = watch.next(&request.cx);
                *request.last_heard.lock() = self.cx.now();
                // An error that our own hanging up caused is no fault of the server's.
                if event.is_err() && request.cx.stop().is_stopped() { None } else { event? }
            }
            _ => None,
        };
        match event {
            Some(event) => self.apply(event, shared),
            None => {
                self.close_watch(shared);
                if shared.state.lock().list_wanted {
                    self.reflector.list_again(self.cx.now());
                }
                self.reflector.closed(self.cx.now());
            }
        }
        Ok(())
    }

    fn apply(&mut self, event: Event<K, T>, shared: &Shared<K, T>) {
        let mut edits: Vec<Edit<K, T>> = Vec::new();
        self.collect_edits(event, shared, &mut edits);
        self.commit(shared, None, |cache| {
            let mut changes: Vec<Change<K, T>> = Vec::new();
            for edit in edits {
                match edit {
                    Edit::Put(key, stored) => cache.put(key, stored, &mut changes),
                    Edit::Delete(key, version) => cache.delete(&key, version, &mut changes),
                }
            }
            changes
        });
    }

    fn collect_edits(
        &mut self,
        event: Event<K, T>,
        shared: &Shared<K, T>,
        edits: &mut Vec<Edit<K, T>>,
    ) {
        match event {
            Event::Put(item) if self.reflector.event_read(item.version) => {
                let (key, stored) = Self::accept(item, shared);
                edits.extend(stored.map(|stored| Edit::Put(key, stored)));
            }
            Event::Delete(key, version) if self.reflector.event_read(version) => {
                shared.state.lock().unreadable.remove(&key);
                edits.push(Edit::Delete(key, version));
            }
            Event::Put(_) | Event::Delete(..) => {}
            Event::Progress(version) => _ = self.reflector.event_read(version),
            Event::Together(all) => {
                all.into_iter().for_each(|it| self.collect_edits(it, shared, edits))
            }
        }
    }

    /// Reports an item that cannot be read, and returns what to store for one that can.
    fn accept(item: Item<K, T>, shared: &Shared<K, T>) -> (K, Option<Stored<T>>) {
        let Item { key, version, uid, object } = item;
        match object {
            Ok(object) => {
                shared.state.lock().unreadable.remove(&key);
                (key, Some(Stored { object: Arc::new(object), version, uid }))
            }
            Err(error) => {
                let problem = format!("cannot read {} {key:?}: {}", shared.name, report(&*error));
                let is_news = shared.state.lock().note_unreadable(&key, &problem);
                let level = if is_news { log::Level::Warn } else { log::Level::Debug };
                log::log!(level, source = &*shared.name; "{problem}");
                (key, None)
            }
        }
    }

    /// Changes the cache, and tells subscribers and barriers before any reader can see the change.
    fn commit(
        &self,
        shared: &Shared<K, T>,
        listed: Option<u64>,
        change: impl FnOnce(&mut Cache<K, T>) -> Vec<Change<K, T>>,
    ) {
        if self.cx.stop().is_stopped() {
            return;
        }
        let mut cache = shared.cache.write();
        let is_relist = cache.synced && listed.is_some();
        let changes = change(&mut cache);
        let mut guard = shared.state.lock();
        let state = &mut *guard;
        (state.version, state.listed) = (self.reflector.version(), listed.unwrap_or(state.listed));
        if is_relist {
            state.barriers.note_relist(state.version);
        }
        state.publish(&changes);
        let passed = state.barriers.passed(&cache, state.version, state.listed);
        drop((guard, cache));
        drop(passed);
    }

    fn fail(&mut self, verb: &str, error: &WatchError, shared: &Shared<K, T>) {
        self.close_watch(shared);
        self.listing = Listing::new();
        if self.cx.stop().is_stopped() {
            return;
        }
        let now = self.cx.now();
        self.reflector.failed(error.kind, now);
        let problem = format!("cannot {verb} {}: {}", shared.name, report(error));
        let failures = self.reflector.failures();
        let is_routine = error.kind == FailureKind::Expired && failures == 1;
        let level = if is_routine { log::Level::Debug } else { repeat_level(failures) };
        log::log!(level, source = &*shared.name; "{problem}");

        let mut state = shared.state.lock();
        state.last_error = Some(problem);
        let is_refused = error.kind == FailureKind::Refused;
        state.refused_since = is_refused.then(|| state.refused_since.unwrap_or(now));
        state.announce_status();
    }
}
