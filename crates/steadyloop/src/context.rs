//! What a piece of work may ask of its surroundings.

use std::fmt;
use std::time::{Duration, Instant, SystemTime};

use crate::clock::Clock;
use crate::observe::meter::{Family, Meters};
use crate::random::Random;
use crate::stop::{Stop, Stopped, Trigger};
use crate::term::Term;
use crate::write_log::WriteLog;

/// Notes are cut to this many bytes, since many are kept.
const NOTE_LIMIT: usize = 256;

/// The stop signal, the time and the randomness of one piece of work. Cheap to clone.
///
/// A reconcile is handed one. Work that takes these from here, and not from the system, runs
/// unchanged on a [`ManualClock`](crate::ManualClock) and in the simulator.
///
/// ```
/// use std::time::Duration;
/// use steadyloop::{Context, Stopped};
///
/// let (trigger, cx) = Context::background().child();
/// let call = cx.with_timeout(Duration::from_secs(30));
/// trigger.stop();
/// assert_eq!(call.sleep(Duration::from_secs(10)), Err(Stopped));
/// ```
#[derive(Clone)]
pub struct Context {
    pub(crate) stop: Stop,
    pub(crate) cutoff: Stop,
    pub(crate) clock: Clock,
    pub(crate) random: Random,
    pub(crate) meters: Meters,
    pub(crate) attempt: u32,
    pub(crate) term: Option<Term>,
    /// Present in a reconcile, whose key waits for the caches to show these.
    pub(crate) writes: Option<WriteLog>,
}

impl Context {
    /// A context for work outside a reconcile, on the system's clock.
    pub fn new(stop: &Stop) -> Self {
        Self {
            stop: stop.clone(),
            cutoff: stop.clone(),
            clock: Clock::system(),
            random: Random::new(),
            meters: Meters::default(),
            attempt: 1,
            term: None,
            writes: None,
        }
    }

    /// A context that never stops, for set-up code and tests.
    pub fn background() -> Self {
        Self::new(&Stop::never())
    }

    /// This context on another clock.
    #[must_use]
    pub fn with_clock(&self, clock: Clock) -> Self {
        Self { clock, ..self.clone() }
    }

    /// This context with the random stream of `seed`.
    #[must_use]
    pub fn with_seed(&self, seed: u64) -> Self {
        Self { random: Random::seeded(seed), ..self.clone() }
    }

    /// A context that also stops, cutting off its requests, after `timeout`.
    #[must_use]
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        self.with_stop(&Stop::never().with_deadline(&self.clock, self.clock.deadline(timeout)))
    }

    /// A context that also stops, cutting off its requests, when `stop` does.
    #[must_use]
    pub fn with_stop(&self, stop: &Stop) -> Self {
        Self { stop: self.stop.or(stop), cutoff: self.cutoff.or(stop), ..self.clone() }
    }

    /// A context that also stops, cutting off its requests, by its own trigger.
    pub fn child(&self) -> (Trigger, Self) {
        let (trigger, stop) = Stop::new();
        (trigger, self.with_stop(&stop))
    }

    /// A context on the same clock that never stops, for cleaning up after a stop. Give it a
    /// [time-out](Self::with_timeout).
    #[must_use]
    pub fn detached(&self) -> Self {
        let never = Stop::never();
        Self { stop: never.clone(), cutoff: never, term: None, writes: None, ..self.clone() }
    }

    /// This context, stopped when `term` retires and cut off when it ends.
    pub(crate) fn under_term(&self, term: &Term) -> Self {
        let stop = self.stop.or(term.retiring());
        let cutoff = self.cutoff.or(term.ended());
        Self { stop, cutoff, term: Some(term.clone()), ..self.clone() }
    }

    /// This context with the term and the signals of `leading`. Each of a leader's reconciles gets
    /// one, so it clones nothing that it would only drop.
    pub(crate) fn with_term_of(&self, leading: &Self) -> Self {
        Self {
            stop: leading.stop.clone(),
            cutoff: leading.cutoff.clone(),
            term: leading.term.clone(),
            clock: self.clock.clone(),
            random: self.random.clone(),
            meters: self.meters.clone(),
            attempt: self.attempt,
            writes: self.writes.clone(),
        }
    }

    /// Fires when the work should end. Waits and watches end with it.
    #[must_use = "this returns the signal, and stops nothing; a `Trigger` does that"]
    pub fn stop(&self) -> &Stop {
        &self.stop
    }

    /// Fires when requests in flight should be abandoned: in a reconcile, a short grace after
    /// [`stop`](Self::stop), so that a write that has begun can finish.
    #[must_use]
    pub fn cutoff(&self) -> &Stop {
        &self.cutoff
    }

    /// The clock behind [`now`](Self::now), [`wall`](Self::wall) and [`sleep`](Self::sleep).
    pub fn clock(&self) -> &Clock {
        &self.clock
    }

    /// Monotonic time, for measuring and for deadlines.
    pub fn now(&self) -> Instant {
        self.clock.now()
    }

    /// Calendar time, for timestamps.
    pub fn wall(&self) -> SystemTime {
        self.clock.wall()
    }

    /// Waits for `duration`, or until the stop.
    pub fn sleep(&self, duration: Duration) -> Result<(), Stopped> {
        self.clock.sleep_until(self.clock.deadline(duration), &self.stop)
    }

    /// Random numbers that a seed can replay.
    pub fn random(&self) -> &Random {
        &self.random
    }

    /// 1 for a first try, and one more for each failure of this key in a row.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// Leaves a short note on the key that is being reconciled, such as "waiting for 2 of 3 replicas".
    /// The live page and [snapshots](crate::observe::PastReconcile::note) show it.
    ///
    /// A reconcile's last note counts, and is cut to 256 bytes. Outside a reconcile this does nothing.
    pub fn note(&self, text: impl fmt::Display) {
        if let Some(writes) = &self.writes {
            let text = text.to_string();
            writes.lock().note = Some(text[..text.floor_char_boundary(NOTE_LIMIT)].into());
        }
    }

    /// The fencing token of the leadership or the shard under which this work runs. It grows with
    /// each new holder, so a store that remembers the highest can refuse a deposed one.
    pub fn term(&self) -> Option<u64> {
        self.term.as_ref().map(Term::token)
    }

    /// Whether that leadership or shard has been lost or has run out, in which case nothing more
    /// should be written. It reads the clock, so it is right at once after a freeze.
    pub fn is_deposed(&self) -> bool {
        self.term.as_ref().is_some_and(|term| term.is_over(self.now()))
    }
}

/// For steadyloop's own crates, and no part of the API.
#[doc(hidden)]
impl Context {
    /// Whether anything keeps what is [recorded](Self::record).
    pub fn is_metered(&self) -> bool {
        !self.meters.as_slice().is_empty()
    }

    /// Reports a measurement to the manager that this context came from.
    pub fn record(&self, family: &'static Family, labels: &[&str], value: f64) {
        for meter in self.meters.as_slice() {
            meter.record(family, labels, value);
        }
    }

    /// This context, reporting to the manager that `other` came from.
    #[must_use]
    pub fn with_meters_of(&self, other: &Self) -> Self {
        Self { meters: other.meters.clone(), ..self.clone() }
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context")
            .field("stopped", &self.stop.is_stopped())
            .field("attempt", &self.attempt)
            .field("term", &self.term())
            .finish_non_exhaustive()
    }
}
