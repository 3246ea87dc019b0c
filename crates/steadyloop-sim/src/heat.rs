//! Recognises work that will never end, so that a run fails instead of hanging.

use std::collections::HashMap;
use std::time::Duration;

const MOST_RECONCILES_A_SECOND: u32 = 500;
const MOST_WRITING_RECONCILES_WHILE_SETTLING: u32 = 1000;
const MOST_STEPS_A_SECOND: u32 = 2_000_000;

#[derive(Default)]
pub(crate) struct Heat {
    second: u64,
    steps: u32,
    /// By the hash of a controller and a key, in this second.
    reconciles: HashMap<u64, u32>,
    /// Likewise since the start of a settle, if one is going on.
    writing: Option<HashMap<u64, u32>>,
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
        let count = |counts: &mut HashMap<u64, u32>| {
            *counts.entry(key).and_modify(|count| *count += 1).or_insert(1)
        };
        if count(&mut self.reconciles) > MOST_RECONCILES_A_SECOND {
            return Some(format!("it ran {MOST_RECONCILES_A_SECOND} times within a second"));
        }
        let writing = self.writing.as_mut().filter(|_| has_written)?;
        (count(writing) > MOST_WRITING_RECONCILES_WHILE_SETTLING).then(|| {
            format!("it still writes after {MOST_WRITING_RECONCILES_WHILE_SETTLING} reconciles")
        })
    }
}
