//! The way back from a write, when faults last.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use steadyloop::informer::{WatchError, Wrote};
use steadyloop::step::StepKind;
use steadyloop::{Action, BoxError, Config, Context, Informer, ManualClock, Retry, source};

use crate::fake_table::{Row, Table};
use crate::probe::{Key, Probe, keys, numbered, ran, ran_now, run_without, status};
use crate::{ms, secs};

type Rows = Informer<Key, Row>;

/// A controller whose keys come from the handle alone, so that no event runs one again.
fn writing(
    table: &Table,
    reconcile: impl Fn(Key, &Table, &Rows, &Context) -> Result<Action, BoxError> + Send + Sync + 'static,
) -> (Probe, source::Handle<Key>) {
    let (table, rows, handle) =
        (table.clone(), Informer::new(table.clone()), source::Handle::new());
    let (cache, kept) = (rows.clone(), handle.clone());
    let probe = Probe::on(move || [kept.source(), cache.read_only()].into_iter().collect());
    (probe.doing(move |key, cx| reconcile(key, &table, &rows, cx)), handle)
}

/// Creates the key's row unless the cache has it, and loses the answer.
fn create_in_doubt(key: Key, table: &Table, rows: &Rows, cx: &Context) -> Result<Action, BoxError> {
    if key != "healthy" && rows.get(key)?.is_none() {
        assert_eq!(cx.attempt(), 1, "a duplicate");
        table.put(key, 1);
        rows.wrote(cx, Wrote::in_doubt(key));
        return Err("timed out".into());
    }
    Ok(Action::Done)
}

fn calls(table: &Table) -> (usize, usize, usize) {
    let state = table.state();
    (state.lists.len(), state.watches.len(), state.reads.len())
}

#[test]
fn a_named_write_in_doubt_costs_one_read_and_no_list() {
    let table = Table::default();
    let (probe, handle) = writing(&table, create_in_doubt);
    let (manager, time) =
        (probe.configured(Config::new().fatal_panics()).manager(), ManualClock::new());
    let stepper = manager.stepper(1, &time, 1).unwrap();
    ran_now(&stepper);
    handle.add("a");
    run_without(&stepper, StepKind::Cache);
    time.advance(secs(1));
    let read = stepper.due().remove(0);
    stepper.step(&read).unwrap();
    assert_eq!(table.state().reads, ["a"]);
    assert!(
        run_without(&stepper, StepKind::Cache).is_empty(),
        "the cache has not reached what was read"
    );
    assert_eq!(ran(&stepper, secs(60)), "a");
    assert_eq!(calls(&table), (1, 1, 1));
}

#[test]
fn a_write_in_doubt_that_is_not_there_frees_its_key_and_a_deletion_is_waited_for() {
    let table = Table::of(&["deleted"]);
    let (probe, handle) = writing(&table, |key, table, rows, cx| {
        if cx.attempt() > 1 {
            assert!(rows.get(key)?.is_none());
            return Ok(Action::Done);
        }
        if key == "deleted" {
            table.state().silent = true;
            table.delete(key);
        }
        rows.wrote(cx, Wrote::in_doubt(key));
        Err("timed out".into())
    });
    let manager = probe.configured(Config::new().fatal_panics()).manager();
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    ran_now(&stepper);
    ["never stored", "deleted"].into_iter().for_each(|key| handle.add(key));
    assert_eq!(ran(&stepper, secs(1)), "never stored deleted never stored");
    stepper.break_watch("rows");
    assert_eq!((&*ran_now(&stepper), calls(&table).0), ("deleted", 1));
}

#[test]
fn reads_that_fail_back_off_together_and_end_in_a_list_only_after_thirty_seconds() {
    let table = Table::default();
    table.state().read_fault = Some(|| WatchError::failed("overloaded"));
    let (probe, handle) = writing(&table, create_in_doubt);
    let manager = probe.configured(Config::new().fatal_panics()).manager();
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    numbered("k", 500).into_iter().for_each(|key| handle.add(key));
    assert_eq!(stepper.run_for(secs(29)).unwrap().len(), 500);
    let (lists, _, reads) = calls(&table);
    assert!(lists == 1 && (5..15).contains(&reads), "{lists} lists and {reads} reads");
    assert!(status(&manager).sources[1].last_error.as_ref().unwrap().ends_with("overloaded"));
    handle.add("healthy");
    assert_eq!(ran_now(&stepper), "healthy");

    assert_eq!(stepper.run_for(secs(5)).unwrap().len(), 500);
    assert_eq!((calls(&table).0, status(&manager).sources[1].last_error.clone()), (2, None));
}

#[test]
fn a_source_that_cannot_read_one_object_lists_instead() {
    let table = Table::default();
    table.state().read_fault = Some(|| WatchError::refused("forbidden"));
    let (probe, handle) = writing(&table, create_in_doubt);
    let manager = probe.configured(Config::new().fatal_panics()).manager();
    handle.add("a");
    assert_eq!(ran(&manager.stepper(1, &ManualClock::new(), 1).unwrap(), ms(10)), "a a");
    assert_eq!(calls(&table).0, 2);
}

#[test]
fn lists_for_unknown_outcomes_are_paced_for_as_long_as_the_fault_lasts() {
    let table = Table::default();
    let (probe, handle) = writing(&table, |_, _, rows, cx| {
        rows.wrote(cx, Wrote::unknown());
        Err("lost".into())
    });
    let manager =
        probe.configured(Config::new().backoff(steadyloop::Backoff::new(ms(5), ms(5)))).manager();
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    ran_now(&stepper);
    numbered("k", 50).into_iter().for_each(|key| handle.add(key));
    ran(&stepper, secs(10));
    assert_eq!(calls(&table).0 - 1, 4, "at once, and after 1, 2 and 4 seconds more");
    ran(&stepper, secs(3600));
    assert_eq!(calls(&table).0 - 5, 3600 / 15);
    assert!(status(&manager).failing.iter().all(|key| key.failures > 200), "every key still runs");
}

#[test]
fn a_write_that_a_list_hid_costs_one_extra_run_and_then_what_was_asked() {
    let asked = [
        (Ok(Action::RequeueAfter(secs(30))), Retry::Backoff, 2, 4),
        (Ok(Action::Done), Retry::Backoff, 2, 2),
        (Err("no"), Retry::OnChange, 1, 1),
        (Err("no"), Retry::Backoff, 3, 3),
    ];
    for (result, retry, runs_at_first, runs_later) in asked {
        let (table, runs) = (Table::default(), Arc::new(AtomicU32::new(0)));
        table.state().silent = true;
        let counted = Arc::clone(&runs);
        let (probe, handle) = writing(&table, move |_, table, rows, cx| {
            counted.fetch_add(1, Ordering::SeqCst);
            rows.wrote(cx, Wrote::unknown());
            rows.wrote(cx, Wrote::version(table.put("child", 1)));
            table.delete("child");
            Ok(result?)
        });
        let manager = probe.retrying(retry).configured(Config::new().max_attempts(3)).manager();
        let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
        ran_now(&stepper);
        handle.add("a");
        ran(&stepper, secs(29));
        assert_eq!(runs.load(Ordering::SeqCst), runs_at_first, "{result:?} {retry:?}");
        ran(&stepper, secs(20));
        assert_eq!(runs.load(Ordering::SeqCst), runs_later, "{result:?} {retry:?}");
    }
}

#[test]
fn a_write_that_the_list_reports_costs_no_extra_run_and_parking_counts_towards_a_requeue() {
    let table = Table::default();
    table.state().silent = true;
    let (probe, handle) = writing(&table, |key, table, rows, cx| {
        rows.wrote(cx, Wrote::version(table.put(key, 1)));
        Ok(Action::RequeueAfter(secs(30)))
    });
    let manager = probe.manager();
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    handle.add("a");
    assert_eq!((&*ran(&stepper, ms(29_999)), calls(&table).0), ("a", 2));
    assert_eq!(ran(&stepper, ms(1)), "a");
}

#[test]
fn a_key_that_its_own_write_wakes_runs_once_more_and_not_twice() {
    let table = Table::of(&["a"]);
    let (rows, written) = (Informer::new(table.clone()), table.clone());
    let cache = rows.clone();
    let probe = Probe::on(move || cache.keys()).doing(move |key, cx| {
        if rows.get(key)?.unwrap().value > 1 {
            return Ok(Action::Done);
        }
        rows.wrote(cx, Wrote::version(written.put(key, 2)));
        Ok(Action::RequeueAfter(ms(0)))
    });
    let manager = probe.manager();
    assert_eq!(
        keys(&manager.stepper(1, &ManualClock::new(), 1).unwrap().run_for(secs(1)).unwrap()),
        ["a", "a"]
    );
}

#[test]
fn keys_that_are_parked_on_deletions_cost_comparisons_in_proportion_to_their_number() {
    use steadyloop::crossbeam_channel::{Receiver, unbounded};
    use steadyloop::informer::{BoxWatch, Event, Item, ListWatch, Page};

    thread_local!(static COMPARISONS: std::cell::Cell<u64> = const { std::cell::Cell::new(0) });
    #[derive(Clone, Debug, PartialEq, Eq)]
    struct Counted(u64);
    impl Ord for Counted {
        fn cmp(&self, other: &Self) -> std::cmp::Ordering {
            COMPARISONS.set(COMPARISONS.get() + 1);
            self.0.cmp(&other.0)
        }
    }
    impl PartialOrd for Counted {
        fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
            Some(self.cmp(other))
        }
    }
    struct Numbers(u64, Receiver<Event<Counted, ()>>);
    impl ListWatch for Numbers {
        type Key = Counted;
        type Object = ();
        fn name(&self) -> String {
            "numbers".to_owned()
        }
        fn list(&self, _: Option<&str>, _: &Context) -> Result<Page<Counted, ()>, WatchError> {
            Ok(Page::new((0..self.0).map(|number| Item::new(Counted(number), 1, ())).collect(), 1))
        }
        fn watch(&self, _: u64, _: &Context) -> Result<BoxWatch<Counted, ()>, WatchError> {
            Ok(Box::new(self.1.clone()))
        }
    }

    let comparisons = |count: u64| {
        let ((send, events), handle) = (unbounded(), source::Handle::new());
        let numbers = Informer::new(Numbers(count, events));
        let (cache, kept) = (numbers.clone(), handle.clone());
        let probe = Probe::on(move || [kept.source(), cache.read_only()].into_iter().collect());
        let manager = probe
            .doing(move |key, cx| {
                numbers.wrote(cx, Wrote::deleted(Counted(key.parse()?)));
                Ok(Action::Done)
            })
            .manager();
        let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
        COMPARISONS.set(0);
        numbered("", count as usize).into_iter().for_each(|key| handle.add(key));
        ran_now(&stepper);
        assert!(!manager.handle().is_idle());
        (0..count)
            .for_each(|number| send.send(Event::Delete(Counted(number), number + 2)).unwrap());
        ran_now(&stepper);
        assert!(manager.handle().is_idle());
        COMPARISONS.get()
    };
    let (few, many) = (comparisons(400), comparisons(4000));
    assert!(many < 16 * few, "{few} comparisons, and {many} for ten times the keys");
}
