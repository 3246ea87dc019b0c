//! The core's guarantees, through its public API.

mod broken_sources;
mod caches;
mod controllers;
mod controls;
mod elections;
mod fake_table;
#[cfg(unix)]
mod file_locks;
mod handovers;
mod isolation;
mod lifecycle;
mod locks;
mod loops;
mod odd_keys;
mod probe;
mod queue;
mod queue_model;
mod reports;
mod resharding;
mod retries;
mod service;
mod stops;
mod time_limits;
mod writes;

use std::time::Duration;

/// Longer than any test takes: it only turns a hang into a failure.
const PATIENT: Duration = Duration::from_secs(120);

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// Starts a thread that is not scoped, so that a failing test does not wait for it.
fn spawn<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> std::thread::JoinHandle<T> {
    std::thread::Builder::new().name("test".to_owned()).spawn(work).unwrap()
}
