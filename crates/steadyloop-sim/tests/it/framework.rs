//! Guarantees of the framework itself, under faults.

use std::time::Duration;

use steadyloop::source;
use steadyloop_sim::{FailureKind, Fault, Simulation, ensure};

use crate::fakes::{Table, keyed, sharing, tell};
use crate::gallery::{Twin::Corrected, crashes};

#[test]
fn a_key_runs_again_when_a_list_hides_that_its_write_was_undone() {
    let simulation = Simulation::new(|sim| {
        let (parents, children) =
            (Table::with(sim, "parents", [("a", ())]), Table::new(sim, "children"));
        sim.controller(
            "keeper",
            sharing!(children => move || {
                let (cache, children) = (children.informer(), children.clone());
                keyed([parents.informer().keys(), cache.keys()], move |key, cx| {
                    if cache.get(key)?.is_none() {
                        tell(&cache, cx, &children.put(key, ()));
                    }
                    Ok(())
                })
            }),
        );
        sim.meanwhile(sharing!(children => move || _ = children.delete("a")));
        sim.eventually("the child is there", move || {
            ensure!(children.contents().contains_key("a"));
            Ok(())
        });
    });
    let report = simulation.only([Fault::Lag, Fault::Relist]).seeds(0..200).check();
    assert!(report.faults.contains_key(&Fault::Relist));
}

#[test]
fn a_handle_outlives_a_crash_that_comes_while_other_processes_wait() {
    let simulation = Simulation::new(|sim| {
        let (jobs, done) = (source::Handle::new(), Table::new(sim, "done"));
        let nap = Duration::from_secs(30);
        // "slow" waits at the bottom of the stack, the sleeper above it, and "quick" crashes on top.
        sim.controller(
            "worker",
            sharing!(jobs, done => move || {
                keyed([jobs.source()], sharing!(done => move |key, cx| match key {
                    "slow" => Ok(cx.sleep(Duration::from_secs(5))?),
                    _ => Ok(done.put(key, ()).map(drop)?),
                }))
            }),
        );
        let naps = source::Handle::new();
        sim.controller(
            "sleeper",
            sharing!(naps => move || keyed([naps.source()], move |_, cx| Ok(cx.sleep(nap)?))),
        );
        jobs.add("slow".to_owned());
        naps.add_after("nap".to_owned(), Duration::from_secs(1));
        jobs.add_after("quick".to_owned(), Duration::from_secs(2));
        sim.settle();
        jobs.add("later".to_owned());
        sim.eventually("the handle still works", move || {
            ensure!(done.contents().contains_key("later"));
            Ok(())
        });
    });
    assert_eq!(simulation.crash_after_each_write().check().faults[&Fault::Crash], 2);
}

#[test]
fn retrying_with_no_pause_through_an_outage_is_a_hot_loop() {
    let simulation =
        Simulation::new(|sim| crashes::records_the_work_before_doing_it(sim, Corrected));
    assert_eq!(simulation.only([Fault::Outage]).run().unwrap_err().kind(), FailureKind::HotLoop);
}
