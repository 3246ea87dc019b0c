//! What this replica holds, as the campaign publishes it to the controllers.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::bell::{Bell, WeakBell};
use crate::observe::ElectionStatus;
use crate::term::Term;

pub(crate) struct Seats {
    is_sharded: bool,
    count: usize,
    state: Mutex<State>,
}

struct State {
    terms: Vec<Option<Term>>,
    status: ElectionStatus,
    bells: Vec<WeakBell>,
}

impl Seats {
    pub(super) fn new(status: ElectionStatus, is_sharded: bool) -> Arc<Self> {
        let count = status.seats.len();
        let state = State { terms: vec![None; count], status, bells: Vec::new() };
        Arc::new(Self { is_sharded, count, state: Mutex::new(state) })
    }

    pub(crate) fn is_sharded(&self) -> bool {
        self.is_sharded
    }

    pub(crate) fn shard_of(&self, bytes: &[u8]) -> usize {
        super::shard_of(bytes, self.count)
    }

    pub(crate) fn terms(&self) -> Vec<Option<Term>> {
        self.state.lock().terms.clone()
    }

    pub(crate) fn status(&self) -> ElectionStatus {
        let state = self.state.lock();
        let mut status = state.status.clone();
        for (seat, term) in status.seats.iter_mut().zip(&state.terms) {
            seat.mine = term.is_some();
        }
        status
    }

    pub(crate) fn ring_on_change(&self, bell: &Bell) {
        let mut state = self.state.lock();
        state.bells.retain(|bell| bell.upgrade().is_some());
        state.bells.push(bell.downgrade());
    }

    pub(super) fn fill(&self, seat: usize, term: Term) {
        let mut state = self.state.lock();
        state.terms[seat] = Some(term);
        state.ring();
    }

    /// Returns whether `term` was still in its seat, which is true for one caller only.
    pub(super) fn vacate(&self, seat: usize, term: &Term) -> bool {
        let mut state = self.state.lock();
        let was_seated = state.terms[seat].take_if(|seated| seated.is(term)).is_some();
        state.ring();
        was_seated
    }

    pub(super) fn update_status(&self, update: impl FnOnce(&mut ElectionStatus)) {
        update(&mut self.state.lock().status);
    }
}

impl State {
    fn ring(&self) {
        self.bells.iter().filter_map(WeakBell::upgrade).for_each(|bell| bell.ring());
    }
}
