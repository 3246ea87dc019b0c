//! The store reads JSON only, and clients also send YAML and protobuf.

use serde::de::IgnoredAny;
use serde_json::Value;
use steadyloop_http::http::header::CONTENT_TYPE;
use steadyloop_http::http::{HeaderValue, Request, StatusCode};
use steadyloop_kube::documents;

use super::protobuf::{self, Unreadable};

const APPLY: &str = "application/apply-patch+yaml";

/// Rewrites the body as JSON, or says how to refuse it.
pub(super) fn make_json(request: &mut Request<Vec<u8>>) -> Result<(), (StatusCode, String)> {
    let header = request.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let body = request.body();
    let (value, content_type) = match header.and_then(|it| it.split(';').next()).map(str::trim) {
        _ if body.is_empty() => return Ok(()),
        Some(APPLY) if serde_json::from_slice::<IgnoredAny>(body).is_err() => (yaml(body)?, APPLY),
        Some("application/yaml") => (yaml(body)?, "application/json"),
        Some("application/vnd.kubernetes.protobuf") => {
            (protobuf::decode(body).map_err(unreadable)?, "application/json")
        }
        _ => return Ok(()),
    };
    *request.body_mut() = value.to_string().into_bytes();
    request.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    Ok(())
}

fn yaml(body: &[u8]) -> Result<Value, (StatusCode, String)> {
    let bad = |problem| (StatusCode::BAD_REQUEST, format!("cannot read the body: {problem}"));
    let documents = documents::parse(body).map_err(|error| bad(error.to_string()))?;
    let [document] = documents.try_into().map_err(|_| bad("it must be one document".into()))?;
    Ok(document.value)
}

fn unreadable(error: Unreadable) -> (StatusCode, String) {
    let status = match error {
        Unreadable::UnknownKind(_) => StatusCode::UNSUPPORTED_MEDIA_TYPE,
        Unreadable::Malformed(_) => StatusCode::BAD_REQUEST,
    };
    (status, error.to_string())
}
