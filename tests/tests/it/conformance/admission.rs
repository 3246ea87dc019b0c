//! What depends on other objects: addresses, limits, priorities and quotas.

use super::session::{Answer, Session, pod};

super::cases! {
    a_service_keeps_an_address_of_its_own,
    a_service_has_what_its_type_needs,
    a_pod_tolerates_a_short_outage_unless_it_says_otherwise,
    a_new_node_is_tainted_and_keeps_its_status,
    a_claim_gets_the_default_storage_class,
    a_pod_gets_the_priority_of_its_class,
    a_limit_range_fills_in_and_bounds_resources,
    a_quota_is_charged_at_once_and_exactly,
    a_quota_counts_objects_and_what_an_update_adds,
    a_quota_counts_only_its_scope,
    a_quota_that_was_never_counted_admits_nothing,
}

fn service(name: &str, spec: &str) -> String {
    format!("{{metadata: {{name: {name}}}, spec: {{ports: [{{port: 80}}], {spec}}}}}")
}

fn pod_with(name: &str, resources: &str) -> String {
    pod(name).replace("image:", &format!("resources: {resources}, image:"))
}

fn forbidden(answer: &Answer) -> bool {
    answer.code == 403
}

/// Creates a quota, and writes the status that its controller would.
fn quota(s: &Session, scopes: &str, hard: &str, used: &str) {
    s.create(
        "resourcequotas",
        &format!("{{metadata: {{name: q}}, spec: {{hard: {hard}, scopes: {scopes}}}}}"),
    );
    s.merge("resourcequotas/q/status", &format!("{{status: {{hard: {hard}, used: {used}}}}}"))
        .is(200);
}

fn a_service_keeps_an_address_of_its_own(s: &Session) {
    let made = s.create("services", &service("a", "")).has("{spec: {ports: [{targetPort: 80}]}}");
    let address = made.text("/spec/clusterIP");
    assert!(address.starts_with("198.51.100."));
    assert_eq!(s.put("services/a", &service("a", "")).version(), made.version());
    let same_address = service("b", &format!("clusterIP: {address}"));
    s.post("services", &same_address).blames("spec.clusterIPs");
    s.merge("services/a", "{spec: {clusterIP: None}}").is(422);
    s.delete("services/a", "").has("{kind: Service}");
    s.until("POST", "services", &same_address, |answer| answer.code == 201);
}

fn a_service_has_what_its_type_needs(s: &Session) {
    let made = s.create("services", &service("a", "type: NodePort"));
    let port = &made.body["spec"]["ports"][0]["nodePort"];
    assert!((30000..=32767).contains(&port.as_i64().unwrap()));
    assert_eq!(s.put("services/a", &service("a", "type: NodePort")).version(), made.version());
    let same_port = service("b", "type: NodePort").replace("80", &format!("80, nodePort: {port}"));
    s.post("services", &same_port).blames("spec.ports[0].nodePort");
    s.merge("services/a", "{spec: {type: LoadBalancer}}")
        .has(&format!("{{spec: {{ports: [{{nodePort: {port}}}]}}}}"));
    s.merge("services/a", "{spec: {type: ClusterIP}}").has("{spec: {ports: [{nodePort: null}]}}");
    s.merge("services/a", "{spec: {type: ExternalName, externalName: example.com}}")
        .has("{spec: {clusterIP: null}}");
    s.create("services", &service("c", "clusterIP: None")).has("{spec: {clusterIPs: [None]}}");
    s.create(
        "services",
        &service("d", "clusterIP: None, selector: {a: b}, sessionAffinity: ClientIP"),
    );
}

fn a_pod_tolerates_a_short_outage_unless_it_says_otherwise(s: &Session) {
    let own = "tolerations: [{key: node.kubernetes.io/unreachable, operator: Exists}], containers:";
    s.create("pods", &pod("a").replace("containers:", own)).has(
        "{spec: {tolerations: [{tolerationSeconds: null},
                               {key: node.kubernetes.io/not-ready, tolerationSeconds: 300}]}}",
    );
}

fn a_new_node_is_tainted_and_keeps_its_status(s: &Session) {
    s.create("nodes", "{metadata: {name: $NS}, status: {capacity: {cpu: 2}}}").has(
        "{spec: {taints: [{key: node.kubernetes.io/not-ready, effect: NoSchedule}]},
          status: {allocatable: {cpu: '2'}}}",
    );
}

fn a_claim_gets_the_default_storage_class(s: &Session) {
    let claim = "{metadata: {name: a}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1}}}}";
    s.create(
        "storageclasses",
        "{metadata: {name: $NS, annotations: {storageclass.kubernetes.io/is-default-class: 'true'}},
          provisioner: a.io/a}",
    );
    s.until("POST", "persistentvolumeclaims?dryRun=All", claim, |answer| {
        answer.text("/spec/storageClassName") == s.namespace
    });
    s.create(
        "persistentvolumeclaims",
        &claim.replace("accessModes", "storageClassName: '', accessModes"),
    )
    .has("{spec: {storageClassName: ''}}");
    s.delete("storageclasses/$NS", "").is(200);
}

fn a_pod_gets_the_priority_of_its_class(s: &Session) {
    let body = pod("a").replace("containers:", "priorityClassName: $NS, containers:");
    s.post("pods", &body).fails(403, "Forbidden");
    s.create("priorityclasses", "{metadata: {name: $NS}, value: 7}");
    s.until("POST", "pods?dryRun=All", &body, |answer| answer.code == 201);
    s.create("pods", &body).has("{spec: {priority: 7}}");
}

fn a_limit_range_fills_in_and_bounds_resources(s: &Session) {
    let limit = "{type: Container, max: {cpu: 1}, defaultRequest: {cpu: 100m}}";
    s.create("limitranges", &format!("{{metadata: {{name: a}}, spec: {{limits: [{limit}]}}}}"));
    s.until("POST", "pods?dryRun=All", &pod_with("a", "{limits: {cpu: 2}}"), forbidden);
    s.create("pods", &pod("a"))
        .has("{spec: {containers: [{resources: {limits: {cpu: '1'}, requests: {cpu: 100m}}}]}}");
}

fn a_quota_is_charged_at_once_and_exactly(s: &Session) {
    let asking = |name, cpu| pod_with(name, &format!("{{requests: {{cpu: {cpu}}}}}"));
    quota(s, "[]", "{requests.cpu: 300m, pods: 5}", "{requests.cpu: 0, pods: 0}");
    s.until("POST", "pods?dryRun=All", &asking("a", "1"), |answer| {
        answer.text("/message").contains("exceeded quota")
    });
    s.post("pods", &pod("a")).fails(403, "Forbidden").says("must specify requests.cpu");
    s.create("pods?dryRun=All", &asking("a", "0.3"));
    s.create("pods", &asking("a", "0.1"));
    s.create("pods", &asking("b", "0.2"));
    s.get("resourcequotas/q").has("{status: {used: {requests.cpu: 300m, pods: '2'}}}");
    s.post("pods", &asking("c", "1m")).fails(403, "Forbidden").says("exceeded quota: q");
    s.merge("pods/a", "{metadata: {labels: {a: b}}}").is(200);
}

fn a_quota_counts_objects_and_what_an_update_adds(s: &Session) {
    quota(
        s,
        "[]",
        "{count/secrets: 0, services.nodeports: 0}",
        "{count/secrets: 0, services.nodeports: 0}",
    );
    s.until("POST", "secrets?dryRun=All", "{metadata: {name: a}}", forbidden);
    s.create("services", &service("a", ""));
    s.merge("services/a", "{spec: {type: NodePort}}")
        .fails(403, "Forbidden")
        .says("services.nodeports");
}

fn a_quota_counts_only_its_scope(s: &Session) {
    quota(s, "[BestEffort]", "{pods: 0}", "{pods: 0}");
    s.until("POST", "pods?dryRun=All", &pod("a"), forbidden);
    s.create("pods", &pod_with("a", "{requests: {cpu: 1}}"));
}

fn a_quota_that_was_never_counted_admits_nothing(s: &Session) {
    quota(s, "[]", "{pods: 5}", "{}");
    s.until("POST", "pods?dryRun=All", &pod("a"), |answer| {
        forbidden(answer) && answer.text("/message").contains("status unknown for quota")
    });
}
