//! One REST request, before it is sent.

use std::fmt::{self, Write};

use http::header::{ACCEPT, CONTENT_TYPE};
use http::{Method, Request};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::error::{Error, ErrorKind, Result};
use crate::key::ObjectKey;
use crate::kind::Kind;

pub(crate) const JSON: &str = "application/json";
pub(crate) const JSON_PATCH: &str = "application/json-patch+json";

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verb {
    Get,
    List,
    Watch,
    Create,
    Update,
    Patch,
    Delete,
}

impl Verb {
    pub(crate) fn writes(self) -> bool {
        !matches!(self, Self::Get | Self::List | Self::Watch)
    }

    fn word_and_method(self) -> (&'static str, Method) {
        match self {
            Self::Get => ("get", Method::GET),
            Self::List => ("list", Method::GET),
            Self::Watch => ("watch", Method::GET),
            Self::Create => ("create", Method::POST),
            Self::Update => ("update", Method::PUT),
            Self::Patch => ("patch", Method::PATCH),
            Self::Delete => ("delete", Method::DELETE),
        }
    }
}

/// The resource or path that a call addresses. Parts that do not apply are empty.
#[derive(Clone, Copy)]
pub(crate) enum Target<'a> {
    Objects { kind: &'a Kind, namespace: &'a str, name: &'a str, subresource: &'a str },
    Path(&'a str),
}

/// A request. Error messages print it as `patch pods/status default/web`.
pub(crate) struct Call<'a> {
    pub(crate) verb: Verb,
    pub(crate) target: Target<'a>,
    query: String,
    accept: &'static str,
    body: Option<(&'static str, Vec<u8>)>,
}

impl<'a> Call<'a> {
    pub(crate) fn new(verb: Verb, target: Target<'a>) -> Self {
        Self { verb, target, query: String::new(), accept: JSON, body: None }
    }

    /// Adds a query parameter, unless its value is empty.
    pub(crate) fn query(self, name: &str, value: &str) -> Self {
        if value.is_empty() { self } else { self.parameter(name, value) }
    }

    /// Adds a query parameter, even an empty one.
    pub(crate) fn parameter(mut self, name: &str, value: &str) -> Self {
        let joint = if self.query.is_empty() { '?' } else { '&' };
        let _ = write!(self.query, "{joint}{name}={}", utf8_percent_encode(value, ESCAPED));
        self
    }

    pub(crate) fn body(self, content_type: &'static str, body: Vec<u8>) -> Self {
        Self { body: Some((content_type, body)), ..self }
    }

    pub(crate) fn accept(self, accept: &'static str) -> Self {
        Self { accept, ..self }
    }

    /// Asks for `PartialObjectMetadata`. A server that does not support it sends whole objects.
    pub(crate) fn metadata_only(self, wanted: bool) -> Self {
        let accept = match self.verb {
            _ if !wanted => JSON,
            Verb::List => {
                "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"
            }
            _ => "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json",
        };
        Self { accept, ..self }
    }

    /// A second create with `generateName` would make a second object, and a JSON patch that
    /// appends would do so twice.
    pub(crate) fn is_idempotent(&self) -> bool {
        self.verb != Verb::Create && !matches!(self.body, Some((JSON_PATCH, _)))
    }

    /// The key of the target object.
    pub(crate) fn key(&self) -> ObjectKey {
        match self.target {
            Target::Objects { namespace, name, .. } => ObjectKey::new(namespace, name),
            Target::Path(_) => ObjectKey::cluster(""),
        }
    }

    /// A GET of the target object, without any subresource.
    pub(crate) fn read_back(&self) -> Self {
        let mut target = self.target;
        if let Target::Objects { subresource, .. } = &mut target {
            *subresource = "";
        }
        Self::new(Verb::Get, target)
    }

    pub(crate) fn request(&self) -> Result<Request<Vec<u8>>> {
        let uri = self.path()? + &self.query;
        let request = Request::builder().method(self.verb.word_and_method().1).uri(uri);
        let request = request.header(ACCEPT, self.accept);
        match &self.body {
            Some((content_type, body)) => {
                request.header(CONTENT_TYPE, *content_type).body(body.clone())
            }
            None => request.body(Vec::new()),
        }
        .map_err(|error| Error::caused_by(ErrorKind::Invalid, error))
    }

    fn path(&self) -> Result<String> {
        let (kind, namespace, name, subresource) = match self.target {
            Target::Objects { kind, namespace, name, subresource } => {
                (kind, namespace, name, subresource)
            }
            Target::Path(path) => return Ok(path.to_owned()),
        };
        let mut path = group_version_path(kind.api_version())?;
        let is_collection = matches!(self.verb, Verb::List | Verb::Watch);
        if kind.is_namespaced() && !(is_collection && namespace.is_empty()) {
            path.push_str("/namespaces");
            push_segment(&mut path, "namespace", namespace)?;
        }
        push_segment(&mut path, "resource", kind.plural())?;
        // An empty name is refused: it would turn the deletion of one object into that of all.
        if !(is_collection || self.verb == Verb::Create && subresource.is_empty()) {
            push_segment(&mut path, "name", name)?;
        }
        if !subresource.is_empty() {
            push_segment(&mut path, "subresource", subresource)?;
        }
        Ok(path)
    }
}

/// `/api/v1` or `/apis/GROUP/VERSION`.
pub(crate) fn group_version_path(api_version: &str) -> Result<String> {
    let mut path = String::with_capacity(128);
    let version = match api_version.split_once('/') {
        Some((group, version)) => {
            path.push_str("/apis");
            push_segment(&mut path, "group", group)?;
            version
        }
        None => {
            path.push_str("/api");
            api_version
        }
    };
    push_segment(&mut path, "version", version)?;
    Ok(path)
}

fn push_segment(path: &mut String, what: &str, segment: &str) -> Result<()> {
    if segment.is_empty() {
        return Err(Error::invalid(format!("the {what} is empty")));
    }
    if matches!(segment, "." | "..") || segment.contains(['/', '%', '\0']) {
        return Err(Error::invalid(format!(
            "the {what} {segment:?} may not be \".\" or \"..\", or contain \"/\" or \"%\""
        )));
    }
    path.push('/');
    path.extend(utf8_percent_encode(segment, ESCAPED));
    Ok(())
}

impl fmt::Display for Call<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = self.verb.word_and_method().0;
        match self.target {
            Target::Path(path) => write!(f, "{verb} {path}"),
            Target::Objects { kind, namespace, name, subresource } => {
                write!(f, "{verb} {kind}")?;
                if !subresource.is_empty() {
                    write!(f, "/{subresource}")?;
                }
                match (namespace, name) {
                    ("", "") => Ok(()),
                    ("", name) => write!(f, " {name}"),
                    (namespace, "") => write!(f, " in {namespace}"),
                    (namespace, name) => write!(f, " {namespace}/{name}"),
                }
            }
        }
    }
}
