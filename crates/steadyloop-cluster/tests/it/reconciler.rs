//! The short way to write a controller.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Secret};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use steadyloop::{Action, Context, Controller, Source, Sources};
use steadyloop_cluster::TestCluster;
use steadyloop_cluster::sim::{Sim, Simulation, ensure};
use steadyloop_kube::{
    Client, Conditions, CustomResource, Error, Informer, ObjectContext, ObjectKey, Patch,
    Reconciler, Result,
};

#[derive(Clone, CustomResource, Debug, Deserialize, JsonSchema, Serialize)]
#[kube(crates(kube_core = "steadyloop_kube::kube_core"))]
#[kube(group = "example.com", version = "v1", kind = "Mirror", namespaced, status = "MirrorStatus")]
pub(crate) struct MirrorSpec {
    secret: String,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, Serialize)]
pub(crate) struct MirrorStatus {
    conditions: Conditions,
}

type Log = Arc<Mutex<Vec<String>>>;

pub(crate) fn empty_cluster(sim: Option<&Sim>) -> TestCluster {
    let builder = TestCluster::builder().nodes(0).controllers([]);
    let cluster = match sim {
        Some(sim) => builder.build_within(sim),
        None => builder.build(),
    };
    cluster.install_crd::<Mirror>();
    cluster
}

pub(crate) fn mirror(name: &str, secret: &str) -> Mirror {
    Mirror::new(name, MirrorSpec { secret: secret.to_owned() })
}

fn secret(name: &str, keys: Value) -> Value {
    json!({ "apiVersion": "v1", "kind": "Secret", "metadata": { "name": name }, "stringData": keys })
}

fn report(
    mirror: &Mirror,
    cx: &ObjectContext,
    holds: Option<bool>,
    reason: &str,
) -> Result<Action> {
    let mut status = mirror.status.clone().unwrap_or_default();
    status.conditions.set(cx, mirror, "Ready", holds, reason, "");
    cx.set_status(&status).map(|_| Action::Done)
}

/// Lists the keys of a Secret in a ConfigMap.
pub(crate) fn mirrors(client: &Client) -> Reconciler<Mirror> {
    Reconciler::new(client.api::<Mirror>(), |mirror, cx| {
        let Some(secret) = cx.get::<Secret>(&mirror.spec.secret)? else {
            return report(mirror, cx, None, "NoSecret");
        };
        let keys = secret.data.iter().flatten().map(|(key, _)| (key, ""));
        cx.apply_child::<ConfigMap>(cx.key().name(), json!({ "data": Value::from_iter(keys) }))?;
        report(mirror, cx, Some(true), "Listed")
    })
    .owns(client.api::<ConfigMap>().labels("made-by=mirrors".parse().unwrap()))
    .refers_to(client.api::<Secret>(), |mirror| [mirror.spec.secret.clone()])
    .finalizer("example.com/copy", |mirror, cx| {
        for child in cx.children::<ConfigMap>()? {
            cx.client().api::<ConfigMap>().delete(cx, &ObjectKey::of(&*child))?;
        }
        report(mirror, cx, Some(false), "Deleting")
    })
}

fn listed_keys(cluster: &TestCluster) -> Option<Vec<String>> {
    Some(cluster.get::<ConfigMap>("a")?.data?.into_keys().collect())
}

fn logging(
    log: &Log,
    entry: &'static str,
) -> impl Fn(&Mirror, &ObjectContext) -> Result<Action> + use<> {
    let log = Arc::clone(log);
    move |_, cx| {
        log.lock().push(format!("{entry} {}", cx.key().name()));
        Ok(Action::Done)
    }
}

/// What is logged until the cluster is at rest.
fn drain(cluster: &TestCluster, log: &Log) -> Vec<String> {
    cluster.settle();
    std::mem::take(&mut log.lock())
}

#[test]
fn a_child_follows_what_its_owner_refers_to_under_faults() {
    let simulation = Simulation::new(|sim| {
        let cluster = empty_cluster(Some(sim));
        cluster.controller("mirrors", mirrors);
        cluster.always("a child's owner has the finalizer", |cluster| {
            let finalizers = cluster.get::<Mirror>("a").and_then(|owner| owner.metadata.finalizers);
            ensure!(cluster.get::<ConfigMap>("a").is_none() || finalizers.is_some());
            Ok(())
        });
        cluster.apply(mirror("a", "first"));
        cluster.settle();
        let status = cluster.get::<Mirror>("a").unwrap().status.unwrap();
        assert_eq!(status.conditions.find("Ready").unwrap().status, "Unknown");
        cluster.apply([
            secret("first", json!({ "x": "", "y": "" })),
            secret("second", json!({ "x": "" })),
        ]);
        cluster.settle();
        assert_eq!(listed_keys(&cluster).unwrap(), ["x", "y"]);
        cluster.apply(mirror("a", "second"));
        cluster.settle();
        assert_eq!(listed_keys(&cluster).unwrap(), ["x"]);
        cluster.delete::<ConfigMap>("a");
        cluster.settle();
        assert_eq!(listed_keys(&cluster).unwrap(), ["x"]);
        cluster.delete::<Mirror>("a");
        cluster.settle();
        assert!(cluster.get::<Mirror>("a").is_none());
    });
    simulation.seeds(0..40).check();
}

#[test]
fn a_life_takes_no_refused_or_needless_write_even_across_a_restart() {
    let cluster = empty_cluster(None);
    cluster.apply([json!(mirror("a", "first")), secret("first", json!({ "x": "" }))]);
    let process = cluster.controller("mirrors", mirrors);
    cluster.settle();
    process.restart();
    cluster.settle();
    cluster.delete::<Mirror>("a");
    cluster.settle();
    let writes = cluster.writes();
    let targets = writes.iter().map(|write| write.split(" default/").next().unwrap());
    let life = ["patch mirrors", "patch configmaps", "patch mirrors/status"];
    let end = ["delete configmaps", "patch mirrors/status", "patch mirrors"];
    assert_eq!(Vec::from_iter(targets), [life, end].concat(), "{writes:#?}");
}

#[test]
fn only_changes_that_matter_queue_an_object() {
    let (cluster, log) = (empty_cluster(None), Log::default());
    let shared = Arc::clone(&log);
    cluster.controller("mirrors", move |client| {
        Reconciler::new(client.api(), logging(&shared, "reconcile"))
            .refers_to(client.api::<Secret>(), |mirror| [mirror.spec.secret.clone()])
    });
    cluster.apply([mirror("a", "first"), mirror("b", "second")]);
    assert_eq!(drain(&cluster, &log).len(), 2);
    for field in ["labels", "annotations"] {
        cluster.patch::<Mirror>("a", json!({ "metadata": { field: { "x": "y" } } }));
        assert_eq!(drain(&cluster, &log), ["reconcile a"]);
    }
    cluster.apply(secret("second", json!({})));
    assert_eq!(drain(&cluster, &log), ["reconcile b"]);

    let mut elsewhere = secret("first", json!({}));
    elsewhere["metadata"]["namespace"] = "kube-system".into();
    cluster.apply([elsewhere, secret("third", json!({}))]);
    assert_eq!(drain(&cluster, &log), [""; 0]);
}

#[test]
fn finalizers_are_cleaned_up_in_reverse_and_each_waits_for_the_one_before() {
    let (cluster, log) = (empty_cluster(None), Log::default());
    let shared = Arc::clone(&log);
    cluster.controller("mirrors", move |client| {
        let inner = logging(&shared, "inner");
        Reconciler::new(client.api(), logging(&shared, "reconcile"))
            .filter(|mirror| mirror.spec.secret != "paused")
            .finalizer("example.com/outer", logging(&shared, "outer"))
            .finalizer("example.com/inner", move |mirror, cx| match &mirror.metadata.labels {
                None => Ok(Action::RequeueAfter(Duration::from_secs(3600))),
                Some(_) => inner(mirror, cx),
            })
    });
    let finalizers =
        |name| cluster.get::<Mirror>(name).unwrap().metadata.finalizers.map_or(0, |all| all.len());
    cluster.apply([mirror("a", "first"), mirror("b", "paused")]);
    assert_eq!(drain(&cluster, &log), ["reconcile a"]);
    assert_eq!([finalizers("a"), finalizers("b")], [2, 0]);
    cluster.patch::<Mirror>("a", json!({ "metadata": { "finalizers": null } }));
    assert_eq!(drain(&cluster, &log), ["reconcile a"]);

    cluster.apply(mirror("a", "paused"));
    cluster.delete::<Mirror>("a");
    assert_eq!(drain(&cluster, &log), [""; 0]);
    assert_eq!(finalizers("a"), 2);
    cluster.patch::<Mirror>("a", json!({ "metadata": { "labels": { "drained": "yes" } } }));
    assert_eq!(drain(&cluster, &log), ["inner a", "outer a"]);
    assert!(cluster.get::<Mirror>("a").is_none());
}

#[test]
fn a_status_can_be_changed_and_changed_back_in_one_reconcile() {
    let cluster = empty_cluster(None);
    let process = cluster.controller("mirrors", |client| {
        Reconciler::new(client.api(), |mirror, cx| {
            report(mirror, cx, None, "Working")?;
            report(mirror, cx, Some(true), "Done")
        })
    });
    cluster.apply(mirror("a", "first"));
    cluster.settle();
    process.restart();
    cluster.settle();
    assert!(cluster.get::<Mirror>("a").unwrap().status.unwrap().conditions.is_true("Ready"));
}

#[test]
fn its_own_status_does_not_queue_an_object_and_that_of_another_does() {
    let (cluster, log) = (empty_cluster(None), Log::default());
    let shared = Arc::clone(&log);
    cluster.controller("mirrors", move |client| {
        let note = logging(&shared, "reconcile");
        Reconciler::new(client.api(), move |mirror, cx| {
            report(mirror, cx, None, "Working")?;
            report(mirror, cx, Some(true), &format!("Run{}", cx.random().below(1 << 30)))?;
            note(mirror, cx)
        })
    });
    cluster.apply(mirror("a", "first"));
    assert_eq!(drain(&cluster, &log), ["reconcile a"]);
    cluster.patch_status::<Mirror>("a", json!({ "status": { "conditions": [] } }));
    assert_eq!(drain(&cluster, &log), ["reconcile a"]);
    assert!(cluster.get::<Mirror>("a").unwrap().status.unwrap().conditions.is_true("Ready"));
}

#[test]
fn a_child_that_cannot_be_looked_after_is_refused_with_the_reason() {
    let (cluster, log) = (empty_cluster(None), Log::default());
    let shared = Arc::clone(&log);
    let owner =
        json!({ "apiVersion": "v1", "kind": "Pod", "name": "p", "uid": "1", "controller": true });
    let metadata = json!({ "name": "taken", "labels": { "a": "b" }, "ownerReferences": [owner] });
    cluster.apply(json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata }));
    let metadata = json!({ "name": "hidden", "ownerReferences": [owner] });
    cluster.apply(json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata }));
    cluster.controller("mirrors", move |client| {
        let log = Arc::clone(&shared);
        Reconciler::new(client.api::<Mirror>(), move |_, cx| {
            let with = |metadata: Value| json!({ "metadata": metadata });
            let errors = [
                cx.get::<Secret>("a").err(),
                cx.apply_child::<Secret>("a", json!({})).err(),
                cx.apply_child::<ConfigMap>("a", "text").err(),
                cx.apply_child::<ConfigMap>("taken", json!({})).err(),
                cx.apply_child::<ConfigMap>("hidden", json!({})).err(),
                cx.apply_child::<ConfigMap>("a", with(json!({ "labels": { "a": "c" } }))).err(),
                cx.apply_child::<ConfigMap>("a", with(json!({ "namespace": "other" }))).err(),
                cx.apply_child::<Namespace>("a", json!({})).err(),
            ];
            log.lock().extend(errors.map(|error| error.unwrap().to_string()));
            Ok(Action::Done)
        })
        .owns(client.api::<ConfigMap>().labels("a=b".parse().unwrap()))
        .owns(client.api::<Namespace>())
    });
    cluster.apply(mirror("a", "first"));
    let reasons = [
        "Secret; add `refers_to` or `owns`",
        "Secret; add `owns`",
        "cannot apply configmaps a: it is not an object",
        "cannot apply configmaps taken: Pod p controls it",
        "cannot apply configmaps hidden: Pod p controls it",
        "its labels do not match the cache's, a=b",
        "in the namespace of its owner",
        "in the namespace of its owner",
    ];
    let errors = drain(&cluster, &log);
    assert_eq!(errors.len(), reasons.len());
    for (error, reason) in errors.iter().zip(reasons) {
        assert!(error.ends_with(reason), "{error}");
    }
    assert_eq!(cluster.writes(), [""; 0]);
}

#[test]
fn an_object_with_no_namespace_has_its_children_and_referents_where_the_caches_are() {
    let cluster = empty_cluster(None);
    cluster.controller("namespaces", |client| {
        Reconciler::new(client.api::<Namespace>(), |_, cx| {
            if cx.get::<Secret>(cx.key().name())?.is_some() {
                cx.apply_child::<ConfigMap>(cx.key().name(), json!({}))?;
            }
            Ok(Action::Done)
        })
        .owns(client.api::<ConfigMap>().within("kube-system"))
        .refers_to(client.api::<Secret>(), |namespace| namespace.metadata.name.clone())
    });
    cluster.settle();
    cluster.apply(secret("kube-public", json!({})));
    cluster.settle();
    assert!(cluster.get::<ConfigMap>("kube-system/kube-public").is_some());
}

#[test]
fn a_clean_up_that_writes_its_object_runs_once() {
    let (cluster, log) = (empty_cluster(None), Log::default());
    let shared = Arc::clone(&log);
    cluster.controller("mirrors", move |client| {
        let (log, note) = (Arc::clone(&shared), logging(&shared, "clean up"));
        let reconciler = Reconciler::new(client.api::<Mirror>(), |_, _| Ok(Action::Done));
        reconciler.finalizer("example.com/a", move |mirror, cx| {
            let runs = log.lock().len().to_string();
            let mark = Patch::Merge(json!({ "metadata": { "annotations": { "runs": runs } } }));
            cx.client().api::<Mirror>().patch(cx, cx.key(), mark)?;
            note(mirror, cx)
        })
    });
    cluster.apply(mirror("a", "first"));
    cluster.settle();
    cluster.delete::<Mirror>("a");
    assert_eq!(drain(&cluster, &log), ["clean up a"]);
    assert!(cluster.get::<Mirror>("a").is_none());
}

#[test]
fn a_namesake_that_appears_during_a_clean_up_keeps_its_finalizer() {
    let cluster = empty_cluster(None);
    cluster.controller("mirrors", |client| {
        let reconciler = Reconciler::new(client.api::<Mirror>(), |_, _| Ok(Action::Done));
        let reconciler = reconciler.filter(|mirror| mirror.spec.secret == "first");
        reconciler.finalizer("example.com/a", |old, cx| {
            let mirrors = cx.client().api::<Mirror>();
            mirrors.remove_finalizer(cx, old, "example.com/a")?;
            let mut namesake = mirror("a", "second");
            namesake.metadata.finalizers.clone_from(&old.metadata.finalizers);
            mirrors.create(cx, &namesake).map(|_| Action::Done)
        })
    });
    cluster.apply(mirror("a", "first"));
    cluster.settle();
    cluster.delete::<Mirror>("a");
    cluster.settle();
    let namesake = cluster.get::<Mirror>("a").unwrap();
    assert_eq!(namesake.spec.secret, "second");
    assert_eq!(namesake.metadata.finalizers.unwrap(), ["example.com/a"]);
}

#[test]
fn each_cache_of_one_type_has_its_children() {
    let (cluster, log) = (empty_cluster(None), Log::default());
    let shared = Arc::clone(&log);
    cluster.controller("mirrors", move |client| {
        let log = Arc::clone(&shared);
        Reconciler::new(client.api::<Mirror>(), move |_, cx| {
            for role in ["x", "y"] {
                let child = json!({ "metadata": { "labels": { "role": role } } });
                cx.apply_child::<ConfigMap>(role, child)?;
            }
            let children = cx.children::<ConfigMap>()?;
            *log.lock() = children.iter().filter_map(|child| child.metadata.name.clone()).collect();
            Ok(Action::Done)
        })
        .owns(client.api::<ConfigMap>().labels("role=x".parse().unwrap()))
        .owns(client.api::<ConfigMap>().labels("role in (x,y)".parse().unwrap()))
    });
    cluster.apply(mirror("a", "first"));
    assert_eq!(drain(&cluster, &log), ["x", "y"]);
}

/// Its `secret` is optional on the server, so a stored one may not decode as a `Mirror`.
#[derive(Clone, CustomResource, Debug, Deserialize, JsonSchema, Serialize)]
#[kube(crates(kube_core = "steadyloop_kube::kube_core"))]
#[kube(group = "example.com", version = "v1", kind = "Mirror", root = "LooseMirror", namespaced)]
struct LooseSpec {
    secret: Option<String>,
}

#[test]
fn an_apply_mends_a_child_that_does_not_decode() {
    let cluster = TestCluster::builder().nodes(0).controllers([]).build();
    cluster.install_crd::<LooseMirror>();
    let broken = LooseMirror::new("a", LooseSpec { secret: None });
    cluster.apply([json!(broken), secret("a", json!({}))]);
    cluster.controller("secrets", |client| {
        Reconciler::new(client.api::<Secret>(), |_, cx| {
            cx.apply_child::<Mirror>("a", json!({ "spec": { "secret": "a" } }))?;
            Ok(Action::Done)
        })
        .owns(client.api::<Mirror>())
    });
    cluster.settle();
    assert_eq!(cluster.get::<LooseMirror>("a").unwrap().spec.secret.as_deref(), Some("a"));
}

type Filter = fn(&Informer<Mirror>) -> Source<'static, ObjectKey>;

struct Filtered(Informer<Mirror>, Filter, Log, &'static str);

impl Controller for Filtered {
    type Key = ObjectKey;
    type Error = Error;

    fn sources(&self) -> Sources<'_, ObjectKey> {
        Sources::new().with(self.1(&self.0))
    }

    fn reconcile(&self, _: &ObjectKey, _: &Context) -> Result<Action> {
        self.2.lock().push(self.3.to_owned());
        Ok(Action::Done)
    }
}

#[test]
fn the_filters_on_labels_and_annotations_pass_only_their_own_changes() {
    let (cluster, log) = (empty_cluster(None), Log::default());
    let filters: [(_, Filter); 2] =
        [("labels", Informer::label_changes), ("annotations", Informer::annotation_changes)];
    for (name, filter) in filters {
        let log = Arc::clone(&log);
        cluster
            .controller(name, move |client| Filtered(client.informer(), filter, log.clone(), name));
    }
    cluster.apply(mirror("a", "first"));
    assert_eq!(drain(&cluster, &log).len(), 2);
    cluster.apply(mirror("a", "second"));
    for (field, _) in filters {
        cluster.patch::<Mirror>("a", json!({ "metadata": { field: { "x": "y" } } }));
        assert_eq!(drain(&cluster, &log), [field]);
    }
    cluster.delete::<Mirror>("a");
    assert_eq!(drain(&cluster, &log).len(), 2);
}
