//! Alarms, rung in order by the system clock's timer thread or by a manual clock's `advance`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Instant;

use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::failure::contain;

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
    next_id: u64,
    thread: Option<JoinHandle<()>>,
    thread_is_serving: bool,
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

    /// Makes the alarm ring at `deadline`, unless it is already set to ring earlier.
    pub(crate) fn fire_by(&self, deadline: Instant) {
        let mut schedule = self.timers.schedule.lock();
        let is_first = schedule.next().is_none_or(|next| deadline < next);
        schedule.set(self.id, deadline);
        if self.timers.threaded && !schedule.thread_is_serving {
            self.timers.start_thread(&mut schedule);
        } else if is_first || !self.timers.threaded {
            self.timers.changed.notify_all();
        }
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        let mut schedule = self.timers.schedule.lock();
        let removed = schedule.alarms.remove(&self.id);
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
        self.schedule.lock().next()
    }

    pub(super) fn wait_for_one_by(&self, deadline: Instant) {
        let mut schedule = self.schedule.lock();
        while schedule.next().is_none_or(|next| next > deadline) {
            self.changed.wait(&mut schedule);
        }
    }

    /// Rings the first alarm if it is due by `limit`. `reach` moves the time there and tells it.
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

    fn start_thread(self: &Arc<Self>, schedule: &mut Schedule) {
        let (timers, previous) = (Arc::clone(self), schedule.thread.take());
        let started = thread::Builder::new().name("timers".to_owned()).spawn(move || {
            if let Some(previous) = previous {
                let _ = previous.join();
            }
            timers.serve();
        });
        match started {
            Ok(thread) => (schedule.thread, schedule.thread_is_serving) = (Some(thread), true),
            Err(error) => log::error!("deadlines are late until a thread can be started: {error}"),
        }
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
        if !schedule.thread_is_serving
            && let Some(thread) = schedule.thread.take()
        {
            drop(schedule);
            let _ = thread.join();
        }
    }
}
