//! Counting a process's calls, and limiting their rate.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use crate::failure::FailureKind;
use crate::process::Process;
use crate::sim::Sim;

const WINDOW: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(crate) struct CallCounts {
    /// By the first two words of their description, such as `list pods`.
    totals: BTreeMap<String, usize>,
    budgets: Vec<Budget>,
}

struct Budget {
    words: String,
    per_minute: usize,
    recent: VecDeque<Instant>,
}

impl Process {
    /// How many calls it has made, in all its lives, whose description begins with these words:
    /// `""` for any, a verb such as `"list"`, or `"list pods"`. Failed calls count. Heartbeats,
    /// Leases and Events do not.
    ///
    /// # Panics
    ///
    /// If there are more than two words.
    #[track_caller]
    pub fn calls(&self, words: &str) -> usize {
        check_words(words);
        let state = self.sim.state();
        let totals = state.processes.get(self.index).map(|entry| &entry.calls.totals);
        let matching = totals.into_iter().flatten().filter(|(call, _)| begins_with(call, words));
        matching.map(|(_, count)| count).sum()
    }

    /// Fails the run if it makes more than `per_minute` such [calls](Self::calls) within any minute.
    ///
    /// Each start lists every watched kind once, so leave room for the restarts that faults cause.
    #[doc(alias("rate", "list storm"))]
    #[track_caller]
    pub fn budget(self, words: &str, per_minute: usize) -> Self {
        check_words(words);
        let budget = Budget { words: words.to_owned(), per_minute, recent: VecDeque::new() };
        self.sim.state().processes[self.index].calls.budgets.push(budget);
        self
    }
}

impl Sim {
    pub(crate) fn count_call(&self, process: usize, call: &str) {
        let mut state = self.state();
        let process: usize = state.processes[process].successor.unwrap_or(process);
        let entry = &mut state.processes[process];
        match entry.calls.totals.get_mut(call) {
            Some(count) => *count += 1,
            None => drop(entry.calls.totals.insert(call.to_owned(), 1)),
        }
        let mut budgets = entry.calls.budgets.iter_mut();
        let Some(overrun) = budgets.find_map(|budget| budget.spend(call, self.now())) else {
            return;
        };
        let name = entry.name.clone();
        drop(state);
        self.fail(FailureKind::OverBudget, &name, overrun);
    }
}

impl Budget {
    /// Describes the overrun, if there is one.
    fn spend(&mut self, call: &str, now: Instant) -> Option<String> {
        if !begins_with(call, &self.words) {
            return None;
        }
        while self.recent.pop_front_if(|made| *made + WINDOW <= now).is_some() {}
        self.recent.push_back(now);
        let Self { words, per_minute, recent } = self;
        let calls: String =
            if words.is_empty() { "calls".into() } else { format!("{words:?} calls") };
        (recent.len() > *per_minute)
            .then(|| format!("more than {per_minute} {calls} in a minute, the last being {call:?}"))
    }
}

#[track_caller]
fn check_words(words: &str) {
    assert!(
        words.split(' ').count() <= 2,
        "calls are counted by verb and kind, which {words:?} goes beyond"
    );
}

fn begins_with(call: &str, words: &str) -> bool {
    let rest: Option<&str> = call.strip_prefix(words);
    words.is_empty() || rest.is_some_and(|rest| rest.is_empty() || rest.starts_with([' ', '/']))
}
