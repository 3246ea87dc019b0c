//! Keys that are asked for on a timer.

use std::fmt::Debug;
use std::hash::{BuildHasher, Hash, RandomState};
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use hashbrown::HashTable;
use parking_lot::Mutex;

use super::{PollCall, Producer, ProducerStatus, Sink, Source, SourceKind};
use crate::backoff::Backoff;
use crate::clock::Alarm;
use crate::context::Context;
use crate::failure::{BoxError, Panic, report};
use crate::key::Key;
use crate::notify::Notify;
use crate::queue::{EnqueueReason, ReasonKind};
use crate::write_log::{BarrierEnd, WaitGroup};

const SHORTEST_PERIOD: Duration = Duration::from_millis(1);

/// Queues `key` at the start, and then once per `period`.
pub fn every<'a, K>(period: Duration, key: K) -> Source<'a, K>
where
    K: Clone + Eq + Hash + Debug + Send + Sync + 'static,
{
    poll(period, move |_| Ok::<_, BoxError>([key.clone()])).named("timer")
}

/// Calls `list` at the start and then `period` after each call, and queues every key that it
/// returns, and every key that it returned last time and no longer does.
///
/// New and vanished keys go ahead of the others. A call that fails or panics removes nothing, and
/// is retried with backoff. The controller is ready once a call has succeeded. A period is at
/// least a millisecond.
///
/// Each call ends every key's backoff early, and gives a key that gave up one more try. To leave
/// unchanged keys alone, use [`poll_versions`].
///
/// If nothing in `list` tells the compiler its error type, name one:
///
/// ```
/// use std::{sync::Mutex, time::Duration};
/// use steadyloop::{BoxError, source};
///
/// let hosts = Mutex::new(vec!["a.example", "b.example"]);
/// let source = source::poll(Duration::from_secs(10), |_| {
///     Ok::<_, BoxError>(hosts.lock().unwrap().clone())
/// });
/// ```
pub fn poll<'a, K, I, E>(
    period: Duration,
    mut list: impl FnMut(&Context) -> Result<I, E> + Send + 'a,
) -> Source<'a, K>
where
    K: Clone + Eq + Hash + Debug + Send + Sync + 'static,
    I: IntoIterator<Item = K>,
    E: Into<BoxError>,
{
    let unversioned = |keys: I| keys.into_iter().map(|key| (key, ()));
    Poll::source(period, move |_, cx| list(cx).map(unversioned), true)
}

/// Like [`poll`], for a `list` that gives each key with a version: a revision, a time of change or a
/// digest. After the first call it queues only the keys that are new, have vanished, or have another
/// version, so the others keep their backoffs and cost no reconcile.
///
/// ```
/// use std::{fs, io, time::Duration};
/// use steadyloop::source;
///
/// let source = source::poll_versions(Duration::from_secs(10), |_| {
///     let with_time = |entry: fs::DirEntry| Ok((entry.file_name(), entry.metadata()?.modified()?));
///     fs::read_dir("inbox")?.map(|entry| with_time(entry?)).collect::<io::Result<Vec<_>>>()
/// });
/// ```
pub fn poll_versions<'a, K, V, I, E>(
    period: Duration,
    mut list: impl FnMut(&Context) -> Result<I, E> + Send + 'a,
) -> Source<'a, K>
where
    K: Clone + Eq + Hash + Debug + Send + Sync + 'static,
    V: PartialEq + Send + 'a,
    I: IntoIterator<Item = (K, V)>,
    E: Into<BoxError>,
{
    poll_with(period, move |_, cx| list(cx))
}

/// Like [`poll_versions`], for writing a new kind of source. Through its [`PollCall`], `list` can
/// be called sooner than `period`, report a partial failure, and queue keys that are not in its
/// list.
///
/// ```
/// use std::time::Duration;
/// use steadyloop::{BoxError, source};
///
/// # fn exports() -> Vec<(String, bool)> { Vec::new() }
/// let source = source::poll_with(Duration::from_secs(60), |call, _| {
///     let exports = exports();
///     if exports.iter().any(|(_, is_finished)| !is_finished) {
///         call.again_within(Duration::from_secs(1));
///     }
///     Ok::<_, BoxError>(exports)
/// });
/// ```
pub fn poll_with<'a, K, V, I, E>(
    period: Duration,
    list: impl FnMut(&mut PollCall<'_, K>, &Context) -> Result<I, E> + Send + 'a,
) -> Source<'a, K>
where
    K: Clone + Eq + Hash + Debug + Send + Sync + 'static,
    V: PartialEq + Send + 'a,
    I: IntoIterator<Item = (K, V)>,
    E: Into<BoxError>,
{
    Poll::source(period, list, false)
}

type List<'a, K, V> =
    Box<dyn FnMut(&mut PollCall<'_, K>, &Context) -> Result<Vec<(K, V)>, BoxError> + Send + 'a>;

struct Poll<'a, K, V> {
    period: Duration,
    queues_unchanged: bool,
    hasher: RandomState,
    due: Notify,
    requested: Mutex<ListRequest>,
    status: Arc<ProducerStatus>,
    state: Mutex<PollState<'a, K, V>>,
}

/// Who has asked for the next call, if it is not simply due.
#[derive(Default)]
struct ListRequest {
    why: Option<ReasonKind>,
    is_takeover: bool,
    groups: Vec<WaitGroup>,
}

struct PollState<'a, K, V> {
    list: List<'a, K, V>,
    known: Option<Listing<K, V>>,
    /// Kept through failed calls.
    serving: ListRequest,
    failures: u32,
    next_call: Option<Alarm>,
}

/// What one call returned, in its order. Each key is hashed once, so a panic costs only that key.
struct Listing<K, V> {
    entries: Vec<(u64, K, V)>,
    positions: HashTable<usize>,
}

impl ListRequest {
    fn merge(&mut self, other: Self) {
        // A handover queues nothing, so any other reason takes its place.
        self.why = self.why.filter(|why| *why != ReasonKind::Handover).or(other.why).or(self.why);
        self.is_takeover |= other.is_takeover;
        self.groups.extend(other.groups);
    }
}

impl<K: Eq, V> Listing<K, V> {
    fn new(entries: Vec<(u64, K, V)>) -> Self {
        let mut positions = HashTable::with_capacity(entries.len());
        for (position, (hash, ..)) in entries.iter().enumerate() {
            positions.insert_unique(*hash, position, |&position| entries[position].0);
        }
        Self { entries, positions }
    }

    /// A list may name a key more than once.
    fn versions_of(&self, hash: u64, key: &K) -> impl Iterator<Item = &V> {
        let candidates = self.positions.iter_hash(hash).map(|&position| &self.entries[position]);
        candidates.filter(move |entry| entry.0 == hash && entry.1 == *key).map(|entry| &entry.2)
    }
}

impl<'a, K: Key, V: PartialEq + Send + 'a> Poll<'a, K, V> {
    fn source<I: IntoIterator<Item = (K, V)>, E: Into<BoxError>>(
        period: Duration,
        mut list: impl FnMut(&mut PollCall<'_, K>, &Context) -> Result<I, E> + Send + 'a,
        queues_unchanged: bool,
    ) -> Source<'a, K> {
        let list: List<'a, K, V> =
            Box::new(move |call, cx| Ok(list(call, cx).map_err(Into::into)?.into_iter().collect()));
        let state = PollState {
            list,
            known: None,
            serving: ListRequest::default(),
            failures: 0,
            next_call: None,
        };
        let poll = Self {
            period: period.max(SHORTEST_PERIOD),
            queues_unchanged,
            hasher: RandomState::new(),
            due: Notify::default(),
            requested: Mutex::default(),
            status: Arc::default(),
            state: Mutex::new(state),
        };
        poll.status.progress.lock().awaits_first_list = true;
        poll.due.notify();
        Source::one("poll", SourceKind::Producer(Arc::new(poll)))
    }

    /// Returns how long to wait before the next call.
    fn call(&self, state: &mut PollState<'_, K, V>, sink: &dyn Sink<K>, cx: &Context) -> Duration {
        let _busy = self.status.activity.busy(cx.now());
        state.serving.merge(mem::take(&mut self.requested.lock()));
        let mut call = PollCall {
            sink,
            due: &self.due,
            clock: cx.clock(),
            is_takeover: state.serving.is_takeover,
            is_standby: sink.standby_reason().is_some(),
            pause: self.period,
            problem: None,
        };
        let polled = Panic::catch(|| {
            let listed =
                (state.list)(&mut call, cx).map_err(|error| report(&*error).to_string())?;
            self.queue(state, listed, sink);
            Ok(())
        });
        let polled: Result<(), String> = polled.unwrap_or_else(|panic| {
            sink.panicked(&panic);
            Err(panic.to_string())
        });
        if polled.is_ok() {
            let mut progress = self.status.progress.lock();
            progress.keys = state.known.as_ref().map(|known| known.entries.len());
            if mem::take(&mut progress.awaits_first_list) {
                sink.synced();
            }
        }
        let pause = call.pause.max(SHORTEST_PERIOD);
        let Some(problem) = polled.err().or(call.problem) else {
            state.failures = 0;
            self.status.activity.clear_error();
            return pause;
        };
        state.failures = state.failures.saturating_add(1);
        if !cx.stop().is_stopped() {
            self.status.activity.fail(&problem, state.failures);
            sink.log_failure(&problem, state.failures);
        }
        Backoff::default().delay(state.failures, cx.random()).min(pause)
    }

    fn queue(&self, state: &mut PollState<'_, K, V>, listed: Vec<(K, V)>, sink: &dyn Sink<K>) {
        let with_hash = |(key, version): (K, V)| {
            let hash = Panic::catch(|| self.hasher.hash_one(&key)).inspect_err(|panic| {
                sink.panicked(panic);
                sink.log_failure(&format!("a key {panic}"), 1);
            });
            Some((hash.ok()?, key, version))
        };
        let new = Listing::new(listed.into_iter().filter_map(with_hash).collect());
        let requested = state.serving.why;
        let for_unchanged = requested.or(self.queues_unchanged.then_some(ReasonKind::Listed));
        let old = state.known.as_ref();
        let present = new.entries.iter().filter_map(|(hash, key, version)| {
            let Some(old) = old else {
                return Some((key, ReasonKind::Listed));
            };
            let is_unchanged = old.versions_of(*hash, key).any(|known| known == version);
            Some((key, if is_unchanged { for_unchanged? } else { ReasonKind::Changed }))
        });
        let vanished = (old.iter().flat_map(|old| &old.entries))
            .filter(|(hash, key, _)| new.versions_of(*hash, key).next().is_none())
            .map(|(_, key, _)| (key, ReasonKind::Vanished));
        let keys = present.chain(vanished);
        let lost_none =
            sink.add_all(&mut keys.map(|(key, why)| (key.clone(), EnqueueReason::new(why))));
        state.known = Some(new);
        state.serving.is_takeover = false;
        // Which key a panic lost is not known, so the next call queues them all.
        state.serving.why = (!lost_none).then_some(ReasonKind::Resync);
        state.serving.groups.drain(..).for_each(|group| group.done(BarrierEnd::Reached));
    }
}

impl<'a, K: Key, V: PartialEq + Send + 'a> Producer<K> for Poll<'a, K, V> {
    fn run(&self, sink: &dyn Sink<K>, cx: &Context) {
        let _wake_on_stop = self.due.notify_on(cx.stop());
        self.due.wait();
        while !cx.stop().is_stopped() {
            self.step(sink, cx);
            // The step may have cleared the stop's notification.
            if !cx.stop().is_stopped() {
                self.due.wait();
            }
        }
    }

    fn is_due(&self, _: &dyn Sink<K>) -> bool {
        self.due.is_notified() && !self.state.is_locked()
    }

    fn step(&self, sink: &dyn Sink<K>, cx: &Context) {
        let mut state = self.state.lock();
        let pause = self.due.handle(|| self.call(&mut state, sink, cx));
        let next_call = cx.clock().deadline(pause);
        let mut progress = self.status.progress.lock();
        progress.next_listing = self.queues_unchanged.then_some(next_call);
        progress.awaits_list = self.requested.lock().why.is_some();
        drop(progress);
        state.next_call.insert(self.due.alarm(cx.clock())).fire_by(next_call);
    }

    fn can_list(&self) -> bool {
        true
    }

    fn list_again(&self, why: ReasonKind, group: Option<WaitGroup>) {
        let mut progress = self.status.progress.lock();
        progress.awaits_list = true;
        self.requested.lock().merge(ListRequest {
            why: Some(why),
            is_takeover: why == ReasonKind::Leadership,
            groups: Vec::from_iter(group),
        });
        self.due.notify();
    }

    fn status(&self) -> Arc<ProducerStatus> {
        Arc::clone(&self.status)
    }
}

/// Whoever waits for a list from a source that has been removed need wait no longer.
impl<K, V> Drop for Poll<'_, K, V> {
    fn drop(&mut self) {
        let serving = self.state.get_mut().serving.groups.drain(..);
        let groups = serving.chain(self.requested.get_mut().groups.drain(..));
        groups.for_each(|group| group.done(BarrierEnd::Reached));
    }
}
