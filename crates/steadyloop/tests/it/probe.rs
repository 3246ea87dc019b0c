//! A controller made of closures, and ways to run one.

use std::collections::BTreeSet;
use std::thread::JoinHandle;
use std::time::Duration;

use steadyloop::crossbeam_channel::{Receiver, unbounded};
use steadyloop::observe::{ControllerStatus, Notice, PastReconcile};
use steadyloop::step::{StepKind, Stepper};
use steadyloop::{
    Action, BoxError, Config, Context, Controller, Manager, ManagerHandle, ManualClock, Retry,
    RunError, Source, Sources, Stop, Trigger,
};

pub(crate) type Key = &'static str;
type Reconcile = dyn Fn(Key, &Context) -> Result<Action, BoxError> + Send + Sync;

pub(crate) struct Probe {
    sources: Box<dyn Fn() -> Source<'static, Key> + Send + Sync>,
    reconcile: Box<Reconcile>,
    config: Config,
    retry: Retry,
}

impl Probe {
    pub(crate) fn on(sources: impl Fn() -> Source<'static, Key> + Send + Sync + 'static) -> Self {
        Self {
            sources: Box::new(sources),
            reconcile: Box::new(|_, _| Ok(Action::Done)),
            config: Config::new(),
            retry: Retry::Backoff,
        }
    }

    pub(crate) fn on_handle() -> (Self, steadyloop::source::Handle<Key>) {
        let handle = steadyloop::source::Handle::new();
        let kept = handle.clone();
        (Self::on(move || kept.source()), handle)
    }

    pub(crate) fn doing(
        self,
        reconcile: impl Fn(Key, &Context) -> Result<Action, BoxError> + Send + Sync + 'static,
    ) -> Self {
        Self { reconcile: Box::new(reconcile), ..self }
    }

    pub(crate) fn configured(self, config: Config) -> Self {
        Self { config, ..self }
    }

    pub(crate) fn retrying(self, retry: Retry) -> Self {
        Self { retry, ..self }
    }

    pub(crate) fn manager(self) -> Manager<'static> {
        Manager::new().controller(self)
    }
}

impl Controller for Probe {
    type Key = Key;
    type Error = BoxError;

    fn sources(&self) -> Sources<'_, Key> {
        Sources::new().with((self.sources)())
    }

    fn reconcile(&self, key: &Key, cx: &Context) -> Result<Action, BoxError> {
        (self.reconcile)(key, cx)
    }

    fn config(&self) -> Config {
        self.config.clone()
    }

    fn retry(&self, _: &Key, _: &BoxError) -> Retry {
        self.retry
    }

    fn shard_bytes(&self, key: &Key) -> Vec<u8> {
        key.as_bytes().to_vec()
    }
}

pub(crate) fn keys(records: &[PastReconcile]) -> Vec<&str> {
    records.iter().map(|record| record.key.trim_matches('"')).collect()
}

/// The keys that run within `duration`, joined by spaces.
pub(crate) fn ran(stepper: &Stepper<'_>, duration: Duration) -> String {
    keys(&stepper.run_for(duration).unwrap()).join(" ")
}

/// Like [`ran`] with no time passing, and sorted, for when the seed decides the order.
pub(crate) fn ran_now(stepper: &Stepper<'_>) -> String {
    let records = stepper.run_for(Duration::ZERO).unwrap();
    let mut keys = keys(&records);
    keys.sort_unstable();
    keys.join(" ")
}

/// Takes every due step except those of one kind.
pub(crate) fn run_without(stepper: &Stepper<'_>, kind: StepKind) -> Vec<PastReconcile> {
    let mut records = Vec::new();
    while let Some(step) = stepper.due().into_iter().find(|step| step.kind() != kind) {
        records.extend(stepper.step(&step).unwrap());
    }
    records
}

/// Runs several steppers on one clock, and returns the keys that each reconciled.
pub(crate) fn run_all(
    steppers: &[&Stepper<'_>],
    time: &ManualClock,
    duration: Duration,
) -> Vec<BTreeSet<String>> {
    let mut seen = vec![BTreeSet::new(); steppers.len()];
    for _ in 0..=duration.as_millis() / 100 {
        for (stepper, seen) in steppers.iter().zip(&mut seen) {
            seen.extend(
                keys(&stepper.run_for(Duration::ZERO).unwrap()).into_iter().map(str::to_owned),
            );
        }
        time.advance(Duration::from_millis(100));
    }
    seen
}

pub(crate) fn numbered(prefix: &str, count: usize) -> Vec<Key> {
    (0..count).map(|number| &*format!("{prefix}{number}").leak()).collect()
}

pub(crate) fn status(manager: &Manager<'_>) -> ControllerStatus {
    manager.handle().snapshot().controllers.remove(0)
}

pub(crate) fn with_notices(manager: Manager<'_>) -> (Manager<'_>, Receiver<Notice>) {
    let (sender, notices) = unbounded();
    (manager.on_notice(move |notice| drop(sender.send(notice.clone()))), notices)
}

/// A manager on real threads.
pub(crate) struct Threaded {
    pub(crate) handle: ManagerHandle,
    pub(crate) trigger: Trigger,
    thread: JoinHandle<Result<(), RunError>>,
}

impl Threaded {
    pub(crate) fn start(manager: Manager<'static>, workers: usize) -> Self {
        let (trigger, stop) = Stop::new();
        let handle = manager.handle();
        let thread = crate::spawn(move || manager.run_until(workers, &stop));
        Self { handle, trigger, thread }
    }

    pub(crate) fn stop(self) -> Result<(), RunError> {
        self.trigger.stop();
        self.join()
    }

    pub(crate) fn join(self) -> Result<(), RunError> {
        self.thread.join().unwrap()
    }
}
