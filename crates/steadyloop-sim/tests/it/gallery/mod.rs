//! Small controllers, each with one planted bug of its own kind, and each with its corrected twin.

pub(crate) mod caches;
pub(crate) mod crashes;
pub(crate) mod rivals;

use steadyloop_sim::{FailureKind, Sim, Simulation};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Twin {
    Buggy,
    Corrected,
}

#[track_caller]
fn tells_apart(scenario: fn(&Sim, Twin), kind: FailureKind, needs_faults: bool) {
    let simulate = |twin: Twin| Simulation::new(move |sim| scenario(sim, twin)).seeds(0..1000);
    let failure = simulate(Twin::Buggy).run().expect_err("the bug was not found");
    println!("{failure}");
    assert_eq!(failure.kind(), kind);
    assert_eq!(!failure.faults().is_empty(), needs_faults);
    assert!(failure.faults().len() <= 3, "it was not shrunk");
    simulate(Twin::Corrected).check();
}

macro_rules! gallery {
    ($($module:ident :: $scenario:ident => $kind:ident, needs_faults: $faults:literal;)*) => {$(
        #[test]
        fn $scenario() {
            tells_apart($module::$scenario, FailureKind::$kind, $faults);
        }
    )*};
}

gallery! {
    caches::counts_children_in_a_stale_cache => Invariant, needs_faults: true;
    caches::trusts_a_cache_before_deleting => Invariant, needs_faults: true;
    caches::unwraps_what_a_cache_may_lack => Panic, needs_faults: true;
    caches::reads_a_cache_that_wakes_nothing => NotConverged, needs_faults: true;
    caches::waits_for_a_state_that_a_relist_hides => NotConverged, needs_faults: true;
    caches::mistakes_a_successor_for_its_namesake => NotConverged, needs_faults: true;
    crashes::repeats_a_write_that_timed_out => Invariant, needs_faults: true;
    crashes::swallows_an_error => NotConverged, needs_faults: true;
    crashes::records_the_work_before_doing_it => NotConverged, needs_faults: true;
    crashes::keeps_a_counter_in_memory => Invariant, needs_faults: true;
    crashes::misses_a_deletion_while_down => NotConverged, needs_faults: true;
    rivals::overwrites_an_edit_between_two_calls => NotConverged, needs_faults: true;
    rivals::wakes_itself_by_writing => HotLoop, needs_faults: false;
    rivals::fights_another_controller => NotQuiet, needs_faults: false;
    rivals::writes_on_after_being_deposed => Invariant, needs_faults: true;
    rivals::follows_the_order_of_a_hash_map => NotDeterministic, needs_faults: false;
}
