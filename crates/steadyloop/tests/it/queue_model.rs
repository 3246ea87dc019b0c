//! The queue against a model that is too simple to be wrong.

use std::collections::BTreeMap;
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use steadyloop::{Backoff, Claim, Context, ManualClock, WorkQueue};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    Replaceable,
    Kept,
    NotBefore,
}

#[derive(Clone, Debug)]
enum Op {
    Add(u8),
    Resync(u8),
    AddAfter(u8, u64),
    Get,
    Finish(usize),
    Retry(usize),
    RetryNotBefore(usize, u64),
    Advance(u64),
}

/// Times are in microseconds. A delay ends in its key's digit, so that no two timers tie.
#[derive(Default)]
struct Model {
    now: u64,
    fresh: Vec<u8>,
    resync: Vec<u8>,
    in_hand: Vec<u8>,
    /// Whether the add that could not queue the key was a fresh one.
    wanted: BTreeMap<u8, bool>,
    timers: BTreeMap<u8, (u64, Timer)>,
    failures: BTreeMap<u8, u32>,
    fresh_in_a_row: u32,
}

impl Model {
    fn is_held(&self, key: u8) -> bool {
        matches!(self.timers.get(&key), Some((_, Timer::NotBefore)))
    }

    fn add(&mut self, key: u8, is_fresh: bool) {
        if self.in_hand.contains(&key) || self.is_held(key) {
            *self.wanted.entry(key).or_default() |= is_fresh;
        } else if is_fresh && !self.fresh.contains(&key) {
            self.resync.retain(|other| *other != key);
            self.fresh.push(key);
        } else if !self.fresh.contains(&key) && !self.resync.contains(&key) {
            self.resync.push(key);
        }
    }

    fn delay(&mut self, key: u8, delay: u64, kind: Timer) {
        let at = self.now + delay;
        let timer = match self.timers.get(&key) {
            Some(&held @ (_, Timer::NotBefore)) => held,
            Some(&(set, old)) if kind != Timer::NotBefore => (set.min(at), old.max(kind)),
            _ => (at, kind),
        };
        self.timers.insert(key, timer);
    }

    fn get(&mut self) -> Option<(u8, u32)> {
        let overtakes =
            !self.fresh.is_empty() && !self.resync.is_empty() && self.fresh_in_a_row < 7;
        let line =
            if overtakes || self.resync.is_empty() { &mut self.fresh } else { &mut self.resync };
        self.fresh_in_a_row = if overtakes { self.fresh_in_a_row + 1 } else { 0 };
        let key = (!line.is_empty()).then(|| line.remove(0))?;
        self.in_hand.push(key);
        self.timers.retain(|other, (_, kind)| *other != key || *kind != Timer::Replaceable);
        Some((key, self.failures.get(&key).unwrap_or(&0) + 1))
    }

    fn release(&mut self, key: u8, retry: Option<(u64, Timer)>) {
        self.in_hand.retain(|other| *other != key);
        match retry {
            Some((delay, kind)) => {
                *self.failures.entry(key).or_default() += 1;
                self.delay(key, delay, kind);
            }
            None => drop(self.failures.remove(&key)),
        }
        if let Some(is_fresh) = self.wanted.remove(&key) {
            self.add(key, is_fresh);
        }
    }

    fn advance(&mut self, by: u64) {
        self.now += by;
        let mut due: Vec<(u64, u8)> =
            self.timers.iter().map(|(key, (at, _))| (*at, *key)).collect();
        due.sort_unstable();
        for (_, key) in due.into_iter().filter(|(at, _)| *at <= self.now).collect::<Vec<_>>() {
            self.timers.remove(&key);
            if !self.in_hand.contains(&key) {
                self.wanted.remove(&key);
            }
            self.add(key, true);
        }
    }
}

fn op() -> impl Strategy<Value = Op> {
    let (key, delay) = (0..6u8, (1..20u64).prop_map(|tens| tens * 10));
    prop_oneof![
        2 => key.clone().prop_map(Op::Add),
        2 => key.clone().prop_map(Op::Resync),
        1 => (key, delay.clone()).prop_map(|(key, delay)| Op::AddAfter(key, delay)),
        4 => Just(Op::Get),
        2 => (0..3usize).prop_map(Op::Finish),
        1 => (0..3usize).prop_map(Op::Retry),
        1 => (0..3usize, delay.clone()).prop_map(|(held, delay)| Op::RetryNotBefore(held, delay)),
        1 => delay.prop_map(Op::Advance),
    ]
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn the_queue_does_what_the_model_does(ops in prop::collection::vec(op(), 0..150)) {
        let (time, mut model) = (ManualClock::new(), Model::default());
        let cx = Context::background().with_clock(time.clock());
        // Far beyond every other timer, so that backoffs never fire and need not be told apart.
        let long = Duration::from_secs(1);
        let queue = WorkQueue::builder().context(&cx).backoff(Backoff::new(long, long)).build();
        let mut held: Vec<Claim<'_, u8>> = Vec::new();
        let micros = Duration::from_micros;
        for op in ops {
            match op {
                Op::Add(key) => (queue.add(key), model.add(key, true)).1,
                Op::Resync(key) => (queue.resync([key]), model.add(key, false)).1,
                Op::AddAfter(key, delay) => {
                    queue.add_after(key, micros(delay + u64::from(key)));
                    model.delay(key, delay + u64::from(key), Timer::Kept);
                }
                Op::Get => {
                    let claim = queue.try_get();
                    prop_assert_eq!(claim.as_ref().map(|it| (**it, it.attempt())), model.get());
                    held.extend(claim);
                }
                Op::Finish(n) | Op::Retry(n) | Op::RetryNotBefore(n, _) if n >= held.len() => {}
                Op::Finish(n) => model.release(*held.remove(n), None),
                Op::Retry(n) => {
                    model.release(*held[n], Some((1_000_000, Timer::Replaceable)));
                    held.remove(n).retry();
                }
                Op::RetryNotBefore(n, delay) => {
                    let delay = delay + u64::from(*held[n]);
                    model.release(*held[n], Some((delay, Timer::NotBefore)));
                    held.remove(n).retry_not_before(micros(delay));
                }
                Op::Advance(by) => (time.advance(micros(by)), model.advance(by)).1,
            }
            prop_assert_eq!(queue.len(), model.fresh.len() + model.resync.len());
        }
    }
}
