//! The roles that are recorded on the test cluster are enough for a real server, and no more.

use serde_json::{Value, json};
use steadyloop::{Context, Manager};
use steadyloop_cluster::{Permissions, TestCluster};
use steadyloop_kube::{
    Client, ClientConfig, DynamicObject, ErrorKind, Kind, Object, ObjectKey, Patch, Result,
};
use steadyloop_tests::{ControlPlane, eventually};

const RBAC: &str = "rbac.authorization.k8s.io/v1";

fn apply(client: &Client, cx: &Context, object: &Value) -> Result<()> {
    let (api_version, kind) =
        (object["apiVersion"].as_str().unwrap(), object["kind"].as_str().unwrap());
    let key = ObjectKey::of(&serde_json::from_value::<DynamicObject>(object.clone())?);
    let api = client.dynamic::<DynamicObject>(&client.discover_kind(cx, api_version, kind)?);
    api.patch(cx, &key, Patch::Apply(object.clone())).map(drop)
}

/// Writes for which the server demands more than their verbs. `run` makes the names new.
fn work(client: &Client, cx: &Context, run: usize) -> Result<()> {
    let object = |api_version: &str, kind: &str, name: &str, mut fields: Value| {
        (fields["apiVersion"], fields["kind"]) = (api_version.into(), kind.into());
        fields["metadata"]["name"] = format!("{name}-{run}").into();
        apply(client, cx, &fields)
    };
    let owner = json!({ "apiVersion": "apps/v1", "kind": "Deployment", "name": "owner", "uid": "1", "blockOwnerDeletion": true });
    let owned = json!({ "metadata": { "ownerReferences": [owner] } });
    object("v1", "Secret", "born-owned", owned.clone())?;
    object("v1", "ConfigMap", "adopted", json!({}))?;
    object("v1", "ConfigMap", "adopted", owned)?;

    let subjects = json!([{ "kind": "User", "name": "somebody" }]);
    let binding = |kind: &str, name: &str| json!({ "roleRef": { "kind": kind, "name": name }, "subjects": subjects });
    let rule = json!({ "apiGroups": [""], "resources": ["pods/log"], "verbs": ["get"] });
    object(RBAC, "Role", "logs", json!({ "rules": [rule] }))?;
    object(RBAC, "RoleBinding", "logs", binding("Role", &format!("logs-{run}")))?;
    object(RBAC, "RoleBinding", "jobs", binding("ClusterRole", "all-jobs"))?;

    let accounts = client.dynamic::<DynamicObject>(&Kind::namespaced(
        "v1",
        "ServiceAccount",
        "serviceaccounts",
    ));
    let named = serde_json::from_value(json!({ "metadata": { "name": format!("posted-{run}") } }))?;
    let stored = accounts.create(cx, &named)?.object()?;
    accounts
        .patch(cx, &stored.key(), Patch::Apply(json!({ "automountServiceAccountToken": false })))
        .map(drop)
}

/// The role once for each verb on each resource, without that one.
fn narrowings(role: &Value) -> Vec<Value> {
    let mut single = Vec::new();
    for rule in role["rules"].as_array().unwrap() {
        for resource in rule["resources"].as_array().unwrap() {
            for verb in rule["verbs"].as_array().unwrap() {
                let mut rule = rule.clone();
                (rule["resources"], rule["verbs"]) = (json!([resource]), json!([verb]));
                single.push(rule);
            }
        }
    }
    let without = |dropped: &Value| {
        let mut role = role.clone();
        role["rules"] = single.iter().filter(|rule| *rule != dropped).cloned().collect();
        role
    };
    single.iter().map(without).collect()
}

#[test]
#[ignore = "needs a real control plane"]
fn recorded_roles_allow_the_work_and_lose_it_with_any_verb() {
    let wide = json!({
        "apiVersion": RBAC, "kind": "ClusterRole", "metadata": { "name": "all-jobs" },
        "rules": [{ "apiGroups": ["batch"], "resources": ["jobs"], "verbs": ["*"] }],
    });
    let (cluster, permissions) = (TestCluster::new(), Permissions::new("worker", "home"));
    cluster.apply(&wide);
    cluster.record(&permissions);
    let cx = cluster.context().clone();
    cluster.process("worker", move |client| {
        work(client, &cx, 0).unwrap();
        Manager::new()
    });
    let manifests = permissions.manifests();
    assert!(!json!(manifests).to_string().contains('*'));
    let role = manifests.iter().find(|object| object["kind"] == "Role").unwrap();
    assert_eq!(narrowings(role).len(), 14, "{role:#}");

    let plane = ControlPlane::start_with(&[
        "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
    ]);
    let (admin, cx) = (plane.client(), Context::background());
    for object in manifests.iter().chain([&wide]) {
        apply(&admin, &cx, object).unwrap();
    }
    let token = plane.kubectl(&["create", "token", "worker", "--namespace=home"]);
    let config =
        ClientConfig::new(&plane.server()).roots(plane.authority().pem()).token(token.trim());
    let worker = Client::from_config(config).unwrap().with_namespace("home");
    let mut runs = 1..;
    // The authorizer reads roles from a cache, so each outcome is waited for.
    let mut outcome_with = |role: &Value, wanted: Option<ErrorKind>| {
        apply(&admin, &cx, role).unwrap();
        eventually(&format!("the work ends with {wanted:?} under {role}"), || {
            let outcome = work(&worker, &cx, runs.next().unwrap());
            (outcome.err().map(|error| error.kind()) == wanted).then_some(())
        });
    };
    for narrower in narrowings(role) {
        outcome_with(role, None);
        outcome_with(&narrower, Some(ErrorKind::Forbidden));
    }
}
