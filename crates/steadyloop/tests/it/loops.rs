use std::sync::atomic::{AtomicU32, Ordering};

use steadyloop::{Backoff, Context, Limiter, Loop, ManualClock, Rate, Stopped, report};

use crate::{ms, secs};

fn skipping_sleeps() -> (Context, ManualClock) {
    let time = ManualClock::new();
    time.skip_sleeps();
    (Context::background().with_clock(time.clock()).with_seed(1), time)
}

/// The seconds at which calls that each take `work` seconds begin.
fn starts(looped: Loop<'_>, work: u64) -> Vec<f64> {
    let ((cx, time), mut starts) = (skipping_sleeps(), Vec::new());
    looped.max_attempts(4).run(&cx, || {
        starts.push(time.elapsed().as_secs_f64());
        time.advance(secs(work));
    });
    starts
}

#[test]
fn the_period_is_counted_from_the_end_or_from_the_start() {
    assert_eq!(starts(Loop::every(secs(10)), 3), [0.0, 13.0, 26.0, 39.0]);
    assert_eq!(starts(Loop::every(secs(10)).counted_from_start(), 3), [0.0, 10.0, 20.0, 30.0]);
    assert_eq!(starts(Loop::every(secs(10)).counted_from_start(), 25), [0.0, 25.0, 50.0, 75.0]);
}

#[test]
fn jitter_only_lengthens_the_period_and_by_no_more_than_asked() {
    let starts = starts(Loop::every(secs(10)).jitter(0.5), 0);
    let gaps: Vec<f64> = starts.windows(2).map(|pair| pair[1] - pair[0]).collect();
    assert!(gaps.iter().all(|gap| *gap > 10.0 && *gap < 15.0) && gaps[0] != gaps[1], "{gaps:?}");
}

#[test]
fn a_panic_reaches_every_handler_and_the_loop_goes_on_after_its_period() {
    let ((cx, time), heard) = (skipping_sleeps(), AtomicU32::new(0));
    Loop::every(secs(10))
        .on_panic(|_| panic!("a handler with a bug"))
        .on_panic(|panic| _ = heard.fetch_add(u32::from(panic.message() == "oh"), Ordering::SeqCst))
        .run(&cx.with_timeout(secs(25)), || panic!("oh"));
    assert_eq!((heard.into_inner(), time.elapsed()), (3, secs(25)));
}

#[test]
fn a_loop_with_period_zero_that_always_panics_does_not_spin() {
    let ((cx, _), mut calls) = (skipping_sleeps(), 0);
    Loop::every(ms(0)).max_attempts(1000).run(&cx.with_timeout(secs(10)), || {
        calls += 1;
        panic!("always");
    });
    assert_eq!(calls, 17);
}

#[test]
fn a_poll_returns_the_value_or_says_that_time_ran_out() {
    let (cx, time) = skipping_sleeps();
    let after_five = || (time.elapsed() >= secs(5)).then_some("there");
    let gave_up = Loop::every(secs(1)).until(&cx.with_timeout(ms(2500)), after_five).unwrap_err();
    assert_eq!((gave_up.is_stopped(), gave_up.attempts()), (true, 3));
    assert_eq!(Loop::every(secs(1)).until(&cx, after_five).unwrap(), "there");
}

#[test]
fn a_retry_backs_off_and_gives_up_with_the_last_error() {
    let (cx, time) = skipping_sleeps();
    let retrying = Loop::backoff(Backoff::new(secs(1), secs(3))).max_attempts(4);
    let error =
        retrying.retry(&cx, || Err::<(), _>(format!("at {:?}", time.elapsed()))).unwrap_err();
    assert_eq!(report(&error).to_string(), "gave up after 4 attempts: at 6s");
}

#[test]
fn a_limiter_spends_its_burst_and_then_keeps_its_rate() {
    let ((cx, time), limiter) = (skipping_sleeps(), Limiter::new(Rate::per_second(2.0).burst(3)));
    let turns = [(); 5].map(|()| limiter.acquire(&cx).map(|()| time.elapsed().as_millis()));
    assert_eq!(turns, [0, 0, 0, 500, 1000].map(Ok));
    assert_eq!(limiter.acquire(&cx.with_timeout(ms(100))), Err(Stopped));
    assert_eq!(limiter.try_acquire(&cx), Err(ms(400)), "the stopped wait gave its token back");
}

#[test]
fn a_pause_holds_back_even_those_who_already_wait() {
    let time = ManualClock::new();
    let (cx, limiter) =
        (Context::background().with_clock(time.clock()), Limiter::new(Rate::per_second(1.0)));
    limiter.acquire(&cx).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| limiter.acquire(&cx).unwrap());
        time.wait_for_timer(secs(1));
        limiter.pause(&cx, secs(30));
        limiter.pause(&cx, secs(2));
        assert_eq!([(); 2].map(|()| time.advance_to_next_timer()), [secs(1), secs(29)]);
    });
}
