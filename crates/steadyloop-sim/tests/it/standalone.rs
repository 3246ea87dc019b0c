//! A run with no faults, as an ordinary test uses it.

use std::sync::Arc;
use std::time::Duration;

use steadyloop::source;
use steadyloop_sim::Standalone;

use crate::fakes::{Table, keyed, sharing};

const HOUR: Duration = Duration::from_secs(3600);

#[test]
#[should_panic(expected = "mailer/rows \"ada\" has failed 2")]
fn a_settle_that_never_ends_names_the_failing_key() {
    let sim = Standalone::new(0);
    let users = Table::with(&sim, "users", [("ada", ())]);
    sim.controller("mailer", move || {
        keyed([users.informer().keys()], |_, _| Err("no mail".into()))
    });
    sim.settle();
}

#[test]
#[should_panic(expected = "\"the moon is cheese\" was never reached")]
fn a_wait_that_never_ends_fails() {
    Standalone::new(0).wait_until("the moon is cheese", || false);
}

#[test]
fn settling_leaves_distant_timers_for_an_advance() {
    let sim = Standalone::new(0);
    let ticks = Table::new(&sim, "ticks");
    let clock = sim.clone();
    sim.controller("hourly", move || {
        keyed(
            [source::every(HOUR, "tick".to_owned())],
            sharing!(ticks, clock => move |key, _| {
                Ok(ticks.put(key, clock.elapsed()).map(drop)?)
            }),
        )
    });
    sim.settle();
    assert_eq!((sim.elapsed(), sim.writes().len()), (Duration::ZERO, 1));
    sim.advance(24 * HOUR);
    assert_eq!((sim.elapsed(), sim.writes().len()), (24 * HOUR, 25));
}

#[test]
fn others_work_while_a_reconcile_sleeps() {
    let sim = Standalone::new(0);
    let (jobs, done) = (Table::with(&sim, "jobs", [("slow", HOUR)]), Table::new(&sim, "done"));
    sim.after(HOUR / 2, sharing!(jobs => move || _ = jobs.put("quick", Duration::ZERO)));
    sim.controller("worker", move || {
        let (jobs, done) = (jobs.informer(), done.clone());
        keyed([jobs.keys()], move |job, cx| {
            cx.sleep(jobs.get(job)?.map_or(Duration::ZERO, |row| row.value))?;
            Ok(done.put(job, ()).map(drop)?)
        })
    });
    sim.settle();
    assert_eq!(sim.writes(), ["put done quick = ()", "put done slow = ()"]);
}

#[test]
fn a_crash_runs_no_destructor_that_could_write() {
    struct FlushOnDrop(Table<()>);

    impl Drop for FlushOnDrop {
        fn drop(&mut self) {
            let _ = self.0.put("flushed", ());
        }
    }

    let sim = Standalone::new(0);
    let disk = Table::new(&sim, "disk");
    let process = sim.controller(
        "buffered",
        sharing!(disk => move || {
            let buffer = FlushOnDrop(disk.clone());
            keyed([], move |_, _| Ok(buffer.0.fetch("flushed").map(drop)?))
        }),
    );
    process.crash();
    assert!(process.snapshot().is_none() && disk.contents().is_empty());
}

#[test]
fn the_end_of_a_run_frees_what_its_closures_held() {
    let (sim, held) = (Standalone::new(0), Arc::new(()));
    let fake = (Table::<()>::new(&sim, "rows"), Arc::clone(&held));
    sim.controller("idle", move || keyed([fake.clone().0.informer().keys()], |_, _| Ok(())));
    assert_eq!(Arc::strong_count(&held), 2);
    drop(sim);
    assert_eq!(Arc::strong_count(&held), 1);
}

#[test]
fn an_owner_that_runs_for_each_of_many_children_is_not_in_a_hot_loop() {
    let sim = Standalone::new(0);
    let children = Table::new(&sim, "children");
    sim.controller(
        "family",
        sharing!(children => move || {
            let cache = children.informer();
            keyed([cache.keys(), cache.map(|_| ["owner".to_owned()])], |_, _| Ok(()))
        }),
    );
    for child in 0..600 {
        sim.meanwhile(sharing!(children => move || _ = children.put(&child.to_string(), ())));
    }
    sim.settle();
    assert_eq!(sim.timeline().matches("\"owner\"").count(), 600);
}
