//! What each verb does to a resource.
//!
//! A write is decoded, admitted, validated and charged to its quotas in a [`Transaction`], outside
//! the store's lock. It may run more than once, so it has no effect but through that.

mod access;
mod create;
mod definition;
mod delete;
mod pod;
mod scale;
mod signing_request;
mod update;
mod webhooks;
mod write;

use std::sync::Arc;

use crate::model::{
    ListOptions, Object, Options, Printed, RequestInfo, Resource, Result, StatusError, Value, Verb,
    key,
};
use crate::rules::Decoder;
use crate::storage::{EVENTS, Storage, Subscription};
pub(crate) use access::{Attributes, authenticate, authorize, authorize_request, impersonate};
use write::Write;

/// What a request is answered with. The numbers are HTTP's statuses.
pub(crate) enum Outcome {
    /// An object of the request's kind.
    Object(u16, Value, Printed),
    /// A document of another kind, such as a `Status`.
    Document(u16, Value),
    /// A page of the objects at `version`, and whether others follow it.
    List {
        objects: Vec<Arc<Object>>,
        version: u64,
        has_more: bool,
        /// How many follow it, unless there is a selector.
        remaining: Option<usize>,
    },
    Watch(Subscription),
}

pub(crate) fn execute(
    storage: &Storage,
    options: &Options,
    request: &RequestInfo,
    mut verb: Verb,
    warnings: &mut Vec<String>,
) -> Result<Outcome> {
    let resource: &Resource = &request.resource;
    if *resource.id == *EVENTS {
        // The store has no thread, so Events expire when any are asked about. If the disk is full
        // they stay, and the request goes on.
        let now: i64 = options.now().as_second();
        let _ = storage.durably(|state| {
            state.expire_events(now);
            Ok(())
        });
    }
    let mut decoder = Decoder {
        request,
        is_patch: matches!(verb, Verb::Patch(_) | Verb::Apply { .. }),
        warnings,
    };
    let of_scale: bool = request.subresource == "scale";
    match &mut verb {
        Verb::Create(body) | Verb::Update(body) if !of_scale => {
            decoder.object(body, &Value::Null)?
        }
        Verb::Apply { configuration, .. } => decoder.configuration(configuration)?,
        _ => {}
    }
    let write = |work: &mut dyn FnMut(&mut Write) -> _| Write::run(storage, options, request, work);
    let outcome = match verb {
        Verb::Create(body) if resource.is_review() => {
            access::review(storage, options, request, body)
        }
        _ if resource.is_review() => Err(StatusError::not_allowed("a review can only be created")),
        Verb::RequestToken(body) => access::issue_token(storage, options, request, body),
        Verb::Get { not_older_than } => get(storage, request, not_older_than),
        Verb::List(list_options) => list(storage, resource, &list_options),
        Verb::Watch(watch) => {
            storage.durably(|state| Ok(Outcome::Watch(state.subscribe(&resource.id, watch))))
        }
        Verb::Create(body) => write(&mut |write| write.create(body.clone())),
        Verb::Update(scale) if of_scale => {
            write(&mut |write| write.scale(write.existing()?, &scale))
        }
        Verb::Update(body) => write(&mut |write| write.replace(body.clone())),
        Verb::Patch(patch) if of_scale => write(&mut |write| write.patch_scale(&patch)),
        Verb::Patch(patch) => write(&mut |write| write.patch(&patch, &mut decoder)),
        Verb::Apply { configuration, force } => {
            write(&mut |write| write.apply(&configuration, force, &mut decoder))
        }
        Verb::Delete(deletion) => write(&mut |write| write.delete(&deletion)),
        Verb::DeleteCollection(filter, deletion) => {
            write(&mut |write| write.delete_collection(&filter, &deletion))
        }
        Verb::Bind(binding) => write(&mut |write| write.bind(&binding)),
        Verb::Evict(deletion) => write(&mut |write| write.evict(&deletion)),
    };
    Ok(match outcome?.converted(resource, storage)? {
        Outcome::Object(_, object, _) if of_scale => {
            Outcome::Document(200, scale::of(resource, &object))
        }
        outcome => outcome,
    })
}

fn get(storage: &Storage, request: &RequestInfo, not_older_than: u64) -> Result<Outcome> {
    let RequestInfo { resource, namespace, name, .. } = request;
    storage.durably(|state| {
        state.check_reached(not_older_than)?;
        let object = state.get(&resource.id, &key(namespace, name));
        let object = object.ok_or_else(|| StatusError::not_found(resource, name))?;
        Ok(Outcome::Object(200, object.value.clone(), None))
    })
}

fn list(storage: &Storage, resource: &Resource, options: &ListOptions) -> Result<Outcome> {
    let ListOptions { filter, limit, after, .. } = options;
    storage.durably(|state| {
        state.check_reached(options.version)?;
        let version = if options.exact { options.version } else { state.version };
        let mut objects =
            state.page(&resource.id, filter, version, after, limit.saturating_add(1))?;
        let has_more: bool = objects.len() > *limit;
        objects.truncate(*limit);
        let count = || match version == state.version {
            true => Ok(state.objects(&resource.id, &filter.namespace, after).count()),
            false => {
                state.page(&resource.id, filter, version, after, usize::MAX).map(|all| all.len())
            }
        };
        // Only the first page counts them, and its token passes the number on.
        let total =
            (has_more && !filter.has_selectors()).then(|| options.remaining.map_or_else(count, Ok));
        let remaining = total.transpose()?.map(|total| total.saturating_sub(*limit));
        Ok(Outcome::List { objects, version, has_more, remaining })
    })
}
