//! Snapshots and notices.

use steadyloop::informer::Wrote;
use steadyloop::observe::{Cause, NoticeKind, Outcome};
use steadyloop::{Action, Backoff, Config, Informer, Manager, ManualClock, Retry, source};

use crate::fake_table::Table;
use crate::probe::{Probe, ran, with_notices};
use crate::{ms, secs};

#[derive(Debug)]
struct Outer(std::io::Error);

impl std::fmt::Display for Outer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("cannot bill")
    }
}

impl std::error::Error for Outer {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(&self.0)
    }
}

#[test]
fn a_snapshot_says_why_a_key_is_failing_and_when_it_runs_next() {
    let (probe, handle) = Probe::on_handle();
    let manager = probe
        .configured(Config::new().name("billing").backoff(Backoff::new(secs(4), secs(60))))
        .doing(|_, cx| match cx.attempt() {
            3 => Ok(Action::Done),
            _ => Err(Outer(std::io::Error::other("disk full")).into()),
        })
        .manager();
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    handle.add("a");
    ran(&stepper, secs(5));

    let status = manager.handle().snapshot().controllers.remove(0);
    let failing = &status.failing[0];
    assert_eq!((&*status.name, &*failing.error), ("billing", "cannot bill: disk full"));
    assert_eq!(
        (failing.failures, failing.failing_for, failing.next_try),
        (2, secs(5), Some(secs(7)))
    );
    let causes: Vec<_> = status.recent.iter().map(|it| (it.cause.clone(), it.age)).collect();
    assert_eq!(causes, [(Cause::Retry, secs(1)), (Cause::Source("handle".into()), secs(5))]);
    let totals = status.totals;
    assert_eq!((totals.adds, totals.reconciles, totals.errors, totals.retries), (2, 2, 2, 2));

    ran(&stepper, secs(7));
    let status = manager.handle().snapshot().controllers.remove(0);
    assert_eq!((status.failing.len(), &status.recent[0].outcome), (0, &Outcome::Done));
}

#[test]
fn the_oldest_failure_keeps_its_age_while_thousands_of_keys_give_up_again_and_again() {
    let (probe, handle) = Probe::on_handle();
    let manager = probe.retrying(Retry::OnChange).doing(|_, _| Err("no".into())).manager();
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    let keys = crate::probe::numbered("key", 2100);
    for _ in 0..3 {
        keys.iter().for_each(|key| handle.add(key));
        ran(&stepper, secs(60));
    }
    let failing = manager.handle().snapshot().controllers.remove(0).failing;
    assert_eq!(failing.iter().map(|key| key.failing_for).max(), Some(secs(180)));
}

#[test]
fn what_is_remembered_does_not_grow_with_the_number_of_keys() {
    let (probe, handle) = Probe::on_handle();
    let manager = probe.retrying(Retry::OnChange).doing(|_, _| Err("no".into())).manager();
    (0..5000).for_each(|number| handle.add(format!("{number}").leak()));
    ran(&manager.stepper(1, &ManualClock::new(), 1).unwrap(), ms(0));
    let status = manager.handle().snapshot().controllers.remove(0);
    assert_eq!((status.totals.errors, status.recent.len()), (5000, 512));
    assert!(status.failing.len() <= 1024);
    assert!(status.failing.iter().any(|it| it.key == r#""4999""# && it.next_try.is_none()));
    assert!(status.failing.iter().any(|failing| failing.key == r#""0""#));
    assert_eq!(manager.handle().key_status("Probe", "1").unwrap().failures, 1);
}

#[test]
fn a_stuck_reconcile_is_reported_once() {
    let (probe, handle) = Probe::on_handle();
    let probe = probe.doing(|key, cx| {
        cx.sleep(secs(if key == "stuck" { 600 } else { 59 }))?;
        Ok(Action::Done)
    });
    let (manager, notices) = with_notices(probe.manager());
    ["slow", "stuck", "slow too"].into_iter().for_each(|key| handle.add(key));
    ran(&manager.stepper(1, &ManualClock::new(), 1).unwrap(), secs(1000));
    let notices: Vec<_> = notices.try_iter().map(|notice| (notice.kind, notice.keys)).collect();
    assert_eq!(notices, [(NoticeKind::Stuck, vec![r#""stuck""#.to_owned()])]);
}

/// Writes its key's row back until the value is 100, to the table that it watches or to another.
fn counting(watched: &Table, written: Table) -> Probe {
    let (rows, other) = (Informer::new(watched.clone()), Informer::new(written.clone()));
    let cache = rows.clone();
    Probe::on(move || cache.keys()).doing(move |key, cx| {
        let value = rows.get(key)?.unwrap().value;
        if value < 100 {
            other.wrote(cx, Wrote::version(written.put(key, value + 1)));
        }
        Ok(Action::Done)
    })
}

#[test]
fn a_key_that_its_own_writes_keep_waking_is_reported_as_hot() {
    let table = Table::of(&["a"]);
    let (manager, notices) = with_notices(counting(&table, table.clone()).manager());
    let records = manager.stepper(1, &ManualClock::new(), 1).unwrap().run_for(ms(0)).unwrap();
    assert_eq!(records[1].cause, Cause::OwnWrite("rows".into()));
    let kinds: Vec<_> = notices.try_iter().map(|notice| notice.kind).collect();
    assert_eq!(kinds, [NoticeKind::HotLoop]);
}

#[test]
fn a_busy_key_that_others_wake_is_not_hot() {
    let (table, elsewhere) = (Table::of(&["a"]), Table::default());
    (0..1000).for_each(|_| _ = elsewhere.write_elsewhere());
    let (manager, notices) = with_notices(counting(&table, elsewhere).manager());
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    for value in 2..90 {
        table.put("a", value);
        assert_eq!(ran(&stepper, ms(10)), "a");
    }
    assert!(notices.is_empty());
}

#[test]
fn controllers_with_one_name_are_told_apart() {
    let idle = || Probe::on(|| source::every(secs(1), "a"));
    let (borrowed, shared) = (idle(), std::sync::Arc::new(idle()));
    let manager = Manager::new().controller(&borrowed).controller(shared);
    let _stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    let controllers = manager.handle().snapshot().controllers;
    assert_eq!([&*controllers[0].name, &*controllers[1].name], ["Probe", "Probe-2"]);
}
