//! Runs a scenario many times, and turns the first run that fails into a report.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{ControlFlow, Range};
use std::{env, fmt, thread};

use crate::end_state::EndState;
use crate::failure::{Failure, FailureDetails, FailureKind, Problem};
use crate::fault::Fault;
use crate::injector::RunSpec;
use crate::seeds::{Scenario, Settings, checked_run};
use crate::shrink::shrink;
use crate::sim::Sim;
use crate::trial::Run;

const REPLAY_VARIABLE: &str = "STEADYLOOP_REPLAY";
const SEEDS_VARIABLE: &str = "STEADYLOOP_SEEDS";

/// Runs a scenario once for each seed, under the faults that the seed chooses.
///
/// Two environment variables override what the test says: `STEADYLOOP_SEEDS=0..10000`, and
/// `STEADYLOOP_REPLAY`, as a failure prints it. See the [crate's front page](crate) for an example.
#[must_use = "a simulation does nothing until it is checked or run"]
pub struct Simulation<'a> {
    scenario: Scenario<'a>,
    seeds: Option<Range<u64>>,
    settings: Settings,
    replay: Option<String>,
    command: Option<String>,
    trace: Option<Trace<'a>>,
}

type Trace<'a> = Box<dyn Fn(&str) + 'a>;

/// The totals of a [`Simulation`] that passed. It prints as a table.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// How many runs there were, not counting those that were repeated to compare them.
    pub runs: u64,
    /// How many faults of each kind were injected.
    pub faults: BTreeMap<Fault, u64>,
    /// How many runs were not compared with a fault-free one, because a fault had destroyed
    /// something that no controller is meant to restore, such as a pod with no owner.
    pub incomparable: u64,
    /// The places whose values were left out of a comparison, because runs with no faults disagreed
    /// on them. One that should be fixed points to a race, or to state that outlives a run.
    pub learned: BTreeSet<String>,
}

impl<'a> Simulation<'a> {
    /// A simulation of `scenario`, which must build all of its fakes anew each time it is called.
    pub fn new(scenario: impl Fn(&Sim) + 'a) -> Self {
        Self::of(Scenario::OnThisThread(Box::new(scenario)))
    }

    /// Like [`new`](Self::new), with the seeds spread over all cores. The outcome is the same, so
    /// long as runs share nothing that changes.
    pub fn parallel(scenario: impl Fn(&Sim) + Sync + 'a) -> Self {
        Self::of(Scenario::OnAllCores(Box::new(scenario)))
    }

    fn of(scenario: Scenario<'a>) -> Self {
        let settings = Settings::default();
        Self { scenario, seeds: None, settings, replay: None, command: None, trace: None }
    }

    /// Fails a seed whose end state is not the one that the same seed reaches with no faults.
    ///
    /// The state is every object of a `TestCluster`, and what fakes [offer](Sim::offer_state).
    /// Before a difference counts, up to 16 fault-free runs are made with other orders, times and
    /// random numbers, and whatever they disagree on is left out. [`Sim::ignore_state`] leaves out more.
    #[doc(alias("differential", "oracle"))]
    pub fn compare_with_fault_free(mut self) -> Self {
        self.settings.compares = true;
        self
    }

    /// The seeds to run. By default `0..100`.
    pub fn seeds(self, seeds: Range<u64>) -> Self {
        Self { seeds: Some(seeds), ..self }
    }

    /// Injects only these kinds of fault. By default, every kind that is not opt-in.
    pub fn only(mut self, faults: impl IntoIterator<Item = Fault>) -> Self {
        self.settings.allowed.only = Some(faults.into_iter().collect());
        self
    }

    /// Also injects these kinds of fault, such as those that are opt-in.
    pub fn with(mut self, faults: impl IntoIterator<Item = Fault>) -> Self {
        self.settings.allowed.opted_in.extend(faults);
        self
    }

    /// Also injects every kind of fault that is opt-in, which a later release may add to.
    pub fn with_all_faults(self) -> Self {
        self.with(Fault::OPT_IN)
    }

    /// Leaves out these kinds of fault.
    pub fn without(mut self, faults: impl IntoIterator<Item = Fault>) -> Self {
        self.settings.allowed.except.extend(faults);
        self
    }

    /// Uses no random faults: runs each seed with no fault, and then once for each write that
    /// it made, with a crash after that write. The seeds are `0..1` by default.
    pub fn crash_after_each_write(mut self) -> Self {
        self.settings.crashes_after_each_write = true;
        self
    }

    /// Runs only the run that a [`Failure`] named, and reports it with its whole timeline.
    pub fn replay(self, replay: &str) -> Self {
        Self { replay: Some(replay.to_owned()), ..self }
    }

    /// For a program other than a test: the command that a report gives, before the replay's text.
    /// The environment variables are then not read.
    pub fn replay_command(self, command: &str) -> Self {
        Self { command: Some(command.to_owned()), ..self }
    }

    /// Hands `show` the whole timeline of each run.
    pub fn trace(self, show: impl Fn(&str) + 'a) -> Self {
        Self { trace: Some(Box::new(show)), ..self }
    }

    /// Like [`run`](Self::run), for a test.
    ///
    /// # Panics
    ///
    /// With the report, if a seed fails.
    #[track_caller]
    pub fn check(&self) -> Report {
        match self.run() {
            Ok(report) => report,
            Err(failure) => panic!("{failure}"),
        }
    }

    /// Runs the seeds in order, until one fails.
    pub fn run(&self) -> Result<Report, Failure> {
        let mut report = Report::default();
        let mut failed: Option<Run> = None;
        let mut take = |run: Run| {
            if let Some(show) = &self.trace {
                show(&format!("seed {}\n{}", run.spec, run.timeline.full()));
            }
            if run.problem.is_some() {
                failed = Some(run);
                return ControlFlow::Break(());
            }
            report.add(&run);
            ControlFlow::Continue(())
        };
        let replay: Option<RunSpec> = self.chosen_replay()?;
        match &replay {
            Some(spec) => _ = take(checked_run(&mut self.scenario.trial(&self.settings), spec, 0)),
            None => self.scenario.play(&self.settings, self.chosen_seeds()?, &mut take),
        }
        match failed.and_then(|run| Some((run.problem.clone()?, run))) {
            Some((problem, run)) => Err(self.failure(problem, run, replay.is_some())),
            None => Ok(report),
        }
    }

    fn variable(&self, name: &str) -> Option<String> {
        env::var(name).ok().filter(|text| !text.is_empty() && self.command.is_none())
    }

    fn chosen_replay(&self) -> Result<Option<RunSpec>, Failure> {
        let text = self.variable(REPLAY_VARIABLE).or_else(|| self.replay.clone());
        text.map(|text| text.parse().map_err(|why| bad_setting("cannot replay", why))).transpose()
    }

    fn chosen_seeds(&self) -> Result<Range<u64>, Failure> {
        let is_sweep: bool = self.settings.crashes_after_each_write;
        let default = if is_sweep { 0..1 } else { 0..100 };
        let seeds = match self.variable(SEEDS_VARIABLE).filter(|_| !is_sweep) {
            None => self.seeds.clone().unwrap_or(default),
            Some(text) => (text.split_once(".."))
                .and_then(|(first, end)| Some(first.parse().ok()?..end.parse().ok()?))
                .ok_or_else(|| {
                    bad_setting(SEEDS_VARIABLE, format!("{text:?} is not like 0..100"))
                })?,
        };
        if seeds.is_empty() {
            return Err(bad_setting(
                "no seeds",
                format!("{seeds:?} is empty: its end is excluded"),
            ));
        }
        Ok(seeds)
    }

    fn failure(&self, mut problem: Problem, mut run: Run, is_replay: bool) -> Failure {
        let injected: usize = run.injected.len();
        let timeline: String = match problem.kind {
            FailureKind::NotDeterministic | FailureKind::BadSetting => {
                run.injected.clear();
                String::new()
            }
            _ if is_replay => run.timeline.full(),
            _ => {
                run = shrink(&mut self.scenario.trial(&self.settings), run, problem.clone());
                problem = run.problem.take().unwrap_or(problem);
                run.timeline.short(&problem.to_string())
            }
        };
        let Run { spec, injected: needed, .. } = run;
        let command = match (&self.command, thread::current().name()) {
            (Some(command), _) => format!("{command} {spec}"),
            // The test harness names each thread after its test.
            (None, Some(test)) if test != "main" => {
                format!("{REPLAY_VARIABLE}={spec} cargo test -- --exact {test}")
            }
            (None, _) => format!("{REPLAY_VARIABLE}={spec} cargo test NAME_OF_THE_TEST"),
        };
        let faults: Vec<Fault> = needed.iter().map(|injection| injection.fault).collect();
        Failure(Box::new(FailureDetails { problem, spec, faults, injected, timeline, command }))
    }
}

impl Report {
    fn add(&mut self, run: &Run) {
        self.runs += 1;
        self.learned.extend(run.learned.iter().cloned());
        self.incomparable += u64::from(matches!(run.end_state, EndState::Incomparable));
        for injection in &run.injected {
            *self.faults.entry(injection.fault).or_default() += 1;
        }
    }
}

fn bad_setting(subject: &str, detail: String) -> Failure {
    Failure(Box::new(FailureDetails {
        problem: Problem::new(FailureKind::BadSetting, subject, detail),
        spec: RunSpec { seed: 0, only: None, skipped: Vec::new() },
        faults: Vec::new(),
        injected: 0,
        timeline: String::new(),
        command: String::new(),
    }))
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let total: u64 = self.faults.values().sum();
        writeln!(f, "runs that held: {}", self.runs)?;
        if self.incomparable > 0 {
            writeln!(f, "not compared, as a fault did lasting damage: {}", self.incomparable)?;
        }
        for path in &self.learned {
            writeln!(f, "learned to differ: {path}")?;
        }
        writeln!(f, "faults injected: {total}")?;
        self.faults.iter().try_for_each(|(fault, count)| writeln!(f, "  {fault:<16}{count:>9}"))
    }
}

impl fmt::Debug for Simulation<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Simulation").field("seeds", &self.seeds).finish_non_exhaustive()
    }
}
