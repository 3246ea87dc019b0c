//! Bounded waits. Each is told what is still missing, and fails if something is when patience ends.

use std::sync::atomic::{AtomicUsize, Ordering};

use super::{Outcome, Scenario, TICK};
use crate::replica::{Parts, Replica};
use crate::{PATIENCE, Rule, Violation, now, pause};

impl Scenario {
    pub(super) fn wait(
        &mut self,
        rule: Rule,
        goal: &str,
        missing: impl Fn(&Self) -> Vec<String>,
    ) -> Outcome {
        self.wait_while_doing(rule, goal, missing, |_| ())
    }

    pub(super) fn wait_amid_changes(
        &mut self,
        rule: Rule,
        goal: &str,
        missing: impl Fn(&Self) -> Vec<String>,
    ) -> Outcome {
        self.wait_while_doing(rule, goal, missing, Self::change)
    }

    /// Waits until each counter that `counter` gives has grown.
    pub(super) fn wait_for_counts(
        &mut self,
        rule: Rule,
        goal: &str,
        counter: impl Fn(&Parts) -> Option<&AtomicUsize>,
    ) -> Outcome {
        let read = |replica: &Replica| Some(counter(&replica.parts)?.load(Ordering::SeqCst));
        let before: Vec<Option<usize>> = self.replicas.iter().map(read).collect();
        self.wait_amid_changes(rule, goal, |this| {
            let still = this.replicas.iter().zip(&before);
            let still =
                still.filter(|(replica, before)| before.is_some() && read(replica) == **before);
            still.map(|(replica, _)| format!("replica {}", replica.parts.number)).collect()
        })
    }

    fn wait_while_doing(
        &mut self,
        rule: Rule,
        goal: &str,
        missing: impl Fn(&Self) -> Vec<String>,
        meanwhile: fn(&mut Self),
    ) -> Outcome {
        let deadline = now() + PATIENCE;
        loop {
            self.ledger.check()?;
            let missing = missing(self);
            if missing.is_empty() {
                return Ok(());
            }
            if now() >= deadline {
                let (count, first) = (missing.len(), &missing[..missing.len().min(10)]);
                let what = format!("it never came true that {goal}; {count} left: {first:#?}");
                return Err(Violation { rule, what });
            }
            meanwhile(self);
            pause(TICK);
        }
    }
}
