//! How replicas divide the shards: each holds a member lease, counts the live members, and
//! acquires or releases shards until it has an equal part of them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Election;
use super::held_leases::HeldLeases;
use super::layout_lock::LayoutLock;
use super::lease_holder::{LeaseHolder, LeaseSlot};
use super::roster::{Roster, member_name};
use crate::clock::after;
use crate::context::Context;
use crate::failure::BoxError;
use crate::observe::Reporter;
use crate::stop::Stopped;
use crate::term::Term;

/// Low, because a replica takes only as many shards as it can renew in a third of the renew deadline.
const SHARDS_PER_THREAD: usize = 2;
const MAX_THREADS: usize = 48;

/// One replica's membership of a sharded election.
pub(super) struct Membership {
    /// A heartbeat: no other replica competes for it.
    member_lease: LeaseHolder,
    roster: Roster,
    layout: LayoutLock,
    /// How long the shards' renewals took in this round.
    renewal_time: Duration,
    /// Others hand shards to a member, and count on it to have seen what vanishes from then on. So
    /// it joins them once its sources are synced, or at this moment if one of those is broken.
    joins_by: Option<Instant>,
}

impl Membership {
    pub(super) fn new(
        election: &Election,
        shards: usize,
        reporter: &Reporter,
        cx: &Context,
    ) -> Self {
        let now = cx.now();
        let held_leases = HeldLeases::new(election, None);
        let slot = LeaseSlot {
            held_leases,
            index: 0,
            on_loss: Arc::new(|_| ()),
            clock: cx.clock().clone(),
            reporter: reporter.clone(),
        };
        Self {
            member_lease: LeaseHolder::new(&member_name(election), slot),
            roster: Roster::default(),
            layout: LayoutLock::new(shards),
            renewal_time: Duration::ZERO,
            joins_by: Some(after(now, election.lease_duration)),
        }
    }

    pub(super) fn sources_are_synced(&mut self) {
        self.joins_by = None;
    }

    /// One round. A failure of one record's write holds up no other record.
    pub(super) fn try_acquire_or_renew(
        &mut self,
        shards: &mut [LeaseHolder],
        may_acquire: bool,
        election: &Election,
        cx: &Context,
    ) -> Result<(), BoxError> {
        // The layout lock comes first, so that a write to it fails if the list is out of date.
        let read = self.layout.read(election, cx);
        let observed = read.and_then(|()| self.observe(shards, election, cx));
        let may_acquire = may_acquire && observed.is_ok();
        let renewed = self.renew(shards, may_acquire, election, cx);
        let acquired = if may_acquire && self.layout.valid_until(cx.now()).is_some() {
            self.join_or_rebalance(shards, election, cx)
        } else {
            Ok(())
        };
        observed.and(renewed).and(acquired)
    }

    /// Removes this replica's record. The last replica to leave frees the layout lock.
    pub(super) fn leave(&mut self, election: &Election, cx: &Context) -> Result<(), BoxError> {
        self.member_lease.release(election, cx)?;
        let record = self.member_lease.elector.record();
        if record.holder.is_none() && !record.revision.is_empty() {
            election.lock.remove(&self.member_lease.name, &record.revision, cx)?;
        }
        if self.layout.was_held() {
            self.layout.read(election, cx)?;
            self.roster.refresh(election, cx)?;
            if self.roster.live_members(cx.now()).next().is_none() {
                self.layout.release(self.roster.highest_term(), election, cx)?;
            }
        }
        Ok(())
    }

    fn observe(
        &mut self,
        shards: &mut [LeaseHolder],
        election: &Election,
        cx: &Context,
    ) -> Result<(), BoxError> {
        let mut records = self.roster.refresh(election, cx)?;
        let now = cx.now();
        for lease in shards.iter_mut().chain([&mut self.member_lease]) {
            lease.elector.observe(records.remove(&*lease.name), now);
        }
        Ok(())
    }

    /// Renews the layout lock, or takes it if it may, and then renews what is held under it.
    fn renew(
        &mut self,
        shards: &mut [LeaseHolder],
        may_acquire: bool,
        election: &Election,
        cx: &Context,
    ) -> Result<(), BoxError> {
        let has_joined = self.layout.valid_until(cx.now()).is_some();
        let mut obstacle = self.layout.rival(cx.now());
        if obstacle.is_none() && !has_joined && may_acquire {
            obstacle = self.roster.obstacle(election, cx.now());
        }
        let layout_renewed = match obstacle {
            Some(obstacle) => Err(election.layout_conflict(&obstacle)),
            None if has_joined || may_acquire => {
                self.layout.renew(self.roster.highest_term(), election, cx)
            }
            None => Ok(()),
        };
        let Some(layout_valid_until) = self.layout.valid_until(cx.now()) else {
            shards.iter_mut().for_each(LeaseHolder::depose);
            // Others leave a share of the shards to every member, so one that waits must not be one.
            return layout_renewed.and(self.member_lease.release(election, cx));
        };

        self.member_lease.check_term(election, cx);
        let member_renewed = self.member_lease.renew(election, cx);
        let started = cx.now();
        let held = shards.iter_mut().filter(|lease| lease.term().is_some()).collect();
        let shards_renewed = for_each_lease(held, cx, |lease| {
            lease.check_term(election, cx);
            if lease.term().is_some_and(Term::has_retired) {
                return lease.release(election, cx);
            }
            lease.not_after = Some(layout_valid_until + election.renew_deadline);
            lease.renew(election, cx)
        });
        self.renewal_time = cx.now() - started;
        layout_renewed.and(member_renewed).and(shards_renewed)
    }

    /// Acquires the member lease first, so that others have a round to release shards for it.
    fn join_or_rebalance(
        &mut self,
        shards: &mut [LeaseHolder],
        election: &Election,
        cx: &Context,
    ) -> Result<(), BoxError> {
        if self.member_lease.term().is_none() {
            let has_peers = self.roster.live_members(cx.now()).next().is_some();
            if has_peers && self.joins_by.is_some_and(|at| cx.now() < at) {
                return Ok(());
            }
            return self.member_lease.try_claim(0, election, cx);
        }
        let rebalanced = self.rebalance(shards, election, cx);
        rebalanced.and(self.roster.remove_expired(election, cx))?;
        match self.roster.intruder(shards.len(), cx.now()) {
            None => Ok(()),
            Some((shard, holder)) => Err(format!(
                "{holder} holds shard {shard}, but this replica has {} shards, so keys may run on \
                 both: stop one of them",
                shards.len()
            )
            .into()),
        }
    }

    fn rebalance(
        &mut self,
        shards: &mut [LeaseHolder],
        election: &Election,
        cx: &Context,
    ) -> Result<(), BoxError> {
        let others: Vec<&str> = self.roster.live_members(cx.now()).collect();
        let rank = others.iter().filter(|name| **name < &*self.member_lease.name).count();
        let replicas = others.len() + 1;
        let target = shards.len() / replicas + usize::from(rank < shards.len() % replicas);

        let is_active = |lease: &LeaseHolder| lease.term().is_some_and(|term| !term.is_retiring());
        let mut retired = Vec::new();
        let mut active = shards.iter_mut().filter(|lease| is_active(lease));
        active.by_ref().take(target).filter_map(|kept| kept.term()).for_each(Term::cancel_handover);
        for surplus in active {
            surplus.hand_over(cx.now());
            if surplus.term().is_some_and(Term::has_retired) {
                retired.push(surplus);
            }
        }
        let released = for_each_lease(retired, cx, |lease| lease.release(election, cx));

        let missing = target.saturating_sub(shards.iter().filter(|lease| is_active(lease)).count());
        // Each replica starts at a different shard, so that their claims seldom conflict.
        let (later, first) = shards.split_at_mut(shards.len() * rank / replicas);
        let is_free = |lease: &&mut LeaseHolder| lease.can_claim(election, cx.now());
        let free = first.iter_mut().chain(later).filter(is_free).collect();
        released.and(self.acquire(free, missing, election, cx))
    }

    /// Claims up to `missing` of the `free` shards, but no more than it has time to renew.
    fn acquire(
        &mut self,
        mut free: Vec<&mut LeaseHolder>,
        mut missing: usize,
        election: &Election,
        cx: &Context,
    ) -> Result<(), BoxError> {
        if missing == 0 || free.is_empty() {
            return Ok(());
        }
        let Some(term) = self.layout.reserve_term(self.roster.highest_term(), election, cx)? else {
            return Ok(());
        };
        let layout_valid_until = self.layout.valid_until(cx.now()).unwrap_or(cx.now());
        // A third, so that every lease outlasts one failed round.
        let deadline = cx.now() + (election.renew_deadline / 3).saturating_sub(self.renewal_time);
        free.sort_by_key(|lease| lease.failed_writes);
        let mut untried = &mut free[..];
        let mut result = Ok(());
        while missing > 0 && !untried.is_empty() {
            let (batch, rest) = untried.split_at_mut(missing.min(untried.len()));
            untried = rest;
            let leases = batch.iter_mut().map(|lease| &mut **lease).collect();
            result = result.and(for_each_lease(leases, cx, |lease| {
                if cx.now() >= deadline {
                    return Err(
                        "the lock's writes are too slow for this replica to take its share \
                                of the shards: use fewer shards, more replicas or a longer renew \
                                deadline"
                            .into(),
                    );
                }
                lease.not_after = Some(layout_valid_until + election.renew_deadline);
                lease.try_claim(term, election, cx)
            }));
            missing -= batch.iter().filter(|lease| lease.term().is_some()).count();
        }
        result
    }
}

/// Calls `action` on every lease, on several threads if there are many, and returns the first error.
pub(super) fn for_each_lease(
    leases: Vec<&mut LeaseHolder>,
    cx: &Context,
    action: impl Fn(&mut LeaseHolder) -> Result<(), BoxError> + Sync,
) -> Result<(), BoxError> {
    let threads = leases.len().div_ceil(SHARDS_PER_THREAD).min(MAX_THREADS);
    let results =
        cx.detached().fan_out(leases, threads, |lease, _| Ok::<_, Stopped>(action(lease)));
    results?.into_iter().collect()
}
