//! Identity, versions, generations and subresources.

use super::session::{Session, pod, workload};

super::cases! {
    a_new_object_gets_its_identity_from_the_server,
    a_name_is_taken_until_its_object_is_gone,
    a_generated_name_has_five_more_letters_and_at_most_63,
    a_stale_version_or_another_uid_is_a_conflict,
    only_some_kinds_need_a_version_to_be_replaced,
    only_some_kinds_are_created_by_a_replace,
    a_write_that_changes_nothing_keeps_the_version,
    the_generation_counts_changes_of_the_spec,
    status_and_spec_are_written_separately,
    scale_reads_and_writes_the_replicas,
    a_pod_is_bound_once,
    a_pods_status_keeps_what_an_older_client_leaves_out,
    a_subresource_cannot_be_watched,
    a_dry_run_answers_and_changes_nothing,
    a_body_must_agree_with_its_path,
    an_event_is_one_object_in_two_groups,
    an_autoscaler_is_one_object_in_two_versions,
}

fn a_new_object_gets_its_identity_from_the_server(s: &Session) {
    let body = "{metadata: {name: a, uid: mine, creationTimestamp: '2001-01-01T00:00:00Z'}}";
    let made = s.create("configmaps", body).has("{kind: ConfigMap, metadata: {namespace: $NS}}");
    assert_eq!(made.text("/metadata/uid").len(), 36);
    assert!(made.text("/metadata/creationTimestamp") > "2002");
    assert_eq!(s.get("configmaps/a").body, made.body);
}

fn a_name_is_taken_until_its_object_is_gone(s: &Session) {
    let first = s.create("configmaps", "{metadata: {name: a}}");
    s.post("configmaps", "{metadata: {name: a}}").fails(409, "AlreadyExists");
    s.delete("configmaps/a", "").has("{kind: Status, status: Success}");
    s.get("configmaps/a").fails(404, "NotFound").says("configmaps \"a\" not found");
    let second = s.create("configmaps", "{metadata: {name: a}}");
    assert_ne!(first.text("/metadata/uid"), second.text("/metadata/uid"));
    assert!(second.version() > first.version());
}

fn a_generated_name_has_five_more_letters_and_at_most_63(s: &Session) {
    let made = s.create("configmaps", "{metadata: {generateName: web-}}");
    assert_eq!(made.text("/metadata/name").strip_prefix("web-").unwrap().len(), 5);
    let long = format!("{{metadata: {{generateName: {}}}}}", "x".repeat(70));
    assert_eq!(s.create("configmaps", &long).text("/metadata/name").len(), 63);
}

fn a_stale_version_or_another_uid_is_a_conflict(s: &Session) {
    let stale = s.create("configmaps", "{metadata: {name: a}}");
    assert!(s.merge("configmaps/a", "{data: {k: v}}").version() > stale.version());
    s.put("configmaps/a", &stale.body.to_string()).fails(409, "Conflict");
    let patch = format!("{{metadata: {{resourceVersion: '{}'}}}}", stale.version());
    s.merge("configmaps/a", &patch).fails(409, "Conflict");
    s.put("configmaps/a", "{metadata: {name: a, uid: other}}").fails(409, "Conflict");
    s.merge("configmaps/a", "{metadata: {uid: other}}").blames("metadata.uid");
}

fn only_some_kinds_need_a_version_to_be_replaced(s: &Session) {
    s.create("configmaps", "{metadata: {name: a}}");
    s.put("configmaps/a", "{metadata: {name: a}, data: {k: v}}").has("{data: {k: v}}");
    s.create("leases", "{metadata: {name: a}}");
    s.put("leases/a", "{metadata: {name: a}}").blames("metadata.resourceVersion");
}

fn only_some_kinds_are_created_by_a_replace(s: &Session) {
    s.put("configmaps/a", "{metadata: {name: a}}").fails(404, "NotFound");
    s.put("endpoints/a", "{metadata: {name: a}}").is(201);
    s.put("leases/a", "{metadata: {name: a}}").is(201);
    s.merge("leases/b", "{spec: {}}").fails(404, "NotFound");
}

fn a_write_that_changes_nothing_keeps_the_version(s: &Session) {
    let made = s.create("deployments", &workload(""));
    assert_eq!(s.put("deployments/web", &made.body.to_string()).version(), made.version());
    assert_eq!(s.put("deployments/web", &workload("paused: false")).version(), made.version());
    assert_eq!(
        s.merge("deployments/web/status", "{status: {replicas: 0}}").version(),
        made.version()
    );
}

fn the_generation_counts_changes_of_the_spec(s: &Session) {
    s.create("replicasets", &workload("")).has("{metadata: {generation: 1}}");
    let labelled = s.merge("replicasets/web", "{metadata: {labels: {a: b}, generation: 9}}");
    labelled.has("{metadata: {generation: 1}}");
    s.merge("replicasets/web/status", "{status: {replicas: 1}}").has("{metadata: {generation: 1}}");
    s.merge("replicasets/web", "{spec: {replicas: 2}}").has("{metadata: {generation: 2}}");
    s.create("deployments", &workload(""));
    s.merge("deployments/web", "{metadata: {annotations: {a: b}}}")
        .has("{metadata: {generation: 2}}");
    s.create("configmaps", "{metadata: {name: a}}").has("{metadata: {generation: null}}");
}

fn status_and_spec_are_written_separately(s: &Session) {
    let with_status = workload("").replacen('{', "{status: {replicas: 7}, ", 1);
    s.create("replicasets", &with_status).has("{status: {replicas: 0}}");
    let both = "{spec: {replicas: 2}, status: {replicas: 3}}";
    s.merge("replicasets/web", both).has("{spec: {replicas: 2}, status: {replicas: 0}}");
    let both = "{metadata: {annotations: {a: b}}, spec: {replicas: 4}, status: {replicas: 5}}";
    s.merge("replicasets/web/status", both)
        .has("{metadata: {annotations: {a: b}}, spec: {replicas: 2}, status: {replicas: 5}}");
    s.create("configmaps", "{metadata: {name: a}}");
    s.merge("configmaps/a/status", "{}").fails(404, "NotFound");
}

fn scale_reads_and_writes_the_replicas(s: &Session) {
    s.create("deployments", &workload("replicas: 2"));
    let read = s.get("deployments/web/scale");
    let read = read.has("{kind: Scale, spec: {replicas: 2}, status: {selector: app=web}}");
    s.merge("deployments/web/scale", "{spec: {replicas: 5}}").has("{spec: {replicas: 5}}");
    s.put("deployments/web/scale", &read.body.to_string()).fails(409, "Conflict");
    s.put("deployments/web/scale", "{metadata: {name: web}, spec: {}}").is(200);
    s.get("deployments/web").has("{metadata: {generation: 3}, spec: {replicas: 0}}");
    s.merge("deployments/web/scale", "{spec: {replicas: -1}}").blames("spec.replicas");
}

fn a_pod_is_bound_once(s: &Session) {
    let binding = "{apiVersion: v1, kind: Binding, metadata: {name: a}, target: {name: node-1}}";
    s.create("pods", &pod("a"));
    s.merge("pods/a", "{spec: {nodeName: node-1}}").blames("spec");
    s.post("pods/a/binding", &binding.replace("name: a", "name: a, uid: other")).is(409);
    s.create("pods/a/binding", binding);
    s.get("pods/a").has("{spec: {nodeName: node-1}, status: {conditions: [{type: PodScheduled}]}}");
    s.post("pods/a/binding", binding).fails(409, "Conflict");
}

fn a_dry_run_answers_and_changes_nothing(s: &Session) {
    s.create("pods?dryRun=All", &pod("a")).has("{spec: {restartPolicy: Always}}");
    s.get("pods/a").is(404);
    let made = s.create("configmaps", "{metadata: {name: a}}");
    s.merge("configmaps/a?dryRun=All", "{data: {k: v}}").has("{data: {k: v}}");
    s.delete("configmaps/a", "{dryRun: [All]}").is(200);
    s.delete("configmaps?dryRun=All", "").is(200);
    assert_eq!(s.get("configmaps/a").body, made.body);
    s.post("configmaps?dryRun=Some", "{metadata: {name: b}}").is(422);
}

fn a_body_must_agree_with_its_path(s: &Session) {
    s.post("configmaps", "{metadata: {name: a, namespace: default}}").fails(400, "BadRequest");
    s.post("configmaps", "{apiVersion: v1, kind: Secret, metadata: {name: a}}").is(400);
    s.create("configmaps", "{metadata: {name: a}}");
    s.put("configmaps/a", "{metadata: {name: b}}").fails(400, "BadRequest");
    s.request("POST", "configmaps", "text/plain", "{}").fails(415, "UnsupportedMediaType");
}

fn an_event_is_one_object_in_two_groups(s: &Session) {
    s.create(
        "/apis/events.k8s.io/v1/namespaces/$NS/events",
        "{metadata: {name: a}, eventTime: '2030-01-01T00:00:00.000000Z', type: Normal, note: hello,
          reason: Made, action: Make, reportingController: tests, reportingInstance: one,
          regarding: {kind: Pod, name: web, namespace: $NS}}",
    );
    s.get("events?fieldSelector=involvedObject.name%3Dweb")
        .has("{items: [{message: hello, reportingComponent: tests, involvedObject: {kind: Pod}}]}");
    s.post("events", "{metadata: {name: b}, involvedObject: {kind: Node, name: one}}")
        .blames("involvedObject.namespace");
}

fn an_autoscaler_is_one_object_in_two_versions(s: &Session) {
    s.create(
        "/apis/autoscaling/v1/namespaces/$NS/horizontalpodautoscalers",
        "{metadata: {name: a}, spec: {maxReplicas: 3, targetCPUUtilizationPercentage: 50,
          scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}}}",
    );
    s.get("horizontalpodautoscalers/a")
        .has("{spec: {minReplicas: 1, metrics: [{resource: {target: {averageUtilization: 50}}}]}}");
}

fn a_pods_status_keeps_what_an_older_client_leaves_out(s: &Session) {
    s.create("pods", &pod("web"));
    let status = |more: &str| {
        format!("status: {{conditions: [{{type: A, status: 'True', {more}}}], {more}}}")
    };
    s.merge("pods/web/status", &format!("{{{}}}", status("observedGeneration: 1"))).is(200);
    s.put("pods/web/status", &pod("web").replacen("spec:", &format!("{}, spec:", status("")), 1))
        .has(&format!("{{{}}}", status("observedGeneration: 1")))
        .has("{status: {qosClass: BestEffort}}");
    s.merge("pods/web/status", "{status: {qosClass: Burstable}}").blames("status.qosClass");
}

fn a_subresource_cannot_be_watched(s: &Session) {
    s.create("deployments", &workload(""));
    s.get("deployments/web/scale?watch=1").has("{kind: Scale}");
    for path in ["pods/web/eviction", "pods/web/binding", "serviceaccounts/web/token"] {
        s.unrecorded("GET", &format!("{path}?watch=1"), "application/json", "").is(405);
    }
}
