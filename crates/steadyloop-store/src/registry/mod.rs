//! What each method does to a resource.

mod create;
mod decoder;
mod definition;
mod delete;
mod pod;
mod read;
mod scale;
mod update;
mod write;

use crate::model::json::Json;
use crate::model::status::StatusError;
use crate::rest::present::Presenter;
use crate::rest::request::ApiRequest;
use crate::rest::watch::Watch;
use crate::rules::patch::{APPLY, Patch};
use crate::store::{Body, Reply, Store};
use decoder::Decoder;
use delete::DeleteOptions;
use write::{Outcome, Write};

pub(crate) fn serve(
    store: &Store,
    call: &ApiRequest,
    warnings: &mut Vec<String>,
) -> Result<Reply, StatusError> {
    let (resource, subresource) = (&call.resource, &*call.target.subresource);
    if !subresource.is_empty() && !resource.subresources().any(|served| served == subresource) {
        let message = format!("the embedded cluster does not serve {}/{subresource}", resource.id);
        return Err(StatusError::not_served(message));
    }
    let clock = &store.options().clock;
    if call.method() == "GET" && call.query.flag("watch") {
        let watch = store.locked(|state| Watch::start(state, call, clock))?;
        return Ok(Reply { code: 200, body: Body::Watch(watch) });
    }
    let presenter = Presenter::new(call, clock);
    Ok(match outcome(store, call, warnings)? {
        Outcome::Object(code, object) => Reply::new(code, presenter.object(&object)),
        Outcome::Unstored(code, value) => Reply::new(code, presenter.value(value)),
        Outcome::List(objects, metadata) => Reply::new(200, presenter.list(&objects, metadata)),
        Outcome::Other(code, value) => Reply::new(code, value.to_bytes()),
    })
}

/// Bodies are read before the store is locked, and answers are written after.
fn outcome(
    store: &Store,
    call: &ApiRequest,
    warnings: &mut Vec<String>,
) -> Result<Outcome, StatusError> {
    let (resource, target) = (&call.resource, &call.target);
    let mut decoder = Decoder::new(call, warnings)?;
    let named = !target.name.is_empty();
    let placed = !resource.namespaced || !target.namespace.is_empty();
    match (call.method(), named, &*target.subresource) {
        ("GET", false, _) => read::list(store, call),
        ("GET", true, "" | "status") => read::get(store, call).map(|it| Outcome::Object(200, it)),
        ("GET", true, "scale") => {
            read::get(store, call).map(|it| scale::show(resource, &it.value()))
        }
        ("POST", false, _) if placed => {
            let value = decoder.object(call.body()?)?;
            Write::run(store, call, |write| write.create(value))
        }
        ("POST", true, "binding") => {
            let binding = call.body()?;
            Write::run(store, call, |write| write.bind(&binding))
        }
        ("POST", true, "eviction") => {
            let deletion = DeleteOptions::new(call, call.body()?["deleteOptions"].clone())?;
            Write::run(store, call, |write| write.evict(&deletion))
        }
        ("PUT", true, "scale") => {
            let scale = call.body()?;
            Write::run(store, call, |write| write.replace_scale(scale))
        }
        ("PUT", true, "" | "status" | "finalize") => {
            let value = decoder.object(call.body()?)?;
            Write::run(store, call, |write| write.replace(value))
        }
        ("PATCH", true, "scale") => {
            let patch = Patch::of(call)?;
            Write::run(store, call, |write| write.patch_scale(patch))
        }
        ("PATCH", true, "" | "status") if call.content_type() == APPLY => {
            let configuration = decoder.configuration(call.body()?)?;
            Write::run(store, call, |write| write.apply(configuration, &mut decoder))
        }
        ("PATCH", true, "" | "status") => {
            let patch = Patch::of(call)?;
            Write::run(store, call, |write| write.patch(patch, &mut decoder))
        }
        ("DELETE", true, "") => {
            let deletion = DeleteOptions::new(call, call.body()?)?;
            Write::run(store, call, |write| write.delete(&deletion))
        }
        ("DELETE", false, _) if placed && resource.builtin_kind() != "Namespace" => {
            let deletion = DeleteOptions::new(call, call.body()?)?;
            Write::run(store, call, |write| write.delete_collection(&deletion))
        }
        (method, ..) => {
            Err(StatusError::not_allowed(format!("{method} is not served at this path")))
        }
    }
}
