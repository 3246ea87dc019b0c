//! What the queue keeps in memory, and its locking under shuttle's schedules of threads.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use shuttle::sync::Barrier;
use shuttle::thread;

use super::WorkQueue;
use super::reason::{EnqueueReason, Priority, ReasonKind};
use super::state::{QueueState, Release, Timer, TimerKind};
use crate::{Context, ManualClock};

/// Runs `test` under many seeded schedules. One that leaves every thread blocked fails.
fn under_many_schedules(test: impl Fn(WorkQueue<u8>, ManualClock) + Send + Sync + 'static) {
    let mut config = shuttle::Config::new();
    config.failure_persistence = shuttle::FailurePersistence::None;
    shuttle::Runner::new(shuttle::scheduler::RandomScheduler::new_from_seed(1, 1000), config).run(
        move || {
            let time = ManualClock::new();
            let cx = Context::background().with_clock(time.clock());
            test(WorkQueue::builder().context(&cx).build(), time);
        },
    );
}

fn workers(
    count: usize,
    queue: &WorkQueue<u8>,
    work: impl Fn(u8) + Clone + Send + 'static,
) -> Vec<thread::JoinHandle<()>> {
    let start = |_| {
        let (queue, work) = (queue.clone(), work.clone());
        thread::spawn(move || std::iter::from_fn(|| queue.get()).for_each(|key| work(*key)))
    };
    (0..count).map(start).collect()
}

fn join(threads: Vec<thread::JoinHandle<()>>) {
    threads.into_iter().for_each(|thread| thread.join().unwrap());
}

#[test]
fn no_key_waits_while_a_worker_is_free() {
    under_many_schedules(|queue, time| {
        let all_processing = Arc::new(Barrier::new(5));
        let barrier = Arc::clone(&all_processing);
        let workers = workers(4, &queue, move |_| _ = barrier.wait());
        queue.add_after(0, Duration::from_secs(1));
        queue.add_all([1, 2]);
        queue.add(3);
        time.advance(Duration::from_secs(1));
        all_processing.wait();
        queue.shut_down();
        join(workers);
    });
}

#[test]
fn no_key_stays_in_the_inbox_while_a_worker_is_free() {
    under_many_schedules(|queue, _| {
        let all_processing = Arc::new(Barrier::new(4));
        let barrier = Arc::clone(&all_processing);
        let mut threads = workers(3, &queue, move |_| _ = barrier.wait());
        for key in 0..3 {
            let queue = queue.clone();
            threads.push(thread::spawn(move || {
                queue.0.add_promptly(key, EnqueueReason::new(ReasonKind::Sent))
            }));
        }
        all_processing.wait();
        queue.shut_down();
        join(threads);
    });
}

#[test]
fn a_key_is_in_one_hand_and_its_last_change_is_seen_before_a_drain_returns() {
    under_many_schedules(|queue, _| {
        let state = Arc::new([0, 0, 0].map(AtomicU32::new));
        let shared = Arc::clone(&state);
        let workers = workers(3, &queue, move |_| {
            let [wanted, seen, hands] = &*shared;
            assert_eq!(hands.fetch_add(1, Ordering::SeqCst), 0);
            let read = wanted.load(Ordering::SeqCst);
            thread::yield_now();
            seen.store(read, Ordering::SeqCst);
            hands.fetch_sub(1, Ordering::SeqCst);
        });
        let [wanted, seen, _] = &*state;
        for change in 1..=3 {
            wanted.store(change, Ordering::SeqCst);
            queue.add(7);
        }
        queue.drain();
        assert_eq!(seen.load(Ordering::SeqCst), 3);
        join(workers);
    });
}

#[test]
fn a_million_keys_give_back_their_failure_counts_timers_and_capacity() {
    let (start, later, much_later) = (0, 1000, 9000);
    let (mut state, reason) =
        (QueueState::new(Priority::Retry), EnqueueReason::new(ReasonKind::Sent));
    state.add_after(
        u32::MAX,
        u32::MAX,
        Timer::new(Duration::from_nanos(much_later), TimerKind::Kept, ReasonKind::Sent),
        start,
    );
    (0..1_000_000).for_each(|key| state.add(key, key, reason, start));
    while let Some(taken) = state.take(start) {
        let retry = Release::retry(1, Duration::from_nanos(later), TimerKind::Replaceable);
        let release = if taken.key % 8 == 0 { retry } else { Release::default() };
        state.release(&taken, release, start);
    }
    state.fire_timers(later, usize::MAX);
    for expected in (0..1_000_000).step_by(8) {
        let taken = state.take(later).unwrap();
        assert_eq!((taken.key, taken.failures), (expected, 1), "compacting keeps order and counts");
        state.release(&taken, Release::default(), later);
    }
    assert!(state.capacity() <= 2048, "room for {} keys is kept", state.capacity());
    assert_eq!((state.counts().delayed, state.next_timer()), (1, Some(much_later)));
    state.fire_timers(much_later, 1);
    assert_eq!(state.take(much_later).unwrap().key, u32::MAX);
}
