//! What a reconcile's outcome does to its key, on virtual time.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use steadyloop::crossbeam_channel::unbounded;
use steadyloop::informer::Wrote;
use steadyloop::observe::NoticeKind;
use steadyloop::{
    Action, Backoff, Config, Informer, ManualClock, Rate, Retry, RunErrorKind, source,
};

use crate::fake_table::Table;
use crate::probe::{Probe, ran, ran_now, with_notices};
use crate::{ms, secs};

fn plain_backoff() -> Config {
    Config::new().backoff(Backoff::new(secs(1), secs(8)))
}

#[test]
fn failures_back_off_and_success_forgets_them() {
    let (time, runs) = (ManualClock::new(), Arc::new(Mutex::new(Vec::new())));
    let ((probe, handle), clock, log) = (Probe::on_handle(), time.clone(), Arc::clone(&runs));
    let probe = probe.configured(plain_backoff()).doing(move |_, cx| {
        log.lock().unwrap().push((clock.elapsed().as_secs(), cx.attempt()));
        if cx.attempt() < 6 { Err("no".into()) } else { Ok(Action::RequeueAfter(secs(100))) }
    });
    let manager = probe.manager();
    handle.add("a");
    manager.stepper(1, &time, 1).unwrap().run_for(secs(124)).unwrap();
    let expected = [(0, 1), (1, 2), (3, 3), (7, 4), (15, 5), (23, 6), (123, 1), (124, 2)];
    assert_eq!(*runs.lock().unwrap(), expected);
}

#[test]
fn events_cut_a_backoff_short_and_do_not_count_as_failures() {
    let (probe, handle) = Probe::on_handle();
    let manager = probe.configured(plain_backoff()).doing(|_, _| Err("no".into())).manager();
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    handle.add("a");
    ran(&stepper, ms(500));
    (0..100).for_each(|_| handle.add("a"));
    let records = stepper.run_for(ms(0)).unwrap();
    assert_eq!((records.len(), records[0].attempt), (1, 2));
    assert_eq!(ran(&stepper, ms(1999)), "");
    assert_eq!(ran(&stepper, ms(1)), "a");
}

#[test]
fn events_do_not_shorten_a_not_before() {
    let (probe, handle) = Probe::on_handle();
    let manager =
        probe.retrying(Retry::NotBefore(secs(30))).doing(|_, _| Err("429".into())).manager();
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    handle.add("a");
    assert_eq!(ran_now(&stepper), "a");
    handle.add("a");
    handle.add_after("a", secs(1));
    assert_eq!(ran(&stepper, secs(29)), "");
    assert_eq!(ran(&stepper, secs(1)), "a");
}

#[test]
fn a_key_that_gave_up_waits_for_a_change() {
    let capped = (Retry::Backoff, Config::new().max_attempts(3), "a a a");
    for (retry, config, runs) in [(Retry::OnChange, Config::new(), "a"), capped] {
        let (probe, handle) = Probe::on_handle();
        let manager =
            probe.retrying(retry).configured(config).doing(|_, _| Err("no".into())).manager();
        let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
        for _ in 0..2 {
            handle.add("a");
            assert_eq!(ran(&stepper, secs(3600)), runs);
        }
    }
}

#[test]
fn retries_of_all_keys_share_one_rate() {
    let (probe, handle) = Probe::on_handle();
    let config = Config::new().retry_rate(Rate::per_second(1.0).burst(2)).max_attempts(2);
    let manager = probe.configured(config).doing(|_, _| Err("no".into())).manager();
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    ["a", "b", "c", "d"].into_iter().for_each(|key| handle.add(key));
    assert_eq!(ran_now(&stepper), "a b c d");
    let retries = [ms(999), ms(1), secs(1)].map(|time| stepper.run_for(time).unwrap().len());
    assert_eq!(retries, [2, 1, 1]);
}

#[test]
fn a_reconcile_replaces_the_requeue_of_the_one_before() {
    let ((probe, handle), time) = (Probe::on_handle(), ManualClock::new());
    let manager = probe.doing(|_, _| Ok(Action::RequeueAfter(secs(60)))).manager();
    let stepper = manager.stepper(1, &time, 1).unwrap();
    handle.add("a");
    handle.add_after("a", secs(30));
    assert_eq!(ran(&stepper, secs(89)), "a a");
    assert_eq!(ran(&stepper, secs(1)), "a");
}

#[test]
fn the_longest_delays_saturate() {
    let (probe, handle) = Probe::on_handle();
    let config =
        Config::new().resync(Duration::MAX).sync_timeout(Duration::MAX).stuck_after(Duration::MAX);
    let manager =
        probe
            .configured(config)
            .retrying(Retry::NotBefore(Duration::MAX))
            .doing(|key, _| {
                if key == "ok" { Ok(Action::RequeueAfter(Duration::MAX)) } else { Err("no".into()) }
            })
            .manager();
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    handle.add("ok");
    handle.add("failing");
    assert_eq!(ran(&stepper, secs(10 * 365 * 24 * 3600)), "ok failing");
}

#[test]
fn a_debounce_makes_a_burst_one_reconcile() {
    let (probe, handle) = Probe::on_handle();
    let manager = probe.configured(Config::new().debounce(secs(1))).manager();
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    for _ in 0..9 {
        handle.add("a");
        assert_eq!(ran(&stepper, ms(100)), "");
    }
    assert_eq!(ran(&stepper, secs(10)), "a");
}

#[test]
fn a_panic_with_any_payload_is_reported_with_its_key_and_retried() {
    struct PanicsWhenDropped;
    impl Drop for PanicsWhenDropped {
        fn drop(&mut self) {
            std::panic::panic_any(PanicsWhenDropped);
        }
    }
    let (probe, handle) = Probe::on_handle();
    let probe = probe.doing(|key, cx| match cx.attempt() {
        1 => panic!("{key} is wrong"),
        2 => std::panic::panic_any(7),
        3 => std::panic::panic_any(PanicsWhenDropped),
        _ => Ok(Action::Done),
    });
    let (manager, notices) = with_notices(probe.manager());
    handle.add("a");
    assert_eq!(ran(&manager.stepper(1, &ManualClock::new(), 1).unwrap(), secs(1)), "a a a a");
    let notices: Vec<String> = notices.try_iter().map(|notice| notice.to_string()).collect();
    let opaque = r#"Probe: panicked: (a payload that is not text) ("a")"#;
    assert_eq!(notices, [r#"Probe: panicked: a is wrong ("a")"#, opaque, opaque]);
}

#[test]
fn a_fatal_panic_ends_the_manager_with_its_key() {
    let (probe, handle) = Probe::on_handle();
    let manager =
        probe.configured(Config::new().fatal_panics()).doing(|_, _| panic!("oh")).manager();
    handle.add("a");
    let error = manager.stepper(1, &ManualClock::new(), 1).unwrap().run_for(secs(1)).unwrap_err();
    assert_eq!(error.kind(), RunErrorKind::Panicked);
    assert_eq!(format!("{error:?}"), r#"Probe failed while reconciling "a": panicked: oh"#);
}

#[test]
fn a_mapper_that_panics_is_reported_and_every_known_key_is_queued() {
    let table = Table::of(&["a", "b"]);
    let rows = Informer::new(table.clone());
    let probe = Probe::on(move || {
        rows.map(|row| {
            assert_ne!(row.value, 13, "unlucky");
            [row.key]
        })
    });
    let (manager, notices) = with_notices(probe.manager());
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    ran_now(&stepper);
    table.put("c", 13);
    assert_eq!(ran(&stepper, secs(60)), "a b");
    let notice = notices.try_recv().unwrap();
    assert!(matches!(notice.kind, NoticeKind::Panic(_)));
    assert_eq!(notice.keys, [r#"rows "c""#]);
    table.put("d", 1);
    assert_eq!(ran_now(&stepper), "d");
}

#[test]
fn a_poll_queues_keys_that_vanished_and_a_failed_one_removes_nothing() {
    let manager = Probe::on(|| {
        let mut calls = 0;
        source::poll(secs(10), move |_| {
            calls += 1;
            match calls {
                1 => Ok(vec!["kept", "gone"]),
                2 => Err("the database is down"),
                3 => panic!("a bug"),
                _ => Ok(vec!["kept", "new"]),
            }
        })
    })
    .manager();
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    assert_eq!(ran(&stepper, secs(10)), "kept gone");
    let source = &manager.handle().snapshot().controllers[0].sources[0];
    assert_eq!(source.last_error.as_deref(), Some("the database is down"));
    assert_eq!(ran(&stepper, secs(1)), "new gone kept");
    assert_eq!(ran(&stepper, secs(10)), "kept new");
}

#[test]
fn a_seed_replays_the_same_trace_without_threads() {
    let trace = |seed: u64| {
        let (table, (sender, sent)) = (Table::of(&["a", "b", "c"]), unbounded());
        let rows = Informer::new(table.clone());
        let cache = rows.clone();
        let probe = Probe::on(move || {
            let sources =
                [cache.keys(), source::channel(sent.clone()), source::every(secs(7), "t")];
            sources.into_iter().collect()
        });
        let manager = probe
            .doing(move |key, cx| match cx.random().below(4) {
                0 => Err("flaky".into()),
                1 => {
                    rows.wrote(cx, Wrote::version(table.put(key, 2)));
                    Ok(Action::Done)
                }
                2 => Ok(cx.sleep(ms(300)).map(|()| Action::Done)?),
                _ => Ok(Action::RequeueAfter(secs(3))),
            })
            .manager();
        sender.send("sent").unwrap();
        manager.stepper(2, &ManualClock::new(), seed).unwrap().run_for(secs(120)).unwrap()
    };
    assert!(trace(1).len() > 30);
    assert_eq!(trace(1), trace(1));
    assert_ne!(trace(1), trace(2));
}

#[test]
fn a_dynamic_set_that_serves_another_controller_is_refused() {
    let set = steadyloop::source::Dynamic::new();
    let [first, second] = [set.clone(), set].map(|set| Probe::on(move || set.source()));
    let manager = first.manager().controller(second);
    let error = manager.stepper(1, &ManualClock::new(), 1).unwrap_err().to_string();
    assert!(error.contains("`source::Dynamic` already serves a controller"), "{error}");
}
