//! Merge, JSON and strategic merge patches.

use super::session::{Answer, JSON_PATCH, STRATEGIC, Session, pod, workload};

super::cases! {
    a_merge_patch_replaces_lists_and_removes_nulls,
    a_json_patch_is_all_or_nothing,
    a_json_patch_may_count_from_the_end_and_replace_what_is_absent,
    a_patched_object_is_defaulted_and_validated,
    a_replaced_list_gets_its_defaults_again,
    a_strategic_patch_with_a_wrong_directive_is_refused,
    a_strategic_patch_merges_lists_by_key,
    a_strategic_patch_can_order_delete_and_replace_items,
    a_strategic_patch_can_retain_keys_and_edit_sets,
}

/// Patches the spec of the pod template of a Deployment.
fn template(s: &Session, spec: &str) -> Answer {
    let patch = format!("{{spec: {{template: {{spec: {spec}}}}}}}");
    let mut answer = s.request("PATCH", "deployments/web", STRATEGIC, &patch);
    answer.body = answer.body["spec"]["template"]["spec"].take();
    answer
}

fn a_merge_patch_replaces_lists_and_removes_nulls(s: &Session) {
    s.create("configmaps", "{metadata: {name: a, finalizers: [a.io/x]}, data: {a: '1', b: '2'}}");
    s.merge("configmaps/a", "{metadata: {finalizers: [a.io/z]}, data: {a: null, c: '3'}}")
        .has("{metadata: {finalizers: [a.io/z]}, data: {a: null, b: '2', c: '3'}}");
}

fn a_json_patch_is_all_or_nothing(s: &Session) {
    let made = s.create("configmaps", "{metadata: {name: a}, data: {a: null}}");
    let patch = |operations| s.request("PATCH", "configmaps/a", JSON_PATCH, operations);
    patch("[{op: add, path: /data/b, value: x}, {op: test, path: /data/a, value: x}]").is(422);
    patch("[{op: remove, path: /data/absent}]").is(422);
    patch("{op: remove}").is(400);
    assert_eq!(s.get("configmaps/a").version(), made.version());
    patch("[{op: test, path: /data/a, value: ''}, {op: move, from: /data/a, path: /data/b}]")
        .has("{data: {a: null, b: ''}}");
}

fn a_json_patch_may_count_from_the_end_and_replace_what_is_absent(s: &Session) {
    s.create("configmaps", "{metadata: {name: a, finalizers: [a.io/a, a.io/b]}, data: {a: a}}");
    let patch = |operations| s.request("PATCH", "configmaps/a", JSON_PATCH, operations);
    patch("[{op: add, path: /metadata/finalizers/-1, value: a.io/c}, {op: remove, path: /metadata/finalizers/00}]")
        .has("{metadata: {finalizers: [a.io/b, a.io/c]}}");
    patch("[{op: remove, path: /metadata/finalizers/-3}]").is(422);
    patch("[{op: test, path: /data/b, value: null}, {op: replace, path: /data/b, value: b}]")
        .has("{data: {b: b}}");
    patch("[{op: copy, from: /data/absent, path: /data/c}]").has("{data: {c: ''}}");
}

fn a_replaced_list_gets_its_defaults_again(s: &Session) {
    let made = s.create("pods", &pod("a").replace("web:1", "web"));
    let patched = s.merge("pods/a", "{spec: {containers: [{name: web, image: web}]}}").is(200);
    assert_eq!(patched.body["spec"], made.body["spec"]);
}

fn a_strategic_patch_with_a_wrong_directive_is_refused(s: &Session) {
    s.create("deployments", &workload(""));
    let patch =
        |spec| s.request("PATCH", "deployments/web", STRATEGIC, &format!("{{spec: {spec}}}"));
    patch("{$patch: merge}").is(500).says("unknown patch type");
    patch("{strategy: {$retainKeys: [], type: Recreate}}").is(400);
    patch("{template: {spec: {containers: [{image: a}]}}}")
        .is(500)
        .says("does not contain declared merge key");
    patch(
        "{template: {spec: {$setElementOrder/containers: [{name: web}], containers: [{name: a}]}}}",
    )
    .is(500);
}

fn a_patched_object_is_defaulted_and_validated(s: &Session) {
    s.create("deployments", &workload("replicas: 3"));
    s.merge("deployments/web", "{spec: {replicas: null}}").has("{spec: {replicas: 1}}");
    s.merge("deployments/web", "{spec: {replicas: -1}}").blames("spec.replicas");
    s.merge("deployments/web", "{spec: {replicas: many}}").is(422).says("spec.replicas");
    s.request("PATCH", "deployments/web", "application/json", "{}").is(415);
}

fn a_strategic_patch_merges_lists_by_key(s: &Session) {
    s.create("deployments", &workload(""));
    template(s, "{containers: [{name: web, args: [a, b], env: [{name: A, value: a}]}]}");
    template(s, "{containers: [{name: web, args: [c], env: [{name: B, value: b}]}]}")
        .has("{containers: [{image: 'web:1', args: [c], env: [{name: B}, {name: A}]}]}");
    template(s, "{containers: [{name: side, image: side}]}")
        .has("{containers: [{name: side}, {name: web}]}");
    s.create("pods", &pod("a"));
    let condition =
        |kind| format!("{{status: {{conditions: [{{type: {kind}, status: 'True'}}]}}}}");
    s.request("PATCH", "pods/a/status", STRATEGIC, &condition("Ready")).is(200);
    s.request("PATCH", "pods/a/status", STRATEGIC, &condition("Initialized"))
        .has("{status: {conditions: [{type: Initialized}, {type: Ready}]}}");
}

fn a_strategic_patch_can_order_delete_and_replace_items(s: &Session) {
    s.create("deployments", &workload(""));
    template(s, "{containers: [{name: a, image: a}, {name: b, image: b}]}");
    template(s, "{$setElementOrder/containers: [{name: web}, {name: b}, {name: a}]}")
        .has("{containers: [{name: web}, {name: b}, {name: a}]}");
    template(s, "{containers: [{name: b, $patch: delete}]}")
        .has("{containers: [{name: web}, {name: a}]}");
    template(s, "{containers: [{name: c, image: c}, {$patch: replace}]}")
        .has("{containers: [{name: c}]}");
}

fn a_strategic_patch_can_retain_keys_and_edit_sets(s: &Session) {
    s.create("deployments", &workload(""));
    let patch = |body| s.request("PATCH", "deployments/web", STRATEGIC, body);
    patch("{spec: {strategy: {type: Recreate}}}").blames("spec.strategy.rollingUpdate");
    patch("{spec: {strategy: {$retainKeys: [type], type: Recreate}}}")
        .has("{spec: {strategy: {type: Recreate, rollingUpdate: null}}}");
    patch("{metadata: {finalizers: [a.io/a]}}");
    patch("{metadata: {finalizers: [a.io/b]}}").has("{metadata: {finalizers: [a.io/b, a.io/a]}}");
    patch("{metadata: {$deleteFromPrimitiveList/finalizers: [a.io/b]}}")
        .has("{metadata: {finalizers: [a.io/a]}}");
}
