//! Starting, waiting and stopping, on real threads.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use steadyloop::WaitError;
use steadyloop::crossbeam_channel::{Receiver, Sender, bounded, never, unbounded};
use steadyloop::informer::WatchError;
use steadyloop::observe::NoticeKind;
use steadyloop::{
    Action, Config, Context, Informer, Manager, ManualClock, Retry, RunErrorKind, source,
};

use crate::fake_table::Table;
use crate::probe::{Key, Probe, Threaded, with_notices};
use crate::{PATIENT, ms, secs, spawn};

/// Makes each reconcile say that it began, and wait for leave to finish.
fn gated(probe: Probe) -> (Probe, Receiver<Key>, Sender<()>) {
    let ((begin, began), (finish, may_finish)) = (unbounded(), unbounded());
    let probe = probe.doing(move |key, _| {
        begin.send(key)?;
        if key.starts_with("slow") {
            let _ = may_finish.recv();
        }
        Ok(Action::Done)
    });
    (probe, began, finish)
}

fn next<T>(receiver: &Receiver<T>) -> T {
    receiver.recv_timeout(PATIENT).unwrap()
}

#[test]
fn one_value_or_a_dropped_sender_stops_the_manager() {
    let (send, stop) = bounded(1);
    send.send("any type will do").unwrap();
    Probe::on_handle().0.manager().run(1, stop).unwrap();
    let (_, closed) = bounded::<()>(0);
    Probe::on_handle().0.manager().run(1, closed).unwrap();
}

#[test]
fn no_workers_is_an_error() {
    let error = Probe::on_handle().0.manager().run(0, never::<()>()).unwrap_err();
    assert_eq!(error.to_string(), "the manager cannot start: it needs at least one worker");
    let own = Probe::on_handle().0.configured(Config::new().workers(0));
    assert_eq!(own.manager().run(1, never::<()>()).unwrap_err().kind(), RunErrorKind::Setup);
}

#[test]
fn a_stop_ends_every_wait_at_once_and_leaves_no_thread() {
    thread_local!(static ALIVE: RefCell<Option<Arc<()>>> = const { RefCell::new(None) });
    let alive = Arc::new(());
    let token = Arc::downgrade(&alive);
    let mark = move || ALIVE.set(token.upgrade());

    let (rows, (begin, began)) =
        (Informer::new(Table::of(&["fails", "later", "sleeps"])), unbounded());
    let (in_poll, in_mapper, in_reconcile) = (mark.clone(), mark.clone(), mark.clone());
    let probe = Probe::on(move || {
        let (in_poll, in_mapper) = (in_poll.clone(), in_mapper.clone());
        let polled = source::poll(secs(3600), move |_| {
            in_poll();
            Ok::<_, String>(None)
        });
        let mapped = rows.map(move |row| {
            in_mapper();
            [row.key]
        });
        [polled, mapped, source::channel(never())].into_iter().collect()
    });
    let probe = probe.retrying(Retry::NotBefore(secs(3600))).doing(move |key, cx| {
        in_reconcile();
        begin.send(())?;
        match key {
            "fails" => Err("no".into()),
            "later" => Ok(Action::RequeueAfter(secs(3600))),
            _ => Ok(cx.sleep(secs(3600)).map(|()| Action::Done)?),
        }
    });
    let manager = probe.manager().task("sleeper", move |cx| {
        mark();
        cx.sleep(secs(3600))
    });
    let manager = Threaded::start(manager, 4);
    manager.handle.wait_ready(PATIENT).unwrap();
    (0..3).for_each(|_| next(&began));
    assert!(Arc::strong_count(&alive) > 3);
    manager.stop().unwrap();
    assert_eq!(Arc::strong_count(&alive), 1);
}

#[test]
fn a_stuck_key_holds_up_no_other() {
    let (sender, sent) = unbounded();
    let (probe, began, finish) = gated(Probe::on(move || source::channel(sent.clone())));
    let keys = ["slow 1", "a", "slow 2", "b", "slow 3", "c", "d"];
    keys.iter().for_each(|key| sender.send(key).unwrap());
    let manager = Threaded::start(probe.manager(), 4);
    let mut seen: Vec<Key> = keys.iter().map(|_| next(&began)).collect();
    seen.sort_unstable();
    assert_eq!(seen, ["a", "b", "c", "d", "slow 1", "slow 2", "slow 3"]);
    drop(finish);
    manager.stop().unwrap();
}

#[test]
fn a_closed_channel_ends_that_source_alone() {
    let handle = source::Handle::new();
    let kept = handle.clone();
    let probe =
        Probe::on(move || [source::channel(unbounded().1), kept.source()].into_iter().collect());
    let manager = Threaded::start(probe.manager(), 1);
    handle.add_and_wait("a", PATIENT).unwrap();
    manager.stop().unwrap();
    assert_eq!(handle.add_and_wait("a", PATIENT), Err(WaitError::Stopped));
}

#[test]
fn a_wait_counts_only_a_reconcile_that_began_after_the_call() {
    let (probe, handle) = Probe::on_handle();
    let (probe, began, finish) = gated(probe);
    let manager = Threaded::start(probe.manager(), 2);
    handle.add("slow");
    next(&began);
    let waiting = spawn(move || handle.add_and_wait("slow", PATIENT));
    while manager.handle.snapshot().controllers[0].totals.adds < 2 {
        std::thread::yield_now();
    }
    finish.send(()).unwrap();
    next(&began);
    manager.trigger.stop();
    assert!(!waiting.is_finished());
    finish.send(()).unwrap();
    assert_eq!(waiting.join().unwrap(), Ok(()));
    manager.join().unwrap();
}

#[test]
fn a_wait_goes_on_through_retries_and_fails_with_the_reason() {
    let (probe, handle) = Probe::on_handle();
    let probe = probe.configured(Config::new().max_attempts(3)).doing(|key, cx| {
        if key == "mends" && cx.attempt() == 3 { Ok(Action::Done) } else { Err("broken".into()) }
    });
    assert_eq!(handle.add_and_wait("early", ms(0)), Err(WaitError::TimedOut(None)));
    let manager = Threaded::start(probe.manager(), 1);
    assert_eq!(handle.add_and_wait("mends", PATIENT), Ok(()));
    assert_eq!(handle.add_and_wait("never", PATIENT), Err(WaitError::Failed("broken".into())));
    manager.stop().unwrap();
}

#[test]
fn waiting_for_readiness_fails_with_what_ended_the_manager() {
    let table = Table::default();
    table.state().list_fault = Some(|| WatchError::failed("no route"));
    let rows = Informer::new(table);
    let probe = Probe::on(move || rows.keys()).configured(Config::new().sync_timeout(ms(0)));
    let manager = Threaded::start(probe.manager(), 1);
    let error = manager.handle.wait_ready(PATIENT).unwrap_err().to_string();
    assert!(error.starts_with("Probe gave up waiting for rows to sync"), "{error}");
    assert_eq!(manager.join().unwrap_err().kind(), RunErrorKind::NotSynced);

    let handle = Manager::new().handle();
    assert_eq!(handle.wait_ready(PATIENT), Err(WaitError::Stopped));
}

#[test]
fn the_backlog_is_left_unless_a_drain_is_asked_for() {
    for drain in [false, true] {
        let ((sender, sent), (begin, began)) = (unbounded(), unbounded());
        let (finish, may_finish) = unbounded::<()>();
        let probe = Probe::on(move || source::channel(sent.clone())).doing(move |key, cx| {
            begin.send(key)?;
            if drain {
                _ = may_finish.recv()
            } else {
                cx.stop().wait()
            }
            Ok(Action::RequeueAfter(ms(0)))
        });
        let manager = probe.manager();
        let manager =
            Threaded::start(if drain { manager.drain_on_stop(PATIENT) } else { manager }, 1);
        sender.send("in hand").unwrap();
        next(&began);
        ["waiting", "in hand"].iter().for_each(|key| sender.send(key).unwrap());
        manager.trigger.stop();
        drop(finish);
        manager.join().unwrap();
        let after: Vec<Key> = began.try_iter().collect();
        assert_eq!((after.contains(&"waiting"), after.contains(&"in hand")), (drain, drain));
    }
}

#[test]
fn requests_get_a_grace_and_a_slow_stop_names_its_keys() {
    let (time, (probe, handle)) = (ManualClock::new(), Probe::on_handle());
    let ((report, reports), (finish, may_finish)) = (unbounded(), unbounded::<()>());
    let probe = probe.doing(move |_, cx| {
        report.send(cx.clone())?;
        let _ = may_finish.recv();
        Ok(Action::Done)
    });
    let cx = Context::background().with_clock(time.clock());
    let (manager, notices) = with_notices(probe.manager().context(&cx));
    let manager = Threaded::start(manager, 1);
    handle.add("deaf");
    let cx: Context = next(&reports);

    manager.trigger.stop();
    time.wait_for_timer(ms(300));
    assert!(cx.stop().is_stopped() && !cx.cutoff().is_stopped());
    time.advance(ms(300));
    assert!(cx.cutoff().is_stopped() && notices.is_empty());
    time.wait_for_timer(secs(5));
    time.advance(secs(5));
    let notice = next(&notices);
    assert_eq!((notice.kind, notice.keys), (NoticeKind::SlowStop, vec![r#""deaf""#.to_owned()]));
    drop(finish);
    manager.join().unwrap();
}

#[test]
fn a_controller_that_fails_after_a_late_start_leaves_the_manager_running() {
    let (probe, handle) = Probe::on_handle();
    let manager = Threaded::start(probe.manager(), 1);
    handle.add_and_wait("a", PATIENT).unwrap();
    let taken = handle.clone();
    let late = manager.handle.start(Probe::on(move || taken.source()));
    let error = late.wait_ready(PATIENT).unwrap_err().to_string();
    assert!(
        error.starts_with("Probe-2 cannot start: its `source::Handle` already serves"),
        "{error}"
    );
    handle.add_and_wait("b", PATIENT).unwrap();

    let outside = manager.handle.clone();
    manager.stop().unwrap();
    assert_eq!(outside.start(Probe::on_handle().0).wait_ready(PATIENT), Err(WaitError::Stopped));
}

#[test]
fn a_task_is_restarted_with_backoff_until_it_succeeds() {
    let (time, (report, attempts)) = (ManualClock::new(), unbounded());
    let manager = Manager::new().context(&Context::background().with_clock(time.clock()));
    let manager = manager.task("listener", move |cx| {
        report.send(cx.attempt()).unwrap();
        match cx.attempt() {
            1 => Err("address in use"),
            2 => panic!("a bug"),
            _ => Ok(()),
        }
    });
    let manager = Threaded::start(manager, 1);
    let pauses = [time.advance_to_next_timer(), time.advance_to_next_timer()];
    assert!((ms(50)..ms(56)).contains(&pauses[0]) && (ms(100)..ms(111)).contains(&pauses[1]));
    assert_eq!([next(&attempts), next(&attempts), next(&attempts)], [1, 2, 3]);
    manager.stop().unwrap();
    assert!(attempts.is_empty());
}

#[test]
fn many_starts_and_stops_under_load_never_hang_or_run_a_key_twice_at_once() {
    for round in 0..300 {
        let (table, (sender, sent)) = (Table::of(&["a", "b"]), unbounded());
        let (rows, in_hand) = (Informer::new(table.clone()), Arc::new([0, 0].map(AtomicU32::new)));
        let controller = || {
            let (rows, sent) = (rows.clone(), sent.clone());
            let sources =
                move || [rows.keys(), source::channel(sent.clone()), source::every(ms(1), "a")];
            Probe::on(move || sources().into_iter().collect())
        };
        let checked = controller().configured(Config::new().fatal_panics()).doing(move |key, _| {
            let holders = &in_hand[usize::from(key == "a")];
            assert_eq!(holders.fetch_add(1, Ordering::SeqCst), 0);
            std::thread::yield_now();
            holders.fetch_sub(1, Ordering::SeqCst);
            Ok(Action::RequeueAfter(ms(round % 2)))
        });
        let manager = checked.manager().controller(controller());
        let manager = if round % 3 == 0 { manager.drain_on_stop(PATIENT) } else { manager };
        let manager = Threaded::start(manager, 3);
        let late = manager.handle.start(controller());
        if round % 5 != 0 {
            manager.handle.wait_ready(PATIENT).unwrap();
        }
        for value in 0..round as u32 % 40 {
            table.put("a", value);
            sender.send("b").unwrap();
        }
        drop(late);
        manager.stop().unwrap();
        assert!(!rows.is_synced());
    }
}

#[test]
fn a_handle_passes_to_a_new_controller_while_the_old_one_winds_down() {
    let (probe, handle) = Probe::on_handle();
    let (probe, began, finish) = gated(probe);
    let manager = Threaded::start(Manager::new(), 1);
    let old = manager.handle.start(probe);
    handle.add("slow");
    next(&began);
    drop(old);
    while handle.add_and_wait("probe", ms(0)) != Err(WaitError::Stopped) {
        std::thread::yield_now();
    }
    let taken = handle.clone();
    let new = manager.handle.start(Probe::on(move || taken.source()));
    new.wait_ready(PATIENT).unwrap();
    drop(finish);
    while manager.handle.snapshot().controllers.len() > 1 {
        std::thread::yield_now();
    }
    assert_eq!(handle.add_and_wait("a", PATIENT), Ok(()));
    manager.stop().unwrap();
}
