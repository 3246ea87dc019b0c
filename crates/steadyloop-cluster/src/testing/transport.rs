//! Carries requests to the store as marked calls, and turns faults into what a server would say.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{fmt, io};

use serde_json::{Value, json};
use steadyloop::{Context, Manager};
use steadyloop_kube::Client;
use steadyloop_kube::transport::http::header::CONTENT_TYPE;
use steadyloop_kube::transport::http::{Method, Request, Response, StatusCode};
use steadyloop_kube::transport::{Lines, Transport};
use steadyloop_sim::{Call, Fault, Injected, Process, Sim};
use steadyloop_store::Store;

use super::Permissions;
use super::difference::Difference;
#[cfg(feature = "streams")]
use super::streams::Scripts;
use crate::in_process::InProcess;
use crate::rest;

#[derive(Clone)]
pub(super) struct Marked {
    sim: Sim,
    store: InProcess,
    /// Whether a create of its clients has landed after it timed out.
    pub(super) has_created_late: Arc<AtomicBool>,
    permissions: Option<Permissions>,
    #[cfg(feature = "streams")]
    pub(super) scripts: Arc<Scripts>,
}

/// The parts of a request's path. It prints as `pods/status default/web`.
pub(super) struct Target<'a> {
    pub(super) namespace: &'a str,
    pub(super) plural: &'a str,
    pub(super) name: &'a str,
    pub(super) subresource: &'a str,
}

impl Marked {
    pub(super) fn new(sim: &Sim, store: &Store) -> Self {
        Self {
            sim: sim.clone(),
            store: InProcess(store.clone()),
            has_created_late: Arc::default(),
            #[cfg(feature = "streams")]
            scripts: Arc::default(),
            permissions: None,
        }
    }

    #[cfg(feature = "streams")]
    pub(super) fn scripted(self, scripts: &Arc<Scripts>) -> Self {
        Self { scripts: Arc::clone(scripts), ..self }
    }

    pub(super) fn recording(self, permissions: Option<Permissions>) -> Self {
        Self { permissions, ..self }
    }

    fn record<B>(&self, request: &Request<B>) {
        if let Some(permissions) = &self.permissions {
            permissions.note_request(request);
        }
    }

    pub(super) fn client(&self) -> Client {
        Client::new(self.clone())
            .with_namespace(self.permissions.as_ref().map_or("default", Permissions::namespace))
    }

    /// Each life gets a client of its own, since a client holds the caches.
    pub(super) fn process(
        &self,
        name: &str,
        factory: impl Fn(&Client) -> Manager<'static> + Send + Sync + 'static,
    ) -> Process {
        let transport = self.clone();
        self.sim.process(name, move || factory(&transport.client()))
    }

    fn carry_out(&self, request: &Request<Vec<u8>>, call: &mut Call) -> Response<Vec<u8>> {
        let InProcess(store) = &self.store;
        let before = store.version();
        let response = rest::send(store, request);
        if request.method() == Method::GET {
            return response;
        }
        if let Some(permissions) = &self.permissions {
            permissions.note_effect(request, store, before);
        }
        if store.version() == before {
            call.changed_nothing();
            call.remark(outcome(&response));
        } else if let Some(difference) = Difference::since(store, before) {
            call.remark(difference);
        }
        response
    }

    fn carry_out_late(&self, request: &Request<Vec<u8>>, call: &mut Call) {
        if self.carry_out(request, call).status() == StatusCode::CREATED {
            self.has_created_late.store(true, Ordering::Relaxed);
        }
    }

    fn answer_for(
        &self,
        injected: Injected,
        request: &Request<Vec<u8>>,
        cx: &Context,
    ) -> io::Result<Response<Vec<u8>>> {
        let refusal = |code: StatusCode, reason: &str| {
            let status = json!({
                "apiVersion": "v1", "kind": "Status", "status": "Failure",
                "code": code.as_u16(), "reason": reason, "message": injected.to_string(),
            });
            let mut response = Response::new(status.to_string().into_bytes());
            *response.status_mut() = code;
            Ok(response)
        };
        match injected.fault() {
            Fault::Conflict => {
                touch(&self.store.0, request.uri().path());
                refusal(StatusCode::CONFLICT, "Conflict")
            }
            // Unlike a refused connection, this leaves the caller in doubt.
            Fault::FailedWrite | Fault::Outage if cx.random().below(2) == 0 => {
                refusal(StatusCode::INTERNAL_SERVER_ERROR, "InternalError")
            }
            _ => Err(injected.into()),
        }
    }
}

/// Gives an object a newer version. A real conflict means that there is one, which a controller may wait for.
pub(super) fn touch(store: &Store, path: &str) {
    let object = match Target::of(path).subresource {
        "" => path,
        subresource => &path[..path.len() - subresource.len() - 1],
    };
    let mark = json!({ "steadyloop/touched": store.version().to_string() });
    let patch = json!({ "metadata": { "annotations": mark } }).to_string().into_bytes();
    let request = Request::patch(object).header(CONTENT_TYPE, "application/merge-patch+json");
    rest::send(store, &request.body(patch).expect("the path is from a request"));
}

impl Transport for Marked {
    fn send(&self, cx: &Context, request: Request<Vec<u8>>) -> io::Result<Response<Vec<u8>>> {
        self.record(&request);
        #[cfg(feature = "streams")]
        if let Some(stream) = self.scripts.answer(&self.sim, &self.store.0, cx, &request) {
            return stream;
        }
        let request: Arc<Request<Vec<u8>>> = Arc::new(request);
        let (transport, late) = (self.clone(), Arc::clone(&request));
        let call =
            call_of(&request).can_land_late(move |call| transport.carry_out_late(&late, call));
        (self.sim.call(call, |call| self.carry_out(&request, call)))
            .or_else(|injected| self.answer_for(injected, &request, cx))
    }

    /// The faults of watches strike at the informer.
    fn stream(
        &self,
        cx: &Context,
        request: Request<Vec<u8>>,
    ) -> io::Result<Response<Box<dyn Lines>>> {
        self.record(&request);
        self.store.stream(cx, request)
    }
}

fn call_of(request: &Request<Vec<u8>>) -> Call {
    let mut target = Target::of(request.uri().path());
    let body = str::from_utf8(request.body()).unwrap_or_default();
    let new_name;
    let verb = match *request.method() {
        Method::GET if target.name.is_empty() => return Call::read(format_args!("list {target}")),
        Method::GET => return Call::read(format_args!("get {target}")),
        Method::POST if target.name.is_empty() => {
            new_name = name_in(body);
            target.name = &new_name;
            "create"
        }
        Method::POST => "create",
        Method::PUT => "update",
        Method::PATCH => "patch",
        _ => "delete",
    };
    let mut call = Call::write(format_args!("{verb} {target}"));
    if verb != "create" && body.contains("resourceVersion\"") {
        call = call.conditional();
    }
    if matches!(target.plural, "leases" | "events") { call.routine() } else { call }
}

fn name_in(object: &str) -> String {
    #[derive(Default, serde::Deserialize)]
    struct Named {
        metadata: Names,
    }
    #[derive(Default, serde::Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Names {
        name: Option<String>,
        generate_name: String,
    }
    let Named { metadata } = serde_json::from_str(object).unwrap_or_default();
    metadata.name.unwrap_or(metadata.generate_name + "*")
}

/// Why a write changed nothing.
fn outcome(response: &Response<Vec<u8>>) -> String {
    if response.status().is_success() {
        return "no change".to_owned();
    }
    let status: Value = serde_json::from_slice(response.body()).unwrap_or_default();
    format!("refused, {}", status["reason"].as_str().unwrap_or("for no reason"))
}

impl<'a> Target<'a> {
    pub(super) fn of(path: &'a str) -> Self {
        let skipped = if path.starts_with("/apis/") { 4 } else { 3 };
        let segments: Vec<&str> = path.split('/').skip(skipped).collect();
        let (namespace, rest) = match segments[..] {
            ["namespaces", _, "status" | "finalize"] => ("", &segments[..]),
            ["namespaces", namespace, _, ..] => (namespace, &segments[2..]),
            _ => ("", &segments[..]),
        };
        let part = |position: usize| rest.get(position).copied().unwrap_or_default();
        let plural = rest.first().copied().unwrap_or(path);
        Self { namespace, plural, name: part(1), subresource: part(2) }
    }
}

impl fmt::Display for Target<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.plural)?;
        if !self.subresource.is_empty() {
            write!(f, "/{}", self.subresource)?;
        }
        match (self.namespace, self.name) {
            ("", "") => Ok(()),
            ("", name) => write!(f, " {name}"),
            (namespace, "") => write!(f, " in {namespace}"),
            (namespace, name) => write!(f, " {namespace}/{name}"),
        }
    }
}
