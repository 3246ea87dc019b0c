//! Service accounts, roles and reviews.

use serde_json::Value;

use super::session::{APPLY, Answer, Session, pod};

super::cases! {
    a_role_allows_its_verbs_resources_and_names_in_its_namespace,
    a_cluster_binding_reaches_every_namespace_and_groups_count,
    creating_by_apply_needs_the_right_to_create,
    nobody_grants_what_they_do_not_hold,
    access_reviews_give_the_authorizers_answer,
    a_token_stands_for_its_account_while_what_it_is_bound_to_exists,
    a_token_request_is_checked,
    the_startup_objects_exist,
}

const ACCOUNT: &str = "system:serviceaccount:$NS:robot";
const SUBJECTS: &str = "subjects: [{kind: ServiceAccount, name: robot, namespace: $NS}]";
const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1";
const ACCESS: &str = "/apis/authorization.k8s.io/v1";
const JSON: &str = "application/json";

fn binding(name: &str, kind: &str, role: &str) -> String {
    let role = format!("{{apiGroup: rbac.authorization.k8s.io, kind: {kind}, name: '{role}'}}");
    format!("{{metadata: {{name: {name}}}, roleRef: {role}, {SUBJECTS}}}")
}

/// Gives the account these rules in its namespace, and waits until they hold.
fn grant(s: &Session, name: &str, rules: &str) {
    let marker = format!("{{verbs: [{name}], apiGroups: [''], resources: [markers]}}");
    s.create("roles", &format!("{{metadata: {{name: {name}}}, rules: [{marker}, {rules}]}}"));
    s.create("rolebindings", &binding(name, "Role", name));
    await_right(s, &format!("{{verb: {name}, resource: markers, namespace: $NS}}"));
}

fn await_right(s: &Session, attributes: &str) {
    let groups = "groups: ['system:serviceaccounts:$NS']";
    let review =
        format!("{{spec: {{user: '{ACCOUNT}', {groups}, resourceAttributes: {attributes}}}}}");
    let path = format!("{ACCESS}/subjectaccessreviews");
    s.until("POST", &path, &review, |answer| answer.body["status"]["allowed"] == true);
}

#[track_caller]
fn is_refused(s: &Session, answer: Answer) {
    s.note("the refusal", answer.fails(403, "Forbidden").text("/message").into());
}

fn a_role_allows_its_verbs_resources_and_names_in_its_namespace(s: &Session) {
    s.create("pods", &pod("web"));
    for name in ["open", "shut"] {
        s.create("configmaps", &format!("{{metadata: {{name: {name}}}}}"));
    }
    let rules = "{verbs: [get, list, delete], apiGroups: [''], resources: [configmaps], resourceNames: [open]},
        {verbs: [list], apiGroups: [''], resources: [secrets]},
        {verbs: [get], apiGroups: [''], resources: [namespaces]},
        {verbs: ['*'], apiGroups: ['*'], resources: ['*/status']}";
    grant(s, "reader", rules);
    s.act_as(ACCOUNT);
    for path in [
        "configmaps/open",
        "configmaps?fieldSelector=metadata.name=open",
        "secrets",
        "pods/web/status",
        "namespaces/$NS",
    ] {
        s.get(path).is(200);
    }
    s.unrecorded("GET", "/apis/apps/v1", JSON, "").is(200);
    for path in [
        "configmaps/shut",
        "configmaps/absent",
        "configmaps",
        "secrets/a",
        "secrets?watch=1",
        "pods/web",
        "/api/v1/secrets",
        "/api/v1/namespaces/default/secrets",
        "namespaces/default",
        "nodes",
        "deployments",
    ] {
        is_refused(s, s.get(path));
    }
    is_refused(s, s.post("configmaps", "{metadata: {name: open}}"));
    is_refused(s, s.put("configmaps/open", "{metadata: {name: open}}"));
    is_refused(s, s.merge("configmaps/open", "{data: {a: b}}"));
    is_refused(s, s.delete("configmaps", ""));
    is_refused(s, s.post("pods/web/eviction", "{metadata: {name: web}}"));
    is_refused(s, s.post("serviceaccounts/robot/token", "{spec: {}}"));
    s.delete("configmaps/open", "").is(200);
}

fn a_cluster_binding_reaches_every_namespace_and_groups_count(s: &Session) {
    let rules = "rules: [{verbs: [get], apiGroups: [''], resources: [secrets, nodes]}]";
    s.create(&format!("{RBAC}/clusterroles"), &format!("{{metadata: {{name: $NS}}, {rules}}}"));
    s.create("rolebindings", &binding("local", "ClusterRole", "$NS"));
    await_right(s, "{verb: get, resource: secrets, namespace: $NS}");
    s.act_as(ACCOUNT);
    s.get("secrets/a").is(404);
    is_refused(s, s.get("nodes/absent"));

    s.act_as("");
    let group = "subjects: [{kind: Group, apiGroup: rbac.authorization.k8s.io, name: 'system:serviceaccounts:$NS'}]";
    let to_group = binding("$NS", "ClusterRole", "$NS").replace(SUBJECTS, group);
    s.create(&format!("{RBAC}/clusterrolebindings"), &to_group);
    await_right(s, "{verb: get, resource: nodes}");
    s.act_as(ACCOUNT);
    s.get("nodes/absent").is(404);
    s.get("/api/v1/namespaces/default/secrets/a").is(404);
    s.act_as("system:serviceaccount:default:robot");
    is_refused(s, s.get("nodes/absent"));
}

fn creating_by_apply_needs_the_right_to_create(s: &Session) {
    s.create("configmaps", "{metadata: {name: old}}");
    grant(s, "patcher", "{verbs: [patch], apiGroups: [''], resources: [configmaps]}");
    s.act_as(ACCOUNT);
    let apply = |name: &str| {
        let path = format!("configmaps/{name}?fieldManager=robot");
        let map = format!(
            "{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}}}, data: {{a: b}}}}"
        );
        s.unrecorded("PATCH", &path, APPLY, &map)
    };
    apply("old").is(200);
    apply("new").fails(403, "Forbidden");
}

fn nobody_grants_what_they_do_not_hold(s: &Session) {
    let role = |name: &str, verbs: &str| {
        let rule = format!("{{verbs: [{verbs}], apiGroups: [''], resources: [pods]}}");
        format!("{{metadata: {{name: {name}}}, rules: [{rule}]}}")
    };
    s.create("roles", &role("strong", "delete"));
    let of_rbac = "apiGroups: [rbac.authorization.k8s.io], resources: [roles, rolebindings]";
    let held = "{verbs: [get, list], apiGroups: [''], resources: [pods]}";
    grant(s, "granter", &format!("{held}, {{verbs: [create, patch], {of_rbac}}}"));
    s.act_as(ACCOUNT);
    s.create("roles", &role("weak", "get"));
    for verbs in ["get, delete", "'*'"] {
        s.post("roles", &role("more", verbs)).fails(403, "Forbidden").says("not currently held");
    }
    is_refused(s, s.post("rolebindings", &binding("more", "Role", "strong")));
    is_refused(s, s.merge("roles/weak", &role("weak", "watch")));
    s.create("rolebindings", &binding("same", "Role", "granter"));
    s.post("rolebindings", &binding("absent", "Role", "absent")).fails(404, "NotFound");
    s.merge("roles/strong", "{metadata: {finalizers: [example.com/a]}}").is(200);

    s.act_as("");
    grant(s, "trusted", &format!("{{verbs: [bind, escalate], {of_rbac}}}"));
    s.act_as(ACCOUNT);
    s.create("roles", &role("more", "'*'"));
    s.create("rolebindings", &binding("more", "Role", "strong"));
}

fn access_reviews_give_the_authorizers_answer(s: &Session) {
    let (of_others, of_self) =
        (format!("{ACCESS}/subjectaccessreviews"), format!("{ACCESS}/selfsubjectaccessreviews"));
    let local = format!("{ACCESS}/namespaces/$NS/localsubjectaccessreviews");
    let question = |user: &str, verb: &str| {
        let attributes =
            format!("{{verb: {verb}, group: apps, resource: deployments, namespace: $NS}}");
        format!("{{spec: {{{user} resourceAttributes: {attributes}}}}}")
    };
    let (yes, no) = ("{status: {allowed: true}}", "{status: {allowed: false}}");
    s.create(&of_self, &question("", "delete")).has(yes);
    grant(s, "reader", "{verbs: [get], apiGroups: [apps], resources: [deployments]}");
    let user = format!("user: '{ACCOUNT}',");
    for path in [&of_others, &local] {
        s.create(path, &question(&user, "get")).has(yes);
        s.create(path, &question(&user, "delete")).has(no);
    }
    for (path, expected) in [("/apis/apps", yes), ("/metrics", no)] {
        let attributes = format!("nonResourceAttributes: {{verb: get, path: {path}}}");
        s.create(
            &of_others,
            &format!("{{spec: {{groups: ['system:authenticated'], {attributes}}}}}"),
        )
        .has(expected);
    }
    s.post(&of_others, &question("", "get")).blames("spec.user");
    s.post(&of_others, "{spec: {user: a}}").blames("spec.resourceAttributes");
    s.post(&local, &question(&user, "get").replace("namespace: $NS", "namespace: default"))
        .blames("spec.resourceAttributes.namespace");
    s.get(&of_others).is(405);

    s.act_as(ACCOUNT);
    s.create(&of_self, &question("", "get")).has(yes);
    s.create(&of_self, &question("", "delete")).has(no);
    is_refused(s, s.post(&of_others, &question(&user, "get")));
    s.create("/apis/authentication.k8s.io/v1/selfsubjectreviews", "{spec: null}")
        .has(&format!("{{status: {{userInfo: {{username: '{ACCOUNT}'}}}}}}"));
    let path = format!("{ACCESS}/selfsubjectrulesreviews");
    let mut rules = s.unrecorded("POST", &path, JSON, "{spec: {namespace: $NS}}").is(201).body;
    for list in ["resourceRules", "nonResourceRules"] {
        rules["status"][list].as_array_mut().unwrap().sort_by_key(Value::to_string);
    }
    assert!(rules.to_string().contains("deployments"), "{rules}");
    s.note("the account's rules", rules["status"].take());
}

/// Tokens and the default audience differ between servers, so these answers are not compared.
fn token(s: &Session, spec: &str) -> String {
    let answer =
        s.unrecorded("POST", "serviceaccounts/robot/token", JSON, &format!("{{spec: {spec}}}"));
    answer
        .has("{kind: TokenRequest, spec: {expirationSeconds: 3600}}")
        .text("/status/token")
        .to_owned()
}

fn a_token_stands_for_its_account_while_what_it_is_bound_to_exists(s: &Session) {
    const REVIEWS: &str = "/apis/authentication.k8s.io/v1/tokenreviews";
    let question = |token: &str, more: &str| format!("{{spec: {{token: '{token}', {more}}}}}");
    let review =
        |token: &str, more: &str| s.unrecorded("POST", REVIEWS, JSON, &question(token, more));
    let (valid, void) = ("{status: {authenticated: true}}", "{status: {authenticated: null}}");
    let account = s.create("serviceaccounts", "{metadata: {name: robot}}");
    let groups = "['system:serviceaccounts', 'system:serviceaccounts:$NS', 'system:authenticated']";
    let user = format!(
        "{{username: '{ACCOUNT}', uid: '{}', groups: {groups}}}",
        account.text("/metadata/uid")
    );
    let plain = token(s, "{}");
    review(&plain, "").has(&format!("{{status: {{authenticated: true, user: {user}}}}}"));

    let foreign = token(s, "{audiences: [vault, ci]}");
    review(&foreign, "audiences: [ci, other]")
        .has("{status: {authenticated: true, audiences: [ci]}}");
    review(&foreign, "").has(void);
    review(&plain, "audiences: [vault]").has(void);
    let (content, signature) =
        (foreign.rsplit_once('.').unwrap().0, plain.rsplit_once('.').unwrap().1);
    review(&format!("{content}.{signature}"), "audiences: [ci]").has(void);
    s.create(REVIEWS, &question("nonsense", "")).has(void);
    s.post(REVIEWS, "{spec: {}}").is(400);

    s.create("secrets", "{metadata: {name: leash}}");
    let bound = token(s, "{boundObjectRef: {apiVersion: v1, kind: Secret, name: leash}}");
    review(&bound, "").has(valid);
    let unused = token(s, "{audiences: [late]}");
    s.delete("secrets/leash", "").is(200);
    s.until("POST", REVIEWS, &question(&bound, ""), |answer| {
        answer.body["status"]["authenticated"] != true
    });
    s.delete("serviceaccounts/robot", "").is(200);
    s.create("serviceaccounts", "{metadata: {name: robot}}");
    s.until("POST", REVIEWS, &question(&unused, "audiences: [late]"), |answer| {
        answer.body["status"]["authenticated"] != true
    });
}

fn a_token_request_is_checked(s: &Session) {
    let request = |spec: &str| s.post("serviceaccounts/robot/token", &format!("{{spec: {spec}}}"));
    let bound = |to: &str| request(&format!("{{boundObjectRef: {{apiVersion: v1, {to}}}}}"));
    request("{}").fails(404, "NotFound");
    s.create("serviceaccounts", "{metadata: {name: robot}}");
    s.create("secrets", "{metadata: {name: leash}}");
    s.create("pods", &pod("web"));
    request("{expirationSeconds: 599}").blames("spec.expirationSeconds");
    request("{audiences: 1}").is(400);
    bound("kind: Secret, name: absent").is(404);
    bound("kind: Secret, name: leash, uid: other").is(409);
    bound("kind: ConfigMap, name: leash").is(400);
    bound("kind: Pod, name: web").is(400);
    s.get("serviceaccounts/robot/token").is(405);
}

fn the_startup_objects_exist(s: &Session) {
    let service = "/api/v1/namespaces/default/services/kubernetes";
    s.until("GET", service, "", |answer| answer.code == 200);
    let spec = "{spec: {clusterIP: 198.51.100.1, ports: [{name: https, port: 443}]}}";
    s.unrecorded("GET", service, JSON, "").has(spec);
    s.get("priorityclasses/system-node-critical").has("{value: 2000001000}");
    for name in ["cluster-admin", "view", "system:auth-delegator"] {
        s.get(&format!("{RBAC}/clusterroles/{name}")).is(200);
    }
    s.get(&format!(
        "{RBAC}/namespaces/kube-system/roles/extension-apiserver-authentication-reader"
    ))
    .is(200);
}
