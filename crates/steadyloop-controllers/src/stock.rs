//! Choosing stock controllers, and adding them to a manager.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use steadyloop::{Action, Config, Context, Controller, Manager, Retry, Sources};
use steadyloop_kube::{Client, Recorder};

use crate::catalogue::{CATALOGUE, CatalogueEntry};
use crate::garbagecollector::{KindListener, KindsInUse};
use crate::{NodeMonitoring, podgc};

/// A selection of stock controllers, with their options.
///
/// ```
/// use steadyloop_controllers::StockControllers;
///
/// let stock = StockControllers::new().select("job,replicaset-controller")?.workers("job", 10)?;
/// let names: Vec<_> = stock.selected().map(|entry| entry.name()).collect();
/// assert_eq!(names, ["replicaset", "job"]);
/// # Ok::<(), steadyloop_controllers::SelectError>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct StockControllers {
    has_star: bool,
    star_is_all: bool,
    /// Whether each controller that was named is on, by its short name.
    named: BTreeMap<&'static str, bool>,
    workers: BTreeMap<&'static str, usize>,
    has_events: bool,
    pub(crate) node_monitoring: NodeMonitoring,
    pub(crate) finished_pods: usize,
    pub(crate) kinds_in_use: Option<KindsInUse>,
}

/// A name that is no controller's, or a controller that is given no workers.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct SelectError(String);

impl StockControllers {
    /// Those that are kube-controller-manager's work, for a real cluster.
    pub fn new() -> Self {
        Self {
            has_star: true,
            star_is_all: false,
            named: BTreeMap::new(),
            workers: BTreeMap::new(),
            has_events: true,
            node_monitoring: NodeMonitoring::new(),
            finished_pods: podgc::DEFAULT_THRESHOLD,
            kinds_in_use: None,
        }
    }

    /// All of them, for an embedded cluster: also `scheduler`, `disruption`, `pvc-protection`,
    /// `pv-protection`, `simulated-binder` and `simulated-attacher`.
    pub fn all() -> Self {
        Self { star_is_all: true, ..Self::new() }
    }

    /// The names and defaults of every controller that there is.
    pub fn catalogue() -> &'static [CatalogueEntry] {
        CATALOGUE
    }

    /// Replaces the selection with a list as in kube-controller-manager's `--controllers`: short or
    /// long names between commas, `*` for those that [`new`](Self::new) or [`all`](Self::all) began
    /// with, and `-name` to leave one out. Of two mentions the first counts. An empty list selects
    /// none.
    pub fn select(mut self, list: &str) -> Result<Self, SelectError> {
        (self.has_star, self.named) = (false, BTreeMap::new());
        for word in list.split(',').map(str::trim).filter(|word| !word.is_empty()) {
            if word == "*" {
                self.has_star = true;
            } else {
                let left_out = word.strip_prefix('-');
                let name = find(left_out.unwrap_or(word))?.name();
                self.named.entry(name).or_insert(left_out.is_none());
            }
        }
        Ok(self)
    }

    /// Sets how many keys the controller called `name` reconciles at once.
    pub fn workers(mut self, name: &str, workers: usize) -> Result<Self, SelectError> {
        let name = find(name)?.name();
        if workers == 0 {
            return Err(SelectError(format!("the {name} controller needs at least one worker")));
        }
        self.workers.insert(name, workers);
        Ok(self)
    }

    /// Sends events only to the log, and not to the server.
    pub fn without_events(self) -> Self {
        Self { has_events: false, ..self }
    }

    /// Sets how `nodelifecycle` watches over nodes.
    pub fn node_monitoring(self, node_monitoring: NodeMonitoring) -> Self {
        Self { node_monitoring, ..self }
    }

    /// Sets how many finished pods `podgc` keeps: by default 12,500. Zero keeps them all.
    pub fn terminated_pod_gc_threshold(self, finished_pods: usize) -> Self {
        Self { finished_pods, ..self }
    }

    /// For a server that can say which kinds have objects, so that `garbagecollector` watches only
    /// those. `subscribe` must tell its listener of each such kind, at once and from then on.
    ///
    /// This is for the embedded cluster, and is not part of the API.
    #[doc(hidden)]
    pub fn kinds_in_use(self, subscribe: impl Fn(KindListener) + Send + Sync + 'static) -> Self {
        Self { kinds_in_use: Some(KindsInUse(Arc::new(subscribe))), ..self }
    }

    /// The selected controllers, in the catalogue's order.
    pub fn selected(&self) -> impl Iterator<Item = &'static CatalogueEntry> {
        CATALOGUE.iter().filter(|entry| {
            let by_default = self.has_star && (self.star_is_all || entry.is_on_by_default());
            self.named.get(entry.name()).copied().unwrap_or(by_default)
        })
    }

    /// Adds new instances of the selected controllers to `manager`, and the recorder of their
    /// events. Each has its own number of workers, whatever the manager is given, and waits for
    /// its caches however long their first lists take.
    pub fn add_to<'a>(&self, mut manager: Manager<'a>, client: &Client) -> Manager<'a> {
        let mut recorder = Recorder::log_only("steadyloop");
        if self.has_events {
            recorder = Recorder::new(client, "steadyloop");
            let controller = recorder.clone();
            manager = manager.controller(Configured { controller, name: "events", workers: 1 });
        }
        self.selected().fold(manager, |manager, entry| {
            (entry.add)(&Wiring { client, recorder: &recorder, options: self, entry }, manager)
        })
    }
}

impl Default for StockControllers {
    fn default() -> Self {
        Self::new()
    }
}

fn find(name: &str) -> Result<&'static CatalogueEntry, SelectError> {
    let found = CATALOGUE.iter().find(|entry| entry.name() == name || entry.long_name() == name);
    found.ok_or_else(|| {
        let known: Vec<_> = CATALOGUE.iter().map(CatalogueEntry::name).collect();
        SelectError(format!("there is no controller {name:?}; choose from {}", known.join(", ")))
    })
}

/// What a line of the catalogue makes its controller from.
pub(crate) struct Wiring<'w> {
    pub(crate) client: &'w Client,
    pub(crate) recorder: &'w Recorder,
    pub(crate) options: &'w StockControllers,
    entry: &'static CatalogueEntry,
}

impl Wiring<'_> {
    pub(crate) fn add<'a>(
        &self,
        manager: Manager<'a>,
        controller: impl Controller + 'a,
    ) -> Manager<'a> {
        let name = self.entry.name();
        let workers = self.options.workers.get(name).copied();
        let workers = workers.unwrap_or(self.entry.default_workers());
        manager.controller(Configured { controller, name, workers })
    }
}

/// A controller under its name in the catalogue, with the chosen number of workers.
struct Configured<C> {
    controller: C,
    name: &'static str,
    workers: usize,
}

impl<C: Controller> Controller for Configured<C> {
    type Key = C::Key;
    type Error = C::Error;

    fn sources(&self) -> Sources<'_, C::Key> {
        self.controller.sources()
    }

    fn reconcile(&self, key: &C::Key, cx: &Context) -> Result<Action, C::Error> {
        self.controller.reconcile(key, cx)
    }

    fn config(&self) -> Config {
        // A restart would only begin a slow first list again, and end the controllers that work.
        self.controller.config().name(self.name).workers(self.workers).sync_timeout(Duration::MAX)
    }

    fn retry(&self, key: &C::Key, error: &C::Error) -> Retry {
        self.controller.retry(key, error)
    }

    fn shard_bytes(&self, key: &C::Key) -> Vec<u8> {
        self.controller.shard_bytes(key)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_chooses_as_in_kube_controller_manager() {
        let cases = [
            ("", [false, false, false]),
            ("*", [true, true, false]),
            ("*,-job,scheduler", [false, true, true]),
            ("job-controller, -job", [true, false, false]),
        ];
        for (list, expected) in cases {
            let stock = StockControllers::new().select(list).unwrap();
            let is_on = |name| stock.selected().any(|entry| entry.name() == name);
            assert_eq!(["job", "replicaset", "scheduler"].map(is_on), expected, "{list}");
        }
    }

    #[test]
    fn a_star_stands_for_what_the_selection_began_with() {
        let count = |list| StockControllers::all().select(list).unwrap().selected().count();
        assert_eq!(["*", "*,-job", "job"].map(count), [CATALOGUE.len(), CATALOGUE.len() - 1, 1]);
    }

    #[test]
    fn an_unknown_name_or_no_workers_is_refused() {
        let error = StockControllers::new().select("*,-jbo").unwrap_err();
        assert!(error.to_string().contains(r#"no controller "jbo""#), "{error}");
        assert!(StockControllers::new().workers("job", 0).is_err());
    }
}
