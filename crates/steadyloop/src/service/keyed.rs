//! A thread for each key that has work.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;
use std::{fmt, thread};

use parking_lot::Mutex;

use crate::action::Action;
use crate::backoff::Backoff;
use crate::context::Context;
use crate::failure::{BoxError, Panic, repeat_level, report, safe_log};
use crate::queue::{
    Checkout, Consumer, EnqueueReason, ReasonKind, Release, SharedQueue, TimerKind,
};
use crate::rate::Rate;
use crate::stop::Trigger;
use crate::thread_name::thread_name;

/// Hands each key's latest update to a thread of that key's own, so that work which takes minutes
/// holds up no other key. A kill, which is a request to tear a key down, is never overwritten by a
/// later update. Clones share their keys.
///
/// One key's calls never overlap. A call that fails or panics is retried with backoff.
///
/// ```
/// use steadyloop::service::{KeyedWorkers, Order};
/// use steadyloop::{Action, BoxError, Context};
///
/// let (trigger, cx) = Context::background().child();
/// let servers = KeyedWorkers::new("server");
/// servers.update("web", 1);
/// servers.kill("web", 2);
/// assert!(!servers.update("web", 3));
/// servers.run(&cx, |_, order, _| {
///     assert_eq!(order, Order::Kill(&2));
///     trigger.stop();
///     Ok::<_, BoxError>(Action::Done)
/// });
/// ```
pub struct KeyedWorkers<K, U> {
    name: Arc<str>,
    state: Arc<Mutex<KeyedState<K, U>>>,
}

/// What a key's worker is to do. There will be no other kinds, since a worker could not ignore one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Order<U> {
    /// Bring the key to this state.
    Update(U),
    /// Tear the key down. It is forgotten once this returns [`Action::Done`].
    Kill(U),
}

struct KeyedState<K, U> {
    orders: HashMap<K, PendingOrder<U>>,
    backoff: Backoff,
    /// Present during [`KeyedWorkers::run`].
    queue: Option<Arc<SharedQueue<K>>>,
}

struct PendingOrder<U> {
    value: Arc<U>,
    is_kill: bool,
    /// Stops the update that is running.
    interrupt: Option<Trigger>,
}

impl<K, U> KeyedWorkers<K, U>
where
    K: Clone + Eq + Hash + fmt::Debug + Send + Sync + 'static,
    U: Send + Sync,
{
    /// No keys yet. Threads and log lines are named after `name`.
    pub fn new(name: &str) -> Self {
        let state = KeyedState { orders: HashMap::new(), backoff: Backoff::default(), queue: None };
        Self { name: name.into(), state: Arc::new(Mutex::new(state)) }
    }

    /// The backoff between one key's retries, from the next [`run`](Self::run) of any clone. By
    /// default from 5 ms to 5 minutes.
    #[must_use]
    pub fn backoff(self, backoff: Backoff) -> Self {
        self.state.lock().backoff = backoff;
        self
    }

    /// Replaces the key's update. Returns false, and does nothing, while the key is being killed.
    pub fn update(&self, key: K, update: U) -> bool {
        self.order(key, update, false)
    }

    /// Replaces the key's update with a kill, and stops the context of an update that is running.
    /// Returns false, and does nothing, while the key is already being killed.
    pub fn kill(&self, key: K, last: U) -> bool {
        self.order(key, last, true)
    }

    /// The keys that have had an update or a kill, except those whose kill has finished. Their
    /// order is unspecified.
    pub fn keys(&self) -> Vec<K> {
        self.state.lock().orders.keys().cloned().collect()
    }

    /// Processes updates and kills until `cx` stops, and then joins every thread. Run it once at a
    /// time, as a [task](crate::Manager::task) for instance.
    pub fn run<E: Into<BoxError>>(
        &self,
        cx: &Context,
        work: impl Fn(&K, Order<&U>, &Context) -> Result<Action, E> + Sync,
    ) {
        let backoff = self.state.lock().backoff;
        let queue = SharedQueue::new(cx, backoff, Rate::UNLIMITED, Consumer::Standalone);
        let ending = Arc::clone(&queue);
        let _end_on_stop = cx.stop().on_stop(move || ending.end());
        let mut state = self.state.lock();
        queue.add_all(
            state.orders.keys().map(|key| (key.clone(), EnqueueReason::new(ReasonKind::Sent))),
        );
        state.queue = Some(Arc::clone(&queue));
        drop(state);

        let carry_out = |taken: &Checkout<K>| {
            let result = self.carry_out(taken, cx, &work);
            queue.release(taken, self.what_next(taken, result, &queue));
        };
        thread::scope(|scope| {
            while let Some(taken) = queue.take().map(Arc::new) {
                let (builder, given) = (thread::Builder::new(), Arc::clone(&taken));
                let named = builder.name(thread_name(&self.name, ""));
                if let Err(error) = named.spawn_scoped(scope, move || carry_out(&given)) {
                    let next = self.what_next(&taken, Err(error.into()), &queue);
                    queue.release(&taken, next);
                }
            }
        });
        self.state.lock().queue = None;
    }

    fn order(&self, key: K, value: U, is_kill: bool) -> bool {
        let mut state = self.state.lock();
        let earlier = state.orders.get_mut(&key);
        if earlier.as_ref().is_some_and(|earlier| earlier.is_kill) {
            return false;
        }
        let mut interrupt = earlier.and_then(|earlier| earlier.interrupt.take());
        let interrupted = interrupt.take_if(|_| is_kill);
        state
            .orders
            .insert(key.clone(), PendingOrder { value: Arc::new(value), is_kill, interrupt });
        if let Some(queue) = &state.queue {
            queue.add(key, EnqueueReason::new(ReasonKind::Sent));
        }
        drop(state);
        if let Some(update) = interrupted {
            update.stop();
        }
        true
    }

    fn carry_out<E: Into<BoxError>>(
        &self,
        taken: &Checkout<K>,
        cx: &Context,
        work: &impl Fn(&K, Order<&U>, &Context) -> Result<Action, E>,
    ) -> Result<Action, BoxError> {
        let (interrupt, mut cx) = cx.child();
        cx.attempt = taken.failures.saturating_add(1);
        let mut state = self.state.lock();
        let Some(pending) = state.orders.get_mut(&taken.key) else {
            return Ok(Action::Done);
        };
        let (value, is_kill) = (Arc::clone(&pending.value), pending.is_kill);
        pending.interrupt = Some(interrupt);
        drop(state);

        let order = if is_kill { Order::Kill(&*value) } else { Order::Update(&*value) };
        let action = Panic::catch(|| work(&taken.key, order, &cx).map_err(Into::into))?;
        match action {
            Ok(Action::Done) if is_kill => drop(self.state.lock().orders.remove(&taken.key)),
            // An update that a kill cut short has not failed.
            Err(_) if cx.stop().is_stopped() => return Ok(Action::Done),
            _ => {}
        }
        action
    }

    fn what_next(
        &self,
        taken: &Checkout<K>,
        result: Result<Action, BoxError>,
        queue: &SharedQueue<K>,
    ) -> Release {
        result.map(Release::after).unwrap_or_else(|error| {
            let attempt = taken.failures.saturating_add(1);
            let delay = queue.retry_delay(attempt);
            let (workers, key, error) = (&*self.name, &taken.key, report(&*error));
            safe_log!(repeat_level(attempt), workers, key:?, attempt; "{error} (retrying in {delay:.1?})");
            Release::retry(attempt, delay, TimerKind::Replaceable)
        })
    }
}

impl<K, U> Clone for KeyedWorkers<K, U> {
    fn clone(&self) -> Self {
        Self { name: Arc::clone(&self.name), state: Arc::clone(&self.state) }
    }
}

impl<K, U> fmt::Debug for KeyedWorkers<K, U> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("KeyedWorkers").field(&self.name).finish()
    }
}
