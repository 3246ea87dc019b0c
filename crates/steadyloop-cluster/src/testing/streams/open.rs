//! A request for a stream, checked as an API server and a kubelet would check it.

use std::io;
use std::sync::Arc;

use percent_encoding::percent_decode_str;
use serde_json::json;
use steadyloop::Context;
use steadyloop_kube::ObjectKey;
use steadyloop_kube::k8s_openapi::api::core::v1::Pod;
use steadyloop_kube::streams::channel::{Messages, V4, V5};
use steadyloop_kube::transport::http::header::SEC_WEBSOCKET_PROTOCOL;
use steadyloop_kube::transport::http::{Request, Response};
use steadyloop_sim::Sim;
use steadyloop_store::{Body, Store, StreamingBody};

use super::scripted::Scripted;
use super::{PodCall, Scripts};
use crate::rest;

/// A status code, its reason, and a message.
type Refusal = (u16, &'static str, String);

impl Scripts {
    /// `None` unless `request` is for a stream.
    pub(in crate::testing) fn answer(
        &self,
        sim: &Sim,
        store: &Store,
        cx: &Context,
        request: &Request<Vec<u8>>,
    ) -> Option<io::Result<Response<Vec<u8>>>> {
        request.headers().get(SEC_WEBSOCKET_PROTOCOL)?;
        let path = percent_decode_str(request.uri().path()).decode_utf8_lossy();
        let ["", "api", "v1", "namespaces", namespace, "pods", name, subresource] =
            path.split('/').collect::<Vec<_>>()[..]
        else {
            return None;
        };
        let pod = ObjectKey::new(namespace, name);
        // The handshake is a `GET`, and newer servers ask for `create` as well.
        let refusal = |verb| store.refusal_of_pod(request, (verb, subresource), namespace, name);
        if let Some(refusal) = refusal("get").or_else(|| refusal("create")) {
            return Some(Ok(refusal.map(|body| match body {
                StreamingBody::Plain(Body::Bytes(status)) => status,
                _ => Vec::new(),
            })));
        }
        let checked = sim.read(format_args!("connect pods/{subresource} {pod}"), || {
            let call: PodCall = check(store, cx, request, pod.clone(), subresource)?;
            let unscripted =
                format!("the test has no script for {subresource}: see `TestCluster::on_exec`");
            Ok((
                call,
                self.0.lock().get(subresource).cloned().ok_or_else(|| bad_request(unscripted))?,
            ))
        });
        let response = match checked {
            Err(injected) => return Some(Err(injected.into())),
            Ok(Err((code, reason, message))) => {
                let status = json!({ "status": "Failure", "code": code, "reason": reason, "message": message });
                Response::builder().status::<u16>(code).body(status.to_string().into_bytes())
            }
            Ok(Ok((call, script))) => {
                let has_stdin: bool = parameters(request, "stdin").next().is_some();
                let protocol: &str = if has_stdin { V5 } else { V4 };
                let stream: Arc<dyn Messages> =
                    Arc::new(Scripted::open(sim, script, subresource, call, has_stdin));
                Response::builder()
                    .header(SEC_WEBSOCKET_PROTOCOL, protocol)
                    .extension(stream)
                    .body(Vec::new())
            }
        };
        Some(response.map_err(io::Error::other))
    }
}

fn parameters(request: &Request<Vec<u8>>, name: &str) -> impl Iterator<Item = String> {
    let pairs = form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
    pairs.filter(move |(key, _)| key == name).map(|(_, value)| value.into_owned())
}

fn bad_request(message: String) -> Refusal {
    (400, "BadRequest", message)
}

fn check(
    store: &Store,
    cx: &Context,
    request: &Request<Vec<u8>>,
    key: ObjectKey,
    subresource: &str,
) -> Result<PodCall, Refusal> {
    let name: &str = key.name();
    let pod: Option<Pod> = rest::get(store, &rest::path("v1", key.namespace(), "pods", name));
    let pod: Pod = pod.ok_or_else(|| (404, "NotFound", format!("pods {name:?} not found")))?;
    let (spec, status) = (pod.spec.unwrap_or_default(), pod.status.unwrap_or_default());
    let (mut container, mut port) = (String::new(), 0);
    let is_running: bool = if subresource == "portforward" {
        let given = parameters(request, "ports").next().and_then(|port| port.parse().ok());
        port = given
            .filter(|port| *port > 0)
            .ok_or_else(|| bad_request("the port must be from 1 to 65535".into()))?;
        status.phase.as_deref() == Some("Running")
    } else {
        container = match (parameters(request, "container").next(), &spec.containers[..]) {
            (Some(given), _) => given,
            (None, [only]) => only.name.clone(),
            (None, _) => {
                return Err(bad_request(format!(
                    "a container name must be specified for pod {name}"
                )));
            }
        };
        if !spec
            .containers
            .iter()
            .chain(spec.init_containers.iter().flatten())
            .any(|each| each.name == container)
        {
            return Err(bad_request(format!("container {container} is not valid for pod {name}")));
        }
        let mut statuses =
            status.container_statuses.iter().chain(&status.init_container_statuses).flatten();
        statuses.any(|each| {
            each.name == container
                && each.state.as_ref().is_some_and(|state| state.running.is_some())
        })
    };
    if spec.node_name.is_none() {
        return Err(bad_request(format!("pod {name} does not have a host assigned")));
    } else if !is_running {
        return Err((
            500,
            "InternalError",
            format!("container not found ({container:?}): pod {name} does not run it"),
        ));
    }
    let command: Vec<String> = parameters(request, "command").collect();
    Ok(PodCall { pod: key, container, command, port, input: Vec::new(), context: cx.clone() })
}
