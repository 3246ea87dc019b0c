//! A mutex for which the one who waits pays, and not the one who holds it.
//!
//! The queue's lock is held for about 100 ns. A thread that parks on it makes the holder enter the
//! kernel to wake it, which takes many times that. Threads that retry at once do no better, since
//! they drag the queue's memory from core to core for each key.

use std::time::Duration;

use parking_lot::MutexGuard;

const SPINS: u32 = 2;
const PAUSES_PER_SPIN: u32 = 16;
/// Long enough for the holder to get through hundreds of keys undisturbed.
const NAP: Duration = Duration::from_micros(100);
/// After these a thread parks after all, and then it cannot be passed over for long.
const NAPS: u32 = 32;

/// Aligned so that it shares no cache line with what is read without it.
#[repr(align(128))]
pub(crate) struct Mutex<T>(parking_lot::Mutex<T>);

impl<T> Mutex<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(parking_lot::Mutex::new(value))
    }

    #[inline]
    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        self.0.try_lock().unwrap_or_else(|| self.lock_contended())
    }

    #[cold]
    #[allow(
        clippy::disallowed_methods,
        reason = "a wait for a lock is on no clock but the system's"
    )]
    fn lock_contended(&self) -> MutexGuard<'_, T> {
        for round in 0..SPINS + NAPS {
            if round < SPINS {
                (0..PAUSES_PER_SPIN).for_each(|_| std::hint::spin_loop());
            } else {
                std::thread::sleep(NAP);
            }
            if let Some(guard) = self.0.try_lock() {
                return guard;
            }
        }
        self.0.lock()
    }
}
