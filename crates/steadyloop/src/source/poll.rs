//! Keys that are asked for on a timer.

use std::collections::HashSet;
use std::fmt::Debug;
use std::hash::Hash;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::{Producer, ProducerHealth, ProducerStatus, Source, SourceKind};
use crate::backoff::Backoff;
use crate::clock::Alarm;
use crate::context::Context;
use crate::failure::{BoxError, Panic, report};
use crate::key::Key;
use crate::notify::Notify;
use crate::queue::EnqueueReason;
use crate::runtime::Sink;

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
    let list: List<'a, K> =
        Box::new(move |cx| Ok(list(cx).map_err(Into::into)?.into_iter().collect()));
    let health = ProducerHealth { awaits_first_list: true, ..ProducerHealth::default() };
    let poll = Poll {
        period: period.max(SHORTEST_PERIOD),
        due: Notify::default(),
        asked_by: Mutex::new(None),
        status: Arc::new(ProducerStatus(Mutex::new(health))),
        state: Mutex::new(PollState { list, known: None, failures: 0, next_call: None }),
    };
    poll.due.notify();
    Source::one("poll", SourceKind::Producer(Arc::new(poll)))
}

type List<'a, K> = Box<dyn FnMut(&Context) -> Result<Vec<K>, BoxError> + Send + 'a>;

struct Poll<'a, K> {
    period: Duration,
    due: Notify,
    /// Why the next call was asked for, if it is not simply due.
    asked_by: Mutex<Option<EnqueueReason>>,
    status: Arc<ProducerStatus>,
    state: Mutex<PollState<'a, K>>,
}

struct PollState<'a, K> {
    list: List<'a, K>,
    known: Option<Vec<K>>,
    failures: u32,
    next_call: Option<Alarm>,
}

impl<K: Key> Poll<'_, K> {
    /// Returns how long to wait before the next call.
    fn call(&self, state: &mut PollState<'_, K>, sink: &Sink<K>, cx: &Context) -> Duration {
        let asked_by = self.asked_by.lock().take();
        let listed = Panic::catch(|| (state.list)(cx)).unwrap_or_else(|panic| {
            sink.panicked(&panic);
            Err(panic.into())
        });
        match listed {
            Ok(keys) => {
                state.failures = 0;
                Self::queue(state.known.as_deref(), &keys, asked_by, sink);
                let health = ProducerHealth { keys: Some(keys.len()), ..ProducerHealth::default() };
                state.known = Some(keys);
                if mem::replace(&mut *self.status.0.lock(), health).awaits_first_list {
                    sink.synced();
                }
                self.period
            }
            Err(error) => {
                state.failures = state.failures.saturating_add(1);
                let problem = report(&*error).to_string();
                if state.failures.is_power_of_two() && !cx.stop().is_stopped() {
                    sink.warn(&problem);
                }
                self.status.0.lock().last_error = Some(problem);
                Backoff::default().delay(state.failures, cx.random()).min(self.period)
            }
        }
    }

    fn queue(known: Option<&[K]>, keys: &[K], asked_by: Option<EnqueueReason>, sink: &Sink<K>) {
        let Some(known) = known else {
            return sink.listed(keys.iter().cloned(), asked_by);
        };
        let (before, now): (HashSet<&K>, HashSet<&K>) =
            (known.iter().collect(), keys.iter().collect());
        let appeared = keys.iter().filter(|key| !before.contains(key));
        let vanished = known.iter().filter(|key| !now.contains(key));
        sink.changed(appeared.chain(vanished).cloned());
        sink.listed(keys.iter().filter(|key| before.contains(key)).cloned(), asked_by);
    }
}

impl<K: Key> Producer<K> for Poll<'_, K> {
    fn run(&self, sink: &Sink<K>, cx: &Context) {
        let _wake_on_stop = self.due.notify_on(cx.stop());
        self.due.wait();
        while !cx.stop().is_stopped() {
            self.step(sink, cx);
            // The step may have answered the ring of the stop.
            if !cx.stop().is_stopped() {
                self.due.wait();
            }
        }
    }

    fn is_due(&self) -> bool {
        self.due.is_notified() && !self.state.is_locked()
    }

    fn step(&self, sink: &Sink<K>, cx: &Context) {
        let mut state = self.state.lock();
        let pause = self.due.handle(|| self.call(&mut state, sink, cx));
        let next_call = self.due.alarm(cx.clock());
        next_call.fire_by(cx.clock().deadline(pause));
        state.next_call = Some(next_call);
    }

    fn can_list(&self) -> bool {
        true
    }

    fn list_again(&self, reason: EnqueueReason) {
        *self.asked_by.lock() = Some(reason);
        self.due.notify();
    }

    fn status(&self) -> Arc<ProducerStatus> {
        Arc::clone(&self.status)
    }
}
