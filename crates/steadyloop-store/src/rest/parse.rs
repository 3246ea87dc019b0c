//! From an HTTP request to what it asks for.

use std::borrow::Cow;
use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use http::Request;
use percent_encoding::percent_decode_str;
use steadyloop::Clock;

use super::discovery::{Discovery, wants_aggregated};
use super::duplicates::duplicate_fields;
use super::present::View;
use super::removed;
use crate::model::{
    FieldValidation, Filter, LenientApply, MAX_BODY_BYTES, MAX_DEPTH, ManagerSource, Patch,
    RequestInfo, Resource, Result, StatusError, Value, Verb, WatchOptions,
};
use crate::rest::Presenter;

pub(super) const APPLY: &str = "application/apply-patch+yaml";
const NOT_ALLOWED: &str = "the server does not allow this method on the requested resource";

/// What a request is for.
pub(crate) enum Route<'a> {
    Discovery(Discovery<'a>),
    Objects(RequestInfo, Box<Verb>, Presenter),
}

/// `find` gives the resource that has a group, a version and a plural.
pub(crate) fn parse<'a>(
    request: &'a Request<Vec<u8>>,
    clock: &Clock,
    find: impl FnOnce(&str, &str, &str) -> Option<Arc<Resource>>,
) -> Result<Route<'a>> {
    if request.body().len() > MAX_BODY_BYTES {
        return Err(StatusError::too_large(format!("a body may have {MAX_BODY_BYTES} bytes")));
    }
    let segments = request.uri().path().split(['/']).filter(|segment| !segment.is_empty());
    let segments: Vec<_> = segments.map(|it| percent_decode_str(it).decode_utf8_lossy()).collect();
    let (group, version, rest): (&str, &str, _) = match &segments[..] {
        [root, version, rest @ ..] if root == "api" && !rest.is_empty() => ("", version, rest),
        [root, group, version, rest @ ..] if root == "apis" && !rest.is_empty() => {
            (group, version, rest)
        }
        _ if request.method() == "GET" => {
            let is_aggregated = wants_aggregated(request);
            return Ok(Route::Discovery(Discovery { path: segments, is_aggregated }));
        }
        _ => return Err(StatusError::not_allowed(NOT_ALLOWED)),
    };
    let (namespace, rest): (&str, _) = match rest {
        [word, namespace, plural, ..]
            if word == "namespaces" && plural != "status" && plural != "finalize" =>
        {
            (namespace, &rest[2..])
        }
        _ => ("", rest),
    };
    let resource = find(group, version, &rest[0]);
    let resource = resource.ok_or_else(|| removed::not_served(group, version, Some(&rest[0])))?;
    let query = form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
    let parser = Parser { request, query: query.collect(), duplicates: Cell::default() };
    let mut info = parser.info(resource, namespace, &rest[1..])?;
    let included = parser.choice("includeObject", &["None", "Metadata", "Object"])?;
    let view = View::accepted(parser.header("accept"), included)?;
    let verb = parser.verb(&mut info)?;
    info.duplicate_fields = parser.duplicates.take();
    // A real server refuses an unknown field in an apply, whatever the request asks for.
    if matches!(verb, Verb::Apply { .. }) && request.extensions().get::<LenientApply>().is_none() {
        if info.field_validation != FieldValidation::Strict {
            info.duplicate_fields.clear();
        }
        info.field_validation = FieldValidation::Strict;
    }
    let seconds: Option<u64> =
        if matches!(verb, Verb::Watch(_)) { parser.number("timeoutSeconds")? } else { None };
    let timeout = seconds.filter(|seconds| *seconds > 0).map(Duration::from_secs);
    // Programs on steadyloop's own client have always had the items' types, and may rely on them.
    let agent: &str = parser.header("user-agent");
    let types_items = info.resource.custom || agent.is_empty() || agent.contains("/steadyloop-");
    let (resource, clock) = (Arc::clone(&info.resource), clock.clone());
    let presenter = Presenter { resource, view, clock, timeout, types_items };
    Ok(Route::Objects(info, Box::new(verb), presenter))
}

pub(super) struct Parser<'a> {
    pub(super) request: &'a Request<Vec<u8>>,
    pub(super) query: Vec<(Cow<'a, str>, Cow<'a, str>)>,
    /// The fields that the body has twice, once it has been read.
    duplicates: Cell<Vec<String>>,
}

impl Parser<'_> {
    /// `rest` is what follows the plural in the path.
    fn info(
        &self,
        resource: Arc<Resource>,
        namespace: &str,
        rest: &[Cow<str>],
    ) -> Result<RequestInfo> {
        let name: &str = rest.first().map_or("", |name| name);
        let subresource: String = rest.get(1..).unwrap_or_default().join("/");
        if namespace.contains('/') || name.contains('/') {
            return Err(StatusError::bad_request("a name or namespace may not contain '/'"));
        }
        if !resource.namespaced && !namespace.is_empty() {
            return Err(StatusError::not_served(format!("{} have no namespace", resource.id)));
        }
        if resource.namespaced && namespace.is_empty() && !name.is_empty() {
            return Err(StatusError::not_served(format!("{} need a namespace", resource.id)));
        }
        if !subresource.is_empty() && !resource.subresources().any(|served| served == subresource) {
            let message = format!(
                "the server could not find the requested resource: the embedded cluster does not serve {}/{subresource}",
                resource.id
            );
            return Err(StatusError::not_served(message));
        }
        let field_validation =
            match self.choice("fieldValidation", &["Ignore", "Warn", "Strict"])? {
                "Ignore" => FieldValidation::Ignore,
                "Strict" => FieldValidation::Strict,
                _ => FieldValidation::Warn,
            };
        let (field_manager, manager_source) = self.field_manager()?;
        Ok(RequestInfo {
            resource,
            namespace: namespace.to_owned(),
            name: name.to_owned(),
            subresource,
            webhook_warnings: Default::default(),
            dry_run: self.request.method() != "GET" && self.choice("dryRun", &["All"])? == "All",
            field_validation,
            field_manager: field_manager.to_owned(),
            manager_source,
            duplicate_fields: Vec::new(),
            user: None,
        })
    }

    fn verb(&self, info: &mut RequestInfo) -> Result<Verb> {
        self.check_combinations()?;
        let placed: bool = !info.resource.namespaced || !info.namespace.is_empty();
        let version = || Ok::<u64, StatusError>(self.number("resourceVersion")?.unwrap_or(0));
        let filter = |info: &RequestInfo| {
            Filter::parse(info, self.text("labelSelector"), self.text("fieldSelector"))
        };
        Ok(match (self.request.method().as_str(), !info.name.is_empty(), &*info.subresource) {
            // A watch sends whole objects, which the right to a subresource does not cover.
            ("GET", _, "") if self.flag("watch") == Some(true) => Verb::Watch(WatchOptions {
                filter: filter(info)?,
                version: version()?,
                send_initial_events: self.flag("sendInitialEvents"),
                bookmarks: self.flag("allowWatchBookmarks") == Some(true),
            }),
            ("GET", false, _) => Verb::List(self.list_options(filter(info)?, version()?)?),
            ("GET", true, "" | "status" | "scale" | "approval") => {
                Verb::Get { not_older_than: version()? }
            }
            ("POST", false, _) if placed => Verb::Create(self.object()?),
            ("POST", true, "binding") => Verb::Bind(self.body()?),
            ("POST", true, "token") => Verb::RequestToken(self.object()?),
            ("POST", true, "eviction") => {
                Verb::Evict(self.delete_options(&self.body()?["deleteOptions"], info)?)
            }
            ("PUT", true, "" | "status" | "scale" | "finalize" | "approval") => {
                Verb::Update(self.object()?)
            }
            ("PATCH", true, "" | "status" | "approval") if self.content_type() == APPLY => {
                if info.manager_source != ManagerSource::Parameter {
                    let why = "Required value: is required for apply patch".into();
                    return Err(self.invalid("fieldManager", "FieldValueRequired", why));
                }
                Verb::Apply {
                    configuration: self.object()?,
                    force: self.flag("force") == Some(true),
                }
            }
            ("PATCH", true, "" | "status" | "scale" | "approval") => {
                Verb::Patch(self.patch(&info.resource)?)
            }
            ("DELETE", true, "") => Verb::Delete(self.delete_options(&self.body()?, info)?),
            ("DELETE", false, _) if placed && info.resource.builtin_kind() != "Namespace" => {
                Verb::DeleteCollection(filter(info)?, self.delete_options(&self.body()?, info)?)
            }
            _ => return Err(StatusError::not_allowed(NOT_ALLOWED)),
        })
    }

    fn patch(&self, resource: &Resource) -> Result<Patch> {
        let object = || match self.object()? {
            body if body.is_object() => Ok(body),
            _ => Err(StatusError::bad_request("a merge patch must be an object")),
        };
        match self.content_type() {
            "application/json-patch+json" => serde_json::from_value(self.body()?.to_serde())
                .map(Patch::Json)
                .map_err(|error| StatusError::bad_request(format!("invalid JSON patch: {error}"))),
            "application/merge-patch+json" | APPLY => object().map(Patch::Merge),
            "application/strategic-merge-patch+json" if !resource.custom => {
                object().map(Patch::Strategic)
            }
            _ => Err(self.unsupported_media_type(
                "a JSON patch, a merge patch, an apply patch or, for a built-in kind, \
                 a strategic merge patch",
            )),
        }
    }

    /// A body that is an object or is merged into one, which then gets no deeper than it.
    fn object(&self) -> Result<Value> {
        let body: Value = self.body()?;
        // managedFields mirror the object a few levels down.
        let room = |field: &str| if field == "metadata" { MAX_DEPTH + 5 } else { MAX_DEPTH };
        if body.entries().any(|(field, inner)| inner.depth() >= room(field)) {
            return Err(StatusError::bad_request(format!(
                "an object may be nested {MAX_DEPTH} deep"
            )));
        }
        Ok(body)
    }

    /// The body, or null if there is none. serde_json refuses nesting past 128 levels.
    fn body(&self) -> Result<Value> {
        let body = self.request.body();
        if body.is_empty() {
            return Ok(Value::Null);
        }
        if !matches!(self.content_type(), "" | "application/json")
            && self.request.method() != "PATCH"
        {
            return Err(self.unsupported_media_type("application/json"));
        }
        let unreadable = |why: &dyn std::fmt::Display| {
            StatusError::bad_request(format!("cannot read the body as JSON: {why}"))
        };
        let text: &str = str::from_utf8(body).map_err(|error| unreadable(&error))?;
        let text: &str = text.strip_prefix('\u{feff}').unwrap_or(text);
        let value: Value = serde_json::from_str(text).map_err(|error| unreadable(&error))?;
        self.duplicates.set(duplicate_fields(text, &value));
        Ok(value)
    }

    /// The body's media type, without parameters.
    pub(super) fn content_type(&self) -> &str {
        self.header("content-type").split(';').next().unwrap_or_default().trim()
    }

    fn unsupported_media_type(&self, accepted: &str) -> StatusError {
        let message = format!("cannot read {:?} here; send {accepted}", self.content_type());
        StatusError::new(415, "UnsupportedMediaType", message)
    }

    pub(super) fn header(&self, name: &str) -> &str {
        self.request.headers().get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }
}
