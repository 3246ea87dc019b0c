//! Sources that misbehave, fail for long, or hang.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use steadyloop::crossbeam_channel::unbounded;
use steadyloop::informer::{BoxWatch, Event, ListWatch, Page, Watch, WatchError, Wrote};
use steadyloop::observe::{NoticeKind, TaskState};
use steadyloop::{Action, BoxError, Config, Context, Informer, Manager, ManualClock, source};

use crate::fake_table::{GARBLED, Row, Table};
use crate::probe::{Key, Probe, Threaded, ran, ran_now, status, with_notices};
use crate::{PATIENT, ms, secs};

fn on_keys(rows: &Informer<Key, Row>) -> Probe {
    let rows = rows.clone();
    Probe::on(move || rows.keys())
}

fn value(rows: &Informer<Key, Row>, key: Key) -> Option<u32> {
    rows.get(key).unwrap().map(|row| row.value)
}

fn last_error(manager: &Manager<'_>) -> String {
    status(manager).sources.remove(0).last_error.unwrap_or_default()
}

#[test]
fn after_thirty_seconds_of_only_older_lists_the_cache_resets_with_a_notice() {
    let table = Table::of(&["same version", "gone", "b", "c"]);
    let rows = Informer::new(table.clone());
    let (manager, notices) = with_notices(on_keys(&rows).manager());
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    ran_now(&stepper);

    table.restore(&[("same version", 7)]);
    stepper.relist("rows");
    assert_eq!((&*ran(&stepper, secs(29)), value(&rows, "gone")), ("", Some(1)));
    assert_eq!(
        last_error(&manager),
        "cannot list rows: the answer is from version 1, and the cache is at 4"
    );
    assert_eq!(ran(&stepper, secs(17)), "b c gone same version");
    assert_eq!(
        (value(&rows, "same version"), value(&rows, "gone"), &*last_error(&manager)),
        (Some(7), None, "")
    );
    let last = notices.try_iter().last().unwrap();
    assert_eq!((last.kind, last.keys), (NoticeKind::CacheReset, vec!["rows".to_owned()]));
    table.put("new", 1);
    assert_eq!(ran_now(&stepper), "new");
}

#[test]
fn a_watch_whose_progress_stays_behind_the_cache_leads_to_a_list() {
    let table = Table::of(&["a", "b", "c"]);
    let manager = on_keys(&Informer::new(table.clone())).manager();
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    ran_now(&stepper);
    for lists in [1, 1, 1, 2] {
        table.send(Event::Progress(1));
        ran(&stepper, secs(10));
        assert_eq!(table.state().lists.len(), lists);
    }
}

#[test]
fn watches_that_keep_ending_at_once_are_reported() {
    let table = Table::of(&["a"]);
    let (manager, notices) = with_notices(on_keys(&Informer::new(table.clone())).manager());
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    for _ in 0..600 {
        ran(&stepper, ms(100));
        table.close_watches();
    }
    let heard: Vec<String> = notices.try_iter().map(|notice| notice.to_string()).collect();
    assert_eq!(heard, ["Probe: keeps failing: cannot watch rows: each watch ends at once (rows)"]);
    ran(&stepper, secs(20));
    assert_eq!(last_error(&manager), "");
}

#[test]
fn one_lagging_server_among_others_never_resets_the_cache() {
    let table = Table::of(&["a", "b"]);
    let (manager, notices) = with_notices(on_keys(&Informer::new(table.clone())).manager());
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    ran_now(&stepper);
    for _ in 0..20 {
        table.state().scripted_lists.extend([1, 1].map(|old| Ok(Page::new(Vec::new(), old))));
        stepper.relist("rows");
        assert_eq!(ran(&stepper, secs(60)), "");
    }
    assert!(notices.is_empty());
}

#[test]
fn while_lists_are_older_than_the_cache_a_writes_low_version_proves_nothing() {
    let table = Table::of(&["a", "b", "c"]);
    let (rows, handle, written) =
        (Informer::new(table.clone()), source::Handle::new(), table.clone());
    let (cache, kept) = (rows.clone(), handle.clone());
    let probe = Probe::on(move || [kept.source(), cache.read_only()].into_iter().collect()).doing(
        move |key, cx| {
            if rows.get(key)?.is_none() {
                rows.wrote(cx, Wrote::version(written.put(key, 1)));
            }
            Ok(Action::RequeueAfter(secs(1)))
        },
    );
    let manager = probe.manager();
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    ran_now(&stepper);
    table.restore(&[]);
    stepper.relist("rows");
    ran_now(&stepper);
    handle.add("child");
    assert!(stepper.run_for(secs(60)).unwrap().len() > 5);
    assert_eq!(table.write_elsewhere(), 2, "the child was made once");
}

#[test]
fn an_object_that_has_never_decoded_is_an_error_for_its_key_and_none_means_gone() {
    let table = Table::of(&["good"]);
    table.put("bad", GARBLED);
    let rows = Informer::new(table.clone());
    let (read, mapped) = (rows.clone(), rows.clone());
    let probe = Probe::on(move || {
        let strict = mapped.map_changes(|change| {
            change.objects().next().map(|row| row.key).or_else(|| unreachable!())
        });
        [mapped.keys_if(|_| false), strict].into_iter().collect()
    });
    let (manager, notices) =
        with_notices(probe.doing(move |key, _| Ok(read.get(key).map(|_| Action::Done)?)).manager());
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    assert_eq!(ran_now(&stepper), "bad good");
    assert!(rows.get("bad").unwrap_err().is_unreadable());
    assert_eq!(&*status(&manager).failing[0].error, r#"cannot read rows "bad": expected a number"#);

    table.delete("bad");
    assert_eq!(
        (&*ran_now(&stepper), value(&rows, "bad"), status(&manager).failing_count),
        ("bad", None, 0)
    );
    assert!(notices.is_empty());
}

#[test]
fn page_tokens_that_go_round_are_reported_and_retried_with_backoff() {
    let table = Table::of(&["a"]);
    let page = |token| Ok(Page::new(Vec::new(), 1).next_token(token));
    table.state().scripted_lists.extend(["a", "b", "a", "b", "a", "b"].map(page));
    let manager = on_keys(&Informer::new(table.clone())).manager();
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    assert_eq!((&*ran_now(&stepper), table.state().lists.len()), ("", 3));
    assert_eq!(
        last_error(&manager),
        "cannot list rows: a page pointed back to one that was already read"
    );
    assert_eq!(ran(&stepper, secs(1)), "a");
}

#[test]
fn an_event_out_of_order_is_reported_and_a_list_finds_its_change() {
    let table = Table::of(&["a"]);
    let manager = on_keys(&Informer::new(table.clone())).manager();
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    ran_now(&stepper);
    table.state().silent = true;
    let (late, early) = (table.put("late", 1), table.put("early", 1));
    table.send(Event::Put(Row::item("early", 1, early)));
    table.send(Event::Put(Row::item("late", 1, late)));
    assert_eq!(ran_now(&stepper), "early");
    assert_eq!(
        last_error(&manager),
        r#"cannot watch rows: the event for "late" at version 2 came after 3"#
    );
    assert!(ran(&stepper, secs(1)).contains("late"));
}

/// A table whose watches misbehave as `W` does.
struct Wrapped<W>(Table, fn(BoxWatch<Key, Row>) -> W);

impl<W: Watch<Key, Row> + 'static> ListWatch for Wrapped<W> {
    type Key = Key;
    type Object = Row;

    fn name(&self) -> String {
        self.0.name()
    }

    fn list(&self, token: Option<&str>, cx: &Context) -> Result<Page<Key, Row>, WatchError> {
        self.0.list(token, cx)
    }

    fn watch(&self, after: u64, cx: &Context) -> Result<BoxWatch<Key, Row>, WatchError> {
        Ok(Box::new(self.1(self.0.watch(after, cx)?)))
    }
}

#[test]
fn a_watch_that_panics_when_it_is_dropped_is_reported_and_replaced() {
    struct Fragile(BoxWatch<Key, Row>);
    impl Watch<Key, Row> for Fragile {
        fn next(&mut self, cx: &Context) -> Result<Option<Event<Key, Row>>, WatchError> {
            self.0.next(cx)
        }
        fn is_ready(&mut self) -> bool {
            self.0.is_ready()
        }
    }
    impl Drop for Fragile {
        fn drop(&mut self) {
            panic!("in drop");
        }
    }
    let table = Table::default();
    let manager = on_keys(&Informer::new(Wrapped(table.clone(), Fragile))).manager();
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    for (key, relist) in [("a", true), ("b", false)] {
        ran(&stepper, secs(60));
        if relist {
            stepper.relist("rows")
        } else {
            table.close_watches()
        }
        ran_now(&stepper);
        assert_eq!(last_error(&manager), "cannot watch rows: panicked: in drop");
        table.put(key, 1);
        assert_eq!(ran(&stepper, secs(1)), key);
    }
}

#[test]
fn a_quiet_watch_is_not_stuck_and_one_that_ignores_its_time_out_is() {
    struct Deaf;
    impl Watch<Key, Row> for Deaf {
        fn next(&mut self, cx: &Context) -> Result<Option<Event<Key, Row>>, WatchError> {
            Ok(cx.detached().sleep(secs(1000)).map(|()| None)?)
        }
    }
    let (time, table) = (ManualClock::new(), Table::default());
    let rows = Informer::new(Wrapped(table, |_| Deaf));
    let (clock, (report, heard)) = (time.clone(), unbounded());
    let manager = on_keys(&rows)
        .manager()
        .on_notice(move |notice| drop(report.send((clock.elapsed(), notice.to_string()))));
    let stepper = manager.stepper(1, &time, 1).unwrap();
    while time.elapsed() < secs(1000) {
        stepper.step(&stepper.due()[0]).unwrap();
    }
    assert_eq!(
        heard.try_iter().collect::<Vec<_>>(),
        [(secs(360), "Probe: a call has not returned (rows)".to_owned())]
    );
}

#[test]
fn a_poll_or_a_mapper_that_hangs_is_named_by_a_notice_the_snapshot_and_a_slow_stop() {
    for name in ["poll", "rows"] {
        let (time, (begin, began), (finish, may_finish)) =
            (ManualClock::new(), unbounded(), unbounded::<()>());
        let hang = move || {
            begin.send(()).unwrap();
            may_finish.recv().ok().map(|()| "key")
        };
        let rows = Informer::new(Table::of(&["a"]));
        let probe = Probe::on(move || {
            let hang = hang.clone();
            match name {
                "poll" => source::poll(secs(1), move |_| Ok::<_, BoxError>(hang())),
                _ => rows.map(move |_| hang()),
            }
        });
        let cx = Context::background().with_clock(time.clock());
        let (manager, notices) = with_notices(
            probe.configured(Config::new().stuck_after(secs(9))).manager().context(&cx),
        );
        let manager = Threaded::start(manager, 1);
        began.recv_timeout(PATIENT).unwrap();
        let source = || manager.handle.snapshot().controllers.remove(0).sources.remove(0);
        time.advance(ms(8999));
        assert_eq!((source().busy_for, source().stuck), (Some(ms(8999)), false));
        time.advance(ms(1));
        let notice = notices.recv_timeout(PATIENT).unwrap();
        assert_eq!(
            (notice.kind, notice.keys, source().stuck),
            (NoticeKind::Hung, vec![name.to_owned()], true)
        );

        manager.trigger.stop();
        time.wait_for_timer(ms(300));
        let notice = loop {
            time.advance_to_next_timer();
            // Time may run so far ahead of the threads that the informer's watch looks hung too.
            let mut notices = notices.try_iter().filter(|notice| notice.kind != NoticeKind::Hung);
            if let Some(notice) = notices.find(|notice| &*notice.name == "Probe") {
                break notice;
            }
        };
        assert_eq!(
            (notice.kind, notice.keys),
            (NoticeKind::SlowStop, vec![format!("source {name}")])
        );
        drop(finish);
        manager.join().unwrap();
    }
}

#[test]
fn a_source_that_keeps_failing_gives_one_notice_for_each_spell() {
    let is_down = Arc::new(AtomicBool::new(true));
    let flag = Arc::clone(&is_down);
    let probe = Probe::on(move || {
        let is_down = Arc::clone(&flag);
        source::poll(
            secs(10),
            move |_| if is_down.load(Ordering::SeqCst) { Err("down") } else { Ok(["a"]) },
        )
    });
    let (manager, notices) = with_notices(probe.manager());
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    for down in [true, false, true] {
        is_down.store(down, Ordering::SeqCst);
        ran(&stepper, secs(3600));
        let heard: Vec<String> = notices.try_iter().map(|notice| notice.to_string()).collect();
        assert_eq!(heard, Vec::from_iter(down.then_some("Probe: keeps failing: down (poll)")));
    }
}

#[test]
fn a_task_that_always_fails_or_will_not_stop_is_named() {
    let (time, (finish, may_finish)) = (ManualClock::new(), unbounded::<()>());
    let manager = Manager::new()
        .context(&Context::background().with_clock(time.clock()))
        .task("listener", |_| Err("address in use"))
        .task("deaf", move |_| may_finish.recv());
    let (manager, notices) = with_notices(manager);
    assert_eq!(manager.handle().snapshot().tasks[0].state, TaskState::Waiting);
    let manager = Threaded::start(manager, 1);
    (0..2).for_each(|_| _ = time.advance_to_next_timer());
    assert_eq!(
        notices.recv_timeout(PATIENT).unwrap().to_string(),
        "listener: keeps failing: address in use"
    );
    let task = manager.handle.snapshot().tasks.remove(0);
    assert_eq!(
        (task.state, task.last_error.as_deref()),
        (TaskState::Restarting, Some("address in use"))
    );

    while manager.handle.snapshot().tasks[1].state != TaskState::Running {
        std::thread::yield_now();
    }
    manager.trigger.stop();
    let is_named = |notice: steadyloop::observe::Notice| {
        notice.kind == NoticeKind::SlowStop && notice.keys == ["task deaf"]
    };
    while !notices.try_iter().any(is_named) {
        time.advance_to_next_timer();
    }
    drop(finish);
    manager.join().unwrap();
}
