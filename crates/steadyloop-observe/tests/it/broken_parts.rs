//! Sources, tasks, locks and hooks that fail or hang, and more failing keys than a snapshot lists.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde_json::{Value, json};
use steadyloop::election::{Lock, MemoryLock, Record};
use steadyloop::{
    Action, BoxError, Config, Context, Controller, Election, Loop, Manager, ManualClock, Retry,
    Sources, Stop, source,
};
use steadyloop_observe::{Handlers, Observe};

use crate::routes::ask;
use crate::troubled::ERROR;

const PERIOD: Duration = Duration::from_secs(10);
const PATIENCE: Duration = Duration::from_secs(120);

/// Every key fails, and is not retried.
struct Doomed {
    keys: u32,
    more_sources: source::Dynamic<u32>,
}

impl Doomed {
    fn new(keys: u32) -> Self {
        Self { keys, more_sources: source::Dynamic::new() }
    }
}

impl Controller for Doomed {
    type Key = u32;
    type Error = BoxError;

    fn sources(&self) -> Sources<'_, u32> {
        let all = source::poll(PERIOD, |_| Ok::<_, BoxError>(0..self.keys));
        Sources::new().with(all).with(self.more_sources.source())
    }

    fn reconcile(&self, _: &u32, _: &Context) -> Result<Action, BoxError> {
        Err(ERROR.into())
    }

    fn retry(&self, _: &u32, _: &BoxError) -> Retry {
        Retry::OnChange
    }

    fn shard_bytes(&self, key: &u32) -> Vec<u8> {
        key.to_be_bytes().into()
    }
}

/// Fails until `hangs` is set, and then hangs until `end`.
struct BrokenLock {
    hangs: Arc<AtomicBool>,
    end: Stop,
}

impl Lock for BrokenLock {
    fn read(&self, _: &str, _: &Context) -> Result<Option<Record>, BoxError> {
        if self.hangs.load(Ordering::SeqCst) {
            self.end.wait();
        }
        Err(ERROR.into())
    }

    fn write(&self, name: &str, _: &Record, cx: &Context) -> Result<Option<Record>, BoxError> {
        self.read(name, cx)
    }
}

fn hanging_poll(works: Arc<AtomicBool>) -> source::Source<'static, u32> {
    let list = move |cx: &Context| {
        if !works.load(Ordering::SeqCst) {
            cx.stop().wait();
        }
        Ok::<_, BoxError>([])
    };
    source::poll(PERIOD, list).named("silent")
}

/// Lets time pass until `/metrics` has a line that starts with each of `starts`.
fn await_metrics(time: &ManualClock, handlers: &Handlers, starts: &[&str]) {
    let patience = Context::background().with_timeout(PATIENCE);
    let mut text = String::new();
    let found = Loop::every(Duration::from_millis(2)).until(&patience, || {
        time.advance(Duration::from_millis(500));
        text = ask(handlers, "/metrics").1;
        starts.iter().all(|start| text.contains(&format!("\n{start}"))).then_some(())
    });
    assert!(found.is_ok(), "not all of {starts:#?} are in\n{text}");
}

fn state(handlers: &Handlers) -> Value {
    serde_json::from_str(&ask(handlers, "/state.json").1).unwrap()
}

#[test]
fn every_failing_key_is_counted_and_one_that_gave_up_says_so() {
    let manager = Manager::new().controller(Doomed::new(1025));
    let (manager, handlers) = Observe::new().attach(manager);
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    stepper.run_for(Duration::from_secs(1)).unwrap();
    let metrics = ask(&handlers, "/metrics").1;
    assert!(metrics.contains("\nsteadyloop_failing_keys{controller=\"Doomed\"} 1025\n"));
    let controller = &state(&handlers)["controllers"][0];
    assert_eq!(controller["failingKeys"], 1025);
    let key = &controller["failing"][0];
    assert_eq!([&key["gaveUp"], &key["nextTry"]], [&json!(true), &json!(9.0)]);
}

/// Runs `test` on a manager whose every kind of part is broken.
pub(crate) fn with_broken_parts(observe: Observe, test: impl FnOnce(&Handlers)) {
    let time = ManualClock::new();
    let (trigger, end) = Stop::new();
    let hangs: Arc<AtomicBool> = Arc::default();
    let lock = BrokenLock { hangs: Arc::clone(&hangs), end: end.clone() };
    let doomed = Doomed::new(0);
    doomed.more_sources.insert("a", hanging_poll(Arc::default()));
    let refused = source::poll(PERIOD, |_| Err::<[u32; 0], _>(ERROR));
    doomed.more_sources.insert("b", refused.named("refused"));
    let hook_end = end.clone();
    let manager = Manager::new()
        .context(&Context::background().with_clock(time.clock()))
        .controller(doomed)
        .election(Election::new(lock, "billing"))
        .task("mailer", |_| Err(ERROR))
        .task("mailer", |_| Err(ERROR))
        .on_notice(move |_| hook_end.wait());
    let (manager, handlers) = observe.attach(manager);
    std::thread::scope(|scope| {
        let _stop_even_on_panic = trigger;
        scope.spawn(move || manager.run_until(1, &end).unwrap());
        await_metrics(&time, &handlers, &["steadyloop_lock_failing{name=\"billing\"} 1"]);
        hangs.store(true, Ordering::SeqCst);
        let expected = [
            "steadyloop_stuck_sources{controller=\"Doomed\"} 1",
            "steadyloop_failing_sources{controller=\"Doomed\"} 1",
            "steadyloop_failing_tasks{task=\"mailer\"} 2",
            "steadyloop_lock_stuck{name=\"billing\"} 1",
            "steadyloop_helper_stuck{helper=\"observer-0\"} 1",
            "steadyloop_helper_stuck{helper=\"log\"} 0",
        ];
        await_metrics(&time, &handlers, &expected);
        test(&handlers);
    });
}

#[test]
fn broken_parts_are_named_everywhere_and_fail_no_check() {
    for show_keys in [false, true] {
        with_broken_parts(Observe::new().show_keys(show_keys), |handlers| {
            let error = if show_keys { format!(": {ERROR}") } else { String::new() };
            for path in ["/healthz", "/readyz"] {
                let (status, text) = ask(handlers, path);
                assert_eq!((status, text.ends_with("\nok\n")), (200, true), "{text}");
                for line in [
                    "source/Doomed/silent stuck for ".to_owned(),
                    format!("source/Doomed/refused failing{error}\n"),
                    format!("task/mailer failing{error}\n"),
                    format!("lock/billing failing{error}\n"),
                    "lock/billing stuck for ".to_owned(),
                    "helper/observer-0 stuck for ".to_owned(),
                ] {
                    assert!(text.contains(&format!("\n[!]{line}")), "{line} is not in\n{text}");
                }
            }
            let state = state(handlers);
            assert_eq!(state.to_string().contains("secret"), show_keys);
            let troubles = state["troubles"].as_array().unwrap();
            let parts: Vec<&Value> = troubles.iter().map(|trouble| &trouble["part"]).collect();
            assert_eq!(parts, ["source", "source", "task", "task", "lock", "lock", "helper"]);
            assert!(troubles[0]["for"].as_f64() >= Some(60.0));
            assert!(!ask(handlers, "/metrics").1.contains("secret"));
        });
    }
}

#[test]
fn a_shard_that_cannot_be_handed_over_is_counted_and_named() {
    let time = ManualClock::new();
    let lock = MemoryLock::new();
    let replica = |doomed: Doomed| {
        let manager = Manager::new().context(&Context::background().with_clock(time.clock()));
        // So long that no term is lost, however late a thread is.
        let election = Election::new(lock.clone(), "billing")
            .lease_duration(Duration::from_secs(200_000))
            .renew_deadline(Duration::from_secs(100_000));
        manager.controller(doomed).election(election.shards(2))
    };
    let works = Arc::new(AtomicBool::new(true));
    let doomed = Doomed::new(8);
    doomed.more_sources.insert("a", hanging_poll(Arc::clone(&works)));
    let (first, handlers) = Observe::new().show_keys(true).attach(replica(doomed));
    let (trigger, end) = Stop::new();
    std::thread::scope(|scope| {
        let _stop_even_on_panic = trigger;
        scope.spawn(|| first.run_until(1, &end).unwrap());
        await_metrics(&time, &handlers, &["steadyloop_failing_keys{controller=\"Doomed\"} 8"]);
        let is_synced = || state(&handlers)["controllers"][0]["sources"][1]["synced"] == true;
        let patience = Context::background().with_timeout(PATIENCE);
        Loop::every(Duration::from_millis(2))
            .until(&patience, || is_synced().then_some(()))
            .unwrap();
        works.store(false, Ordering::SeqCst);
        scope.spawn(|| replica(Doomed::new(8)).run_until(1, &end).unwrap());
        let expected = [
            "steadyloop_shards_kept{name=\"billing\"} 1",
            "steadyloop_stuck_sources{controller=\"Doomed\"} 1",
        ];
        await_metrics(&time, &handlers, &expected);
        let (status, text) = ask(&handlers, "/readyz");
        assert!(status == 200 && text.contains("\n[!]shard/1 kept: "), "{text}");
    });
}

#[test]
fn a_tasks_name_stays_text_in_its_label() {
    let manager = Manager::new().task("a\"b\\c\nd", |_| Ok::<_, BoxError>(()));
    let (_manager, handlers) = Observe::new().attach(manager);
    let metrics = ask(&handlers, "/metrics").1;
    assert!(metrics.contains(r#"steadyloop_failing_tasks{task="a\"b\\c\nd"} 0"#), "{metrics}");
}

#[test]
fn dropped_keys_and_notices_are_counted() {
    struct Panicky(Doomed);

    impl Controller for Panicky {
        type Key = u32;
        type Error = BoxError;

        fn sources(&self) -> Sources<'_, u32> {
            self.0.sources()
        }

        fn reconcile(&self, _: &u32, _: &Context) -> Result<Action, BoxError> {
            std::panic::resume_unwind(Box::new("a notice"))
        }

        fn config(&self) -> Config {
            Config::new().on_every_replica().max_attempts(1)
        }
    }

    let time = ManualClock::new();
    let (trigger, end) = Stop::new();
    let standby = Doomed::new(0);
    let mut keys = 10_003;
    let vanishing = move |_: &Context| Ok::<_, BoxError>(0..std::mem::take(&mut keys));
    standby.more_sources.insert("a", source::poll(PERIOD, vanishing));
    let hook_end = end.clone();
    let manager = Manager::new()
        .context(&Context::background().with_clock(time.clock()))
        .controller(standby)
        .controller(Panicky(Doomed::new(1100)))
        .election(Election::new(BrokenLock { hangs: Arc::default(), end: end.clone() }, "billing"))
        .on_notice(move |_| hook_end.wait());
    let (manager, handlers) = Observe::new().attach(manager);
    std::thread::scope(|scope| {
        let _stop_even_on_panic = trigger;
        scope.spawn(move || manager.run_until(1, &end).unwrap());
        let expected = [
            "steadyloop_dropped_keys_total{controller=\"Doomed\"} 3\n",
            "steadyloop_failing_keys{controller=\"Panicky\"} 1100\n",
        ];
        await_metrics(&time, &handlers, &expected);
        let metrics = ask(&handlers, "/metrics").1;
        let series = "steadyloop_dropped_notices_total{helper=\"observer-0\"} ";
        let dropped = metrics.lines().find_map(|line| line.strip_prefix(series)).unwrap();
        assert!(dropped.parse::<u64>().unwrap() >= 1100 - 1025, "{dropped}");
        let (status, text) = ask(&handlers, "/healthz");
        assert!(status == 200 && text.contains("\n[!]controller/Doomed dropped 3\n"), "{text}");
        assert!(text.contains("\n[!]helper/observer-0 dropped "), "{text}");
        assert_eq!(state(&handlers)["troubles"][0]["dropped"], 3);
    });
}
