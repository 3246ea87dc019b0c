use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use steadyloop::crossbeam_channel::unbounded;
use steadyloop::election::{Lock, MemoryLock, Record, shard_of};
use steadyloop::observe::{Cause, NoticeKind};
use steadyloop::step::{StepKind, Stepper};
use steadyloop::{
    Action, BoxError, Context, Election, Informer, Manager, ManualClock, RunErrorKind, source,
};

use crate::fake_table::Table;
use crate::probe::{Key, Probe, Threaded, keys, ran, ran_now, run_all, run_without, with_notices};
use crate::{PATIENT, ms, secs};

/// A lock whose calls can be made to hang until they are cut off.
#[derive(Clone, Default)]
struct Flaky {
    lock: MemoryLock,
    hangs: Arc<AtomicBool>,
}

impl Flaky {
    fn reach(&self, cx: &Context) -> Result<&MemoryLock, BoxError> {
        if self.hangs.load(Ordering::SeqCst) {
            cx.sleep(Duration::MAX)?;
        }
        Ok(&self.lock)
    }
}

impl Lock for Flaky {
    fn read(&self, name: &str, cx: &Context) -> Result<Option<Record>, BoxError> {
        self.reach(cx)?.read(name, cx)
    }

    fn write(&self, name: &str, record: &Record, cx: &Context) -> Result<Option<Record>, BoxError> {
        self.reach(cx)?.write(name, record, cx)
    }
}

fn holder(lock: &MemoryLock) -> Option<String> {
    Election::new(lock.clone(), "work").holders(&Context::background()).unwrap().remove(0)
}

fn replica(table: &Table, election: Election) -> Manager<'static> {
    let rows = Informer::new(table.clone());
    Probe::on(move || rows.keys()).manager().election(election)
}

#[test]
fn a_standby_keeps_its_cache_warm_and_takes_over_within_one_retry_period() {
    let (lock, table, time) = (MemoryLock::new(), Table::of(&["a", "b"]), ManualClock::new());
    let [first, second] = ["first", "second"]
        .map(|id| replica(&table, Election::new(lock.clone(), "work").identity(id)));
    let leader = first.stepper(1, &time, 1).unwrap();
    assert_eq!(ran_now(&leader), "a b");
    let standby = second.stepper(1, &time, 2).unwrap();
    table.delete("b");
    assert!(run_all(&[&leader, &standby], &time, secs(60))[1].is_empty());
    let snapshot = second.handle().snapshot();
    assert!(snapshot.ready && snapshot.controllers[0].sources[0].synced);
    assert_eq!(snapshot.election.unwrap().seats[0].holder.as_deref(), Some("first"));

    table.state().silent = true;
    table.put("unseen", 1);
    leader.stop();
    let records = standby.run_for(secs(2)).unwrap();
    assert_eq!(keys(&records).into_iter().collect::<BTreeSet<_>>(), ["a", "unseen"].into());
    assert_eq!(holder(&lock).unwrap(), "second");
}

#[test]
fn a_standby_keeps_its_queued_keys_and_never_runs_them_if_it_is_stopped() {
    for is_stopped in [true, false] {
        let (lock, time) = (MemoryLock::new(), ManualClock::new());
        let mut foreign = Record::default();
        (foreign.holder, foreign.duration) = (Some("other".to_owned()), secs(15));
        lock.write("work", &foreign, &Context::background()).unwrap();
        let (probe, handle) = Probe::on_handle();
        let manager = probe.manager().election(Election::new(lock.clone(), "work"));
        let stepper = manager.stepper(1, &time, 1).unwrap();
        handle.add("a");
        assert_eq!(ran(&stepper, secs(14)), "");
        if is_stopped {
            stepper.stop();
            assert_eq!(manager.handle().snapshot().controllers[0].totals.reconciles, 0);
            assert_eq!(holder(&lock).unwrap(), "other");
        } else {
            assert_eq!(ran(&stepper, secs(4)), "a");
        }
    }
}

#[test]
fn expiry_is_counted_locally_with_the_holders_duration_and_the_term_grows() {
    let (lock, time) = (MemoryLock::new(), ManualClock::new());
    let mut foreign = Record::default();
    (foreign.holder, foreign.duration, foreign.term) = (Some("other".to_owned()), secs(100), 41);
    lock.write("work", &foreign, &Context::background()).unwrap();
    let (report, terms) = unbounded();
    let probe = Probe::on(|| source::every(secs(3600), "a"))
        .doing(move |_, cx| Ok(report.send(cx.term()).map(|()| Action::Done)?));
    let manager = probe.manager().election(Election::new(lock, "work"));
    let stepper = manager.stepper(1, &time, 1).unwrap();
    assert_eq!(ran(&stepper, secs(99)), "");
    ran(&stepper, secs(3));
    assert_eq!(terms.try_recv(), Ok(Some(42)));
}

#[test]
fn work_is_told_to_stop_by_the_renew_deadline_while_renewals_hang() {
    let (lock, time, (report, contexts)) = (Flaky::default(), ManualClock::new(), unbounded());
    let probe = Probe::on(|| source::every(secs(3600), "a"))
        .doing(move |_, cx| Ok(report.send(cx.clone()).map(|()| Action::Done)?));
    let (manager, notices) =
        with_notices(probe.manager().election(Election::new(lock.clone(), "work")));
    let stepper = manager.stepper(1, &time, 1).unwrap();
    ran_now(&stepper);
    let (cx, stopped_at) = (contexts.try_recv().unwrap(), Arc::new(Mutex::new(None)));
    let (clock, noted) = (time.clone(), Arc::clone(&stopped_at));
    let _hook = cx.cutoff().on_stop(move || *noted.lock().unwrap() = Some(clock.elapsed()));

    lock.hangs.store(true, Ordering::SeqCst);
    assert_eq!(stepper.run_for(secs(60)).unwrap_err().kind(), RunErrorKind::LeadershipLost);
    assert_eq!(*stopped_at.lock().unwrap(), Some(secs(10)));
    assert!(cx.stop().is_stopped() && cx.is_deposed());
    assert_eq!(notices.try_recv().unwrap().kind, NoticeKind::LeadershipLost);
}

#[test]
fn a_leader_that_froze_knows_that_it_is_deposed_and_can_stand_again() {
    let (time, (report, seen)) = (ManualClock::new(), unbounded());
    let probe = Probe::on(|| source::every(secs(3600), "a")).doing(move |_, cx| {
        let before = cx.is_deposed();
        if cx.term() == Some(1) {
            cx.detached().sleep(secs(20))?;
        }
        Ok(report.send((cx.term(), before, cx.is_deposed())).map(|()| Action::Done)?)
    });
    let manager = probe.manager().election(Election::new(MemoryLock::new(), "work").stand_again());
    let records = manager.stepper(1, &time, 1).unwrap().run_for(secs(60)).unwrap();
    let seen: Vec<_> = seen.try_iter().collect();
    assert_eq!((seen[0], seen[seen.len() - 1]), ((Some(1), false, true), (Some(2), false, false)));
    assert_eq!(records.last().unwrap().cause, Cause::Leadership);
}

#[test]
fn a_new_leader_waits_for_a_fresh_list() {
    let table = Table::of(&["a"]);
    let manager = replica(&table, Election::new(MemoryLock::new(), "work"));
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    run_without(&stepper, StepKind::Election);
    assert!(run_without(&stepper, StepKind::Cache).is_empty());
    assert_eq!((&*ran_now(&stepper), table.state().lists.len()), ("a", 2));
}

#[test]
fn the_lock_is_released_only_after_the_work_is_joined() {
    let (lock, (report, holders)) = (MemoryLock::new(), unbounded());
    let (watched, (finish, may_finish)) = (lock.clone(), unbounded::<()>());
    let probe = Probe::on(|| source::every(secs(3600), "a")).doing(move |_, cx| {
        report.send(holder(&watched))?;
        cx.cutoff().wait();
        report.send(holder(&watched))?;
        Ok(may_finish.recv().map(|()| Action::Done)?)
    });
    let election = Election::new(lock.clone(), "work").identity("me").renew_deadline(PATIENT);
    let manager = probe.manager().stop_grace(ms(20)).election(election.lease_duration(PATIENT * 2));
    let manager = Threaded::start(manager, 1);
    assert_eq!(holders.recv_timeout(PATIENT).unwrap().unwrap(), "me");
    manager.trigger.stop();
    assert_eq!(holders.recv_timeout(PATIENT).unwrap().unwrap(), "me");
    drop(finish);
    manager.join().unwrap();
    assert_eq!(holder(&lock), None);
}

#[test]
fn a_release_that_hangs_has_a_deadline_of_its_own() {
    let (lock, time) = (Flaky::default(), ManualClock::new());
    let manager = Manager::new().election(Election::new(lock.clone(), "work").identity("me"));
    let stepper = manager.stepper(1, &time, 1).unwrap();
    ran_now(&stepper);
    lock.hangs.store(true, Ordering::SeqCst);
    stepper.stop();
    assert_eq!((time.elapsed(), holder(&lock.lock).unwrap()), (ms(500), "me".to_owned()));
}

#[test]
fn settings_that_cannot_be_safe_are_refused() {
    let election = || Election::new(MemoryLock::new(), "work");
    let refused =
        [election().renew_deadline(secs(15)), election().retry_period(ms(0)), election().shards(0)];
    let unlisted = Probe::on_handle().0.manager().election(election().shards(2));
    for manager in refused.map(|it| Manager::new().election(it)).into_iter().chain([unlisted]) {
        assert_eq!(
            manager.stepper(1, &ManualClock::new(), 1).unwrap_err().kind(),
            RunErrorKind::Setup
        );
    }
}

#[test]
fn a_keys_shard_is_the_same_in_every_build() {
    // From the published FNV-1a values for these inputs.
    let folded = |hash: u64| ((hash ^ (hash >> 32)) % 1000) as usize;
    assert_eq!(shard_of(b"a", 1000), folded(0xaf63_dc4c_8601_ec8c));
    assert_eq!(shard_of(b"foobar", 1000), folded(0x8594_4171_f739_67e8));
}

#[test]
fn replicas_share_the_shards_and_rebalance_as_they_come_and_go() {
    let all: Vec<Key> = (0..60).map(|number| &*format!("key-{number}").leak()).collect();
    let (lock, table, time) = (MemoryLock::new(), Table::of(&all), ManualClock::new());
    let managers = ["a", "b", "c"]
        .map(|id| replica(&table, Election::new(lock.clone(), "work").identity(id).shards(7)));
    let shards = |replica: usize| {
        let seats = managers[replica].handle().snapshot().election.unwrap().seats;
        seats.iter().filter(|seat| seat.mine).count()
    };
    let touch_all_and_run = |steppers: &[&Stepper<'_>]| {
        all.iter().for_each(|key| _ = table.put(key, 2));
        let seen = run_all(steppers, &time, secs(1));
        assert_eq!(
            seen.iter().map(BTreeSet::len).sum::<usize>(),
            60,
            "each key runs on one replica"
        );
        assert_eq!(seen.iter().flatten().collect::<BTreeSet<_>>().len(), 60);
        seen
    };

    let a = managers[0].stepper(1, &time, 1).unwrap();
    assert_eq!((run_all(&[&a], &time, secs(5))[0].len(), shards(0)), (60, 7));
    let (b, c) =
        (managers[1].stepper(1, &time, 2).unwrap(), managers[2].stepper(1, &time, 3).unwrap());
    run_all(&[&a, &b, &c], &time, secs(10));
    let mut shares = [shards(0), shards(1), shards(2)];
    shares.sort_unstable();
    assert_eq!(shares, [2, 2, 3]);
    let orphans = touch_all_and_run(&[&a, &b, &c]).remove(0);

    drop(a);
    let adopted: BTreeSet<String> =
        run_all(&[&b, &c], &time, secs(22)).into_iter().flatten().collect();
    assert!(adopted.is_superset(&orphans));
    touch_all_and_run(&[&b, &c]);

    b.stop();
    run_all(&[&c], &time, secs(2));
    assert_eq!(shards(2), 7);
    assert_eq!(lock.list("work-member", &Context::background()).unwrap().len(), 1);
}

#[test]
fn a_deposed_leader_that_is_to_end_does_not_take_the_lock_back_meanwhile() {
    let (lock, time) = (MemoryLock::new(), ManualClock::new());
    let manager = Manager::new().election(Election::new(lock.clone(), "work"));
    let stepper = manager.stepper(1, &time, 1).unwrap();
    ran_now(&stepper);
    time.advance(secs(11));
    assert_eq!(stepper.run_for(secs(1)).unwrap_err().kind(), RunErrorKind::LeadershipLost);
    stepper.run_for(secs(60)).unwrap();
    assert_eq!(lock.read("work", &Context::background()).unwrap().unwrap().term, 1);
}

#[test]
fn a_controller_for_every_replica_runs_without_the_lock() {
    let (probe, handle) = Probe::on_handle();
    let manager = probe.configured(steadyloop::Config::new().on_every_replica()).manager();
    let manager = manager.election(Election::new(MemoryLock::new(), "work").shards(4));
    handle.add("a");
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    assert_eq!(keys(&run_without(&stepper, StepKind::Election)), ["a"]);
}

#[test]
fn a_leader_task_runs_once_in_each_term_and_ends_before_the_lock_is_released() {
    let (lock, time, (report, events)) = (MemoryLock::new(), ManualClock::new(), unbounded());
    let cx = Context::background().with_clock(time.clock());
    let mut foreign = Record::default();
    (foreign.holder, foreign.duration, foreign.term) = (Some("other".to_owned()), secs(15), 6);
    lock.write("work", &foreign, &cx).unwrap();
    let (watched, (finish, finished)) = (lock.clone(), unbounded());
    let manager = Manager::new()
        .context(&cx)
        .election(Election::new(lock.clone(), "work").identity("me").stand_again())
        .leader_task("once", move |cx| finish.send(cx.term()))
        .leader_task("lasting", move |cx| {
            report.send((cx.term(), holder(&watched)))?;
            cx.stop().wait();
            report.send((cx.term(), holder(&watched)))
        });
    let manager = Threaded::start(manager, 1);
    // The time moves only while the election sleeps, so no renewal can come too late.
    let play_until = |is_reached: &dyn Fn() -> bool| {
        time.wait_for_timer(secs(2));
        while !is_reached() {
            time.advance_to_next_timer();
            time.wait_for_timer(secs(2));
        }
    };
    let next = || events.recv_timeout(PATIENT).map(|(term, by)| (term.unwrap(), by.unwrap()));
    for term in [7, 9] {
        play_until(&|| holder(&lock).unwrap() == "me");
        assert_eq!(next(), Ok((term, "me".to_owned())));
        assert_eq!(finished.recv_timeout(PATIENT), Ok(Some(term)));
        if term == 7 {
            foreign.revision = lock.read("work", &cx).unwrap().unwrap().revision;
            foreign.term = 8;
            lock.write("work", &foreign, &cx).unwrap().unwrap();
            time.advance_to_next_timer();
            assert_eq!(next(), Ok((7, "other".to_owned())));
        }
    }
    manager.stop().unwrap();
    assert_eq!((next(), holder(&lock)), (Ok((9, "me".to_owned())), None));
    assert!(events.is_empty() && finished.is_empty());
}

#[test]
fn a_leader_task_runs_when_there_is_no_election() {
    let (report, terms) = unbounded();
    let manager = Manager::new().leader_task("alone", move |cx| report.send(cx.term()));
    let manager = Threaded::start(manager, 1);
    assert_eq!(terms.recv_timeout(PATIENT), Ok(None));
    manager.stop().unwrap();
}
