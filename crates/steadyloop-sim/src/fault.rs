//! The kinds of fault.

use std::fmt;

/// A kind of fault that a [`Simulation`](crate::Simulation) injects.
///
/// Those that are marked as opt-in need [`with`](crate::Simulation::with) or
/// [`with_all_faults`](crate::Simulation::with_all_faults).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Fault {
    /// One cache or source receives no events for up to five seconds, while the rest goes on.
    #[doc(alias = "stale cache")]
    Lag,
    /// A watch is cut, and resumes where it was.
    BrokenWatch,
    /// A watch is cut, and the list that follows hides the steps in between.
    Relist,
    /// A read fails.
    FailedRead,
    /// A write fails before it has any effect.
    FailedWrite,
    /// A [conditional](crate::Call::conditional) write is told that it lost a race.
    Conflict,
    /// A write has its effect, but is reported as timed out.
    #[doc(alias("timeout", "lost response"))]
    LostAnswer,
    /// A process dies right after a write, and starts again with no memory.
    Crash,
    /// Others act between two calls of one reconcile, or sooner than they otherwise would.
    Race,
    /// A replica in an election is paused for up to a minute, and then goes on with the call
    /// that it was about to make, whether or not it still leads.
    #[doc(alias = "pause")]
    Freeze,
    /// A replica cannot reach its lock for up to a minute, but can reach everything else.
    #[doc(alias = "partition")]
    LockOutage,
    /// One that the scenario added with [`Sim::fault`](crate::Sim::fault).
    Custom(&'static str),
    /// Opt-in: every call with the same first two words, such as `create pods`, fails for up to ten
    /// minutes.
    Outage,
    /// Opt-in: a write that [can land late](crate::Call::can_land_late) is reported as timed out,
    /// and has its effect up to a minute later.
    LateWrite,
    /// Opt-in: a process with nothing to do dies, and stays down for up to a minute.
    IdleCrash,
    /// Opt-in: a process is asked to stop, while idle or after a write. It drains if it is set to,
    /// releases its lock, and stays down for up to a minute.
    #[doc(alias = "SIGTERM")]
    GracefulStop,
    /// Opt-in: each replica in an election is replaced in turn. The old one is asked to stop up to
    /// 30 seconds after the new one has started.
    #[doc(alias = "rolling update")]
    RollingRestart,
}

impl Fault {
    /// A test that was written before these existed must keep passing.
    pub(crate) const OPT_IN: [Self; 5] =
        [Self::Outage, Self::LateWrite, Self::IdleCrash, Self::GracefulStop, Self::RollingRestart];

    /// These names are hashed to choose faults, so changing one changes what every seed does.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Lag => "lagging cache",
            Self::BrokenWatch => "broken watch",
            Self::Relist => "relist",
            Self::FailedRead => "failed read",
            Self::FailedWrite => "failed write",
            Self::Conflict => "conflict",
            Self::LostAnswer => "lost answer",
            Self::Crash => "crash",
            Self::Race => "race",
            Self::Freeze => "freeze",
            Self::LockOutage => "lock outage",
            Self::Custom(name) => name,
            Self::Outage => "outage",
            Self::LateWrite => "late write",
            Self::IdleCrash => "idle crash",
            Self::GracefulStop => "graceful stop",
            Self::RollingRestart => "rolling restart",
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
