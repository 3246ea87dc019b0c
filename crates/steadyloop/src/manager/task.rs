//! Work that has a thread of its own, and is restarted when it fails.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::Observers;
use crate::backoff::Backoff;
use crate::context::Context;
use crate::election::HeldLeases;
use crate::failure::{BoxError, Panic, repeat_level, report};
use crate::notify::Notify;
use crate::observe::{Notice, NoticeKind};

/// A task that ran for this long before it failed starts its backoff afresh.
const HEALTHY_AFTER: Duration = Duration::from_secs(60);

type Body<'a> = Box<dyn FnMut(&Context) -> Result<(), BoxError> + Send + 'a>;

pub(super) struct Task<'a> {
    pub(super) name: Arc<str>,
    runs: Runs,
    /// Never locked: it only makes the manager `Sync`.
    body: Mutex<Body<'a>>,
}

pub(super) enum Runs {
    OnEveryReplica,
    OnTheLeader,
}

impl<'a> Task<'a> {
    pub(super) fn new<E: Into<BoxError>>(
        name: &str,
        runs: Runs,
        mut work: impl FnMut(&Context) -> Result<(), E> + Send + 'a,
    ) -> Self {
        let body: Body<'a> = Box::new(move |cx| work(cx).map_err(Into::into));
        Self { name: name.into(), runs, body: Mutex::new(body) }
    }

    pub(super) fn run(mut self, cx: &Context, leases: Option<&HeldLeases>, observers: &Observers) {
        match (&self.runs, leases) {
            (Runs::OnTheLeader, Some(leases)) => self.run_in_each_term(cx, leases, observers),
            _ => self.supervise(cx, observers),
        }
    }

    fn run_in_each_term(&mut self, cx: &Context, leases: &HeldLeases, observers: &Observers) {
        let notify = Notify::default();
        leases.notify_on_change(&notify);
        let _wake_on_stop = notify.notify_on(cx.stop());
        while notify.handle(|| !cx.stop().is_stopped()) {
            if let Some(term) = leases.terms().swap_remove(0)
                && let Some(in_flight) = term.enter(cx.now())
            {
                let leading = cx.under_term(&term);
                self.supervise(&leading, observers);
                drop(in_flight);
                // Work that has finished does not run again in the same term.
                leading.stop().wait();
            }
            notify.wait();
        }
    }

    fn supervise(&mut self, cx: &Context, observers: &Observers) {
        let (name, body) = (&self.name, self.body.get_mut());
        let backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(30)).jitter(0.1);
        let mut failures: u32 = 0;
        loop {
            let started = cx.now();
            let attempt = Context { attempt: failures.saturating_add(1), ..cx.clone() };
            let result = Panic::catch(|| body(&attempt)).unwrap_or_else(|panic| {
                let kind = NoticeKind::Panic(panic.clone());
                observers.tell(&Notice { kind, name: Arc::clone(name), keys: Vec::new() });
                Err(panic.into())
            });
            let Some(error) = result.err().filter(|_| !cx.stop().is_stopped()) else {
                return;
            };
            let was_healthy = cx.now() - started >= HEALTHY_AFTER;
            failures = if was_healthy { 1 } else { failures.saturating_add(1) };
            let delay = backoff.delay(failures, cx.random());
            let level = repeat_level(failures);
            log::log!(level, task = &**name; "{} (restarting in {delay:.1?})", report(&*error));
            if cx.sleep(delay).is_err() {
                return;
            }
        }
    }
}
