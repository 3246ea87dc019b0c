//! The leases that this replica holds. The election writes them, and controllers read them.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::notify::{Notify, WeakNotify};
use crate::observe::ElectionStatus;
use crate::term::Term;

pub(crate) struct HeldLeases {
    is_sharded: bool,
    count: usize,
    state: Mutex<Published>,
}

struct Published {
    terms: Vec<Option<Term>>,
    /// The same, with those that are retiring or over.
    latest: Vec<Option<Term>>,
    status: ElectionStatus,
    subscribers: Vec<WeakNotify>,
}

impl HeldLeases {
    pub(super) fn new(status: ElectionStatus, is_sharded: bool) -> Arc<Self> {
        let count = status.seats.len();
        let state = Published {
            terms: vec![None; count],
            latest: vec![None; count],
            status,
            subscribers: Vec::new(),
        };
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

    pub(crate) fn term(&self, shard: usize) -> Option<Term> {
        self.state.lock().terms[shard].clone()
    }

    pub(crate) fn status(&self) -> ElectionStatus {
        let state = self.state.lock();
        let mut status = state.status.clone();
        for (lease, term) in status.seats.iter_mut().zip(&state.terms) {
            lease.mine = term.is_some();
        }
        status
    }

    /// Blocks until no work goes on under any lock that is still held.
    pub(crate) fn wait_for_work(&self) {
        let terms: Vec<Term> = self.state.lock().latest.iter().flatten().cloned().collect();
        terms.iter().for_each(Term::wait_for_work);
    }

    pub(crate) fn notify_on_change(&self, notify: &Notify) {
        let mut state = self.state.lock();
        state.subscribers.retain(|notify| notify.upgrade().is_some());
        state.subscribers.push(notify.downgrade());
    }

    pub(super) fn insert(&self, lease: usize, term: Term) {
        let mut state = self.state.lock();
        state.latest[lease] = Some(term.clone());
        state.terms[lease] = Some(term);
        state.notify();
    }

    /// Returns whether `term` was still listed, which is true for one caller only.
    pub(super) fn remove(&self, lease: usize, term: &Term) -> bool {
        let mut state = self.state.lock();
        let was_held = state.terms[lease].take_if(|held| held.is(term)).is_some();
        state.notify();
        was_held
    }

    pub(super) fn update_status(&self, update: impl FnOnce(&mut ElectionStatus)) {
        update(&mut self.state.lock().status);
    }
}

impl Published {
    fn notify(&self) {
        for subscriber in self.subscribers.iter().filter_map(WeakNotify::upgrade) {
            subscriber.notify();
        }
    }
}
