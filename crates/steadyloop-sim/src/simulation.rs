//! Runs a scenario many times, and turns the first run that fails into a report.

use std::collections::BTreeMap;
use std::ops::Range;
use std::{env, fmt, mem, thread};

use steadyloop::Panic;

use crate::failure::{Failure, FailureDetails, FailureKind, Problem};
use crate::fault::Fault;
use crate::injector::{FaultFilter, FaultId, RunSpec};
use crate::shrink::shrink;
use crate::sim::Sim;
use crate::timeline::Timeline;

const REPLAY_VARIABLE: &str = "STEADYLOOP_REPLAY";
const SEEDS_VARIABLE: &str = "STEADYLOOP_SEEDS";
/// To detect nondeterminism, the first runs and a sample of the rest are repeated and compared.
const FIRST_COMPARED: u64 = 4;
const THEN_COMPARED_EVERY: u64 = 64;

/// Runs a scenario once for each seed, under the faults that the seed chooses.
///
/// Two environment variables override what the test says: `STEADYLOOP_SEEDS=0..10000`, and
/// `STEADYLOOP_REPLAY`, as a failure prints it. See the [crate's front page](crate) for an example.
#[must_use = "a simulation does nothing until it is checked or run"]
pub struct Simulation<'a> {
    scenario: Box<dyn Fn(&Sim) + 'a>,
    seeds: Option<Range<u64>>,
    allowed: FaultFilter,
    crashes_after_each_write: bool,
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
}

/// A run that has ended.
struct Run {
    problem: Option<Problem>,
    timeline: Timeline,
    injected: Vec<(FaultId, Fault)>,
    crash_points: Vec<FaultId>,
}

impl<'a> Simulation<'a> {
    /// A simulation of `scenario`, which must build all of its fakes anew each time it is called.
    pub fn new(scenario: impl Fn(&Sim) + 'a) -> Self {
        Self {
            scenario: Box::new(scenario),
            seeds: None,
            allowed: FaultFilter::default(),
            crashes_after_each_write: false,
            replay: None,
            command: None,
            trace: None,
        }
    }

    /// The seeds to run. By default `0..100`.
    pub fn seeds(self, seeds: Range<u64>) -> Self {
        Self { seeds: Some(seeds), ..self }
    }

    /// Injects only these kinds of fault. By default, every kind.
    pub fn only(mut self, faults: impl IntoIterator<Item = Fault>) -> Self {
        self.allowed.only = Some(faults.into_iter().collect());
        self
    }

    /// Leaves out these kinds of fault.
    pub fn without(mut self, faults: impl IntoIterator<Item = Fault>) -> Self {
        self.allowed.except.extend(faults);
        self
    }

    /// Uses no random faults: runs each seed with no fault, and then once for each write that
    /// it made, with a crash after that write. The seeds are `0..1` by default.
    pub fn crash_after_each_write(self) -> Self {
        Self { crashes_after_each_write: true, ..self }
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
        if let Some(spec) = self.chosen_replay()? {
            return self.try_one(&spec, &mut report, true).map(|_| report);
        }
        for seed in self.chosen_seeds()? {
            let spec = RunSpec { seed, only: self.crashes_after_each_write.then(Vec::new) };
            let run = self.try_one(&spec, &mut report, false)?;
            for point in run.crash_points.iter().filter(|_| self.crashes_after_each_write) {
                self.try_one(&spec.with_only(&[*point]), &mut report, false)?;
            }
        }
        Ok(report)
    }

    fn variable(&self, name: &str) -> Option<String> {
        env::var(name).ok().filter(|text| !text.is_empty() && self.command.is_none())
    }

    fn chosen_replay(&self) -> Result<Option<RunSpec>, Failure> {
        let text = self.variable(REPLAY_VARIABLE).or_else(|| self.replay.clone());
        text.map(|text| text.parse().map_err(|why| bad_setting("cannot replay", why))).transpose()
    }

    fn chosen_seeds(&self) -> Result<Range<u64>, Failure> {
        let default = if self.crashes_after_each_write { 0..1 } else { 0..100 };
        let seeds = match self.variable(SEEDS_VARIABLE).filter(|_| !self.crashes_after_each_write) {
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

    fn try_one(
        &self,
        spec: &RunSpec,
        report: &mut Report,
        is_replay: bool,
    ) -> Result<Run, Failure> {
        let run = self.run_once(spec);
        if let Some(show) = &self.trace {
            show(&format!("seed {spec}\n{}", run.timeline.full()));
        }
        let is_compared =
            report.runs < FIRST_COMPARED || report.runs.is_multiple_of(THEN_COMPARED_EVERY);
        if is_compared || run.problem.is_some() {
            self.compare(spec, &run)?;
        }
        match &run.problem {
            Some(problem) if is_replay => {
                Err(self.failure(spec, problem, &run, run.timeline.full()))
            }
            Some(problem) => Err(self.shrunk(spec, problem, &run)),
            None => {
                report.runs += 1;
                for (_, fault) in &run.injected {
                    *report.faults.entry(*fault).or_default() += 1;
                }
                Ok(run)
            }
        }
    }

    fn run_once(&self, spec: &RunSpec) -> Run {
        let sim = Sim::new(spec.clone(), self.allowed.clone(), false);
        let outcome = Panic::catch(|| {
            (self.scenario)(&sim);
            let is_settled = sim.state().is_settled;
            if !is_settled {
                sim.settle();
            }
        });
        if let Err(panic) = outcome {
            sim.fail(FailureKind::Panic, "the test", panic.to_string());
        }
        sim.end();
        let mut state = sim.state();
        Run {
            problem: state.problem.take(),
            timeline: mem::take(&mut state.timeline),
            injected: mem::take(&mut state.injector.injected),
            crash_points: mem::take(&mut state.injector.crash_points),
        }
    }

    fn compare(&self, spec: &RunSpec, first: &Run) -> Result<(), Failure> {
        let second = self.run_once(spec);
        let ending =
            |run: &Run| run.problem.as_ref().map_or("holds".to_owned(), Problem::to_string);
        let endings = (first.problem.is_some() != second.problem.is_some()).then(|| {
            format!("  first run:   {}\n  second run:  {}", ending(first), ending(&second))
        });
        let Some(detail) = first.timeline.difference(&second.timeline).or(endings) else {
            return Ok(());
        };
        let problem =
            Problem { kind: FailureKind::NotDeterministic, subject: String::new(), detail };
        let mut failure = self.failure(spec, &problem, first, String::new());
        failure.0.faults.clear();
        Err(failure)
    }

    fn shrunk(&self, spec: &RunSpec, problem: &Problem, run: &Run) -> Failure {
        let ids = |run: &Run| run.injected.iter().map(|(id, _)| *id).collect::<Vec<FaultId>>();
        let mut smallest: Option<Run> = None;
        let needed = shrink(ids(run), |faults| {
            let again = self.run_once(&spec.with_only(faults));
            let is_same = again.problem.as_ref().is_some_and(|other| other.is_like(problem));
            is_same.then(|| ids(smallest.insert(again)))
        });
        let spec = if smallest.is_some() { &spec.with_only(&needed) } else { spec };
        let smallest = smallest.as_ref().unwrap_or(run);
        let problem = smallest.problem.as_ref().unwrap_or(problem);
        let mut failure = self.failure(spec, problem, smallest, smallest.timeline.short());
        failure.0.injected = run.injected.len();
        failure
    }

    fn failure(&self, spec: &RunSpec, problem: &Problem, run: &Run, timeline: String) -> Failure {
        let command = match (&self.command, thread::current().name()) {
            (Some(command), _) => format!("{command} {spec}"),
            // The test harness names each thread after its test.
            (None, Some(test)) if test != "main" => {
                format!("{REPLAY_VARIABLE}={spec} cargo test -- --exact {test}")
            }
            (None, _) => format!("{REPLAY_VARIABLE}={spec} cargo test NAME_OF_THE_TEST"),
        };
        Failure(Box::new(FailureDetails {
            problem: problem.clone(),
            spec: spec.clone(),
            faults: run.injected.iter().map(|(_, fault)| *fault).collect(),
            injected: run.injected.len(),
            timeline,
            command,
        }))
    }
}

fn bad_setting(subject: &str, detail: String) -> Failure {
    Failure(Box::new(FailureDetails {
        problem: Problem { kind: FailureKind::BadSetting, subject: subject.to_owned(), detail },
        spec: RunSpec { seed: 0, only: None },
        faults: Vec::new(),
        injected: 0,
        timeline: String::new(),
        command: String::new(),
    }))
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let total: u64 = self.faults.values().sum();
        writeln!(f, "runs that held: {}\nfaults injected: {total}", self.runs)?;
        self.faults.iter().try_for_each(|(fault, count)| writeln!(f, "  {fault:<16}{count:>9}"))
    }
}

impl fmt::Debug for Simulation<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Simulation").field("seeds", &self.seeds).finish_non_exhaustive()
    }
}
