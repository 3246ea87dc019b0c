//! A scenario's safety checks (invariants) and liveness checks (goals).

use std::sync::Arc;

use parking_lot::Mutex;
use steadyloop::{BoxError, report};

use crate::failure::{FailureKind, Problem};
use crate::sim::{Frame, Sim};

/// What a check returns. The error says what is wrong; [`ensure!`](crate::ensure) makes one.
pub type Verdict = Result<(), BoxError>;

struct Check {
    name: String,
    test: Mutex<Box<dyn FnMut() -> Verdict + Send>>,
}

#[derive(Default)]
pub(crate) struct Checks {
    always: Vec<Arc<Check>>,
    eventually: Vec<Arc<Check>>,
    /// What `settle` waits for as long as it can, and does not fail on.
    delays: Vec<Arc<Check>>,
    pub(crate) allows_panics: bool,
}

impl Sim {
    /// Adds an invariant, which is checked after every write.
    #[doc(alias("invariant", "safety"))]
    pub fn always(&self, name: &str, check: impl FnMut() -> Verdict + Send + 'static) {
        self.state().checks.always.push(Check::new(name, Box::new(check)));
    }

    /// Adds a goal, which must be reached once faults stop. [`settle`](Self::settle) waits for it.
    #[doc(alias = "liveness")]
    pub fn eventually(&self, name: &str, check: impl FnMut() -> Verdict + Send + 'static) {
        let mut state = self.state();
        state.checks.eventually.push(Check::new(name, Box::new(check)));
        state.is_settled = false;
    }

    /// Has [`settle`](Self::settle) go on while `check` fails, but not fail if it never passes.
    #[doc(hidden)]
    pub fn delay_settling(&self, check: impl FnMut() -> Verdict + Send + 'static) {
        self.state().checks.delays.push(Check::new("", Box::new(check)));
    }

    /// Lets a reconcile, a mapper or a poll panic and be retried. By default that fails the run.
    pub fn allow_panics(&self) {
        self.state().checks.allows_panics = true;
    }

    pub(crate) fn check_invariants(&self) {
        let checks = self.state().checks.always.clone();
        if let Some(problem) = self.first_problem(&checks, FailureKind::Invariant) {
            self.state().problem.get_or_insert(problem);
        }
    }

    pub(crate) fn unmet_goal(&self) -> Option<Problem> {
        let checks = self.state().checks.eventually.clone();
        self.first_problem(&checks, FailureKind::NotConverged)
    }

    pub(crate) fn is_settling_delayed(&self) -> bool {
        let checks = self.state().checks.delays.clone();
        self.first_problem(&checks, FailureKind::NotConverged).is_some()
    }

    fn first_problem(&self, checks: &[Arc<Check>], kind: FailureKind) -> Option<Problem> {
        checks.iter().find_map(|check| {
            let detail = match self.run_in_frame(Frame::Check, || (check.test.lock())()).0 {
                Ok(verdict) => report(&*verdict.err()?).to_string(),
                Err(panic) => panic.message().to_owned(),
            };
            Some(Problem { kind, subject: check.name.clone(), detail })
        })
    }
}

impl Check {
    fn new(name: &str, test: Box<dyn FnMut() -> Verdict + Send>) -> Arc<Self> {
        Arc::new(Self { name: name.to_owned(), test: Mutex::new(test) })
    }
}
