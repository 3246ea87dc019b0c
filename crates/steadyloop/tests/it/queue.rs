use std::time::Duration;

use steadyloop::crossbeam_channel::unbounded;
use steadyloop::{Backoff, Context, ManualClock, Panic, Random, Rate, WorkQueue};

use crate::{PATIENT, ms, secs, spawn};

fn on_manual_clock<K: Clone + Eq + std::hash::Hash + Send + 'static>(
    rate: Rate,
) -> (WorkQueue<K>, ManualClock) {
    let time = ManualClock::new();
    let builder = WorkQueue::builder().context(&Context::background().with_clock(time.clock()));
    (builder.backoff(Backoff::new(ms(5), secs(300))).retry_rate(rate).build(), time)
}

fn take_all<K: Clone + Eq + std::hash::Hash + Send + 'static>(queue: &WorkQueue<K>) -> Vec<K> {
    std::iter::from_fn(|| queue.try_get().map(|key| key.clone())).collect()
}

#[test]
fn a_key_waits_at_most_once() {
    let queue = WorkQueue::new();
    queue.add_all(["a", "b", "a", "c", "b"]);
    assert_eq!(take_all(&queue), ["a", "b", "c"]);
}

#[test]
fn a_key_added_while_in_hand_runs_again_and_never_in_two_hands() {
    let queue = WorkQueue::new();
    queue.add("a");
    let held = queue.get().unwrap();
    queue.add_all(["a", "a"]);
    assert!(queue.try_get().is_none());
    drop(held);
    assert_eq!(take_all(&queue), ["a"]);
}

#[test]
fn a_key_delayed_many_times_has_one_timer_and_the_earliest_wins() {
    let (queue, time) = on_manual_clock(Rate::UNLIMITED);
    [30, 10, 20, 40].into_iter().for_each(|delay| queue.add_after("a", secs(delay)));
    assert_eq!(time.advance_to_next_timer(), secs(10));
    assert_eq!(take_all(&queue), ["a"]);
    time.advance(secs(100));
    assert!(queue.is_empty());
}

#[test]
fn fresh_keys_go_first_and_a_resync_still_finishes() {
    let queue = WorkQueue::new();
    queue.resync(0..10);
    queue.add(9);
    assert_eq!(*queue.get().unwrap(), 9, "a change overtakes the resync of its key");
    let taken: Vec<u32> = (100..180)
        .map(|urgent| {
            queue.add(urgent);
            *queue.get().unwrap()
        })
        .collect();
    assert_eq!(taken[..7], [100, 101, 102, 103, 104, 105, 0]);
    assert_eq!(taken.iter().filter(|key| **key < 10).count(), 9);
}

#[test]
fn a_retry_waits_for_the_larger_of_its_backoff_and_the_bucket() {
    let (queue, time) = on_manual_clock(Rate::per_second(100.0).burst(2));
    queue.add_all(["a", "b", "c", "d"]);
    assert_eq!([(); 4].map(|()| queue.get().unwrap().retry()), [ms(5), ms(5), ms(10), ms(20)]);
    time.advance(secs(1));
    let again = queue.get().unwrap();
    assert_eq!((again.attempt(), again.retry()), (2, ms(10)));
}

#[test]
fn thousands_of_failures_and_the_longest_delay_saturate() {
    let (queue, time) = on_manual_clock(Rate::UNLIMITED);
    queue.add_after("never", Duration::MAX);
    for failure in 1..=5000 {
        queue.add("a");
        let delay = queue.get().unwrap().retry();
        assert!(delay >= ms(5) && (failure < 20 || delay == secs(300)));
    }
    time.advance(secs(10 * 365 * 24 * 3600));
    assert_eq!(take_all(&queue), ["a"]);

    let random = Random::seeded(1);
    let huge = Backoff::new(Duration::MAX, Duration::MAX).jitter(f64::MAX);
    assert!(huge.delay(u32::MAX, &random) > secs(1 << 30));
    assert!(!Backoff::new(ms(0), ms(0)).jitter(f64::NAN).delay(0, &random).is_zero());
}

#[test]
fn a_key_dropped_by_a_panic_is_released_and_retried() {
    let (queue, time) = on_manual_clock(Rate::UNLIMITED);
    queue.add("a");
    Panic::catch(|| queue.get().inspect(|_| panic!("oh"))).unwrap_err();
    assert_eq!(time.advance_to_next_timer(), ms(5));
    assert_eq!(queue.get().unwrap().attempt(), 2);
}

#[test]
fn a_timer_wakes_a_blocked_worker_on_the_systems_clock() {
    let queue = WorkQueue::new();
    queue.add_after("late", secs(3600));
    queue.add_after("soon", ms(1));
    assert_eq!(*queue.get().unwrap(), "soon");
}

#[test]
fn a_shutdown_leaves_the_backlog_and_frees_blocked_workers() {
    let queue = WorkQueue::new();
    queue.add_after("timer", secs(3600));
    let blocked = queue.clone();
    let worker = spawn(move || blocked.get().is_none());
    queue.shut_down();
    assert!(worker.join().unwrap());

    let queue = WorkQueue::new();
    queue.add("left");
    queue.shut_down();
    assert_eq!((queue.get().is_none(), queue.len()), (true, 1));
}

#[test]
fn a_drain_returns_only_when_a_key_added_again_in_hand_has_run_too() {
    let (queue, (done, drained)) = (WorkQueue::new(), unbounded());
    queue.add(0);
    let held = queue.get().unwrap();
    queue.add(0);
    let draining = queue.clone();
    spawn(move || {
        draining.drain();
        done.send(())
    });
    // The drain has begun once an add is refused.
    for probe in 1.. {
        queue.add(probe);
        if queue.try_get().is_none() {
            break;
        }
    }
    drop(held);
    let again = queue.get().unwrap();
    assert_eq!((*again, drained.is_empty()), (0, true));
    drop(again);
    drained.recv_timeout(PATIENT).unwrap();
    assert!(queue.get().is_none());
}
