//! A clock that moves only when told to.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant, SystemTime};

use parking_lot::RwLock;

use super::timers::Timers;
use super::{Clock, FOREVER, after};
use crate::stop::Stop;

type Driver = Arc<dyn Fn(&ManualClock, Instant, &Stop) + Send + Sync>;

/// 2026-01-01T00:00:00Z, so that timestamps in tests are the same on every run.
const DEFAULT_START: Duration = Duration::from_secs(1_767_225_600);

/// The twin of the system's clock for tests: an hour passes at no cost. Cheap to clone.
///
/// ```
/// use std::{thread, time::Duration};
/// use steadyloop::{Context, ManualClock};
///
/// let time = ManualClock::new();
/// let cx = Context::background().with_clock(time.clock());
/// thread::scope(|scope| {
///     scope.spawn(|| cx.sleep(Duration::from_secs(3600)));
///     assert_eq!(time.advance_to_next_timer(), Duration::from_secs(3600));
/// });
/// ```
#[derive(Clone)]
pub struct ManualClock {
    time: Arc<ManualTime>,
    timers: Arc<Timers>,
}

pub(super) struct ManualTime {
    start: Instant,
    /// What the calendar was last set to, and how much time had elapsed then.
    wall_set: RwLock<(SystemTime, Duration)>,
    elapsed_nanos: AtomicU64,
    driver: RwLock<Option<Driver>>,
}

impl ManualClock {
    /// A clock whose calendar starts at 2026-01-01T00:00:00Z.
    pub fn new() -> Self {
        Self::starting_at(SystemTime::UNIX_EPOCH + DEFAULT_START)
    }

    /// A clock whose calendar starts at `wall`.
    pub fn starting_at(wall: SystemTime) -> Self {
        let time = ManualTime {
            start: Instant::now(),
            wall_set: RwLock::new((wall, Duration::ZERO)),
            elapsed_nanos: AtomicU64::new(0),
            driver: RwLock::new(None),
        };
        Self { time: Arc::new(time), timers: Arc::new(Timers::manual()) }
    }

    pub(super) fn of(clock: &Clock) -> Self {
        let time = clock.manual.clone().expect("only a manual clock has a driver");
        Self { time, timers: Arc::clone(&clock.timers) }
    }

    /// The clock to hand to the code under test.
    pub fn clock(&self) -> Clock {
        Clock { manual: Some(Arc::clone(&self.time)), timers: Arc::clone(&self.timers) }
    }

    /// The present moment.
    pub fn now(&self) -> Instant {
        self.time.now()
    }

    /// How far the clock has moved since it was made.
    pub fn elapsed(&self) -> Duration {
        self.time.elapsed()
    }

    /// Moves the time forward, firing each timer on the way at its own moment.
    pub fn advance(&self, by: Duration) {
        self.advance_to(after(self.now(), by));
    }

    /// Like [`advance`](Self::advance), to a moment. One in the past only fires what is due.
    pub fn advance_to(&self, moment: Instant) {
        let moment = moment.max(self.now());
        while self.timers.fire_next(moment, |at| self.time.reach(at)) {}
        self.time.reach(moment);
    }

    /// Makes the calendar jump to `wall`, as after a suspend or a correction. Monotonic time and
    /// timers do not notice.
    pub fn set_wall(&self, wall: SystemTime) {
        *self.time.wall_set.write() = (wall, self.elapsed());
    }

    /// When the next timer or sleeper is due.
    pub fn next_timer(&self) -> Option<Instant> {
        self.timers.next()
    }

    /// Blocks until another thread has set a timer, or begun a sleep, that ends within `delay`.
    pub fn wait_for_timer(&self, delay: Duration) {
        self.timers.wait_for_one_by(after(self.now(), delay));
    }

    /// Blocks until there is a timer, moves the time to it, and returns how far that was.
    pub fn advance_to_next_timer(&self) -> Duration {
        let before = self.now();
        self.wait_for_timer(FOREVER);
        self.advance_to(self.next_timer().unwrap_or(before));
        self.now() - before
    }

    /// Makes the clock single-threaded: a sleep calls `driver` instead of blocking, and fan-out
    /// runs its items in turn.
    ///
    /// `driver` is called again and again until the time has reached the given deadline or the
    /// sleeper's signal has stopped. A simulator runs its other actors there.
    pub fn drive_sleeps(&self, driver: impl Fn(&Self, Instant, &Stop) + Send + Sync + 'static) {
        *self.time.driver.write() = Some(Arc::new(driver));
    }

    /// Makes the clock single-threaded, with sleeps that move the time by themselves.
    pub fn skip_sleeps(&self) {
        self.drive_sleeps(|time, deadline, _| {
            time.advance_to(time.next_timer().map_or(deadline, |next| next.min(deadline)));
        });
    }
}

impl ManualTime {
    pub(super) fn now(&self) -> Instant {
        self.start + self.elapsed()
    }

    pub(super) fn wall(&self) -> SystemTime {
        let (wall, elapsed_then) = *self.wall_set.read();
        wall + (self.elapsed() - elapsed_then)
    }

    pub(super) fn driver(&self) -> Option<Driver> {
        self.driver.read().clone()
    }

    fn elapsed(&self) -> Duration {
        Duration::from_nanos(self.elapsed_nanos.load(Ordering::SeqCst))
    }

    fn reach(&self, moment: Instant) -> Instant {
        let nanos = moment.saturating_duration_since(self.start).as_nanos();
        self.elapsed_nanos.fetch_max(nanos.try_into().unwrap_or(u64::MAX), Ordering::SeqCst);
        self.now()
    }
}

impl Default for ManualClock {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for ManualClock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ManualClock").field("elapsed", &self.elapsed()).finish()
    }
}
