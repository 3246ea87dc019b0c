//! A durable controller that does what a test tells it to.

use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use steadyloop::durable::{self, Store};
use steadyloop::{Action, Backoff, Config, Context, Controller, Retry, Source, Sources};

pub(crate) const QUEUE: &str = "probes";
pub(crate) const MINUTE: Duration = Duration::from_mins(1);
pub(crate) const DAY: Duration = Duration::from_hours(24);

type Reconcile<K> = dyn Fn(&K, &Context) -> Result<Action, String> + Send + Sync;

/// It backs off from a minute, and gives up after five tries.
#[derive(Clone)]
pub(crate) struct Probe<S, K = String> {
    pub(crate) store: S,
    pub(crate) config: Config,
    pub(crate) retry: Retry,
    pub(crate) other_source: Option<Arc<dyn Fn() -> Source<'static, K> + Send + Sync>>,
    reconcile: Arc<Reconcile<K>>,
}

impl<S: Clone, K> Probe<S, K> {
    pub(crate) fn new(
        store: &S,
        reconcile: impl Fn(&K, &Context) -> Result<Action, String> + Send + Sync + 'static,
    ) -> Self {
        Self {
            store: store.clone(),
            config: Config::new().backoff(Backoff::new(MINUTE, DAY)).max_attempts(5),
            retry: Retry::Backoff,
            other_source: None,
            reconcile: Arc::new(reconcile),
        }
    }
}

impl<S, K> Controller for Probe<S, K>
where
    S: Store + Clone + 'static,
    K: Clone + Eq + Hash + Debug + Display + FromStr<Err: Display> + Send + Sync + 'static,
{
    type Key = K;
    type Error = String;

    fn sources(&self) -> Sources<'_, K> {
        let other = self.other_source.iter().map(|make| make()).collect();
        Sources::new().with(durable::source(self.store.clone(), QUEUE)).with(other)
    }

    fn reconcile(&self, key: &K, cx: &Context) -> Result<Action, String> {
        (self.reconcile)(key, cx)
    }

    fn config(&self) -> Config {
        self.config.clone()
    }

    fn retry(&self, _: &K, _: &String) -> Retry {
        self.retry
    }

    fn shard_bytes(&self, key: &K) -> Vec<u8> {
        key.to_string().into()
    }
}
