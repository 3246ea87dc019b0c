//! The parts, through their public API.

mod cron;
#[cfg(unix)]
mod folder;
mod schedule;
#[cfg(unix)]
mod signals;

use std::fmt::Debug;
use std::hash::Hash;
use std::time::{Duration, SystemTime};

use steadyloop::crossbeam_channel::{Receiver, Sender, unbounded};
use steadyloop::{Action, BoxError, Config, Context, Controller, Manager, Source, Sources};

const HOUR: Duration = Duration::from_secs(3600);

fn at(time: &str) -> SystemTime {
    time.parse::<jiff::Timestamp>().unwrap().try_into().unwrap()
}

/// Tells of each reconcile's key and calendar time.
struct Recorder<K> {
    source: Box<dyn Fn() -> Source<'static, K> + Send + Sync>,
    runs: Sender<(K, SystemTime)>,
    config: Config,
}

fn recorder<K>(
    source: impl Fn() -> Source<'static, K> + Send + Sync + 'static,
) -> (Recorder<K>, Receiver<(K, SystemTime)>) {
    let (runs, received) = unbounded();
    (Recorder { source: Box::new(source), runs, config: Config::new() }, received)
}

impl<K: Clone + Eq + Hash + Debug + Send + Sync + 'static> Controller for Recorder<K> {
    type Key = K;
    type Error = BoxError;

    fn sources(&self) -> Sources<'_, K> {
        Sources::new().with((self.source)())
    }

    fn reconcile(&self, key: &K, cx: &Context) -> Result<Action, BoxError> {
        self.runs.send((key.clone(), cx.wall())).ok();
        Ok(Action::Done)
    }

    fn config(&self) -> Config {
        self.config.clone()
    }
}

fn source_error(manager: &Manager<'_>) -> Option<String> {
    manager.handle().snapshot().controllers.remove(0).sources.remove(0).last_error
}
