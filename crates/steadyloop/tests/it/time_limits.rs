//! `Config::reconcile_timeout`.

use steadyloop::crossbeam_channel::unbounded;
use steadyloop::observe::NoticeKind;
use steadyloop::{Action, Backoff, Config, ManualClock, Retry};

use crate::probe::{Probe, Threaded, ran, status, with_notices};
use crate::{PATIENT, ms, secs};

fn limited() -> Config {
    Config::new().reconcile_timeout(secs(10)).backoff(Backoff::new(secs(100), secs(100)))
}

#[test]
fn a_reconcile_that_overruns_is_stopped_and_retried_whatever_it_returns() {
    for (obeys, retry, next_try, error) in [
        (true, Retry::OnChange, 100, "ran past its time limit of 10s: stopped"),
        (true, Retry::NotBefore(secs(500)), 500, "ran past its time limit of 10s: stopped"),
        (false, Retry::Backoff, 100, "ran past its time limit of 10s"),
    ] {
        let ((probe, handle), time) = (Probe::on_handle(), ManualClock::new());
        let probe = probe.configured(limited()).retrying(retry).doing(move |_, cx| {
            if cx.attempt() == 1 {
                let slept = cx.sleep(secs(3600));
                assert!(cx.cutoff().is_stopped());
                if obeys {
                    slept?;
                }
            }
            Ok(Action::Done)
        });
        let (manager, notices) = with_notices(probe.manager());
        let stepper = manager.stepper(1, &time, 1).unwrap();
        handle.add("a");
        assert_eq!((&*ran(&stepper, secs(10)), time.elapsed()), ("a", secs(10)));
        let failing = status(&manager).failing.remove(0);
        assert_eq!((&*failing.error, failing.next_try), (error, Some(secs(next_try))));
        assert_eq!(notices.try_recv().unwrap().kind, NoticeKind::TimedOut);
        assert_eq!(ran(&stepper, secs(3600)), "a");
        assert!(status(&manager).failing.is_empty());
    }
}

#[test]
fn the_limit_spares_what_a_timely_reconcile_leaves_running() {
    let ((probe, handle), (keep, kept)) = (Probe::on_handle(), unbounded());
    let probe = probe.configured(limited()).doing(move |_, cx| {
        cx.sleep(secs(9))?;
        keep.send(cx.clone())?;
        Ok(Action::Done)
    });
    let manager = probe.manager();
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    handle.add("a");
    assert_eq!(ran(&stepper, secs(3600)), "a");
    assert!(!kept.try_recv().unwrap().stop().is_stopped());
}

#[test]
fn the_limit_ends_a_wait_on_a_thread() {
    let (probe, handle) = Probe::on_handle();
    let config = Config::new().reconcile_timeout(ms(1)).max_attempts(2);
    let probe = probe.configured(config).doing(|_, cx| {
        cx.stop().wait();
        Ok(Action::Done)
    });
    let running = Threaded::start(probe.manager(), 1);
    let error = handle.add_and_wait("a", PATIENT).unwrap_err().to_string();
    assert!(error.contains("ran past its time limit of 1ms"), "{error}");
    running.stop().unwrap();
}
