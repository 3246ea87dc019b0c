//! What the comparison with a fault-free run lets pass, and what it does not.

use std::time::Duration;

use steadyloop::source;
use steadyloop_sim::{FailureKind, Fault, Sim, Simulation};

use crate::fakes::{Table, keyed, sharing};

fn compared(scenario: impl Fn(&Sim) + 'static) -> Simulation<'static> {
    Simulation::new(scenario).compare_with_fault_free()
}

#[test]
fn times_and_random_values_are_learned_to_differ() {
    let simulation = compared(|sim| {
        let (users, logins) = (Table::with(sim, "users", [("ada", ())]), Table::new(sim, "logins"));
        sim.controller(
            "issuer",
            sharing!(sim => move || {
                keyed([users.informer().keys()], sharing!(sim, logins => move |user, cx| {
                    let drawn = (cx.random().next_u64(), sim.context().random().below(3));
                    Ok(logins.put(user, (drawn, sim.elapsed())).map(drop)?)
                }))
            }),
        );
    });
    let learned = Vec::from_iter(simulation.seeds(0..300).check().learned);
    assert_eq!(learned, ["logins ada 0.0", "logins ada 0.1", "logins ada 1"]);
}

#[test]
fn what_the_scenario_draws_is_not_learned_to_differ() {
    let simulation = compared(|sim| {
        let wanted = sim.context().random().next_u64();
        let (source, copy) =
            (Table::with(sim, "source", [("a", ())]), Table::with(sim, "copy", [("a", 0)]));
        sim.controller("careless", move || {
            keyed(
                [source.informer().keys()],
                sharing!(copy => move |key, _| {
                    let _ = copy.put(key, wanted);
                    Ok(())
                }),
            )
        });
    });
    assert_eq!(simulation.run().unwrap_err().faults(), [Fault::FailedWrite]);
}

#[test]
fn an_ignored_place_may_differ() {
    let counts_attempts = |ignored: &'static str| {
        compared(move |sim| {
            sim.ignore_state(ignored);
            let (jobs, attempts) =
                (Table::with(sim, "jobs", [("a", ())]), Table::new(sim, "attempts"));
            sim.controller("runner", move || {
                keyed(
                    [jobs.informer().keys()],
                    sharing!(attempts => move |job, _| {
                        let earlier = attempts.fetch(job)?.map_or(0, |row| row.value);
                        Ok(attempts.put(job, earlier + 1).map(drop)?)
                    }),
                )
            });
        })
    };
    let failure = counts_attempts("attempts b").run().unwrap_err();
    assert!(failure.to_string().contains("attempts a: found 2, expected 1"), "{failure}");
    counts_attempts("attempts *").check();
}

#[test]
fn a_slow_poll_is_given_time_to_put_things_right() {
    let simulation = compared(|sim| {
        let flags = Table::new(sim, "flags");
        sim.controller("poller", move || {
            keyed(
                [source::every(Duration::from_mins(10), "up".to_owned())],
                sharing!(flags => move |key, _| {
                    let _ = flags.put(key, ());
                    Ok(())
                }),
            )
        });
    });
    assert!(simulation.check().faults[&Fault::FailedWrite] > 0);
}

#[test]
fn a_comparison_of_nothing_is_refused() {
    let failure = compared(|_| {}).run().unwrap_err();
    assert_eq!(failure.kind(), FailureKind::BadSetting);
    assert!(failure.to_string().contains("offer_state"));
}
