//! The cron source, on a manual clock that starts at 2026-01-01T00:00Z.

use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, SystemTime};

use steadyloop::crossbeam_channel::{Receiver, unbounded};
use steadyloop::election::MemoryLock;
use steadyloop::observe::NoticeKind;
use steadyloop::{Config, Context, Election, Manager, ManualClock, Stop};
use steadyloop_daemon::{Cron, Missed, Schedule};
use steadyloop_sim::Standalone;

use crate::{HOUR, Recorder, at, recorder, source_error};

const MINUTE: Duration = Duration::from_secs(60);

type Runs = Receiver<((), SystemTime)>;

fn hourly(
    adjust: impl Fn(Cron<'static>) -> Cron<'static> + Send + Sync + 'static,
) -> (Recorder<()>, Runs) {
    recorder(move || adjust(Cron::new(&Schedule::new("@hourly", "UTC").unwrap())).source(()))
}

/// The times of day of the runs since the last call.
fn times(runs: &Runs) -> String {
    let format = |time| jiff::Timestamp::try_from(time).unwrap().strftime("%H:%M").to_string();
    runs.try_iter().map(|(_, time)| format(time)).collect::<Vec<_>>().join(" ")
}

#[test]
fn no_run_comes_early_and_a_resync_queues_none() {
    let (mut job, runs) = hourly(|cron| cron);
    job.config = Config::new().resync(7 * MINUTE);
    let manager = Manager::new().controller(job);
    manager.stepper(1, &ManualClock::new(), 1).unwrap().run_for(3 * HOUR).unwrap();
    assert_eq!(times(&runs), "01:00 02:00 03:00");
}

#[test]
fn a_jump_of_the_clock_makes_up_one_run_at_most_and_repeats_none() {
    for (missed, jump_to, expected) in [
        (Missed::RunOnce, "2026-01-05T07:20Z", "07:20 08:00 09:00"),
        (Missed::Skip, "2026-01-05T07:20Z", "08:00 09:00"),
        (Missed::Skip, "2026-01-05T07:00:20Z", "07:00 08:00 09:00"),
        (Missed::RunOnce, "2026-01-01T00:20Z", "02:00"),
        (Missed::Skip, "2026-01-01T00:20Z", "02:00"),
        (Missed::RunOnce, "2020-01-01T07:20Z", "08:00 09:00"),
    ] {
        let ((job, runs), time) = (hourly(move |cron| cron.missed(missed)), ManualClock::new());
        let manager = Manager::new().controller(job);
        let stepper = manager.stepper(1, &time, 1).unwrap();
        stepper.run_for(HOUR + MINUTE).unwrap();
        assert_eq!(times(&runs), "01:00");
        time.set_wall(at(jump_to));
        stepper.run_for(2 * HOUR).unwrap();
        assert_eq!(times(&runs), expected, "{missed:?} {jump_to}");
    }
}

#[test]
fn a_restart_makes_up_for_what_was_due_since_the_last_run() {
    for (missed, last_run, expected) in [
        (Missed::RunOnce, Some("2025-06-01T00:00Z"), "00:30 01:00"),
        (Missed::RunOnce, Some("2026-01-01T00:00Z"), "01:00"),
        (Missed::RunOnce, Some("2099-01-01T00:00Z"), "01:00"),
        (Missed::RunOnce, None, "01:00"),
        (Missed::Skip, Some("2025-06-01T00:00Z"), "01:00"),
    ] {
        let read = move |_: &_| Ok::<_, String>(last_run.map(at));
        let (job, runs) = hourly(move |cron| cron.missed(missed).last_run(read));
        let manager = Manager::new().controller(job);
        let time = ManualClock::starting_at(at("2026-01-01T00:30Z"));
        manager.stepper(1, &time, 1).unwrap().run_for(HOUR).unwrap();
        assert_eq!(times(&runs), expected, "{missed:?} {last_run:?}");
    }
}

#[test]
fn a_last_run_that_cannot_be_read_is_reported_and_holds_up_no_run() {
    let (job, runs) = hourly(|cron| cron.last_run(|_| Err("the database is down")));
    let (tell, notices) = unbounded();
    let manager = Manager::new().controller(job);
    let manager = manager.on_notice(move |notice| drop(tell.send(notice.kind.clone())));
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    stepper.run_for(MINUTE).unwrap();
    let problem = "cannot read the last run: the database is down";
    assert_eq!(source_error(&manager).unwrap(), problem);
    assert_eq!(notices.try_iter().collect::<Vec<_>>(), [NoticeKind::Failing(problem.into())]);
    stepper.run_for(HOUR).unwrap();
    assert_eq!((&*times(&runs), source_error(&manager)), ("01:00", None));
}

#[test]
fn a_takeover_makes_up_for_the_standby_period_as_chosen() {
    for shards in [None, Some(1)] {
        for (missed, last_run, expected) in [
            (Missed::Skip, None, "03:00"),
            (Missed::RunOnce, None, "02:30 03:00"),
            (Missed::RunOnce, Some("2026-01-01T01:00Z"), "02:30 03:00"),
            (Missed::RunOnce, Some("2026-01-01T02:00Z"), "03:00"),
        ] {
            let (lock, time) = (MemoryLock::new(), ManualClock::new());
            let stored = Arc::new(Mutex::new(None));
            let replica = |identity: &str| {
                let stored = Arc::clone(&stored);
                let (job, runs) = hourly(move |cron| {
                    let stored = Arc::clone(&stored);
                    let read = move |_: &_| Ok::<_, String>(*stored.lock().unwrap());
                    if last_run.is_some() { cron.last_run(read) } else { cron }.missed(missed)
                });
                let election = Election::new(lock.clone(), "jobs")
                    .identity(identity)
                    .lease_duration(3 * MINUTE)
                    .renew_deadline(2 * MINUTE)
                    .retry_period(MINUTE / 3);
                let election = shards.into_iter().fold(election, Election::shards);
                (Manager::new().controller(job).election(election), runs)
            };
            let [(first, first_runs), (second, second_runs)] = ["a", "b"].map(replica);
            let leader = first.stepper(1, &time, 1).unwrap();
            leader.run_for(MINUTE).unwrap();
            let standby = second.stepper(1, &time, 2).unwrap();
            while time.elapsed() < 150 * MINUTE {
                leader.run_for(MINUTE / 2).unwrap();
                standby.run_for(Duration::ZERO).unwrap();
            }
            // Whichever of the two has the shard, it must be the one that stops.
            let ran = [times(&first_runs), times(&second_runs)];
            let (leader, standby, runs) = match ran.each_ref().map(String::as_str) {
                ["01:00 02:00", ""] => (leader, standby, second_runs),
                ["", "01:00 02:00"] => (standby, leader, first_runs),
                other => panic!("{other:?}"),
            };
            *stored.lock().unwrap() = last_run.map(at);
            leader.stop();
            standby.run_for(HOUR).unwrap();
            assert_eq!(times(&runs), expected, "{shards:?} {missed:?} {last_run:?}");
        }
    }
}

#[test]
fn it_runs_on_threads() {
    let ((job, runs), time) =
        (hourly(|cron| cron), ManualClock::starting_at(at("2026-01-01T00:59:50Z")));
    let manager =
        Manager::new().context(&Context::background().with_clock(time.clock())).controller(job);
    let (trigger, stop) = Stop::new();
    thread::scope(|scope| {
        let _trigger = trigger;
        scope.spawn(|| manager.run_until(1, &stop).unwrap());
        time.wait_for_timer(Duration::from_secs(10));
        time.advance(Duration::from_secs(10));
        assert_eq!(runs.recv_timeout(2 * MINUTE).unwrap().1, at("2026-01-01T01:00Z"));
    });
}

#[test]
fn it_runs_in_the_simulator() {
    let (sim, (job, runs)) = (Standalone::new(0), hourly(|cron| cron));
    let job = Arc::new(job);
    sim.controller("hourly", move || Arc::clone(&job));
    sim.settle();
    sim.advance(24 * HOUR);
    assert_eq!(runs.len(), 24);
}

#[test]
fn a_run_that_falls_in_a_pause_happens_at_the_resume() {
    let (job, runs) = hourly(|cron| cron.missed(Missed::Skip));
    let manager = Manager::new().controller(job);
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    let name = manager.handle().snapshot().controllers.remove(0).name;
    manager.handle().pause(&name).unwrap();
    stepper.run_for(HOUR + 5 * MINUTE).unwrap();
    manager.handle().resume(&name).unwrap();
    stepper.run_for(HOUR).unwrap();
    assert_eq!(times(&runs), "01:05 02:00");
}
