//! Alarms, fired in order by the system clock's timer thread or by a manual clock's `advance`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Instant;
use std::{io, mem};

use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::failure::{contain, safe_log};
use crate::stop::{self, run_hook};

type Callback = Arc<dyn Fn(Instant) -> Option<Instant> + Send + Sync>;

pub(super) struct Timers {
    threaded: bool,
    schedule: Mutex<Schedule>,
    changed: Condvar,
}

#[derive(Default)]
struct Schedule {
    alarms: BTreeMap<u64, (Callback, Option<Instant>)>,
    due: BTreeSet<(Instant, u64)>,
    /// The alarms that a manual clock fires, but does not show as its next timer.
    unlisted: BTreeSet<u64>,
    next_id: u64,
    thread: Option<JoinHandle<()>>,
    thread_is_serving: bool,
    hook_threads: Vec<JoinHandle<()>>,
}

/// A callback on a clock, until dropped. It is never called with a lock of the clock held.
pub(crate) struct Alarm {
    timers: Arc<Timers>,
    id: u64,
}

impl Alarm {
    pub(super) fn new(timers: Arc<Timers>, callback: Callback) -> Self {
        let mut schedule = timers.schedule.lock();
        let id = schedule.next_id;
        schedule.next_id += 1;
        schedule.alarms.insert(id, (callback, None));
        drop(schedule);
        Self { timers, id }
    }

    /// For an alarm that is set only for a moment, which a test that moves to the next timer would
    /// sometimes catch.
    pub(crate) fn unlisted(self) -> Self {
        self.timers.schedule.lock().unlisted.insert(self.id);
        self
    }

    /// Makes the alarm fire at `deadline`, unless it is already set to fire earlier.
    pub(crate) fn fire_by(&self, deadline: Instant) {
        if let Err(error) = self.try_fire_by(deadline) {
            safe_log!(
                log::Level::Error,
                "deadlines are late until a thread can be started: {error}"
            );
        }
    }

    /// Fails if the timer thread cannot be started. Setting any alarm of the clock tries again.
    pub(crate) fn try_fire_by(&self, deadline: Instant) -> io::Result<()> {
        let mut schedule = self.timers.schedule.lock();
        let is_first = schedule.next().is_none_or(|next| deadline < next);
        schedule.set(self.id, deadline);
        if is_first || !self.timers.threaded {
            self.timers.changed.notify_all();
        }
        self.timers.start_thread(&mut schedule)
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        let mut schedule = self.timers.schedule.lock();
        let removed = schedule.alarms.remove(&self.id);
        schedule.unlisted.remove(&self.id);
        if let Some((_, Some(at))) = removed {
            schedule.due.remove(&(at, self.id));
        }
        if schedule.alarms.is_empty() {
            self.timers.changed.notify_all();
        }
        // The callback may own other alarms.
        drop(schedule);
    }
}

impl Schedule {
    fn next(&self) -> Option<Instant> {
        self.due.first().map(|&(at, _)| at)
    }

    fn next_listed(&self) -> Option<Instant> {
        self.due.iter().find(|(_, id)| !self.unlisted.contains(id)).map(|&(at, _)| at)
    }

    fn set(&mut self, id: u64, deadline: Instant) {
        let Some((_, at)) = self.alarms.get_mut(&id) else {
            return;
        };
        if at.is_none_or(|at| deadline < at) {
            if let Some(later) = at.replace(deadline) {
                self.due.remove(&(later, id));
            }
            self.due.insert((deadline, id));
        }
    }
}

impl Timers {
    pub(super) fn threaded() -> Self {
        Self { threaded: true, ..Self::manual() }
    }

    pub(super) fn manual() -> Self {
        Self { threaded: false, schedule: Mutex::default(), changed: Condvar::new() }
    }

    pub(super) fn next(&self) -> Option<Instant> {
        self.schedule.lock().next_listed()
    }

    pub(super) fn wait_for_one_by(&self, deadline: Instant) {
        let mut schedule = self.schedule.lock();
        while schedule.next_listed().is_none_or(|next| next > deadline) {
            self.changed.wait(&mut schedule);
        }
    }

    /// Fires the first alarm if it is due by `limit`. `reach` moves the time there and tells it.
    pub(super) fn fire_next(&self, limit: Instant, reach: impl FnOnce(Instant) -> Instant) -> bool {
        Self::fire_first(&mut self.schedule.lock(), limit, reach)
    }

    fn fire_first(
        schedule: &mut MutexGuard<'_, Schedule>,
        limit: Instant,
        reach: impl FnOnce(Instant) -> Instant,
    ) -> bool {
        let Some(&(at, id)) = schedule.due.first().filter(|(at, _)| *at <= limit) else {
            return false;
        };
        schedule.due.pop_first();
        if let Some((callback, set_for)) = schedule.alarms.get_mut(&id) {
            *set_for = None;
            let (callback, now) = (Arc::clone(callback), reach(at));
            let again =
                MutexGuard::unlocked(schedule, || contain("a timer", move || callback(now)));
            if let Some(again) = again.flatten() {
                schedule.set(id, again);
            }
        }
        true
    }

    pub(super) fn ensure_thread(self: &Arc<Self>) -> io::Result<()> {
        self.start_thread(&mut self.schedule.lock())
    }

    /// Gives each hook a thread, so that one which blocks delays no timer and no other hook. On a
    /// manual clock they run here, so that a test sees their effects once the time has moved.
    pub(super) fn run_hooks(&self, hooks: Vec<stop::Callback>) {
        if !self.threaded {
            return hooks.into_iter().for_each(run_hook);
        }
        for hook in hooks {
            let hook = Arc::new(Mutex::new(Some(hook)));
            let run = move || hook.lock().take().into_iter().for_each(run_hook);
            match thread::Builder::new().name("stop-hook".to_owned()).spawn(run.clone()) {
                Ok(thread) => {
                    let threads = &mut self.schedule.lock().hook_threads;
                    threads.retain(|thread| !thread.is_finished());
                    threads.push(thread);
                }
                // Most hooks interrupt I/O, which must not go on for lack of a thread.
                Err(_) => run(),
            }
        }
    }

    fn start_thread(self: &Arc<Self>, schedule: &mut Schedule) -> io::Result<()> {
        if !self.threaded || schedule.thread_is_serving {
            return Ok(());
        }
        let timers = Arc::clone(self);
        let previous = schedule.thread.take();
        let thread = thread::Builder::new().name("timers".to_owned()).spawn(move || {
            if let Some(previous) = previous {
                let _ = previous.join();
            }
            timers.serve();
        })?;
        schedule.thread = Some(thread);
        schedule.thread_is_serving = true;
        Ok(())
    }

    fn serve(&self) {
        let mut schedule = self.schedule.lock();
        while !schedule.alarms.is_empty() {
            let now = Instant::now();
            if !Self::fire_first(&mut schedule, now, |_| now) {
                match schedule.next() {
                    Some(next) => drop(self.changed.wait_until(&mut schedule, next)),
                    None => self.changed.wait(&mut schedule),
                }
            }
        }
        schedule.thread_is_serving = false;
        self.changed.notify_all();
    }

    pub(super) fn join_unused_thread(&self) {
        let mut schedule = self.schedule.lock();
        while schedule.thread_is_serving && schedule.alarms.is_empty() {
            self.changed.wait_for(&mut schedule, std::time::Duration::from_millis(10));
        }
        let mut threads = mem::take(&mut schedule.hook_threads);
        if !schedule.thread_is_serving {
            threads.extend(schedule.thread.take());
        }
        drop(schedule);
        for thread in threads {
            let _ = thread.join();
        }
    }
}
