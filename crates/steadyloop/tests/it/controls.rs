//! Notes, timelines, retrying a key on request, and pausing a controller.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use steadyloop::crossbeam_channel::unbounded;
use steadyloop::election::MemoryLock;
use steadyloop::observe::{Cause, NoticeKind};
use steadyloop::{
    Action, Backoff, Config, Context, ControlError, Election, Manager, ManagerHandle, ManualClock,
    Retry, source,
};

use crate::locks::Intercepted;
use crate::probe::{Probe, Threaded, numbered, ran, run_all, status, with_notices};
use crate::{PATIENT, ms, secs};

const NOW: Duration = Duration::ZERO;

fn fails_on_bad(probe: Probe) -> Probe {
    probe.doing(|key, _| if key.starts_with("bad") { Err("no".into()) } else { Ok(Action::Done) })
}

/// Shards need a source that lists, though this one lists nothing.
fn shardable() -> (Probe, source::Handle<&'static str>) {
    let handle = source::Handle::new();
    let sent = handle.clone();
    let nothing = || source::poll(secs(3600), |_| Ok::<_, String>([]));
    (Probe::on(move || [sent.source(), nothing()].into_iter().collect()), handle)
}

fn attempts(manager: &Manager<'_>, key: &str) -> Vec<u32> {
    let status = manager.handle().key_status("Probe", key);
    status.iter().flat_map(|status| &status.timeline).map(|run| run.attempt).collect()
}

#[test]
fn a_note_stays_with_its_own_reconcile_however_busy_the_controller_is() {
    let (probe, handle) = Probe::on_handle();
    let manager = probe
        .doing(|key, cx| {
            if key == "web" {
                cx.note("replaced by the next");
                cx.note("é".repeat(1000));
            }
            Ok(Action::Done)
        })
        .manager();
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    handle.add("web");
    numbered("other", 2000).into_iter().for_each(|key| handle.add(key));
    let runs = stepper.run_for(NOW).unwrap();
    assert_eq!(runs.iter().filter(|run| run.note.is_some()).count(), 1);
    assert_eq!(runs[0].note.as_deref(), Some(&*"é".repeat(128)));
    assert_eq!(status(&manager).noted, runs[..1]);
    assert_eq!(manager.handle().key_status("Probe", "web").unwrap().timeline, runs[..1]);
}

#[test]
fn a_reconcile_that_hangs_shows_its_note_on_its_own_key() {
    let (probe, handle) = Probe::on_handle();
    let (began, beginnings) = unbounded();
    let probe = probe.doing(move |key, cx| {
        if key != "silent" {
            cx.note(format_args!("calling {key}"));
        }
        began.send(())?;
        cx.stop().wait();
        Ok(Action::Done)
    });
    let running = Threaded::start(probe.manager(), 3);
    for key in ["bank", "silent", "mail"] {
        handle.add(key);
        beginnings.recv_timeout(PATIENT).unwrap();
    }
    let held = running.handle.snapshot().controllers.remove(0).in_hand;
    let notes = Vec::from_iter(held.iter().map(|held| held.note.as_deref()));
    assert_eq!(notes, [Some("calling bank"), None, Some("calling mail")]);
    running.stop().unwrap();
}

#[test]
fn busy_keys_leave_a_failing_key_its_latest_tries_in_a_row() {
    let (probe, handle) = Probe::on_handle();
    let config = Config::new().backoff(Backoff::new(secs(1), secs(1)));
    let manager = fails_on_bad(probe).configured(config).manager();
    let stepper = manager.stepper(4, &ManualClock::new(), 1).unwrap();
    handle.add("bad");
    let busy = numbered("busy", 600);
    for _ in 0..30 {
        ran(&stepper, secs(1));
        busy.iter().for_each(|key| handle.add(key));
        ran(&stepper, NOW);
    }
    assert_eq!(attempts(&manager, "bad"), Vec::from_iter((16..=31).rev()));
    assert_eq!(attempts(&manager, "\"bad\""), attempts(&manager, "bad"));
    assert_eq!([attempts(&manager, "ba"), attempts(&manager, "BAD")], [[0; 0]; 2]);
}

#[test]
fn a_healthy_keys_timeline_stops_where_a_worker_has_forgotten_a_run() {
    let (probe, handle) = Probe::on_handle();
    let ((began, beginnings), (finish, finishes)) = (unbounded(), unbounded());
    let probe = probe.doing(move |key, _| {
        if key == "slow" {
            began.send(())?;
            finishes.recv()?;
        }
        Ok(Action::Done)
    });
    let running = Threaded::start(probe.manager(), 2);
    let others = numbered("other", 300);
    for _ in 0..20 {
        handle.add_and_wait("web", PATIENT).unwrap();
    }
    // One worker keeps its early runs of the key, while the other runs it again and forgets that.
    handle.add("slow");
    beginnings.recv_timeout(PATIENT).unwrap();
    for key in ["web"].into_iter().chain(others).chain(["web"]) {
        handle.add_and_wait(key, PATIENT).unwrap();
    }
    assert_eq!(running.handle.key_status("Probe", "web").unwrap().timeline.len(), 1);
    finish.send(()).unwrap();
    running.stop().unwrap();
}

#[test]
fn more_failing_keys_than_timelines_do_not_wipe_each_other_out() {
    let (probe, handle) = Probe::on_handle();
    let config = Config::new()
        .backoff(Backoff::new(secs(1), secs(1)))
        .retry_rate(steadyloop::Rate::per_second(1e9).burst(100_000));
    let manager = fails_on_bad(probe).configured(config).manager();
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    numbered("bad", 3000).into_iter().for_each(|key| handle.add(key));
    ran(&stepper, ms(2500));
    assert_eq!(attempts(&manager, "bad0"), [3, 2, 1]);
    // One that got no timeline can still be found, and retried.
    assert_eq!(attempts(&manager, "bad2100"), [0; 0]);
    manager.handle().retry("Probe", "bad2100").unwrap();
    assert_eq!(ran(&stepper, NOW), "bad2100");
}

#[test]
fn a_timeline_outlasts_its_keys_recovery_by_ten_minutes() {
    let (probe, handle) = Probe::on_handle();
    let probe = probe.doing(|key, cx| match (key, cx.attempt()) {
        ("flaky", tries @ ..3) => Err(tries.to_string().repeat(5000).into()),
        _ => Ok(Action::Done),
    });
    let manager = probe.manager();
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    let busy_after = |delay| {
        ran(&stepper, delay);
        numbered("busy", 600).into_iter().for_each(|key| handle.add(key));
        ran(&stepper, NOW);
        manager
            .handle()
            .key_status("Probe", "flaky")
            .map(|status| status.timeline)
            .unwrap_or_default()
    };
    handle.add("flaky");
    let timeline = busy_after(secs(590));
    let sizes =
        Vec::from_iter(timeline.iter().map(|run| run.outcome.error().map(|text| text.len())));
    assert_eq!(sizes, [None, Some(256), Some(256)]);
    assert_eq!(busy_after(secs(70)), []);
}

#[test]
fn a_retry_on_request_runs_first_whatever_holds_the_key_back() {
    for (retry, attempt) in
        [(Retry::Backoff, 2), (Retry::NotBefore(secs(900)), 2), (Retry::OnChange, 1)]
    {
        let (probe, handle) = Probe::on_handle();
        let config = Config::new().backoff(Backoff::new(secs(900), secs(900))).debounce(ms(1));
        let manager = fails_on_bad(probe).retrying(retry).configured(config).manager();
        let (stepper, controls) =
            (manager.stepper(1, &ManualClock::new(), 1).unwrap(), manager.handle());
        handle.add("bad \"one\" it's");
        ran(&stepper, secs(1));
        controls.pause("Probe").unwrap();
        handle.add("backlog");
        ran(&stepper, secs(1));

        controls.retry("Probe", "bad \"one\" it's").unwrap();
        controls.resume("Probe").unwrap();
        let runs = stepper.run_for(secs(899)).unwrap();
        let runs = Vec::from_iter(runs.iter().map(|run| (run.cause.clone(), run.attempt)));
        assert_eq!(
            runs,
            [(Cause::Manual, attempt), (Cause::Source("handle".into()), 1)],
            "{retry:?}"
        );
    }
}

#[test]
fn a_key_that_is_only_queued_or_scheduled_is_found_and_says_so() {
    let (probe, handle) = Probe::on_handle();
    let manager = probe.manager();
    let (stepper, controls) =
        (manager.stepper(1, &ManualClock::new(), 1).unwrap(), manager.handle());
    for (number, key) in numbered("later", 1000).into_iter().enumerate() {
        handle.add_after(key, secs(2000 - number as u64));
    }
    controls.pause("Probe").unwrap();
    handle.add("now");
    ran(&stepper, secs(5));
    let schedule =
        |key| controls.key_status("Probe", key).map(|key| (key.waiting_for, key.next_run));
    assert_eq!(schedule("now"), Some((Some(secs(5)), None)));
    assert_eq!(schedule("later900"), Some((None, Some(secs(1095)))));
    let status = status(&manager);
    assert_eq!(
        (status.paused, status.oldest_wait, status.scheduled.len()),
        (true, Some(secs(5)), 20)
    );
    assert_eq!(
        (&*status.scheduled[1].key, status.scheduled[1].due_in),
        ("\"later998\"", secs(997))
    );

    // The timer still fires, as the handle's own.
    controls.retry("Probe", "later999").unwrap();
    controls.resume("Probe").unwrap();
    let causes = stepper.run_for(secs(996)).unwrap().into_iter().map(|run| run.cause.to_string());
    assert_eq!(Vec::from_iter(causes), ["a manual retry", "handle", "handle"]);
}

#[test]
fn a_request_that_cannot_be_met_says_why() {
    let (time, lock) = (ManualClock::new(), MemoryLock::new());
    let [leader, standby] = ["a", "b"].map(|name| {
        Probe::on_handle().0.manager().election(Election::new(lock.clone(), "work").identity(name))
    });
    assert_eq!(leader.handle().retry("Probe", "x"), Err(ControlError::NotRunning));
    let leading = leader.stepper(1, &time, 1).unwrap();
    ran(&leading, secs(1));
    run_all(&[&leading, &standby.stepper(1, &time, 1).unwrap()], &time, secs(1));
    assert_eq!(leader.handle().retry("Probe", "x"), Err(ControlError::UnknownKey));
    assert_eq!(leader.handle().pause("probe"), Err(ControlError::UnknownController));
    let refusal = standby.handle().retry("Probe", "x");
    assert_eq!(refusal, Err(ControlError::OtherReplica("another replica leads: a".into())));
}

#[test]
fn a_pause_holds_from_before_the_start_and_through_an_election_and_loses_no_key() {
    let (probe, handle) = Probe::on_handle();
    let manager = probe.manager().election(Election::new(MemoryLock::new(), "work"));
    manager.handle().pause("Probe").unwrap();
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    for key in ["a", "b", "a"] {
        handle.add(key);
        assert_eq!(ran(&stepper, secs(60)), "");
    }
    let snapshot = manager.handle().snapshot();
    assert!(snapshot.ready && snapshot.election.unwrap().seats[0].mine);
    let refusal = handle.add_and_wait("a", NOW).unwrap_err();
    assert_eq!(refusal.to_string(), "timed out: the controller is paused");
    manager.handle().resume("Probe").unwrap();
    assert_eq!(ran(&stepper, NOW), "a b");
}

#[test]
fn sleeping_workers_wake_on_a_resume_and_a_paused_drain_reports_what_it_left() {
    let (probe, handle) = Probe::on_handle();
    let (ran, runs) = unbounded();
    let probe = probe.doing(move |key, _| Ok(ran.send(key).map(|()| Action::Done)?));
    let (manager, notices) = with_notices(probe.manager().drain_on_stop(PATIENT));
    let running = Threaded::start(manager, 2);
    running.handle.wait_ready(PATIENT).unwrap();
    running.handle.pause("Probe").unwrap();
    handle.add("first");
    running.handle.resume("Probe").unwrap();
    assert_eq!(runs.recv_timeout(PATIENT), Ok("first"));

    running.handle.pause("Probe").unwrap();
    handle.add("left");
    running.stop().unwrap();
    assert_eq!(notices.recv_timeout(PATIENT).unwrap().kind, NoticeKind::KeysDropped(1));
    assert!(runs.is_empty());
}

#[test]
fn a_lost_leadership_is_remembered_after_it_is_won_back() {
    let time = ManualClock::new();
    let election = Election::new(MemoryLock::new(), "work").stand_again();
    let manager = Probe::on_handle().0.manager().election(election);
    let stepper = manager.stepper(1, &time, 1).unwrap();
    let lease = || manager.handle().snapshot().election.unwrap().seats.remove(0);
    ran(&stepper, NOW);
    assert_eq!((lease().mine, lease().lost_ago), (true, None));
    // The process stands still, past its renew deadline of 10 s.
    time.advance(secs(30));
    ran(&stepper, secs(60));
    assert_eq!((lease().mine, lease().lost_ago), (true, Some(secs(80))));
}

#[test]
fn a_retry_during_a_run_is_not_put_off_by_how_that_run_ends() {
    let (probe, handle) = Probe::on_handle();
    let controls: Arc<OnceLock<ManagerHandle>> = Arc::default();
    let within = Arc::clone(&controls);
    let probe = probe.retrying(Retry::NotBefore(secs(900))).doing(move |key, cx| {
        if cx.attempt() == 1 {
            within.wait().retry("Probe", key)?;
        }
        Err("slow down".into())
    });
    let manager = probe.manager();
    controls.set(manager.handle()).unwrap();
    handle.add("a");
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    assert_eq!([ran(&stepper, secs(899)), ran(&stepper, secs(1))], ["a a", "a"]);
}

#[test]
fn notes_on_every_key_do_not_push_out_one_that_was_stuck() {
    let (probe, handle) = Probe::on_handle();
    let probe = probe.doing(|key, cx| {
        cx.note("fine");
        cx.sleep(if key == "slow" { secs(60) } else { NOW })?;
        Ok(Action::Done)
    });
    let manager = probe.manager();
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    handle.add("slow");
    numbered("other", 3000).into_iter().for_each(|key| handle.add(key));
    ran(&stepper, secs(61));
    assert_eq!([attempts(&manager, "slow"), attempts(&manager, "other0")], [vec![1], vec![]]);
}

#[test]
fn a_replica_reports_and_retries_only_the_failures_of_its_own_shards() {
    let (time, lock, keys) = (ManualClock::new(), MemoryLock::new(), numbered("bad", 20));
    let [first, second] = ["a", "b"].map(|name| {
        let keys = keys.clone();
        let listing = Probe::on(move || {
            let keys = keys.clone();
            source::poll(secs(3600), move |_| Ok::<_, String>(keys.clone()))
        });
        let election = Election::new(lock.clone(), "work").identity(name).shards(2);
        fails_on_bad(listing).retrying(Retry::OnChange).manager().election(election)
    });
    let alone = first.stepper(1, &time, 1).unwrap();
    ran(&alone, secs(60));
    assert_eq!(status(&first).failing_count, 20);
    let joined = second.stepper(1, &time, 1).unwrap();
    run_all(&[&alone, &joined], &time, secs(60));
    let moved = status(&second).failing;
    assert_eq!(status(&first).failing_count, 20 - moved.len());
    let refusal = first.handle().retry("Probe", &moved[0].key).unwrap_err().to_string();
    assert!(refusal.ends_with("which b holds"), "{refusal}");
}

#[test]
fn a_former_leader_reports_no_failures() {
    let (time, lock, (probe, handle)) = (ManualClock::new(), MemoryLock::new(), Probe::on_handle());
    let election = |name| Election::new(lock.clone(), "work").identity(name).stand_again();
    let former = fails_on_bad(probe).manager().election(election("a"));
    let rival = Probe::on_handle().0.manager().election(election("b"));
    let stepper = former.stepper(1, &time, 1).unwrap();
    handle.add("bad");
    ran(&stepper, secs(1));
    assert_eq!(status(&former).failing_count, 1);
    let leading = rival.stepper(1, &time, 1).unwrap();
    ran(&leading, secs(60));
    run_all(&[&stepper, &leading], &time, secs(5));
    assert_eq!((status(&former).failing_count, status(&former).failing.len()), (0, 0));
}

#[test]
fn a_quoted_name_is_never_taken_for_the_string_that_has_the_quotes() {
    let (probe, handle) = Probe::on_handle();
    let manager = probe.manager();
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    ["\"a\"", "a"].into_iter().for_each(|key| handle.add(key));
    for run in stepper.run_for(NOW).unwrap() {
        assert_eq!(manager.handle().key_status("Probe", &run.key).unwrap().key, run.key);
    }
}

#[test]
fn a_shard_that_is_lost_and_won_back_keeps_its_failures() {
    let (time, (probe, handle)) = (ManualClock::new(), shardable());
    let election = Election::new(MemoryLock::new(), "work").shards(2);
    let manager = fails_on_bad(probe).retrying(Retry::OnChange).manager().election(election);
    let stepper = manager.stepper(1, &time, 1).unwrap();
    ran(&stepper, secs(60));
    handle.add("bad");
    ran(&stepper, secs(1));
    // The process stands still, past its renew deadline of 10 s.
    time.advance(secs(30));
    ran(&stepper, secs(60));
    let leases = manager.handle().snapshot().election.unwrap().seats;
    assert!(leases.iter().all(|lease| lease.mine && lease.lost_ago.is_some()));
    assert_eq!(status(&manager).failing_count, 1);
}

#[test]
fn a_failure_keeps_its_age_when_its_retry_comes_due_in_a_lock_outage() {
    let (time, (probe, handle)) = (ManualClock::new(), shardable());
    let is_down = Arc::new(AtomicBool::new(false));
    let outage = Arc::clone(&is_down);
    let lock = Intercepted(MemoryLock::new(), move |_: &str, _: &str, _: &Context| {
        if outage.load(Ordering::SeqCst) { Err("down".into()) } else { Ok(()) }
    });
    let manager = fails_on_bad(probe).manager().election(Election::new(lock, "work").shards(2));
    let stepper = manager.stepper(1, &time, 1).unwrap();
    ran(&stepper, secs(60));
    handle.add("bad");
    ran(&stepper, secs(600));
    for (down, age) in [(true, 1200), (false, 1800)] {
        is_down.store(down, Ordering::SeqCst);
        ran(&stepper, secs(600));
        let failing = status(&manager).failing;
        assert_eq!(Vec::from_iter(failing.iter().map(|key| key.failing_for)), [secs(age)]);
        assert!(!attempts(&manager, "bad").is_empty());
    }
}

#[test]
fn a_slow_runs_note_is_kept_for_as_long_as_any_other() {
    let (probe, handle) = Probe::on_handle();
    let probe = probe.doing(|_, cx| {
        cx.note("waiting for the export");
        cx.sleep(secs(60))?;
        Ok(Action::Done)
    });
    let manager = probe.manager();
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    handle.add("slow");
    let notes_after = |hours: u64| {
        ran(&stepper, secs(hours * 3600));
        status(&manager).noted.len()
    };
    assert_eq!([1, 22, 2].map(notes_after), [1, 1, 0]);
}

#[test]
fn a_retry_of_a_key_in_another_replicas_shard_waits_for_a_takeover() {
    let (time, lock, (probe, handle)) = (ManualClock::new(), MemoryLock::new(), shardable());
    let election = |name| Election::new(lock.clone(), "work").identity(name).shards(2);
    let first = probe.manager().election(election("a"));
    let second = shardable().0.manager().election(election("b"));
    let [staying, leaving] = [&first, &second].map(|it| it.stepper(1, &time, 1).unwrap());
    run_all(&[&staying, &leaving], &time, secs(60));
    first.handle().pause("Probe").unwrap();
    let keys = numbered("key", 20);
    keys.iter().for_each(|key| handle.add_after(key, secs(1)));
    run_all(&[&staying, &leaving], &time, secs(2));
    keys.iter().for_each(|key| first.handle().retry("Probe", key).unwrap());
    first.handle().resume("Probe").unwrap();
    let own = staying.run_for(NOW).unwrap().len();
    drop(leaving);
    assert!(own < 20);
    assert_eq!(own + staying.run_for(secs(60)).unwrap().len(), 20);
}
