//! Reconciles one key, and turns the outcome into what the queue does next.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::failures::Failure;
use super::leader_gate::LeaderGate;
use super::state::{ControllerState, Entry};
use crate::action::{Action, Retry};
use crate::clock::Alarm;
use crate::context::Context;
use crate::controller::Controller;
use crate::failure::{BoxError, Panic, report};
use crate::informer::{WaitGroup, Writes, Written};
use crate::observe::{NoticeKind, Outcome, Reconciled};
use crate::queue::{Checkout, EnqueueReason, ReasonKind, Release, TimerKind};
use crate::wait_error::WaitError;

/// Error texts are cut to this many bytes, since many are kept.
const ERROR_LIMIT: usize = 4096;

pub(super) struct Worker<'a, C: Controller> {
    pub(super) controller: &'a C,
    pub(super) work: &'a ControllerState<C::Key>,
    pub(super) gate: Option<&'a LeaderGate>,
    pub(super) stuck_watch: &'a Alarm,
    pub(super) number: usize,
}

/// A key that is ready to be handed back.
pub(super) struct Finished {
    release: Release,
    written: Written,
    at: Instant,
    pub(super) was_reconciled: bool,
    pub(super) panic: Option<Panic>,
}

/// Each worker's own context, which is reused from one reconcile to the next.
pub(super) fn worker_context(cx: &Context) -> Context {
    Context { random: cx.random.fork(), writes: Some(Writes::default()), ..cx.clone() }
}

impl<C: Controller> Worker<'_, C> {
    pub(super) fn process(&self, checkout: &Checkout<C::Key>, cx: &mut Context) -> Finished {
        cx.attempt = checkout.failures.saturating_add(1);
        self.work.waiters.beginning(&checkout.key);
        let Some(gate) = self.gate else {
            return self.reconcile(checkout, cx);
        };
        let bytes = || {
            let bytes = Panic::catch(|| self.controller.shard_bytes(&checkout.key));
            // The same on every replica, so the key still has exactly one owner.
            bytes.unwrap_or_default()
        };
        match gate.enter(bytes) {
            Some((term, _in_flight)) => {
                let Context { stop, cutoff, term, .. } = term;
                self.reconcile(checkout, &Context { stop, cutoff, term, ..cx.clone() })
            }
            None => self.pass_over(checkout, gate.is_coming(bytes), cx),
        }
    }

    /// Hands the key back, and blocks for the next.
    pub(super) fn release_and_take(
        &self,
        checkout: Checkout<C::Key>,
        finished: Finished,
    ) -> Option<Checkout<C::Key>> {
        if finished.written.is_empty() {
            return self.work.queue.release_and_take(&checkout, finished.release, finished.at);
        }
        self.release(checkout, finished);
        self.work.queue.take()
    }

    pub(super) fn release(&self, checkout: Checkout<C::Key>, finished: Finished) {
        let Finished { release, written, .. } = finished;
        let (park, has_failed) = (!written.is_empty(), release.failures > 0);
        self.work.queue.release(&checkout, Release { park, ..release });
        if park {
            let queue = Arc::clone(&self.work.queue);
            written.hold(&WaitGroup::on_done(move |was_listed| {
                // What was made and deleted again between two lists causes no event.
                if was_listed && !has_failed {
                    queue.add(checkout.key.clone(), EnqueueReason::new(ReasonKind::Requeue));
                }
                queue.unpark(&checkout.key);
            }));
        }
    }

    /// The key's seat is not held here. It is kept if it may be soon.
    fn pass_over(&self, checkout: &Checkout<C::Key>, keep: bool, cx: &Context) -> Finished {
        let again = (Duration::from_millis(100), TimerKind::Replaceable, checkout.reason);
        if !keep {
            self.work.waiters.answer(&checkout.key, &Err(WaitError::OtherReplica));
            self.work.failures.forget(&checkout.key);
        }
        Finished {
            release: Release {
                failures: checkout.failures,
                again: keep.then_some(again),
                park: false,
            },
            written: Written::default(),
            at: cx.now(),
            was_reconciled: false,
            panic: None,
        }
    }

    fn reconcile(&self, checkout: &Checkout<C::Key>, cx: &Context) -> Finished {
        let key = &checkout.key;
        self.work.set_stuck_watch(self.stuck_watch, checkout);
        let result = Panic::catch(|| {
            self.controller.reconcile(key, cx).map_err(|error| {
                let retry = self.controller.retry(key, &error);
                (retry, describe(&error.into()))
            })
        });
        let at = cx.now();
        let panic = result.as_ref().err().cloned();
        let (outcome, release) = match result {
            Ok(Ok(Action::Done)) => (Outcome::Done, Release::default()),
            Ok(Ok(again @ Action::RequeueAfter(delay))) => {
                (Outcome::Requeued(delay), Release::after(again))
            }
            Ok(Err((retry, error))) => (Outcome::Failed(error), self.retry(retry, cx.attempt)),
            Err(panic) => {
                let message = shortened(panic.message());
                self.work.tell_observers(NoticeKind::Panic(panic), vec![format!("{key:?}")]);
                (Outcome::Panicked(message), self.retry(Retry::Backoff, cx.attempt))
            }
        };
        let mut written = cx.writes.as_ref().map(Writes::take).unwrap_or_default();
        let versions = std::mem::take(&mut written.versions);
        self.record(checkout, &outcome, release.again.is_some(), versions, at);
        self.report(key, &outcome, release.again.map(|(delay, ..)| delay), cx);
        Finished { release, written, at, was_reconciled: true, panic }
    }

    fn retry(&self, retry: Retry, failures: u32) -> Release {
        let is_spent = self.work.config.max_attempts.is_some_and(|limit| failures >= limit);
        match retry {
            Retry::NotBefore(delay) if !is_spent => {
                Release::retry(failures, delay, TimerKind::NotBefore)
            }
            Retry::Backoff if !is_spent => Release::retry(
                failures,
                self.work.queue.retry_delay(failures),
                TimerKind::Replaceable,
            ),
            _ => Release::default(),
        }
    }

    fn record(
        &self,
        checkout: &Checkout<C::Key>,
        outcome: &Outcome,
        runs_again: bool,
        versions_written: Vec<u16>,
        at: Instant,
    ) {
        let Checkout { ref key, reason, waited, depth, .. } = *checkout;
        let started = self.work.queue.started(checkout);
        let verdict = self.work.hot.record(key, reason.version, versions_written, at);
        if verdict.just_turned_hot {
            self.work.notice(NoticeKind::HotLoop, vec![format!("{key:?}")]);
        }
        let took = at.saturating_duration_since(started);
        let mut history = self.work.histories[self.number].lock();
        let totals = &mut history.totals;
        totals.reconciles += 1;
        totals.requeues += u64::from(matches!(outcome, Outcome::Requeued(_)));
        totals.errors += u64::from(matches!(outcome, Outcome::Failed(_)));
        totals.panics += u64::from(matches!(outcome, Outcome::Panicked(_)));
        totals.retries += u64::from(runs_again && outcome.error().is_some());
        history.push(key, |key| Entry {
            key,
            reason,
            woken_by_own_write: verdict.woken_by_own_write,
            attempt: checkout.failures.saturating_add(1),
            started,
            waited,
            took,
            outcome: outcome.clone(),
        });
        drop(history);
        let controller = &*self.work.name;
        let reconciled = Reconciled { controller, key, waited, took, ended: at, depth, outcome };
        self.work.observers.reconciled(&reconciled);
    }

    /// Tells those who wait for the key, and the log.
    fn report(&self, key: &C::Key, outcome: &Outcome, again: Option<Duration>, cx: &Context) {
        let controller = &*self.work.name;
        let Some(error) = outcome.error() else {
            self.work.failures.forget(key);
            self.work.waiters.answer(key, &Ok(()));
            return log::trace!(controller, key:?; "reconciled: {outcome}");
        };
        let (count, will_retry) = (cx.attempt, again.is_some());
        let failure = Failure { error: Arc::clone(error), count, since: cx.now(), will_retry };
        let unlogged = self.work.failures.record(key, failure);
        if will_retry {
            self.work.waiters.retrying(key, error);
        } else {
            self.work.waiters.answer(key, &Err(WaitError::Failed(Arc::clone(error))));
        }

        let level = match outcome {
            _ if unlogged.is_none() => log::Level::Debug,
            Outcome::Panicked(_) => log::Level::Error,
            // A reconcile that the stop cut short has not really failed.
            _ if cx.stop().is_stopped() => log::Level::Debug,
            _ => log::Level::Warn,
        };
        let next = std::fmt::from_fn(|f| {
            match again {
                Some(delay) => write!(f, "retrying in {delay:.1?}")?,
                None => f.write_str("waiting for a change")?,
            }
            match unlogged {
                None | Some(0) => Ok(()),
                Some(count) => write!(f, "; {count} earlier failures were not logged"),
            }
        });
        log::log!(level, controller, key:?, attempt = count; "reconcile {outcome} ({next})");
    }
}

fn describe(error: &BoxError) -> Arc<str> {
    shortened(&report(&**error).to_string())
}

fn shortened(text: &str) -> Arc<str> {
    text[..text.floor_char_boundary(ERROR_LIMIT)].into()
}
