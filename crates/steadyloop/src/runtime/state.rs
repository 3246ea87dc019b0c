//! What a controller's dispatcher, sources and workers share.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Instant;

use crossbeam_channel::{Receiver, Sender};
use parking_lot::Mutex;

use super::debounce::Debouncer;
use super::failures::Failures;
use super::history::ReconcileHistory;
use super::hot_loops::HotLoopDetector;
use super::leader_gate::LeaderGate;
use super::status::SourceProbe;
use super::waiters::Waiters;
use super::worker::Parked;
use crate::clock::Clock;
use crate::context::Context;
use crate::controller::Config;
use crate::election::HeldLeases;
use crate::failure::{Panic, safe_log};
use crate::key::Key;
use crate::notify::Notify;
use crate::observe::{NoticeKind, Reporter};
use crate::queue::{Consumer, SharedQueue};
use crate::source::Ledger;
use crate::write_log::Completions;

pub(super) struct ControllerState<K> {
    pub(super) name: Arc<str>,
    pub(super) config: Config,
    pub(super) clock: Clock,
    pub(super) reporter: Reporter,
    /// Wakes the dispatcher.
    pub(super) notify: Notify,
    pub(super) ready: AtomicBool,

    /// Present under an election.
    pub(super) gate: Option<LeaderGate<K>>,
    /// Present with a durable source, which then keeps the failures and timers.
    pub(super) ledger: Option<Arc<dyn Ledger<K>>>,
    pub(super) debouncer: Debouncer<K>,
    pub(super) queue: Arc<SharedQueue<K>>,
    /// Holds a token when there may be room under `max_waiting`.
    pub(super) room: (Sender<()>, Receiver<()>),
    /// The parked keys whose barriers have ended.
    pub(super) unparked: Completions<Parked<K>>,
    pub(super) waiters: Waiters<K>,

    pub(super) failures: Failures<K>,
    pub(super) hot_loops: HotLoopDetector<K>,
    pub(super) history: ReconcileHistory<K>,
    pub(super) sources: Mutex<Vec<SourceProbe>>,
    pub(super) next_resync: Mutex<Option<Instant>>,
    /// Keys that a drain or a stop left, and that may never run.
    pub(super) left_at_stop: AtomicU64,
    advice_given: [AtomicBool; 2],
}

/// A likely mistake, which is logged once for each controller.
#[derive(Clone, Copy)]
pub(super) enum Advice {
    NoShardBytes,
    RequeueAtOnce,
}

impl<K: Key> ControllerState<K> {
    pub(super) fn new(
        name: Arc<str>,
        config: Config,
        workers: usize,
        reporter: Reporter,
        leases: Option<Arc<HeldLeases>>,
        ledger: Option<Arc<dyn Ledger<K>>>,
        cx: &Context,
    ) -> Self {
        let queue = SharedQueue::new(cx, config.backoff, config.retry_rate, Consumer::Controller);
        queue.set_gated(true);
        let notify = Notify::default();
        Self {
            name,
            clock: cx.clock.clone(),
            reporter,
            ready: AtomicBool::new(false),
            gate: leases.map(|leases| LeaderGate::new(leases, &notify)),
            ledger,
            debouncer: Debouncer::new(config.debounce),
            queue,
            room: crossbeam_channel::bounded(1),
            unparked: Completions::new(&notify),
            waiters: Waiters::new(),
            failures: Failures::new(),
            hot_loops: HotLoopDetector::new(),
            history: ReconcileHistory::new(workers),
            sources: Mutex::default(),
            next_resync: Mutex::default(),
            left_at_stop: AtomicU64::new(0),
            advice_given: Default::default(),
            notify,
            config,
        }
    }

    /// Logs a notice, and tells the observers.
    pub(super) fn announce(&self, kind: NoticeKind, keys: Vec<String>) {
        self.reporter.announce(kind, &self.name, keys);
    }

    /// Runs code that calls a key's own `Clone`, `Eq`, `Hash` or `Debug`, and reports its panic.
    pub(super) fn guarding_keys<T>(&self, work: impl FnOnce() -> T) -> Option<T> {
        let result = self.guarding(work);
        if result.is_none() && self.gate.as_ref().is_some_and(|gate| gate.owed.doubt()) {
            self.notify.notify();
        }
        result
    }

    /// Reports a panic of users' code that cannot have kept a key out of the queue.
    pub(super) fn guarding<T>(&self, work: impl FnOnce() -> T) -> Option<T> {
        Panic::catch(work).map_err(|panic| self.announce(NoticeKind::Panic(panic), Vec::new())).ok()
    }

    /// Wakes a channel that waits for room.
    pub(super) fn made_room(&self) {
        if self.config.max_waiting.is_some() {
            let _ = self.room.0.try_send(());
        }
    }

    pub(super) fn advise(&self, advice: Advice) {
        let given = &self.advice_given[advice as usize];
        if given.load(Ordering::Relaxed) || given.swap(true, Ordering::Relaxed) {
            return;
        }
        let text = match advice {
            Advice::NoShardBytes => {
                "a key has no shard bytes, and all such keys share one shard; implement `Controller::shard_bytes` to spread them"
            }
            Advice::RequeueAtOnce => {
                "`RequeueAfter` with no delay runs the key again at once, and can spin; give it a delay, or return an error to back off"
            }
        };
        safe_log!(log::Level::Warn, controller = &*self.name; "{text}");
    }
}
