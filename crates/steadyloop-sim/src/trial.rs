//! Plays one run of a scenario, and judges it.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::time::Duration;

use steadyloop::Panic;

use crate::end_state::EndState;
use crate::failure::{FailureKind, Problem};
use crate::injector::{FaultFilter, Injection, RunSpec};
use crate::settle::CONVERGENCE_TIMEOUT;
use crate::sim::Sim;
use crate::state_tree::{Comparison, StateTree, lines};
use crate::timeline::Timeline;

/// A difference is a bug only if this many fault-free runs agree. A choice between two values that
/// is rightly random then passes for fixed once in 30,000 seeds.
const MAX_VARIANTS: u64 = 16;
/// One variant in this many lasts as long as the run under faults, to show what time alone changes.
const LASTING_VARIANT_EVERY: u64 = 3;

/// The runs of one seed, which share their fault-free references.
pub(crate) struct Trial<'a> {
    scenario: &'a dyn Fn(&Sim),
    allowed: &'a FaultFilter,
    compares: bool,
    /// By the steps that were left out.
    references: BTreeMap<Vec<u32>, References>,
}

/// The end states of the fault-free runs so far. More are made only while a difference remains.
#[derive(Default)]
struct References {
    variants: u64,
    states: Vec<StateTree>,
}

/// A run that has ended.
pub(crate) struct Run {
    pub(crate) spec: RunSpec,
    pub(crate) problem: Option<Problem>,
    pub(crate) timeline: Timeline,
    pub(crate) injected: Vec<Injection>,
    pub(crate) candidates: Vec<Injection>,
    pub(crate) optional_steps: u32,
    pub(crate) end_state: EndState,
    /// The paths on which the fault-free runs disagreed.
    pub(crate) learned: BTreeSet<String>,
    length: Duration,
}

impl<'a> Trial<'a> {
    pub(crate) fn new(
        scenario: &'a dyn Fn(&Sim),
        allowed: &'a FaultFilter,
        compares: bool,
    ) -> Self {
        Self { scenario, allowed, compares, references: BTreeMap::new() }
    }

    /// Plays `spec`, and compares its end state if that is wanted.
    pub(crate) fn run(&mut self, spec: &RunSpec) -> Run {
        let mut run: Run = self.play(spec, 0, Duration::ZERO);
        if !self.compares || run.problem.is_some() {
            return run;
        }
        if let EndState::NotTaken = run.end_state {
            let detail = "no state is offered: use a `TestCluster`, or call `Sim::offer_state`";
            run.problem = Some(Problem::new(FailureKind::BadSetting, "nothing to compare", detail));
        } else if !run.injected.is_empty() {
            let fault_free: RunSpec = spec.with_only(&[]);
            if !self.references.contains_key(&spec.skipped) {
                let reference: Run = self.play(&fault_free, 0, Duration::ZERO);
                if reference.problem.is_some() {
                    return reference;
                }
                self.references.entry(spec.skipped.clone()).or_default().add(reference);
            }
            let Comparison { differences, learned } = self.compare(&run);
            run.learned = learned;
            // As for a goal, a slow poll or a resync gets time to put things right.
            let later = |trial: &Self| trial.play(spec, 0, run.length + CONVERGENCE_TIMEOUT);
            if !differences.is_empty() && !self.is_right(&later(self)) {
                let subject = "the end state is not that of a run with no faults";
                run.problem =
                    Some(Problem::new(FailureKind::Differs, subject, lines(&differences)));
            }
        }
        run
    }

    fn is_right(&mut self, run: &Run) -> bool {
        run.problem.is_none() && self.compare(run).differences.is_empty()
    }

    fn compare(&mut self, run: &Run) -> Comparison {
        let EndState::Taken { tree, ignored } = &run.end_state else {
            return Comparison::default();
        };
        let mut references: References =
            self.references.remove(&run.spec.skipped).unwrap_or_default();
        let mut comparison: Comparison = tree.compare(&references.states, ignored);
        while !comparison.differences.is_empty() && references.variants < MAX_VARIANTS {
            let is_lasting: bool = references.variants.is_multiple_of(LASTING_VARIANT_EVERY);
            let length: Duration = if is_lasting { run.length } else { Duration::ZERO };
            references.add(self.play(&run.spec.with_only(&[]), references.variants, length));
            comparison = tree.compare(&references.states, ignored);
        }
        self.references.insert(run.spec.skipped.clone(), references);
        comparison
    }

    /// If the scenario settles sooner, the run goes on with no faults until it has lasted `length`.
    fn play(&self, spec: &RunSpec, variant: u64, length: Duration) -> Run {
        let sim = Sim::new(spec.clone(), self.allowed.clone(), variant, false);
        let outcome = Panic::catch(|| {
            (self.scenario)(&sim);
            let is_settled: bool = sim.state().is_settled;
            if !is_settled {
                sim.settle();
            }
            if sim.elapsed() < length {
                sim.state().injector.is_paused = true;
                sim.advance(length - sim.elapsed());
                sim.settle();
            }
            if self.compares { sim.end_state() } else { EndState::NotTaken }
        });
        let end_state: EndState = outcome.unwrap_or_else(|panic| {
            sim.fail(FailureKind::Panic, "the test", panic.to_string());
            EndState::NotTaken
        });
        sim.end();
        let mut state = sim.state();
        Run {
            spec: spec.clone(),
            problem: state.problem.take(),
            timeline: mem::take(&mut state.timeline),
            injected: mem::take(&mut state.injector.injected),
            candidates: mem::take(&mut state.injector.candidates),
            optional_steps: state.injector.optional_steps,
            end_state,
            length: sim.0.time.elapsed(),
            learned: BTreeSet::new(),
        }
    }

    /// Plays the run again, and describes how the two differ if they do.
    pub(crate) fn check_determinism(&mut self, first: &Run) -> Option<Problem> {
        let second: Run = self.run(&first.spec);
        let ending =
            |run: &Run| run.problem.as_ref().map_or("holds".to_owned(), Problem::to_string);
        let endings = (first.problem.is_some() != second.problem.is_some()).then(|| {
            format!("  first run:   {}\n  second run:  {}", ending(first), ending(&second))
        });
        let detail: String = first.timeline.difference(&second.timeline).or(endings)?;
        Some(Problem::new(FailureKind::NotDeterministic, "", detail))
    }
}

impl References {
    fn add(&mut self, run: Run) {
        self.variants += 1;
        if let EndState::Taken { tree, .. } = run.end_state {
            self.states.push(tree);
        }
    }
}
