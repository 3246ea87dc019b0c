//! The one generator behind every random choice.

use std::sync::Arc;

use parking_lot::Mutex;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{Rng, SeedableRng};

use crate::clock::fresh_seed;

/// Random numbers from xoshiro256++, which are the same for one seed on every machine.
///
/// Clones share one stream. It is not fit for secrets.
#[derive(Clone, Debug)]
pub struct Random(Arc<Mutex<Xoshiro256PlusPlus>>);

impl Random {
    /// A stream that differs on every call.
    pub fn new() -> Self {
        Self::seeded(fresh_seed())
    }

    /// The stream of `seed`.
    pub fn seeded(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(Xoshiro256PlusPlus::seed_from_u64(seed))))
    }

    /// A separate stream, seeded from this one.
    #[must_use]
    pub fn fork(&self) -> Self {
        Self::seeded(self.next_u64())
    }

    /// Any 64 bits.
    pub fn next_u64(&self) -> u64 {
        self.0.lock().next_u64()
    }

    /// A number in `0..bound`, or 0 if that is empty.
    pub fn below(&self, bound: usize) -> usize {
        // Not rand's ranges: their results may change between its releases, and a seed must not.
        ((u128::from(self.next_u64()) * bound as u128) >> 64) as usize
    }

    /// A number in `0.0..1.0`.
    pub fn fraction(&self) -> f64 {
        (self.next_u64() >> 11) as f64 / (1u64 << 53) as f64
    }
}

impl Default for Random {
    fn default() -> Self {
        Self::new()
    }
}
