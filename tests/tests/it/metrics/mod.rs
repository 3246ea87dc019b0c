//! What `/metrics` says of clients, informers and the process, and the alert rules that read it.

mod client;
#[cfg(target_os = "linux")]
mod process;
mod rules;
mod sources;

use std::time::Duration;

use steadyloop::crossbeam_channel::bounded;
use steadyloop::{Context, Manager, ManualClock};
use steadyloop_observe::http::Request;
use steadyloop_observe::{Handlers, Observe};
use steadyloop_tests::Running;

/// The text of `/metrics`.
pub(crate) struct Scrape(pub(crate) String);

impl Scrape {
    pub(crate) fn of(handlers: &Handlers) -> Self {
        let response = handlers.respond(&Request::get("/metrics").body(()).unwrap());
        Self(String::from_utf8(response.into_body()).unwrap())
    }

    /// Each series that starts with `prefix`, and its value.
    pub(crate) fn all(&self, prefix: &str) -> Vec<(&str, f64)> {
        let lines =
            self.0.lines().filter(|line| line.starts_with(prefix) && !line.starts_with('#'));
        let samples = lines.map(|line| line.rsplit_once(' ').unwrap());
        samples.map(|(series, value)| (series, value.parse().unwrap())).collect()
    }

    #[track_caller]
    pub(crate) fn value(&self, series: &str) -> f64 {
        match self.all(&format!("{series} "))[..] {
            [(_, value)] => value,
            _ => panic!("{series} is not served exactly once in\n{}", self.0),
        }
    }
}

/// Scrapes after `work`, which has a task's context on a clock that only sleeps move.
fn after_task(observe: Observe, work: impl FnOnce(&Context)) -> Scrape {
    let (send, sent) = bounded(1);
    let manager = Manager::new().task("work", move |cx| send.send(cx.clone()));
    let (manager, handlers) = observe.attach(manager);
    // Setting the clock afterwards must not lose the meter.
    let _running = Running::start(manager.context(&Context::background()));
    let time = ManualClock::new();
    time.skip_sleeps();
    work(&sent.recv_timeout(Duration::from_secs(60)).unwrap().with_clock(time.clock()));
    Scrape::of(&handlers)
}
