//! Plays a range of seeds, on one thread or on all cores, with the same outcomes in the same order.

use std::num::NonZero;
use std::ops::{ControlFlow, Range};
use std::thread;

use steadyloop::crossbeam_channel::{Receiver, bounded};

use crate::failure::{FailureKind, Problem};
use crate::injector::{FaultFilter, Injection, RunSpec};
use crate::sim::Sim;
use crate::trial::{Run, Trial};

/// To detect nondeterminism, the first runs and a sample of the rest are repeated and compared.
const FIRST_REPEATED: u64 = 4;
const THEN_REPEATED_EVERY: u64 = 64;
/// How many runs a thread may be ahead, so that one slow seed does not idle the other cores.
const MAX_RUNS_AHEAD: usize = 16;
const STACK_BYTES: usize = 8 << 20;

pub(crate) enum Scenario<'a> {
    OnThisThread(Box<dyn Fn(&Sim) + 'a>),
    OnAllCores(Box<dyn Fn(&Sim) + Sync + 'a>),
}

/// How each seed is played.
#[derive(Default)]
pub(crate) struct Settings {
    pub(crate) allowed: FaultFilter,
    pub(crate) crashes_after_each_write: bool,
    pub(crate) compares: bool,
}

/// Takes each run, and says whether it wants the next.
type Sink<'s> = &'s mut dyn FnMut(Run) -> ControlFlow<()>;

impl Scenario<'_> {
    pub(crate) fn trial<'t>(&'t self, settings: &'t Settings) -> Trial<'t> {
        match self {
            Self::OnThisThread(scenario) => settings.trial(scenario),
            Self::OnAllCores(scenario) => settings.trial(scenario),
        }
    }

    /// Hands `sink` the runs of `seeds` in order, up to the first that fails.
    pub(crate) fn play(&self, settings: &Settings, seeds: Range<u64>, sink: Sink<'_>) {
        let cores: usize = thread::available_parallelism().map_or(1, NonZero::get);
        let _ = match self {
            Self::OnAllCores(scenario) if cores > 1 => {
                play_on_threads(scenario, settings, seeds, cores, sink)
            }
            _ => seeds.clone().try_for_each(|seed| {
                settings.play_seed(self.trial(settings), seed, seed - seeds.start, sink)
            }),
        };
    }
}

/// The threads take the seeds in turn. Each sends a seed's runs, and then `None`.
fn play_on_threads(
    scenario: &(dyn Fn(&Sim) + Sync),
    settings: &Settings,
    seeds: Range<u64>,
    threads: usize,
    sink: Sink<'_>,
) -> ControlFlow<()> {
    thread::scope(|scope| {
        let start = |number: usize| {
            let (sender, runs) = bounded::<Option<Run>>(2 * MAX_RUNS_AHEAD);
            let (first, mut own_seeds) = (seeds.start, seeds.clone().skip(number).step_by(threads));
            let send = move |run: Option<Run>| match sender.send(run) {
                Ok(()) => ControlFlow::Continue(()),
                Err(_) => ControlFlow::Break(()),
            };
            let work = move || {
                own_seeds.try_for_each(|seed| {
                    let trial: Trial<'_> = settings.trial(scenario);
                    settings.play_seed(trial, seed, seed - first, &mut |run| send(Some(run)))?;
                    send(None)
                })
            };
            let builder = thread::Builder::new().name(format!("seeds-{number}"));
            let thread = builder.stack_size(STACK_BYTES).spawn_scoped(scope, work);
            thread.expect("the simulator cannot start a thread");
            runs
        };
        let receivers: Vec<Receiver<Option<Run>>> = (0..threads).map(start).collect();
        (seeds.clone().zip(receivers.iter().cycle()))
            .try_for_each(|(_, runs)| runs.iter().map_while(|run| run).try_for_each(&mut *sink))
    })
}

impl Settings {
    fn trial<'t>(&'t self, scenario: &'t dyn Fn(&Sim)) -> Trial<'t> {
        Trial::new(scenario, &self.allowed, self.compares)
    }

    /// `position` is that of the seed in its range.
    fn play_seed(
        &self,
        mut trial: Trial<'_>,
        seed: u64,
        position: u64,
        sink: Sink<'_>,
    ) -> ControlFlow<()> {
        let only = self.crashes_after_each_write.then(Vec::new);
        let spec = RunSpec { seed, only, skipped: Vec::new() };
        let mut first: Run = checked_run(&mut trial, &spec, position);
        let crash_points: Vec<Injection> = std::mem::take(&mut first.candidates);
        let mut emit = |run: Run| {
            let has_failed: bool = run.problem.is_some();
            sink(run)?;
            if has_failed { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        };
        emit(first)?;
        let mut crashes = (position + 1..).zip(crash_points);
        crashes.try_for_each(|(position, point)| {
            emit(checked_run(&mut trial, &spec.with_only(&[point.id]), position))
        })
    }
}

/// A run, which fails if it is repeated and then differs.
pub(crate) fn checked_run(trial: &mut Trial<'_>, spec: &RunSpec, position: u64) -> Run {
    let mut run: Run = trial.run(spec);
    let is_repeated: bool = match &run.problem {
        Some(Problem { kind, .. }) => *kind != FailureKind::BadSetting,
        None => position < FIRST_REPEATED || position.is_multiple_of(THEN_REPEATED_EVERY),
    };
    if is_repeated && let Some(problem) = trial.check_determinism(&run) {
        run.problem = Some(problem);
    }
    run
}
