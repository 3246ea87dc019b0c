//! Decides when the scheduler compares its tasks with the master's: on request, and on a timer.
//!
//! Requests coalesce, runs start a cooldown apart, and a request aborts the run in progress.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use steadyloop::service::{OperationStatus, Operations};
use steadyloop::{Action, Backoff, BoxError, Context, Controller, Sources, Stopped, source};

type Run = dyn Fn(&Context) -> Result<(), BoxError> + Send + Sync;

pub(crate) struct Reconciliation {
    run: Arc<Run>,
    cooldown: Duration,
    period: Duration,
    state: Mutex<State>,
    requests: source::Handle<()>,
    /// Off the controller's worker, which so stays free to abort a run.
    runs: Operations<(), ()>,
}

#[derive(Default)]
struct State {
    is_requested: bool,
    is_unfinished: bool,
    started: Option<Instant>,
}

impl Reconciliation {
    /// The first run is made at once.
    pub(crate) fn new(
        cooldown: Duration,
        period: Duration,
        run: impl Fn(&Context) -> Result<(), BoxError> + Send + Sync + 'static,
    ) -> Self {
        let runs = Operations::new("reconciliation").backoff(Backoff::new(cooldown, period));
        let (run, state, requests) = (Arc::new(run), Mutex::default(), source::Handle::new());
        requests.add(());
        Self { run, cooldown, period, state, requests, runs }
    }

    pub(crate) fn request(&self) {
        self.state.lock().unwrap().is_requested = true;
        self.requests.add(());
    }
}

impl Controller for Reconciliation {
    type Key = ();
    type Error = Stopped;

    fn sources(&self) -> Sources<'_, ()> {
        Sources::new().with(self.requests.source()).with(self.runs.source())
    }

    fn reconcile(&self, (): &(), cx: &Context) -> Result<Action, Stopped> {
        let (mut state, now, run) = (self.state.lock().unwrap(), cx.now(), self.run.clone());
        if state.is_unfinished && !state.is_requested {
            // This collects the result, or starts a failed run again once its backoff is over.
            let run = run.clone();
            if self.runs.ensure(cx, &(), move |cx| run(cx)) != OperationStatus::Done(()) {
                return Ok(Action::Done);
            }
            state.is_unfinished = false;
        }
        let pause = if state.is_requested { self.cooldown } else { self.period };
        if let Some(due) = state.started.map(|started| started + pause).filter(|due| *due > now) {
            return Ok(Action::RequeueAfter(due - now));
        }
        *state = State { is_requested: false, is_unfinished: true, started: Some(now) };
        self.runs.replace(cx, &(), move |cx| run(cx));
        Ok(Action::Done)
    }
}

#[cfg(test)]
mod tests {
    use steadyloop::Manager;
    use steadyloop::crossbeam_channel::unbounded;
    use steadyloop::service::Operation;

    use super::*;
    use crate::testing::{SECOND, on_manual_clock};

    #[test]
    fn requests_coalesce_wait_out_the_cooldown_and_abort_the_run() {
        let ((cx, time), (report, events)) = (on_manual_clock(), unbounded());
        let reconciliation = Reconciliation::new(SECOND, 60 * SECOND, move |cx| {
            report.send("began")?;
            cx.stop().wait();
            Ok(report.send("aborted")?)
        });
        reconciliation.reconcile(&(), &cx).unwrap();
        assert_eq!(events.recv(), Ok("began"));
        for _ in 0..3 {
            reconciliation.request();
            assert_eq!(reconciliation.reconcile(&(), &cx), Ok(Action::RequeueAfter(SECOND)));
        }
        time.advance(SECOND);
        reconciliation.reconcile(&(), &cx).unwrap();
        assert_eq!([events.recv(), events.recv()], [Ok("aborted"), Ok("began")]);

        // The three requests have been answered, and the timer aborts nothing.
        time.advance(600 * SECOND);
        assert_eq!(reconciliation.reconcile(&(), &cx), Ok(Action::Done));
        assert_eq!(reconciliation.state.lock().unwrap().started, Some(time.now() - 600 * SECOND));
    }

    #[test]
    fn the_timer_runs_it_with_no_request() {
        let ((cx, time), (report, runs)) = (on_manual_clock(), unbounded());
        let reconciliation =
            Reconciliation::new(SECOND, 5 * SECOND, move |cx| Ok(report.send(cx.now())?));
        let manager = Manager::new().context(&cx).controller(reconciliation);
        let _running = Operation::start(&cx, "manager", |cx| manager.run_until(1, cx.stop()));
        let first = runs.recv().unwrap();
        time.wait_for_timer(5 * SECOND);
        time.advance(5 * SECOND);
        assert_eq!(runs.recv(), Ok(first + 5 * SECOND));
    }
}
