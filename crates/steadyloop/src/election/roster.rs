//! The member and shard records of an election, and what they tell of the layout in use.
//!
//! A member record is called `NAME-member-DIGEST-of-COUNT`. The first release leaves out the count
//! and ignores the [layout lock](super::layout_lock), so its count is inferred from the shards.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use super::Election;
use super::elector::Elector;
use super::lock::Record;
use crate::clock::after;
use crate::context::Context;
use crate::failure::BoxError;

/// Two renewals have a whole round between them, in which a replica claims any shard that it lacks.
const RENEWALS_TO_CONFIRM: u32 = 2;

#[derive(Default)]
pub(super) struct Roster {
    /// Every member but this replica, by the name of its record.
    members: BTreeMap<String, Member>,
    shards: BTreeMap<usize, Observed>,
    /// The members that were live when [`obstacle`](Self::obstacle) last looked.
    last_live: BTreeSet<String>,
    /// A member has gone. Until then its peers may not have noticed, and leave its shards unheld.
    unsettled_until: Option<Instant>,
}

struct Member {
    shard_count: Option<usize>,
    observed: Observed,
}

#[derive(Default)]
struct Observed {
    elector: Elector,
    /// How often the record has been seen to change.
    renewals: u32,
}

pub(super) fn member_name(election: &Election) -> String {
    // An identity may hold any text, and a lock's name may not.
    let digest = super::stable_hash(election.identity.as_bytes());
    format!("{}-member-{digest:016x}-of-{}", election.name, election.shards.unwrap_or(0))
}

impl Observed {
    fn observe(&mut self, record: &Record, now: Instant) {
        let seen = &self.elector.record().revision;
        if !seen.is_empty() && *seen != record.revision {
            self.renewals = self.renewals.saturating_add(1);
        }
        self.elector.observe(Some(record.clone()), now);
    }
}

impl Roster {
    /// Lists the election's records, and returns them by name.
    pub(super) fn refresh(
        &mut self,
        election: &Election,
        cx: &Context,
    ) -> Result<BTreeMap<String, Record>, BoxError> {
        let prefix = format!("{}-", election.name);
        let listed = election.call(cx, |lock, cx| lock.list(&prefix, cx))?;
        let records: BTreeMap<String, Record> = listed.into_iter().collect();
        let now = cx.now();
        let own = member_name(election);
        self.members.retain(|name, _| records.contains_key(name));
        self.shards.retain(|shard, _| records.contains_key(&election.shard_name(*shard)));
        for (name, record) in records.iter().filter(|(name, _)| **name != own) {
            let suffix = name.strip_prefix(&prefix).unwrap_or_default();
            if let Some(shard) = parse_shard(suffix) {
                self.shards.entry(shard).or_default().observe(record, now);
            } else if let Some(shard_count) = parse_member(suffix) {
                let new = || Member { shard_count, observed: Observed::default() };
                self.members.entry(name.clone()).or_insert_with(new).observed.observe(record, now);
            }
        }
        Ok(records)
    }

    /// The record names of the other live members.
    pub(super) fn live_members(&self, now: Instant) -> impl Iterator<Item = &str> {
        let is_live = move |member: &Member| member.observed.elector.holder(now).is_some();
        self.members.iter().filter(move |(_, member)| is_live(member)).map(|(name, _)| &**name)
    }

    pub(super) fn highest_term(&self) -> u64 {
        self.shards.values().map(|shard| shard.elector.record().term).max().unwrap_or(0)
    }

    /// Why this replica may not start with its layout yet, if there is a reason.
    pub(super) fn obstacle(&mut self, election: &Election, now: Instant) -> Option<String> {
        let count = election.shards.unwrap_or(0);
        let live: BTreeSet<String> = self.live_members(now).map(str::to_owned).collect();
        if !self.last_live.is_subset(&live) {
            self.unsettled_until = Some(after(now, election.lease_duration));
        }
        self.last_live = live;
        let mut peer_is_named = false;
        let mut peer_is_running = false;
        let mut unconfirmed = None;
        let mut uncounted = None;
        for Member { shard_count, observed } in self.members.values() {
            let Some(holder) = observed.elector.holder(now) else { continue };
            match *shard_count {
                Some(theirs) if theirs != count => {
                    return Some(format!("{holder} uses {theirs} shards"));
                }
                Some(_) => {
                    peer_is_named = true;
                    peer_is_running |= observed.renewals > 0;
                }
                None if observed.renewals < RENEWALS_TO_CONFIRM => unconfirmed = Some(holder),
                None => uncounted = Some(holder),
            }
        }
        let held: BTreeMap<usize, &str> = (self.shards.iter())
            .filter_map(|(shard, observed)| Some((*shard, observed.elector.holder(now)?)))
            .collect();
        let Some(stranger) = unconfirmed.or(uncounted).filter(|_| !peer_is_running) else {
            // With no member to vouch for it, a held shard may be one of any count.
            let (shard, holder) = held.iter().find(|(_, holder)| **holder != election.identity)?;
            return (!peer_is_named).then(|| format!("{holder} holds shard {shard}"));
        };
        if count == 0 {
            return Some(format!("{stranger} uses shards"));
        }
        if !held.keys().copied().eq(0..count) || self.unsettled_until > Some(now) {
            let reason = format!("{stranger} and its peers hold {} shards for now", held.len());
            let members = self.members.values_mut().filter(|member| member.shard_count.is_none());
            for observed in
                members.map(|member| &mut member.observed).chain(self.shards.values_mut())
            {
                observed.renewals = 0;
            }
            return Some(reason);
        }
        // A shard that is not renewed may be left over from a larger count.
        let is_confirmed = unconfirmed.is_none()
            && self.shards.range(..count).all(|(_, shard)| shard.renewals > 0);
        (!is_confirmed).then(|| format!("the shard count of {stranger} is not confirmed yet"))
    }

    /// A replica that has joined with more shards. One of the first release does not wait.
    pub(super) fn intruder(&self, count: usize, now: Instant) -> Option<(usize, &str)> {
        let mut renewed = self.shards.range(count..).filter(|(_, shard)| shard.renewals > 0);
        renewed.find_map(|(number, shard)| Some((*number, shard.elector.holder(now)?)))
    }

    /// Removes expired members, and frees expired shards of a larger count, so that the next replica
    /// to start does not wait for them. The shards' records stay, for their terms.
    pub(super) fn remove_expired(&self, election: &Election, cx: &Context) -> Result<(), BoxError> {
        let now = cx.now();
        let cx = election.call_context(cx);
        let mut result = Ok(());
        for (name, Member { observed, .. }) in &self.members {
            if observed.elector.holder(now).is_none() {
                let revision = &observed.elector.record().revision;
                result = result.and(election.lock.remove(name, revision, &cx));
            }
        }
        for (shard, Observed { elector, .. }) in self.shards.range(election.shards.unwrap_or(0)..) {
            if elector.record().holder.is_some() && elector.holder(now).is_none() {
                cx.cutoff().check()?;
                let name = election.shard_name(*shard);
                result = result.and(election.lock.write(&name, &elector.release(), &cx).map(drop));
            }
        }
        result
    }
}

fn parse_shard(suffix: &str) -> Option<usize> {
    let digits = suffix.strip_prefix("shard-")?;
    digits.parse().ok().filter(|shard: &usize| shard.to_string() == digits)
}

/// The member's shard count, if it gives one. `None` if this is not a member's record.
fn parse_member(suffix: &str) -> Option<Option<usize>> {
    let (digest, rest) = suffix.strip_prefix("member-")?.split_at_checked(16)?;
    u64::from_str_radix(digest, 16).ok()?;
    if rest.is_empty() { Some(None) } else { rest.strip_prefix("-of-")?.parse().ok().map(Some) }
}
