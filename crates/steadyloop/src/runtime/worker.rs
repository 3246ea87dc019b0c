//! Reconciles one key, reports how that went, and gives the key back to the queue.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};
use std::{fmt, mem};

use super::failures::Failure;
use super::history::Entry;
use super::leader_gate::Admission;
use super::requeue::{KeyHistory, Verdict, decide};
use super::state::{Advice, ControllerState};
use super::stuck::StuckWatch;
use super::time_limit::within_time_limit;
use crate::action::{Action, Retry};
use crate::clock::after;
use crate::context::Context;
use crate::controller::Controller;
use crate::failure::{BoxError, Panic, report, safe_log};
use crate::key::{Key, key_text};
use crate::observe::{NoticeKind, Outcome, Reconciled};
use crate::queue::{Checkout, Priority, ReasonKind, Release};
use crate::source::{Ledger, Turn};
use crate::term::TermWork;
use crate::wait_error::WaitError;
use crate::write_log::{BarrierEnd, CacheWrites, WriteLog, Writes};

/// Error texts are cut to this many bytes, since many are kept.
const ERROR_LIMIT: usize = 4096;

pub(super) struct Worker<'a, C: Controller> {
    pub(super) controller: &'a C,
    pub(super) state: &'a ControllerState<C::Key>,
    pub(super) stuck_watch: &'a StuckWatch<C::Key>,
    pub(super) number: usize,
}

/// A key that its worker is done with.
pub(super) struct Finished {
    ending: Ending,
    writes: Vec<Box<dyn CacheWrites>>,
    pub(super) panic: Option<Panic>,
    pub(super) was_reconciled: bool,
}

struct Ending {
    verdict: Verdict,
    history: KeyHistory,
    /// What becomes of the key if its caches show all that it wrote.
    release: Release,
    at: Instant,
    /// Whether a durable source has taken `release` over.
    is_stored: bool,
}

/// A key that holds no worker, and does not run again until the caches show its writes.
pub(super) struct Parked<K> {
    checkout: Checkout<K>,
    ending: Ending,
}

/// Each worker's own context, which is reused from one reconcile to the next.
pub(super) fn worker_context(cx: &Context, log: &WriteLog) -> Context {
    Context { random: cx.random.fork(), writes: Some(log.clone()), ..cx.clone() }
}

/// The key's shard. If `shard_bytes` panics it is the same on every replica, so the key still has
/// exactly one owner.
pub(super) fn shard_of<C: Controller>(
    controller: &C,
    key: &C::Key,
    state: &ControllerState<C::Key>,
) -> usize {
    let Some(gate) = state.gate.as_ref().filter(|gate| gate.is_sharded()) else {
        return 0;
    };
    let bytes = state.guarding(|| controller.shard_bytes(key));
    if bytes.as_ref().is_some_and(Vec::is_empty) && gate.has_many_shards() {
        state.advise(Advice::NoShardBytes);
    }
    gate.shard_of(&bytes.unwrap_or_default())
}

impl Ending {
    /// The part of `release` that is the queue's to do.
    fn for_queue(&self, release: Release) -> Release {
        let is_extra_run =
            release.timer.is_some_and(|timer| timer.reason.kind == ReasonKind::HiddenWrite);
        if self.is_stored && !is_extra_run { Release::default() } else { release }
    }
}

impl<K: Key> Parked<K> {
    pub(super) fn release(self, barrier: BarrierEnd, state: &ControllerState<K>) {
        let Ending { verdict, history, release, at, .. } = self.ending;
        // The backoff was drawn, and logged, when the reconcile ended.
        let backoff = |_| release.next_run().unwrap_or_default();
        let mut release = decide(verdict, barrier, history, state.config.max_attempts, backoff);
        if let Some(timer) = &mut release.timer {
            timer.delay =
                timer.delay.saturating_sub(state.clock.now().saturating_duration_since(at));
        }
        state.queue.release(&self.checkout, self.ending.for_queue(release));
    }
}

impl<C: Controller> Worker<'_, C> {
    pub(super) fn process(&self, checkout: &Checkout<C::Key>, cx: &mut Context) -> Finished {
        let (state, key) = (self.state, &checkout.key);
        state.made_room();
        state.history.in_progress[self.number].key_hash.store(checkout.hash, Ordering::Relaxed);
        self.stuck_watch.reconcile_began(state.queue.started(checkout));
        let given_up_after = state.guarding_keys(|| {
            state.waiters.beginning(key);
            // Only a change gives a key that gave up a new set of attempts.
            let is_routine = checkout.failures == 0 && checkout.reason.priority != Priority::Fresh;
            is_routine.then(|| state.failures.given_up_after(key))?
        });
        let failures = given_up_after.flatten().unwrap_or(checkout.failures);
        let shard = shard_of(self.controller, key, state);
        let history = KeyHistory { failures, reason: checkout.reason, shard };
        cx.attempt = failures.saturating_add(1);
        let Some(gate) = &state.gate else {
            return self.take_turn(checkout, history, None, cx);
        };
        let mut reason = checkout.reason;
        // With no store to pass it on, a retry on request is kept for a takeover, as a sent key is.
        if reason.kind == ReasonKind::Manual && state.ledger.is_none() {
            reason.kind = ReasonKind::Sent;
        }
        let verdict = match state.guarding_keys(|| gate.admit(key, reason, shard, cx)) {
            Some(Admission::Granted(cx, in_flight)) => {
                let sequence = gate.sequence();
                let mut finished = self.take_turn(checkout, history, Some(in_flight), &cx);
                let Ending { verdict, release, at, .. } = finished.ending;
                // What a durable source has stored, any replica can go on with.
                let runs_again = finished.ending.for_queue(release).next_run().is_some();
                match verdict {
                    Verdict::Failed(_) | Verdict::Postponed if runs_again => {}
                    // The end of the term made it fail, so it has not really given up.
                    Verdict::Failed(_) if cx.stop().is_stopped() => {
                        finished.ending = self.ending(Verdict::Postponed, history, at);
                    }
                    _ => _ = state.guarding_keys(|| gate.reconciled(key, sequence, runs_again)),
                }
                return finished;
            }
            Some(Admission::NotYet) | None => Verdict::Postponed,
            Some(Admission::NotOurs) => {
                state.guarding_keys(|| {
                    state.waiters.answer(key, &Err(WaitError::OtherReplica));
                    // In a lock outage, no other replica would report them.
                    if gate.has_other_holder(shard) {
                        state.failures.forget(key);
                        state.history.timelines.forget(key, checkout.hash);
                    }
                    if let Some(ledger) = &state.ledger
                        && checkout.reason.kind == ReasonKind::Manual
                    {
                        ledger.pass_on(key, cx);
                    }
                });
                Verdict::NotOurs
            }
        };
        self.pass_over(verdict, history, cx)
    }

    /// Reconciles the key, unless a durable source says that it is not to run now.
    fn take_turn(
        &self,
        checkout: &Checkout<C::Key>,
        history: KeyHistory,
        in_flight: Option<TermWork>,
        cx: &Context,
    ) -> Finished {
        let Some(ledger) = self.state.ledger.as_deref() else {
            return self.reconcile(checkout, history, in_flight, None, cx);
        };
        let turn = self.state.guarding_keys(|| ledger.begin(&checkout.key, checkout.reason, cx));
        match turn.unwrap_or(Turn::InMemory) {
            Turn::Run { failures } => {
                let cx = Context { attempt: failures.saturating_add(1), ..cx.clone() };
                let history = KeyHistory { failures, ..history };
                self.reconcile(checkout, history, in_flight, Some(ledger), &cx)
            }
            Turn::InMemory => self.reconcile(checkout, history, in_flight, None, cx),
            Turn::Skip => self.pass_over(Verdict::NotDue, history, cx),
            Turn::Postpone => self.pass_over(Verdict::Postponed, history, cx),
        }
    }

    fn pass_over(&self, verdict: Verdict, history: KeyHistory, cx: &Context) -> Finished {
        Finished {
            ending: self.ending(verdict, history, cx.now()),
            writes: Vec::new(),
            panic: None,
            was_reconciled: false,
        }
    }

    /// Gives the key back, and blocks for the next.
    pub(super) fn release_and_take(
        &self,
        checkout: Checkout<C::Key>,
        finished: Finished,
    ) -> Option<Checkout<C::Key>> {
        if matches!(finished.ending.verdict, Verdict::Postponed) && self.state.queue.is_draining() {
            self.state.left_at_stop.fetch_add(1, Ordering::Relaxed);
        }
        if finished.writes.is_empty() {
            let Ending { release, at, .. } = finished.ending;
            let release = finished.ending.for_queue(release);
            return self.state.queue.release_and_take(checkout, release, at);
        }
        self.release(checkout, finished);
        self.state.queue.take()
    }

    /// Gives the key back, or parks it if it wrote.
    pub(super) fn release(&self, checkout: Checkout<C::Key>, finished: Finished) {
        let Finished { ending, writes, .. } = finished;
        let queue = &self.state.queue;
        if writes.is_empty() {
            return queue.release(&checkout, ending.for_queue(ending.release));
        }
        let began = queue.started(&checkout);
        queue.park(&checkout, ending.at);
        self.state.unparked.wait_for(Parked { checkout, ending }, |group| {
            for writes in writes {
                writes.raise_barrier(began, group.add());
            }
        });
    }

    fn reconcile(
        &self,
        checkout: &Checkout<C::Key>,
        history: KeyHistory,
        in_flight: Option<TermWork>,
        ledger: Option<&dyn Ledger<C::Key>>,
        cx: &Context,
    ) -> Finished {
        let (state, key) = (self.state, &checkout.key);
        let call = |cx: &Context| {
            self.controller.reconcile(key, cx).map_err(|error| {
                let retry = self.controller.retry(key, &error);
                (retry, describe(&error.into()))
            })
        };
        let result = Panic::catch(|| within_time_limit(state, key, cx, call));
        // An observer or a logger that blocks must not keep the lock from being given up.
        drop(in_flight);
        let at = cx.now();
        let panic = result.as_ref().err().cloned();
        let (verdict, outcome) = match result {
            Ok(Ok(Action::Done)) => (Verdict::Succeeded(Action::Done), Outcome::Done),
            Ok(Ok(action @ Action::RequeueAfter(delay))) => {
                (Verdict::Succeeded(action), Outcome::Requeued(delay))
            }
            Ok(Err((retry, error))) => (Verdict::Failed(retry), Outcome::Failed(error)),
            Err(panic) => {
                let message = shortened(panic.message());
                state.reporter.tell(NoticeKind::Panic(panic), &state.name, vec![key_text(key)]);
                (Verdict::Failed(Retry::Backoff), Outcome::Panicked(message))
            }
        };
        if outcome == Outcome::Requeued(Duration::ZERO) {
            state.advise(Advice::RequeueAtOnce);
        }
        let ending = Ending { is_stored: ledger.is_some(), ..self.ending(verdict, history, at) };
        if let Some(ledger) = ledger {
            state.guarding_keys(|| ledger.finish(key, ending.release, outcome.error(), cx));
        }
        let mut writes = cx.writes.as_ref().map(WriteLog::take).unwrap_or_default();
        state.guarding(|| self.record(checkout, &outcome, &ending, &mut writes));
        state.guarding(|| self.report(key, &outcome, &ending, cx));
        Finished { ending, writes: writes.by_cache, panic, was_reconciled: true }
    }

    fn ending(&self, verdict: Verdict, history: KeyHistory, at: Instant) -> Ending {
        let backoff = |failures| self.state.queue.retry_delay(failures);
        let release =
            decide(verdict, BarrierEnd::Reached, history, self.state.config.max_attempts, backoff);
        Ending { verdict, history, release, at, is_stored: false }
    }

    /// Tells the history, the hot-loop detector and the observers.
    fn record(
        &self,
        checkout: &Checkout<C::Key>,
        outcome: &Outcome,
        ending: &Ending,
        writes: &mut Writes,
    ) {
        let Checkout { ref key, reason, waited, depth, .. } = *checkout;
        let state = self.state;
        let started = state.queue.started(checkout);
        let versions_written = mem::take(&mut writes.versions);
        let hot_loop = state.hot_loops.record(key, reason.version, versions_written, ending.at);
        if hot_loop.just_turned_hot {
            state.announce(NoticeKind::HotLoop, vec![key_text(key)]);
        }
        let took = ending.at.saturating_duration_since(started);
        let entry = Entry {
            id: 0,
            key_hash: checkout.hash,
            shard: ending.history.shard,
            was_alarming: hot_loop.just_turned_hot || took >= state.config.stuck_after,
            next_run: ending.release.next_run(),
            reason,
            woken_by_own_write: hot_loop.woken_by_own_write,
            attempt: ending.history.failures.saturating_add(1),
            started,
            waited,
            took,
            outcome: outcome.clone(),
            note: writes.note.take(),
        };
        state.history.record(self.number, key, entry);
        let controller = &*state.name;
        state.reporter.reconciled(&Reconciled {
            controller,
            key,
            waited,
            took,
            ended: ending.at,
            depth,
            outcome,
        });
    }

    /// Tells the table of failures, those who wait for the key, and the log.
    fn report(&self, key: &C::Key, outcome: &Outcome, ending: &Ending, cx: &Context) {
        let ControllerState { name, failures, waiters, .. } = self.state;
        let controller = &**name;
        let Some(error) = outcome.error() else {
            failures.forget(key);
            waiters.answer(key, &Ok(()));
            return safe_log!(log::Level::Trace, controller, key:?; "reconciled: {outcome}");
        };
        let again = ending.release.next_run();
        let held_back = ending.release.timer.filter(|timer| timer.kind.defers_adds());
        let failure = Failure {
            error: Arc::clone(error),
            count: cx.attempt,
            since: ending.at,
            retry_at: again.map(|delay| after(ending.at, delay)),
            not_before: held_back.map(|timer| after(ending.at, timer.delay)),
            listed_by: None,
            shard: ending.history.shard,
            is_stored: ending.is_stored,
        };
        let unlogged = failures.record(key, ending.history.reason, failure);
        match again {
            Some(_) => waiters.retrying(key, error),
            None => waiters.answer(key, &Err(WaitError::Failed(Arc::clone(error)))),
        }

        let level = match outcome {
            _ if unlogged.is_none() => log::Level::Debug,
            Outcome::Panicked(_) => log::Level::Error,
            // A reconcile that the stop cut short has not really failed.
            _ if cx.stop().is_stopped() => log::Level::Debug,
            _ => log::Level::Warn,
        };
        let next = fmt::from_fn(|f| {
            match again {
                Some(delay) => write!(f, "retrying in {delay:.1?}")?,
                None => f.write_str("waiting for a change")?,
            }
            match unlogged {
                None | Some(0) => Ok(()),
                Some(count) => write!(f, "; {count} earlier failures were not logged"),
            }
        });
        safe_log!(level, controller, key:?, attempt = cx.attempt; "reconcile {outcome} ({next})");
    }
}

fn describe(error: &BoxError) -> Arc<str> {
    shortened(&report(&**error).to_string())
}

fn shortened(text: &str) -> Arc<str> {
    text[..text.floor_char_boundary(ERROR_LIMIT)].into()
}
