//! The rules of Secrets, webhooks, Events and signing requests that a table cannot say.

use std::collections::BTreeSet;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use steadyloop_types::Name;
use x509_cert::der::Decode;
use x509_cert::request::CertReq;

use super::Site;
use crate::model::Value;
use crate::rules::Field;

const MAX_DATA_BYTES: usize = 1 << 20;

pub(super) fn data_size(field: Field, site: &Site) {
    let object = site.scope.this;
    let size = |map: &str, is_encoded: bool| -> usize {
        let texts = object[map].entries().map(|(_, content)| content.text());
        match is_encoded {
            true => texts.map(|text| text.trim_end_matches('=').len() * 3 / 4).sum(),
            false => texts.map(str::len).sum(),
        }
    };
    if size("data", object["kind"] == "Secret") + size("binaryData", true) > MAX_DATA_BYTES {
        field.too_long(MAX_DATA_BYTES);
    }
}

pub(super) fn json_object(content: Field, _: &Site) {
    let bytes = STANDARD.decode(content.text()).unwrap_or_default();
    let fits =
        serde_json::from_slice(&bytes).is_ok_and(|json: Value| json.is_object() || json.is_null());
    content.holding(&"<secret contents redacted>".into()).must(fits, "must be a JSON object");
}

pub(super) fn service_path(path: Field, _: &Site) {
    if matches!(path.text(), "" | "/") {
        return;
    }
    let Some(steps) = path.text().strip_prefix('/') else {
        return path.invalid("must start with a '/'");
    };
    for step in steps.strip_suffix('/').unwrap_or(steps).split('/') {
        path.spells(step, Name::Subdomain);
    }
}

/// A webhook's rule may not name a resource that one of its wildcards covers.
pub(super) fn resource_wildcards(resources: Field, _: &Site) {
    let mut earlier = BTreeSet::new();
    let has_star = resources.holds("*");
    for resource in resources.each() {
        let is_covered = match resource.text().split_once('/') {
            Some(("*", "*")) => resources.items().len() > 1,
            Some((name, part)) => {
                earlier.contains(&format!("{name}/*")) || earlier.contains(&format!("*/{part}"))
            }
            None => has_star && resource.value != "*" && earlier.contains("*"),
        };
        resource.must(!is_covered, "overlaps with a wildcard in this list");
        earlier.insert(resource.text().to_owned());
    }
}

pub(super) fn event_namespace(event: Field, _: &Site) {
    let is_core = event.at("apiVersion") == "v1";
    let about =
        event.field(if is_core { "involvedObject.namespace" } else { "regarding.namespace" });
    let namespace = event.at("metadata.namespace").text();
    let fits = match (event.get("eventTime").is_some(), about.as_str()) {
        (true, Some(_)) => true,
        (true, None) => matches!(namespace, "default" | "kube-system"),
        (false, about) => namespace == about.unwrap_or("default"),
    };
    about.must(fits, "does not match event.namespace");
}

/// The content of the first PEM block with this label, in a field of bytes.
fn pem_block(field: &Value, label: &str) -> Option<Vec<u8>> {
    let pem = String::from_utf8(STANDARD.decode(field.text()).ok()?).ok()?;
    let (_, rest) = pem.split_once(&format!("-----BEGIN {label}-----"))?;
    let (body, _) = rest.split_once(&format!("-----END {label}-----"))?;
    STANDARD.decode(body.split_whitespace().collect::<String>()).ok()
}

/// Its signature is not verified.
pub(super) fn signing_request(request: Field, _: &Site) {
    let fits = pem_block(&request, "CERTIFICATE REQUEST")
        .is_some_and(|der| CertReq::from_der(&der).is_ok());
    request.must(fits, "PEM block type must be CERTIFICATE REQUEST");
}

pub(super) fn certificates(chain: Field, _: &Site) {
    let fits = pem_block(&chain, "CERTIFICATE").is_some();
    chain.must(fits, "must contain at least one CERTIFICATE PEM block");
}

const DECISIONS: [&str; 3] = ["Approved", "Denied", "Failed"];

pub(super) fn decision(condition: Field, _: &Site) {
    if DECISIONS.contains(&condition.at("type").text()) {
        condition.field("status").one_of(&["True"]);
    }
}

pub(super) fn decisions_kept(status: Field, site: &Site) {
    for kind in DECISIONS {
        let has =
            |status: &Value| status["conditions"].items().iter().any(|each| each["type"] == kind);
        if has(site.scope.old) && !has(status.value) {
            let why = format_args!("updates may not remove a condition of type {kind:?}");
            status.field("conditions").forbidden(why);
        }
    }
}
