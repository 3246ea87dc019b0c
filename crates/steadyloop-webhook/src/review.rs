//! From the bytes of a review to those of its answer.

use k8s_openapi::ByteString;
use serde::Deserialize;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};
use steadyloop::{Context, Panic};
use steadyloop_http::http::{Response, StatusCode};
use steadyloop_kube::Client;

use crate::admission::Request;
use crate::conversion::Versions;
use crate::denial::Denial;
use crate::hook::AdmissionHook;
use crate::manifests::conversion_path;
use crate::metrics::{ADMISSION_PANICS, CONVERSION_PANICS};
use crate::webhooks::Webhooks;

/// An object and its old state, each as large as an API server takes, and room for the rest.
pub(crate) const MAX_ADMISSION_REVIEW: usize = 7 << 20;
/// A server may send a whole list at once.
pub(crate) const MAX_CONVERSION_REVIEW: usize = 128 << 20;

/// A request that gets no review in answer, so that the hook's failure policy decides.
type Rejection = (StatusCode, String);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Review<R> {
    api_version: String,
    kind: String,
    request: R,
}

#[derive(Deserialize)]
struct ConversionRequest<'a> {
    uid: String,
    #[serde(rename = "desiredAPIVersion")]
    desired: String,
    /// Parsed one at a time, since a tree takes many times the memory of its text.
    #[serde(borrow)]
    objects: Vec<&'a RawValue>,
}

impl Webhooks {
    /// Answers a review that was posted to `path`. It is for `TestCluster`, and no part of the API.
    #[doc(hidden)]
    pub fn answer(
        &self,
        path: &str,
        body: &[u8],
        client: &Client,
        cx: &Context,
    ) -> Response<Vec<u8>> {
        let hook = self.hooks.iter().find(|(name, _)| path.strip_prefix('/') == Some(name));
        let answer =
            match (hook, self.conversions.iter().find(|each| conversion_path(each) == path)) {
                (Some((name, hook)), _) => admit(name, hook, body, client, cx),
                (_, Some(versions)) => convert(versions, body, cx),
                _ => Err((StatusCode::NOT_FOUND, "no webhook is served at this path".into())),
            };
        match answer {
            Ok(review) => response(StatusCode::OK, "application/json", review),
            Err((status, why)) => text(status, &why),
        }
    }
}

pub(crate) fn text(status: StatusCode, text: &str) -> Response<Vec<u8>> {
    response(status, "text/plain; charset=utf-8", format!("{text}\n"))
}

fn response(status: StatusCode, content_type: &'static str, body: String) -> Response<Vec<u8>> {
    let response = Response::builder().status(status).header("content-type", content_type);
    response.body(body.into_bytes()).expect("the header is valid")
}

fn read<'a, R: Deserialize<'a>>(
    body: &'a [u8],
    limit: usize,
    (api_version, kind): (&str, &str),
) -> Result<R, Rejection> {
    if body.len() > limit {
        return Err((StatusCode::PAYLOAD_TOO_LARGE, format!("a review may have {limit} bytes")));
    }
    let bad = |why: &dyn std::fmt::Display| {
        (StatusCode::BAD_REQUEST, format!("expected the {kind} of {api_version}: {why}"))
    };
    let review: Review<R> = serde_json::from_slice(body).map_err(|error| bad(&error))?;
    if review.api_version != api_version || review.kind != kind {
        return Err(bad(&"it has another apiVersion or kind"));
    }
    Ok(review.request)
}

fn admit(
    name: &str,
    hook: &AdmissionHook,
    body: &[u8],
    client: &Client,
    cx: &Context,
) -> Result<String, Rejection> {
    let (api_version, kind) = ("admission.k8s.io/v1", "AdmissionReview");
    let json: &Value = &read(body, MAX_ADMISSION_REVIEW, (api_version, kind))?;
    let uid =
        json["uid"].as_str().ok_or((StatusCode::BAD_REQUEST, "the request has no uid".into()))?;
    let cx = &cx.with_timeout(hook.timeout);
    let request = Request { json, client, cx, warnings: Default::default() };
    let mut response = json!({ "uid": uid, "allowed": true });
    match run(hook, &request) {
        Ok(None) => {}
        Ok(Some(changed)) => {
            let patch = json_patch::diff(&json["object"], &changed).to_string();
            response["patchType"] = "JSONPatch".into();
            response["patch"] = json!(ByteString(patch.into_bytes()));
        }
        Err(denial) if hook.fails_open && !denial.is_verdict() => {
            return Err((StatusCode::INTERNAL_SERVER_ERROR, denial.to_string()));
        }
        Err(denial) => {
            response["allowed"] = false.into();
            response["status"] = denial.status(json);
        }
    }
    let [operation, namespace, object] =
        ["operation", "namespace", "name"].map(|field| json[field].as_str().unwrap_or_default());
    log::debug!(webhook = name; "{operation:?} of {namespace:?}/{object:?}: allowed={}", response["allowed"]);
    response["warnings"] = request.warnings.take().into();
    Ok(json!({ "apiVersion": api_version, "kind": kind, "response": response }).to_string())
}

fn run(hook: &AdmissionHook, request: &Request<'_>) -> Result<Option<Value>, Denial> {
    let sent = &request.json["kind"];
    if sent["group"].as_str().unwrap_or_default() != hook.kind.group()
        || sent["version"] != hook.version()
        || sent["kind"] != hook.kind.name()
    {
        let (kind, api_version) = (hook.kind.name(), hook.kind.api_version());
        return Err(Denial::undecodable(format!("this webhook is for {kind} of {api_version}")));
    }
    let outcome = contain(&hook.kind, || (hook.handler)(request))
        .inspect_err(|_| request.cx.record(&ADMISSION_PANICS, &[], 1.0))
        .map_err(Denial::failure)?;
    match request.cx.stop().is_stopped() {
        true => Err(Denial::failure(format!(
            "the handler was stopped, or took over {:?}",
            hook.timeout
        ))),
        false => outcome,
    }
}

/// The panic's words go to the log, and not to whoever made the write.
fn contain<T>(kind: &dyn std::fmt::Display, handler: impl FnOnce() -> T) -> Result<T, String> {
    Panic::catch(handler).map_err(|panic| {
        log::error!("a webhook's handler for {kind} {panic}");
        "the handler panicked".to_owned()
    })
}

fn convert(versions: &Versions, body: &[u8], cx: &Context) -> Result<String, Rejection> {
    let (api_version, kind) = ("apiextensions.k8s.io/v1", "ConversionReview");
    let request: ConversionRequest = read(body, MAX_CONVERSION_REVIEW, (api_version, kind))?;
    let convert_one = |raw: &&RawValue| -> Result<Box<RawValue>, String> {
        cx.stop().check().map_err(|stopped| stopped.to_string())?;
        let object: Value = serde_json::from_str(raw.get()).map_err(|error| error.to_string())?;
        let [namespace, name] =
            ["namespace", "name"].map(|field| object["metadata"][field].as_str());
        let key = Vec::from_iter(namespace.into_iter().chain(name)).join("/");
        let converted = contain(&versions.name(), || versions.convert(object, &request.desired));
        (converted
            .inspect_err(|_| cx.record(&CONVERSION_PANICS, &[], 1.0))
            .flatten()
            .and_then(|object| to_raw_value(&object).map_err(|error| error.to_string())))
        .map_err(|why| format!("cannot convert {} {key:?}: {why}", versions.name()))
    };
    let (result, objects) = match request.objects.iter().map(convert_one).collect() {
        Ok(objects) => (json!({ "status": "Success" }), objects),
        Err(why) => (json!({ "status": "Failure", "message": why }), Vec::new()),
    };
    let (uid, objects) =
        (json!(request.uid), Vec::from_iter(objects.iter().map(|raw| raw.get())).join(","));
    let response = format!(r#"{{"uid":{uid},"result":{result},"convertedObjects":[{objects}]}}"#);
    Ok(format!(r#"{{"apiVersion":"{api_version}","kind":"{kind}","response":{response}}}"#))
}
