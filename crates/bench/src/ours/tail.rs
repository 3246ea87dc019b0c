//! The tail latency of `Handle::add`, and of the way from an add to its reconcile, when several
//! threads add in bursts. A bare channel does the same work, for comparison.
//!
//! It uses only `steadyloop` and std, so that it can be built alone against any revision.

use std::sync::OnceLock;
use std::thread;
use std::time::{Duration, Instant};

use steadyloop::crossbeam_channel::unbounded;
use steadyloop::source::Handle;
use steadyloop::{Action, BoxError, Context, Controller, Manager, Sources, Stop};

const PRODUCERS: usize = 8;
const CONSUMERS: usize = 2;
/// All producers burst at the same moment, so that they contend. That makes 256 distinct keys every
/// 10 ms, or 25,600 a second: far below saturation on two cores, so the consumers empty the queue
/// between bursts, and the figures show contention and wake-ups rather than a growing backlog.
const BURST: usize = 32;
const PERIOD: Duration = Duration::from_millis(10);
const BURSTS: usize = 320;
/// The first bursts grow the queue's tables, and are left out of the figures.
const WARM_UP_BURSTS: usize = 20;
const KEYS: usize = PRODUCERS * BURSTS * BURST;
const TIMEOUT: Duration = Duration::from_secs(120);

/// Through a running manager.
pub(crate) fn manager() -> Result<(), BoxError> {
    let consumer = Consumer::new();
    let handle = Handle::new();
    let manager = Manager::new().controller(Reconciler { handle: &handle, consumer: &consumer });
    let status = manager.handle();
    let adds = thread::scope(|scope| -> Result<Vec<Add>, BoxError> {
        let (shutdown, stop) = Stop::new();
        let running = scope.spawn(move || manager.run_until(CONSUMERS, &stop));
        status.wait_ready(TIMEOUT)?;
        let adds = produce(|key| handle.add(key))?;
        consumer.wait_for_last_keys()?;
        shutdown.stop();
        running.join().map_err(|_| "the manager panicked")??;
        Ok(adds)
    })?;
    report(&adds, &consumer)
}

/// Through an unbounded crossbeam channel.
pub(crate) fn channel() -> Result<(), BoxError> {
    let consumer = Consumer::new();
    let (sender, receiver) = unbounded();
    let adds = thread::scope(|scope| {
        for _ in 0..CONSUMERS {
            scope.spawn(|| receiver.iter().for_each(|key| consumer.start(key)));
        }
        let adds = produce(|key| sender.send(key).expect("the receiver outlives the producers"));
        drop(sender);
        adds
    })?;
    report(&adds, &consumer)
}

struct Add {
    key: usize,
    began: Instant,
    took: Duration,
}

/// Notes when work on each key starts. Each key has its own cell, so consumers share no lock.
struct Consumer {
    started: Vec<OnceLock<Instant>>,
}

impl Consumer {
    fn new() -> Self {
        Self { started: vec![OnceLock::new(); KEYS] }
    }

    fn start(&self, key: usize) {
        self.started[key].get_or_init(Instant::now);
    }

    fn wait_for_last_keys(&self) -> Result<(), BoxError> {
        let deadline = Instant::now() + TIMEOUT;
        while self.started.iter().any(|started| started.get().is_none()) {
            if Instant::now() > deadline {
                return Err("some keys were never reconciled".into());
            }
            thread::sleep(PERIOD);
        }
        Ok(())
    }
}

struct Reconciler<'a> {
    handle: &'a Handle<usize>,
    consumer: &'a Consumer,
}

impl Controller for Reconciler<'_> {
    type Key = usize;
    type Error = BoxError;

    fn sources(&self) -> Sources<'_, usize> {
        Sources::new().with(self.handle.source())
    }

    fn reconcile(&self, key: &usize, _: &Context) -> Result<Action, BoxError> {
        self.consumer.start(*key);
        Ok(Action::Done)
    }
}

/// Calls `add` once for each key, from all the producers, and times each call.
fn produce(add: impl Fn(usize) + Sync) -> Result<Vec<Add>, BoxError> {
    let start = Instant::now() + PERIOD;
    let run_producer = |producer: usize| {
        let mut adds: Vec<Add> = Vec::with_capacity(BURSTS * BURST);
        for burst in 0..BURSTS {
            thread::sleep(
                (start + PERIOD * burst as u32).saturating_duration_since(Instant::now()),
            );
            for key in ((burst * PRODUCERS + producer) * BURST..).take(BURST) {
                let began = Instant::now();
                add(key);
                adds.push(Add { key, began, took: began.elapsed() });
            }
        }
        adds.split_off(WARM_UP_BURSTS * BURST)
    };
    thread::scope(|scope| {
        let spawn = |producer| scope.spawn(move || run_producer(producer));
        let mut adds: Vec<Add> = Vec::new();
        for producer in Vec::from_iter((0..PRODUCERS).map(spawn)) {
            adds.extend(producer.join().map_err(|_| "a producer panicked")?);
        }
        Ok(adds)
    })
}

/// Prints microseconds. Both spans begin just before the call of `add`.
fn report(adds: &[Add], consumer: &Consumer) -> Result<(), BoxError> {
    let wait = |add: &Add| Some(*consumer.started[add.key].get()? - add.began);
    let waits: Option<Vec<Duration>> = adds.iter().map(wait).collect();
    let waits = waits.ok_or("some keys were never taken")?;
    let calls: Vec<Duration> = adds.iter().map(|add| add.took).collect();
    for (name, mut spans) in [("add", calls), ("add-to-start", waits)] {
        spans.sort_unstable();
        for percentile in [50, 99] {
            let span = spans[spans.len() * percentile / 100];
            println!("{name}-p{percentile} {}", span.as_secs_f64() * 1e6);
        }
    }
    Ok(())
}
