//! Objects as a request wants to see them: whole or as metadata, and in its API version.

use std::borrow::Cow;
use std::sync::Arc;

use serde_json::{Value, json};
use steadyloop::Clock;

use crate::json::Json;
use crate::object::Object;
use crate::refusal::Refusal;
use crate::request::{Call, Query};
use crate::resources::Resource;

const META: &str = "meta.k8s.io/v1";

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum View {
    Whole,
    Metadata,
}

impl View {
    /// The first view in an `Accept` header that can be given.
    pub(crate) fn accepted(accept: &str, _query: &Query) -> Result<Self, Refusal> {
        let view = accept.split(',').find_map(|range| {
            let mut parts = range.split(';').map(str::trim);
            if !matches!(parts.next()?, "" | "*/*" | "application/*" | "application/json") {
                return None;
            }
            match parts.find_map(|parameter| parameter.strip_prefix("as=")) {
                None => Some(Self::Whole),
                Some("PartialObjectMetadata" | "PartialObjectMetadataList") => Some(Self::Metadata),
                Some(_) => None,
            }
        });
        view.ok_or_else(|| Refusal::new(406, "NotAcceptable", "only application/json is served"))
    }
}

/// Turns stored objects into the bytes of one request's answer.
pub(crate) struct Presenter {
    resource: Arc<Resource>,
    view: View,
}

impl Presenter {
    pub(crate) fn new(call: &Call, _clock: &Clock) -> Self {
        Self { resource: Arc::clone(&call.resource), view: call.view }
    }

    pub(crate) fn object<'a>(&self, object: &'a Object) -> Cow<'a, [u8]> {
        if self.view == View::Whole && object.api_version == self.resource.api_version {
            return object.json().into();
        }
        self.value(object.value()).into()
    }

    pub(crate) fn value(&self, mut value: Value) -> Vec<u8> {
        self.resource.convert_to_served(&mut value);
        match self.view {
            View::Whole => value.to_bytes(),
            View::Metadata => self.bookmark(value["metadata"].take()),
        }
    }

    /// An object that has nothing but its type and `metadata`.
    pub(crate) fn bookmark(&self, metadata: Value) -> Vec<u8> {
        self.envelope("", metadata).to_bytes()
    }

    pub(crate) fn list(&self, objects: &[Arc<Object>], metadata: Value) -> Vec<u8> {
        let mut list = self.envelope("List", metadata).to_bytes();
        list.pop();
        list.reserve(objects.iter().map(|object| object.json().len() + 1).sum::<usize>() + 16);
        list.extend_from_slice(br#","items":["#);
        for (index, object) in objects.iter().enumerate() {
            list.extend_from_slice(if index == 0 { b"" } else { b"," });
            list.extend_from_slice(&self.object(object));
        }
        list.extend_from_slice(b"]}");
        list
    }

    fn envelope(&self, suffix: &str, metadata: Value) -> Value {
        let (api_version, kind) = match self.view {
            View::Whole => (&*self.resource.api_version, &*self.resource.kind),
            View::Metadata => (META, "PartialObjectMetadata"),
        };
        let mut envelope = json!({ "apiVersion": api_version, "kind": format!("{kind}{suffix}") });
        envelope.set("metadata", metadata);
        envelope
    }
}
