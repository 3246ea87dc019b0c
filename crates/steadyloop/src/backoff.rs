//! Delays that grow with each failure.

use std::time::Duration;

use crate::clock::FOREVER;
use crate::random::Random;

/// A delay that doubles with each failure, up to a cap. It is never zero and never overflows.
///
/// The default goes from 5 ms to 5 minutes, with 10% of jitter.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Backoff {
    first: Duration,
    cap: Duration,
    jitter: f64,
}

impl Backoff {
    /// Waits `first` after one failure, and doubles up to `cap`, without jitter.
    pub fn new(first: Duration, cap: Duration) -> Self {
        let first = first.clamp(Duration::from_micros(1), FOREVER);
        Self { first, cap: cap.clamp(first, FOREVER), jitter: 0.0 }
    }

    /// Lengthens each delay by a random part of itself, up to `fraction`.
    #[must_use]
    pub fn jitter(self, fraction: f64) -> Self {
        Self { jitter: fraction, ..self }
    }

    /// How long to wait after `failures` failures in a row, counted from 1.
    pub fn delay(&self, failures: u32, random: &Random) -> Duration {
        let nanos = self.first.as_nanos() << failures.saturating_sub(1).min(64);
        let plain = Duration::from_nanos_u128(nanos.min(self.cap.as_nanos()));
        jittered(plain, self.jitter, random)
    }
}

impl Default for Backoff {
    fn default() -> Self {
        Self::new(Duration::from_millis(5), Duration::from_secs(300)).jitter(0.1)
    }
}

pub(crate) fn jittered(delay: Duration, fraction: f64, random: &Random) -> Duration {
    if fraction > 0.0 {
        let extra = delay.as_secs_f64() * fraction * random.fraction();
        delay.saturating_add(Duration::try_from_secs_f64(extra).unwrap_or(FOREVER))
    } else {
        delay
    }
}
