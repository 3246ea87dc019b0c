//! Recognises a key that is woken by its own writes, again and again.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::key::{Key, key_text};

/// This many rounds in a row of writing and being woken by that write make a hot loop.
const HOT_STREAK: u32 = 25;
/// A key that rests for this long between rounds is not in a hot loop.
const COOL_AFTER: Duration = Duration::from_secs(2);
const REMEMBERED: usize = 1024;
/// Keys that no longer loop are removed when the table reaches this size, and each time that it doubles.
const FEW: usize = 16;

pub(super) struct HotLoopDetector<K> {
    /// Lets workers skip the lock while no reconcile has written.
    any: AtomicBool,
    last_writes: Mutex<HashMap<K, LastWrites>>,
}

struct LastWrites {
    versions: Vec<u16>,
    at: Instant,
    streak: u32,
}

#[derive(Default)]
pub(super) struct HotLoopVerdict {
    pub(super) woken_by_own_write: bool,
    pub(super) just_turned_hot: bool,
}

impl<K: Key> HotLoopDetector<K> {
    pub(super) fn new() -> Self {
        Self { any: AtomicBool::new(false), last_writes: Mutex::default() }
    }

    /// Notes a reconcile that the change at version `woken_by` caused, and that wrote `versions`.
    pub(super) fn record(
        &self,
        key: &K,
        woken_by: u16,
        versions: Vec<u16>,
        now: Instant,
    ) -> HotLoopVerdict {
        if versions.is_empty() && !self.any.load(Ordering::Acquire) {
            return HotLoopVerdict::default();
        }
        let mut last_writes = self.last_writes.lock();
        let own = last_writes.remove(key).filter(|last| last.versions.contains(&woken_by));
        let woken_by_own_write = own.is_some();
        let streak =
            own.filter(|last| last.is_warm(now)).map_or(0, |last| last.streak.saturating_add(1));
        let wrote = !versions.is_empty();
        if wrote {
            if last_writes.len() >= FEW && last_writes.len().is_power_of_two() {
                last_writes.retain(|_, last| last.is_warm(now));
            }
            if last_writes.len() >= REMEMBERED {
                last_writes.retain(|_, last| last.streak > 1 && last.is_warm(now));
            }
            if last_writes.len() < REMEMBERED {
                last_writes.insert(key.clone(), LastWrites { versions, at: now, streak });
            }
        }
        self.any.store(!last_writes.is_empty(), Ordering::Release);
        HotLoopVerdict { woken_by_own_write, just_turned_hot: wrote && streak == HOT_STREAK }
    }

    pub(super) fn hot(&self, now: Instant) -> Vec<String> {
        let last_writes = self.last_writes.lock();
        let hot =
            last_writes.iter().filter(|(_, last)| last.streak >= HOT_STREAK && last.is_warm(now));
        let mut keys: Vec<String> = hot.map(|(key, _)| key_text(key)).collect();
        keys.sort_unstable();
        keys
    }
}

impl LastWrites {
    fn is_warm(&self, now: Instant) -> bool {
        now.saturating_duration_since(self.at) < COOL_AFTER
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ManualClock;

    #[test]
    fn keys_that_wrote_once_and_went_away_do_not_pile_up() {
        let (keys, time) = (HotLoopDetector::new(), ManualClock::new());
        for key in 0..500 {
            keys.record(&key, 0, vec![1], time.clock().now());
            time.advance(Duration::from_secs(1));
            assert!(keys.last_writes.lock().len() <= FEW);
        }
    }
}
