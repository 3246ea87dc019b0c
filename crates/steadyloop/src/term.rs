//! One unbroken hold on a lock.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::{Condvar, Mutex};

use crate::clock::Clock;
use crate::stop::{Stop, Trigger};

/// Clones share one hold. Once it is over it stays over.
#[derive(Clone, Debug)]
pub(crate) struct Term(Arc<TermInner>);

/// Counts as work under a term until it is dropped.
pub(crate) struct TermWork(Term);

/// One controller's say in a handover: the shard stays here until every vote agrees or is dropped.
pub(crate) struct HandoverVote {
    term: Term,
    id: u64,
}

#[derive(Debug)]
struct TermInner {
    lock: Arc<str>,
    token: u64,
    clock: Clock,
    state: Mutex<TermState>,
    work_ended: Condvar,
    /// Tells the work to wind down, while the lock is still held.
    retire: (Trigger, Stop),
    /// Says that the lock may no longer be held.
    end: (Trigger, Stop),
}

#[derive(Debug)]
struct TermState {
    valid_until: Instant,
    in_flight: usize,
    /// When the handover in progress was asked for. It also tells one handover from the next.
    handover: Option<Instant>,
    /// Each voter's objection to a handover, or `None` if it agrees to the one in progress.
    objections: BTreeMap<u64, Option<Arc<str>>>,
    next_voter: u64,
}

const NOT_ASKED_YET: &str = "a controller has not yet looked for keys that have vanished";

impl Term {
    pub(crate) fn new(lock: Arc<str>, token: u64, valid_until: Instant, clock: &Clock) -> Self {
        let end = Stop::new();
        let state = TermState {
            valid_until,
            in_flight: 0,
            handover: None,
            objections: BTreeMap::new(),
            next_voter: 0,
        };
        Self(Arc::new(TermInner {
            lock,
            token,
            clock: clock.clone(),
            state: Mutex::new(state),
            work_ended: Condvar::new(),
            retire: end.1.child(),
            end,
        }))
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// The name of the lock.
    pub(crate) fn lock(&self) -> &Arc<str> {
        &self.0.lock
    }

    pub(crate) fn token(&self) -> u64 {
        self.0.token
    }

    pub(crate) fn valid_until(&self) -> Instant {
        self.0.state.lock().valid_until
    }

    pub(crate) fn is_over(&self, now: Instant) -> bool {
        self.ended().is_stopped() || now >= self.valid_until()
    }

    /// Returns whether the term still stood at `now`, and so was extended.
    pub(crate) fn extend(&self, now: Instant, until: Instant) -> bool {
        let stands = !self.is_over(now);
        if stands {
            self.0.state.lock().valid_until = until;
        }
        stands
    }

    /// Stops when the work should wind down.
    pub(crate) fn retiring(&self) -> &Stop {
        &self.0.retire.1
    }

    /// Stops when the lock may no longer be held.
    pub(crate) fn ended(&self) -> &Stop {
        &self.0.end.1
    }

    /// Begins new work, unless the term is retiring or has run out.
    pub(crate) fn enter(&self, now: Instant) -> Option<TermWork> {
        let mut state = self.0.state.lock();
        let is_open = !self.is_retiring() && now < state.valid_until;
        is_open.then(|| {
            state.in_flight += 1;
            TermWork(self.clone())
        })
    }

    /// Counts work that other work of this term has started, even if the term is retiring.
    pub(crate) fn extend_work(&self) -> TermWork {
        self.0.state.lock().in_flight += 1;
        TermWork(self.clone())
    }

    pub(crate) fn retire(&self) {
        self.0.clock.stop(&self.0.retire.0);
    }

    pub(crate) fn is_retiring(&self) -> bool {
        self.retiring().is_stopped()
    }

    /// Whether the work has wound down, so that the lock can be given up.
    pub(crate) fn has_retired(&self) -> bool {
        self.is_retiring() && self.0.state.lock().in_flight == 0
    }

    /// Blocks until no work is in flight, or the term has ended.
    pub(crate) fn wait_for_work(&self) {
        let mut state = self.0.state.lock();
        while state.in_flight > 0 && !self.ended().is_stopped() {
            self.0.work_ended.wait(&mut state);
        }
    }

    pub(crate) fn end(&self) {
        self.0.clock.stop(&self.0.end.0);
        let _state = self.0.state.lock();
        self.0.work_ended.notify_all();
    }
}

/// Handing a shard to another replica.
impl Term {
    pub(crate) fn handover_vote(&self) -> HandoverVote {
        let mut state = self.0.state.lock();
        let id = state.next_voter;
        state.next_voter += 1;
        state.objections.insert(id, Some(NOT_ASKED_YET.into()));
        HandoverVote { term: self.clone(), id }
    }

    /// Asks the controllers to finish what the next holder could not find. Returns whether this
    /// begins the handover.
    pub(crate) fn request_handover(&self, now: Instant) -> bool {
        let mut state = self.0.state.lock();
        let is_new = state.handover.is_none();
        if is_new {
            state.handover = Some(now);
            state.objections.values_mut().for_each(|vote| *vote = Some(NOT_ASKED_YET.into()));
        }
        is_new
    }

    pub(crate) fn cancel_handover(&self) {
        self.0.state.lock().handover = None;
    }

    /// When the handover in progress was asked for.
    pub(crate) fn handover(&self) -> Option<Instant> {
        self.0.state.lock().handover
    }

    /// Why a shard that should move is still here.
    pub(crate) fn handover_waits_for(&self) -> Option<Arc<str>> {
        let state = self.0.state.lock();
        state.handover?;
        if self.is_retiring() {
            return (state.in_flight > 0).then(|| "work that was told to stop goes on".into());
        }
        state.objections.values().flatten().next().cloned()
    }
}

impl HandoverVote {
    /// Objects to the handover that was asked for at `handover`, or with `None` agrees to it.
    pub(crate) fn cast(&self, handover: Instant, objection: Option<Arc<str>>) {
        let mut state = self.term.0.state.lock();
        if state.handover == Some(handover) {
            state.objections.insert(self.id, objection);
        }
    }
}

impl Drop for HandoverVote {
    fn drop(&mut self) {
        self.term.0.state.lock().objections.remove(&self.id);
    }
}

impl Drop for TermWork {
    fn drop(&mut self) {
        let term = &self.0.0;
        let mut state = term.state.lock();
        state.in_flight -= 1;
        if state.in_flight == 0 {
            term.work_ended.notify_all();
        }
    }
}
