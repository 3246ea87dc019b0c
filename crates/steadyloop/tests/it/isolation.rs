//! Users' code that blocks or panics harms only itself.

use std::collections::BTreeSet;
use std::hash::{Hash, Hasher};
use std::sync::Mutex;
use std::sync::atomic::{AtomicI64, Ordering};

use steadyloop::crossbeam_channel::{never, unbounded};
use steadyloop::election::{Election, MemoryLock};
use steadyloop::observe::NoticeKind;
use steadyloop::{
    Action, BoxError, Config, Context, Controller, Manager, ManualClock, Retry, RunErrorKind,
    Sources, source,
};

use crate::probe::{Probe, Threaded, numbered, run_all, with_notices};
use crate::{PATIENT, ms, secs};

#[test]
fn a_hook_that_blocks_delays_no_timer_no_worker_and_no_other_hook_and_its_backlog_is_bounded() {
    let (probe, handle) = Probe::on_handle();
    let probe = probe.configured(Config::new().max_attempts(2)).retrying(Retry::Backoff);
    let probe = probe.doing(|key, cx| match (key, cx.attempt()) {
        ("retried", 2) => Ok(Action::Done),
        _ => std::panic::resume_unwind(Box::new("a bug")),
    });
    let ((finish, may_finish), (report, heard)) = (unbounded::<()>(), unbounded());
    let blocked = probe.manager().on_notice(move |notice| {
        let _ = may_finish.recv();
        report.send(notice.kind.clone()).unwrap();
    });
    let (manager, notices) = with_notices(blocked);
    let manager = Threaded::start(manager, 2);
    for keys in numbered("k", 1000).chunks(100) {
        keys.iter().for_each(|key| handle.add(key));
        (0..200).for_each(|_| _ = notices.recv_timeout(PATIENT).unwrap());
    }
    handle.add_and_wait("retried", PATIENT).unwrap();
    let helpers = manager.handle.snapshot().helpers;
    let blocked = helpers.iter().find(|helper| &*helper.name == "observer-0").unwrap();
    assert_eq!((blocked.busy_for.is_some(), blocked.dropped), (true, 2001 - 1 - 1024));

    drop(finish);
    (0..1 + 1024).for_each(|_| _ = heard.recv_timeout(PATIENT).unwrap());
    let last = heard.recv_timeout(PATIENT).ok();
    assert_eq!(last, Some(NoticeKind::NoticesDropped(976)));
    manager.stop().unwrap();
}

#[test]
fn a_slow_stop_names_a_hook_that_blocks() {
    let (time, (probe, handle)) = (ManualClock::new(), Probe::on_handle());
    let (finish, may_finish) = unbounded::<()>();
    let probe = probe.doing(|_, _| panic!("a bug")).configured(Config::new().max_attempts(1));
    let manager = probe.manager().context(&Context::background().with_clock(time.clock()));
    let (manager, notices) = with_notices(manager.on_notice(move |_| _ = may_finish.recv()));
    let manager = Threaded::start(manager, 1);
    handle.add_and_wait("a", PATIENT).unwrap_err();
    manager.trigger.stop();
    while !notices.try_iter().any(|notice| {
        notice.kind == NoticeKind::SlowStop && notice.keys.contains(&"observer-0".to_owned())
    }) {
        time.advance_to_next_timer();
    }
    drop(finish);
    manager.join().unwrap();
}

#[test]
fn a_stop_hook_that_blocks_delays_no_other_deadline_and_no_other_hook() {
    let (cx, (finish, may_finish), (report, ran)) =
        (Context::background(), unbounded::<()>(), unbounded());
    let first = cx.with_timeout(ms(200));
    let (_trigger, child) = first.child();
    let test = std::thread::current().id();
    // On a slow machine the deadline may have passed, and the hook then runs here.
    let _blocks = first
        .stop()
        .on_stop(move || _ = (std::thread::current().id() != test).then(|| may_finish.recv()));
    let _reports = child.stop().on_stop(move || report.send(()).unwrap());
    ran.recv_timeout(PATIENT).unwrap();
    assert!(
        cx.with_timeout(ms(1))
            .stop()
            .receiver()
            .recv_timeout(PATIENT)
            .unwrap_err()
            .is_disconnected()
    );
    drop(finish);
}

/// A key whose own code panics at one call of all, counted over every key.
#[derive(Debug)]
struct Touchy(u32, &'static AtomicI64);

impl Touchy {
    fn touch(&self) -> u32 {
        if self.1.fetch_sub(1, Ordering::SeqCst) == 0 {
            std::panic::resume_unwind(Box::new("touched"));
        }
        self.0
    }
}

impl Clone for Touchy {
    fn clone(&self) -> Self {
        Self(self.touch(), self.1)
    }
}

impl Hash for Touchy {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.touch().hash(state);
    }
}

impl PartialEq for Touchy {
    fn eq(&self, other: &Self) -> bool {
        self.touch() == other.0
    }
}

impl Eq for Touchy {}

struct TouchyKeys {
    fuse: &'static AtomicI64,
    kind: &'static str,
    ran: Mutex<BTreeSet<u32>>,
}

impl Controller for TouchyKeys {
    type Key = Touchy;
    type Error = BoxError;

    fn sources(&self) -> Sources<'_, Touchy> {
        let all = || (0..300).map(|number| Touchy(number, self.fuse));
        let (sender, sent) = unbounded();
        all().for_each(|key| sender.send(key).unwrap());
        Sources::new().with(match self.kind {
            "channel" => source::channel(sent),
            "channel and empty poll" => {
                let nothing = source::poll(secs(3600), |_| Ok::<_, BoxError>([]));
                [source::channel(sent), nothing].into_iter().collect()
            }
            _ => source::poll_versions(secs(10), move |_| {
                Ok::<_, BoxError>(all().map(|key| (key, 1)))
            }),
        })
    }

    fn reconcile(&self, key: &Touchy, cx: &Context) -> Result<Action, BoxError> {
        if cx.attempt() == 1 && key.0 == 0 {
            return Err("once".into());
        }
        self.ran.lock().unwrap().insert(key.0);
        Ok(Action::Done)
    }

    fn shard_bytes(&self, key: &Touchy) -> Vec<u8> {
        key.0.to_string().into()
    }
}

#[test]
fn a_panic_in_a_keys_own_code_is_reported_and_the_rest_run() {
    for (kind, lost_at_most) in [("channel", 1), ("poll", 0)] {
        for call in (0..1200).step_by(37) {
            let fuse = Box::leak(Box::new(AtomicI64::new(call)));
            let controller = TouchyKeys { fuse, kind, ran: Mutex::default() };
            let (manager, notices) = with_notices(Manager::new().controller(&controller));
            manager.stepper(2, &ManualClock::new(), 1).unwrap().run_for(secs(30)).unwrap();
            let ran = controller.ran.lock().unwrap().len();
            assert!(
                ran >= 300 - lost_at_most,
                "{ran} keys of a {kind} ran, with a panic at call {call}"
            );
            let has_panicked = fuse.load(Ordering::SeqCst) < 0;
            assert_eq!(notices.len(), usize::from(has_panicked), "a {kind}, at call {call}");
            assert!(has_panicked || call > 900);
        }
    }
}

#[test]
fn a_panic_in_a_keys_own_code_does_not_keep_its_shard_from_moving() {
    for call in 0..12 {
        let (lock, time) = (MemoryLock::new(), ManualClock::new());
        let election = |identity| Election::new(lock.clone(), "work").identity(identity).shards(2);
        let fuse = Box::leak(Box::new(AtomicI64::new(call)));
        let controller = TouchyKeys { fuse, kind: "channel and empty poll", ran: Mutex::default() };
        let first = Manager::new().controller(&controller).election(election("a"));
        let second = Manager::new().election(election("b"));
        let a = first.stepper(1, &time, 1).unwrap();
        run_all(&[&a], &time, secs(10));
        let b = second.stepper(1, &time, 2).unwrap();
        run_all(&[&a, &b], &time, secs(15));
        let seats = second.handle().snapshot().election.unwrap().seats;
        assert!(seats.iter().any(|seat| seat.mine), "with a panic at call {call}");
    }
}

#[test]
fn too_many_workers_are_an_error_for_that_controller_alone() {
    let greedy = || Probe::on_handle().0.configured(Config::new().workers(usize::MAX));
    assert_eq!(greedy().manager().run(1, never::<()>()).unwrap_err().kind(), RunErrorKind::Setup);

    let (probe, handle) = Probe::on_handle();
    let (manager, notices) = with_notices(probe.manager());
    let manager = Threaded::start(manager, 1);
    let error = manager.handle.start(greedy()).wait_ready(PATIENT).unwrap_err().to_string();
    assert!(error.starts_with("Probe-2 cannot start: it may have up to 100000 workers"), "{error}");
    assert_eq!(notices.recv_timeout(PATIENT).unwrap().kind, NoticeKind::Ended(error.into()));
    handle.add_and_wait("a", PATIENT).unwrap();
    manager.stop().unwrap();
}

#[test]
fn a_dynamic_source_that_cannot_start_is_reported_and_harms_no_other() {
    let ((holder, taken), dynamic) = (Probe::on_handle(), source::Dynamic::new());
    let kept = dynamic.clone();
    let manager = Probe::on(move || kept.source()).manager().controller(holder);
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    dynamic.insert("taken", taken.source());
    dynamic.insert("timer", source::every(secs(3600), "tick"));
    assert_eq!(crate::probe::ran(&stepper, secs(60)), "tick");
    let error = crate::probe::status(&manager).sources.remove(0).last_error.unwrap();
    assert!(error.contains("already serves a controller"), "{error}");
    dynamic.remove("taken");
    crate::probe::ran_now(&stepper);
    taken.add("still its holder's");
    assert_eq!(crate::probe::ran_now(&stepper), "still its holder's");
}
