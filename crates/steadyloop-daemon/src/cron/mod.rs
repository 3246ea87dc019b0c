//! A key that is queued by the calendar.
//!
//! - No run is queued before its time, and a resync queues none.
//! - However many runs were missed, at most one makes up for them.
//! - A clock that is set back by up to three hours repeats no run.

mod schedule;

use std::fmt::{self, Debug};
use std::hash::Hash;
use std::iter;
use std::time::{Duration, SystemTime};

use steadyloop::source::{self, PollCall};
use steadyloop::{BoxError, Context, Source, report};

pub use schedule::{Schedule, ScheduleError};

/// Timers notice neither a suspend nor a jump of the calendar, so it is read this often.
const CHECK_PERIOD: Duration = Duration::from_secs(30);
/// A run that is noticed later than this has been missed.
const ON_TIME: Duration = Duration::from_secs(60);
/// A clock that goes back further was wrong before, and waiting for it could silence a job for years.
const LONGEST_SETBACK: Duration = Duration::from_hours(3);

type LastRun<'a> = Box<dyn FnMut(&Context) -> Result<Option<SystemTime>, BoxError> + Send + 'a>;

/// A source that queues one key on a [`Schedule`].
///
/// A run that comes while the key is being reconciled waits for that to end, and several count as one.
///
/// ```
/// use steadyloop_daemon::{Cron, Missed, Schedule};
///
/// let mornings = Schedule::new("0 9 * * mon-fri", "Europe/Berlin")?;
/// let source = Cron::new(&mornings).missed(Missed::Skip).source("reminders");
/// # Ok::<(), steadyloop::BoxError>(())
/// ```
#[must_use]
pub struct Cron<'a> {
    schedule: Schedule,
    missed: Missed,
    last_run: Option<LastRun<'a>>,
}

/// What becomes of runs whose time passed during a suspend, in a jump of the clock, or while another
/// replica had the key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Missed {
    /// One run makes up for them all. Without [`Cron::last_run`], a replica that takes over cannot
    /// know that the previous leader ran them, and a restart cannot know that any were missed.
    RunOnce,
    /// They are dropped. A run that is noticed within a minute still counts as on time.
    Skip,
}

/// How far a source has come through its schedule.
struct Progress {
    started: SystemTime,
    /// The runs up to here have been queued or skipped.
    handled_until: SystemTime,
    needs_last_run: bool,
}

impl<'a> Cron<'a> {
    /// Its first run is the first after the controller starts.
    pub fn new(schedule: &Schedule) -> Self {
        Self { schedule: schedule.clone(), missed: Missed::RunOnce, last_run: None }
    }

    /// What becomes of missed runs. By default [`Missed::RunOnce`].
    pub fn missed(self, missed: Missed) -> Self {
        Self { missed, ..self }
    }

    /// Says when the job last ran on any replica, or `None` if it never has. Under
    /// [`Missed::RunOnce`], `read` is asked at the start and at each takeover, and the key is queued
    /// if a run has been due since.
    ///
    /// If it fails, that is reported and retried, and the schedule goes on meanwhile.
    pub fn last_run<E: Into<BoxError>>(
        self,
        mut read: impl FnMut(&Context) -> Result<Option<SystemTime>, E> + Send + 'a,
    ) -> Self {
        Self { last_run: Some(Box::new(move |cx| read(cx).map_err(Into::into))), ..self }
    }

    /// The source for the controller to return.
    pub fn source<K>(mut self, key: K) -> Source<'a, K>
    where
        K: Clone + Eq + Hash + Debug + Send + Sync + 'static,
    {
        let name = format!("cron {}", self.schedule);
        self.last_run.take_if(|_| self.missed == Missed::Skip);
        let mut progress: Option<Progress> = None;
        let tick = move |call: &mut PollCall<'_, K>, cx: &Context| {
            let progress = progress.get_or_insert_with(|| Progress::starting_at(cx.wall()));
            self.tick(progress, &key, call, cx);
            // A list would name the key again at each resync.
            Ok::<_, BoxError>(iter::empty::<(K, ())>())
        };
        source::poll_with(CHECK_PERIOD, tick).named(&name)
    }

    fn tick<K: Clone>(
        &mut self,
        progress: &mut Progress,
        key: &K,
        call: &mut PollCall<'_, K>,
        cx: &Context,
    ) {
        progress.needs_last_run |= call.is_takeover();
        if let Some(read) = self.last_run.as_mut().filter(|_| progress.needs_last_run) {
            match read(cx) {
                Ok(last_run) => {
                    progress.handled_until = last_run.unwrap_or(progress.started);
                    progress.needs_last_run = false;
                }
                Err(error) => {
                    call.report(format_args!("cannot read the last run: {}", report(&*error)));
                }
            }
        }
        let now = cx.wall();
        if progress.handled_until.duration_since(now).is_ok_and(|back| back > LONGEST_SETBACK) {
            progress.handled_until = now;
        }
        let since = match self.missed {
            Missed::RunOnce => progress.handled_until,
            Missed::Skip => progress.handled_until.max(now - ON_TIME),
        };
        if self.schedule.next_after(since).is_some_and(|run| run <= now) {
            match (self.missed, &self.last_run) {
                (Missed::RunOnce, None) => call.send(key.clone()),
                _ => call.send_if_leading(key.clone()),
            }
            // This run makes up for whatever was missed.
            progress.needs_last_run = false;
        }
        progress.handled_until = progress.handled_until.max(now);
        match self.schedule.next_after(progress.handled_until) {
            Some(next) => call.again_within(next.duration_since(now).unwrap_or_default()),
            None => call.report("the schedule has no further run"),
        }
    }
}

impl Progress {
    fn starting_at(now: SystemTime) -> Self {
        Self { started: now, handled_until: now, needs_last_run: true }
    }
}

impl Debug for Cron<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cron")
            .field("schedule", &self.schedule)
            .field("missed", &self.missed)
            .finish_non_exhaustive()
    }
}
