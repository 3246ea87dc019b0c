//! Why a run failed, and the report of it.

use std::{error, fmt};

use crate::fault::Fault;
use crate::injector::RunSpec;

/// A seed that failed. It prints as a report: what broke, a timeline, and how to replay it.
pub struct Failure(pub(crate) Box<FailureDetails>);

pub(crate) struct FailureDetails {
    pub(crate) problem: Problem,
    pub(crate) spec: RunSpec,
    pub(crate) faults: Vec<Fault>,
    /// How many faults there were before shrinking.
    pub(crate) injected: usize,
    pub(crate) timeline: String,
    pub(crate) command: String,
}

/// What sort of [`Failure`] it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FailureKind {
    /// An [invariant](crate::Sim::always) was broken.
    Invariant,
    /// A [goal](crate::Sim::eventually) was not reached after the faults had stopped.
    NotConverged,
    /// Keys kept failing, or a source never synced.
    StillFailing,
    /// The writes never stopped, as when two controllers slowly undo each other's work.
    NotQuiet,
    /// One key ran again and again with hardly a pause.
    #[doc(alias = "livelock")]
    HotLoop,
    /// A controller or the test panicked.
    Panic,
    /// A manager could not start, or ended with an error.
    Exit,
    /// Two runs of one seed differed.
    NotDeterministic,
    /// A replay or a range of seeds could not be read, or there was no state to compare.
    BadSetting,
    /// A state was not what it should have been: the end state beside
    /// [that of a run with no faults](crate::Simulation::compare_with_fault_free), or one that a
    /// generated scenario reached.
    Differs,
    /// A process made more calls than its [budget](crate::Process::budget) allows.
    OverBudget,
}

#[derive(Clone, Debug)]
pub(crate) struct Problem {
    pub(crate) kind: FailureKind,
    /// The check, process or key concerned.
    pub(crate) subject: String,
    pub(crate) detail: String,
}

impl Problem {
    pub(crate) fn new(kind: FailureKind, subject: &str, detail: impl Into<String>) -> Self {
        Self { kind, subject: subject.to_owned(), detail: detail.into() }
    }

    /// Whether both are the same bug, so that shrinking does not switch to another. A hot loop may
    /// be reported on any of its keys, and a difference by any comparison.
    pub(crate) fn is_like(&self, other: &Self) -> bool {
        self.kind == other.kind
            && (self.subject == other.subject
                || matches!(self.kind, FailureKind::HotLoop | FailureKind::Differs))
    }
}

impl Failure {
    /// What sort of failure it is.
    pub fn kind(&self) -> FailureKind {
        self.0.problem.kind
    }

    /// The seed that failed.
    pub fn seed(&self) -> u64 {
        self.0.spec.seed
    }

    /// The faults that are left after shrinking, in order. It needs every one of them.
    pub fn faults(&self) -> &[Fault] {
        &self.0.faults
    }

    /// The text for [`Simulation::replay`](crate::Simulation::replay).
    pub fn replay(&self) -> String {
        self.0.spec.to_string()
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kind, subject, detail } = self;
        match kind {
            FailureKind::Invariant => write!(f, "\"{subject}\" was broken: {detail}"),
            FailureKind::NotConverged => write!(f, "\"{subject}\" was never reached: {detail}"),
            FailureKind::StillFailing => write!(f, "the work never ends:{detail}"),
            FailureKind::NotQuiet => write!(f, "the writes never stop:{detail}"),
            FailureKind::HotLoop => write!(f, "{subject} is in a hot loop: {detail}"),
            FailureKind::Panic => write!(f, "{subject} {detail}"),
            FailureKind::Exit => write!(f, "{subject} ended: {detail}"),
            FailureKind::BadSetting => write!(f, "{subject}: {detail}"),
            FailureKind::Differs => write!(
                f,
                "{subject}:{detail}\nIf correct runs can differ there, exclude it with `Sim::ignore_state`."
            ),
            FailureKind::OverBudget => write!(f, "{subject} is over its budget: {detail}"),
            FailureKind::NotDeterministic => write!(
                f,
                "the scenario is not deterministic: two runs of one seed differ.\n{detail}\n\
                 Look for the order of a HashMap, time or randomness that is not from the \
                 Context, a thread, or state that outlives a run."
            ),
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let FailureDetails { problem, spec, faults, injected, timeline, command } = &*self.0;
        if problem.kind == FailureKind::BadSetting {
            return write!(f, "{problem}");
        }
        write!(f, "seed {}: {problem}", spec.seed)?;
        if problem.kind == FailureKind::NotDeterministic {
            return Ok(());
        }
        writeln!(f, "\n\n{timeline}")?;
        match faults.len() {
            0 => f.write_str("It needs no fault.")?,
            1 => write!(f, "It needs 1 fault (marked !) of the {injected} injected.")?,
            count => write!(f, "It needs {count} faults (marked !) of the {injected} injected.")?,
        }
        write!(f, " To replay it in full:\n\n    {command}\n")
    }
}

/// The same report, since this is what `unwrap` and a test that returns the error print.
impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl error::Error for Failure {}
