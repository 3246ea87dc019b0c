//! The threaded driver of the queue's state: one lock, and as few wake-ups as will do.

use std::hash::{BuildHasher, Hash, RandomState};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};
use std::{io, mem, thread};

use super::inbox::Inbox;
use super::lists::List;
use super::reason::{EnqueueReason, Priority};
use super::state::{Checkout, Counts, QueueState, Release, Timer};
use super::sync::{Condvar, Mutex, MutexGuard};
use crate::backoff::Backoff;
use crate::clock::{Alarm, Clock};
use crate::context::Context;
use crate::failure::contain;
use crate::random::Random;
use crate::rate::{Rate, TokenBucket};

/// How many keys are added, or timers fired, before the lock is let go for the workers' sake.
const BATCH: usize = 256;
/// While the timer thread cannot be started, sleeping workers try again this often.
const TIMER_THREAD_RETRY: Duration = Duration::from_millis(100);
/// How long the timer thread waits for the lock, and then how long it serves other alarms. Keys'
/// own code runs under the lock, and may be slow.
const TIMER_LOCK_WAIT: Duration = Duration::from_millis(1);

/// Who takes keys from a queue.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Consumer {
    /// It asks how long keys wait, and its retries wait behind fresh keys.
    Controller,
    /// It does neither, so only delays need the clock.
    Standalone,
}

pub(crate) struct SharedQueue<K> {
    inner: Mutex<Inner<K>>,
    /// Each key with its hash, its reason and the time of its add.
    inbox: Inbox<(K, u32, EnqueueReason, u64)>,
    work_arrived: Condvar,
    ended: Condvar,
    hasher: RandomState,
    clock: Clock,
    origin: Instant,
    consumer: Consumer,
    backoff: Backoff,
    retry_budget: Mutex<TokenBucket>,
    random: Random,
    this: Weak<Self>,
}

struct Inner<K> {
    state: QueueState<K>,
    phase: Phase,
    /// How many fresh keys `add_all` has brought since the queue stopped taking any.
    refused: usize,
    /// Set until the caches are synced, and on a standby.
    gated: bool,
    /// Set by `ManagerHandle::pause`.
    paused: bool,
    sleepers: usize,
    /// A sleeper has been woken and has not looked yet. It will wake the next if there is more, so
    /// a burst of adds costs one wake-up, and still no key waits while a worker is free.
    waking: bool,
    alarm: Option<Alarm>,
    alarm_at: Option<u64>,
    /// Keys that a timer removed, left for a worker to drop.
    expired: Vec<K>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Open,
    Draining,
    Ended,
}

impl<K: Clone + Eq + Hash + Send + 'static> SharedQueue<K> {
    pub(crate) fn new(cx: &Context, backoff: Backoff, rate: Rate, consumer: Consumer) -> Arc<Self> {
        let retry_priority = match consumer {
            Consumer::Controller => Priority::Retry,
            Consumer::Standalone => Priority::Fresh,
        };
        Arc::new_cyclic(|this| Self {
            inner: Mutex::new(Inner {
                state: QueueState::new(retry_priority),
                phase: Phase::Open,
                refused: 0,
                gated: false,
                paused: false,
                sleepers: 0,
                waking: false,
                alarm: None,
                alarm_at: None,
                expired: Vec::new(),
            }),
            inbox: Inbox::new(),
            work_arrived: Condvar::new(),
            ended: Condvar::new(),
            hasher: RandomState::new(),
            clock: cx.clock.clone(),
            origin: cx.now(),
            consumer,
            backoff,
            retry_budget: Mutex::new(TokenBucket::new(rate)),
            random: cx.random.fork(),
            this: this.clone(),
        })
    }

    pub(crate) fn started(&self, checkout: &Checkout<K>) -> Instant {
        self.instant(checkout.started)
    }

    pub(crate) fn add(&self, key: K, reason: EnqueueReason) {
        let (hash, now) = (self.hash(&key), self.stamp());
        self.change_if_open(|state| state.add(key, hash, reason, now));
    }

    /// Like [`add`](Self::add), but seldom waits for the lock. It is for a service's request threads,
    /// and costs throughput when one thread adds all the time.
    pub(crate) fn add_promptly(&self, key: K, reason: EnqueueReason) {
        let (hash, now) = (self.hash(&key), self.stamp());
        if let Some(mut inner) = self.inner.try_lock() {
            self.empty_inbox(&mut inner);
            if inner.phase == Phase::Open {
                inner.state.add(key, hash, reason, now);
            }
            self.after_change(inner);
        } else if self.inbox.push((key, hash, reason, now)) {
            self.after_change(self.lock());
        }
    }

    /// If `keys` or a key's own code panics, every other key that was taken from `keys` is queued
    /// before the panic goes on, so the caller may call again with the rest.
    pub(crate) fn add_all(&self, keys: impl IntoIterator<Item = (K, EnqueueReason)>) {
        let mut keys = keys.into_iter();
        let mut batch: Vec<(u32, K, EnqueueReason)> = Vec::new();
        loop {
            let fill = || {
                for (key, reason) in keys.by_ref().take(BATCH) {
                    batch.push((self.hash(&key), key, reason));
                }
            };
            let filled = catch_unwind(AssertUnwindSafe(fill));
            let is_last = batch.len() < BATCH;
            let mut added: thread::Result<()> = Ok(());
            if !batch.is_empty() {
                let now = self.stamp();
                self.change_if_open(|state| added = state.add_all(&mut batch, now));
                let refused = batch.iter().filter(|(.., why)| why.priority == Priority::Fresh);
                if let refused @ 1.. = refused.count() {
                    self.lock().refused += refused;
                }
                batch.clear();
            }
            filled.and(added).unwrap_or_else(|panic| resume_unwind(panic));
            if is_last {
                return;
            }
        }
    }

    /// Queues the key at the front. Returns false if the queue takes no more keys.
    pub(crate) fn add_first(&self, key: K) -> bool {
        let (hash, now, mut is_added) = (self.hash(&key), self.stamp(), false);
        self.change_if_open(|state| {
            state.add_first(key, hash, now);
            is_added = true;
        });
        is_added
    }

    pub(crate) fn add_after(&self, key: K, timer: Timer) {
        let (hash, now) = (self.hash(&key), self.now());
        self.change_if_open(|state| state.add_after(key, hash, timer, now));
    }

    /// Blocks for a key. `None` means that the queue has ended.
    pub(crate) fn take(&self) -> Option<Checkout<K>> {
        let now = self.stamp();
        self.take_locked(self.lock(), now)
    }

    pub(crate) fn try_take(&self) -> Option<Checkout<K>> {
        let now = self.stamp();
        let mut inner = self.lock();
        if inner.has_work() { inner.state.take(now) } else { None }
    }

    pub(crate) fn release(&self, checkout: &Checkout<K>, release: Release) {
        let now = if release.timer.is_some() { self.now() } else { self.stamp() };
        let mut inner = self.lock();
        let _forgotten: Option<K> = inner.release(checkout, release, now);
        let _expired: Vec<K> = mem::take(&mut inner.expired);
        self.after_change(inner);
    }

    /// Releases one key and takes the next under one lock, waking nobody for that next key.
    pub(crate) fn release_and_take(
        &self,
        checkout: Checkout<K>,
        release: Release,
        now: Instant,
    ) -> Option<Checkout<K>> {
        let now = self.nanos(now);
        let mut inner = self.lock();
        let forgotten: Option<K> = inner.release(&checkout, release, now);
        let expired: Vec<K> = mem::take(&mut inner.expired);
        let next = self.take_locked(inner, now);
        // A panic here would lose the next key.
        for key in expired.into_iter().chain(forgotten).chain([checkout.key]) {
            contain("a key's `Drop`", || drop(key));
        }
        next
    }

    pub(crate) fn park(&self, checkout: &Checkout<K>, now: Instant) {
        self.lock().state.park(checkout, self.nanos(now));
    }

    /// The larger of the key's own backoff and its wait for the bucket that all retries share.
    pub(crate) fn retry_delay(&self, failures: u32) -> Duration {
        let own = self.backoff.delay(failures, &self.random);
        own.max(self.retry_budget.lock().reserve(self.clock.now()))
    }

    /// A gated queue takes keys in and hands none out.
    pub(crate) fn set_gated(&self, gated: bool) {
        let mut inner = self.lock();
        inner.gated = gated;
        self.after_change(inner);
    }

    pub(crate) fn is_paused(&self) -> bool {
        self.lock().paused
    }

    /// Has the same effect as the gate, and is independent of it.
    pub(crate) fn set_paused(&self, paused: bool) {
        let mut inner = self.lock();
        inner.paused = paused;
        self.after_change(inner);
    }

    /// Refuses new keys, and ends once those that are due have run.
    pub(crate) fn start_drain(&self) {
        let mut inner = self.lock();
        if inner.phase == Phase::Open {
            inner.phase = Phase::Draining;
        }
        self.after_change(inner);
    }

    pub(crate) fn end(&self) {
        self.end_locked(self.lock());
    }

    pub(crate) fn wait_for_end(&self) {
        let mut inner = self.lock();
        while inner.phase != Phase::Ended {
            self.ended.wait(&mut inner);
        }
    }

    pub(crate) fn is_draining(&self) -> bool {
        self.lock().phase == Phase::Draining
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.lock().phase == Phase::Ended
    }

    pub(crate) fn has_work(&self) -> bool {
        self.lock().has_work()
    }

    pub(crate) fn is_idle(&self) -> bool {
        let inner = self.lock();
        inner.state.is_idle() && inner.state.next_timer().is_none_or(|at| at > self.now())
    }

    /// How many keys wait for a worker, or would if they were not parked or had come in time.
    pub(crate) fn due(&self) -> usize {
        let inner = self.lock();
        inner.state.due() + inner.refused
    }

    pub(crate) fn counts(&self) -> Counts {
        self.lock().state.counts()
    }

    pub(crate) fn processing(&self) -> Vec<(K, Instant)> {
        self.with_instants(self.lock().state.keys_in(List::Processing))
    }

    pub(crate) fn parked(&self, limit: usize) -> Vec<(K, Instant)> {
        self.with_instants(self.lock().state.keys_in(List::Parked).take(limit))
    }

    pub(crate) fn timer_of(&self, key: &K) -> Option<Instant> {
        let hash = self.hash(key);
        self.lock().state.timer_of(key, hash).map(|at| self.instant(at))
    }

    pub(crate) fn scheduled(&self, limit: usize) -> Vec<(K, Instant, EnqueueReason)> {
        let with_instant = |(key, at, reason)| (key, self.instant(at), reason);
        self.lock().state.scheduled(limit).map(with_instant).collect()
    }

    /// Since when the key has waited for a worker, and when its timer will queue it.
    pub(crate) fn schedule_of(&self, key: &K) -> [Option<Instant>; 2] {
        let hash = self.hash(key);
        self.lock().state.schedule_of(key, hash).map(|at| Some(self.instant(at?)))
    }

    pub(crate) fn longest_waiting_since(&self) -> Option<Instant> {
        self.lock().state.longest_waiting_since().map(|since| self.instant(since))
    }

    /// Looks at every key, a batch at a time, so one that moves meanwhile may be missed.
    pub(crate) fn find(&self, is_wanted: impl Fn(&K) -> bool) -> Option<K> {
        (0..)
            .step_by(BATCH)
            .map_while(|start| {
                Some(self.lock().state.keys_from(start, BATCH)?.find(|key| is_wanted(key)).cloned())
            })
            .find_map(|found| found)
    }

    fn lock(&self) -> MutexGuard<'_, Inner<K>> {
        let mut inner = self.inner.lock();
        self.empty_inbox(&mut inner);
        inner
    }

    fn empty_inbox(&self, inner: &mut Inner<K>) {
        if self.inbox.is_empty() {
            return;
        }
        for (key, hash, reason, now) in self.inbox.take() {
            if inner.phase == Phase::Open {
                contain("a key's `Eq`", || inner.state.add(key, hash, reason, now));
            }
        }
    }

    /// Tells the inbox whether a worker is sure to look at it.
    fn sleepers_changed(&self, inner: &mut Inner<K>) {
        self.inbox.set_needs_wake_up(inner.sleepers > 0 && !inner.waking);
        self.empty_inbox(inner);
    }

    fn now(&self) -> u64 {
        self.nanos(self.clock.now())
    }

    /// The time, where it serves only to say how long keys wait.
    fn stamp(&self) -> u64 {
        if self.consumer == Consumer::Controller { self.now() } else { 0 }
    }

    fn nanos(&self, moment: Instant) -> u64 {
        moment.saturating_duration_since(self.origin).as_nanos() as u64
    }

    fn instant(&self, nanos: u64) -> Instant {
        self.origin + Duration::from_nanos(nanos)
    }

    fn with_instants(&self, keys: impl Iterator<Item = (K, u64)>) -> Vec<(K, Instant)> {
        keys.map(|(key, since)| (key, self.instant(since))).collect()
    }

    pub(crate) fn hash(&self, key: &K) -> u32 {
        self.hasher.hash_one(key) as u32
    }

    fn change_if_open(&self, change: impl FnOnce(&mut QueueState<K>)) {
        let mut inner = self.lock();
        if inner.phase == Phase::Open {
            change(&mut inner.state);
            self.after_change(inner);
        }
    }

    fn take_locked(
        &self,
        mut inner: MutexGuard<'_, Inner<K>>,
        mut now: u64,
    ) -> Option<Checkout<K>> {
        while !inner.has_work() {
            if inner.phase == Phase::Ended || inner.is_drained() {
                self.end_locked(inner);
                return None;
            }
            let has_timers = self.set_alarm(&mut inner).is_ok();
            inner.sleepers += 1;
            self.sleepers_changed(&mut inner);
            if !inner.has_work() {
                if has_timers {
                    self.work_arrived.wait(&mut inner);
                } else {
                    self.work_arrived.wait_for(&mut inner, TIMER_THREAD_RETRY);
                }
                inner.waking = false;
            }
            inner.sleepers -= 1;
            self.sleepers_changed(&mut inner);
            now = self.stamp();
        }
        let checkout = inner.state.take(now);
        self.after_change(inner);
        checkout
    }

    /// Ends a finished drain, sets the alarm, wakes a worker, and unlocks.
    fn after_change(&self, mut inner: MutexGuard<'_, Inner<K>>) {
        if inner.is_drained() {
            return self.end_locked(inner);
        }
        let needs_worker = self.set_alarm(&mut inner).is_err() || inner.has_work();
        if inner.sleepers > 0 && !inner.waking && needs_worker {
            inner.waking = true;
            self.inbox.set_needs_wake_up(false);
            drop(inner);
            self.work_arrived.notify_one();
        }
    }

    fn end_locked(&self, mut inner: MutexGuard<'_, Inner<K>>) {
        inner.phase = Phase::Ended;
        inner.alarm = None;
        drop(inner);
        self.work_arrived.notify_all();
        self.ended.notify_all();
    }

    fn set_alarm(&self, inner: &mut Inner<K>) -> io::Result<()> {
        if let Some(due) = inner.state.next_timer()
            && inner.phase == Phase::Open
            && inner.alarm_at.is_none_or(|at| due < at)
        {
            inner.alarm.get_or_insert_with(|| self.new_alarm()).try_fire_by(self.instant(due))?;
            inner.alarm_at = Some(due);
        }
        Ok(())
    }

    fn new_alarm(&self) -> Alarm {
        let this = self.this.clone();
        self.clock.alarm(move |now| {
            let queue = this.upgrade()?;
            // Whoever moves a manual clock expects its timers to have fired afterwards.
            let inner = if queue.clock.is_manual() {
                Some(queue.inner.lock())
            } else {
                queue.inner.try_lock_for(TIMER_LOCK_WAIT)
            };
            let Some(mut inner) = inner else {
                return Some(queue.clock.deadline(TIMER_LOCK_WAIT));
            };
            inner.alarm_at = None;
            if inner.phase == Phase::Open {
                let expired: Vec<K> = inner.state.fire_timers(queue.nanos(now), BATCH);
                inner.expired.extend(expired);
                queue.after_change(inner);
            }
            None
        })
    }
}

impl<K: Clone + Eq> Inner<K> {
    fn has_work(&self) -> bool {
        self.phase != Phase::Ended && !self.gated && !self.paused && self.state.waiting() > 0
    }

    fn is_drained(&self) -> bool {
        self.phase == Phase::Draining && (self.gated || self.paused || self.state.is_idle())
    }

    fn release(&mut self, checkout: &Checkout<K>, mut release: Release, now: u64) -> Option<K> {
        // A key that always asks to run again at once must not keep a drain from ending.
        release.timer = release.timer.filter(|_| self.phase == Phase::Open);
        self.state.release(checkout, release, now)
    }
}
