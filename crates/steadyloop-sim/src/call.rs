//! Fault injection points: the calls that a process makes on a fake.

use std::sync::Arc;
use std::time::Duration;
use std::{error, fmt, io};

use steadyloop::Stop;
use steadyloop::informer::WatchError;

use crate::failure::FailureKind;
use crate::fault::Fault;
use crate::injector::{FaultSite, hash, mix};
use crate::restart::IdleMoment;
use crate::sim::{ActiveStep, Frame, Sim};
use crate::timeline::{EntryKind, LazyRemark};

const MAX_RACE_PAUSE: Duration = Duration::from_secs(1);
const MAX_DOWNTIME: Duration = Duration::from_secs(3);
const MAX_LOCK_OUTAGE: Duration = Duration::from_secs(60);
const MAX_FREEZE: Duration = Duration::from_secs(60);
const MAX_OUTAGE: Duration = Duration::from_secs(600);
/// A Kubernetes API server gives up on a request after this long.
const MAX_LATENESS: Duration = Duration::from_secs(60);

type LateEffect = Box<dyn FnOnce(&mut Call) + Send + Sync>;

/// A call on a fake, for [`Sim::call`].
#[must_use]
#[doc(alias("failpoint", "injection point"))]
pub struct Call {
    what: String,
    remark: Option<LazyRemark>,
    late_effect: Option<LateEffect>,
    is_write: bool,
    is_conditional: bool,
    is_routine: bool,
    is_step: bool,
    has_changed: bool,
}

/// The error that an injected fault makes a call return.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(alias = "InjectedError")]
pub struct Injected(Fault);

impl Call {
    /// A call that changes nothing. The timeline shows it only when a fault is injected into it.
    pub fn read(what: impl fmt::Display) -> Self {
        Self { is_write: false, has_changed: false, ..Self::write(what) }
    }

    /// A call that changes the world. Its first two words should be the same in every run.
    pub fn write(what: impl fmt::Display) -> Self {
        let what = what.to_string();
        Self {
            what,
            remark: None,
            late_effect: None,
            is_write: true,
            is_conditional: false,
            is_routine: false,
            is_step: false,
            has_changed: true,
        }
    }

    /// Says that this write has a precondition, so that it can meet a [`Fault::Conflict`].
    pub fn conditional(self) -> Self {
        Self { is_conditional: true, ..self }
    }

    /// Lets this write meet a [`Fault::LateWrite`], in which case `effect` is called later in place
    /// of the call's own.
    pub fn can_land_late(self, effect: impl FnOnce(&mut Self) + Send + Sync + 'static) -> Self {
        Self { late_effect: Some(Box::new(effect)), ..self }
    }

    /// Says that this write is periodic, as a heartbeat is. It then does not delay settling,
    /// triggers no check of the invariants, and is left out of the timeline.
    #[doc(alias("heartbeat", "periodic"))]
    pub fn routine(self) -> Self {
        Self { is_routine: true, ..self }
    }

    /// Says that this write of the test is a step of a generated scenario, which every report shows.
    #[doc(hidden)]
    pub fn step(self) -> Self {
        Self { is_step: true, ..self }
    }

    /// Adds the call's result to its line in the timeline. It is formatted only if shown.
    pub fn remark(&mut self, remark: impl fmt::Display + Send + Sync + 'static) {
        self.remark = Some(Arc::new(remark));
    }

    /// Says that this write was refused or had no effect, so that it does not delay settling.
    pub fn changed_nothing(&mut self) {
        self.has_changed = false;
    }

    /// The first two words of the description. Later ones often hold generated names, which change
    /// when shrinking removes another fault.
    fn verb_and_kind(&self) -> &str {
        self.what.match_indices(' ').nth(1).map_or(&self.what, |(end, _)| &self.what[..end])
    }

    fn site(&self, active: &ActiveStep) -> FaultSite {
        let hash = self.verb_and_kind().split(' ').map(hash).fold(active.hash, mix);
        FaultSite { hash, is_routine: self.is_routine }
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

    /// Like [`write`](Self::write) and [`read`](Self::read), with the options of a [`Call`].
    pub fn call<T>(
        &self,
        mut call: Call,
        effect: impl FnOnce(&mut Call) -> T,
    ) -> Result<T, Injected> {
        let frame = self.state().stack.last().cloned();
        match frame {
            Some(Frame::Teardown) => Err(Injected(Fault::Crash)),
            Some(Frame::Check) => Ok(effect(&mut call)),
            Some(Frame::Test) | None => {
                if call.is_write && !call.is_routine {
                    self.inject_restarts(IdleMoment::BeforeTestWrite);
                }
                let result = effect(&mut call);
                self.count_write(
                    &call,
                    if call.is_step { EntryKind::Step } else { EntryKind::Note },
                );
                Ok(result)
            }
            Some(Frame::Step(active)) => {
                call.is_routine |= active.is_election;
                let site = call.site(&active);
                self.before_call(&call, &active, site)?;
                self.inject_late_write(&mut call, &active, site)?;
                let result = effect(&mut call);
                self.count_write(&call, EntryKind::Write);
                self.after_call(&call, &active, site).map(|()| result)
            }
        }
    }

    /// Injects the faults that come before a call's effect.
    fn before_call(
        &self,
        call: &Call,
        active: &ActiveStep,
        site: FaultSite,
    ) -> Result<(), Injected> {
        self.unwind_if_failed_or_crashed();
        if self.state().is_in_crashed_process() {
            // A destructor made this call while the crashed process unwinds.
            return Err(Injected(Fault::Crash));
        }
        if active.is_election {
            self.inject_lock_outage(active, site)?;
        }
        self.inject_pauses(call, active, site);
        if !call.is_routine {
            self.count_call(active.process, call.verb_and_kind());
            self.inject_outage(call, active, site)?;
        }
        let failures: &[Fault] = match call {
            Call { is_write: false, .. } => &[Fault::FailedRead],
            Call { is_conditional: false, .. } => &[Fault::FailedWrite],
            _ => &[Fault::FailedWrite, Fault::Conflict],
        };
        match failures.iter().find_map(|fault| self.roll_fault(*fault, active.process, site)) {
            Some(injected) => {
                self.record_fault(&injected, format!("cannot {}", call.what));
                Err(Injected(injected.fault))
            }
            None => Ok(()),
        }
    }

    fn inject_outage(
        &self,
        call: &Call,
        active: &ActiveStep,
        site: FaultSite,
    ) -> Result<(), Injected> {
        let calls: &str = call.verb_and_kind();
        let mut state = self.state();
        state.outages.retain(|(_, end)| *end > self.now());
        let is_out = state.outages.iter().any(|(failing, _)| failing == calls);
        if is_out && !state.processes[active.process].is_reliable {
            if state.hot_loops.count_refused_call() {
                drop(state);
                let detail = format!("it tries to {calls} again and again, with no pause");
                self.fail(FailureKind::HotLoop, &active.actor.process, detail);
            }
            return Err(Injected(Fault::Outage));
        }
        drop(state);
        let Some(injected) = self.roll_fault(Fault::Outage, active.process, site) else {
            return Ok(());
        };
        let outage: Duration = injected.duration(MAX_OUTAGE);
        self.record_fault(&injected, format!("nobody can {calls} for {outage:?}"));
        self.state().outages.push((calls.to_owned(), self.now() + outage));
        self.expect_stale_caches(outage);
        let (sim, end) = (self.clone(), format!("the outage of \"{calls}\" ends"));
        self.after(outage, move || sim.note(end));
        Err(Injected(Fault::Outage))
    }

    fn inject_late_write(
        &self,
        call: &mut Call,
        active: &ActiveStep,
        site: FaultSite,
    ) -> Result<(), Injected> {
        let Some(effect) = call.late_effect.take().filter(|_| call.is_write && !call.is_routine)
        else {
            return Ok(());
        };
        let Some(injected) = self.roll_fault(Fault::LateWrite, active.process, site) else {
            return Ok(());
        };
        let delay: Duration = injected.duration(MAX_LATENESS);
        self.record_fault(&injected, format!("times out, and lands in {delay:?}: {}", call.what));
        let (sim, late) = (self.clone(), Call::write(format_args!("{} (late)", call.what)));
        self.after(delay, move || _ = sim.call(late, effect));
        Err(Injected(Fault::LateWrite))
    }

    fn inject_lock_outage(&self, active: &ActiveStep, site: FaultSite) -> Result<(), Injected> {
        let lock_outage_until = self.state().processes[active.process].status.lock_outage_until;
        if lock_outage_until.is_none_or(|until| until <= self.now()) {
            let Some(injected) = self.roll_fault(Fault::LockOutage, active.process, site) else {
                return Ok(());
            };
            let outage = injected.duration(MAX_LOCK_OUTAGE);
            self.record_fault(&injected, format!("cannot reach the lock for {outage:?}"));
            self.state().processes[active.process].status.lock_outage_until =
                Some(self.now() + outage);
            // An empty event keeps the run from settling before the outage ends.
            self.after(outage, || ());
        }
        Err(Injected(Fault::LockOutage))
    }

    fn inject_pauses(&self, call: &Call, active: &ActiveStep, site: FaultSite) {
        if !call.is_routine
            && let Some(injected) = self.roll_fault(Fault::Race, active.process, site)
        {
            let pause = injected.duration(MAX_RACE_PAUSE);
            self.record_fault(&injected, format!("others act for {pause:?} before: {}", call.what));
            self.run_pending_action();
            self.yield_until(self.now() + pause, &Stop::never());
        }
        let has_election = self.state().processes[active.process].has_election;
        if has_election && let Some(injected) = self.roll_fault(Fault::Freeze, active.process, site)
        {
            let pause = injected.duration(MAX_FREEZE);
            self.record_fault(
                &injected,
                format!("stands still for {pause:?} before: {}", call.what),
            );
            self.state().processes[active.process].status.is_frozen = true;
            self.freeze_until(self.now() + pause);
            self.unwind_if_failed_or_crashed();
            let mut state = self.state();
            state.processes[active.process].status.is_frozen = false;
            state.last_disturbance = self.now();
        }
    }

    fn count_write(&self, call: &Call, kind: EntryKind) {
        if !call.is_write || call.is_routine {
            return;
        }
        let no_op = if kind == EntryKind::Write { EntryKind::NoOpWrite } else { EntryKind::Detail };
        self.record(if call.has_changed { kind } else { no_op }, call.what.clone());
        let mut state = self.state();
        state.timeline.remark_on_last(call.remark.clone());
        if !call.has_changed {
            return;
        }
        (state.last_write, state.is_settled) = (self.now(), false);
        if let Some(Frame::Step(active)) = state.stack.last_mut() {
            active.has_written = true;
        }
        drop(state);
        self.check_invariants();
        self.unwind_if_failed();
    }

    /// Injects the faults that follow a write that took effect.
    fn after_call(
        &self,
        call: &Call,
        active: &ActiveStep,
        site: FaultSite,
    ) -> Result<(), Injected> {
        if !call.has_changed {
            return Ok(());
        }
        if !call.is_routine {
            self.inject_custom_faults(site);
            self.unwind_if_failed_or_crashed();
        }
        // Only a routine write needs naming: any other is the previous line of the timeline.
        let write = if call.is_routine { &call.what } else { "that write" };
        if let Some(injected) = self.roll_fault(Fault::Crash, active.process, site) {
            self.record_fault(&injected, format!("dies after {write}"));
            self.kill(active.process, Some(injected.duration(MAX_DOWNTIME)));
            self.unwind_if_failed_or_crashed();
        }
        let can_stop =
            !call.is_routine && self.state().processes[active.process].can_be_restarted();
        if can_stop
            && let Some(injected) = self.roll_fault(Fault::GracefulStop, active.process, site)
        {
            self.stop_gracefully(active.process, &injected);
        }
        match self.roll_fault(Fault::LostAnswer, active.process, site) {
            Some(injected) => {
                self.record_fault(&injected, format!("is told that {write} timed out"));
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
    /// [`Fault::LostAnswer`] has the call had its effect, and after [`Fault::LateWrite`] it will.
    pub fn fault(self) -> Fault {
        self.0
    }
}

impl fmt::Display for Injected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.0 {
            Fault::LostAnswer | Fault::LateWrite => "timed out (injected)",
            Fault::Conflict => "changed in the meantime (injected)",
            _ => "unavailable (injected)",
        })
    }
}

impl error::Error for Injected {}

impl From<Injected> for io::Error {
    fn from(injected: Injected) -> Self {
        match injected.0 {
            Fault::LostAnswer | Fault::LateWrite => Self::new(io::ErrorKind::TimedOut, injected),
            _ => Self::new(io::ErrorKind::ConnectionRefused, injected),
        }
    }
}

impl From<Injected> for WatchError {
    fn from(injected: Injected) -> Self {
        Self::failed(injected)
    }
}
