//! Replicas that share a store, under the simulator's faults.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use steadyloop::durable::Store;
use steadyloop::{Action, Backoff, Context, Manager};
use steadyloop_sim::{Fault, Sim, Simulation, Standalone, ensure};

use crate::probe::{DAY, MINUTE, Probe, QUEUE};

type Table = Arc<Mutex<BTreeMap<String, u32>>>;

/// Replicas copy a table whose writers commit out of order. The copy is fenced by the term.
fn copying(sim: &Sim, replicas: usize, shards: Option<usize>) {
    let (table, copy) = (Table::default(), Table::default());
    let terms: Arc<Mutex<BTreeMap<String, Option<u64>>>> = Arc::default();
    let (fake, from, to) = (sim.clone(), table.clone(), copy.clone());
    let mut probe = Probe::new(&sim.store(), move |key: &String, cx: &Context| {
        let row = fake.read("read the row", || from.lock().unwrap().get(key).copied());
        let row = row.map_err(|error| error.to_string())?;
        let write = || {
            let mut terms = terms.lock().unwrap();
            let latest = terms.entry(key.clone()).or_default();
            *latest = cx.term().max(*latest);
            match row {
                _ if *latest > cx.term() => None,
                Some(value) => to.lock().unwrap().insert(key.clone(), value),
                None => to.lock().unwrap().remove(key),
            }
        };
        fake.write(format!("copy row {key}"), write).map_err(|error| error.to_string())?;
        Ok(Action::Done)
    });
    probe.config = probe.config.backoff(Backoff::default()).max_attempts(u32::MAX);
    for replica in 0..replicas {
        let (run, probe) = (sim.clone(), probe.clone());
        sim.process(&format!("replica-{replica}"), move || {
            let manager = Manager::new().controller(probe.clone());
            match shards {
                _ if replicas == 1 => manager,
                Some(count) => manager.election(run.election("copier").shards(count)),
                None => manager.election(run.election("copier").stand_again()),
            }
        });
    }
    let random = sim.context().random();
    for value in 0..30 {
        let key = random.below(8).to_string();
        let (table, open) = (table.clone(), sim.store().memory().begin(QUEUE, &[&key]));
        sim.after(Duration::from_millis(random.below(50) as u64 * 700), move || {
            let mut table = table.lock().unwrap();
            _ = if value % 4 == 0 { table.remove(&key) } else { table.insert(key, value) };
            open.commit();
        });
    }
    let store = sim.store();
    sim.eventually("the copy is equal, and nothing is owed", move || {
        let (table, copy) = (table.lock().unwrap(), copy.lock().unwrap());
        ensure!(*table == *copy, "{table:?} was copied as {copy:?}");
        let summary = store.memory().summary(QUEUE, 9, &Context::background()).unwrap();
        ensure!(summary == Default::default(), "{summary:?}");
        Ok(())
    });
}

#[test]
fn no_change_is_lost_by_one_process() {
    Simulation::new(|sim| copying(sim, 1, None)).seeds(0..100).check();
}

#[test]
fn no_change_is_lost_under_an_election() {
    Simulation::new(|sim| copying(sim, 2, None)).seeds(0..100).check();
}

#[test]
fn no_change_is_lost_among_shards() {
    Simulation::new(|sim| copying(sim, 3, Some(4))).seeds(0..50).check();
}

#[test]
fn a_failing_store_costs_a_key_no_attempts_and_gives_it_none() {
    let simulation = Simulation::new(|sim| {
        let attempts: Arc<Mutex<Vec<u32>>> = Arc::default();
        let seen = attempts.clone();
        let mut probe: Probe<_> = Probe::new(&sim.store(), move |_, cx| {
            seen.lock().unwrap().push(cx.attempt());
            Err("no plan".to_owned())
        });
        probe.config = probe.config.backoff(Backoff::default());
        sim.store().enqueue(QUEUE, &["a"], sim.context()).unwrap();
        sim.controller("probe", move || probe.clone());
        sim.settle();
        assert_eq!(*attempts.lock().unwrap(), [1, 2, 3, 4, 5]);
    });
    simulation.only([Fault::FailedRead, Fault::FailedWrite, Fault::LostAnswer, Fault::Lag]).check();
}

#[test]
fn a_standby_shows_the_stored_state_and_a_handover_gives_no_further_try() {
    let sim = Standalone::new(0);
    let probe = Probe::new(&sim.store(), |key: &String, _| match &**key {
        "broken" => Err("no plan".to_owned()),
        _ => Ok(Action::RequeueAfter(DAY)),
    });
    let [leader, standby] = ["leader", "standby"].map(|name| {
        let (run, probe) = (sim.clone(), probe.clone());
        let process = sim.process(name, move || {
            Manager::new().controller(probe.clone()).election(run.election("probes"))
        });
        sim.advance(MINUTE);
        process
    });
    sim.store().enqueue(QUEUE, &["broken", "renewed"], sim.context()).unwrap();
    sim.advance(20 * MINUTE);
    for leads in [false, true] {
        let mut snapshot = standby.snapshot().unwrap();
        let status = snapshot.controllers.remove(0);
        assert_eq!(snapshot.election.unwrap().seats[0].mine, leads);
        assert_eq!((status.totals.reconciles, status.delayed, status.failing_count), (0, 1, 1));
        assert_eq!((status.failing[0].failures, status.failing[0].gave_up), (5, true));
        leader.crash();
        sim.advance(20 * MINUTE);
    }
}
