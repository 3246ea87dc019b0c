//! Replicas on real threads and the real clock, under seeded faults, through the public API alone.
//!
//! A seed fixes the settings, the faults and the changes, but not the order in which threads run. No
//! check depends on speed: each is about an order of events, or waits long for something to happen.
//!
//! It is a program of its own because it breaks the process's logger. `cargo xtask torture` runs it
//! for longer.

mod controllers;
mod faults;
mod key;
mod ledger;
mod lock;
mod replica;
mod scenario;
mod symptoms;
mod world;

use std::ops::Range;
use std::time::{Duration, Instant};
use std::{env, fmt, thread};

use steadyloop::Clock;

use crate::scenario::Scenario;

/// Longer than anything takes on a loaded machine: it only turns a hang into a failure.
const PATIENCE: Duration = Duration::from_secs(60);
/// One for each number of shards.
const SHORT_RUN: Range<u64> = 0..4;

#[derive(Clone, Copy, Debug)]
enum Rule {
    OneOwner,
    NoKeyLost,
    NoSilence,
    Isolation,
}

#[derive(Clone, Debug)]
struct Violation {
    rule: Rule,
    what: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rule = match self.rule {
            Rule::OneOwner => {
                "users' code cannot delay time or leadership, and a key has one owner"
            }
            Rule::NoKeyLost => "an accepted key is run, handed over or reported",
            Rule::NoSilence => "nothing dies or hangs in silence",
            Rule::Isolation => "one broken thing harms only itself",
        };
        write!(f, "\"{rule}\": {}", self.what)
    }
}

#[test]
fn the_rules_hold_on_real_threads_under_seeded_faults() {
    let seeds = env::var("STEADYLOOP_TORTURE_SEEDS").map_or(SHORT_RUN, |range| {
        let (first, end) = range.split_once("..").expect("seeds are given as A..B");
        first.parse().unwrap()..end.parse().unwrap()
    });
    assert!(!seeds.is_empty(), "there is no seed in {seeds:?}");
    let limit = env::var("STEADYLOOP_TORTURE_SECONDS").ok();
    let deadline = limit.map(|seconds| now() + Duration::from_secs(seconds.parse().unwrap()));
    faults::install_logger();
    for seed in seeds {
        let started = now();
        let mut scenario = Scenario::new(seed);
        if let Err(violation) = scenario.run() {
            panic!(
                "{scenario}\nseed {seed} broke {violation}\n\
                 to try it again: cargo xtask torture --seeds {seed}..{}",
                seed + 1
            );
        }
        println!("seed {seed} passed in {:.1?}: {}", now() - started, scenario.summary());
        if deadline.is_some_and(|deadline| now() >= deadline) {
            break;
        }
    }
}

fn now() -> Instant {
    Clock::system().now()
}

fn ms(millis: usize) -> Duration {
    Duration::from_millis(millis as u64)
}

/// Takes time without the timer thread, which is under test, and whatever is told to stop.
fn pause(duration: Duration) {
    thread::park_timeout(duration);
}

/// Panics without printing anything.
fn panic_quietly(message: String) -> ! {
    std::panic::resume_unwind(Box::new(message))
}
