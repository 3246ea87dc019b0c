//! Small controllers, each with one planted bug of its own kind, and each with its corrected twin.
//!
//! None has a check of its own. `steadyloop-cluster` has a gallery of Kubernetes controllers.

pub(crate) mod caches;
pub(crate) mod crashes;
pub(crate) mod lasting;
pub(crate) mod rivals;

use steadyloop_sim::{FailureKind, Fault, Sim, Simulation};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Twin {
    Buggy,
    Corrected,
}

/// A bug that needs an opt-in or a rare fault meets `only` that one. `STEADYLOOP_SEEDS` tries more seeds.
#[track_caller]
fn tells_apart(scenario: fn(&Sim, Twin), kind: FailureKind, faults: usize, only: Option<Fault>) {
    let simulate = |twin: Twin| {
        let simulation = Simulation::new(move |sim| scenario(sim, twin)).compare_with_fault_free();
        only.into_iter()
            .fold(simulation.seeds(0..300), |simulation, fault| simulation.only([fault]))
    };
    let failure = simulate(Twin::Buggy).run().expect_err("the bug was not found");
    println!("{failure}");
    assert_eq!((failure.kind(), failure.faults().len()), (kind, faults));
    simulate(Twin::Corrected).check();
}

macro_rules! gallery {
    ($($module:ident :: $scenario:ident => $kind:ident, faults: $faults:literal $(, only: $only:ident)?;)*) => {$(
        #[test]
        fn $scenario() {
            tells_apart($module::$scenario, FailureKind::$kind, $faults, None $(.or(Some(Fault::$only)))?);
        }
    )*};
}

gallery! {
    caches::counts_children_in_a_stale_cache => Differs, faults: 1;
    caches::trusts_a_cache_before_deleting => Differs, faults: 1;
    caches::unwraps_what_a_cache_may_lack => Panic, faults: 1;
    caches::reads_a_cache_that_wakes_nothing => Differs, faults: 1;
    caches::waits_for_a_state_that_a_relist_hides => Differs, faults: 1;
    caches::mistakes_a_successor_for_its_namesake => Differs, faults: 1;
    crashes::repeats_a_write_that_timed_out => Differs, faults: 1;
    crashes::swallows_an_error => Differs, faults: 1;
    crashes::records_the_work_before_doing_it => Differs, faults: 1;
    crashes::keeps_a_counter_in_memory => Differs, faults: 1;
    crashes::misses_a_deletion_while_down => Differs, faults: 1;
    rivals::overwrites_an_edit_between_two_calls => Differs, faults: 1;
    rivals::wakes_itself_by_writing => HotLoop, faults: 0;
    rivals::fights_another_controller => NotQuiet, faults: 0;
    rivals::writes_on_after_being_deposed => Differs, faults: 1;
    // The first freeze only picks the leader that the second one strikes.
    rivals::deletes_its_successors_work_by_name => Differs, faults: 2, only: Freeze;
    rivals::follows_the_order_of_a_hash_map => NotDeterministic, faults: 0;
    lasting::gives_up_during_an_outage => Differs, faults: 1, only: Outage;
    lasting::is_overtaken_by_its_own_late_write => Differs, faults: 1, only: LateWrite;
    lasting::keeps_a_timer_in_memory => Differs, faults: 1, only: IdleCrash;
    lasting::drops_accepted_work_at_a_stop => Differs, faults: 1, only: GracefulStop;
    lasting::reads_its_state_before_it_leads => Differs, faults: 1, only: RollingRestart;
}
