//! Makes the calls that the reflector asks for, one a step, and applies what they return.

use std::fmt::Debug;
use std::mem;
use std::sync::Arc;

use parking_lot::Mutex;

use super::cache::{Cache, Change, Decoded, Listing, Stored};
use super::list_watch::{BoxWatch, Event, FailureKind, Item, WatchError};
use super::metrics::{LISTS, WATCH_RESTARTS};
use super::reflector::{EventOrder, Phase, Reflector};
use super::request::Request;
use super::shared::Shared;
use crate::clock::Alarm;
use crate::context::Context;
use crate::failure::{Panic, repeat_level, report, safe_log};
use crate::observe::{LASTING_FAILURES, NoticeKind};
use crate::rate::{Rate, TokenBucket};
use crate::stop::StopHook;

pub(super) struct Runner<K, T> {
    cx: Context,
    reflector: Reflector,
    listing: Listing<K, T>,
    watch: Option<OpenWatch<K, T>>,
    /// Limits the warnings about objects that do not decode.
    log_budget: TokenBucket,
    /// Only there so that whoever moves a manual clock stops at the end of a backoff.
    backoff_end: Alarm,
}

struct OpenWatch<K, T> {
    /// A quiet watch is not busy, but one that has been cancelled and does not return is.
    _busy_once_cancelled: StopHook,
    /// That hook may run after the watch has returned, and must then do nothing.
    is_open: Arc<Mutex<bool>>,
    events: BoxWatch<K, T>,
    request: Request,
}

enum Edit<K, T> {
    Put(K, Decoded<T>),
    Delete(K, u64),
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
            watch: None,
            log_budget: TokenBucket::new(Rate::per_second(1.0).burst(16)),
            backoff_end: cx.clock.alarm(|_| None),
            cx,
        }
    }

    pub(super) fn run(mut self, shared: &Shared<K, T>) {
        let _wake_on_stop = shared.room.notify_on(self.cx.stop());
        while !self.cx.stop().is_stopped() {
            if let Some(until) = self.reflector.waiting_until(self.cx.now()) {
                let _ = self.cx.clock.sleep_until(until, self.cx.stop());
            } else if shared.state.lock().subscribers.have_room() {
                self.step(shared);
            } else {
                shared.room.wait();
                shared.room.handle(|| ());
            }
        }
        self.end(shared);
    }

    pub(super) fn end(mut self, shared: &Shared<K, T>) {
        let _ = self.close_watch(shared);
    }

    /// Whether a step would do something without blocking.
    pub(super) fn is_due(&mut self, shared: &Shared<K, T>) -> bool {
        let is_ready = match &mut self.watch {
            Some(watch) => watch.request.is_cancelled() || watch.events.is_ready(),
            None => self.reflector.waiting_until(self.cx.now()).is_none(),
        };
        is_ready && !self.cx.stop().is_stopped() && shared.state.lock().subscribers.have_room()
    }

    pub(super) fn step(&mut self, shared: &Shared<K, T>) {
        let mut verb = "watch";
        let result = Panic::catch(|| {
            if shared.state.lock().list_wanted {
                self.close_watch(shared)?;
                self.reflector.list_again(self.cx.now());
            }
            match self.reflector.phase() {
                Phase::List(token) => {
                    verb = "list";
                    self.read_page(token.clone(), shared)
                }
                Phase::Open => self.open_watch(shared),
                Phase::Read(_) => self.read_event(shared),
            }
        });
        if let Err(error) = result.unwrap_or_else(|panic| Err(after_panic(panic))) {
            self.fail(verb, &error, shared);
        }
        if let Some(until) = self.reflector.waiting_until(self.cx.now()) {
            self.backoff_end.fire_by(until);
        }
    }

    fn new_request(&mut self, shared: &Shared<K, T>) -> Request {
        let state = shared.state.lock();
        if let Some(running) = &state.running {
            self.cx.meters = running.cx.meters.clone();
        }
        let idle_timeout = state.idle_timeout;
        drop(state);
        Request::new(&self.cx, idle_timeout)
    }

    fn read_page(
        &mut self,
        token: Option<String>,
        shared: &Shared<K, T>,
    ) -> Result<(), WatchError> {
        let _busy = shared.activity.busy(self.cx.now());
        let request = self.new_request(shared);
        if token.is_none() {
            self.cx.record(&LISTS, &[&shared.metric_label], 1.0);
            let mut state = shared.state.lock();
            state.list_wanted = false;
            state.lists_begun += 1;
            state.barriers.list_began();
        }
        let page = shared.source.list(token.as_deref(), &request.cx)?;
        drop(request);
        let is_current = self.reflector.check_version(page.version, self.cx.now());
        is_current.inspect_err(|_| shared.state.lock().barriers.list_lagged())?;
        let is_restoring = self.reflector.is_restoring();
        for item in page.items {
            let (key, decoded) = self.decode(item, shared);
            let cache = shared.cache.read();
            self.listing.see(key, decoded, (!is_restoring).then_some(&*cache));
        }
        if let Some(token) = page.next {
            return self.reflector.next_page(token, self.listing.len());
        }
        let listing = mem::replace(&mut self.listing, Listing::new());
        let replace = |cache: &mut Cache<K, T>, changes: &mut Vec<Change<K, T>>| {
            cache.replace(listing, page.version, changes);
        };
        self.commit(shared, page.version, true, replace)?;
        self.reflector.listed(page.version);
        if is_restoring {
            shared.activity.announce(&NoticeKind::CacheReset);
        }
        shared.activity.clear_error();
        let mut state = shared.state.lock();
        state.refused_since = None;
        state.subscribers.notify_all();
        drop(state);
        shared.review_barriers();
        Ok(())
    }

    fn open_watch(&mut self, shared: &Shared<K, T>) -> Result<(), WatchError> {
        let request = self.new_request(shared);
        let mut state = shared.state.lock();
        if state.list_wanted {
            return Ok(());
        }
        state.cancel_watch = Some(request.cancel.clone());
        drop(state);

        let busy = shared.activity.busy(self.cx.now());
        let opened = shared.source.watch(self.reflector.version(), &request.cx);
        drop(busy);
        let events = match opened {
            Err(_) if shared.state.lock().list_wanted => return Ok(()),
            opened => opened?,
        };
        let (activity, clock) = (Arc::clone(&shared.activity), self.cx.clock.clone());
        let is_open = Arc::new(Mutex::new(true));
        let is_still_open = Arc::clone(&is_open);
        let _busy_once_cancelled = request.cx.stop().on_stop_inline(move || {
            let is_open = is_still_open.lock();
            if *is_open {
                activity.begin(clock.now());
            }
        });
        self.reflector.opened(self.cx.now());
        self.watch = Some(OpenWatch { _busy_once_cancelled, is_open, events, request });
        shared.activity.clear_error();
        let mut state = shared.state.lock();
        state.is_watching = true;
        state.watches_opened += 1;
        state.barriers.watch_opened();
        let is_restart = state.watches_opened > 1;
        drop(state);
        self.cx.record(&WATCH_RESTARTS, &[&shared.metric_label], is_restart.into());
        Ok(())
    }

    /// Fails if the watch panics when it is dropped.
    fn close_watch(&mut self, shared: &Shared<K, T>) -> Result<(), WatchError> {
        shared.state.lock().is_watching = false;
        let Some(watch) = self.watch.take() else {
            return Ok(());
        };
        *watch.is_open.lock() = false;
        let _busy = shared.activity.busy(self.cx.now());
        Panic::catch(|| drop(watch)).map_err(after_panic)
    }

    fn read_event(&mut self, shared: &Shared<K, T>) -> Result<(), WatchError> {
        let event = match &mut self.watch {
            Some(OpenWatch { events, request, .. }) if !request.is_cancelled() => {
                let event = events.next(&request.cx);
                request.heard();
                // An error that our own cancelling caused is no fault of the server's.
                if event.is_err() && request.is_cancelled() { None } else { event? }
            }
            _ => None,
        };
        if let Some(event) = event {
            return self.apply(event, shared);
        }
        self.close_watch(shared)?;
        if shared.state.lock().list_wanted {
            self.reflector.list_again(self.cx.now());
        }
        let was_empty = self.reflector.closed(self.cx.now());
        let failures = self.reflector.failures();
        if was_empty && failures >= LASTING_FAILURES && !self.cx.stop().is_stopped() {
            let problem = format!("cannot watch {}: each watch ends at once", shared.name);
            shared.activity.fail(&problem, failures);
            safe_log!(repeat_level(failures), source = &*shared.name; "{problem}");
        }
        Ok(())
    }

    fn apply(&mut self, event: Event<K, T>, shared: &Shared<K, T>) -> Result<(), WatchError> {
        let mut edits: Vec<Edit<K, T>> = Vec::new();
        self.collect_edits(event, shared, &mut edits)?;
        self.commit(shared, self.reflector.version(), false, |cache, changes| {
            for edit in edits {
                match edit {
                    Edit::Put(key, decoded) => cache.put(key, decoded, changes),
                    Edit::Delete(key, version) => cache.delete(&key, version, changes),
                }
            }
        })
    }

    fn collect_edits(
        &mut self,
        event: Event<K, T>,
        shared: &Shared<K, T>,
        edits: &mut Vec<Edit<K, T>>,
    ) -> Result<(), WatchError> {
        match event {
            Event::Put(item) => {
                if self.is_new(&item.key, item.version, false, shared)? {
                    let (key, decoded) = self.decode(item, shared);
                    edits.push(Edit::Put(key, decoded));
                }
            }
            Event::Delete(key, version) => {
                if self.is_new(&key, version, true, shared)? {
                    edits.push(Edit::Delete(key, version));
                }
            }
            Event::Progress(version) => self.reflector.progress_read(version, self.cx.now())?,
            Event::Together(events) => {
                for event in events {
                    self.collect_edits(event, shared, edits)?;
                }
            }
        }
        Ok(())
    }

    /// Fails for an event that is out of order and that the cache does not reflect. To apply it could
    /// undo a later change, and to drop it would lose this one, so only a list is safe.
    fn is_new(
        &mut self,
        key: &K,
        version: u64,
        is_deletion: bool,
        shared: &Shared<K, T>,
    ) -> Result<bool, WatchError> {
        let order = self.reflector.event_read(version);
        let is_reflected = || {
            let cached = shared.cache.read().objects.get(key).map(|stored| stored.version);
            cached.map_or(is_deletion, |cached| cached >= version)
        };
        if order == EventOrder::Late && !is_reflected() {
            let latest = self.reflector.version();
            let problem = format!("the event for {key:?} at version {version} came after {latest}");
            return Err(WatchError::out_of_step(problem));
        }
        Ok(order == EventOrder::New)
    }

    /// Returns what to store for an item, and logs one that did not decode.
    fn decode(&mut self, item: Item<K, T>, shared: &Shared<K, T>) -> (K, Decoded<T>) {
        let Item { key, version, uid, object } = item;
        let decoded = object.map(|object| Stored { object: Arc::new(object), version, uid });
        let decoded = decoded.map_err(|error| {
            let problem = format!("cannot read {} {key:?}: {}", shared.name, report(&*error));
            let is_known = shared
                .cache
                .read()
                .unreadable
                .get(&key)
                .is_some_and(|known| *known.object == problem);
            let is_news = !is_known && self.log_budget.try_take(self.cx.now());
            let level = if is_news { log::Level::Warn } else { log::Level::Debug };
            safe_log!(level, source = &*shared.name; "{problem}");
            Stored { object: problem.into(), version, uid }
        });
        (key, decoded)
    }

    /// Changes the cache, and tells subscribers and barriers before any reader can see the change.
    fn commit(
        &self,
        shared: &Shared<K, T>,
        version: u64,
        is_list: bool,
        change: impl FnOnce(&mut Cache<K, T>, &mut Vec<Change<K, T>>),
    ) -> Result<(), WatchError> {
        if self.cx.stop().is_stopped() {
            return Ok(());
        }
        let mut cache = shared.cache.write();
        let before = cache.synced.then_some(cache.version);
        let mut changes: Vec<Change<K, T>> = Vec::new();
        // If a key's own code panics, the changes that were made are still published.
        let changed = Panic::catch(|| change(&mut cache, &mut changes));
        let changes = Arc::new(changes);
        let mut state = shared.state.lock();
        state.subscribers.publish(&changes);
        changed.map_err(after_panic)?;
        cache.version = version;
        if is_list {
            state.barriers.list_finished(before, &changes, &cache, self.cx.now());
        } else {
            state.barriers.changed(&changes, &cache);
        }
        state.version = version;
        Ok(())
    }

    fn fail(&mut self, verb: &str, error: &WatchError, shared: &Shared<K, T>) {
        let closed = self.close_watch(shared);
        self.listing = Listing::new();
        if self.cx.stop().is_stopped() {
            return;
        }
        let now = self.cx.now();
        let error = closed.as_ref().err().unwrap_or(error);
        self.reflector.failed(error.kind, now);
        let failures = self.reflector.failures();
        let cause =
            Panic::catch(|| report(error).to_string()).unwrap_or_else(|panic| panic.to_string());
        let problem = format!("cannot {verb} {}: {cause}", shared.name);
        shared.activity.fail(&problem, failures);

        let mut state = shared.state.lock();
        let is_refused = error.kind == FailureKind::Refused;
        state.refused_since = is_refused.then(|| state.refused_since.unwrap_or(now));
        state.barriers.failed();
        state.subscribers.notify_all();
        drop(state);

        let _busy = shared.activity.busy(now);
        let is_routine = error.kind == FailureKind::Expired && failures == 1;
        let level = if is_routine { log::Level::Debug } else { repeat_level(failures) };
        safe_log!(level, source = &*shared.name; "{problem}");
    }
}

/// After a panic nothing is known of the stream, so only a list is safe.
fn after_panic(panic: Panic) -> WatchError {
    WatchError::out_of_step(panic)
}
