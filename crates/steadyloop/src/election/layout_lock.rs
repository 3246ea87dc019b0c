//! The record `NAME`, which the replicas of a sharded election hold together.
//!
//! A layout is a number of shards, or none.
//!
//! This is the record that an unsharded leader holds, and its holder names the number of shards. So
//! one layout runs at a time, and an unsharded replica needs no other record to know it. Its term is
//! raised before any shard is claimed at that term, so every later claim, in any layout, is higher.

use std::time::{Duration, Instant};

use super::Election;
use super::elector::Elector;
use super::lock::Record;
use crate::clock::after;
use crate::context::Context;
use crate::failure::BoxError;

const MAX_ATTEMPTS: usize = 5;

pub(super) struct LayoutLock {
    holder: String,
    elector: Elector,
    /// When the last successful read began.
    read_at: Option<Instant>,
    /// Until when shards may be claimed and renewed.
    valid_until: Option<Instant>,
}

/// The number of shards, if `holder` stands for a sharded election's replicas.
pub(super) fn shard_count(holder: &str) -> Option<usize> {
    holder.strip_prefix("steadyloop-shards-")?.parse().ok()
}

impl LayoutLock {
    pub(super) fn new(shards: usize) -> Self {
        Self {
            holder: format!("steadyloop-shards-{shards}"),
            elector: Elector::default(),
            read_at: None,
            valid_until: None,
        }
    }

    /// Until when shards may be claimed and renewed, if they may be at `now`.
    pub(super) fn valid_until(&self, now: Instant) -> Option<Instant> {
        self.valid_until.filter(|until| now < *until)
    }

    /// Who else holds the record, in words.
    pub(super) fn rival(&self, now: Instant) -> Option<String> {
        let holder = self.elector.holder(now).filter(|holder| *holder != self.holder)?;
        Some(match shard_count(holder) {
            Some(count) => format!("other replicas use {count} shards"),
            None => format!("{holder} leads without shards"),
        })
    }

    pub(super) fn read(&mut self, election: &Election, cx: &Context) -> Result<(), BoxError> {
        let started = cx.now();
        let record = election.call(cx, |lock, cx| lock.read(&election.name, cx))?;
        self.elector.observe(record, cx.now());
        self.read_at = Some(started);
        if self.rival(cx.now()).is_some() {
            self.valid_until = None;
        }
        Ok(())
    }

    /// Takes or renews the record, with a term of at least `highest_term`.
    pub(super) fn renew(
        &mut self,
        highest_term: u64,
        election: &Election,
        cx: &Context,
    ) -> Result<(), BoxError> {
        let previous_read = self.read_at;
        if self.write(highest_term, election, cx)? {
            return Ok(());
        }
        self.read(election, cx)?;
        // A peer that renewed it between the two reads has done so for this replica too.
        if self.is_ours() {
            let renewed_until = previous_read.map(|read| after(read, election.renew_deadline));
            self.valid_until = self.valid_until.max(renewed_until);
        }
        Ok(())
    }

    /// Stores and returns a term above `highest_term` and above every term reserved before.
    pub(super) fn reserve_term(
        &mut self,
        highest_term: u64,
        election: &Election,
        cx: &Context,
    ) -> Result<Option<u64>, BoxError> {
        for _ in 0..MAX_ATTEMPTS {
            if self.valid_until(cx.now()).is_none() || !self.is_ours() {
                break;
            }
            let term = self.elector.record().term.max(highest_term).saturating_add(1);
            if self.write(term, election, cx)? {
                return Ok(Some(term));
            }
            self.read(election, cx)?;
        }
        Ok(None)
    }

    /// Whether this replica has ever held the record, and has seen no rival since.
    pub(super) fn was_held(&self) -> bool {
        self.valid_until.is_some()
    }

    /// Frees the record, unless it has been written since it was last read.
    pub(super) fn release(
        &mut self,
        highest_term: u64,
        election: &Election,
        cx: &Context,
    ) -> Result<(), BoxError> {
        self.valid_until = None;
        if self.is_ours() {
            let mut record = self.elector.release();
            record.term = record.term.max(highest_term);
            election.lock.write(&election.name, &record, cx)?;
        }
        Ok(())
    }

    fn is_ours(&self) -> bool {
        self.elector.record().holder.as_ref() == Some(&self.holder)
    }

    fn write(&mut self, term: u64, election: &Election, cx: &Context) -> Result<bool, BoxError> {
        let seen = self.elector.record();
        // A shard that is renewed just before `valid_until` is held for a whole lease after it.
        let needed = election.lease_duration + election.renew_deadline;
        let needed_by_peers = if self.is_ours() { seen.duration } else { Duration::ZERO };
        let record = Record {
            holder: Some(self.holder.clone()),
            duration: needed.max(needed_by_peers),
            term: seen.term.max(term),
            ..seen.clone()
        };
        let valid_until = after(cx.now(), election.renew_deadline);
        let stored = election.call(cx, |lock, cx| lock.write(&election.name, &record, cx))?;
        let was_stored = stored.is_some();
        if was_stored {
            self.elector.observe(stored, cx.now());
            self.valid_until = Some(valid_until);
        }
        Ok(was_stored)
    }
}
