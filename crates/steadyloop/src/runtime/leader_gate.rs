//! Which keys a controller may reconcile under an election, and in which term.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::RwLock;

use crate::context::Context;
use crate::election::HeldLeases;
use crate::informer::{AnyInformer, WaitGroup};
use crate::notify::Notify;
use crate::term::{Term, TermWork};

/// One controller's share of the manager's seats. A seat that was won is taken up only once the
/// controller's caches have been read afresh, since the last holder may have written just before.
pub(super) struct LeaderGate {
    leases: Arc<HeldLeases>,
    states: RwLock<Vec<ShardState>>,
}

enum ShardState {
    Elsewhere,
    Refreshing(Term, Arc<AtomicBool>),
    Held(Term, Context),
}

impl LeaderGate {
    pub(super) fn new(leases: Arc<HeldLeases>, notify: &Notify) -> Self {
        leases.notify_on_change(notify);
        let states = leases.terms().iter().map(|_| ShardState::Elsewhere).collect();
        Self { leases, states: RwLock::new(states) }
    }

    pub(super) fn is_sharded(&self) -> bool {
        self.leases.is_sharded()
    }

    /// The context for a key with these bytes, if its seat is held here.
    pub(super) fn enter(&self, bytes: impl FnOnce() -> Vec<u8>) -> Option<(Context, TermWork)> {
        let shard = if self.is_sharded() { self.leases.shard_of(&bytes()) } else { 0 };
        match &self.states.read()[shard] {
            ShardState::Held(term, cx) => Some((cx.clone(), term.enter(cx.now())?)),
            _ => None,
        }
    }

    /// Whether a key with these bytes will soon be ours, and so is worth keeping.
    pub(super) fn is_coming(&self, bytes: impl FnOnce() -> Vec<u8>) -> bool {
        !self.is_sharded() || self.leases.terms()[self.leases.shard_of(&bytes())].is_some()
    }

    pub(super) fn holds_any(&self) -> bool {
        self.states.read().iter().any(|state| matches!(state, ShardState::Held(..)))
    }

    /// Catches up with the election. Returns whether a seat has just been taken up.
    pub(super) fn follow<'a>(
        &self,
        informers: impl Iterator<Item = &'a Arc<dyn AnyInformer>>,
        notify: &Notify,
        cx: &Context,
    ) -> bool {
        let mut refresh: Option<Arc<AtomicBool>> = None;
        let mut took_up = false;
        for (state, term) in self.states.write().iter_mut().zip(self.leases.terms()) {
            match (&*state, term) {
                (_, None) => *state = ShardState::Elsewhere,
                (ShardState::Held(held, _), Some(term)) if held.is(&term) => {}
                (ShardState::Refreshing(won, done), Some(term)) if won.is(&term) => {
                    if done.load(Ordering::Acquire) {
                        *state = ShardState::Held(term.clone(), cx.under_term(&term));
                        took_up = true;
                    }
                }
                (_, Some(term)) => {
                    *state =
                        ShardState::Refreshing(term, Arc::clone(refresh.get_or_insert_default()));
                }
            }
        }
        if let Some(done) = refresh {
            let notify = notify.clone();
            let wait_group = WaitGroup::new(move || {
                done.store(true, Ordering::Release);
                notify.notify();
            });
            informers.for_each(|informer| informer.refresh(wait_group.clone()));
        }
        took_up
    }
}
