//! Finds the few faults, and steps of a generated scenario, that a failure needs.

use crate::failure::Problem;
use crate::fault::Fault;
use crate::injector::{FaultId, Injection, RunSpec};
use crate::trial::{Run, Trial};

/// How many runs may be spent on looking for a single fault that does the work of several.
const MAX_SINGLE_FAULTS_TRIED: usize = 40;

struct Shrinker<'t, 'a> {
    trial: &'t mut Trial<'a>,
    problem: Problem,
    smallest: Run,
}

/// The smallest run found that fails as `run` does, with `problem`.
pub(crate) fn shrink(trial: &mut Trial<'_>, run: Run, problem: Problem) -> Run {
    let mut shrinker = Shrinker { trial, problem, smallest: run };
    shrinker.remove_faults();
    while shrinker.remove_steps() {
        shrinker.remove_faults();
    }
    if shrinker.smallest.injected.len() > 1 && shrinker.find_single_fault() {
        shrinker.remove_steps();
    }
    shrinker.smallest
}

impl Shrinker<'_, '_> {
    /// Keeps the run of `spec` if it fails in the same way, with at most `max_faults`.
    fn attempt(&mut self, spec: &RunSpec, max_faults: usize) -> bool {
        let run: Run = self.trial.run(spec);
        let is_same = run.problem.as_ref().is_some_and(|problem| problem.is_like(&self.problem));
        let is_kept: bool = is_same && run.injected.len() <= max_faults;
        if is_kept {
            self.smallest = run;
            self.smallest.spec = spec.with_only(&self.faults());
        }
        is_kept
    }

    fn attempt_with_fewer(&mut self, faults: &[FaultId]) -> bool {
        self.attempt(&self.smallest.spec.with_only(faults), self.smallest.injected.len() - 1)
    }

    fn faults(&self) -> Vec<FaultId> {
        self.smallest.injected.iter().map(|injection| injection.id).collect()
    }

    fn remove_faults(&mut self) {
        minimize(self.faults(), |faults| self.attempt_with_fewer(faults).then(|| self.faults()));
    }

    /// Returns whether any could go.
    fn remove_steps(&mut self) -> bool {
        let skipped_before: usize = self.smallest.spec.skipped.len();
        for step in (1..=self.smallest.optional_steps).rev() {
            let mut spec: RunSpec = self.smallest.spec.with_only(&self.faults());
            if let Err(position) = spec.skipped.binary_search(&step) {
                spec.skipped.insert(position, step);
                self.attempt(&spec, self.smallest.injected.len());
            }
        }
        self.smallest.spec.skipped.len() > skipped_before
    }

    /// A fault is placed by who makes which call, and how often before. So one that only causes a
    /// retry or a change of leader can seem to be needed. This tries each kind that is left by
    /// itself, the last first, at the places that a run with no faults visits.
    fn find_single_fault(&mut self) -> bool {
        let mut kinds: Vec<Fault> = Vec::new();
        for Injection { fault, .. } in self.smallest.injected.iter().rev() {
            kinds.extend(Some(*fault).filter(|fault| !kinds.contains(fault)));
        }
        // A fault that has no place makes the run list those of every kind.
        let candidates: Vec<Injection> =
            self.trial.run(&self.smallest.spec.with_only(&[0])).candidates;
        let of_kind =
            |kind: Fault| candidates.iter().filter(move |candidate| candidate.fault == kind);
        let mut singles = kinds.into_iter().flat_map(of_kind).take(MAX_SINGLE_FAULTS_TRIED);
        singles.any(|single| self.attempt_with_fewer(&[single.id]))
    }
}

/// Takes faults away, many at a time and then one at a time, until no single one can go.
///
/// `fails_with` runs with only the given faults. If that still fails with fewer, it returns them.
fn minimize(
    mut faults: Vec<FaultId>,
    mut fails_with: impl FnMut(&[FaultId]) -> Option<Vec<FaultId>>,
) -> Vec<FaultId> {
    let mut chunk = faults.len();
    while chunk > 0 {
        let smaller = (0..faults.len()).step_by(chunk).find_map(|start| {
            let end = faults.len().min(start + chunk);
            fails_with(&[&faults[..start], &faults[end..]].concat())
        });
        match smaller {
            Some(smaller) => (chunk, faults) = (chunk.min(smaller.len()), smaller),
            None => chunk /= 2,
        }
    }
    // Two faults may only shift the timing of a third, which then fails alone: try each by itself.
    let alone = |fault: &FaultId| fails_with(&[*fault]);
    (faults.len() > 2).then(|| faults.iter().find_map(alone)).flatten().unwrap_or(faults)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_faults_that_matter_are_left() {
        let needs_both = |faults: &[FaultId]| {
            (faults.contains(&3) && faults.contains(&17)).then(|| faults.to_vec())
        };
        assert_eq!(minimize((0..25).collect(), needs_both), [3, 17]);
    }
}
