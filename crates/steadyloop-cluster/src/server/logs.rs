//! `pods/NAME/log`.

use std::time::Duration;

use serde_json::Value;
use steadyloop::Context;
use steadyloop_http::Reply;
use steadyloop_http::http::{Response, StatusCode};
use steadyloop_kube::ObjectKey;
use steadyloop_node::{Agent, LogQuery};
use steadyloop_store::Store;

use super::{TEXT, refusal, reply};
use crate::rest;

/// `namespace` and `name` are as they stand in the path.
pub(super) fn answer(
    store: &Store,
    agents: &[Agent],
    namespace: &str,
    name: &str,
    query: &str,
) -> Response<Reply> {
    let path = format!("/api/v1/namespaces/{namespace}/pods/{name}");
    let Some(pod) = rest::get::<Value>(store, &path).filter(|pod| pod["kind"] == "Pod") else {
        return refusal(StatusCode::NOT_FOUND, &format!("pods {name:?} not found"));
    };
    match read(agents, &ObjectKey::new(namespace, name), &pod["spec"], query) {
        Ok(lines) => reply(TEXT, lines),
        Err(problem) => refusal(StatusCode::BAD_REQUEST, &format!("pod {name} {problem}")),
    }
}

fn read(agents: &[Agent], pod: &ObjectKey, spec: &Value, query: &str) -> Result<Reply, String> {
    let (asked, query) = parse(query)?;
    let container = container(spec, &asked)?;
    let Some(agent) = agents.iter().find(|agent| spec["nodeName"] == agent.name()) else {
        if agents.is_empty() || spec["nodeName"].is_null() {
            // A simulated container prints nothing.
            return Ok(Reply::default());
        }
        return Err("is on another agent's node; its logs are in that agent's folder".to_owned());
    };
    let lines = agent.logs(&Context::background(), pod, container, &query);
    let lines = lines.map_err(|error| format!("has no such log: {error}"))?;
    Ok(Reply::stream(|out, cx| lines.copy_to(out, cx)))
}

/// The container's name, and which of its lines are wanted.
fn parse(query: &str) -> Result<(String, LogQuery), String> {
    let (mut container, mut lines) = (String::new(), LogQuery::default());
    for (name, value) in form_urlencoded::parse(query.as_bytes()) {
        let refused = || format!("has no log for {name}={value:?}, which is not a valid value");
        let is_set = matches!(&*value, "true" | "1");
        match &*name {
            "container" => container = value.to_string(),
            "follow" => lines.follow = is_set,
            "previous" => lines.previous = is_set,
            "timestamps" => lines.timestamps = is_set,
            "tailLines" => lines.tail_lines = Some(value.parse().map_err(|_| refused())?),
            "limitBytes" => lines.limit_bytes = Some(value.parse().map_err(|_| refused())?),
            "sinceTime" => lines.since_time = Some(value.parse().map_err(|_| refused())?),
            "sinceSeconds" => {
                lines.since = Some(Duration::from_secs(value.parse().map_err(|_| refused())?));
            }
            _ => {}
        }
    }
    Ok((container, lines))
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
