//! Acquires, renews and releases one lease.

use std::sync::Arc;
use std::time::Instant;

use super::Election;
use super::elector::Elector;
use super::held_leases::HeldLeases;
use super::lock::Record;
use crate::clock::{Alarm, Clock, after};
use crate::context::Context;
use crate::failure::BoxError;
use crate::observe::{NoticeKind, Reporter, SeatStatus};
use crate::term::Term;

/// Called with a lock's name when its lease is lost rather than released.
pub(crate) type OnLoss = Arc<dyn Fn(&Arc<str>) + Send + Sync>;

/// One lease's entry in [`HeldLeases`], through which controllers learn of its terms.
#[derive(Clone)]
pub(super) struct LeaseSlot {
    pub(super) held_leases: Arc<HeldLeases>,
    pub(super) index: usize,
    pub(super) on_loss: OnLoss,
    pub(super) reporter: Reporter,
    pub(super) clock: Clock,
}

pub(super) struct LeaseHolder {
    pub(super) name: Arc<str>,
    pub(super) elector: Elector,
    slot: LeaseSlot,
    /// The alarm ends the term on time even while a renewal hangs.
    held: Option<(Term, Alarm)>,
    /// The term of this replica's last claim. A record that still shows it can be claimed again
    /// without waiting for it to expire.
    last_claim: Option<u64>,
    /// For a shard, the latest that the layout lock lets its term run to.
    pub(super) not_after: Option<Instant>,
    /// How many writes in a row have ended in an error.
    pub(super) failed_writes: u32,
    /// The last handover that was reported as slow.
    reported_handover: Option<Instant>,
}

impl LeaseSlot {
    fn depose(&self, name: &Arc<str>, term: &Term) {
        term.end();
        if self.held_leases.remove(self.index, term) {
            self.held_leases.record_loss(self.index, self.clock.now());
            (self.on_loss)(name);
        }
    }
}

impl LeaseHolder {
    pub(super) fn new(name: &str, slot: LeaseSlot) -> Self {
        Self {
            name: name.into(),
            elector: Elector::default(),
            slot,
            held: None,
            last_claim: None,
            not_after: None,
            failed_writes: 0,
            reported_handover: None,
        }
    }

    pub(super) fn term(&self) -> Option<&Term> {
        self.held.as_ref().map(|(term, _)| term)
    }

    pub(super) fn status(&self, cx: &Context) -> SeatStatus {
        let holder = self.elector.holder(cx.now()).map(str::to_owned);
        let kept_because = self.term().and_then(Term::handover_waits_for);
        SeatStatus {
            holder,
            term: self.elector.record().term,
            kept_because,
            ..SeatStatus::default()
        }
    }

    pub(super) fn read(&mut self, election: &Election, cx: &Context) -> Result<(), BoxError> {
        let record = election.call(cx, |lock, cx| lock.read(&self.name, cx))?;
        self.elector.observe(record, cx.now());
        Ok(())
    }

    /// Ends the term if its renew deadline has passed, or the record shows another holder or term.
    pub(super) fn check_term(&mut self, election: &Election, cx: &Context) {
        let is_lost = |(term, _): &mut (Term, Alarm)| {
            term.is_over(cx.now()) || !self.elector.is_held_by(&election.identity, term.token())
        };
        if let Some((term, _)) = self.held.take_if(is_lost) {
            self.slot.depose(&self.name, &term);
        }
    }

    /// Ends the term at once. The record is left to expire, since work may still be running.
    pub(super) fn depose(&mut self) {
        if let Some((term, _)) = self.held.take() {
            self.slot.depose(&self.name, &term);
        }
    }

    /// Whether the lock was free, or left from a term of this replica's, when it was last read.
    pub(super) fn can_claim(&self, election: &Election, now: Instant) -> bool {
        let is_ours =
            self.last_claim.is_some_and(|term| self.elector.is_held_by(&election.identity, term));
        self.held.is_none() && (is_ours || self.elector.holder(now).is_none())
    }

    /// Takes the lock if it can, with a term of at least `min_term`.
    pub(super) fn try_claim(
        &mut self,
        min_term: u64,
        election: &Election,
        cx: &Context,
    ) -> Result<(), BoxError> {
        if !self.can_claim(election, cx.now()) {
            return Ok(());
        }
        let claim = self.elector.claim(&election.identity, election.lease_duration, min_term);
        self.last_claim = Some(claim.term);
        let valid_until = self.next_deadline(election, cx);
        if self.write(&claim, election, cx)? {
            let term = Term::new(
                Arc::clone(&self.name),
                self.elector.record().term,
                valid_until,
                &cx.clock,
            );
            self.last_claim = Some(term.token());
            let (lock, token) = (Arc::clone(&self.name), term.token());
            self.slot
                .reporter
                .log(move || log::info!(lock = &*lock, term = token; "holding the lock"));
            let (slot, name, watched) = (self.slot.clone(), Arc::clone(&self.name), term.clone());
            let expiry = cx.clock.alarm(move |now| {
                if !watched.is_over(now) {
                    return Some(watched.valid_until());
                }
                slot.depose(&name, &watched);
                None
            });
            self.slot.held_leases.insert(self.slot.index, term.clone());
            expiry.fire_by(valid_until);
            self.held = Some((term, expiry));
        } else if claim.revision.is_empty() {
            // The record exists. If a list left it out because it is damaged, this says so.
            self.read(election, cx)?;
        }
        Ok(())
    }

    pub(super) fn renew(&mut self, election: &Election, cx: &Context) -> Result<(), BoxError> {
        // A second try, for a record that changed but is still ours: a renewal that timed out may
        // have been stored.
        for _ in 0..2 {
            let Some(term) = self.term().cloned() else {
                break;
            };
            let valid_until = self.next_deadline(election, cx);
            if self.write(&self.elector.renewal(election.lease_duration), election, cx)? {
                term.extend(cx.now(), valid_until);
                break;
            }
            self.read(election, cx)?;
            self.check_term(election, cx);
        }
        self.check_term(election, cx);
        Ok(())
    }

    /// Asks the controllers to let the shard go, and retires it once they all agree.
    pub(super) fn hand_over(&self, now: Instant) {
        let Some(term) = self.term() else {
            return;
        };
        if term.request_handover(now) {
            self.slot.held_leases.notify();
        }
        if term.handover_waits_for().is_none() {
            self.retire();
        }
    }

    /// Gives one notice for each handover that has taken a lease duration.
    pub(super) fn report_slow_handover(&mut self, election: &Election, now: Instant) {
        let asked = self.term().and_then(Term::handover);
        if asked.is_some_and(|asked| after(asked, election.lease_duration) <= now)
            && asked != self.reported_handover
            && let Some(why) = self.term().and_then(Term::handover_waits_for)
        {
            self.reported_handover = asked;
            self.slot.reporter.announce(
                NoticeKind::ShardKept(why),
                &election.name,
                vec![self.name.to_string()],
            );
        }
    }

    /// Tells the work to stop. The lease is still renewed until it has.
    fn retire(&self) {
        if let Some(term) = self.term() {
            self.slot.held_leases.remove(self.slot.index, term);
            term.retire();
        }
    }

    /// Frees the lock. No work may be running under it.
    pub(super) fn release(&mut self, election: &Election, cx: &Context) -> Result<(), BoxError> {
        self.retire();
        if let Some((term, _)) = self.held.take() {
            term.end();
        }
        let Some(claimed) = self.last_claim else {
            return Ok(());
        };
        // A write that timed out may have been stored, so on a conflict read and try again.
        for is_second_try in [false, true] {
            if is_second_try {
                self.read(election, cx)?;
            }
            let is_ours = self.elector.is_held_by(&election.identity, claimed);
            if is_ours && self.write(&self.elector.release(), election, cx)? {
                let lock = Arc::clone(&self.name);
                self.slot.reporter.log(move || log::info!(lock = &*lock; "released the lock"));
                break;
            }
        }
        self.last_claim = None;
        Ok(())
    }

    fn write(
        &mut self,
        record: &Record,
        election: &Election,
        cx: &Context,
    ) -> Result<bool, BoxError> {
        let stored = election.call(cx, |lock, cx| lock.write(&self.name, record, cx));
        self.failed_writes = if stored.is_ok() { 0 } else { self.failed_writes.saturating_add(1) };
        let stored = stored?;
        let was_stored = stored.is_some();
        if was_stored {
            self.elector.observe(stored, cx.now());
        }
        Ok(was_stored)
    }

    /// When the term ends if the next write succeeds. It counts from before the write, since others
    /// may count from any moment after it.
    fn next_deadline(&self, election: &Election, cx: &Context) -> Instant {
        let deadline = after(cx.now(), election.renew_deadline);
        self.not_after.map_or(deadline, |limit| limit.min(deadline))
    }
}
