//! What becomes of keys that no list would bring back, as leaders and shards change.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use steadyloop::crossbeam_channel::unbounded;
use steadyloop::election::{Lock, MemoryLock, Record};
use steadyloop::observe::NoticeKind;
use steadyloop::service::Operation;
use steadyloop::{
    Action, Backoff, BoxError, Config, Context, Controller, Election, Informer, Manager,
    ManualClock, Sources, WaitError, source,
};

use crate::fake_table::Table;
use crate::probe::{Key, Probe, Threaded, numbered, ran, ran_now, run_all, status, with_notices};
use crate::{PATIENT, ms, secs};

/// Rows that replicas poll, and the clean-ups that they have done for those that vanished.
#[derive(Clone, Default)]
struct World {
    lock: MemoryLock,
    rows: Arc<Mutex<BTreeSet<Key>>>,
    cleaned: Arc<Mutex<BTreeSet<Key>>>,
    clean_up_fails: Arc<AtomicBool>,
    clean_up_goes_on: Arc<AtomicBool>,
}

impl World {
    fn with_rows(count: usize) -> Self {
        Self {
            rows: Arc::new(Mutex::new(numbered("k", count).into_iter().collect())),
            ..Self::default()
        }
    }

    fn replica(&self, identity: &str, poll_seconds: u64) -> Manager<'static> {
        let (world, rows) = (self.clone(), Arc::clone(&self.rows));
        let probe = Probe::on(move || {
            let rows = Arc::clone(&rows);
            source::poll(secs(poll_seconds), move |_| {
                Ok::<_, BoxError>(rows.lock().unwrap().clone())
            })
        });
        let probe = probe.configured(Config::new().backoff(Backoff::new(secs(1), secs(1))));
        let probe = probe.doing(move |key, _| {
            if !world.rows.lock().unwrap().contains(key) {
                if world.clean_up_fails.load(Ordering::SeqCst) {
                    return Err("not yet".into());
                }
                if world.clean_up_goes_on.load(Ordering::SeqCst) {
                    return Ok(Action::RequeueAfter(secs(1)));
                }
                world.cleaned.lock().unwrap().insert(key);
            }
            Ok(Action::Done)
        });
        probe
            .manager()
            .election(Election::new(self.lock.clone(), "work").identity(identity).shards(8))
    }

    fn cleaned(&self) -> usize {
        self.cleaned.lock().unwrap().len()
    }
}

fn shards_held(manager: &Manager<'_>) -> usize {
    manager.handle().snapshot().election.unwrap().seats.iter().filter(|seat| seat.mine).count()
}

fn held_by_another(duration: std::time::Duration) -> MemoryLock {
    let (lock, mut record) = (MemoryLock::new(), Record::default());
    (record.holder, record.duration) = (Some("other".to_owned()), duration);
    lock.write("work", &record, &Context::background()).unwrap();
    lock
}

#[test]
fn keys_that_vanish_while_their_shard_has_no_holder_are_reconciled_by_the_next() {
    let (world, time) = (World::with_rows(100), ManualClock::new());
    let [first, second] = ["a", "b"].map(|identity| world.replica(identity, 1));
    let (a, b) = (first.stepper(1, &time, 1).unwrap(), second.stepper(1, &time, 2).unwrap());
    run_all(&[&a, &b], &time, secs(20));
    assert_eq!(shards_held(&second), 4);
    drop(a);
    world.rows.lock().unwrap().clear();
    run_all(&[&b], &time, secs(5));
    assert_eq!(world.cleaned() + status(&second).deferred, 100);
    run_all(&[&b], &time, secs(20));
    assert_eq!((world.cleaned(), status(&second).deferred), (100, 0));
}

#[test]
fn a_shard_stays_and_says_why_until_its_vanished_keys_are_cleaned_up() {
    let (world, time) = (World::with_rows(40), ManualClock::new());
    let ((first, notices), second) = (with_notices(world.replica("a", 1)), world.replica("b", 1));
    let a = first.stepper(1, &time, 1).unwrap();
    run_all(&[&a], &time, secs(10));
    world.clean_up_fails.store(true, Ordering::SeqCst);
    world.rows.lock().unwrap().clear();
    run_all(&[&a], &time, secs(2));

    let b = second.stepper(1, &time, 2).unwrap();
    run_all(&[&a, &b], &time, secs(60));
    let seats = first.handle().snapshot().election.unwrap().seats;
    let reasons: Vec<_> = seats.into_iter().filter_map(|seat| seat.kept_because).collect();
    assert!(reasons.len() == 4 && reasons[0].starts_with("Probe has not finished"), "{reasons:?}");
    assert_eq!(
        notices.try_iter().filter(|notice| matches!(notice.kind, NoticeKind::ShardKept(_))).count(),
        4
    );
    world.rows.lock().unwrap().extend(numbered("live", 40));
    let live = run_all(&[&a, &b], &time, secs(2)).remove(0);
    assert_eq!(
        live.iter().filter(|key| key.starts_with("live")).count(),
        40,
        "the kept shards work as usual"
    );

    world.clean_up_fails.store(false, Ordering::SeqCst);
    run_all(&[&a, &b], &time, secs(10));
    assert_eq!((world.cleaned(), shards_held(&first), shards_held(&second)), (40, 4, 4));
}

#[test]
fn a_leader_that_stops_reports_the_vanished_keys_that_it_has_not_finished() {
    for (shards, fails) in [(None, true), (Some(8), true), (None, false), (Some(8), false)] {
        let (world, time) = (World::with_rows(40), ManualClock::new());
        let election = Election::new(world.lock.clone(), "work");
        let election = shards.into_iter().fold(election, Election::shards);
        let (manager, notices) = with_notices(world.replica("a", 1).election(election));
        let leader = manager.stepper(1, &time, 1).unwrap();
        run_all(&[&leader], &time, secs(10));
        world.clean_up_fails.store(fails, Ordering::SeqCst);
        world.rows.lock().unwrap().retain(|key| key.len() > 2);
        run_all(&[&leader], &time, secs(5));
        leader.stop();
        let heard: Vec<_> = notices.try_iter().map(|notice| notice.kind).collect();
        assert_eq!(heard, Vec::from_iter(fails.then_some(NoticeKind::KeysDropped(10))));
    }
}

struct NoShardBytes(source::Handle<u32>);

impl Controller for NoShardBytes {
    type Key = u32;
    type Error = BoxError;

    fn sources(&self) -> Sources<'_, u32> {
        let nothing = source::poll(secs(3600), |_| Ok::<_, BoxError>([]));
        Sources::new().with(self.0.source()).with(nothing)
    }

    fn reconcile(&self, _: &u32, _: &Context) -> Result<Action, BoxError> {
        Err("down".into())
    }

    fn config(&self) -> Config {
        Config::new().backoff(Backoff::new(secs(100), secs(100)))
    }

    fn shard_bytes(&self, _: &u32) -> Vec<u8> {
        panic!("no bytes")
    }
}

#[test]
fn a_key_whose_shard_bytes_always_panic_keeps_its_backoff() {
    let (handle, time) = (source::Handle::new(), ManualClock::new());
    handle.add(1);
    let election = Election::new(MemoryLock::new(), "work").shards(2);
    let manager = Manager::new().controller(NoShardBytes(handle.clone())).election(election);
    let stepper = manager.stepper(1, &time, 1).unwrap();
    stepper.run_for(secs(20)).unwrap();
    handle.add(1);
    assert_eq!(stepper.run_for(secs(250)).unwrap().len(), 3);
}

#[test]
fn a_clean_up_that_asks_to_run_again_keeps_its_shard_too() {
    let (world, time) = (World::with_rows(40), ManualClock::new());
    let [first, second] = ["a", "b"].map(|identity| world.replica(identity, 1));
    let a = first.stepper(1, &time, 1).unwrap();
    run_all(&[&a], &time, secs(10));
    world.clean_up_goes_on.store(true, Ordering::SeqCst);
    world.rows.lock().unwrap().clear();
    run_all(&[&a], &time, secs(2));
    let b = second.stepper(1, &time, 2).unwrap();
    run_all(&[&a, &b], &time, secs(30));
    world.clean_up_goes_on.store(false, Ordering::SeqCst);
    run_all(&[&a, &b], &time, secs(10));
    assert_eq!((world.cleaned(), shards_held(&second)), (40, 4));
}

#[test]
fn a_clean_up_that_the_end_of_its_term_cut_short_has_not_given_up() {
    let (world, time) = (World::with_rows(1), ManualClock::new());
    let (rows, seen, frozen) = (Arc::clone(&world.rows), world.clone(), time.clone());
    let freezes = AtomicBool::new(true);
    let probe = Probe::on(move || {
        let rows = Arc::clone(&rows);
        source::poll(secs(1), move |_| Ok::<_, BoxError>(rows.lock().unwrap().clone()))
    });
    let probe = probe.retrying(steadyloop::Retry::OnChange).doing(move |key, cx| {
        if seen.rows.lock().unwrap().is_empty() {
            frozen.advance(secs(60 * u64::from(freezes.swap(false, Ordering::SeqCst))));
            cx.stop().check()?;
            seen.cleaned.lock().unwrap().insert(key);
        }
        Ok(Action::Done)
    });
    let manager = probe.manager().election(Election::new(world.lock.clone(), "work").shards(2));
    let stepper = manager.stepper(1, &time, 1).unwrap();
    run_all(&[&stepper], &time, secs(10));
    world.rows.lock().unwrap().clear();
    run_all(&[&stepper], &time, secs(60));
    assert_eq!((world.cleaned(), status(&manager).totals.errors), (1, 1));
}

#[test]
fn a_delayed_key_whose_shard_has_moved_is_counted_and_runs_if_the_shard_comes_back() {
    let (world, time, handle) = (World::default(), ManualClock::new(), source::Handle::new());
    let kept = handle.clone();
    let probe =
        Probe::on(move || [kept.source(), source::every(secs(3600), "")].into_iter().collect());
    let first = probe.manager().election(Election::new(world.lock.clone(), "work").shards(8));
    let second = world.replica("b", 1);
    let (a, b) = (first.stepper(1, &time, 1).unwrap(), second.stepper(1, &time, 2).unwrap());
    run_all(&[&a, &b], &time, secs(20));
    numbered("k", 40).into_iter().for_each(|key| handle.add_after(key, secs(5)));
    let ran = run_all(&[&a, &b], &time, secs(10)).remove(0).len();
    assert!(ran < 40 && ran + status(&first).deferred == 40, "{ran}");
    b.stop();
    let later = run_all(&[&a], &time, secs(10)).remove(0);
    assert_eq!(ran + later.iter().filter(|key| key.starts_with('k')).count(), 40);
}

#[test]
fn keys_that_vanished_since_the_holders_last_poll_are_found_before_a_handover() {
    let (world, time) = (World::with_rows(40), ManualClock::new());
    let [first, second] = ["a", "b"].map(|identity| world.replica(identity, 3600));
    let a = first.stepper(1, &time, 1).unwrap();
    run_all(&[&a], &time, secs(10));
    world.rows.lock().unwrap().clear();
    let b = second.stepper(1, &time, 2).unwrap();
    run_all(&[&a, &b], &time, secs(15));
    assert_eq!((world.cleaned(), shards_held(&second)), (40, 4));
}

#[test]
fn a_failing_key_that_a_list_names_does_not_keep_its_shard() {
    let (lock, time) = (MemoryLock::new(), ManualClock::new());
    let (parents, children) = (Table::of(&numbered("k", 40)), Table::of(&numbered("k", 40)));
    let [first, second] = ["a", "b"].map(|identity| {
        let (parents, children) = (Informer::new(parents.clone()), Informer::new(children.clone()));
        let probe = Probe::on(move || {
            [parents.keys(), children.map(|child| [child.key])].into_iter().collect()
        });
        probe
            .doing(|_, _| Err("no".into()))
            .manager()
            .election(Election::new(lock.clone(), "work").identity(identity).shards(8))
    });
    let a = first.stepper(1, &time, 1).unwrap();
    run_all(&[&a], &time, secs(10));
    numbered("k", 40).into_iter().for_each(|key| _ = children.delete(key));
    let b = second.stepper(1, &time, 2).unwrap();
    run_all(&[&a, &b], &time, secs(15));
    assert_eq!(shards_held(&second), 4);
}

#[test]
fn a_standby_reports_no_backlog_and_remembers_a_bounded_number_of_deletions() {
    let table = Table::of(&["stays"]);
    let rows = Informer::new(table.clone());
    let manager = Probe::on(move || rows.keys())
        .manager()
        .election(Election::new(held_by_another(secs(60)), "work"));
    let (manager, notices) = with_notices(manager);
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    ran_now(&stepper);
    for key in numbered("k", 12_000) {
        table.put(key, 1);
        table.delete(key);
    }
    assert_eq!(ran(&stepper, secs(1)), "");
    let standby = status(&manager);
    assert_eq!((standby.depth, standby.deferred, standby.totals.dropped), (0, 10_000, 2000));
    assert_eq!(stepper.run_for(secs(65)).unwrap().len(), 10_001);
    assert_eq!(notices.try_recv().unwrap().kind, NoticeKind::KeysDropped(2000));
}

#[test]
fn a_wait_on_a_standby_says_who_leads() {
    let (probe, handle) = Probe::on_handle();
    let manager = probe.manager().election(Election::new(held_by_another(secs(60)), "work"));
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    ran_now(&stepper);
    let error = handle.add_and_wait("a", ms(0)).unwrap_err();
    assert_eq!(error, WaitError::TimedOut(Some("another replica leads: other".into())));
}

#[test]
fn a_shard_is_not_released_while_an_operation_that_began_under_it_runs() {
    let (lock, time, (finish, may_finish)) =
        (MemoryLock::new(), ManualClock::new(), unbounded::<()>());
    let (keep, kept) = unbounded();
    let election = |identity| Election::new(lock.clone(), "work").identity(identity).shards(2);
    let probe = Probe::on(|| {
        source::poll_versions(secs(3600), |_| {
            Ok::<_, BoxError>(numbered("k", 8).into_iter().zip(0..))
        })
    });
    let probe = probe.doing(move |_, cx| {
        let may_finish = may_finish.clone();
        keep.send(Operation::start(cx, "deaf", move |_| may_finish.recv())).unwrap();
        Ok(Action::Done)
    });
    let (first, second) =
        (probe.manager().election(election("a")), Manager::new().election(election("b")));
    let a = first.stepper(1, &time, 1).unwrap();
    run_all(&[&a], &time, secs(10));
    let b = second.stepper(1, &time, 2).unwrap();
    run_all(&[&a, &b], &time, secs(60));
    let seats = first.handle().snapshot().election.unwrap().seats;
    let reasons: Vec<_> = seats.iter().filter_map(|seat| seat.kept_because.as_deref()).collect();
    let before = (shards_held(&second), reasons);
    drop(finish);
    assert_eq!(before, (0, vec!["work that was told to stop goes on"]));
    kept.try_iter().for_each(drop);
    run_all(&[&a, &b], &time, secs(5));
    assert_eq!(shards_held(&second), 1);
}

#[test]
fn a_stop_keeps_the_lock_until_an_operation_that_outlives_its_controller_has_ended() {
    let (lock, time) = (MemoryLock::new(), ManualClock::new());
    let ((keep, kept), (finish, may_finish)) = (unbounded(), unbounded::<()>());
    let probe = Probe::on(|| source::poll_versions(secs(3600), |_| Ok::<_, BoxError>([("a", 1)])))
        .doing(move |_, cx| {
            let may_finish = may_finish.clone();
            keep.send(Operation::start(cx, "deaf", move |_| may_finish.recv())).unwrap();
            Ok(Action::Done)
        });
    let election = || {
        Election::new(lock.clone(), "work")
            .renew_deadline(secs(1 << 30))
            .lease_duration(secs(1 << 31))
    };
    let cx = Context::background().with_clock(time.clock());
    let (manager, notices) = with_notices(probe.manager().context(&cx).election(election()));
    let manager = Threaded::start(manager, 1);
    let _operation = kept.recv_timeout(PATIENT).unwrap();
    manager.trigger.stop();
    while !notices
        .try_iter()
        .any(|notice| notice.keys.contains(&"a background operation".to_owned()))
    {
        time.wait_for_timer(secs(5));
        time.advance(secs(5));
    }
    let holder_meanwhile = election().holders(&cx).unwrap().remove(0);
    drop(finish);
    manager.join().unwrap();
    assert_eq!((holder_meanwhile.is_some(), election().holders(&cx).unwrap()), (true, vec![None]));
}

#[test]
fn a_lock_that_keeps_failing_or_ignores_its_cutoff_is_named() {
    struct Broken(bool);
    impl Lock for Broken {
        fn read(&self, _: &str, cx: &Context) -> Result<Option<Record>, BoxError> {
            if self.0 {
                cx.detached().sleep(secs(100))?;
            }
            Err("down".into())
        }
        fn write(&self, _: &str, _: &Record, _: &Context) -> Result<Option<Record>, BoxError> {
            Err("down".into())
        }
    }
    for (hangs, expected) in
        [(false, "work: keeps failing: "), (true, "work: a call has not returned")]
    {
        let (manager, notices) =
            with_notices(Manager::new().election(Election::new(Broken(hangs), "work")));
        ran(&manager.stepper(1, &ManualClock::new(), 1).unwrap(), secs(60));
        let heard: Vec<String> = notices.try_iter().map(|notice| notice.to_string()).collect();
        assert!(heard.len() == 1 && heard[0].starts_with(expected), "{heard:?}");
    }
}

#[test]
fn a_lock_call_that_runs_out_of_time_says_so() {
    struct Silent;
    impl Lock for Silent {
        fn read(&self, _: &str, cx: &Context) -> Result<Option<Record>, BoxError> {
            cx.sleep(secs(100))?;
            Ok(None)
        }
        fn write(&self, _: &str, _: &Record, _: &Context) -> Result<Option<Record>, BoxError> {
            Ok(None)
        }
    }
    let (manager, notices) = with_notices(Manager::new().election(Election::new(Silent, "work")));
    ran(&manager.stepper(1, &ManualClock::new(), 1).unwrap(), secs(60));
    let heard = notices.try_recv().unwrap().to_string();
    assert!(heard.contains("timed out after 5.0s"), "{heard}");
}
