//! Every stock controller, under kube-controller-manager's names for it.

use steadyloop::Manager;

use crate::disruption::DisruptionController;
use crate::on_demand::OnDemand;
use crate::protection::{ClaimProtection, VolumeProtection};
use crate::stock::Wiring;

type Add = for<'a> fn(&Wiring<'_>, Manager<'a>) -> Manager<'a>;

#[rustfmt::skip]
pub(crate) const CATALOGUE: &[CatalogueEntry] = &[
    entry("scheduler", "scheduler", |w, m| w.add(m, crate::Scheduler::new(w.client, w.recorder))).workers(4, "").only_when_named(),
    entry("endpoint", "endpoints-controller", |w, m| w.add(m, crate::EndpointsController::new(w.client, w.recorder))).workers(5, "concurrent-endpoint-syncs"),
    entry("endpointslice", "endpointslice-controller", |w, m| w.add(m, crate::EndpointSliceController::new(w.client, w.recorder))).workers(5, "concurrent-service-endpoint-syncs"),
    entry("garbagecollector", "garbage-collector-controller", |w, m| w.add(m, crate::GarbageCollector::new(w.client, w.recorder).with_kinds_in_use(w.options.kinds_in_use.clone()))).workers(8, "concurrent-gc-syncs"),
    entry("namespace", "namespace-controller", |w, m| w.add(m, crate::NamespaceController::new(w.client))).workers(4, "concurrent-namespace-syncs"),
    entry("serviceaccount", "serviceaccount-controller", |w, m| w.add(m, crate::ServiceAccountController::new(w.client))),
    entry("resourcequota", "resourcequota-controller", |w, m| w.add(m, crate::ResourceQuotaController::new(w.client))).workers(5, "concurrent-resource-quota-syncs"),
    entry("nodelifecycle", "node-lifecycle-controller", |w, m| w.add(m, crate::NodeLifecycleController::new(w.client, w.recorder, w.options.node_monitoring.clone()))).workers(4, ""),
    entry("taint-eviction-controller", "taint-eviction-controller", |w, m| w.add(m, crate::TaintEvictionController::new(w.client, w.recorder))).workers(4, ""),
    entry("podgc", "pod-garbage-collector-controller", |w, m| w.add(m, crate::PodGarbageCollector::new(w.client).threshold(w.options.finished_pods))),
    entry("attachdetach", "persistentvolume-attach-detach-controller", |w, m| w.add(m, crate::AttachDetachController::new(w.client, w.recorder))).workers(2, ""),
    entry("simulated-binder", "simulated-binder-controller", |w, m| w.add(m, crate::SimulatedBinder::new(w.client, w.recorder))).only_when_named(),
    entry("simulated-attacher", "simulated-attacher-controller", |w, m| w.add(m, crate::SimulatedAttacher::new(w.client))).only_when_named(),
    entry("replicationcontroller", "replicationcontroller-controller", |w, m| w.add(m, crate::ReplicationController::new(w.client, w.recorder))).workers(5, "concurrent-rc-syncs"),
    entry("replicaset", "replicaset-controller", |w, m| w.add(m, crate::ReplicationController::for_replica_sets(w.client, w.recorder))).workers(5, "concurrent-replicaset-syncs"),
    entry("job", "job-controller", |w, m| w.add(m, crate::JobController::new(w.client, w.recorder))).workers(5, "concurrent-job-syncs"),
    entry("deployment", "deployment-controller", |w, m| w.add(m, crate::DeploymentController::new(w.client, w.recorder))).workers(5, "concurrent-deployment-syncs"),
    entry("statefulset", "statefulset-controller", |w, m| w.add(m, crate::StatefulSetController::new(w.client, w.recorder))).workers(5, "concurrent-statefulset-syncs"),
    entry("daemonset", "daemonset-controller", |w, m| w.add(m, crate::DaemonSetController::new(w.client, w.recorder))).workers(2, "concurrent-daemonset-syncs"),
    entry("cronjob", "cronjob-controller", |w, m| w.add(m, crate::CronJobController::new(w.client, w.recorder))).workers(5, "concurrent-cron-job-syncs"),
    entry("ttl-after-finished", "ttl-after-finished-controller", |w, m| w.add(m, crate::TtlAfterFinishedController::new(w.client))).workers(5, "concurrent-ttl-after-finished-syncs"),
    entry("disruption", "disruption-controller", |w, m| w.add(m, OnDemand::<DisruptionController>::new(w))).only_when_named(),
    entry("pvc-protection", "persistentvolumeclaim-protection-controller", |w, m| w.add(m, OnDemand::<ClaimProtection>::new(w))).only_when_named(),
    entry("pv-protection", "persistentvolume-protection-controller", |w, m| w.add(m, OnDemand::<VolumeProtection>::new(w))).only_when_named(),
];

/// What [`StockControllers::catalogue`](crate::StockControllers::catalogue) says of one controller.
#[derive(Clone, Copy, Debug)]
pub struct CatalogueEntry {
    name: &'static str,
    long_name: &'static str,
    is_on_by_default: bool,
    workers: usize,
    workers_flag: Option<&'static str>,
    pub(crate) add: Add,
}

const fn entry(name: &'static str, long_name: &'static str, add: Add) -> CatalogueEntry {
    CatalogueEntry { name, long_name, is_on_by_default: true, workers: 1, workers_flag: None, add }
}

impl CatalogueEntry {
    /// Such as `replicaset`. Logs and metrics use this one.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// Such as `replicaset-controller`.
    pub fn long_name(&self) -> &'static str {
        self.long_name
    }

    /// Whether [`StockControllers::new`](crate::StockControllers::new) selects it.
    pub fn is_on_by_default(&self) -> bool {
        self.is_on_by_default
    }

    /// How many keys it reconciles at once, unless told otherwise.
    pub fn default_workers(&self) -> usize {
        self.workers
    }

    /// kube-controller-manager's flag for that number, without its dashes, if it has one.
    pub fn workers_flag(&self) -> Option<&'static str> {
        self.workers_flag
    }

    /// An empty `flag` says that there is none.
    const fn workers(self, workers: usize, flag: &'static str) -> Self {
        Self { workers, workers_flag: if flag.is_empty() { None } else { Some(flag) }, ..self }
    }

    const fn only_when_named(self) -> Self {
        Self { is_on_by_default: false, ..self }
    }
}
