//! A lock that the replicas of one run share, and whose calls are fault injection points.

use steadyloop::election::{Lock, Record};
use steadyloop::{BoxError, Context, Election};

use crate::sim::Sim;

struct FaultyLock(Sim);

impl Sim {
    /// An election among this run's processes, on a lock that survives their crashes.
    ///
    /// Call it in each replica's factory, and add [`shards`](Election::shards) or other settings.
    /// Its calls fail and time out, and replicas freeze or cannot reach it.
    pub fn election(&self, name: &str) -> Election {
        Election::new(FaultyLock(self.clone()), name)
    }
}

impl Lock for FaultyLock {
    fn read(&self, name: &str, cx: &Context) -> Result<Option<Record>, BoxError> {
        let Self(sim) = self;
        sim.read(format_args!("read lock {name}"), || sim.0.store.read(name, cx))?
    }

    fn write(&self, name: &str, record: &Record, cx: &Context) -> Result<Option<Record>, BoxError> {
        let Self(sim) = self;
        sim.write(format_args!("write lock {name}"), || {
            let before = sim.0.store.read(name, cx)?.unwrap_or_default();
            let stored = sim.0.store.write(name, record, cx)?;
            // Shard membership is stored as locks too. Those are left out of the timeline.
            match stored.as_ref().filter(|_| !(name.contains("-member-") && name.contains("-of-")))
            {
                Some(Record { term, .. }) if *term != before.term => {
                    sim.note(format_args!("takes {name}, in term {term}"));
                }
                Some(Record { holder: None, .. }) => sim.note(format_args!("gives up {name}")),
                _ => {}
            }
            Ok(stored)
        })?
    }

    fn list(&self, prefix: &str, cx: &Context) -> Result<Vec<(String, Record)>, BoxError> {
        let Self(sim) = self;
        sim.read("list locks", || sim.0.store.list(prefix, cx))?
    }

    fn remove(&self, name: &str, revision: &str, cx: &Context) -> Result<(), BoxError> {
        let Self(sim) = self;
        sim.write(format_args!("remove lock {name}"), || sim.0.store.remove(name, revision, cx))?
    }
}
