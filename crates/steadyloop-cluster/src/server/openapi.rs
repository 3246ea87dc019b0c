//! As much OpenAPI as kubectl needs to apply, to leave validation to the server, and to explain.

use serde_json::{Map, Value, json};
use steadyloop_http::Reply;
use steadyloop_http::http::{Response, StatusCode};
use steadyloop_store::{Resource, Store};

use super::{json_reply, refusal, reply};
use crate::rest;

/// `path` is what follows `/openapi`.
pub(super) fn answer(store: &Store, path: &[&str]) -> Response<Reply> {
    let resources = store.resources();
    let resources = resources.iter().map(AsRef::as_ref);
    match path {
        // kubectl fetches this before it applies a `List`. No bytes are a document with no schemas,
        // which leaves the checking to the server.
        ["v2"] => reply("application/com.github.proto-openapi.spec.v2.v1.0+protobuf", ""),
        ["v3"] => json_reply(&index(resources)),
        ["v3", prefix @ ..] => {
            let prefix = prefix.join("/");
            let served: Vec<_> = resources.filter(|it| prefix_of(it) == prefix).collect();
            if served.is_empty() { not_found() } else { json_reply(&document(store, &served)) }
        }
        _ => not_found(),
    }
}

fn not_found() -> Response<Reply> {
    refusal(StatusCode::NOT_FOUND, "there is no such OpenAPI document; see /openapi/v3")
}

/// `api/v1` or `apis/apps/v1`.
fn prefix_of(resource: &Resource) -> String {
    let api_version = resource.api_version();
    format!("{}/{api_version}", if api_version.contains('/') { "apis" } else { "api" })
}

fn index<'a>(resources: impl Iterator<Item = &'a Resource>) -> Value {
    let entry = |prefix| {
        let link = json!({ "serverRelativeURL": format!("/openapi/v3/{prefix}") });
        (prefix, link)
    };
    json!({ "paths": resources.map(prefix_of).map(entry).collect::<Map<_, _>>() })
}

fn document(store: &Store, resources: &[&Resource]) -> Value {
    let (mut paths, mut schemas) = (Map::new(), Map::new());
    for resource in resources {
        let api_version = resource.api_version();
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let kind = json!({ "group": group, "version": version, "kind": resource.kind() });
        let name = format!("{}.{}", api_version.replace('/', "."), resource.kind());
        let place = if resource.is_namespaced() { "/namespaces/{namespace}" } else { "" };
        let path = format!("/{}{place}/{}/{{name}}", prefix_of(resource), resource.plural());
        paths.insert(path, operations(&kind, &name, is_custom(store, resource.plural(), group)));
        let mut schema = resource.openapi();
        schema["x-kubernetes-group-version-kind"] = json!([kind]);
        schemas.insert(name, schema);
    }
    json!({
        "openapi": "3.0.0",
        "info": { "title": "steadyloop", "version": env!("CARGO_PKG_VERSION") },
        "paths": paths,
        "components": { "schemas": schemas },
    })
}

fn is_custom(store: &Store, plural: &str, group: &str) -> bool {
    let name = format!("{plural}.{group}");
    let path = rest::path("apiextensions.k8s.io/v1", "", "customresourcedefinitions", &name);
    rest::get::<Value>(store, &path).is_some_and(|found| found["kind"] != "Status")
}

fn operations(kind: &Value, schema: &str, is_custom: bool) -> Value {
    let object = json!({ "schema": { "$ref": format!("#/components/schemas/{schema}") } });
    let responses =
        json!({ "200": { "description": "OK", "content": { "application/json": object } } });
    let parameters = ["dryRun", "fieldManager", "fieldValidation"]
        .map(|name| json!({ "name": name, "in": "query", "schema": { "type": "string" } }));
    let strategic = (!is_custom).then_some("strategic-merge-patch+json");
    let patches = ["apply-patch+yaml", "json-patch+json", "merge-patch+json"].into_iter();
    let patches: Map<_, _> =
        patches.chain(strategic).map(|name| (format!("application/{name}"), json!({}))).collect();
    json!({
        "get": { "responses": responses, "x-kubernetes-group-version-kind": kind },
        "patch": {
            "parameters": parameters,
            "requestBody": { "content": patches },
            "responses": responses,
            "x-kubernetes-group-version-kind": kind,
        },
    })
}
