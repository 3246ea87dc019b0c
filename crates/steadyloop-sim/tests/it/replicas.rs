//! Several replicas that share their keys through shards.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use steadyloop::Manager;
use steadyloop_sim::{FailureKind, Fault, Process, Sim, Simulation, Standalone, ensure};

use crate::fakes::{Table, keyed, sharing};

const KEYS: [&str; 8] = ["a", "b", "c", "d", "e", "f", "g", "h"];

/// Who worked on each key and under which term, in the order in which the writes arrived.
type Visits = Arc<Mutex<BTreeMap<String, Vec<(usize, Option<u64>)>>>>;

/// Copies one table to another, which refuses a term older than one that it has seen for the key.
struct Mirror {
    wanted: Table<u32>,
    visits: Visits,
    replicas: Vec<Process>,
}

impl Mirror {
    fn new(sim: &Sim) -> Self {
        let wanted = Table::with(sim, "wanted", KEYS.map(|key| (key, 0)));
        let (copy, visits) = (Arc::new(Mutex::new(BTreeMap::new())), Visits::default());
        let start = |replica: usize| {
            sim.process(&format!("replica-{replica}"), sharing!(sim, wanted, copy, visits => move || {
                let (election, cache) = (sim.election("mirror").shards(4), wanted.informer());
                let mirror = keyed([cache.keys()], sharing!(sim, copy, visits => move |key, cx| {
                    let value = cache.get(key)?.map_or(0, |row| row.value);
                    Ok(sim.write(format_args!("copy {key} = {value}"), || {
                        let mut visits = visits.lock();
                        let visits = visits.entry(key.to_owned()).or_default();
                        if visits.iter().all(|(_, term)| *term <= cx.term()) {
                            copy.lock().insert(key.to_owned(), value);
                        }
                        visits.push((replica, cx.term()));
                    })?)
                }));
                Manager::new().controller(mirror).election(election)
            }))
        };
        let replicas = (0..3).map(start).collect();
        sim.eventually(
            "no key is left behind",
            sharing!(wanted => move || {
                ensure!(*copy.lock() == wanted.contents(), "the copy is {:?}", copy.lock());
                Ok(())
            }),
        );
        Self { wanted, visits, replicas }
    }

    fn keep_changing(&self, sim: &Sim) {
        for (number, key) in (1..).zip(KEYS) {
            let wanted = self.wanted.clone();
            sim.after(Duration::from_secs(4) * number, move || _ = wanted.put(key, number));
        }
    }

    fn last_workers(&self) -> BTreeSet<usize> {
        self.visits.lock().values().filter_map(|visits| Some(visits.last()?.0)).collect()
    }
}

fn one_owner_at_a_time(sim: &Sim) {
    let mirror = Mirror::new(sim);
    mirror.keep_changing(sim);
    sim.always("a key has one owner at a time", move || {
        for (key, visits) in &*mirror.visits.lock() {
            let follows = |a: &(usize, Option<u64>), b: &(usize, Option<u64>)| a.1 < b.1 || a == b;
            ensure!(visits.is_sorted_by(follows), "{key} had these replicas and terms: {visits:?}");
        }
        Ok(())
    });
}

#[test]
fn no_key_is_left_behind_under_any_fault() {
    let report = Simulation::new(|sim| Mirror::new(sim).keep_changing(sim)).seeds(0..200).check();
    for fault in [Fault::Crash, Fault::Freeze, Fault::LockOutage, Fault::LostAnswer] {
        assert!(report.faults.contains_key(&fault), "{report}");
    }
}

#[test]
fn opt_in_faults_strike_only_when_asked_for_and_leave_no_key_behind() {
    let simulation = || Simulation::new(one_owner_at_a_time).without([Fault::Freeze]);
    let (usual, all) = (simulation().check(), simulation().with_all_faults().seeds(0..200).check());
    for fault in [Fault::Outage, Fault::IdleCrash, Fault::GracefulStop, Fault::RollingRestart] {
        assert!(all.faults.contains_key(&fault) && !usual.faults.contains_key(&fault), "{all}");
    }
}

#[test]
fn a_key_has_one_owner_unless_a_replica_outlives_its_lease() {
    Simulation::new(one_owner_at_a_time).without([Fault::Freeze]).seeds(0..200).check();
    let failure = Simulation::new(one_owner_at_a_time).seeds(0..1000).run().unwrap_err();
    assert_eq!(failure.kind(), FailureKind::Invariant, "{failure}");
    assert!(failure.faults().contains(&Fault::Freeze), "{failure}");
}

#[test]
fn the_others_take_over_the_shards_of_a_replica_that_dies() {
    let sim = Standalone::new(1);
    let mirror = Mirror::new(&sim);
    sim.advance(Duration::from_secs(30));
    assert_eq!(mirror.last_workers(), BTreeSet::from([0, 1, 2]));

    mirror.replicas[1].crash();
    mirror.keep_changing(&sim);
    sim.settle();
    assert_eq!(mirror.last_workers(), BTreeSet::from([0, 2]));
}
