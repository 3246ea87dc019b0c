//! How far each workload is from what it asked for, and why.

mod fields;
mod pods;
mod services;
mod workloads;

use std::fmt;

use steadyloop::observe::Snapshot;
use steadyloop_store::Store;

use fields::Metadata;
use pods::Pods;
pub(crate) use workloads::controller_of;

/// The cluster at one moment: its workloads, its Endpoints, and what keeps it from converging.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// Whether every workload has what it asked for, no reconcile is failing, and no work is due.
    pub converged: bool,
    /// Workloads, pods that have none, and Endpoints, in order of namespace, kind and name.
    pub objects: Vec<Standing>,
    /// The keys whose last reconcile failed, each with its controller and its error.
    pub failing: Vec<String>,
    /// How many pods have neither succeeded nor failed.
    pub pods: usize,
    /// How many of those are ready.
    pub ready_pods: usize,
}

/// How one object stands. It prints as one line.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Standing {
    /// Its namespace.
    pub namespace: String,
    /// Its kind, such as `Deployment`.
    pub kind: String,
    /// Its name.
    pub name: String,
    /// What it has, in words for people, such as `2/3 ready`.
    pub summary: String,
    /// Why it falls short, or `None` if it has what it asked for.
    pub shortfall: Option<String>,
}

impl Progress {
    /// Judges by the objects alone. `runs` says whether the stock controller of a name is running.
    pub(crate) fn of(store: &Store, runs: &dyn Fn(&str) -> bool) -> Self {
        let pods = Pods::of(store);
        let mut objects = workloads::standings(store, &pods, runs);
        objects.extend(pods.standings());
        objects.extend(services::standings(store));
        objects.sort_by(|a, b| a.order().cmp(&b.order()));
        Self {
            converged: objects.iter().all(|object| object.shortfall.is_none()),
            objects,
            failing: Vec::new(),
            pods: pods.running().count(),
            ready_pods: pods.running().filter(|pod| pod.is_ready).count(),
        }
    }

    pub(crate) fn add_failures(&mut self, snapshot: &Snapshot) {
        for controller in &snapshot.controllers {
            let name = &controller.name;
            let failing = controller.failing.iter();
            self.failing
                .extend(failing.map(|it| format!("{name} fails on {}: {}", it.key, it.error)));
        }
        self.converged &= self.failing.is_empty();
    }

    /// One line for each thing that keeps the cluster from converging.
    pub fn shortfalls(&self) -> Vec<String> {
        let short = self.objects.iter().filter(|object| object.shortfall.is_some());
        let mut lines: Vec<_> = short.map(Standing::to_string).collect();
        lines.extend_from_slice(&self.failing);
        if lines.is_empty() && !self.converged {
            lines.push("the controllers still have work to do".to_owned());
        }
        lines
    }
}

impl Standing {
    fn of(kind: &str, metadata: &Metadata, summary: String, shortfall: Option<String>) -> Self {
        Self {
            namespace: metadata.namespace.to_string(),
            kind: kind.to_owned(),
            name: metadata.name.to_string(),
            summary,
            shortfall,
        }
    }

    fn order(&self) -> (&str, bool, &str, &str) {
        (&self.namespace, self.kind == "Endpoints", &self.kind, &self.name)
    }
}

impl fmt::Display for Standing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}/{}: {}", self.kind, self.namespace, self.name, self.summary)?;
        self.shortfall.iter().try_for_each(|why| write!(f, "; {why}"))
    }
}
