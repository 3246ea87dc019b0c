use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use steadyloop::crossbeam_channel::{Receiver, Select, bounded, unbounded};
use steadyloop::informer::{Event, Page, Watch, WatchError, Wrote};
use steadyloop::step::StepKind;
use steadyloop::{Action, Config, Context, Informer, Manager, ManualClock, RunErrorKind, source};

use crate::fake_table::{GARBLED, Row, Table};
use crate::probe::{Key, Probe, Threaded, keys, ran, ran_now, run_without};
use crate::{PATIENT, ms, secs, spawn};

type Rows = Informer<Key, Row>;

fn on_keys(rows: &Rows) -> Probe {
    let rows = rows.clone();
    Probe::on(move || rows.keys())
}

/// A manager whose mapper reports each change as `key before>after`.
fn tracing(rows: &Rows) -> (Manager<'static>, Receiver<String>) {
    let (rows, (sender, changes)) = (rows.clone(), unbounded());
    let probe = Probe::on(move || {
        let sender = sender.clone();
        rows.map_changes(move |change| {
            let show = |row: Option<&Row>| row.map_or("-".to_owned(), |row| row.value.to_string());
            let (before, after) = (show(change.before()), show(change.after()));
            sender.send(format!("{} {before}>{after}", change.key())).unwrap();
            [*change.key()]
        })
    });
    (probe.manager(), changes)
}

fn seen(changes: &Receiver<String>) -> String {
    changes.try_iter().collect::<Vec<_>>().join(", ")
}

fn values(rows: &Rows) -> Vec<(Key, u32)> {
    rows.list().unwrap().iter().map(|row| (row.key, row.value)).collect()
}

#[test]
fn a_relist_reports_what_changed_while_the_watch_was_down() {
    let table = Table::of(&["changed", "deleted", "same"]);
    let (manager, changes) = tracing(&Informer::new(table.clone()));
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    ran_now(&stepper);
    assert_eq!(seen(&changes), "changed ->1, deleted ->1, same ->1");

    table.state().silent = true;
    table.put("changed", 2);
    table.put("changed", 3);
    table.delete("deleted");
    table.put("new", 1);
    stepper.relist("rows");
    assert_eq!(ran_now(&stepper), "changed deleted new");
    assert_eq!(seen(&changes), "deleted 1>-, changed 1>3, new ->1");
}

#[test]
fn an_object_made_again_under_one_name_is_a_deletion_and_an_addition() {
    let table = Table::of(&["a"]);
    let (manager, changes) = tracing(&Informer::new(table.clone()));
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    ran_now(&stepper);
    seen(&changes);

    table.state().silent = true;
    table.delete("a");
    table.put("a", 2);
    stepper.relist("rows");
    ran_now(&stepper);
    assert_eq!(seen(&changes), "a 1>-, a ->2");
}

#[test]
fn a_closed_watch_resumes_without_a_list() {
    let table = Table::of(&["a"]);
    let manager = on_keys(&Informer::new(table.clone())).manager();
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    ran_now(&stepper);
    table.put("b", 1);
    assert_eq!(ran(&stepper, secs(5)), "b");

    table.close_watches();
    table.put("c", 1);
    assert_eq!(ran_now(&stepper), "c");
    let state = table.state();
    assert_eq!((state.lists.len(), &state.watches[..]), (1, &[1, 2][..]));
}

#[test]
fn a_controller_is_ready_only_once_its_first_keys_are_queued() {
    let manager = on_keys(&Informer::new(Table::of(&["a", "b", "c"]))).manager();
    let handle = manager.handle();
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    run_without(&stepper, StepKind::Cache);
    assert!(!handle.snapshot().ready);
    run_without(&stepper, StepKind::Route);
    assert!(!handle.snapshot().ready);
    run_without(&stepper, StepKind::Reconcile);
    let snapshot = handle.snapshot();
    assert_eq!((snapshot.ready, snapshot.controllers[0].depth), (true, 3));
}

#[test]
fn mappers_and_workers_wait_for_every_cache_that_the_controller_named() {
    let (late_table, (sender, early_keys)) = (Table::of(&["x"]), unbounded());
    late_table.state().list_fault = Some(|| WatchError::failed("down"));
    let (early, late) = (Informer::new(Table::of(&["a"])), Informer::new(late_table.clone()));
    let manager = Probe::on(move || {
        let read = late.clone();
        let mapped = early.map(move |_| read.list().unwrap().into_iter().map(|row| row.key));
        [mapped, late.read_only(), source::channel(early_keys.clone())].into_iter().collect()
    })
    .manager();
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    sender.send("sent").unwrap();
    assert_eq!(ran(&stepper, secs(30)), "");
    late_table.state().list_fault = None;
    assert_eq!(ran(&stepper, secs(30)), "sent x");
}

#[test]
fn a_change_that_a_filter_rejects_wakes_no_dispatcher_and_a_filter_that_panics_loses_none() {
    let table = Table::of(&["a", "ignored"]);
    let rows = Informer::new(table.clone());
    let manager = Probe::on(move || {
        rows.map_changes_if(
            |change| {
                assert_ne!(*change.key(), "fatal");
                *change.key() != "ignored"
            },
            |change| [*change.key()],
        )
    })
    .manager();
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    assert_eq!(ran_now(&stepper), "a");
    for (key, wakes, runs) in [("ignored", false, ""), ("b", true, "b"), ("fatal", true, "a b")] {
        table.put(key, 2);
        run_without(&stepper, StepKind::Route);
        assert_eq!(stepper.due().iter().any(|step| step.kind() == StepKind::Route), wakes, "{key}");
        assert_eq!(ran_now(&stepper), runs);
    }
}

#[test]
fn an_expired_version_relists_with_backoff_and_never_in_a_hot_loop() {
    let expired: fn() -> WatchError = || WatchError::expired("410 Gone");
    for place in ["request", "stream", "list"] {
        let table = Table::of(&["a"]);
        let manager = on_keys(&Informer::new(table.clone())).manager();
        let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
        ran_now(&stepper);
        match place {
            "request" => table.state().watch_fault = Some(expired),
            "stream" => table.state().stream_fault = Some(expired),
            _ => table.state().list_fault = Some(expired),
        }
        if place == "list" {
            stepper.relist("rows")
        } else {
            stepper.break_watch("rows")
        }
        ran(&stepper, secs(60));
        let lists = table.state().lists.len();
        assert!((8..=15).contains(&lists), "{lists} lists in a minute, for the {place}");

        let mut state = table.state();
        (state.watch_fault, state.stream_fault, state.list_fault) = (None, None, None);
        drop(state);
        table.put("b", 1);
        assert_eq!(ran(&stepper, secs(20)), "b");
    }
}

#[test]
fn a_list_whose_token_expires_starts_over_and_keeps_nothing_of_the_first_try() {
    let table = Table::of(&["a"]);
    let first_page = Page::new(vec![Row::item("ghost", 1, 1)], 1).next_token("more");
    table.state().scripted_lists.extend([Ok(first_page), Err(WatchError::expired("410"))]);
    let manager = on_keys(&Informer::new(table.clone())).manager();
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    assert_eq!(ran(&stepper, secs(1)), "a");
    assert_eq!(table.state().lists, [None, Some("more".to_owned()), None]);
}

#[test]
fn an_empty_page_with_a_token_goes_on_and_an_empty_token_finishes() {
    let table = Table::default();
    table.state().scripted_lists.extend([
        Ok(Page::new(vec![Row::item("a", 1, 1)], 9).next_token("one")),
        Ok(Page::new(vec![], 9).next_token("two")),
        Ok(Page::new(vec![Row::item("b", 1, 2)], 9).next_token("")),
    ]);
    let manager = on_keys(&Informer::new(table.clone())).manager();
    assert_eq!(ran_now(&manager.stepper(1, &ManualClock::new(), 1).unwrap()), "a b");
    let state = table.state();
    assert_eq!((state.lists.len(), &state.watches[..]), (3, &[9][..]));
}

#[test]
fn a_lagging_server_never_takes_the_cache_back_in_time() {
    let table = Table::of(&["a"]);
    table.put("a", 2);
    let rows = Informer::new(table.clone());
    let manager = on_keys(&rows).manager();
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    ran_now(&stepper);

    table.state().scripted_lists.push_back(Ok(Page::new(vec![Row::item("a", 1, 1)], 1)));
    stepper.relist("rows");
    assert_eq!(ran_now(&stepper), "");
    assert_eq!((values(&rows), table.state().lists.len()), (vec![("a", 2)], 2));
    assert_eq!(ran(&stepper, secs(1)), "");
    assert_eq!(table.state().lists.len(), 3);
}

#[test]
fn a_silent_connection_is_replaced_after_the_idle_time_out() {
    let table = Table::default();
    let manager = on_keys(&Informer::new(table.clone()).idle_timeout(secs(60))).manager();
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    ran(&stepper, secs(30));
    table.put("heard", 1);
    assert_eq!(ran_now(&stepper), "heard");
    table.state().silent = true;
    table.put("missed", 1);
    assert_eq!(ran(&stepper, secs(59)), "");
    assert_eq!(lists_and_restarts(&manager), (1, 0));
    assert_eq!(ran(&stepper, secs(1)), "missed");
    assert_eq!(lists_and_restarts(&manager), (1, 1));
}

fn lists_and_restarts(manager: &Manager<'_>) -> (u64, u64) {
    let source = &manager.handle().snapshot().controllers[0].sources[0];
    (source.lists, source.watch_restarts)
}

#[test]
fn each_list_is_counted_once_whether_it_fails_or_has_many_pages() {
    let table = Table::default();
    table.state().scripted_lists.extend([
        Err(WatchError::failed("down")),
        Ok(Page::new(vec![], 0).next_token("two")),
        Ok(Page::new(vec![], 0)),
    ]);
    let manager = on_keys(&Informer::new(table.clone())).manager();
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    ran(&stepper, secs(5));
    assert_eq!((table.state().lists.len(), lists_and_restarts(&manager)), (3, (2, 0)));
    stepper.relist("rows");
    ran(&stepper, secs(5));
    assert_eq!(lists_and_restarts(&manager), (3, 1));
}

#[test]
fn an_object_that_does_not_decode_is_named_and_the_others_keep_flowing() {
    let table = Table::of(&["bad", "good"]);
    let rows = Informer::new(table.clone());
    let manager = on_keys(&rows).manager();
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    let last_error = || manager.handle().snapshot().controllers[0].sources[0].last_error.clone();
    ran_now(&stepper);

    table.put("bad", GARBLED);
    table.put("good", 2);
    assert_eq!(ran_now(&stepper), "good");
    stepper.relist("rows");
    assert_eq!(ran_now(&stepper), "");
    assert_eq!(values(&rows), [("bad", 1), ("good", 2)]);
    assert_eq!(last_error().unwrap(), r#"cannot read rows "bad": expected a number"#);

    table.put("bad", 3);
    assert_eq!((&*ran_now(&stepper), last_error()), ("bad", None));

    table.put("bad", GARBLED);
    assert_eq!((&*ran_now(&stepper), last_error().is_some()), ("", true));
    table.state().silent = true;
    table.delete("bad");
    stepper.relist("rows");
    assert_eq!((&*ran_now(&stepper), last_error()), ("bad", None), "only a list saw it go");
}

#[test]
fn a_relist_keeps_no_second_copy_and_shows_no_half_of_itself() {
    let table = Table::of(&["a", "b"]);
    let live = Arc::new(());
    let counted = Arc::clone(&live);
    let rows = Informer::with_transform(table.clone(), move |row| (row, Arc::clone(&counted)));
    let source = rows.clone();
    let manager = Probe::on(move || source.keys()).manager();
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    ran_now(&stepper);
    let (before, copies) = (rows.get("a").unwrap().unwrap(), Arc::strong_count(&live));

    let unchanged = steadyloop::informer::Item::new("a", 1, before.0).uid(1u64);
    let first_page = Page::new(vec![unchanged, Row::item("new", 1, 3)], 3).next_token("more");
    table.state().scripted_lists.push_back(Ok(first_page));
    stepper.relist("rows");
    while table.state().lists.len() < 2 {
        stepper.step(&stepper.due()[0]).unwrap();
    }
    assert_eq!(Arc::strong_count(&live), copies + 1, "only the new object is staged");
    assert!(rows.get("new").unwrap().is_none());
    ran_now(&stepper);
    assert!(Arc::ptr_eq(&before, &rows.get("a").unwrap().unwrap()));
}

#[test]
fn a_slow_consumer_holds_the_informer_back_and_loses_nothing() {
    let table = Table::default();
    let rows = Informer::new(table.clone());
    let (manager, changes) = tracing(&rows);
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    ran_now(&stepper);
    (1..=10_000).for_each(|value| _ = table.put("a", value));
    run_without(&stepper, StepKind::Route);
    assert_eq!(values(&rows), [("a", 4096)]);
    ran_now(&stepper);
    assert_eq!((values(&rows), changes.len()), (vec![("a", 10_000)], 10_000));
}

/// Makes one child for each key that has none in the cache, and counts them.
fn making_children(
    table: &Table,
    write: impl Fn(&Table) -> Wrote<Key> + Send + Sync + 'static,
) -> (Manager<'static>, source::Handle<Key>, Arc<AtomicU32>) {
    let (children, parents) = (Informer::new(table.clone()), source::Handle::new());
    let (table, made) = (table.clone(), Arc::new(AtomicU32::new(0)));
    let (cache, handle, count) = (children.clone(), parents.clone(), Arc::clone(&made));
    let probe = Probe::on(move || [handle.source(), cache.read_only()].into_iter().collect())
        .doing(move |parent, cx| {
            if parent == "parent" && children.get("child")?.is_none() {
                count.fetch_add(1, Ordering::SeqCst);
                children.wrote(cx, write(&table));
            }
            Ok(Action::Done)
        });
    (probe.manager(), parents, made)
}

#[test]
fn a_watch_that_lags_behind_the_controllers_own_write_causes_no_duplicate() {
    let table = Table::default();
    let (manager, parents, made) = making_children(&table, |it| Wrote::version(it.put("child", 1)));
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    ran_now(&stepper);
    parents.add("parent");
    run_without(&stepper, StepKind::Cache);

    parents.add("parent");
    parents.add("other");
    assert_eq!(keys(&run_without(&stepper, StepKind::Cache)), ["other"], "no worker is held");
    assert_eq!(manager.handle().snapshot().controllers[0].parked[0].key, r#""parent""#);
    assert_eq!(ran_now(&stepper), "parent");
    assert_eq!((made.load(Ordering::SeqCst), table.state().lists.len()), (1, 1));
}

#[test]
fn a_write_with_an_unknown_outcome_forces_a_list() {
    let table = Table::default();
    table.state().silent = true;
    let (manager, parents, made) = making_children(&table, |table| {
        table.put("child", 1);
        Wrote::unknown()
    });
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    ran_now(&stepper);
    parents.add("parent");
    run_without(&stepper, StepKind::Cache);
    parents.add("parent");
    assert_eq!(ran_now(&stepper), "parent");
    assert_eq!((made.load(Ordering::SeqCst), table.state().lists.len()), (1, 2));
}

#[test]
fn a_write_that_the_watch_never_shows_parks_the_key_for_a_bounded_time() {
    let (manager, parents, _) =
        making_children(&Table::default(), |table| Wrote::version(table.write_elsewhere()));
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    parents.add("parent");
    assert_eq!(ran_now(&stepper), "parent");
    parents.add("parent");
    assert_eq!(ran(&stepper, ms(1999)), "");
    assert_eq!(ran(&stepper, ms(1)), "parent");
}

#[test]
fn a_deletion_with_no_version_parks_the_key_until_the_object_is_gone() {
    let table = Table::of(&["a"]);
    let rows = Informer::new(table.clone());
    let manager = on_keys(&rows.clone())
        .doing(move |key, cx| {
            if rows.get(key)?.is_none() {
                return Ok(Action::Done);
            }
            table.delete(key);
            rows.wrote(cx, Wrote::deleted_uid(key, 1u64));
            Ok(Action::RequeueAfter(ms(0)))
        })
        .manager();
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    run_without(&stepper, StepKind::Reconcile);
    assert_eq!(run_without(&stepper, StepKind::Cache).len(), 1);
    let records = stepper.run_for(ms(0)).unwrap();
    assert!(!records.is_empty() && records.iter().all(|it| it.outcome.error().is_none()));
}

#[test]
fn a_forbidden_list_is_an_error_that_names_the_verb_and_the_resource() {
    let table = Table::default();
    table.state().list_fault = Some(|| WatchError::refused("forbidden"));
    let (rows, time) = (Informer::new(table), ManualClock::new());
    let manager = on_keys(&rows).manager();
    let stepper = manager.stepper(1, &time, 1).unwrap();
    let error = stepper.run_for(secs(600)).unwrap_err();
    assert_eq!((error.kind(), time.elapsed()), (RunErrorKind::NotSynced, secs(10)));
    let why = "cannot list rows: forbidden";
    assert_eq!(error.to_string(), format!("Probe gave up waiting for rows to sync: {why}"));
    assert_eq!(
        rows.list().unwrap_err().to_string(),
        format!("the cache of rows is not synced: {why}")
    );
}

#[test]
fn a_source_that_panics_lists_again_after_a_backoff() {
    let table = Table::of(&["a"]);
    table.state().watch_fault = Some(|| panic!("a bug in the source"));
    let manager = on_keys(&Informer::new(table.clone())).manager();
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    assert_eq!(ran_now(&stepper), "a");
    table.state().watch_fault = None;
    table.put("b", 1);
    assert_eq!((&*ran(&stepper, secs(1)), table.state().lists.len()), ("b", 2));
}

#[test]
fn a_resync_queues_every_known_key_without_asking_the_server() {
    let table = Table::of(&["a", "b"]);
    let config = Config::new().resync(secs(60));
    let manager = on_keys(&Informer::new(table.clone())).configured(config).manager();
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    assert_eq!(ran(&stepper, secs(120)), "a b a b a b");
    assert_eq!(table.state().lists.len(), 1);
}

#[test]
fn an_index_follows_the_cache_and_is_shared_by_those_who_pass_one_function() {
    static CALLS: AtomicU32 = AtomicU32::new(0);
    fn parity(row: &Row) -> [u32; 1] {
        CALLS.fetch_add(1, Ordering::SeqCst);
        [row.value % 2]
    }
    let table = Table::of(&["a", "b"]);
    let rows = Informer::new(table.clone());
    let early = rows.index(parity);
    assert!(early.get(&1).is_err());
    let manager = on_keys(&rows).manager();
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    ran_now(&stepper);
    let (twin, late) = (rows.index(parity), rows.index(|row| [row.key.to_uppercase()]));
    assert_eq!(CALLS.load(Ordering::SeqCst), 2);

    table.put("a", 2);
    table.delete("b");
    table.put("c", 3);
    ran_now(&stepper);
    let keys = |rows: Vec<Arc<Row>>| rows.iter().map(|row| row.key).collect::<Vec<_>>();
    assert_eq!((keys(early.get(&0).unwrap()), keys(twin.get(&1).unwrap())), (vec!["a"], vec!["c"]));
    assert_eq!((keys(late.get("A").unwrap()), keys(late.get("B").unwrap())), (vec!["a"], vec![]));
    assert_eq!(keys(rows.list_from(&"b", |key| *key < "d").unwrap()), ["c"]);
}

#[test]
fn one_watch_serves_many_controllers_until_the_last_one_stops() {
    let table = Table::of(&["a"]);
    let (rows, (sender, reconciled)) = (Informer::new(table.clone()), unbounded());
    let manager = Threaded::start(Manager::new(), 1);
    let [first, second] = ["first", "second"].map(|name| {
        let sender = sender.clone();
        let report = move |key, _: &Context| Ok(sender.send((name, key)).map(|()| Action::Done)?);
        let started = manager.handle.start(on_keys(&rows).doing(report));
        assert_eq!(reconciled.recv_timeout(PATIENT), Ok((name, "a")));
        started
    });
    first.stop(PATIENT).unwrap();
    table.put("b", 1);
    assert_eq!(reconciled.recv_timeout(PATIENT), Ok(("second", "b")));
    assert_eq!(table.state().lists.len(), 1);
    second.stop(PATIENT).unwrap();
    assert!(!rows.is_synced());
    manager.stop().unwrap();
}

#[test]
fn an_informer_runs_on_its_own() {
    let (rows, cx) = (Informer::new(Table::of(&["a"])), Context::background());
    assert!(rows.wait_synced(&cx.with_timeout(ms(0))).is_err());
    let _running = rows.start(&cx).unwrap();
    rows.wait_synced(&cx).unwrap();
    assert_eq!(values(&rows), [("a", 1)]);
}

#[test]
fn sources_are_added_and_dropped_while_the_controller_runs() {
    let (table, dynamic) = (Table::of(&["a"]), source::Dynamic::new());
    let (rows, kept) = (Informer::new(table.clone()), dynamic.clone());
    let manager = Probe::on(move || kept.source()).manager();
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    assert_eq!(ran_now(&stepper), "");
    dynamic.insert("rows", rows.keys());
    dynamic.insert("timer", source::every(secs(1), "tick"));
    assert_eq!(ran_now(&stepper), "a tick");

    dynamic.remove("rows");
    dynamic.remove("timer");
    ran_now(&stepper);
    table.put("b", 1);
    assert_eq!((&*ran(&stepper, secs(5)), rows.is_synced()), ("", false));
    dynamic.insert("rows", rows.keys());
    assert_eq!(ran_now(&stepper), "a b");
}

#[test]
fn a_transaction_is_applied_in_one_step_and_a_replayed_event_not_at_all() {
    let table = Table::of(&["a"]);
    let rows = Informer::with_transform(table.clone(), |row| row);
    let manager = on_keys(&rows).manager();
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    ran_now(&stepper);
    table.send(Event::Together(vec![Event::Delete("a", 5), Event::Put(Row::item("b", 1, 5))]));
    stepper.step(&stepper.due()[0]).unwrap();
    assert_eq!(values(&rows), [("b", 1)]);
    table.send(Event::Put(Row::item("a", 1, 4)));
    ran_now(&stepper);
    assert_eq!(values(&rows), [("b", 1)]);
}

#[test]
fn a_key_runs_again_once_when_a_relist_hid_its_write_before_the_reconcile_ended() {
    let table = Table::default();
    table.state().silent = true;
    let ((wrote, written), (finish, may_finish)) = (unbounded(), unbounded::<()>());
    let (manager, parents, made) = making_children(&table, move |table| {
        if table.state().lists.len() == 1 {
            table.put("child", 1);
            table.delete("child");
            wrote.send(()).unwrap();
            may_finish.recv().unwrap();
        }
        Wrote::version(1)
    });
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    ran_now(&stepper);
    parents.add("parent");
    std::thread::scope(|scope| {
        scope.spawn(|| stepper.step(&stepper.due()[0]).unwrap());
        written.recv().unwrap();
        stepper.relist("rows");
        run_without(&stepper, StepKind::Reconcile);
        finish.send(()).unwrap();
    });
    assert_eq!((&*ran(&stepper, secs(60)), made.load(Ordering::SeqCst)), ("parent", 2));
}

#[test]
fn a_channel_is_ready_when_it_has_an_event_or_is_closed() {
    let (sender, mut watch) = unbounded::<Event<Key, Row>>();
    assert!(!watch.is_ready());
    sender.send(Event::Progress(7)).unwrap();
    assert!(watch.is_ready() && watch.is_ready());
    assert!(matches!(watch.next(&Context::background()), Ok(Some(Event::Progress(7)))));
    assert!(!watch.is_ready());
    drop(sender);
    assert!(watch.is_ready());
}

#[test]
fn an_event_that_arrives_while_a_channel_is_asked_is_not_lost() {
    // With no buffer, the channel is empty even while an event is on offer.
    let (sender, mut watch) = bounded::<Event<Key, Row>>(0);
    spawn(move || sender.send(Event::Progress(7)).is_ok());
    let mut offer = Select::new();
    offer.recv(&watch);
    offer.ready_timeout(PATIENT).unwrap();
    assert!(watch.is_ready() && watch.is_ready());
    assert!(matches!(watch.next(&Context::background()), Ok(Some(Event::Progress(7)))));
    assert!(matches!(watch.next(&Context::background()), Ok(None)));
}
