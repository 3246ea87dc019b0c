//! Work that has a thread of its own, and is restarted when it fails.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::registry::Registry;
use crate::backoff::Backoff;
use crate::context::Context;
use crate::election::HeldLeases;
use crate::failure::{BoxError, Panic, repeat_level, report};
use crate::notify::Notify;
use crate::observe::{Activity, NoticeKind, Reporter, Subject, TaskState, TaskStatus};

/// A task that has run for this long counts as well again, and starts its backoff afresh.
const HEALTHY_AFTER: Duration = Duration::from_secs(60);

type Body<'a> = Box<dyn FnMut(&Context) -> Result<(), BoxError> + Send + 'a>;

pub(super) struct Task<'a> {
    pub(super) record: Arc<TaskRecord>,
    runs: Runs,
    /// Never locked: it only makes the manager `Sync`.
    body: Mutex<Body<'a>>,
}

/// What snapshots read of a task.
pub(super) struct TaskRecord {
    pub(super) name: Arc<str>,
    state: Mutex<TaskState>,
    activity: Arc<Activity>,
}

pub(super) enum Runs {
    OnEveryReplica,
    OnTheLeader,
}

impl TaskRecord {
    pub(super) fn status(&self, now: Instant) -> TaskStatus {
        let state = *self.state.lock();
        let has_recovered = self.activity.busy_for(now).is_some_and(|ran| ran >= HEALTHY_AFTER);
        let last_error = self.activity.last_error().filter(|_| !has_recovered);
        TaskStatus { name: Arc::clone(&self.name), state, last_error }
    }
}

impl<'a> Task<'a> {
    pub(super) fn new<E: Into<BoxError>>(
        name: &str,
        runs: Runs,
        mut work: impl FnMut(&Context) -> Result<(), E> + Send + 'a,
        registry: &Registry,
    ) -> Self {
        let body: Body<'a> = Box::new(move |cx| work(cx).map_err(Into::into));
        let state = Mutex::new(TaskState::Waiting);
        let record = Arc::new(TaskRecord { name: name.into(), state, activity: Arc::default() });
        registry.update(|state| state.tasks.push(Arc::clone(&record)));
        Self { record, runs, body: Mutex::new(body) }
    }

    pub(super) fn run(mut self, cx: &Context, leases: Option<&HeldLeases>, reporter: &Reporter) {
        let name = Arc::clone(&self.record.name);
        let subject = Subject { reporter: reporter.clone(), name, source: None, stuck_after: None };
        let _watch = self.record.activity.watch(subject, cx.clock());
        match (&self.runs, leases) {
            (Runs::OnTheLeader, Some(leases)) => self.run_in_each_term(cx, leases, reporter),
            _ => self.supervise(cx, reporter),
        }
    }

    fn run_in_each_term(&mut self, cx: &Context, leases: &HeldLeases, reporter: &Reporter) {
        let notify = Notify::default();
        leases.notify_on_change(&notify);
        let _wake_on_stop = notify.notify_on(cx.stop());
        while notify.handle(|| !cx.stop().is_stopped()) {
            if let Some(term) = leases.term(0)
                && let Some(in_flight) = term.enter(cx.now())
            {
                let leading = cx.under_term(&term);
                self.supervise(&leading, reporter);
                drop(in_flight);
                // Work that has finished does not run again in the same term.
                leading.stop().wait();
                *self.record.state.lock() = TaskState::Waiting;
            }
            notify.wait();
        }
    }

    fn supervise(&mut self, cx: &Context, reporter: &Reporter) {
        let TaskRecord { name, state, activity } = &*self.record;
        let body = self.body.get_mut();
        let backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(30)).jitter(0.1);
        let mut failures: u32 = 0;
        loop {
            let started = cx.now();
            let attempt = Context { attempt: failures.saturating_add(1), ..cx.clone() };
            *state.lock() = TaskState::Running;
            let busy = activity.busy(started);
            let result =
                Panic::catch(|| body(&attempt).map_err(|error| report(&*error).to_string()));
            drop(busy);
            let result = result.unwrap_or_else(|panic| {
                reporter.tell(NoticeKind::Panic(panic.clone()), name, Vec::new());
                Err(panic.to_string())
            });
            let Some(problem) = result.err().filter(|_| !cx.stop().is_stopped()) else {
                break;
            };
            let was_healthy = cx.now() - started >= HEALTHY_AFTER;
            failures = if was_healthy { 1 } else { failures.saturating_add(1) };
            let delay = backoff.delay(failures, cx.random());
            *state.lock() = TaskState::Restarting;
            activity.fail(&problem, failures);
            // Off this thread, which may be holding a lock's term.
            let task = Arc::clone(name);
            reporter.log(move || log::log!(repeat_level(failures), task = &*task; "{problem} (restarting in {delay:.1?})"));
            if cx.sleep(delay).is_err() {
                break;
            }
        }
        activity.clear_error();
        *state.lock() = TaskState::Finished;
    }
}
