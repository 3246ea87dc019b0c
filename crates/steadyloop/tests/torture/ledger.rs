//! Who works on what now, and whether two replicas ever may have at once.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use steadyloop::Context;
use steadyloop::election::shard_of;

use crate::{Rule, Violation};

pub(crate) struct Ledger {
    shards: usize,
    state: Mutex<Entries>,
}

#[derive(Default)]
struct Entries {
    running: BTreeMap<usize, Work>,
    started: usize,
    highest_term: BTreeMap<usize, u64>,
    violation: Option<Violation>,
}

struct Work {
    replica: usize,
    shard: usize,
    name: String,
    cx: Context,
}

/// Counts as running until it is dropped.
pub(crate) struct Running(Arc<Ledger>, usize);

impl Ledger {
    pub(crate) fn new(shards: usize) -> Self {
        Self { shards, state: Mutex::default() }
    }

    pub(crate) fn shard_of(&self, bytes: &[u8]) -> usize {
        shard_of(bytes, self.shards)
    }

    /// Any thread may freeze, so two replicas may work on a shard at once. But then one must be able
    /// to tell that it is deposed, and must have the lower term.
    pub(crate) fn begin(
        self: &Arc<Self>,
        replica: usize,
        shard: usize,
        name: String,
        cx: &Context,
    ) -> Running {
        let mut state = self.state.lock();
        let is_rival =
            |work: &&Work| work.shard == shard && work.replica != replica && !work.cx.is_deposed();
        // The rival is asked first. If this term stands afterwards, both stood at that moment.
        let rival = state.running.values().find(is_rival).map(Work::describe);
        let work = Work { replica, shard, name, cx: cx.clone() };
        if !cx.is_deposed() {
            let highest = state.highest_term.insert(shard, cx.term().unwrap_or(0));
            if let Some(rival) = rival {
                state.violate(format!("{} began beside {rival}", work.describe()));
            } else if cx.term().is_none() || cx.term() < highest {
                state.violate(format!("{} began after term {highest:?}", work.describe()));
            }
        }
        state.started += 1;
        let number = state.started;
        state.running.insert(number, work);
        Running(Arc::clone(self), number)
    }

    pub(crate) fn releasing(&self, replica: usize, shard: usize, term: u64) {
        let mut state = self.state.lock();
        let is_under_it = |work: &&Work| {
            (work.replica, work.shard, work.cx.term()) == (replica, shard, Some(term))
        };
        if let Some(work) = state.running.values().find(is_under_it).map(Work::describe) {
            state.violate(format!("the lock was released under {work}"));
        }
    }

    /// Work whose term is over, and that has not been told to stop.
    pub(crate) fn untold(&self) -> Vec<String> {
        let is_untold = |work: &&Work| work.cx.is_deposed() && !work.cx.stop().is_stopped();
        self.state.lock().running.values().filter(is_untold).map(Work::describe).collect()
    }

    pub(crate) fn started(&self) -> usize {
        self.state.lock().started
    }

    pub(crate) fn check(&self) -> Result<(), Violation> {
        self.state.lock().violation.clone().map_or(Ok(()), Err)
    }
}

impl Entries {
    fn violate(&mut self, what: String) {
        self.violation.get_or_insert(Violation { rule: Rule::OneOwner, what });
    }
}

impl Work {
    fn describe(&self) -> String {
        let Self { replica, shard, name, cx } = self;
        format!("{name} (replica {replica}, shard {shard}, term {:?})", cx.term())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.state.lock().running.remove(&self.1);
    }
}
