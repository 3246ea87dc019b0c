//! The driver that gives every part of a manager a thread.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, Scope, ScopedJoinHandle};
use std::time::Duration;

use crossbeam_channel::Receiver;

use super::registry::Phase;
use super::slow_stop::{SlowStopWatch, set_on_stop};
use super::task::Task;
use super::{Manager, Message, Registered, RunError, Settings};
use crate::context::Context;
use crate::election::{Campaign, HeldLeases};
use crate::failure::{Panic, safe_log};
use crate::observe::{NoticeKind, Reporter, TaskState};
use crate::runtime::Instance;
use crate::stop::{Stop, Trigger};
use crate::thread_name::thread_name;

/// A slow stop names a hook only if it has been in one call for this long.
const SLOW_HOOK: Duration = Duration::from_secs(1);

/// Blocks for the next message, or returns `None` when the user asks for a stop.
type NextMessage<'a> = &'a mut dyn FnMut(&Receiver<Message>) -> Option<Message>;

/// What the threads of one run share.
struct Run<'a> {
    settings: &'a Settings,
    inbox: &'a Receiver<Message>,
    workers: usize,
    reporter: Reporter,
    leases: Option<Arc<HeldLeases>>,
    /// Fires when the stop is asked for. Sources end, and a drain begins if one is wanted.
    closing: (Trigger, Stop),
    /// Fires when the work itself must stop: at once, or when the time for the drain is up.
    stop: (Trigger, Stop),
    awaits_operations: Arc<AtomicBool>,
}

/// Threads that are joined when this is dropped. Leaving a scope would only wait for their closures.
struct Threads<'scope, 'env> {
    scope: &'scope Scope<'scope, 'env>,
    started: Vec<ScopedJoinHandle<'scope, ()>>,
}

/// Runs its closure when it is dropped, so that a panic too lets threads end before they are joined.
struct OnExit<F: FnMut()>(F);

pub(super) fn run(
    mut manager: Manager<'_>,
    workers: usize,
    next_message: NextMessage<'_>,
) -> Result<(), RunError> {
    let controllers = std::mem::take(&mut manager.controllers);
    let tasks = std::mem::take(&mut manager.tasks);
    let (settings, inbox) = (&manager.settings, &manager.inbox);
    let fail = |error: &RunError| settings.end_with(error);
    let reporter = Reporter::new(&settings.observers, settings.cx.clock(), false);
    let mut campaign = settings.prepare(workers, &reporter, &settings.cx).inspect_err(fail)?;
    let _timer_thread =
        settings.cx.clock.keep_thread().map_err(RunError::no_thread).inspect_err(fail)?;
    let stop = Stop::new();
    let leases = campaign.as_ref().map(Campaign::leases);
    let run = Run {
        settings,
        inbox,
        workers,
        reporter,
        leases,
        closing: stop.1.child(),
        stop,
        awaits_operations: Arc::default(),
    };

    let result = thread::scope(|scope| {
        let reporter = &run.reporter;
        let mut helpers = Threads::new(scope);
        let _close_mailboxes = OnExit(|| reporter.close());
        for mailbox in reporter.mailboxes() {
            helpers.spawn(mailbox.name(), "", move || reporter.serve(mailbox)).inspect_err(fail)?;
        }
        settings
            .handle
            .registry
            .update(|state| state.mailboxes = reporter.mailboxes().cloned().collect());
        let _slow_stop = run.watch_for_slow_stop();
        let result = run.serve(controllers, tasks, campaign.as_mut(), next_message);
        if let Some(campaign) = &mut campaign {
            campaign.resign(&settings.cx);
        }
        reporter.flush();
        result
    });
    // A failure during the stop, such as lost leadership in a drain, still counts.
    let late = inbox.try_iter().filter_map(|message| match message {
        Message::Fatal(error) => Some(error),
        Message::Start(_) => None,
    });
    result.and(late.last().map_or(Ok(()), Err))
}

impl Settings {
    fn end_with(&self, error: &RunError) {
        self.handle.registry.update(|state| state.end(Some(format!("{error:?}").into())));
    }
}

impl Run<'_> {
    /// Runs the controllers, the tasks and the election until the stop, and joins them.
    fn serve(
        &self,
        controllers: Vec<Registered<'_>>,
        tasks: Vec<Task<'_>>,
        campaign: Option<&mut Campaign>,
        next_message: NextMessage<'_>,
    ) -> Result<(), RunError> {
        let Settings { cx, handle, drain, .. } = self.settings;
        thread::scope(|scope| {
            // Dropped in reverse: the work is stopped and joined while the lock is still renewed.
            let mut election_thread = Threads::new(scope);
            let (_end_campaign, campaign_cx) = cx.child();
            let _wait_for_operations = OnExit(|| self.wait_for_operations());
            let mut task_threads = Threads::new(scope);
            let mut controller_threads = Threads::new(scope);
            let _stop_work = OnExit(|| cx.clock.stop(&self.stop.0));

            handle.registry.update(|state| state.phase = Phase::Running);
            let start_and_listen = || {
                for registered in controllers {
                    self.start_controller(registered, &mut controller_threads)?;
                }
                for task in tasks {
                    let cx = cx.with_stop(&self.stop.1);
                    task_threads.spawn(&Arc::clone(&task.record.name), "task", move || {
                        task.run(&cx, self.leases.as_deref(), &self.reporter)
                    })?;
                }
                if let Some(campaign) = campaign {
                    election_thread
                        .spawn("election", "", move || self.campaign(campaign, &campaign_cx))?;
                }
                loop {
                    match next_message(self.inbox) {
                        Some(Message::Start(registered)) => {
                            self.start_controller(*registered, &mut controller_threads)?
                        }
                        Some(Message::Fatal(error)) => return Err(error),
                        None => return Ok(()),
                    }
                }
            };
            let result = { start_and_listen }().inspect_err(|error| self.settings.end_with(error));
            handle.registry.update(|state| state.end(None));

            if let (Ok(()), Some(limit)) = (&result, drain) {
                let time_is_up = cx.clock.stop_alarm(&self.stop.1);
                time_is_up.fire_by(cx.clock.deadline(*limit));
                self.closing.0.stop();
                controller_threads.join();
            }
            result
        })
    }

    fn campaign(&self, campaign: &mut Campaign, cx: &Context) {
        while cx.sleep(campaign.round(self.settings.handle.registry.is_ready(), cx)).is_ok() {
            if self.closing.1.is_stopped() {
                campaign.withdraw();
            }
        }
    }

    /// Waits for the operations that reconciles started under a lock, and that outlive their controllers.
    fn wait_for_operations(&self) {
        if let Some(leases) = &self.leases {
            self.awaits_operations.store(true, Ordering::Relaxed);
            leases.wait_for_work();
            self.awaits_operations.store(false, Ordering::Relaxed);
        }
    }

    /// For all but the controllers, each of which names its own keys and sources.
    fn watch_for_slow_stop(&self) -> SlowStopWatch {
        let registry = Arc::clone(&self.settings.handle.registry);
        let awaits_operations = Arc::clone(&self.awaits_operations);
        let still_running = move || {
            let snapshot = registry.snapshot_without_controllers();
            let tasks = snapshot.tasks.iter().filter(|task| task.state == TaskState::Running);
            let helpers =
                snapshot.helpers.iter().filter(|helper| helper.busy_for >= Some(SLOW_HOOK));
            let lock =
                snapshot.election.iter().filter(|election| election.busy_for >= Some(SLOW_HOOK));
            let operations = awaits_operations
                .load(Ordering::Relaxed)
                .then(|| "a background operation".to_owned());
            (tasks.map(|task| format!("task {}", task.name)))
                .chain(helpers.map(|helper| helper.name.to_string()))
                .chain(lock.map(|election| format!("lock {}", election.name)))
                .chain(operations)
                .collect()
        };
        let reporting = (&self.reporter, self.settings.cx.clock());
        SlowStopWatch::new(&"the manager".into(), &self.stop.1, reporting, still_running)
    }

    /// Fails only for a controller that the manager cannot do without.
    fn start_controller<'scope>(
        &'scope self,
        registered: Registered<'scope>,
        threads: &mut Threads<'scope, '_>,
    ) -> Result<(), RunError> {
        let cx = Context { random: self.settings.cx.random.fork(), ..self.settings.cx.clone() };
        // Sent once the thread exists, so that a controller which gets none can still be told.
        let (give, given) = crossbeam_channel::bounded::<Registered<'scope>>(1);
        let started = threads.spawn(&registered.name, "", move || {
            let Ok(registered) = given.recv() else {
                return;
            };
            let ran = Panic::catch(|| self.run_controller(&registered, &cx));
            let ran = ran.unwrap_or_else(|panic| {
                Err(RunError::panicked(&registered.name, "running", panic))
            });
            if let Err(error) = ran.or_else(|error| self.contain_failure(&registered, error)) {
                // Before the controller leaves the registry, or the rest could look ready.
                self.settings.end_with(&error);
                let _ = self.settings.handle.inbox.send(Message::Fatal(error));
            }
        });
        match started {
            Ok(()) => {
                let _ = give.send(registered);
                Ok(())
            }
            Err(error) => self.contain_failure(&registered, error),
        }
    }

    /// The failure of a controller that a handle started goes to that handle, and ends nothing else.
    fn contain_failure(
        &self,
        registered: &Registered<'_>,
        error: RunError,
    ) -> Result<(), RunError> {
        if registered.own_stop.is_none() {
            return Err(error);
        }
        let problem: Arc<str> = format!("{error:?}").into();
        let _ = registered.error.set(Arc::clone(&problem));
        self.reporter.announce(NoticeKind::Ended(problem), &registered.name, Vec::new());
        Ok(())
    }

    fn run_controller(&self, registered: &Registered<'_>, cx: &Context) -> Result<(), RunError> {
        let own_stop = registered.own_stop.clone().unwrap_or_else(Stop::never);
        let (stop_now, stop) = own_stop.or(&self.stop.1).child();
        let (_cut_off, cutoff) = Stop::new();
        let closing = self.closing.1.or(&stop);
        let cx = Context { stop, cutoff, ..cx.clone() };
        // Declared first, so that it also sees an informer that is slow to stop.
        let _slow_stop: SlowStopWatch;
        let instance =
            &*registered.launch(self.workers, &self.reporter, self.leases.clone(), cx.clone())?;
        let registry = &self.settings.handle.registry;
        registry.attach(registered.id, instance.monitor());

        let monitor = instance.monitor();
        let reporting = (&self.reporter, cx.clock());
        _slow_stop = SlowStopWatch::new(&registered.name, cx.stop(), reporting, move || {
            monitor.busy_parts()
        });
        let monitor = instance.monitor();
        let _end_queue = cx.stop().on_stop_inline(move || monitor.end_queue());
        let grace = Arc::new(cx.clock.stop_alarm(cx.cutoff()));
        let _begin_grace = set_on_stop(&grace, self.settings.grace, cx.stop(), cx.clock());
        let _wake_on_close = instance.notify().notify_on(&closing);
        let result = thread::scope(|scope| {
            let mut workers = Threads::new(scope);
            let mut producers = Threads::new(scope);
            let mut run_until_closed = || {
                for number in 0..instance.workers() {
                    workers.spawn(&registered.name, &number.to_string(), move || {
                        instance.work(number)
                    })?;
                }
                self.dispatch(registered, instance, &closing, &mut producers)?;
                // A stop may reach `closing` before it reaches `cx`, so its origins are asked.
                let drain = !self.stop.1.is_stopped() && !own_stop.is_stopped();
                instance.close(drain);
                if drain {
                    producers.join();
                    instance.drain()?;
                }
                Ok(())
            };
            let ran = Panic::catch(&mut run_until_closed);
            let result = ran.unwrap_or_else(|panic| {
                Err(RunError::panicked(&registered.name, "running", panic))
            });
            if result.is_err() {
                cx.clock.stop(&stop_now);
                instance.close(false);
            }
            workers.join();
            instance.report_left_keys(self.settings.drain.is_some() && !own_stop.is_stopped());
            result
        });
        instance.flush(&cx);
        result
    }

    /// Moves changes into the controller's queue until it closes.
    fn dispatch<'scope, 'a: 'scope>(
        &self,
        registered: &Registered<'_>,
        instance: &dyn Instance<'a>,
        closing: &Stop,
        producers: &mut Threads<'scope, '_>,
    ) -> Result<(), RunError> {
        // Pauses save the processor's time, so they take real time whatever the manager's clock.
        let real_time = Context::new(closing);
        let mut is_ready = false;
        loop {
            instance.notify().wait();
            for producer in instance.dispatch()? {
                let running = Arc::clone(&producer);
                let started =
                    producers.spawn(&registered.name, producer.name(), move || running.run());
                started.or_else(|error| producer.not_started(error))?;
            }
            if !is_ready && instance.is_ready() {
                is_ready = true;
                self.settings
                    .handle
                    .registry
                    .update_member(registered.id, |member| member.ready = true);
            }
            if closing.is_stopped() {
                return Ok(());
            }
            if let Some(pause) = Some(instance.pause()).filter(|pause| !pause.is_zero()) {
                let _ = real_time.sleep(pause);
            }
        }
    }
}

impl<F: FnMut()> Drop for OnExit<F> {
    fn drop(&mut self) {
        (self.0)();
    }
}

impl<'scope, 'env> Threads<'scope, 'env> {
    fn new(scope: &'scope Scope<'scope, 'env>) -> Self {
        Self { scope, started: Vec::new() }
    }

    fn spawn(
        &mut self,
        name: &str,
        role: &str,
        work: impl FnOnce() + Send + 'scope,
    ) -> Result<(), RunError> {
        self.started.extract_if(.., |thread| thread.is_finished()).for_each(Self::join_one);
        let builder = thread::Builder::new().name(thread_name(name, role));
        self.started.push(builder.spawn_scoped(self.scope, work).map_err(RunError::no_thread)?);
        Ok(())
    }

    fn join(&mut self) {
        self.started.drain(..).for_each(Self::join_one);
    }

    fn join_one(thread: ScopedJoinHandle<'_, ()>) {
        if thread.join().is_err() {
            safe_log!(log::Level::Error, "a thread of the manager panicked");
        }
    }
}

impl Drop for Threads<'_, '_> {
    fn drop(&mut self) {
        self.join();
    }
}
