//! Service account tokens: JSON Web Tokens, signed with HMAC-SHA-256.

use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use crate::model::{
    Options, RequestInfo, Result, Schema, StatusError, User, Value, builtin, json, key, of_builtin,
};
use crate::registry::Outcome;
use crate::registry::write::timestamp;
use crate::rules::{Pass, inspect};
use crate::storage::{ClusterState, Storage};

/// The issuer of every token, and the audience of those that are meant for the API server.
pub(super) const ISSUER: &str = "https://kubernetes.default.svc.cluster.local";
const API_VERSION: &str = "authentication.k8s.io/v1";
const DEFAULT_LIFETIME: i64 = 3600;
/// For how many seconds a token outlives the deletion time of what it is bound to.
const LEEWAY: i64 = 60;
/// The claim of each kind that a token can depend on.
const CLAIMS: [(&str, &str); 4] =
    [("serviceaccount", "ServiceAccount"), ("pod", "Pod"), ("secret", "Secret"), ("node", "Node")];

static REQUEST: LazyLock<Schema> = LazyLock::new(|| of_builtin(API_VERSION, "TokenRequest"));

fn signature(state: &ClusterState, text: &str) -> Hmac<Sha256> {
    let keyed = Hmac::<Sha256>::new_from_slice(&state.secrets.token_key);
    keyed.expect("HMAC takes a key of any length").chain_update(text)
}

/// The metadata of an object of a built-in kind.
fn find<'a>(state: &'a ClusterState, kind: &str, namespace: &str, name: &str) -> Result<&'a Value> {
    let resource = builtin(kind);
    let found =
        state.get(&resource.id, &key(if resource.namespaced { namespace } else { "" }, name));
    found.map(|object| &object.value).ok_or_else(|| StatusError::not_found(resource, name))
}

/// Answers a POST to an account's `token`.
pub(in crate::registry) fn issue_token(
    storage: &Storage,
    options: &Options,
    request: &RequestInfo,
    mut body: Value,
) -> Result<Outcome> {
    let RequestInfo { resource, namespace, name, .. } = request;
    let findings = REQUEST.conform(&mut body, &Value::Null, Pass::Object);
    if let Some(cause) = findings.mistyped.first() {
        return Err(StatusError::bad_request(format!("{}: {}", cause.field, cause.message)));
    }
    body["spec"].set_default("expirationSeconds", DEFAULT_LIFETIME);
    body["spec"].set_default("audiences", json!([ISSUER]));
    let causes = inspect(&body, |body| body.field("spec.expirationSeconds").within(600..=1 << 32));
    if !causes.is_empty() {
        return Err(StatusError::invalid(resource, name, &causes));
    }
    let (spec, now) = (&body["spec"], options.now().as_second());
    let expiry: i64 = now + spec["expirationSeconds"].int();
    let token: String = storage.durably(|state| {
        let claims = json!({
            "iss": ISSUER, "aud": spec["audiences"], "iat": now, "nbf": now, "exp": expiry,
            "sub": User::service_account(namespace, name).name,
            "kubernetes.io": bindings(state, request, &spec["boundObjectRef"])?,
        });
        let parts = [json!({ "alg": "HS256", "typ": "JWT" }), claims];
        let signed: String = parts.map(|part| URL_SAFE_NO_PAD.encode(part.to_bytes())).join(".");
        let signature = signature(state, &signed).finalize().into_bytes();
        Ok(format!("{signed}.{}", URL_SAFE_NO_PAD.encode(signature)))
    })?;
    let token: &str = if request.dry_run { "" } else { &token };
    let answer = json!({
        "apiVersion": API_VERSION, "kind": "TokenRequest", "spec": spec,
        "metadata": { "name": name, "namespace": namespace, "creationTimestamp": timestamp(now) },
        "status": { "token": token, "expirationTimestamp": timestamp(expiry) },
    });
    Ok(Outcome::Document(201, answer))
}

/// The claim that names the objects without which a token is void.
fn bindings(state: &ClusterState, request: &RequestInfo, bound: &Value) -> Result<Value> {
    let RequestInfo { namespace, name: account, .. } = request;
    let identify = |object: &Value| json!({ "name": object["metadata"]["name"], "uid": object["metadata"]["uid"] });
    let mut claim = json!({ "namespace": namespace });
    claim.set("serviceaccount", identify(find(state, "ServiceAccount", namespace, account)?));
    if bound.is_null() {
        return Ok(claim);
    }
    let is_named =
        |(_, kind): &&(&str, &str)| bound["kind"] == *kind && bound["apiVersion"] == "v1";
    let Some((field, kind)) = CLAIMS[1..].iter().find(is_named) else {
        return Err(StatusError::bad_request("a token can be bound to a v1 Pod, Secret or Node"));
    };
    let name: &str = bound["name"].text();
    let object: &Value = find(state, kind, namespace, name)?;
    if *kind == "Pod"
        && object.at("spec.serviceAccountName").as_str().unwrap_or("default") != account
    {
        return Err(StatusError::bad_request(format!("pod {name:?} runs as another account")));
    }
    if bound.get("uid").is_some_and(|uid| uid != object.at("metadata.uid")) {
        return Err(StatusError::conflict(
            builtin(kind),
            name,
            "spec.boundObjectRef has another uid",
        ));
    }
    claim.set(field, identify(object));
    Ok(claim)
}

/// The account of a token that is meant for the API server.
pub(crate) fn authenticate(storage: &Storage, options: &Options, token: &str) -> Option<User> {
    let verified = verify(&storage.lock(), options.now().as_second(), token);
    verified.ok().filter(|(_, audiences)| audiences.holds(ISSUER)).map(|(user, _)| user)
}

/// A token's user and audiences, or why it is not valid.
pub(super) fn verify(
    state: &ClusterState,
    now: i64,
    token: &str,
) -> Result<(User, Value), &'static str> {
    if let Some(administrator) = &state.secrets.administrator_token {
        // Comparing the signatures takes a time that does not tell how near the token is.
        let expected = signature(state, administrator).finalize().into_bytes();
        if signature(state, token).verify_slice(&expected).is_ok() {
            return Ok((User::administrator().clone(), json!([ISSUER])));
        }
    }
    let claims: Value = signed_claims(state, token).ok_or("invalid bearer token")?;
    if now > claims["exp"].int() {
        return Err("service account token has expired");
    }
    let bound: &Value = &claims["kubernetes.io"];
    let namespace: &str = bound["namespace"].text();
    let mut user = User::service_account(namespace, bound.at("serviceaccount.name").text());
    user.uid = bound.at("serviceaccount.uid").as_str().map(String::from);
    for (field, kind) in CLAIMS.into_iter().filter(|(field, _)| bound.get(field).is_some()) {
        let (name, uid) = (&bound[field]["name"], &bound[field]["uid"]);
        let is_alive = |object: &Value| {
            let deleted = object.at("metadata.deletionTimestamp").as_str();
            object.at("metadata.uid") == uid
                && deleted.is_none_or(|at| *at >= *timestamp(now - LEEWAY))
        };
        if !find(state, kind, namespace, name.text()).is_ok_and(is_alive) {
            return Err("service account token has been invalidated");
        }
        if matches!(field, "pod" | "node") {
            user.extra.set(&format!("authentication.kubernetes.io/{field}-name"), json!([name]));
            user.extra.set(&format!("authentication.kubernetes.io/{field}-uid"), json!([uid]));
        }
    }
    Ok((user, claims["aud"].clone()))
}

/// The header is not read: there is one algorithm, and the signature covers it.
fn signed_claims(state: &ClusterState, token: &str) -> Option<Value> {
    let (signed, given) = token.rsplit_once('.')?;
    signature(state, signed).verify_slice(&URL_SAFE_NO_PAD.decode(given).ok()?).ok()?;
    serde_json::from_slice(&URL_SAFE_NO_PAD.decode(signed.split_once('.')?.1).ok()?).ok()
}
