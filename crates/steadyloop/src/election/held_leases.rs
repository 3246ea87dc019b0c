//! The leases that this replica holds. The election writes them, and controllers read them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::Election;
use crate::notify::{Notify, WeakNotify};
use crate::observe::{Activity, ElectionStatus};
use crate::term::Term;

pub(crate) struct HeldLeases {
    is_sharded: bool,
    count: usize,
    /// Of the calls to the lock.
    pub(super) activity: Arc<Activity>,
    stuck_after: Duration,
    state: Mutex<Published>,
}

struct Published {
    terms: Vec<Option<Term>>,
    /// The same, with those that are retiring or over.
    latest: Vec<Option<Term>>,
    lost_at: Vec<Option<Instant>>,
    status: ElectionStatus,
    subscribers: Vec<WeakNotify>,
}

impl HeldLeases {
    pub(super) fn new(election: &Election, shards: Option<usize>) -> Arc<Self> {
        let count = shards.unwrap_or(1);
        let state = Published {
            terms: vec![None; count],
            latest: vec![None; count],
            lost_at: vec![None; count],
            status: election.initial_status(count),
            subscribers: Vec::new(),
        };
        Arc::new(Self {
            is_sharded: shards.is_some(),
            count,
            activity: Arc::default(),
            stuck_after: election.renew_deadline,
            state: Mutex::new(state),
        })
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

    /// Whether the shard's last known holder is another replica.
    pub(crate) fn has_other_holder(&self, shard: usize) -> bool {
        let status = &self.state.lock().status;
        status.seats[shard].holder.as_ref().is_some_and(|name| *name != status.identity)
    }

    /// Blocks until no work goes on under any lease that is still held.
    pub(crate) fn wait_for_work(&self) {
        let terms: Vec<Term> = self.state.lock().latest.iter().flatten().cloned().collect();
        terms.iter().for_each(Term::wait_for_work);
    }

    pub(crate) fn status(&self, now: Instant) -> ElectionStatus {
        let busy_for = self.activity.busy_for(now);
        let stuck = busy_for >= Some(self.stuck_after);
        let state = self.state.lock();
        let mut status = ElectionStatus { busy_for, stuck, ..state.status.clone() };
        for (index, lease) in status.seats.iter_mut().enumerate() {
            lease.mine = state.terms[index].is_some();
            lease.lost_ago = state.lost_at[index].map(|at| now.saturating_duration_since(at));
        }
        status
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

    pub(super) fn record_loss(&self, lease: usize, now: Instant) {
        self.state.lock().lost_at[lease] = Some(now);
    }

    /// Has the controllers look at their terms again.
    pub(super) fn notify(&self) {
        self.state.lock().notify();
    }

    /// Tells the controllers if a shard has a new holder.
    pub(super) fn update_status(&self, update: impl FnOnce(&mut ElectionStatus)) {
        let holders = |status: &ElectionStatus| -> Vec<Option<String>> {
            status.seats.iter().map(|lease| lease.holder.clone()).collect()
        };
        let mut state = self.state.lock();
        let before = self.is_sharded.then(|| holders(&state.status));
        update(&mut state.status);
        if before.is_some_and(|before| before != holders(&state.status)) {
            state.notify();
        }
    }
}

impl Published {
    fn notify(&self) {
        for subscriber in self.subscribers.iter().filter_map(WeakNotify::upgrade) {
            subscriber.notify();
        }
    }
}
