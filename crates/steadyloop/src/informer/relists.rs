//! When barriers may ask for a list, and which events the last relist skipped.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use crate::clock::after;

const FIRST_GAP: Duration = Duration::from_secs(1);
const LONGEST_GAP: Duration = Duration::from_secs(15);
/// A list that is asked for this long after the last one starts the backoff afresh.
const QUIET_AFTER: Duration = Duration::from_secs(30);

/// Spaces out the lists that barriers ask for: the first is at once, and each gap is twice the last.
#[derive(Default)]
pub(super) struct ListPacer {
    gap: Duration,
    last_finished: Option<Instant>,
    is_listing: bool,
}

impl ListPacer {
    /// When the next list may begin, unless one is on its way.
    pub(super) fn next_turn(&self, now: Instant) -> Option<Instant> {
        (!self.is_listing).then(|| self.last_finished.map_or(now, |last| after(last, self.gap)))
    }

    pub(super) fn take_turn(&mut self, now: Instant) {
        let was_quiet = self.last_finished.is_none_or(|last| after(last, QUIET_AFTER) <= now);
        self.gap = if was_quiet { FIRST_GAP } else { (self.gap * 2).clamp(FIRST_GAP, LONGEST_GAP) };
        self.is_listing = true;
    }

    /// Any list has begun, whoever asked for it.
    pub(super) fn began(&mut self) {
        self.is_listing = true;
    }

    pub(super) fn finished(&mut self, now: Instant) {
        self.last_finished = Some(now);
        self.is_listing = false;
    }
}

/// The versions that a relist jumped over. Their events are never seen.
pub(super) struct SkippedVersions {
    after: u64,
    through: u64,
    /// Those of them that the list reported as changes, since the object was still at that version.
    reported: BTreeSet<u64>,
    finished: Instant,
    /// When the relist before this one finished. What that one skipped is not kept.
    previous_finished: Option<Instant>,
}

impl SkippedVersions {
    pub(super) fn new(
        previous: Option<&Self>,
        (after, through): (u64, u64),
        reported: BTreeSet<u64>,
        finished: Instant,
    ) -> Self {
        let previous_finished = previous.map(|previous| previous.finished);
        Self { after, through, reported, finished, previous_finished }
    }

    /// Whether a write at `version`, by a reconcile that began at `began`, may have caused no event.
    /// A write that changed nothing has an old version, which only an earlier relist can have skipped.
    pub(super) fn may_hide(&self, version: u64, began: Instant) -> bool {
        if version <= self.after {
            return self.previous_finished.is_some_and(|finished| finished >= began);
        }
        version <= self.through && self.finished >= began && !self.reported.contains(&version)
    }
}
