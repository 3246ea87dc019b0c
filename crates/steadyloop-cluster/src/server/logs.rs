//! `pods/NAME/log`.

use serde_json::Value;
use steadyloop_http::Reply;
use steadyloop_http::http::{Response, StatusCode};
use steadyloop_store::Store;

use super::{TEXT, refusal, reply};
use crate::rest;

/// `namespace` and `name` are as they stand in the path.
pub(super) fn answer(store: &Store, namespace: &str, name: &str, query: &str) -> Response<Reply> {
    let path = format!("/api/v1/namespaces/{namespace}/pods/{name}");
    let Some(pod) = rest::get::<Value>(store, &path).filter(|pod| pod["kind"] == "Pod") else {
        return refusal(StatusCode::NOT_FOUND, &format!("pods {name:?} not found"));
    };
    let asked = form_urlencoded::parse(query.as_bytes()).find(|(key, _)| key == "container");
    match container(&pod["spec"], &asked.unwrap_or_default().1) {
        // A simulated container prints nothing.
        Ok(_container) => reply(TEXT, ""),
        Err(problem) => refusal(StatusCode::BAD_REQUEST, &format!("pod {name} {problem}")),
    }
}

/// The container that was asked for, which may be left out if there is only one.
fn container<'a>(spec: &'a Value, asked: &str) -> Result<&'a str, String> {
    let names = |list| {
        let containers = spec[list].as_array().into_iter().flatten();
        containers.filter_map(|container| container["name"].as_str()).collect::<Vec<_>>()
    };
    let (main, init) = (names("containers"), names("initContainers"));
    if let ("", [only]) = (asked, &main[..]) {
        return Ok(only);
    }
    let all = [main, init].concat();
    let found = all.iter().copied().find(|name| *name == asked);
    found.ok_or_else(|| format!("has no container {asked:?}; choose from {}", all.join(", ")))
}
