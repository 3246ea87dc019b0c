//! How replicas divide the shards: each says that it is there, and takes its fair share.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Election;
use super::elector::Elector;
use super::held_leases::HeldLeases;
use super::lease_holder::{LeaseHolder, LeaseSlot};
use super::lock::Record;
use crate::context::Context;
use crate::failure::BoxError;
use crate::term::Term;

/// A replica's presence is a lock of its own, which only it takes.
pub(super) struct Membership {
    own: LeaseHolder,
    others: BTreeMap<String, Elector>,
}

impl Membership {
    pub(super) fn new(election: &Election) -> Self {
        // An identity may hold any text, and a lock's name may not.
        let digest = super::stable_hash(election.identity.as_bytes());
        let name = format!("{}-member-{digest:016x}", election.name);
        let seats = HeldLeases::new(election.initial_status(1), false);
        let slot = LeaseSlot { seats, number: 0, on_loss: Arc::new(|_| ()) };
        Self { own: LeaseHolder::new(&name, slot), others: BTreeMap::new() }
    }

    /// Looks at every lock, and renews those that are held.
    pub(super) fn keep(
        &mut self,
        shards: &mut [LeaseHolder],
        election: &Election,
        cx: &Context,
    ) -> Result<(), BoxError> {
        let looked = self.look(shards, election, cx);
        let mut kept: Result<(), BoxError> = Ok(());
        for lease in shards.iter_mut().chain([&mut self.own]) {
            lease.check_term(election, cx);
            kept = kept.and(if lease.term().is_some_and(Term::has_retired) {
                lease.release(election, cx)
            } else {
                lease.renew(election, cx)
            });
        }
        looked.and(kept)
    }

    /// Gives up or takes shards, to hold a fair share.
    pub(super) fn share(
        &mut self,
        shards: &mut [LeaseHolder],
        election: &Election,
        cx: &Context,
    ) -> Result<(), BoxError> {
        if self.own.term().is_none() {
            return self.own.try_claim(election, cx);
        }
        self.rebalance(shards, election, cx)?;
        self.forget_departed(election, cx)
    }

    pub(super) fn leave(&mut self, election: &Election, cx: &Context) -> Result<(), BoxError> {
        self.own.release(election, cx)?;
        let record = self.own.elector.record();
        if record.holder.is_some() || record.revision.is_empty() {
            return Ok(());
        }
        election.lock.remove(&self.own.name, &record.revision, cx)
    }

    fn look(
        &mut self,
        shards: &mut [LeaseHolder],
        election: &Election,
        cx: &Context,
    ) -> Result<(), BoxError> {
        let limited = cx.with_timeout(election.renew_deadline / 2);
        let listed = election.lock.list(&format!("{}-", election.name), &limited)?;
        let mut records: BTreeMap<String, Record> = listed.into_iter().collect();
        let now = cx.now();
        for lease in shards.iter_mut().chain([&mut self.own]) {
            lease.elector.observe(records.remove(&*lease.name), now);
        }
        let prefix = format!("{}-member-", election.name);
        records.retain(|name, _| name.starts_with(&prefix));
        self.others.retain(|name, _| records.contains_key(name));
        for (name, record) in records {
            self.others.entry(name).or_default().observe(Some(record), now);
        }
        Ok(())
    }

    fn rebalance(
        &self,
        shards: &mut [LeaseHolder],
        election: &Election,
        cx: &Context,
    ) -> Result<(), BoxError> {
        let is_present = |(_, elector): &(&String, &Elector)| elector.holder(cx.now()).is_some();
        let others: Vec<&str> =
            self.others.iter().filter(is_present).map(|(name, _)| &**name).collect();
        let rank = others.iter().filter(|name| **name < &*self.own.name).count();
        let replicas = others.len() + 1;
        let share = shards.len() / replicas + usize::from(rank < shards.len() % replicas);

        let is_kept = |lease: &LeaseHolder| lease.term().is_some_and(|term| !term.is_retiring());
        for surplus in shards.iter_mut().filter(|lease| is_kept(lease)).skip(share) {
            surplus.retire();
            if surplus.term().is_some_and(Term::has_retired) {
                surplus.release(election, cx)?;
            }
        }
        let mut missing =
            share.saturating_sub(shards.iter().filter(|lease| is_kept(lease)).count());
        // Each replica starts looking at a different place, so that they seldom collide.
        let (later, first) = shards.split_at_mut(shards.len() * rank / replicas);
        for lease in first.iter_mut().chain(later) {
            if missing > 0 && lease.term().is_none() {
                lease.try_claim(election, cx)?;
                missing -= usize::from(lease.term().is_some());
            }
        }
        Ok(())
    }

    fn forget_departed(&self, election: &Election, cx: &Context) -> Result<(), BoxError> {
        let mut departed =
            self.others.iter().filter(|(_, elector)| elector.holder(cx.now()).is_none());
        departed.try_for_each(|(name, elector)| {
            let limited = cx.with_timeout(election.renew_deadline / 2);
            election.lock.remove(name, &elector.record().revision, &limited)
        })
    }
}
