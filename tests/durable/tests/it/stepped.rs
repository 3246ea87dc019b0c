//! The guarantees of a durable source, on the memory store and virtual time.

use std::any::Any;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use steadyloop::durable::{
    self, Change, KeyState, MemoryStore, Settled, Settlement, Store, Summary,
};
use steadyloop::election::{Lock, Record};
use steadyloop::observe::{Cause, ControllerStatus, PastReconcile};
use steadyloop::step::StepKind;
use steadyloop::{
    Action, BoxError, Context, Controller, Election, Manager, ManualClock, Retry, RunErrorKind,
    source,
};

use crate::probe::{DAY, MINUTE, Probe, QUEUE};

const SECOND: Duration = Duration::from_secs(1);

struct World {
    store: MemoryStore,
    time: ManualClock,
}

impl World {
    fn owing(keys: &[&str]) -> Self {
        let world = Self { store: MemoryStore::new(), time: ManualClock::new() };
        world.enqueue(keys);
        world
    }

    fn enqueue(&self, keys: &[&str]) {
        self.store.begin(QUEUE, keys).commit();
    }

    fn summary(&self) -> Summary {
        self.store.summary(QUEUE, 9, &Context::background()).unwrap()
    }

    fn answering(&self, answer: Result<Action, &'static str>) -> Probe<MemoryStore> {
        Probe::new(&self.store, move |_, _| answer.map_err(str::to_owned))
    }

    /// One life of a process, which ends in a crash.
    fn live(
        &self,
        probe: &impl Controller,
        span: Duration,
    ) -> (Vec<PastReconcile>, ControllerStatus) {
        let manager = Manager::new().controller(probe);
        let stepper = manager.stepper(2, &self.time, 0).unwrap();
        let reconciles = stepper.run_for(span).unwrap();
        (reconciles, manager.handle().snapshot().controllers.remove(0))
    }

    fn attempts(&self, probe: &impl Controller, span: Duration) -> Vec<u32> {
        self.live(probe, span).0.iter().map(|reconcile| reconcile.attempt).collect()
    }
}

fn keys(reconciles: Vec<PastReconcile>) -> Vec<String> {
    reconciles.into_iter().map(|reconcile| reconcile.key.trim_matches('"').to_owned()).collect()
}

#[test]
fn attempts_backoff_and_giving_up_survive_restarts_and_only_a_change_revives() {
    let world = World::owing(&["a"]);
    let probe = world.answering(Err("no\0plan"));
    // The tries are at 0, 1, 3, 7 and 15 minutes.
    assert_eq!(world.attempts(&probe, 2 * MINUTE), [1, 2]);
    let (reconciles, status) = world.live(&probe, MINUTE / 2);
    assert_eq!((reconciles.len(), status.delayed), (0, 1));
    let failing = &status.failing[0];
    assert_eq!((&*failing.key, &*failing.error, failing.failures), ("\"a\"", "no\u{fffd}plan", 2));
    assert_eq!((failing.next_try, failing.failing_for), (Some(MINUTE / 2), 5 * MINUTE / 2));
    assert_eq!(world.attempts(&probe, DAY), [3, 4, 5]);

    let (reconciles, status) = world.live(&probe, DAY);
    assert_eq!((reconciles.len(), status.failing_count, status.delayed), (0, 1, 0));
    assert!(status.failing[0].gave_up && status.failing[0].next_try.is_none());

    world.enqueue(&["a"]);
    assert_eq!(world.attempts(&probe, SECOND), [1]);
    world.enqueue(&["a"]);
    assert_eq!(world.attempts(&world.answering(Ok(Action::Done)), DAY), [2]);
    assert_eq!(world.summary(), Summary::default());
}

#[test]
fn a_renewal_due_in_30_days_happens_and_takes_no_memory_meanwhile() {
    let world = World::owing(&["a", "b"]);
    let probe = world.answering(Ok(Action::RequeueAfter(30 * DAY)));
    let manager = Manager::new().controller(&probe);
    let stepper = manager.stepper(1, &world.time, 0).unwrap();
    assert_eq!(stepper.run_for(DAY).unwrap().len(), 2);
    // A timer in the queue would be counted beside the stored one.
    assert_eq!(manager.handle().snapshot().controllers[0].delayed, 2);
    assert!(manager.handle().is_idle());
    drop(stepper);
    assert_eq!(world.attempts(&probe, 29 * DAY - SECOND), [0u32; 0]);
    let causes = Vec::from_iter(world.live(&probe, SECOND).0.into_iter().map(|past| past.cause));
    assert_eq!(causes, [Cause::Requeue, Cause::Requeue]);
}

#[test]
fn a_key_that_asks_to_run_again_at_once_does() {
    let world = World::owing(&["a"]);
    let runs = AtomicUsize::new(0);
    let probe: Probe<_> = Probe::new(&world.store, move |_, _| {
        Ok(if runs.fetch_add(1, SeqCst) < 9 {
            Action::RequeueAfter(Duration::ZERO)
        } else {
            Action::Done
        })
    });
    assert_eq!(world.attempts(&probe, SECOND).len(), 10);
}

#[test]
fn a_commit_out_of_order_is_reconciled_and_a_rollback_is_not() {
    let world = World::owing(&[]);
    let manager = Manager::new().controller(world.answering(Ok(Action::Done)));
    let stepper = manager.stepper(1, &world.time, 0).unwrap();
    let (early, undone) =
        (world.store.begin(QUEUE, &["early"]), world.store.begin(QUEUE, &["undone"]));
    world.enqueue(&["late"]);
    assert_eq!(keys(stepper.run_for(SECOND).unwrap()), ["late"]);
    drop(undone);
    early.commit();
    assert_eq!(keys(stepper.run_for(SECOND).unwrap()), ["early"]);
}

#[test]
fn an_enqueue_during_a_reconcile_runs_the_key_again_even_after_a_crash() {
    let world = World::owing(&["a"]);
    let store = world.store.clone();
    let probe = Probe::new(&world.store, move |key: &String, cx| {
        store.enqueue(QUEUE, &[key], cx).unwrap();
        Ok(Action::Done)
    });
    let manager = Manager::new().controller(probe);
    let stepper = manager.stepper(1, &world.time, 0).unwrap();
    let step = |may_reconcile: bool| {
        let mut due = stepper.due().into_iter();
        let step = due.find(|step| may_reconcile || step.kind() != StepKind::Reconcile)?;
        Some(stepper.step(&step).unwrap())
    };
    while step(true).unwrap().is_none() {}
    while step(false).is_some() {}
    drop(stepper);
    assert_eq!(world.summary().changes, 1);
    assert_eq!(world.attempts(&world.answering(Ok(Action::Done)), SECOND), [1]);
}

#[test]
fn not_before_holds_a_change_back_across_restarts_even_after_giving_up() {
    let world = World::owing(&["a"]);
    let mut probe = world.answering(Err("throttled"));
    probe.retry = Retry::NotBefore(10 * MINUTE);
    probe.config = probe.config.max_attempts(2);
    assert_eq!(world.attempts(&probe, MINUTE), [1]);
    for next in [2, 1] {
        world.enqueue(&["a"]);
        assert_eq!(world.attempts(&probe, 8 * MINUTE), [0u32; 0]);
        assert_eq!(world.summary().changes, 0);
        assert_eq!(world.attempts(&probe, 2 * MINUTE), [next]);
    }
}

#[test]
fn another_sources_keys_are_kept_too_and_its_listings_spend_no_attempts() {
    let world = World::owing(&[]);
    let mut probe = world.answering(Err("no plan"));
    probe.other_source = Some(Arc::new(|| source::every(10 * SECOND, "a".to_owned())));
    assert_eq!(world.attempts(&probe, 2 * MINUTE), [1, 2]);
    assert_eq!(world.attempts(&probe, 20 * MINUTE), [3, 4, 5]);
    assert_eq!(world.attempts(&probe, 20 * MINUTE), [0u32; 0]);

    let handle = source::Handle::new();
    handle.add("a".to_owned());
    handle.add("too long to store ".repeat(200));
    probe.other_source = Some(Arc::new(move || handle.source()));
    assert_eq!(world.attempts(&probe, MINUTE), [1, 1, 2, 2]);
}

#[test]
fn a_key_that_does_not_parse_is_reported_and_holds_up_no_other() {
    let long = "1".repeat(5000);
    let world = World::owing(&["x", "x", &long, "1\0", "007"]);
    let probe: Probe<_, u32> = Probe::new(&world.store, |_, _| Ok(Action::RequeueAfter(MINUTE)));
    let (reconciles, status) = world.live(&probe, MINUTE + SECOND);
    assert_eq!(keys(reconciles), ["7", "7"]);
    assert_eq!((status.failing_count, status.depth, status.delayed), (3, 0, 1));
    let failing = status.failing.iter().find(|failing| failing.key == "\"x\"").unwrap();
    assert!(failing.gave_up && failing.error.contains("invalid digit"), "{failing:?}");
}

#[test]
fn work_resumes_after_an_hours_outage_and_nothing_runs_twice() {
    let world = World::owing(&["a"]);
    let store = world.store.clone();
    let probe = Probe::new(&world.store, move |key: &String, _| {
        store.set_reachable(key != "a");
        Ok(Action::Done)
    });
    let manager = Manager::new().controller(probe);
    let stepper = manager.stepper(1, &world.time, 0).unwrap();
    let error = || manager.handle().snapshot().controllers.remove(0).sources.remove(0).last_error;
    assert_eq!(keys(stepper.run_for(60 * MINUTE).unwrap()), ["a"]);
    assert_eq!(error().unwrap(), "the store is unreachable");
    world.enqueue(&["b"]);
    world.store.set_reachable(true);
    assert_eq!(keys(stepper.run_for(3 * SECOND).unwrap()), ["b"]);
    assert_eq!((error(), world.summary().changes), (None, 0));
}

#[test]
fn a_deposed_leader_stores_nothing_and_steps_down() {
    let world = World::owing(&["a"]);
    let store = world.store.clone();
    let probe: Probe<_> = Probe::new(&world.store, move |_, cx| {
        let mut usurped: Record = store.read("leader", cx).unwrap().unwrap();
        usurped.holder = Some("another".to_owned());
        usurped.term += 1;
        store.write("leader", &usurped, cx).unwrap();
        Ok(Action::RequeueAfter(DAY))
    });
    let election = Election::new(world.store.clone(), "leader");
    let manager = Manager::new().controller(probe).election(election);
    let error = manager.stepper(1, &world.time, 0).unwrap().run_for(MINUTE).unwrap_err();
    assert_eq!(error.kind(), RunErrorKind::LeadershipLost);
    assert_eq!((world.summary().changes, world.summary().timers), (1, 0));
}

#[test]
fn an_outage_that_ends_the_term_loses_no_retry_of_another_sources_key() {
    for shards in [None, Some(4)] {
        let (world, handle) = (World::owing(&[]), source::Handle::new());
        let (store, runs) = (world.store.clone(), AtomicUsize::new(0));
        let mut probe: Probe<_> = Probe::new(&world.store, move |_, _| {
            store.set_reachable(runs.fetch_add(1, SeqCst) > 0);
            Err("not yet".to_owned())
        });
        let sent = handle.clone();
        probe.other_source = Some(Arc::new(move || sent.source()));
        let election = Election::new(world.store.clone(), "leader").stand_again();
        let election = shards.into_iter().fold(election, Election::shards);
        let manager = Manager::new().controller(probe).election(election);
        let stepper = manager.stepper(1, &world.time, 0).unwrap();
        stepper.run_for(MINUTE).unwrap();
        handle.add("a".to_owned());
        assert_eq!(keys(stepper.run_for(10 * MINUTE).unwrap()), ["a"]);
        world.store.set_reachable(true);
        assert_eq!(stepper.run_for(60 * MINUTE).unwrap().len(), 5, "with {shards:?} shards");
    }
}

#[test]
fn a_takeover_does_not_revive_a_key_for_a_change_that_the_standby_saw_too() {
    let (world, version) = (World::owing(&[]), Arc::new(AtomicUsize::new(0)));
    let replica = |identity: &str| {
        let (mut probe, version) = (world.answering(Err("no plan")), version.clone());
        probe.config = probe.config.max_attempts(1);
        probe.other_source = Some(Arc::new(move || {
            let version = version.clone();
            source::poll_versions(SECOND, move |_| {
                Ok::<_, BoxError>([("a".to_owned(), version.load(SeqCst))])
            })
        }));
        let election = Election::new(world.store.clone(), "leader").identity(identity);
        Manager::new().controller(probe).election(election)
    };
    let (first, second) = (replica("first"), replica("second"));
    let leader = first.stepper(1, &world.time, 0).unwrap();
    assert_eq!(leader.run_for(SECOND).unwrap().len(), 1);
    let standby = second.stepper(1, &world.time, 1).unwrap();
    standby.run_for(2 * SECOND).unwrap();
    version.store(1, SeqCst);
    standby.run_for(2 * SECOND).unwrap();
    assert_eq!(leader.run_for(2 * SECOND).unwrap().len(), 1);
    leader.stop();
    assert_eq!(keys(standby.run_for(MINUTE).unwrap()), [""; 0]);
    version.store(2, SeqCst);
    assert_eq!(keys(standby.run_for(MINUTE).unwrap()), ["a"]);
}

#[test]
fn a_clean_stop_stores_the_last_outcome() {
    let world = World::owing(&["a"]);
    let manager = Manager::new().controller(world.answering(Ok(Action::Done)));
    let stepper = manager.stepper(1, &world.time, 0).unwrap();
    while stepper.step(&stepper.due()[0]).unwrap().is_none() {}
    assert_eq!(world.summary().changes, 1);
    stepper.stop();
    assert_eq!(world.summary().changes, 0);
}

#[test]
fn a_second_durable_source_is_refused() {
    let world = World::owing(&[]);
    let mut probe = world.answering(Ok(Action::Done));
    probe.other_source = Some(Arc::new(|| durable::source(MemoryStore::new(), "other")));
    let error = Manager::new().controller(probe).stepper(1, &world.time, 0).unwrap_err();
    assert!(format!("{error:?}").contains("may have one `durable::source`"), "{error:?}");
}

/// Counts the rows that are read, and holds the row of the key `held` while there is one.
#[derive(Clone, Default)]
struct Watched {
    store: MemoryStore,
    rows_read: Arc<AtomicUsize>,
    held: Arc<Mutex<Option<&'static str>>>,
}

impl Store for Watched {
    fn enqueue(&self, queue: &str, keys: &[&str], cx: &Context) -> Result<(), BoxError> {
        self.store.enqueue(queue, keys, cx)
    }

    fn changes(
        &self,
        queue: &str,
        after: u64,
        limit: usize,
        cx: &Context,
    ) -> Result<Vec<Change>, BoxError> {
        self.store
            .changes(queue, after, limit, cx)
            .inspect(|rows| _ = self.rows_read.fetch_add(rows.len(), SeqCst))
    }

    fn timers(
        &self,
        queue: &str,
        after: (SystemTime, &str),
        now: SystemTime,
        limit: usize,
        cx: &Context,
    ) -> Result<Vec<(String, KeyState)>, BoxError> {
        self.store
            .timers(queue, after, now, limit, cx)
            .inspect(|rows| _ = self.rows_read.fetch_add(rows.len(), SeqCst))
    }

    fn state(&self, queue: &str, key: &str, cx: &Context) -> Result<Option<KeyState>, BoxError> {
        self.store.state(queue, key, cx)
    }

    fn settle(
        &self,
        queue: &str,
        settlements: &[Settlement],
        cx: &Context,
    ) -> Result<Vec<Settled>, BoxError> {
        let held = *self.held.lock().unwrap();
        let settle = |settlement: &Settlement| match held {
            Some(key) if key == settlement.key => Ok(Settled::Held),
            _ => Ok(self.store.settle(queue, std::slice::from_ref(settlement), cx)?[0]),
        };
        settlements.iter().map(settle).collect()
    }

    fn summary(&self, queue: &str, limit: usize, cx: &Context) -> Result<Summary, BoxError> {
        self.store.summary(queue, limit, cx)
    }

    fn update_debt(
        &self,
        name: &str,
        update: &mut dyn FnMut(Duration) -> Duration,
        cx: &Context,
    ) -> Result<(), BoxError> {
        self.store.update_debt(name, update, cx)
    }

    fn subscribe(
        &self,
        queue: &str,
        hint: Arc<dyn Fn() + Send + Sync>,
        cx: &Context,
    ) -> Box<dyn Any + Send> {
        self.store.subscribe(queue, hint, cx)
    }
}

#[test]
fn an_outcome_whose_row_is_held_waits_without_a_second_reconcile_and_holds_up_no_other() {
    let watched = Watched { held: Arc::new(Mutex::new(Some("a"))), ..Watched::default() };
    let world = World { store: watched.store.clone(), time: ManualClock::new() };
    let probe: Probe<_> = Probe::new(&watched, |_, _| Ok(Action::Done));
    let manager = Manager::new().controller(probe);
    let stepper = manager.stepper(1, &world.time, 0).unwrap();
    world.enqueue(&["a", "b"]);
    assert_eq!(keys(stepper.run_for(MINUTE).unwrap()), ["a", "b"]);
    assert_eq!(world.summary().changes, 1);
    *watched.held.lock().unwrap() = None;
    assert_eq!((stepper.run_for(SECOND).unwrap().len(), world.summary().changes), (0, 0));
}

#[test]
fn a_backlog_is_read_about_once_whatever_the_hints_and_never_held_whole() {
    const KEYS: usize = 20_000;
    let watched = Watched::default();
    let numbers: Vec<String> = (0..KEYS).map(|number| number.to_string()).collect();
    watched.store.begin(QUEUE, &Vec::from_iter(numbers.iter().map(String::as_str))).commit();
    let (rows_read, store, ran) =
        (watched.rows_read.clone(), watched.store.clone(), AtomicUsize::new(0));
    let most_ahead = Arc::new(AtomicUsize::new(0));
    let ahead = most_ahead.clone();
    let probe: Probe<_, usize> = Probe::new(&watched, move |_, cx| {
        ahead.fetch_max(rows_read.load(SeqCst) - ran.fetch_add(1, SeqCst), SeqCst);
        store.enqueue(QUEUE, &[], cx).unwrap();
        Ok(Action::Done)
    });
    let manager = Manager::new().controller(probe);
    assert_eq!(
        manager.stepper(1, &ManualClock::new(), 0).unwrap().run_for(SECOND).unwrap().len(),
        KEYS
    );
    assert!(most_ahead.load(SeqCst) < 6000, "{most_ahead:?} rows were read ahead, or twice");
}

#[test]
fn a_stuck_key_with_many_changes_holds_up_no_other() {
    let world = World::owing(&["busy"]);
    let store = world.store.clone();
    let probe: Probe<_> = Probe::new(&world.store, |_, _| Ok(Action::Done));
    let manager = Manager::new().controller(probe);
    let stepper = manager.stepper(1, &world.time, 0).unwrap();
    store.begin(QUEUE, &["busy"; 10_000]).commit();
    world.enqueue(&["other"]);
    while let Some(step) = stepper.due().into_iter().find(|step| step.kind() != StepKind::Reconcile)
    {
        stepper.step(&step).unwrap();
    }
    assert_eq!(world.summary().changes, 2);
    assert_eq!(keys(stepper.run_for(SECOND).unwrap()), ["busy", "other"]);
}

#[test]
fn a_key_that_was_not_utf8_gives_up_and_runs_under_no_other_name() {
    let world = World::owing(&[&String::from_utf8_lossy(b"\xfeB"), "B"]);
    let probe: Probe<_, String> = Probe::new(&world.store, |_, _| Ok(Action::Done));
    let (reconciles, status) = world.live(&probe, SECOND);
    assert_eq!(keys(reconciles), ["B"]);
    assert!(status.failing[0].gave_up && status.failing[0].error.contains("UTF-8"));
}

#[test]
fn a_stored_timer_is_listed_and_a_retry_on_request_does_not_wait_for_it() {
    let world = World::owing(&["a"]);
    let mut probe = world.answering(Err("slow down"));
    probe.retry = Retry::NotBefore(DAY);
    world.live(&probe, MINUTE);
    // A new process, which knows the key only from the store.
    let manager = Manager::new().controller(probe);
    let stepper = manager.stepper(1, &world.time, 0).unwrap();
    stepper.run_for(MINUTE).unwrap();
    let scheduled = manager.handle().snapshot().controllers.remove(0).scheduled.remove(0);
    let left = DAY - 2 * MINUTE;
    assert_eq!((&*scheduled.key, scheduled.due_in, scheduled.cause), ("\"a\"", left, Cause::Retry));
    assert_eq!(manager.handle().key_status("Probe", "a").unwrap().next_run, Some(left));
    manager.handle().retry("Probe", "a").unwrap();
    let runs = stepper.run_for(DAY - SECOND).unwrap();
    assert_eq!(
        Vec::from_iter(runs.iter().map(|run| (&run.cause, run.attempt))),
        [(&Cause::Manual, 2)]
    );
    manager.handle().retry("Probe", "\"in no report\"").unwrap();
    assert_eq!(keys(stepper.run_for(Duration::ZERO).unwrap()), ["in no report"]);
}

#[test]
fn a_retry_on_any_replica_reaches_the_one_that_holds_the_shard() {
    let world = World::owing(&[]);
    let replicas = ["one", "two"].map(|name| {
        let mut probe = world.answering(Err("no"));
        probe.retry = Retry::OnChange;
        let election = Election::new(world.store.clone(), "work").identity(name).shards(2);
        Manager::new().controller(probe).election(election)
    });
    let steppers = replicas.each_ref().map(|replica| replica.stepper(1, &world.time, 0).unwrap());
    let runs_in_a_minute = || {
        let mut runs = [0; 2];
        for _ in 0..120 {
            for (stepper, runs) in steppers.iter().zip(&mut runs) {
                *runs += stepper.run_for(Duration::ZERO).unwrap().len();
            }
            world.time.advance(SECOND / 2);
        }
        runs
    };
    runs_in_a_minute();
    world.enqueue(&["a"]);
    let on_its_holder = runs_in_a_minute();
    assert_eq!(on_its_holder.iter().sum::<usize>(), 1);
    for replica in &replicas {
        replica.handle().retry("Probe", "a").unwrap();
        assert_eq!(runs_in_a_minute(), on_its_holder);
    }
    // The request has been served, so a takeover does not run the key again.
    let [one, two] = steppers;
    let (holder, other) = if on_its_holder[0] == 1 { (one, two) } else { (two, one) };
    drop(holder);
    assert_eq!(other.run_for(5 * MINUTE).unwrap(), []);
}

#[test]
fn a_key_that_recovered_on_another_replica_has_no_failures_here() {
    let world = World::owing(&["a"]);
    let mut probe = world.answering(Err("no"));
    probe.retry = Retry::OnChange;
    let manager = Manager::new().controller(probe);
    let stepper = manager.stepper(1, &world.time, 0).unwrap();
    let failures_later = || {
        stepper.run_for(5 * MINUTE).unwrap();
        manager.handle().key_status("Probe", "a").unwrap().failures
    };
    assert_eq!(failures_later(), 1);
    world.enqueue(&["a"]);
    assert_eq!(world.attempts(&world.answering(Ok(Action::Done)), SECOND), [1]);
    assert_eq!(failures_later(), 0);
}

#[test]
fn a_key_that_cannot_be_stored_has_its_failures_counted_in_memory() {
    let world = World::owing(&[]);
    let mut probe = world.answering(Err("no"));
    probe.retry = Retry::OnChange;
    probe.other_source = Some(Arc::new(|| source::every(DAY, "nul\0".to_owned())));
    let manager = Manager::new().controller(probe);
    let stepper = manager.stepper(1, &world.time, 0).unwrap();
    let runs = stepper.run_for(MINUTE).unwrap();
    assert_eq!(manager.handle().key_status("Probe", &runs[0].key).unwrap().failures, 1);
}

#[test]
fn a_key_that_no_report_names_is_retried_by_its_stored_text() {
    let world = World::owing(&[]);
    let probe: Probe<_, TenantId> = Probe::new(&world.store, |_, _| Ok(Action::Done));
    let manager = Manager::new().controller(probe);
    let stepper = manager.stepper(1, &world.time, 0).unwrap();
    stepper.run_for(SECOND).unwrap();
    manager.handle().retry("Probe", "7").unwrap();
    assert_eq!(keys(stepper.run_for(SECOND).unwrap()), ["TenantId(7)"]);
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct TenantId(u64);

impl std::fmt::Display for TenantId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

impl std::str::FromStr for TenantId {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse().map(Self)
    }
}
