//! What a simulation tells its user, and that it tells the same each time.

use std::cell::RefCell;

use steadyloop_sim::{FailureKind, Fault, Sim, Simulation};

use crate::gallery::Twin::{Buggy, Corrected};
use crate::gallery::{caches, crashes};

fn double_charge(sim: &Sim) {
    crashes::repeats_a_write_that_timed_out(sim, Buggy);
}

/// Stored replays keep working only while this text stays the same, on every machine.
#[test]
fn a_failure_is_a_short_timeline_with_the_line_that_replays_it() {
    let simulation = Simulation::new(double_charge).only([Fault::Crash]).replay_command("again");
    assert_eq!(simulation.run().unwrap_err().to_string(), include_str!("double_charge.txt"));
}

#[test]
fn a_replay_needs_no_other_setting_and_fails_in_the_same_way() {
    let found = Simulation::new(double_charge).run().unwrap_err();
    let again = Simulation::new(double_charge).only([]).replay(&found.replay()).run().unwrap_err();
    assert_eq!(again.faults(), found.faults());
    assert_eq!(again.to_string().lines().next(), found.to_string().lines().next());
    assert!(found.to_string().contains(&format!("STEADYLOOP_REPLAY={}", found.replay())));
}

#[test]
fn a_seed_gives_the_same_trace_each_time_and_seeds_differ() {
    let traces = || {
        let traces: RefCell<Vec<String>> = RefCell::default();
        Simulation::new(|sim| caches::counts_children_in_a_stale_cache(sim, Corrected))
            .trace(|trace| traces.borrow_mut().push(trace.split_once('\n').unwrap().1.to_owned()))
            .check();
        traces.into_inner()
    };
    let mut first = traces();
    assert_eq!(first, traces());
    let runs = first.len();
    first.sort();
    first.dedup();
    assert!(runs > 1 && first.len() == runs);
}

#[test]
fn the_exhaustive_mode_crashes_once_after_each_write() {
    let exhaust = |twin| {
        Simulation::new(move |sim| crashes::records_the_work_before_doing_it(sim, twin))
            .crash_after_each_write()
            .run()
    };
    assert_eq!(exhaust(Buggy).unwrap_err().faults(), [Fault::Crash]);
    let report = exhaust(Corrected).unwrap();
    assert_eq!((report.runs, report.faults), (5, [(Fault::Crash, 4)].into()));
}

#[test]
fn faults_that_are_left_out_do_not_strike() {
    let simulation = Simulation::new(double_charge).only([Fault::Lag, Fault::Crash]);
    let report = simulation.without([Fault::Crash]).check();
    assert_eq!(Vec::from_iter(report.faults.into_keys()), [Fault::Lag]);
}

#[test]
fn an_assertion_in_the_scenario_is_shrunk_like_any_failure() {
    let failure = Simulation::new(|sim| {
        crashes::swallows_an_error(sim, Corrected);
        sim.settle();
        assert!(!sim.timeline().contains("starts again"), "it crashed");
    });
    let failure = failure.run().unwrap_err();
    assert_eq!((failure.kind(), failure.faults()), (FailureKind::Panic, &[Fault::Crash][..]));
}

#[test]
fn settings_that_would_test_nothing_are_refused() {
    let simulation = || Simulation::new(double_charge).replay_command("again");
    for wrong in [simulation().seeds(5..5), simulation().replay("5:xyz"), simulation().replay("")] {
        assert_eq!(wrong.run().unwrap_err().kind(), FailureKind::BadSetting);
    }
}
