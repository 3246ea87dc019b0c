//! What a simulation tells its user, and that it tells the same each time.

use std::cell::RefCell;

use steadyloop_sim::{FailureKind, Fault, Sim, Simulation, Verdict, ensure};

use crate::gallery::Twin::{Buggy, Corrected};
use crate::gallery::{caches, crashes, rivals};

fn double_charge(sim: &Sim) {
    crashes::repeats_a_write_that_timed_out(sim, Buggy);
    let timeline = sim.clone();
    sim.always("an order is charged once", move || {
        let count =
            timeline.writes().iter().filter(|write| write.starts_with("put charges")).count();
        ensure!(count <= 1, "book was charged {count} times");
        Ok(())
    });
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
            .compare_with_fault_free()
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

#[test]
fn all_cores_give_the_same_traces_and_the_same_failure_as_one() {
    fn outcome(simulation: Simulation<'_>) -> (String, Vec<String>) {
        let traces: RefCell<Vec<String>> = RefCell::default();
        let simulation = simulation.trace(|trace| traces.borrow_mut().push(trace.to_owned()));
        let outcome = format!("{:?}", simulation.compare_with_fault_free().run());
        (outcome, traces.into_inner())
    }
    for twin in [Buggy, Corrected] {
        let scenario = move |sim: &Sim| rivals::writes_on_after_being_deposed(sim, twin);
        assert_eq!(outcome(Simulation::parallel(scenario)), outcome(Simulation::new(scenario)));
        let scenario = move |sim: &Sim| crashes::records_the_work_before_doing_it(sim, twin);
        let sweep = |simulation: Simulation<'static>| {
            outcome(simulation.crash_after_each_write().seeds(0..5))
        };
        assert_eq!(sweep(Simulation::parallel(scenario)), sweep(Simulation::new(scenario)));
    }
}

#[test]
fn ensure_shows_the_sides_of_one_comparison_and_takes_any_condition() {
    #[derive(PartialEq)]
    struct Unprintable(u8);

    macro_rules! message {
        ($($condition:tt)+) => {{
            let check = || -> Verdict {
                ensure!($($condition)+);
                Ok(())
            };
            check().unwrap_err().to_string()
        }};
    }
    let (name, counts) = ("web".to_owned(), [1_u8, 2]);
    assert_eq!(message!(name == "db",), r#"`name == "db"` is false: "web" == "db""#);
    assert!(
        message!(
            counts.iter().map(Some).collect::<Vec<Option<_>>>().pop().map_or(0, |_| counts.len())
                as u8
                > 1 + 1
        )
        .ends_with(": 2 > 2")
    );
    assert!(message!(counts[..] < *[0].as_slice()).ends_with(": [1, 2] < *[0].as_slice()"));
    assert!(message!(name.parse::<u8>().ok() == Some(1)).ends_with(": None == Some(1)"));
    assert_eq!(
        message!(counts.len() > 2 || name == "db"),
        r#"`counts.len() > 2 || name == "db"` is false"#
    );
    let other = "db".to_owned();
    assert!(
        message!(Some(name.as_str()) == Some(&other)).ends_with(r#": Some("web") == Some(&other)"#)
    );
    assert!(message!(Unprintable(1) == Unprintable(2)).ends_with("is false"));
    assert!(message!(<str>::is_empty(&name)).ends_with("is false"));
    assert!(message!(if name.len() < 2 { true } else { counts.is_empty() }).ends_with("is false"));
}
