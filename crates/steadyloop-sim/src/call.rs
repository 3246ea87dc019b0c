//! Marked calls: where a process meets the world, and so where most faults strike.

use std::sync::Arc;
use std::time::Duration;
use std::{error, fmt, io};

use steadyloop::Stop;
use steadyloop::informer::WatchError;

use crate::fault::Fault;
use crate::plan::{Place, hash, mix};
use crate::sim::{Frame, Sim, Turn};
use crate::timeline::{Mark, Remark};

const LONGEST_RACE: Duration = Duration::from_secs(1);
const LONGEST_DOWNTIME: Duration = Duration::from_secs(3);
const LONGEST_OUTAGE: Duration = Duration::from_secs(60);

/// A call on a fake, for [`Sim::call`].
#[must_use]
pub struct Call {
    what: String,
    remark: Option<Remark>,
    is_write: bool,
    is_conditional: bool,
    is_routine: bool,
    has_changed: bool,
}

/// The failure that a fault gave a marked call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Injected(Fault);

impl Call {
    /// A call that changes nothing. The timeline shows it only when a fault strikes it.
    pub fn read(what: impl fmt::Display) -> Self {
        Self { is_write: false, has_changed: false, ..Self::write(what) }
    }

    /// A call that changes the world. Its first two words should be the same in every run.
    pub fn write(what: impl fmt::Display) -> Self {
        let what = what.to_string();
        Self {
            what,
            remark: None,
            is_write: true,
            is_conditional: false,
            is_routine: false,
            has_changed: true,
        }
    }

    /// Says that this write has a precondition, so that it can meet a [`Fault::Conflict`].
    pub fn conditional(self) -> Self {
        Self { is_conditional: true, ..self }
    }

    /// Says that this write goes on for ever, as a heartbeat does. It then keeps nothing from
    /// settling, runs no invariant, and is left out of the timeline.
    pub fn routine(self) -> Self {
        Self { is_routine: true, ..self }
    }

    /// Adds what came of the call to its line in the timeline. It is worded only if shown.
    pub fn remark(&mut self, remark: impl fmt::Display + Send + Sync + 'static) {
        self.remark = Some(Arc::new(remark));
    }

    /// Says that this write was refused or had no effect, so that it counts as quiet.
    pub fn changed_nothing(&mut self) {
        self.has_changed = false;
    }

    /// Later words often hold generated names, which change when another fault is taken away.
    fn place(&self, turn: &Turn) -> Place {
        let hash = self.what.split(' ').take(2).map(hash).fold(turn.hash, mix);
        Place { hash, is_routine: self.is_routine }
    }
}

impl Sim {
    /// Marks a fake's write. It can fail before or after `effect`, others can act just before it,
    /// the process can crash just after it, and then the invariants are checked.
    ///
    /// Take the fake's locks inside `effect`, not around this. The test's own calls never fail.
    pub fn write<T>(
        &self,
        what: impl fmt::Display,
        effect: impl FnOnce() -> T,
    ) -> Result<T, Injected> {
        self.call(Call::write(what), |_| effect())
    }

    /// Marks a fake's read. It can fail, and others can act just before it.
    pub fn read<T>(
        &self,
        what: impl fmt::Display,
        look: impl FnOnce() -> T,
    ) -> Result<T, Injected> {
        self.call(Call::read(what), |_| look())
    }

    /// Like [`write`](Self::write) and [`read`](Self::read), for a fake that has more to say.
    pub fn call<T>(
        &self,
        mut call: Call,
        effect: impl FnOnce(&mut Call) -> T,
    ) -> Result<T, Injected> {
        let frame = self.state().stack.last().cloned();
        match frame {
            Some(Frame::Burial) => Err(Injected(Fault::Crash)),
            Some(Frame::Check) => Ok(effect(&mut call)),
            Some(Frame::Test) | None => {
                let result = effect(&mut call);
                self.count_write(&call, Mark::Note);
                Ok(result)
            }
            Some(Frame::Step(turn)) => {
                call.is_routine |= turn.is_election;
                let place = call.place(&turn);
                self.before(&call, &turn, place)?;
                let result = effect(&mut call);
                self.count_write(&call, Mark::Write);
                self.afterwards(&call, &turn, place).map(|()| result)
            }
        }
    }

    fn before(&self, call: &Call, turn: &Turn, place: Place) -> Result<(), Injected> {
        self.end_if_over();
        if self.state().is_in_crashed_process() {
            // A destructor, while the crash unwinds.
            return Err(Injected(Fault::Crash));
        }
        if turn.is_election {
            self.reach_lock(turn, place)?;
        }
        self.offer_pauses(call, turn, place);
        let failures: &[Fault] = match call {
            Call { is_write: false, .. } => &[Fault::FailedRead],
            Call { is_conditional: false, .. } => &[Fault::FailedWrite],
            _ => &[Fault::FailedWrite, Fault::Conflict],
        };
        match failures.iter().find_map(|fault| self.draw(*fault, turn.process, place)) {
            Some(strike) => {
                self.announce(&strike, format!("cannot {}", call.what));
                Err(Injected(strike.fault))
            }
            None => Ok(()),
        }
    }

    fn reach_lock(&self, turn: &Turn, place: Place) -> Result<(), Injected> {
        let cut_off_until = self.state().processes[turn.process].condition.cut_off_until;
        if cut_off_until.is_none_or(|until| until <= self.now()) {
            let Some(strike) = self.draw(Fault::LockOutage, turn.process, place) else {
                return Ok(());
            };
            let outage = strike.duration(LONGEST_OUTAGE);
            self.announce(&strike, format!("cannot reach the lock for {outage:?}"));
            self.state().processes[turn.process].condition.cut_off_until =
                Some(self.now() + outage);
            // Nothing has settled until it is over.
            self.after(outage, || ());
        }
        Err(Injected(Fault::LockOutage))
    }

    fn offer_pauses(&self, call: &Call, turn: &Turn, place: Place) {
        if !call.is_routine
            && let Some(strike) = self.draw(Fault::Race, turn.process, place)
        {
            let pause = strike.duration(LONGEST_RACE);
            self.announce(&strike, format!("others act for {pause:?} before: {}", call.what));
            self.act();
            self.yield_until(self.now() + pause, &Stop::never());
        }
        let elects = self.state().processes[turn.process].condition.elects;
        if elects && let Some(strike) = self.draw(Fault::Freeze, turn.process, place) {
            let pause = strike.duration(LONGEST_OUTAGE);
            self.announce(&strike, format!("stands still for {pause:?} before: {}", call.what));
            self.state().processes[turn.process].condition.is_frozen = true;
            self.yield_until(self.now() + pause, &Stop::never());
            let mut state = self.state();
            state.processes[turn.process].condition.is_frozen = false;
            state.last_disturbance = self.now();
        }
    }

    fn count_write(&self, call: &Call, mark: Mark) {
        if !call.is_write || call.is_routine {
            return;
        }
        let idle = if mark == Mark::Write { Mark::IdleWrite } else { Mark::Detail };
        self.record(if call.has_changed { mark } else { idle }, call.what.clone());
        let mut state = self.state();
        state.timeline.remark_on_last(call.remark.clone());
        if !call.has_changed {
            return;
        }
        (state.last_write, state.is_settled) = (self.now(), false);
        if let Some(Frame::Step(turn)) = state.stack.last_mut() {
            turn.has_written = true;
        }
        drop(state);
        self.check_invariants();
        self.end_if_failed();
    }

    fn afterwards(&self, call: &Call, turn: &Turn, place: Place) -> Result<(), Injected> {
        if !call.has_changed {
            return Ok(());
        }
        if !call.is_routine {
            self.offer_custom_faults(place);
            self.end_if_over();
        }
        // A write that is in the timeline is the line just above.
        let write = if call.is_routine { &call.what } else { "that write" };
        if let Some(strike) = self.draw(Fault::Crash, turn.process, place) {
            self.announce(&strike, format!("dies after {write}"));
            self.take_down(turn.process, Some(strike.duration(LONGEST_DOWNTIME)));
            self.end_if_over();
        }
        match self.draw(Fault::LostAnswer, turn.process, place) {
            Some(strike) => {
                self.announce(&strike, format!("is told that {write} timed out"));
                Err(Injected(Fault::LostAnswer))
            }
            None => Ok(()),
        }
    }
}

impl fmt::Debug for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Call").field(&self.what).finish()
    }
}

impl Injected {
    /// The fault, for a fake that turns it into its own kind of error. Only after
    /// [`Fault::LostAnswer`] has the call had its effect.
    pub fn fault(self) -> Fault {
        self.0
    }
}

impl fmt::Display for Injected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.0 {
            Fault::LostAnswer => "timed out (injected)",
            Fault::Conflict => "changed in the meantime (injected)",
            _ => "unavailable (injected)",
        })
    }
}

impl error::Error for Injected {}

impl From<Injected> for io::Error {
    fn from(injected: Injected) -> Self {
        match injected.0 {
            Fault::LostAnswer => Self::new(io::ErrorKind::TimedOut, injected),
            _ => Self::new(io::ErrorKind::ConnectionRefused, injected),
        }
    }
}

impl From<Injected> for WatchError {
    fn from(injected: Injected) -> Self {
        Self::failed(injected)
    }
}
