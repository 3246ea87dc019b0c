//! Objects that an earlier release stored, and that today's rules would refuse or rewrite.

use serde_json::{Value, json};
use steadyloop_store::Store;
use tempfile::TempDir;

use crate::rest::{Rest, options};

const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/default/deployments";
const PODS: &str = "/api/v1/namespaces/default/pods";

/// Stores `object` at `collection`, and reopens the folder after an edit behind the store's back.
fn reopened(collection: &str, object: &Value, edit: fn(&mut Value)) -> (Store, Value, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let mut stored = Store::open(folder.path(), options()).unwrap().ok("POST", collection, object);
    edit(&mut stored);
    let json = stored.to_string();
    let database = rusqlite::Connection::open(folder.path().join("cluster.db")).unwrap();
    let update = "UPDATE objects SET json = ?1, crc32 = ?2 WHERE key = 'default/a'";
    let values = (json.as_bytes(), crc32fast::hash(json.as_bytes()));
    assert_eq!(database.execute(update, values), Ok(1));
    drop(database);
    (Store::open(folder.path(), options()).unwrap(), stored, folder)
}

fn pod_spec() -> Value {
    json!({ "containers": [{ "name": "a", "image": "a:1" }] })
}

/// One fault, one field of a feature that is off, and one amount that is now rounded.
fn make_old(spec: &mut Value) {
    spec["hostAliases"] = json!([{ "ip": "somewhere" }]);
    spec["hostnameOverride"] = "a".into();
    spec["containers"][0]["resources"] = json!({ "requests": { "cpu": "100u" } });
}

#[test]
fn an_old_template_stays_as_it_is_until_it_is_edited() {
    let labels = json!({ "app": "a" });
    let template = json!({ "metadata": { "labels": labels }, "spec": pod_spec() });
    let spec = json!({ "selector": { "matchLabels": labels }, "template": template });
    let deployment = json!({ "metadata": { "name": "a" }, "spec": spec });
    let (store, mut old, _folder) =
        reopened(DEPLOYMENTS, &deployment, |old| make_old(&mut old["spec"]["template"]["spec"]));
    let path = format!("{DEPLOYMENTS}/a");
    assert_eq!(store.get(&path), old);
    assert_eq!(store.ok("PUT", &path, &old), old);

    old["spec"]["replicas"] = 2.into();
    assert_eq!(store.ok("PUT", &path, &old)["spec"], old["spec"]);
    let scaled = store.ok("PATCH", &path, &json!({ "spec": { "replicas": 3 } }));
    assert_eq!(scaled["spec"]["template"], old["spec"]["template"]);

    let edit = |spec: Value| {
        store.send("PATCH", &path, &json!({ "spec": { "template": { "spec": spec } } }))
    };
    let (code, edited) = edit(json!({ "hostname": "b" }));
    let spec = &edited["spec"]["template"]["spec"];
    assert_eq!((code, &spec["containers"][0]["resources"]["requests"]["cpu"]), (200, &json!("1m")));
    assert_eq!(
        edit(json!({ "hostAliases": [{ "ip": "192.0.2.1" }, { "ip": "somewhere" }] })).0,
        200
    );
    assert_eq!(
        edit(json!({ "hostAliases": [{ "ip": "somewhere" }, { "ip": "elsewhere" }] })).0,
        422
    );
    store.ok("DELETE", &path, &Value::Null);
}

#[test]
fn an_old_pod_can_be_edited_and_deleted() {
    let pod = json!({ "metadata": { "name": "a" }, "spec": pod_spec() });
    let (store, mut old, _folder) = reopened(PODS, &pod, |old| {
        make_old(&mut old["spec"]);
        old["metadata"]["generateName"] = "Not a name".into();
        old["metadata"]["finalizers"] = json!(["a.io/a"]);
    });
    let path = format!("{PODS}/a");
    old["spec"]["containers"][0]["image"] = "a:2".into();
    old["metadata"]["labels"] = json!({ "a": "b" });
    assert_eq!(store.ok("PUT", &path, &old)["spec"], old["spec"]);
    store.ok("PATCH", &format!("{path}/status"), &json!({ "status": { "phase": "Running" } }));
    assert_eq!(store.send("PATCH", &path, &json!({ "spec": { "hostname": "b" } })).0, 422);
    store.ok("DELETE", &path, &Value::Null);
    store.ok("PATCH", &path, &json!({ "metadata": { "finalizers": null } }));
    assert_eq!(store.send("GET", &path, &Value::Null).0, 404);
}
