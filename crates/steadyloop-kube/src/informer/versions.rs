//! Turns resource versions into the growing numbers that the core's informer orders events by.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::{AtomicU64, Ordering};

/// Above every real version, so that the cache does not seem to go back when counting starts.
const FIRST_COUNT: u64 = 1 << 63;

/// Versions are taken as numbers until one is not. From then on they are all opaque, and events
/// are counted in the order of their arrival.
pub(super) struct Versions {
    informer: String,
    /// Zero while versions are numbers.
    count: AtomicU64,
}

impl Versions {
    pub(super) fn new(informer: String) -> Self {
        Self { informer, count: AtomicU64::new(0) }
    }

    pub(super) fn are_opaque(&self) -> bool {
        self.count.load(Ordering::Relaxed) > 0
    }

    /// The version as a number, unless versions are opaque.
    pub(super) fn numeric(&self, version: &str) -> Option<u64> {
        version.parse().ok().filter(|number| *number < FIRST_COUNT && !self.are_opaque())
    }

    /// The number of a list or an event.
    pub(super) fn next(&self, version: &str) -> u64 {
        self.numeric(version).unwrap_or_else(|| {
            if self.count.fetch_max(FIRST_COUNT, Ordering::Relaxed) == 0 {
                log::warn!(
                    "the resource versions of {} are not numbers, so each write and each end of a \
                     watch costs a list",
                    self.informer
                );
            }
            self.count.fetch_add(1, Ordering::Relaxed)
        })
    }

    /// The number of a listed object, which is only compared with the cached one for equality.
    pub(super) fn of_listed(&self, version: &str, object: &str) -> u64 {
        self.numeric(version).unwrap_or_else(|| {
            let mut hasher = DefaultHasher::new();
            object.hash(&mut hasher);
            hasher.finish()
        })
    }
}
