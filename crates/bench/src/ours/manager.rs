//! A manager whose reconciles do nothing but count.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use steadyloop::crossbeam_channel::{Receiver, Sender, bounded, unbounded};
use steadyloop::{Action, BoxError, Context, Controller, Manager, Sources, Stop, source};
use steadyloop_observe::http::Request;
use steadyloop_observe::{Handlers, Observe};

use super::{check_count, distinct_keys, key};
use crate::usage::{cpu_seconds, resident_bytes, sleeps_of_other_threads};

const PATIENCE: Duration = Duration::from_secs(120);

struct Counting {
    keys: Receiver<String>,
    action: Action,
    count: AtomicUsize,
    /// Hears each time the count reaches a multiple of `batch`.
    batch_done: Sender<()>,
    batch: usize,
}

impl Controller for Counting {
    type Key = String;
    type Error = BoxError;

    fn sources(&self) -> Sources<'_, String> {
        Sources::new().with(source::channel(self.keys.clone()))
    }

    fn reconcile(&self, _: &String, _: &Context) -> Result<Action, BoxError> {
        if (self.count.fetch_add(1, Ordering::Relaxed) + 1).is_multiple_of(self.batch) {
            self.batch_done.send(())?;
        }
        Ok(self.action)
    }
}

struct Setup {
    workers: usize,
    batch: usize,
    action: Action,
    observed: bool,
}

struct Running {
    keys: Sender<String>,
    batch_done: Receiver<()>,
    handlers: Option<Handlers>,
}

impl Setup {
    fn new(workers: usize, batch: usize) -> Self {
        Self { workers, batch, action: Action::Done, observed: false }
    }

    /// Runs `work` beside the manager, and returns how long the stop took.
    fn run(
        self,
        work: impl FnOnce(&Running) -> Result<(), BoxError>,
    ) -> Result<Duration, BoxError> {
        let Self { workers, batch, action, observed } = self;
        let ((keys, sent), (done, batch_done)) = (bounded(1024), unbounded());
        let counting = Counting { keys: sent, action, count: 0.into(), batch_done: done, batch };
        let (mut manager, mut handlers) = (Manager::new().controller(&counting), None);
        if observed {
            let attached = Observe::new().show_keys(true).attach(manager);
            (manager, handlers) = (attached.0, Some(attached.1));
        }
        let (handle, (shutdown, stop)) = (manager.handle(), Stop::new());
        let stop_took = thread::scope(|scope| -> Result<Duration, BoxError> {
            let shutdown = shutdown;
            let running = scope.spawn(|| manager.run_until(workers, &stop));
            handle.wait_ready(PATIENCE)?;
            work(&Running { keys, batch_done, handlers })?;
            let asked = Instant::now();
            shutdown.stop();
            running.join().map_err(|_| "the manager panicked")??;
            Ok(asked.elapsed())
        })?;
        check_count(
            "reconciles were beyond the last batch",
            counting.count.into_inner() % batch,
            0,
        )?;
        Ok(stop_took)
    }
}

impl Running {
    fn send(&self, keys: impl IntoIterator<Item = String>) -> Result<(), BoxError> {
        Ok(keys.into_iter().try_for_each(|key| self.keys.send(key))?)
    }

    fn wait_for_batch(&self) -> Result<(), BoxError> {
        Ok(self.batch_done.recv_timeout(PATIENCE)?)
    }

    /// What an open page and a scrape would ask for.
    fn look(&self) -> Result<(), BoxError> {
        for (handlers, path) in
            self.handlers.iter().flat_map(|it| [(it, "/state.json"), (it, "/metrics")])
        {
            if !handlers.respond(&Request::get(path).body(())?).status().is_success() {
                return Err(format!("{path} failed").into());
            }
        }
        Ok(())
    }
}

pub(super) fn throughput(workers: usize) -> Result<(), BoxError> {
    const KEYS: usize = 300_000;
    let keys = distinct_keys(KEYS);
    let timed = Setup::new(workers, KEYS).run(|running| {
        let start = Instant::now();
        running.send(keys)?;
        running.wait_for_batch()?;
        println!("rate {}", KEYS as f64 / start.elapsed().as_secs_f64() / 1e6);
        Ok(())
    });
    timed.map(drop)
}

pub(super) fn idle() -> Result<(), BoxError> {
    const TIMERS: usize = 100_000;
    let action = Action::RequeueAfter(Duration::from_secs(3600));
    let stop_took = Setup { action, ..Setup::new(16, TIMERS) }.run(|running| {
        running.send((0..TIMERS).map(key))?;
        running.wait_for_batch()?;
        thread::sleep(Duration::from_millis(200));
        let before = sleeps_of_other_threads()?;
        thread::sleep(Duration::from_secs(2));
        println!("wakeups {}", sleeps_of_other_threads()? - before);
        Ok(())
    })?;
    println!("stop {}", stop_took.as_secs_f64() * 1e3);
    Ok(())
}

/// 100 keys each millisecond for three seconds, with a look each second.
pub(super) fn paced(observed: bool) -> Result<(), BoxError> {
    const MILLISECONDS: usize = 3000;
    const EACH: usize = 100;
    let timed = Setup { observed, ..Setup::new(4, MILLISECONDS * EACH) }.run(|running| {
        let (start, cpu_before) = (Instant::now(), cpu_seconds());
        for tick in 0..MILLISECONDS {
            running.send((tick * EACH..).take(EACH).map(key))?;
            if tick % 1000 == 500 {
                running.look()?;
            }
            thread::sleep(Duration::from_millis(tick as u64 + 1).saturating_sub(start.elapsed()));
        }
        running.wait_for_batch()?;
        println!("cpu {}", 100.0 * (cpu_seconds() - cpu_before) / start.elapsed().as_secs_f64());
        Ok(())
    });
    timed.map(drop)
}

pub(super) fn many_keys() -> Result<(), BoxError> {
    const BATCH: usize = 10_000;
    let measured = Setup { observed: true, ..Setup::new(4, BATCH) }.run(|running| {
        let mut after_a_million = 0.0;
        for batch in 1..=1000 {
            running.send((batch * BATCH..).take(BATCH).map(key))?;
            running.wait_for_batch()?;
            if batch % 10 == 0 {
                running.look()?;
            }
            if batch == 100 {
                after_a_million = resident_bytes()?;
            }
        }
        println!("growth {}", (resident_bytes()? - after_a_million) / 1024.0 / 1024.0);
        Ok(())
    });
    measured.map(drop)
}
