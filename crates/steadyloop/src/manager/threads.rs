//! The driver that gives every part of a manager a thread.

use std::sync::Arc;
use std::thread::{self, Scope, ScopedJoinHandle};
use std::time::Duration;

use crossbeam_channel::Receiver;

use super::registry::Phase;
use super::{Manager, Message, Registered, RunError, Settings};
use crate::clock::Alarm;
use crate::context::Context;
use crate::election::{Campaign, HeldLeases};
use crate::observe::{Notice, NoticeKind};
use crate::runtime::{Instance, Monitor};
use crate::stop::{Stop, Trigger};
use crate::thread_name::thread_name;

const SLOW_STOP: Duration = Duration::from_secs(5);

/// Blocks for the next message, or returns `None` when the user asks for a stop.
type NextMessage<'a> = &'a mut dyn FnMut(&Receiver<Message>) -> Option<Message>;

/// What the threads of one run share.
struct Run<'a> {
    settings: &'a Settings,
    workers: usize,
    leases: Option<Arc<HeldLeases>>,
    /// Fires when the stop is asked for. Sources end, and a drain begins if one is wanted.
    closing: Stop,
    /// Fires when the work itself must stop: at once, or when the time for the drain is up.
    stop: Stop,
}

/// Threads that are joined when this is dropped. Leaving a scope would only wait for their closures.
struct Threads<'scope, 'env> {
    scope: &'scope Scope<'scope, 'env>,
    started: Vec<ScopedJoinHandle<'scope, ()>>,
}

pub(super) fn run(
    mut manager: Manager<'_>,
    workers: usize,
    next_message: NextMessage<'_>,
) -> Result<(), RunError> {
    let (controllers, tasks) =
        (std::mem::take(&mut manager.controllers), std::mem::take(&mut manager.tasks));
    let (settings, inbox) = (&manager.settings, &manager.inbox);
    let registry = &settings.handle.registry;
    let fail = |error: &RunError| registry.update(|it| it.end(Some(format!("{error:?}").into())));
    let mut campaign = settings.prepare(workers, &settings.cx).inspect_err(fail)?;
    let (stop_now, stop) = Stop::new();
    let (close, closing) = stop.child();
    let run =
        Run { settings, workers, leases: campaign.as_ref().map(Campaign::leases), closing, stop };

    let result = thread::scope(|scope| {
        let run = &run;
        // Dropped in reverse: the work is stopped and joined while the lock is still renewed.
        let mut campaigning = Threads::new(scope);
        let (_end_campaign, campaign_cx) = settings.cx.child();
        let (mut tasking, mut working) = (Threads::new(scope), Threads::new(scope));
        let stop_now = stop_now;

        registry.update(|state| state.phase = Phase::Running);
        let serve = || {
            for registered in controllers {
                run.start_controller(registered, &mut working)?;
            }
            for task in tasks {
                let cx = settings.cx.with_stop(&run.stop);
                tasking.spawn(&Arc::clone(&task.name), "task", move || {
                    task.run(&cx, run.leases.as_deref(), &settings.observers)
                })?;
            }
            if let Some(campaign) = &mut campaign {
                campaigning.spawn("election", "", move || {
                    while campaign_cx.sleep(campaign.round(&campaign_cx)).is_ok() {
                        if run.closing.is_stopped() {
                            campaign.withdraw();
                        }
                    }
                })?;
            }
            loop {
                match next_message(inbox) {
                    Some(Message::Start(registered)) => {
                        run.start_controller(*registered, &mut working)?
                    }
                    Some(Message::Fatal(error)) => return Err(error),
                    None => return Ok(()),
                }
            }
        };
        let result = { serve }().inspect_err(fail);
        registry.update(|state| state.end(None));

        if let (Ok(()), Some(limit)) = (&result, settings.drain) {
            let _time_is_up = fire_after(&stop_now, limit, &settings.cx);
            close.stop();
            working.join();
        }
        result
    });
    if let Some(campaign) = &mut campaign {
        campaign.resign(&settings.cx);
    }
    // A failure during the stop, such as lost leadership in a drain, still counts.
    let late = inbox.try_iter().filter_map(|message| match message {
        Message::Fatal(error) => Some(error),
        Message::Start(_) => None,
    });
    result.and(late.last().map_or(Ok(()), Err))
}

impl Run<'_> {
    fn start_controller<'scope>(
        &'scope self,
        registered: Registered<'scope>,
        threads: &mut Threads<'scope, '_>,
    ) -> Result<(), RunError> {
        let random = self.settings.cx.random.fork();
        threads.spawn(&Arc::clone(&registered.name), "", move || {
            let cx = Context { random, ..self.settings.cx.clone() };
            let Err(error) = self.run_controller(&registered, &cx) else {
                return;
            };
            let problem: Arc<str> = format!("{error:?}").into();
            if registered.own_stop.is_some() {
                log::error!(controller = &*registered.name; "{problem}");
                let _ = registered.error.set(problem);
            } else {
                // Before the controller leaves the registry, or the rest could look ready.
                self.settings.handle.registry.update(|state| state.end(Some(problem)));
                let _ = self.settings.handle.inbox.send(Message::Fatal(error));
            }
        })
    }

    fn run_controller(&self, registered: &Registered<'_>, cx: &Context) -> Result<(), RunError> {
        let own_stop = registered.own_stop.clone().unwrap_or_else(Stop::never);
        let (stop_now, stop) = own_stop.or(&self.stop).child();
        let (cut_off, cutoff) = Stop::new();
        let closing = self.closing.or(&stop);
        let cx = Context { stop, cutoff, ..cx.clone() };
        let launch =
            self.settings.launch(registered, self.workers, self.leases.clone(), cx.clone());
        let instance = &*registered.controller.launch(launch)?;
        let registry = &self.settings.handle.registry;
        registry.update_member(registered.id, |member| member.monitor = Some(instance.monitor()));

        let _wake_on_close = instance.notify().notify_on(&closing);
        let _wind_down = self.wind_down_on_stop(&registered.name, instance.monitor(), cut_off, &cx);
        thread::scope(|scope| {
            let (mut workers, mut producers) = (Threads::new(scope), Threads::new(scope));
            let started = (0..instance.workers()).try_for_each(|number| {
                workers.spawn(&registered.name, &number.to_string(), move || instance.work(number))
            });
            let result = started
                .and_then(|()| self.dispatch(registered, instance, &closing, &mut producers));
            if result.is_err() {
                stop_now.stop();
            }
            // A stop reaches `closing` before it reaches `cx`, so its origins are asked.
            let drain = result.is_ok() && !self.stop.is_stopped() && !own_stop.is_stopped();
            instance.close(drain);
            if drain {
                producers.join();
                instance.drain();
            }
            result
        })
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
        let (mut is_ready, real_time) = (false, Context::new(closing));
        loop {
            instance.notify().wait();
            for producer in instance.dispatch()? {
                producers.spawn(&registered.name, &Arc::clone(producer.name()), move || {
                    producer.run()
                })?;
            }
            if !is_ready && instance.is_ready() {
                is_ready = true;
                self.settings.handle.registry.update_member(registered.id, |it| it.ready = true);
            }
            if closing.is_stopped() {
                return Ok(());
            }
            if let Some(pause) = Some(instance.pause()).filter(|pause| !pause.is_zero()) {
                let _ = real_time.sleep(pause);
            }
        }
    }

    /// Once `cx` stops: ends the queue, cuts off requests after the grace, and reports a slow stop.
    fn wind_down_on_stop(
        &self,
        name: &Arc<str>,
        monitor: Arc<dyn Monitor>,
        cut_off: Trigger,
        cx: &Context,
    ) -> impl Sized + use<> {
        let (observers, name, watched) =
            (self.settings.observers.clone(), Arc::clone(name), Arc::clone(&monitor));
        let slow_stop = cx.clock.alarm(move |_| {
            let (name, keys) = (Arc::clone(&name), watched.processing_keys());
            observers.announce(&Notice { kind: NoticeKind::SlowStop, name, keys });
            None
        });
        let cutoff = cx.clock.alarm(move |_| {
            cut_off.stop();
            None
        });
        let alarms = Arc::new((cutoff, slow_stop));
        let (set, clock, grace) = (Arc::downgrade(&alarms), cx.clock.clone(), self.settings.grace);
        let hook = cx.stop().on_stop(move || {
            monitor.end_queue();
            if let Some((cutoff, slow_stop)) = set.upgrade().as_deref()
                && !monitor.processing_keys().is_empty()
            {
                cutoff.fire_by(clock.deadline(grace));
                slow_stop.fire_by(clock.deadline(SLOW_STOP));
            }
        });
        (hook, alarms)
    }
}

fn fire_after(trigger: &Trigger, delay: Duration, cx: &Context) -> Alarm {
    let trigger = trigger.clone();
    let alarm = cx.clock.alarm(move |_| {
        trigger.stop();
        None
    });
    alarm.fire_by(cx.clock.deadline(delay));
    alarm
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
            log::error!("a thread of the manager panicked");
        }
    }
}

impl Drop for Threads<'_, '_> {
    fn drop(&mut self) {
        self.join();
    }
}
