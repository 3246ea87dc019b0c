//! A bound on the request bodies that all connections hold together.

use std::sync::atomic::{AtomicUsize, Ordering};

/// The start of each body is not counted, so that large requests cannot shut out small ones.
const UNCOUNTED: usize = 64 * 1024;

/// The bytes that are left.
#[derive(Debug)]
pub(super) struct Budget(AtomicUsize);

/// One request's part of the budget, which returns on drop.
pub(super) struct Reservation<'a> {
    budget: &'a Budget,
    bytes: usize,
}

impl Budget {
    pub(super) fn new(bytes: usize) -> Self {
        Self(AtomicUsize::new(bytes))
    }

    pub(super) fn reservation(&self) -> Reservation<'_> {
        Reservation { budget: self, bytes: 0 }
    }
}

impl Reservation<'_> {
    /// Whether there is room for the body to reach `length`.
    pub(super) fn grow_to(&mut self, length: usize) -> bool {
        let more: usize = length.saturating_sub(UNCOUNTED + self.bytes);
        let take = |left: usize| left.checked_sub(more);
        let has_room = self.budget.0.try_update(Ordering::Relaxed, Ordering::Relaxed, take).is_ok();
        if has_room {
            self.bytes += more;
        }
        has_room
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        self.budget.0.fetch_add(self.bytes, Ordering::Relaxed);
    }
}
