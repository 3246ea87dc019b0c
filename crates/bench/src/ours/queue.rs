//! The work queue on its own.

use std::thread;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use steadyloop::crossbeam_channel::bounded;
use steadyloop::{BoxError, WorkQueue};

use super::{check_count, distinct_keys};
use crate::usage::resident_bytes;

const KEYS: usize = 1_000_000;
const WAKES: usize = 2000;

pub(super) fn throughput(workers: usize) -> Result<(), BoxError> {
    let (keys, queue) = (distinct_keys(KEYS), WorkQueue::<String>::new());
    let (taken, took) = thread::scope(|scope| {
        let work = || std::iter::from_fn(|| queue.get()).count();
        let workers: Vec<_> = (0..workers).map(|_| scope.spawn(work)).collect();
        let start = Instant::now();
        keys.into_iter().for_each(|key| queue.add(key));
        queue.drain();
        (workers.into_iter().filter_map(|worker| worker.join().ok()).sum(), start.elapsed())
    });
    check_count("keys were taken", taken, KEYS)?;
    println!("rate {}", KEYS as f64 / took.as_secs_f64() / 1e6);
    Ok(())
}

pub(super) fn delayed() -> Result<(), BoxError> {
    let (mut keys, queue) = (distinct_keys(KEYS), WorkQueue::<String>::new());
    let (before, start) = (resident_bytes()?, Instant::now());
    // Drained in place, so that freeing the vector does not count in our favour.
    for (number, key) in (0u64..).zip(keys.drain(..)) {
        queue.add_after(key, Duration::from_millis(3_600_000 + number * 7919 % 60_000));
    }
    queue.add_after("last".to_owned(), Duration::from_micros(1));
    if queue.get().is_none_or(|key| *key != "last") {
        return Err("a key was not delayed".into());
    }
    println!("time {}", start.elapsed().as_nanos() as f64 / KEYS as f64);
    println!("memory {}", (resident_bytes()? - before) / KEYS as f64);
    Ok(())
}

pub(super) fn wake() -> Result<(), BoxError> {
    let queue = WorkQueue::new();
    median_wake(|| queue.add("key"), || queue.get().map(|_key| Instant::now()))
}

pub(super) fn condvar_wake() -> Result<(), BoxError> {
    let (is_set, changed) = (Mutex::new(false), Condvar::new());
    let signal = || {
        *is_set.lock() = true;
        changed.notify_one();
    };
    median_wake(signal, || {
        let mut is_set = is_set.lock();
        changed.wait_while(&mut is_set, |is_set| !*is_set);
        *is_set = false;
        Some(Instant::now())
    })
}

fn median_wake(
    signal: impl Fn(),
    wait: impl Fn() -> Option<Instant> + Send,
) -> Result<(), BoxError> {
    let (report, woke) = bounded(1);
    let mut waits: Vec<Duration> = Vec::new();
    thread::scope(|scope| {
        scope.spawn(move || (0..WAKES).try_for_each(|_| report.send(wait()?).ok()));
        for _ in 0..WAKES {
            thread::sleep(Duration::from_micros(500));
            let start = Instant::now();
            signal();
            waits.extend(woke.recv().map(|woke: Instant| woke - start));
        }
    });
    check_count("wakes came", waits.len(), WAKES)?;
    waits.sort_unstable();
    println!("latency {}", waits[WAKES / 2].as_secs_f64() * 1e6);
    Ok(())
}
