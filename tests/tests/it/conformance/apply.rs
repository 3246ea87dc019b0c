//! Server-side apply and field ownership.

use super::session::{APPLY, Answer, Session, workload};

super::cases! {
    apply_creates_and_then_changes_nothing,
    a_field_that_is_left_out_is_removed_or_defaulted,
    changing_the_field_of_another_manager_needs_force,
    a_shared_field_stays_until_its_last_manager_lets_go,
    an_update_takes_the_fields_that_it_changes,
    the_fields_of_a_created_object_have_an_owner,
    items_of_a_keyed_list_have_their_own_managers,
    an_atomic_list_has_one_manager,
 a_null_clears_a_leaf_and_an_empty_keyed_list_says_nothing,
 reordered_items_go_behind_those_of_others,
 status_is_applied_apart_from_the_rest,
    scaling_takes_the_replicas,
    kubectl_moves_from_client_side_apply_without_a_conflict,
}

/// `manager` may be followed by more of the query.
fn data(s: &Session, manager: &str, data: &str) -> Answer {
    let body = format!(
        "{{apiVersion: v1, kind: ConfigMap, metadata: {{name: a, namespace: $NS}}, data: {data}}}"
    );
    s.request("PATCH", &format!("configmaps/a?fieldManager={manager}"), APPLY, &body)
}

fn deployment(s: &Session, path: &str, body: &str) -> Answer {
    let body = body.replacen('{', "{apiVersion: apps/v1, kind: Deployment, ", 1);
    s.request("PATCH", &format!("deployments/web{path}"), APPLY, &body)
}

fn containers(list: &str) -> String {
    format!("{{metadata: {{name: web}}, spec: {{template: {{spec: {{containers: {list}}}}}}}}}")
}

fn apply_creates_and_then_changes_nothing(s: &Session) {
    let made = deployment(s, "?fieldManager=one", &workload("")).is(201);
    let again = deployment(s, "?fieldManager=one", &workload("")).is(200);
    assert_eq!(again.version(), made.version());
    again.has("{metadata: {managedFields: [{manager: one, operation: Apply}]}}");
    deployment(s, "", &workload("")).is(422);
}

fn a_field_that_is_left_out_is_removed_or_defaulted(s: &Session) {
    data(s, "one", "{a: a, b: b}");
    data(s, "one", "{a: a}").has("{data: {a: a, b: null}}");
    deployment(s, "?fieldManager=one", &workload("replicas: 3, paused: true"));
    deployment(s, "?fieldManager=one", &workload("")).has("{spec: {replicas: 1, paused: null}}");
}

fn changing_the_field_of_another_manager_needs_force(s: &Session) {
    data(s, "one", "{a: a, b: b}");
    let refused = data(s, "two", "{a: other}").fails(409, "Conflict").says("\"one\"");
    assert_eq!(refused.text("/details/causes/0/field"), ".data.a");
    data(s, "two&force=true", "{a: other}").has("{data: {a: other, b: b}}");
    data(s, "one", "{a: a, b: b}").is(409);
}

fn a_shared_field_stays_until_its_last_manager_lets_go(s: &Session) {
    data(s, "one", "{a: a}");
    data(s, "two", "{a: a, b: b}").is(200);
    data(s, "one", "{c: c}").has("{data: {a: a, b: b, c: c}}");
    data(s, "two", "{b: b}").has("{data: {a: null, b: b, c: c}}");
}

fn an_update_takes_the_fields_that_it_changes(s: &Session) {
    data(s, "one", "{a: a, b: b}");
    s.merge("configmaps/a?fieldManager=editor", "{metadata: {labels: {k: v}}, data: {a: edited}}")
        .is(200);
    data(s, "one", "{a: a, b: b}").is(409).says("\"editor\"");
    data(s, "one", "{b: b}").has("{data: {a: edited}}");
    s.merge("configmaps/a?fieldManager=editor", "{metadata: {managedFields: [{}]}}")
        .has("{metadata: {managedFields: null}}");
}

fn the_fields_of_a_created_object_have_an_owner(s: &Session) {
    s.create("deployments?fieldManager=maker", &workload("replicas: 2"));
    deployment(s, "?fieldManager=one", &workload("replicas: 3")).is(409).says("\"maker\"");
    s.create("configmaps", "{metadata: {name: a}, data: {a: a}}");
    data(s, "one", "{a: other}").fails(409, "Conflict");
}

fn items_of_a_keyed_list_have_their_own_managers(s: &Session) {
    deployment(s, "?fieldManager=one", &workload(""));
    let side = containers("[{name: side, image: side, ports: [{containerPort: 80}]}]");
    let both = containers("[{name: web}, {name: side}]");
    deployment(s, "?fieldManager=two", &side).has(&both);
    deployment(s, "?fieldManager=one", &workload("")).has(&both);
    let refused = deployment(s, "?fieldManager=two", &containers("[{name: web, image: other}]"));
    assert!(refused.text("/details/causes/0/field").ends_with(".containers[name=\"web\"].image"));
    deployment(s, "?fieldManager=two", "{metadata: {name: web}}").has(&containers("[{name: web}]"));
}

fn an_atomic_list_has_one_manager(s: &Session) {
    deployment(s, "?fieldManager=one", &workload("").replace("image:", "args: [a], image:"));
    let other = containers("[{name: web, args: [b]}]");
    deployment(s, "?fieldManager=two", &other).is(409);
    deployment(s, "?fieldManager=two&force=true", &other).has(&other);
}

fn status_is_applied_apart_from_the_rest(s: &Session) {
    let both = "{metadata: {name: web}, spec: {replicas: 9}, status: {replicas: 2}}";
    deployment(s, "/status?fieldManager=one", both).is(404);
    deployment(s, "?fieldManager=one", &workload(""));
    deployment(s, "/status?fieldManager=one", both)
        .has("{spec: {replicas: 1}, status: {replicas: 2}}");
    deployment(s, "?fieldManager=one", &workload("")).has("{status: {replicas: 2}}");
}

fn scaling_takes_the_replicas(s: &Session) {
    deployment(s, "?fieldManager=one", &workload("replicas: 2"));
    s.merge("deployments/web/scale?fieldManager=scaler", "{spec: {replicas: 5}}").is(200);
    deployment(s, "?fieldManager=one", &workload("replicas: 2")).is(409).says("\"scaler\"");
    deployment(s, "?fieldManager=one", &workload("")).has("{spec: {replicas: 5}}");
}

fn kubectl_moves_from_client_side_apply_without_a_conflict(s: &Session) {
    let last =
        r#"'{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"a"},"data":{"a":"a"}}'"#;
    let annotations = format!("{{kubectl.kubernetes.io/last-applied-configuration: {last}}}");
    let body =
        format!("{{metadata: {{name: a, annotations: {annotations}}}, data: {{a: a, b: b}}}}");
    s.create("configmaps?fieldManager=kubectl-client-side-apply", &body);
    data(s, "kubectl", "{b: other}").is(409);
    data(s, "kubectl", "{a: other}").has("{data: {a: other}}");
}

fn a_null_clears_a_leaf_and_an_empty_keyed_list_says_nothing(s: &Session) {
    deployment(s, "?fieldManager=one", &workload("minReadySeconds: 5"));
    deployment(s, "?fieldManager=two", &containers("[]"))
        .has("{metadata: {managedFields: [{manager: one}]}}");
    let nulls = "{metadata: {name: web, uid: null}, spec: {minReadySeconds: null, template: null}}";
    deployment(s, "?fieldManager=two", nulls).is(409).says("minReadySeconds");
    deployment(s, "?fieldManager=two&force=true", nulls)
        .has("{spec: {minReadySeconds: null, template: {spec: {containers: [{name: web}]}}}}");
}

fn reordered_items_go_behind_those_of_others(s: &Session) {
    let finalizers = |manager: &str, list: &str| {
        let body = format!(
            "{{apiVersion: v1, kind: ConfigMap, metadata: {{name: a, finalizers: {list}}}}}"
        );
        s.request("PATCH", &format!("configmaps/a?fieldManager={manager}"), APPLY, &body)
    };
    finalizers("one", "[a.io/a, a.io/b, a.io/c]");
    finalizers("two", "[a.io/d, a.io/c, a.io/a]")
        .has("{metadata: {finalizers: [a.io/b, a.io/d, a.io/c, a.io/a]}}");
}
