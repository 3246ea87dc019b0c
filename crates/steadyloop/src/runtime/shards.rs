//! Which keys a controller may reconcile under an election, and in which term.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::RwLock;

use crate::bell::Bell;
use crate::context::Context;
use crate::election::Seats;
use crate::informer::{AnyInformer, Latch};
use crate::term::{Term, TermWork};

/// One controller's share of the manager's seats. A seat that was won is taken up only once the
/// controller's caches have been read afresh, since the last holder may have written just before.
pub(super) struct Shards {
    seats: Arc<Seats>,
    states: RwLock<Vec<State>>,
}

enum State {
    Elsewhere,
    Refreshing(Term, Arc<AtomicBool>),
    Held(Term, Context),
}

impl Shards {
    pub(super) fn new(seats: Arc<Seats>, bell: &Bell) -> Self {
        seats.ring_on_change(bell);
        let states = seats.terms().iter().map(|_| State::Elsewhere).collect();
        Self { seats, states: RwLock::new(states) }
    }

    pub(super) fn is_sharded(&self) -> bool {
        self.seats.is_sharded()
    }

    /// The context for a key with these bytes, if its seat is held here.
    pub(super) fn enter(&self, bytes: impl FnOnce() -> Vec<u8>) -> Option<(Context, TermWork)> {
        let seat = if self.is_sharded() { self.seats.shard_of(&bytes()) } else { 0 };
        match &self.states.read()[seat] {
            State::Held(term, cx) => Some((cx.clone(), term.enter(cx.now())?)),
            _ => None,
        }
    }

    /// Whether a key with these bytes will soon be ours, and so is worth keeping.
    pub(super) fn is_coming(&self, bytes: impl FnOnce() -> Vec<u8>) -> bool {
        !self.is_sharded() || self.seats.terms()[self.seats.shard_of(&bytes())].is_some()
    }

    pub(super) fn holds_any(&self) -> bool {
        self.states.read().iter().any(|state| matches!(state, State::Held(..)))
    }

    /// Catches up with the election. Returns whether a seat has just been taken up.
    pub(super) fn follow<'a>(
        &self,
        informers: impl Iterator<Item = &'a Arc<dyn AnyInformer>>,
        bell: &Bell,
        cx: &Context,
    ) -> bool {
        let mut refresh: Option<Arc<AtomicBool>> = None;
        let mut took_up = false;
        for (state, term) in self.states.write().iter_mut().zip(self.seats.terms()) {
            match (&*state, term) {
                (_, None) => *state = State::Elsewhere,
                (State::Held(held, _), Some(term)) if held.is(&term) => {}
                (State::Refreshing(won, done), Some(term)) if won.is(&term) => {
                    if done.load(Ordering::Acquire) {
                        *state = State::Held(term.clone(), term.context(cx));
                        took_up = true;
                    }
                }
                (_, Some(term)) => {
                    *state = State::Refreshing(term, Arc::clone(refresh.get_or_insert_default()));
                }
            }
        }
        if let Some(done) = refresh {
            let bell = bell.clone();
            let latch = Latch::new(move || {
                done.store(true, Ordering::Release);
                bell.ring();
            });
            informers.for_each(|informer| informer.refresh(latch.clone()));
        }
        took_up
    }
}
