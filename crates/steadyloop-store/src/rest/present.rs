//! Objects as a request wants to see them: in its API version, and whole, as metadata or as rows.

use std::borrow::Cow;
use std::sync::Arc;

use jiff::Timestamp;
use serde_json::{Value, json};
use steadyloop::Clock;

use crate::model::json::Json;
use crate::model::object::Object;
use crate::model::resources::Resource;
use crate::model::status::StatusError;
use crate::rest::request::{ApiRequest, Query};
use crate::rest::table::{self, Row};

const META: &str = "meta.k8s.io/v1";

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum View {
    Whole,
    Metadata,
    /// With this much of the object in each row.
    Table(Included),
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Included {
    Nothing,
    Metadata,
    Whole,
}

impl View {
    /// The first view in an `Accept` header that can be given.
    pub(crate) fn accepted(accept: &str, query: &Query) -> Result<Self, StatusError> {
        let included = match query.choice("includeObject", &["None", "Metadata", "Object"])? {
            "None" => Included::Nothing,
            "Object" => Included::Whole,
            _ => Included::Metadata,
        };
        let view = accept.split(',').find_map(|range| {
            let mut parts = range.split(';').map(str::trim);
            if !matches!(parts.next()?, "" | "*/*" | "application/*" | "application/json") {
                return None;
            }
            match parts.find_map(|parameter| parameter.strip_prefix("as=")) {
                None => Some(Self::Whole),
                Some("PartialObjectMetadata" | "PartialObjectMetadataList") => Some(Self::Metadata),
                Some("Table") => Some(Self::Table(included)),
                Some(_) => None,
            }
        });
        view.ok_or_else(|| {
            StatusError::new(406, "NotAcceptable", "only application/json is served")
        })
    }
}

/// Turns stored objects into the bytes of one request's answer.
pub(crate) struct Presenter {
    resource: Arc<Resource>,
    view: View,
    clock: Clock,
}

impl Presenter {
    pub(crate) fn new(call: &ApiRequest, clock: &Clock) -> Self {
        Self { resource: Arc::clone(&call.resource), view: call.view, clock: clock.clone() }
    }

    pub(crate) fn object<'a>(&self, object: &'a Object) -> Cow<'a, [u8]> {
        const PARTIAL: &[u8] =
            br#"{"apiVersion":"meta.k8s.io/v1","kind":"PartialObjectMetadata","metadata":"#;
        match self.view {
            View::Whole if object.api_version == self.resource.api_version => object.json().into(),
            View::Metadata => [PARTIAL, object.metadata_json(), b"}"].concat().into(),
            _ => self.value(object.value()).into(),
        }
    }

    pub(crate) fn value(&self, mut value: Value) -> Vec<u8> {
        let shown = match self.view {
            View::Whole => self.whole(value),
            View::Metadata => partial(value["metadata"].take()),
            View::Table(included) => {
                let metadata =
                    json!({ "resourceVersion": value["metadata"]["resourceVersion"].text() });
                let mut table = self.envelope("", metadata);
                table.append("rows", self.row(value, included));
                table
            }
        };
        shown.to_bytes()
    }

    /// An object that has nothing but its type and `metadata`.
    pub(crate) fn bookmark(&self, metadata: Value) -> Vec<u8> {
        self.envelope("", metadata).to_bytes()
    }

    pub(crate) fn list(&self, objects: &[Arc<Object>], metadata: Value) -> Vec<u8> {
        let mut list = self.envelope("List", metadata).to_bytes();
        list.pop();
        list.reserve(objects.iter().map(|object| object.json().len() + 1).sum::<usize>() + 16);
        let table = matches!(self.view, View::Table(_));
        list.extend_from_slice(if table { br#","rows":["# } else { br#","items":["# });
        for (index, object) in objects.iter().enumerate() {
            list.extend_from_slice(if index == 0 { b"" } else { b"," });
            match self.view {
                View::Table(included) => list.extend(self.row(object.value(), included).to_bytes()),
                _ => list.extend_from_slice(&self.object(object)),
            }
        }
        list.extend_from_slice(b"]}");
        list
    }

    fn whole(&self, mut value: Value) -> Value {
        self.resource.convert_to_served(&mut value);
        value
    }

    fn row(&self, mut value: Value, included: Included) -> Value {
        self.resource.convert_to_stored(&mut value);
        let row =
            Row { object: &value, now: Timestamp::try_from(self.clock.wall()).unwrap_or_default() };
        let cells: Value = table::columns(&self.resource).iter().map(|it| it.cell(row)).collect();
        let mut row = json!({ "cells": cells });
        match included {
            Included::Nothing => {}
            Included::Metadata => row.set("object", partial(value["metadata"].take())),
            Included::Whole => row.set("object", self.whole(value)),
        }
        row
    }

    fn envelope(&self, suffix: &str, metadata: Value) -> Value {
        let Resource { api_version, kind, .. } = &*self.resource;
        match self.view {
            View::Whole => typed(api_version, &format!("{kind}{suffix}"), metadata),
            View::Metadata => typed(META, &format!("PartialObjectMetadata{suffix}"), metadata),
            View::Table(_) => {
                let columns = table::columns(&self.resource);
                let mut table = typed(META, "Table", metadata);
                table.set(
                    "columnDefinitions",
                    Value::from_iter(columns.iter().map(|it| it.definition())),
                );
                table
            }
        }
    }
}

fn partial(metadata: Value) -> Value {
    typed(META, "PartialObjectMetadata", metadata)
}

fn typed(api_version: &str, kind: &str, metadata: Value) -> Value {
    let mut object = json!({ "apiVersion": api_version, "kind": kind });
    object.set("metadata", metadata);
    object
}
