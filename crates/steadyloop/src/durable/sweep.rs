//! Where to read next, in rows that may appear behind the reader.
//!
//! A position only saves work, and is never trusted: transactions commit out of order. So every
//! hint is followed by a pass from the start. Passes are spaced by what they cost, and reading goes
//! on from the furthest position in between.

use std::time::{Duration, Instant};

/// So that at most 20,000 rows a second are read in vain.
const PAUSE_PER_ROW_SKIPPED: Duration = Duration::from_micros(50);
/// For the removed rows that a database must still step over, which only the time shows.
const PAUSE_PER_TIME_TAKEN: u32 = 4;
/// A read that took longer than this met an outage, which says nothing of the next.
const LONGEST_TIME_TAKEN: Duration = Duration::from_millis(250);

pub(super) struct Sweep<P> {
    start: P,
    furthest: P,
    /// Present while a pass from the start has not reached `furthest`.
    behind: Option<P>,
    may_have_more: bool,
    wants_pass: bool,
    next_pass: Option<Instant>,
}

/// What one read came to.
pub(super) struct Page<P> {
    pub(super) last: Option<P>,
    pub(super) is_final: bool,
    /// The rows that were held already, or are another replica's.
    pub(super) skipped: usize,
    pub(super) took: Duration,
}

impl<P: Clone + Ord> Sweep<P> {
    pub(super) fn new(start: P) -> Self {
        let furthest = start.clone();
        Self {
            start,
            furthest,
            behind: None,
            may_have_more: true,
            wants_pass: true,
            next_pass: None,
        }
    }

    /// Rows may have appeared anywhere.
    pub(super) fn look_everywhere(&mut self) {
        self.wants_pass = true;
        self.may_have_more = true;
    }

    /// Rows may have appeared beyond the furthest position.
    pub(super) fn look_ahead(&mut self) {
        self.may_have_more = true;
    }

    pub(super) fn furthest(&self) -> &P {
        &self.furthest
    }

    /// The position to read from now, if there is reason to.
    pub(super) fn next(&mut self, now: Instant) -> Option<P> {
        if self.wants_pass && self.behind.is_none() && self.next_pass.is_none_or(|at| at <= now) {
            self.wants_pass = false;
            self.behind = Some(self.start.clone());
        }
        self.behind.clone().or_else(|| self.may_have_more.then(|| self.furthest.clone()))
    }

    pub(super) fn advance(&mut self, page: Page<P>, now: Instant) {
        if self.behind.take().is_some() {
            let pause = PAUSE_PER_ROW_SKIPPED * page.skipped as u32
                + page.took.min(LONGEST_TIME_TAKEN) * PAUSE_PER_TIME_TAKEN;
            self.next_pass = Some(self.next_pass.map_or(now, |at| at.max(now)) + pause);
            self.behind = page.last.clone().filter(|last| !page.is_final && *last < self.furthest);
        }
        if let Some(last) = page.last.filter(|last| *last > self.furthest) {
            self.furthest = last;
        }
        self.may_have_more = !page.is_final;
    }

    /// When [`next`](Self::next) will give a position, if nothing else happens.
    pub(super) fn due(&self, now: Instant) -> Option<Instant> {
        if self.may_have_more || self.behind.is_some() {
            return Some(now);
        }
        self.wants_pass.then(|| self.next_pass.unwrap_or(now))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::clock::Clock;

    #[test]
    fn a_read_that_met_a_freeze_puts_the_next_pass_off_by_a_second() {
        let (mut sweep, now) = (Sweep::new(0), Clock::system().now());
        assert_eq!(sweep.next(now), Some(0));
        let took = Duration::from_secs(25);
        sweep.advance(Page { last: Some(9), is_final: true, skipped: 0, took }, now);
        sweep.look_everywhere();
        assert_eq!(sweep.next(now), Some(9));
        assert_eq!(sweep.next(now + Duration::from_secs(1)), Some(0));
    }
}
