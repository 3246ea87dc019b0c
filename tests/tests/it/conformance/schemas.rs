//! The store's tables of built-in schemas and of start-up objects are made from the real server's.

use std::collections::BTreeMap;
use std::{env, fs};

use serde_json::{Map, Value, json};
use steadyloop_tests::ControlPlane;

use super::session::Session;

const STORE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../crates/steadyloop-store/src");

#[test]
#[ignore = "needs a real API server"]
fn the_table_of_schemas_is_what_the_real_server_publishes() {
    let plane = ControlPlane::start();
    let session = Session::new(&plane.client(), 0);
    let mut lines = BTreeMap::new();
    for resource in steadyloop_store::Store::new(Default::default()).resources() {
        let root = if resource.api_version() == "v1" { "api" } else { "apis" };
        if lines.contains_key(&format!("{}/{}", resource.api_version(), resource.kind())) {
            continue;
        }
        let path = format!("/openapi/v3/{root}/{}", resource.api_version());
        session.until("GET", &path, "", |answer| answer.code == 200);
        for (name, schema) in session.get(&path).body["components"]["schemas"].as_object().unwrap()
        {
            add(&mut lines, name, schema);
        }
    }
    let table: String = lines.iter().map(|(name, schema)| format!("{name} {schema}\n")).collect();
    assert_stored("model/schema/builtin.txt", &table);
}

#[test]
#[ignore = "needs a real API server"]
fn the_table_of_startup_objects_is_what_the_real_server_makes() {
    let plane = ControlPlane::start();
    let kinds = "priorityclasses,clusterroles,clusterrolebindings,roles,rolebindings";
    let list: Value =
        serde_json::from_str(&plane.kubectl(&["get", kinds, "-A", "-o", "json"])).unwrap();
    let mut table = String::new();
    for mut object in list["items"].as_array().unwrap().iter().cloned() {
        let metadata = object["metadata"].as_object_mut().unwrap();
        metadata
            .retain(|field, _| ["name", "namespace", "labels", "annotations"].contains(&&**field));
        // These are for the accounts of kube-controller-manager's own controllers.
        if !metadata["name"].as_str().unwrap().starts_with("system:controller:") {
            table += &format!("{object}\n");
        }
    }
    assert_stored("store/startup.txt", &table);
}

fn assert_stored(file: &str, table: &str) {
    let path = format!("{STORE}/{file}");
    if env::var_os("STEADYLOOP_UPDATE").is_some() {
        fs::write(&path, table).unwrap();
    }
    assert!(
        fs::read_to_string(&path).unwrap() == table,
        "set STEADYLOOP_UPDATE=1 to rewrite {path}"
    );
}

/// Adds a type, unless it is a scalar or a list of objects. A kind also gets a line that leads to it.
fn add(lines: &mut BTreeMap<String, Value>, name: &str, schema: &Value) {
    let has = |field: &str| schema["properties"].get(field).is_some();
    if schema["properties"].is_null() || has("items") && has("metadata") {
        return;
    }
    lines.insert(short(name), slim(schema).into());
    let kinds = schema["x-kubernetes-group-version-kind"].as_array();
    if let Some([kind]) = kinds.map(Vec::as_slice).filter(|_| has("metadata")) {
        let parts = ["group", "version", "kind"].map(|part| kind[part].as_str().unwrap());
        let alias = parts.join("/").trim_start_matches('/').to_owned();
        lines.insert(alias, json!({ "$ref": short(name) }));
    }
}

fn short(name: &str) -> String {
    let parts: Vec<_> = name.split('.').collect();
    parts[parts.len() - 3..].join(".")
}

/// `required` goes too: it says which fields Go always writes, not which a user must give.
fn slim(schema: &Value) -> Map<String, Value> {
    let mut slimmed = Map::new();
    for (key, value) in schema.as_object().unwrap() {
        let value = match &**key {
            "description"
            | "required"
            | "x-kubernetes-unions"
            | "x-kubernetes-group-version-kind" => {
                continue;
            }
            "allOf" => {
                slimmed.extend(slim(&value[0]));
                continue;
            }
            "$ref" => short(value.as_str().unwrap()).into(),
            "properties" => value
                .as_object()
                .unwrap()
                .iter()
                .map(|(name, it)| (name.clone(), slim(it)))
                .collect(),
            "items" | "additionalProperties" => {
                slim(value).into_iter().filter(|(key, _)| key != "default").collect()
            }
            _ => value.clone(),
        };
        slimmed.insert(key.clone(), value);
    }
    slimmed
}
