//! What programs read off the wire besides objects: lists' envelopes, phrases and discovery.

use serde_json::json;
use steadyloop_tests::eventually;

use super::session::{APPLY, JSON, MERGE, Session, workload};

super::cases! {
    a_page_counts_what_follows_it_and_its_items_have_no_type,
    options_that_contradict_each_other_are_refused,
    only_a_dry_run_may_create_with_a_version,
    strict_decoding_refuses_unknown_and_repeated_fields,
    an_apply_is_always_strict,
    refusals_have_the_stock_phrases,
    a_write_belongs_to_its_user_agent,
    discovery_comes_in_one_document,
    a_signing_request_is_approved_through_its_subresource,
}

/// For `CN=a`, as PEM in base64.
const SIGNING_REQUEST: &str = "\
    LS0tLS1CRUdJTiBDRVJUSUZJQ0FURSBSRVFVRVNULS0tLS0KTUlIR01HNENBUUF3RERFS01BZ0dBMVVFQXd3QllUQlpN\
    Qk1HQnlxR1NNNDlBZ0VHQ0NxR1NNNDlBd0VIQTBJQQpCS3hWZHhQazRBZzUyN1N0Yk9qeXRrUG40UGduK3BSNEtUT01j\
    YTArSlYyNVAxc0NZWWdkWVBwVnR4SGNSV0hBCkJac2tkbjlydUdFWmMrODdWSWhERXNpZ0FEQUtCZ2dxaGtqT1BRUURB\
    Z05JQURCRkFpRUE4TEsyRnR6UzBVNVcKK25URkt3Y3Y0cEFrbmErMzVuUnFLbXRuWXRHd0RjUUNJR1hIajNWQnd6WnZY\
    WUFBU09sNTNkZjRLU0hlbmxIQQo0b1V5eGl3YVUrR0wKLS0tLS1FTkQgQ0VSVElGSUNBVEUgUkVRVUVTVC0tLS0tCg==";

const MAP: &str = "apiVersion: v1, kind: ConfigMap, metadata: {name: a}";

fn a_page_counts_what_follows_it_and_its_items_have_no_type(s: &Session) {
    for name in ["a", "b", "c", "d"] {
        s.create("secrets", &format!("{{metadata: {{name: {name}}}}}"));
    }
    let first = s.get("secrets?limit=1");
    let first =
        first.has("{kind: SecretList, metadata: {remainingItemCount: 3}, items: [{kind: null}]}");
    s.delete("secrets/d", "").is(200);
    let next =
        |limit| format!("secrets?limit={limit}&continue={}", first.text("/metadata/continue"));
    s.unrecorded("GET", &next(2), JSON, "").has("{metadata: {remainingItemCount: 1}}");
    s.unrecorded("GET", &next(3), JSON, "")
        .has("{metadata: {remainingItemCount: null, continue: null}}");
    s.get("secrets?limit=1&labelSelector=!a").has("{metadata: {remainingItemCount: null}}");
}

fn options_that_contradict_each_other_are_refused(s: &Session) {
    for query in [
        "resourceVersionMatch=NotOlderThan",
        "resourceVersionMatch=Exact&resourceVersion=0",
        "resourceVersionMatch=Exact&resourceVersion=1&continue=a",
        "watch=true&sendInitialEvents=true",
        "watch=true&resourceVersionMatch=NotOlderThan&resourceVersion=1",
    ] {
        s.get(&format!("secrets?{query}"))
            .says("ListOptions.meta.k8s.io")
            .blames("resourceVersionMatch");
    }
    s.get("secrets?sendInitialEvents=true").blames("sendInitialEvents");
    s.create("configmaps", &format!("{{{MAP}}}"));
    s.merge("configmaps/a?force=true", "{}").blames("force");
    s.merge(&format!("configmaps/a?fieldManager={}", "m".repeat(129)), "{}").blames("fieldManager");
    s.delete("configmaps/a", "{orphanDependents: true, propagationPolicy: Orphan}")
        .blames("propagationPolicy");
    s.delete("configmaps/a?dryRun=Some", "").blames("dryRun");
}

fn only_a_dry_run_may_create_with_a_version(s: &Session) {
    let body = "{metadata: {name: a, resourceVersion: '7'}}";
    s.create("configmaps?dryRun=All", body).has("{metadata: {resourceVersion: '7'}}");
    s.post("configmaps", body)
        .is(500)
        .says("resourceVersion should not be set on objects to be created");
    s.get("configmaps/a").is(404);
}

fn strict_decoding_refuses_unknown_and_repeated_fields(s: &Session) {
    let body = r#"{"metadata": {"name": "b", "name" : "a"}, "colour": 1}"#;
    s.verbatim("POST", "configmaps?fieldValidation=Strict", JSON, body).fails(400, "BadRequest").says(
        r#"ConfigMap in version "v1" cannot be handled as a ConfigMap: strict decoding error: duplicate field "metadata.name", unknown field "colour""#,
    );
    let made = s.verbatim("POST", "configmaps", JSON, body).has("{metadata: {name: a}}");
    assert_eq!(made.warnings[0], r#"299 - "duplicate field "metadata.name"""#);
    let strict = "configmaps/a?fieldValidation=Strict";
    s.merge(strict, "{colour: 1}")
        .says(r#"strict decoding error: unknown field "colour""#)
        .blames("patch");
    s.verbatim("PATCH", strict, MERGE, r#"{"data": {"k": "1", "k": "2"}}"#)
        .says("duplicate field")
        .blames("patch");
    s.merge(strict, r#"{data: {k: '{"k": 1, "k": 2}'}}"#).is(200);
}

fn an_apply_is_always_strict(s: &Session) {
    let apply = |body: &str| {
        s.request("PATCH", "configmaps/a?fieldManager=m&fieldValidation=Ignore", APPLY, body)
    };
    apply(&format!("{{{MAP}, colour: 1}}")).is(500).says(".colour: field not declared in schema");
    apply(&format!("{{{MAP}, data: {{k: 1}}}}"))
        .is(500)
        .says("failed to create typed patch object");
    apply(&format!("{{{MAP}}}").replace("name: a", "name: a, finalizers: [a.io/a, a.io/a]"))
        .is(500);
    s.get("configmaps/a").is(404);
}

fn refusals_have_the_stock_phrases(s: &Session) {
    s.create("statefulsets", &workload(""));
    let patch = |body| s.merge("statefulsets/web", body);
    patch("{metadata: {resourceVersion: '1'}, spec: {replicas: 2}}").says(
        "Operation cannot be fulfilled on statefulsets.apps \"web\": the object has been modified; \
         please apply your changes to the latest version and try again",
    );
    patch("{spec: {podManagementPolicy: Parallel}}").says(
        "StatefulSet.apps \"web\" is invalid: spec: Forbidden: updates to statefulset spec for fields other than",
    );
    patch("{spec: {replicas: -1, minReadySeconds: -1}}")
        .says("is invalid: [spec.")
        .says("must be greater than or equal to 0");
    patch("{spec: {template: {spec: {restartPolicy: Never}}}}")
        .says(r#"Unsupported value: "Never": supported values: "Always""#);
    s.put("statefulsets/web", &workload("").replacen("name: web", "name: web, uid: other", 1))
        .says("Precondition failed: UID in precondition: other, UID in object meta: ");
    s.delete("statefulsets/web", "{preconditions: {uid: other}}")
        .says("the UID in the precondition (other) does not match the UID in record");
    s.put("statefulsets/other", &workload(""))
        .says("the name of the object (web) does not match the name on the URL (other)");
    s.post("statefulsets/web", "{}")
        .says("the server does not allow this method on the requested resource");
    s.get("statefulsets/web/colour").says("the server could not find the requested resource");
    s.post("secrets", "{metadata: {name: A}}")
        .says("a lowercase RFC 1123 subdomain must consist of lower case");
    s.post("secrets", &format!("{{metadata: {{name: a, labels: {{a: {}}}}}}}", "a".repeat(64)))
        .says("must be no more than 63");
    s.unrecorded("DELETE", "namespaces/$NS", JSON, "").is(200);
    s.until("POST", "secrets?dryRun=All", "{metadata: {name: a}}", |answer| {
        answer.text("/message").ends_with("because it is being terminated")
    });
}

fn a_write_belongs_to_its_user_agent(s: &Session) {
    s.create("configmaps", &format!("{{{MAP}, data: {{a: '1', b: '1'}}}}"))
        .has("{metadata: {managedFields: [{manager: conformance, operation: Update}]}}");
    let apply = |data| {
        s.request(
            "PATCH",
            "configmaps/a?fieldManager=m",
            APPLY,
            &format!("{{{MAP}, data: {data}}}"),
        )
    };
    apply("{a: '2'}")
        .says(r#"Apply failed with 1 conflict: conflict with "conformance" using v1: .data.a"#);
    apply("{a: '2', b: '2'}")
        .says("2 conflicts: conflicts with \"conformance\" using v1:\n- .data.a\n- .data.b");
}

fn discovery_comes_in_one_document(s: &Session) {
    const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";
    for (path, group, resource) in
        [("/api", json!(null), "replicationcontrollers"), ("/apis", json!("apps"), "deployments")]
    {
        let answer = s
            .unrecorded("GET", path, &format!("{AGGREGATED},{JSON}"), "")
            .has("{kind: APIGroupDiscoveryList}");
        assert_eq!(answer.media_type, AGGREGATED);
        let mut groups = answer.body["items"].as_array().unwrap().iter();
        let version =
            &groups.find(|each| each["metadata"]["name"] == group).unwrap()["versions"][0];
        let mut resources = version["resources"].as_array().unwrap().iter();
        let found = resources.find(|each| each["resource"] == resource).unwrap();
        assert_eq!(found["subresources"][0]["responseKind"]["kind"], "Scale");
        s.note(resource, json!([version["version"], version["freshness"], found]));
    }
    assert_eq!(s.unrecorded("GET", "/apis", JSON, "").has("{kind: APIGroupList}").media_type, JSON);
}

fn a_signing_request_is_approved_through_its_subresource(s: &Session) {
    let body = |request: &str| {
        let spec = format!("request: {request}, signerName: a.io/a, usages: [client auth]");
        format!("{{metadata: {{name: $NS}}, spec: {{{spec}}}}}")
    };
    s.post("certificatesigningrequests", &body("YQ==")).blames("spec.request");
    // Its answers name the requester, who is another on each server.
    s.unrecorded("POST", "certificatesigningrequests", JSON, &body(SIGNING_REQUEST)).is(201);
    let patch = |path: &str, body: &str| {
        s.unrecorded("PATCH", &format!("certificatesigningrequests/$NS{path}"), MERGE, body)
    };
    let conditions =
        |list: &str| format!("{{status: {{certificate: null, conditions: [{list}]}}}}");
    let (approved, denied) = ("{type: Approved, status: 'True'}", "{type: Denied, status: 'True'}");
    patch("", "{spec: {usages: [any]}}").has("{spec: {usages: [client auth]}}");
    patch("/status", &conditions(approved)).blames("status.conditions");
    patch("/approval", &conditions(&approved.replace("True", "False"))).is(422);
    let rule = "{apiGroups: [certificates.k8s.io], resources: ['*/approval'], verbs: [patch]}";
    let (rbac, role) = ("/apis/rbac.authorization.k8s.io/v1", "{kind: ClusterRole, name: $NS}");
    s.create(
        &format!("{rbac}/clusterroles"),
        &format!("{{metadata: {{name: $NS}}, rules: [{rule}]}}"),
    );
    let binding = format!(
        "{{metadata: {{name: $NS}}, roleRef: {role}, subjects: [{{kind: User, name: $NS}}]}}"
    );
    s.create(&format!("{rbac}/clusterrolebindings"), &binding);
    s.act_as("$NS");
    eventually("the user lacks only the signer's right", || {
        let refusal = patch("/approval", &conditions(approved)).is(403);
        refusal.text("/message").contains("not permitted to approve").then_some(())
    });
    s.act_as("");
    let answer = patch("/approval", &conditions(approved)).has(&conditions(approved));
    assert_ne!(answer.text("/status/conditions/0/lastUpdateTime"), "");
    patch("/approval", &conditions(&format!("{approved}, {denied}"))).is(422);
    patch("/approval", &conditions("")).blames("status.conditions");
    patch("/status", "{status: {certificate: YQ==}}").blames("status.certificate");
}
