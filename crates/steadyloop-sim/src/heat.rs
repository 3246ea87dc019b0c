//! Recognises work that will never end, so that a run fails instead of hanging.

use std::collections::HashMap;
use std::time::Duration;

const MOST_RECONCILES_A_SECOND: usize = 500;
const MOST_WRITING_RECONCILES_WHILE_SETTLING: usize = 1000;
const MOST_STEPS_A_SECOND: usize = 2_000_000;
/// An owner may rightly run for each change to each of its children, but not make them for ever.
const EXCUSED_BY_EACH_KEY: usize = 4;
const MOST_EXCUSED: usize = 5000;

#[derive(Default)]
pub(crate) struct Heat {
    second: u64,
    steps: usize,
    /// By the hash of a controller and a key, in this second.
    reconciles: HashMap<u64, usize>,
    /// Likewise since the start of a settle, if one is going on.
    writing: Option<HashMap<u64, usize>>,
}

impl Heat {
    /// The test has acted, so the work that follows has a new cause.
    pub(crate) fn reset(&mut self, is_settling: bool) {
        *self = Self { writing: is_settling.then(HashMap::new), ..Self::default() };
    }

    /// Returns whether there have been too many.
    pub(crate) fn count_step(&mut self, at: Duration) -> bool {
        if self.second != at.as_secs() {
            (self.second, self.steps) = (at.as_secs(), 0);
            self.reconciles.clear();
        }
        self.steps += 1;
        self.steps > MOST_STEPS_A_SECOND
    }

    /// Returns the symptom, if this key has run too often.
    pub(crate) fn count_reconcile(&mut self, key: u64, has_written: bool) -> Option<String> {
        if let Some(count) = count_past(&mut self.reconciles, key, MOST_RECONCILES_A_SECOND) {
            return Some(format!("it ran {count} times within a second"));
        }
        let writing = self.writing.as_mut().filter(|_| has_written)?;
        let count = count_past(writing, key, MOST_WRITING_RECONCILES_WHILE_SETTLING)?;
        Some(format!("it still writes after {count} reconciles"))
    }
}

/// Counts `key`, and returns its count if that is past `limit` and what other keys excuse.
fn count_past(counts: &mut HashMap<u64, usize>, key: u64, limit: usize) -> Option<usize> {
    let count = *counts.entry(key).and_modify(|count| *count += 1).or_insert(1);
    let excused = ((counts.len() - 1) * EXCUSED_BY_EACH_KEY).min(MOST_EXCUSED);
    (count >= limit + excused).then_some(count)
}
