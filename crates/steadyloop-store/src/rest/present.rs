//! Answers as a request wants to see them: in its API version, and whole, as metadata or as rows.

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use http::header::{CONTENT_TYPE, WARNING};
use http::{HeaderValue, Request, Response, StatusCode};
use jiff::Timestamp;
use serde::Serializer;
use steadyloop::Clock;

use super::discovery::{AGGREGATED, wants_aggregated};
use super::table::{self, Row};
use super::watch::Watch;
use crate::model::{Object, Printed, Resource, Result, StatusError, Value, json};
use crate::registry::Outcome;

const META: &str = "meta.k8s.io/v1";
const MAX_WARNINGS: usize = 50;
/// A list with more bytes of objects than this is not printed in one piece.
const LARGE_LIST: usize = 1 << 20;
const CHUNK: usize = 64 << 10;

/// The body of a response.
#[derive(Debug)]
pub enum Body {
    /// One JSON document.
    Bytes(Vec<u8>),
    /// Events, for as long as the watch lasts.
    Watch(Watch),
}

/// The body of a response, for a caller that can pass a large list on piece by piece.
#[derive(Debug)]
#[doc(hidden)]
pub enum StreamingBody {
    /// Anything but a large list.
    Plain(Body),
    /// A list of more than 1 MiB.
    List(List),
}

/// A list that is yet to be printed. It holds its objects, but no copy of them.
#[doc(hidden)]
pub struct List {
    presenter: Presenter,
    metadata: Value,
    objects: Vec<Arc<Object>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum View {
    Whole,
    Metadata,
    /// With this much of the object in each row.
    Table(Included),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Included {
    Nothing,
    Metadata,
    Whole,
}

impl View {
    /// The first view in an `Accept` header that can be given.
    pub(super) fn accepted(accept: &str, include_object: &str) -> Result<Self> {
        let included = match include_object {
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
    pub(super) resource: Arc<Resource>,
    pub(super) view: View,
    pub(super) clock: Clock,
    /// How long a watch lasts.
    pub(super) timeout: Option<Duration>,
    /// Whether a list's items have their own `apiVersion` and `kind`.
    pub(super) types_items: bool,
}

impl Presenter {
    pub(crate) fn present(self, outcome: Outcome) -> (u16, StreamingBody) {
        match outcome {
            Outcome::Document(code, value) => document(code, &value),
            Outcome::Object(code, value, printed) => {
                let mut json: Vec<u8> = Vec::new();
                self.object(&value, printed, &mut json);
                (code, StreamingBody::Plain(Body::Bytes(json)))
            }
            Outcome::Watch(events) => {
                (200, StreamingBody::Plain(Body::Watch(Watch::new(events, self))))
            }
            Outcome::List { objects, version, has_more, remaining } => {
                let mut metadata = json!({ "resourceVersion": version.to_string() });
                if let Some(last) = objects.last().filter(|_| has_more) {
                    let count = remaining.map(|count| format!("+{count}")).unwrap_or_default();
                    let token = format!("{version}{count} {}", last.key);
                    metadata.set("continue", URL_SAFE_NO_PAD.encode(token));
                    metadata.set("remainingItemCount", remaining.map(|count| count as i64));
                } else if self.resource.custom && self.view == View::Whole {
                    metadata.set("continue", "");
                }
                let list = List { presenter: self, metadata, objects };
                let is_large: bool = list.size() > LARGE_LIST;
                (
                    200,
                    if is_large {
                        StreamingBody::List(list)
                    } else {
                        StreamingBody::Plain(list.into())
                    },
                )
            }
        }
    }

    pub(super) fn object(&self, object: &Value, printed: Printed, out: &mut Vec<u8>) {
        const PARTIAL: &[u8] =
            br#"{"apiVersion":"meta.k8s.io/v1","kind":"PartialObjectMetadata","metadata":"#;
        match (self.view, printed) {
            (View::Whole, Some(json)) if object["apiVersion"] == *self.resource.api_version => {
                out.extend_from_slice(&json);
            }
            (View::Whole, _) => self.resource.to_served(object.clone()).print(out),
            (View::Metadata, _) => {
                out.extend_from_slice(PARTIAL);
                object["metadata"].print(out);
                out.push(b'}');
            }
            (View::Table(included), _) => {
                let version: &str = object["metadata"]["resourceVersion"].text();
                let mut table = self.envelope("", json!({ "resourceVersion": version }));
                table.append("rows", self.row(object, included));
                table.print(out);
            }
        }
    }

    fn row(&self, object: &Value, included: Included) -> Value {
        let object: Value = self.resource.to_stored(object.clone());
        let row = Row {
            object: &object,
            now: Timestamp::try_from(self.clock.wall()).unwrap_or_default(),
        };
        let cells: Value = table::columns(&self.resource).iter().map(|it| it.cell(row)).collect();
        let mut row = Value::from_iter([("cells".into(), cells)]);
        match included {
            Included::Nothing => {}
            Included::Metadata => {
                row.set("object", typed(META, "PartialObjectMetadata", object["metadata"].clone()))
            }
            Included::Whole => row.set("object", self.resource.to_served(object)),
        }
        row
    }

    /// An object or a list that has nothing but its type and `metadata`.
    pub(super) fn envelope(&self, suffix: &str, metadata: Value) -> Value {
        let Resource { api_version, kind, .. } = &*self.resource;
        match self.view {
            View::Whole => typed(api_version, &format!("{kind}{suffix}"), metadata),
            View::Metadata => typed(META, &format!("PartialObjectMetadata{suffix}"), metadata),
            View::Table(_) => {
                let columns = table::columns(&self.resource);
                let mut table = typed(META, "Table", metadata);
                table["columnDefinitions"] = columns.iter().map(|it| it.definition()).collect();
                table
            }
        }
    }
}

fn typed(api_version: &str, kind: &str, metadata: Value) -> Value {
    let fields =
        [("apiVersion", api_version.into()), ("kind", kind.into()), ("metadata", metadata)];
    fields.into_iter().map(|(name, value)| (name.into(), value)).collect()
}

/// As a real server prints the items of a built-in kind's list.
fn print_untyped(object: &Value, out: &mut Vec<u8>) {
    let fields =
        object.entries().filter(|(name, _)| !matches!(name.as_str(), "apiVersion" | "kind"));
    serde_json::Serializer::new(out).collect_map(fields).expect("a JSON tree serializes");
}

impl List {
    fn size(&self) -> usize {
        self.objects.iter().map(|object| object.size + 1).sum()
    }

    /// Writes the list's JSON in pieces of about 64 KiB, or of one object.
    pub fn write_to(self, out: &mut dyn io::Write) -> io::Result<()> {
        let mut chunk: Vec<u8> = self.presenter.envelope("List", self.metadata).to_bytes();
        chunk.pop();
        let is_table: bool = matches!(self.presenter.view, View::Table(_));
        chunk.extend_from_slice(if is_table { br#","rows":["# } else { br#","items":["# });
        for (index, object) in self.objects.into_iter().enumerate() {
            chunk.extend((index > 0).then_some(b','));
            match self.presenter.view {
                View::Table(included) => {
                    self.presenter.row(&object.value, included).print(&mut chunk)
                }
                View::Whole if !self.presenter.types_items => {
                    print_untyped(
                        &self.presenter.resource.to_served(object.value.clone()),
                        &mut chunk,
                    );
                }
                _ => self.presenter.object(&object.value, None, &mut chunk),
            }
            if chunk.len() >= CHUNK {
                out.write_all(&chunk)?;
                chunk.clear();
            }
        }
        chunk.extend_from_slice(b"]}");
        out.write_all(&chunk)
    }
}

impl From<List> for Body {
    fn from(list: List) -> Self {
        let mut json: Vec<u8> = Vec::with_capacity(list.size() + 256);
        list.write_to(&mut json).expect("a vector takes any write");
        Self::Bytes(json)
    }
}

impl fmt::Debug for List {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("List").field("objects", &self.objects.len()).finish()
    }
}

pub(crate) fn document(code: u16, value: &Value) -> (u16, StreamingBody) {
    (code, StreamingBody::Plain(Body::Bytes(value.to_bytes())))
}

/// A failure is a response too, with a `Status` in its body.
pub(crate) fn respond(
    request: &Request<Vec<u8>>,
    answer: Result<(u16, StreamingBody)>,
    warnings: &[String],
) -> Response<StreamingBody> {
    let (code, body) = answer.unwrap_or_else(|error| document(error.code, &error.to_status()));
    let mut response = Response::new(body);
    *response.status_mut() = StatusCode::from_u16(code).expect("codes are constants");
    let headers = response.headers_mut();
    let media_type =
        if code == 200 && wants_aggregated(request) { AGGREGATED } else { "application/json" };
    headers.insert(CONTENT_TYPE, HeaderValue::from_static(media_type));
    for (index, warning) in warnings.iter().enumerate().take(MAX_WARNINGS) {
        // A write that was tried again has warned again.
        if !warnings[..index].contains(warning) {
            headers.append(WARNING, warning_header(warning));
        }
    }
    response
}

/// A warning may quote a user's field names, so all but printable ASCII is replaced.
fn warning_header(text: &str) -> HeaderValue {
    let printable = |c: char| if c == ' ' || c.is_ascii_graphic() { c } else { '?' };
    let text: String = text.chars().take(400).map(printable).collect();
    let quoted = text.replace('\\', "\\\\").replace('"', "\\\"");
    HeaderValue::try_from(format!("299 - \"{quoted}\"")).expect("the text is printable ASCII")
}
