//! What an HTTP request asks for.

use std::borrow::Cow;
use std::str::FromStr;
use std::sync::Arc;

use http::Request;
use percent_encoding::percent_decode_str;
use serde_json::Value;

use crate::model::object::key;
use crate::model::resources::Resource;
use crate::model::status::StatusError;
use crate::rest::present::View;

/// A request's path, taken apart.
pub(crate) enum Route<'a> {
    Discovery(Vec<Cow<'a, str>>),
    Objects { group: Cow<'a, str>, version: Cow<'a, str>, plural: Cow<'a, str>, target: Target },
}

/// The objects that a path names. An empty string stands for a part that it leaves out.
#[derive(Clone, Default)]
pub(crate) struct Target {
    pub(crate) namespace: String,
    pub(crate) name: String,
    pub(crate) subresource: String,
}

impl Target {
    pub(crate) fn key(&self) -> String {
        key(&self.namespace, &self.name)
    }
}

impl<'a> Route<'a> {
    pub(crate) fn parse(path: &'a str) -> Self {
        let segments: Vec<_> = (path.split('/').filter(|segment| !segment.is_empty()))
            .map(|segment| percent_decode_str(segment).decode_utf8_lossy())
            .collect();
        let (group, version, rest) = match &segments[..] {
            [root, version, rest @ ..] if root == "api" => (Cow::from(""), version, rest),
            [root, group, version, rest @ ..] if root == "apis" => (group.clone(), version, rest),
            _ => return Self::Discovery(segments),
        };
        let (namespace, rest) = match rest {
            [word, namespace, plural, ..]
                if word == "namespaces" && plural != "status" && plural != "finalize" =>
            {
                (namespace.to_string(), &rest[2..])
            }
            _ => (String::new(), rest),
        };
        let Some(plural) = rest.first().cloned() else {
            return Self::Discovery(segments);
        };
        let name = rest.get(1).map(Cow::to_string).unwrap_or_default();
        let subresource = rest.get(2..).unwrap_or_default().join("/");
        let target = Target { namespace, name, subresource };
        Self::Objects { group, version: version.clone(), plural, target }
    }
}

/// A request on a resource that is served.
pub(crate) struct ApiRequest<'a> {
    pub(crate) resource: Arc<Resource>,
    pub(crate) target: Target,
    pub(crate) query: Query<'a>,
    pub(crate) view: View,
    request: &'a Request<Vec<u8>>,
}

impl<'a> ApiRequest<'a> {
    pub(crate) fn new(
        request: &'a Request<Vec<u8>>,
        resource: Arc<Resource>,
        target: Target,
    ) -> Result<Self, StatusError> {
        let Target { namespace, name, .. } = &target;
        if namespace.contains('/') || name.contains('/') {
            return Err(StatusError::bad_request("a name or namespace may not contain '/'"));
        }
        if !resource.namespaced && !namespace.is_empty() {
            return Err(StatusError::not_served(format!("{} have no namespace", resource.id)));
        }
        if resource.namespaced && namespace.is_empty() && !name.is_empty() {
            return Err(StatusError::not_served(format!("{} need a namespace", resource.id)));
        }
        let query = request.uri().query().unwrap_or_default();
        let query = Query(form_urlencoded::parse(query.as_bytes()).collect());
        let view = View::accepted(header(request, "accept"), &query)?;
        Ok(Self { resource, target, query, view, request })
    }

    pub(crate) fn method(&self) -> &str {
        self.request.method().as_str()
    }

    /// Who is writing, for `managedFields`.
    pub(crate) fn field_manager(&self) -> &str {
        let program = header(self.request, "user-agent").split('/').next().unwrap_or_default();
        [self.query.text("fieldManager"), program]
            .into_iter()
            .find(|name| !name.is_empty())
            .unwrap_or("unknown")
    }

    /// The body's media type, without parameters.
    pub(crate) fn content_type(&self) -> &str {
        header(self.request, "content-type").split(';').next().unwrap_or_default().trim()
    }

    /// The body, or null if there is none. serde_json refuses nesting past 128 levels.
    pub(crate) fn body(&self) -> Result<Value, StatusError> {
        let body = self.request.body();
        if body.is_empty() {
            return Ok(Value::Null);
        }
        if !matches!(self.content_type(), "" | "application/json") && self.method() != "PATCH" {
            return Err(self.unsupported_media_type("application/json"));
        }
        serde_json::from_slice(body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body)).map_err(
            |error| StatusError::bad_request(format!("cannot read the body as JSON: {error}")),
        )
    }

    pub(crate) fn unsupported_media_type(&self, accepted: &str) -> StatusError {
        let message = format!("cannot read {:?} here; send {accepted}", self.content_type());
        StatusError::new(415, "UnsupportedMediaType", message)
    }
}

fn header<'a>(request: &'a Request<Vec<u8>>, name: &str) -> &'a str {
    request.headers().get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

/// The parameters after the `?`.
pub(crate) struct Query<'a>(Vec<(Cow<'a, str>, Cow<'a, str>)>);

impl Query<'_> {
    pub(crate) fn text(&self, name: &str) -> &str {
        self.0.iter().find(|(key, _)| key == name).map_or("", |(_, value)| value)
    }

    pub(crate) fn flag(&self, name: &str) -> bool {
        let value = self.text(name);
        !matches!(value, "" | "0") && !value.eq_ignore_ascii_case("false")
    }

    pub(crate) fn number<T: FromStr>(&self, name: &str) -> Result<Option<T>, StatusError> {
        match self.text(name) {
            "" => Ok(None),
            text => text.parse().map(Some).map_err(|_| {
                StatusError::bad_request(format!("{name} must be a whole number, not {text:?}"))
            }),
        }
    }

    /// The parameter's value, which must be absent or one of `choices`.
    pub(crate) fn choice(&self, name: &str, choices: &[&str]) -> Result<&str, StatusError> {
        one_of(name, self.text(name), choices)
    }
}

/// Checks that an option is empty or one of `choices`.
pub(crate) fn one_of<'a>(
    name: &str,
    value: &'a str,
    choices: &[&str],
) -> Result<&'a str, StatusError> {
    if value.is_empty() || choices.contains(&value) {
        return Ok(value);
    }
    Err(StatusError::new(
        422,
        "Invalid",
        format!("{name} must be one of {choices:?}, not {value:?}"),
    ))
}
