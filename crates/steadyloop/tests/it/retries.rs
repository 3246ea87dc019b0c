//! Keys that fail for long, beside polls, debounces and fresh changes.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};

use steadyloop::crossbeam_channel::{bounded, unbounded};
use steadyloop::observe::NoticeKind;
use steadyloop::service::{OperationStatus, Operations};
use steadyloop::step::StepKind;
use steadyloop::{
    Action, Backoff, BoxError, Config, Context, Informer, ManualClock, Retry, source,
};

use crate::fake_table::Table;
use crate::probe::{
    Key, Probe, Threaded, keys, numbered, ran, ran_now, run_without, status, with_notices,
};
use crate::{PATIENT, ms, secs};

fn always_failing(probe: Probe) -> Probe {
    probe.doing(|_, _| Err("no".into()))
}

#[test]
fn a_poll_or_a_resync_gives_a_key_that_gave_up_one_try_and_a_change_a_new_set() {
    let table = Table::of(&["a"]);
    let rows = Informer::new(table.clone());
    let polled =
        Probe::on(|| source::every(secs(10), "a")).configured(Config::new().max_attempts(5));
    let resynced =
        Probe::on(move || rows.keys()).configured(Config::new().max_attempts(5).resync(secs(10)));
    for (probe, can_change) in [(polled, false), (resynced, true)] {
        let manager = always_failing(probe).manager();
        let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
        assert_eq!(stepper.run_for(secs(3603)).unwrap().len(), 5 + 360);
        let failing = status(&manager).failing.remove(0);
        assert_eq!(
            (failing.failures, failing.gave_up, failing.next_try),
            (365, true, Some(secs(7)))
        );
        if can_change {
            table.put("a", 2);
            assert_eq!(ran(&stepper, secs(6)), "a a a a a");
        }
    }
}

#[test]
fn a_snapshot_names_the_poll_that_comes_before_a_retry() {
    let probe = Probe::on(|| {
        [source::every(secs(1), "other"), source::every(secs(10), "a")].into_iter().collect()
    });
    let config = Config::new().backoff(Backoff::new(secs(300), secs(300)));
    let probe = probe
        .configured(config)
        .doing(|key, _| if key == "a" { Err("no".into()) } else { Ok(Action::Done) });
    let manager = probe.manager();
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    ran(&stepper, secs(14));
    assert_eq!(status(&manager).failing[0].next_try, Some(secs(6)));
}

#[test]
fn not_before_holds_against_a_poll_when_the_attempts_are_spent() {
    let probe =
        Probe::on(|| source::every(secs(10), "a")).configured(Config::new().max_attempts(2));
    let manager = always_failing(probe).retrying(Retry::NotBefore(secs(600))).manager();
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    assert_eq!(stepper.run_for(secs(3700)).unwrap().len(), 7);
    assert_eq!(status(&manager).failing[0].next_try, Some(secs(500)));

    let (probe, handle) = Probe::on_handle();
    let probe = always_failing(probe).configured(Config::new().max_attempts(1));
    let manager = probe.retrying(Retry::NotBefore(secs(600))).manager();
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    handle.add("a");
    assert_eq!((&*ran(&stepper, secs(3600)), status(&manager).delayed), ("a", 0), "it is no retry");
}

#[test]
fn a_poll_of_versions_queues_only_what_changed_and_leaves_backoffs_alone() {
    let listed = Arc::new(Mutex::new(vec![("broken", 1), ("same", 1), ("edited", 1), ("gone", 1)]));
    let read = Arc::clone(&listed);
    let probe = Probe::on(move || {
        let read = Arc::clone(&read);
        source::poll_versions(secs(10), move |_| Ok::<_, BoxError>(read.lock().unwrap().clone()))
    });
    let config = Config::new().backoff(Backoff::new(secs(1000), secs(1000))).resync(secs(500));
    let probe =
        probe.doing(|key, _| if key == "broken" { Err("no".into()) } else { Ok(Action::Done) });
    let manager = probe.configured(config).manager();
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    assert_eq!(ran(&stepper, secs(100)), "broken same edited gone");
    *listed.lock().unwrap() = vec![("broken", 1), ("same", 1), ("edited", 2), ("new", 1)];
    assert_eq!(ran(&stepper, secs(100)), "edited new gone");
    assert_eq!(status(&manager).failing[0].next_try, Some(secs(300)));
    assert_eq!(ran(&stepper, secs(300)), "broken same edited new", "a resync names them all");
}

#[test]
fn fresh_changes_go_ahead_of_retries_which_still_get_turns() {
    let ((probe, handle), time) = (Probe::on_handle(), ManualClock::new());
    let probe = probe
        .doing(|key, _| if key.starts_with("bad") { Err("no".into()) } else { Ok(Action::Done) });
    let manager = probe.configured(Config::new().backoff(Backoff::new(secs(1), secs(1)))).manager();
    let stepper = manager.stepper(1, &time, 1).unwrap();
    numbered("bad", 2000).into_iter().for_each(|key| handle.add(key));
    ran_now(&stepper);
    time.advance(secs(1));
    numbered("fresh", 21).into_iter().for_each(|key| handle.add(key));
    let records = run_without(&stepper, StepKind::Route);
    let order: String = keys(&records)[..25].iter().map(|key| &key[..1]).collect();
    assert_eq!(order, "fffffffbfffffffbfffffffbb");
}

#[test]
fn every_failing_key_is_counted() {
    let (probe, handle) = Probe::on_handle();
    let manager = always_failing(probe).retrying(Retry::OnChange).manager();
    numbered("k", 1025).into_iter().for_each(|key| handle.add(key));
    ran_now(&manager.stepper(1, &ManualClock::new(), 1).unwrap());
    assert_eq!((status(&manager).failing_count, status(&manager).failing.len()), (1025, 1024));
}

#[test]
fn a_drain_runs_the_keys_that_are_being_debounced() {
    let (probe, handle) = Probe::on_handle();
    let runs = Arc::new(AtomicU32::new(0));
    let counted = Arc::clone(&runs);
    let probe = probe.configured(Config::new().debounce(secs(3600))).doing(move |_, _| {
        counted.fetch_add(1, Ordering::SeqCst);
        Ok(Action::Done)
    });
    let manager = Threaded::start(probe.manager().drain_on_stop(PATIENT), 2);
    manager.handle.wait_ready(PATIENT).unwrap();
    numbered("k", 1000).into_iter().for_each(|key| handle.add(key));
    manager.stop().unwrap();
    assert_eq!(runs.load(Ordering::SeqCst), 1000);
}

#[test]
fn a_drain_that_runs_out_of_time_reports_the_keys_that_it_leaves() {
    let (time, (probe, handle), (begin, began)) =
        (ManualClock::new(), Probe::on_handle(), unbounded());
    let probe = probe.doing(move |_, cx| {
        begin.send(())?;
        cx.stop().wait();
        Ok(Action::Done)
    });
    let cx = Context::background().with_clock(time.clock());
    let (manager, notices) = with_notices(probe.manager().context(&cx).drain_on_stop(secs(3)));
    ["a", "b", "c"].into_iter().for_each(|key| handle.add(key));
    let manager = Threaded::start(manager, 1);
    began.recv_timeout(PATIENT).unwrap();
    manager.trigger.stop();
    time.wait_for_timer(secs(3));
    time.advance(secs(3));
    manager.join().unwrap();
    assert_eq!(notices.try_recv().unwrap().kind, NoticeKind::KeysDropped(2));
}

#[test]
fn a_drain_that_a_hung_poll_outlasts_reports_the_keys_that_were_being_debounced() {
    let (time, handle) = (ManualClock::new(), source::Handle::new());
    let ((begin, began), (end, ended)) = (unbounded(), unbounded());
    let (finish, may_finish) = unbounded::<()>();
    let kept = handle.clone();
    let probe = Probe::on(move || {
        let (begin, end, may_finish) = (begin.clone(), end.clone(), may_finish.clone());
        let hung = source::poll(secs(1), move |cx| {
            begin.send(())?;
            cx.stop().wait();
            end.send(())?;
            let _ = may_finish.recv();
            Ok::<_, BoxError>([])
        });
        [hung, kept.source()].into_iter().collect()
    });
    let cx = Context::background().with_clock(time.clock());
    let manager = probe.configured(Config::new().debounce(secs(3600))).manager();
    let (manager, notices) = with_notices(manager.context(&cx).drain_on_stop(secs(3)));
    let manager = Threaded::start(manager, 1);
    began.recv_timeout(PATIENT).unwrap();
    ["a", "b", "c"].into_iter().for_each(|key| handle.add(key));
    manager.trigger.stop();
    ended.recv_timeout(PATIENT).unwrap();
    time.advance(secs(3));
    drop(finish);
    manager.join().unwrap();
    assert_eq!(notices.try_recv().unwrap().kind, NoticeKind::KeysDropped(3));
}

#[test]
fn a_debounced_change_leaves_a_keys_timer_alone() {
    let (probe, handle) = Probe::on_handle();
    let manager = probe.configured(Config::new().debounce(secs(1))).manager();
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    handle.add_after("a", secs(60));
    handle.add("a");
    assert_eq!([ran(&stepper, secs(59)), ran(&stepper, secs(1))], ["a", "a"]);
}

#[test]
fn an_operations_retry_comes_even_if_an_earlier_timer_took_its_place() {
    let (time, (report, statuses)) = (ManualClock::new(), unbounded());
    let operations: Arc<Operations<Key, ()>> =
        Arc::new(Operations::new("op").backoff(Backoff::new(secs(30), secs(30))));
    let (source, handle) = (Arc::clone(&operations), source::Handle::new());
    let kept = handle.clone();
    let probe = Probe::on(move || [source.source(), kept.source()].into_iter().collect()).doing(
        move |key, cx| {
            report.send(operations.ensure(cx, &key, |_| Err("no")))?;
            Ok(Action::Done)
        },
    );
    let manager = probe.manager().context(&Context::background().with_clock(time.clock()));
    let manager = Threaded::start(manager, 1);
    let next = || statuses.recv_timeout(PATIENT).unwrap();
    handle.add("a");
    assert_eq!(next(), OperationStatus::Running);
    time.wait_for_timer(secs(30));
    handle.add_after("a", secs(1));
    time.advance(secs(1));
    assert!(matches!(next(), OperationStatus::BackingOff { .. }));
    time.advance(secs(29));
    assert_eq!(next(), OperationStatus::Running);
    manager.stop().unwrap();
}

#[test]
fn a_cap_on_waiting_keys_holds_a_bounded_channels_sender_back() {
    let ((sender, sent), (finish, may_finish), (end, ended)) =
        (bounded(16), unbounded::<()>(), unbounded());
    let probe = Probe::on(move || source::channel(sent.clone())).doing(move |key, _| {
        let _ = may_finish.recv();
        Ok(end.send(key).map(|()| Action::Done)?)
    });
    let manager = Threaded::start(probe.configured(Config::new().max_waiting(100)).manager(), 1);
    let mut keys = numbered("k", 1000).into_iter();
    keys.by_ref().take(1 + 100 + 16).for_each(|key| sender.send(key).unwrap());
    assert!(sender.send_timeout("one too many", ms(20)).is_err());
    assert_eq!(manager.handle.snapshot().controllers[0].depth, 100);
    drop(finish);
    keys.for_each(|key| sender.send(key).unwrap());
    (0..1000).for_each(|_| _ = ended.recv_timeout(PATIENT).unwrap());
    manager.stop().unwrap();
}

#[test]
fn retries_that_are_due_leave_room_under_the_cap() {
    let ((sender, sent), (start, started), (finish, may_finish)) =
        (bounded(0), unbounded(), unbounded::<()>());
    let time = ManualClock::new();
    let probe = Probe::on(move || source::channel(sent.clone())).doing(move |key, cx| {
        start.send(key)?;
        if cx.attempt() > 1 {
            let _ = may_finish.recv();
        }
        Err("down".into())
    });
    let manager = probe.configured(Config::new().max_waiting(2)).manager();
    let manager =
        Threaded::start(manager.context(&Context::background().with_clock(time.clock())), 1);
    for key in numbered("k", 10) {
        sender.send(key).unwrap();
        started.recv_timeout(PATIENT).unwrap();
    }
    while manager.handle.snapshot().controllers[0].depth < 9 {
        time.advance(secs(1));
    }
    for key in ["fresh", "fresh too"] {
        sender.send_timeout(key, PATIENT).unwrap();
    }
    drop(finish);
    manager.stop().unwrap();
}
