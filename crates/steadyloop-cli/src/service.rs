//! The one place where a long-running command's manager is run and stopped.

use std::net::SocketAddr;
use std::thread;

use clap::Args;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;
use steadyloop::{Context, Manager, RunErrorKind, Stop};
use steadyloop_observe::Observe;

use crate::failure::Failure;
use crate::values::{Switch, address};
use crate::{first_lists, output};

/// Workers for a controller that sets no number of its own.
const WORKERS: usize = 2;

// The flags that every long-running command has.
#[derive(Args)]
pub(crate) struct ServiceFlags {
    /// Serve /metrics, /healthz, /readyz and a live page here, such as 127.0.0.1:9090 (a bare
    /// PORT means loopback)
    #[arg(long, value_name = "ADDR", value_parser = address)]
    observe: Option<SocketAddr>,
    /// Show keys and errors on an --observe address that is not loopback
    #[arg(long, switch = false, requires = "observe")]
    observe_show_keys: bool,
    /// Let everyone who can reach the live page retry keys, and pause and resume controllers
    #[arg(long, switch = false, requires = "observe")]
    observe_controls: bool,
}

/// A process that SIGINT and SIGTERM stop cleanly. A second signal ends it at once.
pub(crate) struct Service {
    stop: Stop,
    observe: Option<Observe>,
}

impl ServiceFlags {
    /// Call it after reading standard input, which a stop could not interrupt, and before changing
    /// anything.
    pub(crate) fn start(&self) -> Result<Service, Failure> {
        let observe = self.observe.map(|address| self.listen(address)).transpose()?;
        let (trigger, stop) = Stop::new();
        let mut signals = Signals::new([SIGINT, SIGTERM]).map_err(Failure::caused_by)?;
        let listen = move || {
            let mut signals = signals.forever();
            signals.next();
            trigger.stop();
            signals.for_each(|again| drop(emulate_default_handler(again)));
        };
        thread::Builder::new().name("signals".into()).spawn(listen).map_err(Failure::caused_by)?;
        Ok(Service { stop, observe })
    }

    fn listen(&self, address: SocketAddr) -> Result<Observe, Failure> {
        let observe =
            Observe::new().show_keys(self.observe_show_keys).controls(self.observe_controls);
        let observe = observe.listen(address).map_err(|error| {
            Failure::bad_input(format!("cannot listen on --observe {address}: {error}"))
        })?;
        observe.address().inspect(|bound| output::note(format_args!("live page: http://{bound}/")));
        Ok(observe)
    }
}

impl Service {
    /// For work before the manager runs. It stops on a signal.
    pub(crate) fn context(&self) -> Context {
        Context::new(&self.stop)
    }

    /// Adds Prometheus text to `/metrics`, if that is served.
    pub(crate) fn with_metrics(self, text: impl Fn() -> String + Send + Sync + 'static) -> Self {
        Self { observe: self.observe.map(|observe| observe.metrics(text)), ..self }
    }

    /// Runs `manager` until a signal, or until it fails.
    pub(crate) fn run(self, manager: Manager<'_>) -> Result<(), Failure> {
        self.run_beside(manager, |cx| cx.stop().wait())
    }

    /// Runs `manager` until `foreground` returns. Its context stops on a signal, and when the
    /// manager fails.
    pub(crate) fn run_beside<T>(
        self,
        manager: Manager<'_>,
        foreground: impl FnOnce(&Context) -> T,
    ) -> Result<T, Failure> {
        let manager = match self.observe {
            Some(observe) => observe.attach(manager).0,
            None => manager,
        };
        thread::scope(|scope| {
            // The manager has a signal of its own, so that `foreground` gets a last look at it.
            let (manager_trigger, manager_stop) = Stop::new();
            let (ended, signal_or_end) = self.stop.child();
            let handle = manager.handle();
            let reporting = Context::new(&manager_stop);
            let report = move || first_lists::report_until_ready(&handle, &reporting);
            let thread = thread::Builder::new().name("first-lists".into());
            thread.spawn_scoped(scope, report).map_err(Failure::caused_by)?;
            let run = move || {
                let _stops_on_drop = ended;
                manager.run_until(WORKERS, &manager_stop)
            };
            let thread = thread::Builder::new().name("manager".into());
            let running = thread.spawn_scoped(scope, run).map_err(Failure::caused_by)?;
            let result = foreground(&Context::new(&signal_or_end));
            manager_trigger.stop();
            let outcome = running.join().map_err(|_| Failure::failed("the manager panicked"))?;
            outcome.map(|()| result).map_err(|error| match error.kind() {
                RunErrorKind::Setup => Failure::bad_input(error),
                _ => Failure::caused_by(error),
            })
        })
    }
}
