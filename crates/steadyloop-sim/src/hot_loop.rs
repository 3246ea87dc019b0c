//! Detects hot loops, so that a run fails instead of hanging.

use std::collections::HashMap;
use std::time::Duration;

const MAX_RECONCILES_PER_SECOND: usize = 500;
const MAX_WRITING_RECONCILES_WHILE_SETTLING: usize = 1000;
const SPINNING_RECONCILES: usize = 100;
const MAX_REFUSED_CALLS_PER_SECOND: usize = 100_000;
const MAX_STEPS_PER_SECOND: usize = 2_000_000;
/// An owner is reconciled for each change to each of its children, so a key's limit grows with the
/// number of other keys. The cap still catches an owner that creates children without end.
const ALLOWANCE_PER_OTHER_KEY: usize = 4;
const MAX_ALLOWANCE: usize = 5000;

#[derive(Default)]
pub(crate) struct HotLoopDetector {
    second: u64,
    steps: usize,
    refused_calls: usize,
    /// Reconciles in this second, by the hash of their controller and key.
    reconciles: HashMap<u64, usize>,
    /// Reconciles that wrote since `settle` began, by the same hash. `None` outside `settle`.
    writing: Option<HashMap<u64, usize>>,
}

impl HotLoopDetector {
    /// Clears the counts when the test starts a new phase, whose work has a new cause.
    pub(crate) fn reset(&mut self, is_settling: bool) {
        *self = Self { writing: is_settling.then(HashMap::new), ..Self::default() };
    }

    /// Returns whether this virtual second has had too many steps.
    pub(crate) fn count_step(&mut self, at: Duration) -> bool {
        if self.second != at.as_secs() {
            (self.second, self.steps, self.refused_calls) = (at.as_secs(), 0, 0);
            self.reconciles.clear();
        }
        self.steps += 1;
        self.steps > MAX_STEPS_PER_SECOND
    }

    /// Returns whether an outage has refused too many calls since a step last began a new second.
    pub(crate) fn count_refused_call(&mut self) -> bool {
        self.refused_calls += 1;
        self.refused_calls > MAX_REFUSED_CALLS_PER_SECOND
    }

    /// Whether this key is on its way to being a hot loop.
    pub(crate) fn is_spinning(&self, key: u64) -> bool {
        let threshold: usize = SPINNING_RECONCILES + allowance(&self.reconciles);
        self.reconciles.get(&key).is_some_and(|count| *count >= threshold)
    }

    /// Returns the symptom, if this key has run too often.
    pub(crate) fn count_reconcile(&mut self, key: u64, has_written: bool) -> Option<String> {
        if let Some(count) = count_past(&mut self.reconciles, key, MAX_RECONCILES_PER_SECOND) {
            return Some(format!("it ran {count} times within a second"));
        }
        let writing = self.writing.as_mut().filter(|_| has_written)?;
        let count = count_past(writing, key, MAX_WRITING_RECONCILES_WHILE_SETTLING)?;
        Some(format!("it still writes after {count} reconciles"))
    }
}

/// Counts `key`, and returns its count if that has reached `limit` plus the allowance.
fn count_past(counts: &mut HashMap<u64, usize>, key: u64, limit: usize) -> Option<usize> {
    let count = *counts.entry(key).and_modify(|count| *count += 1).or_insert(1);
    (count >= limit + allowance(counts)).then_some(count)
}

fn allowance(counts: &HashMap<u64, usize>) -> usize {
    (counts.len().saturating_sub(1) * ALLOWANCE_PER_OTHER_KEY).min(MAX_ALLOWANCE)
}
