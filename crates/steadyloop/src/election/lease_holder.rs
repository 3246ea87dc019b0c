//! Makes the calls that take, keep and give up one lock.

use std::sync::Arc;

use super::Election;
use super::elector::Elector;
use super::held_leases::HeldLeases;
use super::lock::Record;
use crate::clock::{Alarm, after};
use crate::context::Context;
use crate::failure::BoxError;
use crate::observe::SeatStatus;
use crate::term::Term;

/// Called with a lock's name when it is lost against the holder's will.
pub(crate) type OnLoss = Arc<dyn Fn(&Arc<str>) + Send + Sync>;

/// Where a seat's terms are published.
#[derive(Clone)]
pub(super) struct LeaseSlot {
    pub(super) seats: Arc<HeldLeases>,
    pub(super) number: usize,
    pub(super) on_loss: OnLoss,
}

pub(super) struct LeaseHolder {
    pub(super) name: Arc<str>,
    pub(super) elector: Elector,
    slot: LeaseSlot,
    /// The alarm ends the term on time even while a renewal hangs.
    held: Option<(Term, Alarm)>,
    /// The last term that was claimed here, whose record is ours to replace without waiting.
    last_claim: Option<u64>,
}

impl LeaseSlot {
    fn depose(&self, name: &Arc<str>, term: &Term) {
        term.end();
        if self.seats.vacate(self.number, term) {
            (self.on_loss)(name);
        }
    }
}

impl LeaseHolder {
    pub(super) fn new(name: &str, slot: LeaseSlot) -> Self {
        Self { name: name.into(), elector: Elector::default(), slot, held: None, last_claim: None }
    }

    pub(super) fn term(&self) -> Option<&Term> {
        self.held.as_ref().map(|(term, _)| term)
    }

    pub(super) fn status(&self, cx: &Context) -> SeatStatus {
        let holder = self.elector.holder(cx.now()).map(str::to_owned);
        SeatStatus { holder, term: self.elector.record().term, mine: false, kept_because: None }
    }

    pub(super) fn read(&mut self, election: &Election, cx: &Context) -> Result<(), BoxError> {
        let record = election.lock.read(&self.name, &self.limited(election, cx))?;
        self.elector.observe(record, cx.now());
        Ok(())
    }

    /// Notices a term that has run out, or whose record names another.
    pub(super) fn check_term(&mut self, election: &Election, cx: &Context) {
        let is_lost = |(term, _): &mut (Term, Alarm)| {
            term.is_over(cx.now()) || !self.elector.names(&election.identity, term.token())
        };
        if let Some((term, _)) = self.held.take_if(is_lost) {
            self.slot.depose(&self.name, &term);
        }
    }

    /// Takes the lock, if it was free when it was last read.
    pub(super) fn try_claim(&mut self, election: &Election, cx: &Context) -> Result<(), BoxError> {
        let is_ours =
            self.last_claim.is_some_and(|term| self.elector.names(&election.identity, term));
        if self.elector.holder(cx.now()).is_some() && !is_ours {
            return Ok(());
        }
        let claim = self.elector.claim(&election.identity, election.lease_duration);
        self.last_claim = Some(claim.term);
        // From before the write, since others may count from any moment after it.
        let valid_until = after(cx.now(), election.renew_deadline);
        if self.write(&claim, election, cx)? {
            let term = Term::new(self.elector.record().term, valid_until, &cx.clock);
            self.last_claim = Some(term.token());
            log::info!(lock = &*self.name, term = term.token(); "holding the lock");
            let (slot, name, watched) = (self.slot.clone(), Arc::clone(&self.name), term.clone());
            let expiry = cx.clock.alarm(move |now| {
                if !watched.is_over(now) {
                    return Some(watched.valid_until());
                }
                slot.depose(&name, &watched);
                None
            });
            self.slot.seats.fill(self.slot.number, term.clone());
            expiry.fire_by(valid_until);
            self.held = Some((term, expiry));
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
            let valid_until = after(cx.now(), election.renew_deadline);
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

    /// Tells the work to wind down. The lock is kept until it has.
    pub(super) fn retire(&self) {
        if let Some(term) = self.term() {
            self.slot.seats.vacate(self.slot.number, term);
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
        // Our last write may have been stored without our hearing of it.
        for is_second_try in [false, true] {
            if is_second_try {
                self.read(election, cx)?;
            }
            let is_ours = self.elector.names(&election.identity, claimed);
            if is_ours && self.write(&self.elector.release(), election, cx)? {
                log::info!(lock = &*self.name; "released the lock");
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
        let stored = election.lock.write(&self.name, record, &self.limited(election, cx))?;
        let was_stored = stored.is_some();
        if was_stored {
            self.elector.observe(stored, cx.now());
        }
        Ok(was_stored)
    }

    /// Half of the renew deadline, so that one hung connection leaves time for another try.
    fn limited(&self, election: &Election, cx: &Context) -> Context {
        cx.with_timeout(election.renew_deadline / 2)
    }
}
