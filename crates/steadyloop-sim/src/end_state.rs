//! The state that a scenario's fakes offer for comparison.

use std::fmt;
use std::sync::Arc;

use steadyloop::Random;
use wildmatch::WildMatch;

use crate::failure::FailureKind;
use crate::sim::{Frame, Sim};
use crate::state_tree::{Difference, StateTree, lines};

/// Gives `None` if a fault has destroyed something that no controller is meant to restore.
type Offer = Arc<dyn Fn() -> Option<StateTree> + Send + Sync>;

#[derive(Default)]
pub(crate) struct Offers {
    offers: Vec<Offer>,
    ignored: Vec<WildMatch>,
}

/// What a run left behind.
pub(crate) enum EndState {
    /// It failed, no fake offers any state, or none was asked for.
    NotTaken,
    /// It rightly differs from that of a run with no faults.
    Incomparable,
    Taken {
        tree: StateTree,
        ignored: Vec<WildMatch>,
    },
}

impl Sim {
    /// Offers a fake's contents to [`compare_with_fault_free`](crate::Simulation::compare_with_fault_free).
    ///
    /// The value is compared through its `Debug` output, each entry and field by itself and in no
    /// order. A map from names to records gives the clearest report.
    #[doc(alias("snapshot", "end state"))]
    pub fn offer_state<T: fmt::Debug>(
        &self,
        name: &str,
        contents: impl Fn() -> T + Send + Sync + 'static,
    ) {
        let name: String = name.to_owned();
        self.offer_state_tree(move || {
            Some(StateTree { children: vec![(name.clone(), StateTree::of_debug(&contents()))] })
        });
    }

    /// Leaves a place, and all that is under it, out of every comparison of states.
    ///
    /// Write it as a report does, with `*` for any text: `Website * status.attempts`, `Secret
    /// default/token`, or the name of a whole kind or fake.
    pub fn ignore_state(&self, path: &str) {
        self.state().offers.ignored.push(WildMatch::new(path));
    }

    #[doc(hidden)]
    pub fn offer_state_tree(&self, offer: impl Fn() -> Option<StateTree> + Send + Sync + 'static) {
        self.state().offers.offers.push(Arc::new(offer));
    }

    /// All that is offered, as it is now.
    #[doc(hidden)]
    pub fn state_tree(&self) -> Option<StateTree> {
        let offers: Vec<Offer> = self.state().offers.offers.clone();
        let take =
            || offers.iter().map(|offer| Some(offer()?.children)).collect::<Option<Vec<_>>>();
        let taken = self.run_in_frame(Frame::Check, take).0.unwrap_or_else(|panic| {
            self.fail(FailureKind::Panic, "the test", panic.to_string());
            None
        });
        taken.map(|children| StateTree { children: children.into_iter().flatten().collect() })
    }

    /// One line for each place at which `found` differs from the `references`, other than a surplus
    /// at one of the paths that `may_stay`.
    #[doc(hidden)]
    pub fn differences(
        &self,
        found: &StateTree,
        references: &[StateTree],
        may_stay: &[String],
    ) -> String {
        let mut differences: Vec<Difference> =
            found.compare(references, &self.state().offers.ignored).differences;
        let with_descendants =
            |path: &String| ["", " *", ".*"].map(|tail| WildMatch::new(&format!("{path}{tail}")));
        for pattern in may_stay.iter().flat_map(with_descendants) {
            differences
                .retain(|difference| !(difference.is_surplus && pattern.matches(&difference.path)));
        }
        lines(&differences)
    }

    /// Fails the run with what [`differences`](Self::differences) gave.
    #[doc(hidden)]
    pub fn fail_with_differences(&self, subject: &str, differences: String) {
        self.fail(FailureKind::Differs, subject, differences);
        self.unwind_if_failed();
    }

    /// Begins a step of a generated scenario, and gives its random numbers, unless shrinking has
    /// left it out. Neither they nor its faults depend on which other steps are taken.
    #[doc(hidden)]
    pub fn optional_step(&self) -> Option<Random> {
        self.state().injector.begin_optional_step()
    }

    /// Runs `work` with no faults, and leaves what happens in it out of a report's timeline.
    #[doc(hidden)]
    pub fn without_record(&self, work: impl FnOnce()) {
        let mut state = self.state();
        (state.injector.is_paused, state.timeline.is_paused) = (true, true);
        drop(state);
        work();
        let mut state = self.state();
        (state.injector.is_paused, state.timeline.is_paused) = (false, false);
    }

    /// 0, except in the extra fault-free runs that show what may rightly differ. In those a fake
    /// should vary what it generates.
    #[doc(hidden)]
    pub fn variant(&self) -> u64 {
        self.0.variant
    }

    pub(crate) fn end_state(&self) -> EndState {
        if self.state().offers.offers.is_empty() {
            return EndState::NotTaken;
        }
        match self.state_tree() {
            Some(tree) => EndState::Taken { tree, ignored: self.state().offers.ignored.clone() },
            None => EndState::Incomparable,
        }
    }
}
