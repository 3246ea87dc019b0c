//! Guarantees of the framework itself, under faults.

use steadyloop_sim::{Fault, Simulation, ensure};

use crate::fakes::{Table, keyed, sharing, tell};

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
