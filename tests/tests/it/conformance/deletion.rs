//! Finalizers, grace periods, propagation and namespaces.

use steadyloop_kube::k8s_openapi::jiff::Timestamp;

use super::session::{Answer, Session, job, pod, workload};

super::cases! {
    preconditions_guard_a_deletion,
    a_finalizer_holds_an_object_until_it_is_removed,
    a_bound_pod_has_a_grace_period_that_can_only_shrink,
    an_unbound_or_finished_pod_goes_at_once,
    a_pod_in_its_grace_period_outlasts_its_finalizers,
    a_propagation_policy_leaves_a_finalizer_for_the_collector,
    a_job_orphans_its_pods_by_default,
    a_collection_is_deleted_by_selector,
    an_eviction_deletes_a_pod_within_its_disruption_budget,
    objects_need_their_namespace,
    a_deleted_namespace_takes_nothing_new_and_goes_when_finalized,
}

fn bound_pod(s: &Session, name: &str) -> Answer {
    s.create("pods", &pod(name).replace("spec: {", "spec: {nodeName: one, "))
}

fn due(answer: &Answer) -> i64 {
    answer.text("/metadata/deletionTimestamp").parse::<Timestamp>().unwrap().as_second()
}

fn preconditions_guard_a_deletion(s: &Session) {
    let made = s.create("configmaps", "{metadata: {name: a}}");
    s.delete("configmaps/a", "{preconditions: {uid: other}}").fails(409, "Conflict");
    s.delete("configmaps/a", "{preconditions: {resourceVersion: '1'}}").fails(409, "Conflict");
    let uid = made.text("/metadata/uid");
    s.delete("configmaps/a", &format!("{{preconditions: {{uid: '{uid}'}}}}")).is(200);
    s.delete("configmaps/a", "").fails(404, "NotFound");
}

fn a_finalizer_holds_an_object_until_it_is_removed(s: &Session) {
    s.create(
        "replicasets",
        &workload("").replace("name: web}", "name: web, finalizers: [a.io/a]}"),
    );
    let marked = s.delete("replicasets/web", "");
    let marked = marked.has("{metadata: {generation: 2, deletionGracePeriodSeconds: 0}}");
    assert_eq!(s.delete("replicasets/web", "").version(), marked.version());
    s.merge("replicasets/web", "{metadata: {finalizers: [a.io/a, a.io/b]}}")
        .blames("metadata.finalizers");
    assert_eq!(
        due(&s.merge("replicasets/web", "{metadata: {deletionTimestamp: null}}")),
        due(&marked)
    );

    let mut watch = s.watch(&format!("replicasets?resourceVersion={}", marked.version()));
    s.merge("replicasets/web", "{metadata: {finalizers: null}}").is(200);
    s.get("replicasets/web").is(404);
    assert_eq!(watch.expect("DELETED", "web")["metadata"]["finalizers"][0], "a.io/a");
}

fn a_bound_pod_has_a_grace_period_that_can_only_shrink(s: &Session) {
    bound_pod(s, "a");
    let first = s.delete("pods/a", "").has("{metadata: {deletionGracePeriodSeconds: 30}}");
    s.delete("pods/a", "{gracePeriodSeconds: 60}")
        .has("{metadata: {deletionGracePeriodSeconds: 30}}");
    assert_eq!(due(&s.delete("pods/a?gracePeriodSeconds=25", "")), due(&first) - 5);
    s.merge("pods/a", "{metadata: {labels: {still: here}}}").is(200);
    s.delete("pods/a", "{gracePeriodSeconds: 0}").is(200);
    s.get("pods/a").is(404);
}

fn an_unbound_or_finished_pod_goes_at_once(s: &Session) {
    s.create("pods", &pod("a"));
    bound_pod(s, "b");
    s.merge("pods/b/status", "{status: {phase: Succeeded}}").is(200);
    for path in ["pods/a", "pods/b"] {
        s.delete(path, "").has("{kind: Pod}");
        s.get(path).is(404);
    }
}

fn a_pod_in_its_grace_period_outlasts_its_finalizers(s: &Session) {
    bound_pod(s, "a");
    s.merge("pods/a", "{metadata: {finalizers: [a.io/a]}}").is(200);
    s.delete("pods/a", "").is(200);
    s.merge("pods/a", "{metadata: {finalizers: null}}").is(200);
    s.get("pods/a").has("{metadata: {deletionGracePeriodSeconds: 30}}");
}

fn a_propagation_policy_leaves_a_finalizer_for_the_collector(s: &Session) {
    s.create("deployments", &workload(""));
    let delete = |policy| s.delete("deployments/web", &format!("{{propagationPolicy: {policy}}}"));
    delete("Sideways").is(422);
    delete("Foreground").has("{metadata: {finalizers: [foregroundDeletion]}}");
    delete("Orphan").has("{metadata: {finalizers: [orphan]}}");
    delete("Background").is(200);
    s.get("deployments/web").is(404);
}

fn a_job_orphans_its_pods_by_default(s: &Session) {
    s.create("jobs", &job(""));
    s.delete("jobs/web", "").has("{metadata: {finalizers: [orphan]}}");
}

fn a_collection_is_deleted_by_selector(s: &Session) {
    for metadata in
        ["name: a, labels: {go: it}", "name: b", "name: c, labels: {go: it}, finalizers: [a.io/a]"]
    {
        s.create("configmaps", &format!("{{metadata: {{{metadata}}}}}"));
    }
    assert_eq!(s.delete("configmaps?labelSelector=go", "").names(), "a c");
    assert_eq!(s.get("configmaps").names(), "b c");
}

fn an_eviction_deletes_a_pod_within_its_disruption_budget(s: &Session) {
    let evict = |name: &str| {
        let body = format!("{{apiVersion: policy/v1, kind: Eviction, metadata: {{name: {name}}}}}");
        s.post(&format!("pods/{name}/eviction"), &body)
    };
    for name in ["a", "b"] {
        bound_pod(s, name);
        let ready = "{status: {phase: Running, conditions: [{type: Ready, status: 'True'}]}}";
        s.merge(&format!("pods/{name}/status"), ready).is(200);
    }
    s.create(
        "poddisruptionbudgets",
        "{metadata: {name: all}, spec: {minAvailable: 1, selector: {}}}",
    );
    let allowed = "{status: {observedGeneration: 1, disruptionsAllowed: 1}}";
    s.merge("poddisruptionbudgets/all/status", allowed).is(200);
    evict("a").is(201);
    let evicted = s.get("pods/a").has("{metadata: {deletionGracePeriodSeconds: 30}}");
    assert_eq!(evicted.text("/status/conditions/1/type"), "DisruptionTarget");
    evict("b").fails(429, "TooManyRequests");
}

fn objects_need_their_namespace(s: &Session) {
    s.post("/api/v1/namespaces/absent/configmaps", "{metadata: {name: a}}").fails(404, "NotFound");
    s.delete("namespaces/default", "").fails(403, "Forbidden");
}

fn a_deleted_namespace_takes_nothing_new_and_goes_when_finalized(s: &Session) {
    s.merge("namespaces/$NS", "{spec: {finalizers: null}}")
        .has("{spec: {finalizers: [kubernetes]}}");
    let mut namespace = s.delete("namespaces/$NS", "").has("{status: {phase: Terminating}}").body;
    s.until("POST", "configmaps?dryRun=All", "{metadata: {name: a}}", |answer| {
        answer.code == 403 && answer.text("/details/causes/0/reason") == "NamespaceTerminating"
    });
    namespace["spec"]["finalizers"].take();
    s.put("namespaces/$NS/finalize", &namespace.to_string()).is(200);
    s.get("namespaces/$NS").is(404);
}
