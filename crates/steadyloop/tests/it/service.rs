use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use steadyloop::crossbeam_channel::unbounded;
use steadyloop::service::{
    Broadcaster, DeadlineCalls, KeyedWorkers, Nudge, Operation, OperationError, OperationStatus,
    Operations, Order, Pool, RecvError,
};
use steadyloop::{Action, Backoff, BoxError, Context, Loop, ManualClock, Panic, Stopped};

use crate::probe::{Probe, Threaded};
use crate::{PATIENT, ms, secs, spawn};

fn on_manual_clock() -> (Context, ManualClock) {
    let time = ManualClock::new();
    (Context::background().with_clock(time.clock()), time)
}

#[test]
fn a_pool_reuses_a_resource_and_discards_it_after_an_error_or_a_panic() {
    let (cx, opened) = (Context::background(), AtomicU32::new(0));
    let pool = Pool::new(1, |_| match opened.fetch_add(1, Ordering::SeqCst) {
        1 => Err(BoxError::from("cannot connect")),
        number => Ok(number),
    });
    let borrow = || pool.with(&cx, |number| Ok(*number)).map_err(|error| error.to_string());
    assert_eq!([borrow(), borrow()], [Ok(0), Ok(0)]);
    pool.with(&cx, |_| Err::<(), _>("broken pipe".into())).unwrap_err();
    assert_eq!([borrow(), borrow()], [Err("cannot connect".to_owned()), Ok(2)]);
    Panic::catch(|| pool.with::<()>(&cx, |_| panic!("oh"))).unwrap_err();
    assert_eq!(borrow(), Ok(3));
}

#[test]
fn a_wait_for_a_full_pool_can_be_stopped() {
    let (cx, pool) = (Context::background(), Pool::new(1, |_| Ok::<_, Stopped>(())));
    let nested = pool.with(&cx, |()| Ok(pool.with(&cx.with_timeout(ms(1)), |()| Ok(()))));
    assert_eq!(nested, Ok(Err(Stopped)));
}

#[test]
fn a_slow_watcher_is_cut_off_and_told_while_the_others_go_on() {
    let (news, cx) = (Broadcaster::new(3), Context::background());
    let (slow, quick) = (news.subscribe(), news.subscribe());
    for number in 0..5 {
        news.send(number);
        assert_eq!((quick.recv(&cx), news.high_water()), (Ok(number), (number + 1).min(3)));
    }
    assert_eq!([(); 4].map(|()| slow.recv(&cx)), [Ok(0), Ok(1), Ok(2), Err(RecvError::TooSlow)]);
    assert_eq!(quick.recv(&cx.with_timeout(ms(0))), Err(RecvError::Stopped));
    drop(news);
    assert_eq!(quick.recv(&cx), Err(RecvError::Closed));
}

#[test]
fn a_nudge_ends_one_backoff_early() {
    let ((cx, time), nudge) = (on_manual_clock(), Nudge::new());
    let (call, calls) = unbounded();
    let (clock, retrying) =
        (time.clone(), Loop::backoff(Backoff::new(secs(10), secs(99))).nudged_by(&nudge));
    let thread =
        spawn(move || retrying.max_attempts(3).run(&cx, || call.send(clock.elapsed()).unwrap()));
    time.wait_for_timer(secs(10));
    time.advance(secs(1));
    nudge.nudge();
    assert_eq!([calls.recv(), calls.recv()], [Ok(secs(0)), Ok(secs(1))]);
    assert_eq!(time.advance_to_next_timer(), secs(20));
    thread.join().unwrap();

    nudge.nudge();
    nudge.nudge();
    assert_eq!([(); 2].map(|()| nudge.sleep(&Context::background(), ms(1))), [Ok(true), Ok(false)]);
}

#[test]
fn an_operation_outlives_a_wait_that_timed_out() {
    let (cx, time) = on_manual_clock();
    let operation = Operation::start(&cx, "slow", |cx| cx.sleep(secs(60)).map(|()| 6))
        .then(|number, _| Ok::<_, Stopped>(number * 7));
    assert!(matches!(operation.wait(&cx.with_timeout(ms(0))), Err(OperationError::Unfinished)));
    assert_eq!(time.advance_to_next_timer(), secs(60));
    assert_eq!(operation.wait(&cx).unwrap(), 42);
    assert!(matches!(operation.wait(&cx), Err(OperationError::Taken)));
}

#[test]
fn a_panic_skips_the_rest_of_a_chain_and_reaches_the_waiter() {
    let cx = Context::background();
    let chain = Operation::start(&cx, "first", |_| -> Result<(), Stopped> { panic!("first") })
        .then(|(), _| -> Result<(), Stopped> { panic!("second") });
    assert_eq!(chain.wait(&cx).unwrap_err().to_string(), "panicked: first");
}

#[test]
fn dropping_a_chain_cancels_and_joins_its_first_step() {
    let (end, ended) = unbounded();
    let first =
        Operation::start(&Context::background(), "first", move |cx| end.send(cx.sleep(PATIENT)));
    drop(first.then(|(), _| -> Result<(), Stopped> { panic!("cancelled") }));
    assert_eq!(ended.try_recv(), Ok(Err(Stopped)));
}

#[test]
fn a_keys_operation_backs_off_after_a_failure_and_wakes_its_controller() {
    let ((cx, time), (report, statuses)) = (on_manual_clock(), unbounded());
    let operations = Arc::new(Operations::new("attach").backoff(Backoff::new(secs(10), secs(99))));
    let (handle, kept) = (steadyloop::source::Handle::new(), Arc::clone(&operations));
    let poked = handle.clone();
    let probe = Probe::on(move || [kept.source(), poked.source()].into_iter().collect());
    let probe = probe.doing(move |key, cx| {
        let attach = |cx: &Context| if cx.attempt() == 1 { Err("busy") } else { Ok("attached") };
        Ok(report.send(operations.ensure(cx, &key, attach)).map(|()| Action::Done)?)
    });
    let manager = Threaded::start(probe.manager().context(&cx), 1);
    let next = || statuses.recv_timeout(PATIENT).unwrap();
    handle.add("disk");
    assert_eq!(next(), OperationStatus::Running);
    time.wait_for_timer(secs(10));
    handle.add("disk");
    let OperationStatus::BackingOff { error, next_try, .. } = next() else { panic!("no backoff") };
    assert_eq!((&*error, next_try), ("busy", secs(10)));
    time.advance(secs(10));
    assert_eq!([next(), next()], [OperationStatus::Running, OperationStatus::Done("attached")]);
    manager.stop().unwrap();
}

#[test]
fn a_newer_operation_cancels_the_older_and_never_overlaps_it() {
    let (cx, operations) = (Context::background(), Operations::new("copy"));
    let (older, events) = unbounded();
    let newer = older.clone();
    operations.ensure(&cx, &"a", move |cx| {
        older.send("older began")?;
        cx.stop().wait();
        older.send("older ended")
    });
    assert_eq!(events.recv(), Ok("older began"));
    let refused =
        operations.ensure(&cx, &"a", |_| -> Result<(), Stopped> { panic!("one at a time") });
    assert_eq!(refused, OperationStatus::Running);
    operations.replace(&cx, &"a", move |_| newer.send("newer began"));
    assert_eq!(events.iter().collect::<Vec<_>>(), ["older ended", "newer began"]);
}

#[test]
fn an_abandoned_call_is_counted_until_it_ends_and_too_many_refuse_more() {
    let ((cx, time), calls) = (on_manual_clock(), DeadlineCalls::new("mount", 1));
    let (unblock, blocked) = unbounded::<()>();
    let clock = spawn(move || time.advance_to_next_timer());
    let overrun = calls.call(&cx, secs(5), move || blocked.recv());
    assert!(matches!(overrun, Err(OperationError::Unfinished)));
    assert_eq!((clock.join().unwrap(), calls.abandoned()), (secs(5), 1));
    let quick = || calls.call(&cx, secs(5), || Ok::<_, Stopped>(1)).map_err(|it| it.to_string());
    assert_eq!(quick().unwrap_err(), "not started: 1 earlier calls to mount still hang");
    drop(unblock);
    while calls.abandoned() > 0 {
        std::thread::yield_now();
    }
    assert_eq!(quick(), Ok(1));
}

#[test]
fn the_latest_update_wins_and_a_kill_is_never_overwritten() {
    let ((cx, time), workers) =
        (on_manual_clock(), KeyedWorkers::new("pod").backoff(Backoff::new(secs(7), secs(7))));
    let ((begin, began), (finish, may_finish)) = (unbounded(), unbounded::<()>());
    let ((trigger, cx), running) = (cx.child(), workers.clone());
    let thread = spawn(move || {
        running.run(&cx, |key: &&str, order: Order<&u32>, cx| -> Result<Action, BoxError> {
            begin.send(format!("{key} {order:?}"))?;
            match order {
                Order::Update(1) => may_finish.recv()?,
                Order::Update(_) => cx.sleep(secs(3600))?,
                Order::Kill(_) => assert!(cx.attempt() > 1, "the first teardown fails"),
            }
            Ok(Action::Done)
        });
    });
    let next = || began.recv_timeout(PATIENT).unwrap();
    workers.update("a", 1);
    assert_eq!(next(), "a Update(1)");
    workers.update("a", 2);
    workers.update("a", 3);
    workers.update("b", 9);
    assert_eq!(next(), "b Update(9)");
    finish.send(()).unwrap();
    assert_eq!(next(), "a Update(3)");

    assert!(workers.kill("a", 4));
    assert_eq!(next(), "a Kill(4)");
    time.wait_for_timer(secs(7));
    assert!(!workers.update("a", 5));
    assert_eq!(time.advance_to_next_timer(), secs(7));
    assert_eq!(next(), "a Kill(4)");
    trigger.stop();
    thread.join().unwrap();
    assert_eq!((workers.keys(), began.len()), (vec!["b"], 0));
}

#[test]
fn a_step_that_ends_does_not_cancel_the_steps_after_it() {
    let cx = Context::background();
    let add_one = |sum: u32, cx: &Context| cx.stop().check().map(|()| sum + 1);
    let first = Operation::start(&cx, "sum", move |cx| add_one(0, cx));
    assert_eq!(first.then(add_one).then(add_one).then(add_one).wait(&cx).unwrap(), 4);
}

#[test]
fn a_cancel_reaches_every_step_of_a_chain() {
    let cx = Context::background();
    let until_stopped = |cx: &Context| {
        cx.stop().wait();
        Ok::<_, Stopped>(())
    };
    let skipped = |(), _: &Context| -> Result<(), Stopped> { panic!("it was cancelled") };
    let chain = Operation::start(&cx, "chain", until_stopped).then(skipped).then(skipped);
    chain.cancel();
    assert!(matches!(chain.wait(&cx), Err(OperationError::Failed(_))));

    let early = Operation::start(&cx, "early", until_stopped);
    early.cancel();
    assert!(matches!(early.then(skipped).wait(&cx), Err(OperationError::Failed(_))));
}
