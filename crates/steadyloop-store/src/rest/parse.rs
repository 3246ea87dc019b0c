//! From an HTTP request to what it asks for.

use std::borrow::Cow;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use http::Request;
use percent_encoding::percent_decode_str;
use steadyloop::Clock;

use super::present::View;
use super::removed;
use crate::model::{
    DeleteOptions, FieldValidation, Filter, ListOptions, MAX_BODY_BYTES, MAX_DEPTH, Patch,
    RequestInfo, Resource, Result, StatusError, Value, Verb, WatchOptions,
};
use crate::rest::Presenter;

const APPLY: &str = "application/apply-patch+yaml";

/// What a request is for.
pub(crate) enum Route<'a> {
    /// The discovery document at these segments of a path.
    Discovery(Vec<Cow<'a, str>>),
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
        _ if request.method() == "GET" => return Ok(Route::Discovery(segments)),
        _ => return Err(StatusError::not_allowed("only GET is served at this path")),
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
    let parser = Parser { request, query: query.collect() };
    let mut info = parser.info(resource, namespace, &rest[1..])?;
    let included = parser.choice("includeObject", &["None", "Metadata", "Object"])?;
    let view = View::accepted(parser.header("accept"), included)?;
    let verb = parser.verb(&mut info)?;
    let seconds: Option<u64> =
        if matches!(verb, Verb::Watch(_)) { parser.number("timeoutSeconds")? } else { None };
    let timeout = seconds.filter(|seconds| *seconds > 0).map(Duration::from_secs);
    let presenter =
        Presenter { resource: Arc::clone(&info.resource), view, clock: clock.clone(), timeout };
    Ok(Route::Objects(info, Box::new(verb), presenter))
}

struct Parser<'a> {
    request: &'a Request<Vec<u8>>,
    query: Vec<(Cow<'a, str>, Cow<'a, str>)>,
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
            let message =
                format!("the embedded cluster does not serve {}/{subresource}", resource.id);
            return Err(StatusError::not_served(message));
        }
        let field_validation =
            match self.choice("fieldValidation", &["Ignore", "Warn", "Strict"])? {
                "Ignore" => FieldValidation::Ignore,
                "Strict" => FieldValidation::Strict,
                _ => FieldValidation::Warn,
            };
        let program = self.header("user-agent").split('/').next().unwrap_or_default();
        let manager = [self.text("fieldManager"), program].into_iter().find(|it| !it.is_empty());
        Ok(RequestInfo {
            resource,
            namespace: namespace.to_owned(),
            name: name.to_owned(),
            subresource,
            webhook_warnings: Default::default(),
            dry_run: self.request.method() != "GET" && self.choice("dryRun", &["All"])? == "All",
            field_validation,
            field_manager: manager.unwrap_or("unknown").to_owned(),
            names_field_manager: !self.text("fieldManager").is_empty(),
            user: None,
        })
    }

    fn verb(&self, info: &mut RequestInfo) -> Result<Verb> {
        let placed: bool = !info.resource.namespaced || !info.namespace.is_empty();
        let version = || Ok::<u64, StatusError>(self.number("resourceVersion")?.unwrap_or(0));
        let filter = |info: &RequestInfo| {
            Filter::parse(info, self.text("labelSelector"), self.text("fieldSelector"))
        };
        Ok(match (self.request.method().as_str(), !info.name.is_empty(), &*info.subresource) {
            ("GET", ..) if self.flag("watch") == Some(true) => Verb::Watch(WatchOptions {
                filter: filter(info)?,
                version: version()?,
                send_initial_events: self.flag("sendInitialEvents"),
                bookmarks: self.flag("allowWatchBookmarks") == Some(true),
            }),
            ("GET", false, _) => Verb::List(self.list_options(filter(info)?, version()?)?),
            ("GET", true, "" | "status" | "scale") => Verb::Get { not_older_than: version()? },
            ("POST", false, _) if placed => Verb::Create(self.object()?),
            ("POST", true, "binding") => Verb::Bind(self.body()?),
            ("POST", true, "token") => Verb::RequestToken(self.object()?),
            ("POST", true, "eviction") => {
                Verb::Evict(self.delete_options(&self.body()?["deleteOptions"], info)?)
            }
            ("PUT", true, "" | "status" | "scale" | "finalize") => Verb::Update(self.object()?),
            ("PATCH", true, "" | "status") if self.content_type() == APPLY => Verb::Apply {
                configuration: self.object()?,
                force: self.flag("force") == Some(true),
            },
            ("PATCH", true, "" | "status" | "scale") => Verb::Patch(self.patch(&info.resource)?),
            ("DELETE", true, "") => Verb::Delete(self.delete_options(&self.body()?, info)?),
            ("DELETE", false, _) if placed && info.resource.builtin_kind() != "Namespace" => {
                Verb::DeleteCollection(filter(info)?, self.delete_options(&self.body()?, info)?)
            }
            (method, ..) => {
                return Err(StatusError::not_allowed(format!(
                    "{method} is not served at this path"
                )));
            }
        })
    }

    fn list_options(&self, filter: Filter, version: u64) -> Result<ListOptions> {
        let limit = self.number::<isize>("limit")?.filter(|it| *it > 0).map(isize::unsigned_abs);
        let exact = match self.choice("resourceVersionMatch", &["Exact", "NotOlderThan"])? {
            "" => limit.is_some(),
            matching => matching == "Exact",
        };
        let limit: usize = limit.unwrap_or(usize::MAX);
        let token: &str = self.text("continue");
        if token.is_empty() {
            return Ok(ListOptions {
                filter,
                limit,
                version,
                exact: exact && version > 0,
                after: String::new(),
            });
        }
        if version > 0 {
            return Err(StatusError::bad_request("resourceVersion may not be given with continue"));
        }
        let start = read_continue_token(token);
        let (version, after) =
            start.ok_or_else(|| StatusError::bad_request("the continue token is not valid"))?;
        Ok(ListOptions { filter, limit, version, exact: true, after })
    }

    /// From the body or the query. Either may ask for a dry run.
    fn delete_options(&self, body: &Value, info: &mut RequestInfo) -> Result<DeleteOptions> {
        let policy = match body["orphanDependents"] {
            Value::Bool(true) => "Orphan",
            Value::Bool(false) => "Background",
            _ => body["propagationPolicy"].as_str().unwrap_or(self.text("propagationPolicy")),
        };
        let policy = one_of("propagationPolicy", policy, &["Background", "Foreground", "Orphan"])?;
        info.dry_run |= one_of("dryRun", body["dryRun"][0].text(), &["All"])? == "All";
        Ok(DeleteOptions {
            grace: body["gracePeriodSeconds"].as_i64().or(self.number("gracePeriodSeconds")?),
            propagation: policy.to_owned(),
            preconditions: body["preconditions"].clone(),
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
        serde_json::from_str(text.strip_prefix('\u{feff}').unwrap_or(text))
            .map_err(|error| unreadable(&error))
    }

    /// The body's media type, without parameters.
    fn content_type(&self) -> &str {
        self.header("content-type").split(';').next().unwrap_or_default().trim()
    }

    fn unsupported_media_type(&self, accepted: &str) -> StatusError {
        let message = format!("cannot read {:?} here; send {accepted}", self.content_type());
        StatusError::new(415, "UnsupportedMediaType", message)
    }

    fn header(&self, name: &str) -> &str {
        self.request.headers().get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }

    /// A parameter of the query.
    fn text(&self, name: &str) -> &str {
        self.query.iter().find(|(key, _)| key == name).map_or("", |(_, value)| value)
    }

    fn flag(&self, name: &str) -> Option<bool> {
        let value = Some(self.text(name)).filter(|value| !value.is_empty())?;
        Some(value != "0" && !value.eq_ignore_ascii_case("false"))
    }

    fn number<T: FromStr>(&self, name: &str) -> Result<Option<T>> {
        let text: &str = self.text(name);
        let wrong =
            |_| StatusError::bad_request(format!("{name} must be a whole number, not {text:?}"));
        if text.is_empty() { Ok(None) } else { text.parse().map(Some).map_err(wrong) }
    }

    fn choice(&self, name: &str, choices: &[&str]) -> Result<&str> {
        one_of(name, self.text(name), choices)
    }
}

/// Checks that an option is empty or one of `choices`.
fn one_of<'a>(name: &str, value: &'a str, choices: &[&str]) -> Result<&'a str> {
    if value.is_empty() || choices.contains(&value) {
        return Ok(value);
    }
    Err(StatusError::new(
        422,
        "Invalid",
        format!("{name} must be one of {choices:?}, not {value:?}"),
    ))
}

/// The version of a list, and the key that its last page ended with.
fn read_continue_token(token: &str) -> Option<(u64, String)> {
    let token = String::from_utf8(URL_SAFE_NO_PAD.decode(token).ok()?).ok()?;
    let (version, after) = token.split_once(' ')?;
    Some((version.parse().ok()?, after.into()))
}
