//! Partial decoding of the server's JSON: metadata, list pages and watch events.

use std::borrow::Cow;
use std::fmt;

use serde::de::{self, DeserializeOwned, IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use steadyloop_types::tree;

use crate::error::{Error, ErrorKind, Result};
use crate::key::ObjectKey;

/// The part of any object's `metadata` that the client itself acts on.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct RawMeta<'a> {
    #[serde(borrow)]
    pub(crate) name: Cow<'a, str>,
    #[serde(borrow)]
    pub(crate) namespace: Cow<'a, str>,
    #[serde(borrow)]
    pub(crate) uid: Cow<'a, str>,
    #[serde(borrow)]
    pub(crate) resource_version: Cow<'a, str>,
    #[serde(borrow)]
    pub(crate) labels: Option<&'a RawValue>,
    pub(crate) finalizers: Option<Vec<IgnoredAny>>,
    pub(crate) deletion_timestamp: Option<IgnoredAny>,
    pub(crate) deletion_grace_period_seconds: Option<i64>,
    #[serde(borrow)]
    managed_fields: Option<&'a RawValue>,
}

impl<'a> RawMeta<'a> {
    /// Reads `object` up to the end of its `metadata`, which servers send before the bulk.
    pub(crate) fn of(object: &'a str) -> Result<Self> {
        let mut meta = None;
        let read = serde_json::Deserializer::from_str(object).deserialize_map(FindMeta(&mut meta));
        match meta {
            Some(meta) => Ok(meta),
            None => read.map(|()| Self::default()).map_err(Error::undecodable),
        }
    }

    /// Only what identifies this version of `object`.
    pub(crate) fn of_tree(object: &'a tree::Value) -> Self {
        let metadata = &object["metadata"];
        let [name, namespace, uid, resource_version] =
            ["name", "namespace", "uid", "resourceVersion"].map(|it| metadata[it].text().into());
        Self { name, namespace, uid, resource_version, ..Self::default() }
    }

    pub(crate) fn key(&self) -> ObjectKey {
        ObjectKey::new(&self.namespace, &self.name)
    }

    /// `object`, whose metadata this is, with `null` for its `managedFields`. They are often
    /// half of its bytes, and cutting them out is much cheaper than decoding them.
    pub(crate) fn without_managed_fields(&self, object: &'a str) -> Cow<'a, str> {
        let Some(fields) = self.managed_fields.map(RawValue::get) else {
            return Cow::Borrowed(object);
        };
        let start = fields.as_ptr().addr() - object.as_ptr().addr();
        Cow::Owned([&object[..start], "null", &object[start + fields.len()..]].concat())
    }
}

struct FindMeta<'s, 'a>(&'s mut Option<RawMeta<'a>>);

impl<'a> Visitor<'a> for FindMeta<'_, 'a> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(self, mut fields: M) -> Result<(), M::Error> {
        while let Some(name) = fields.next_key::<&RawValue>()? {
            if name.get() == "\"metadata\"" {
                *self.0 = Some(fields.next_value()?);
                // An error is serde's only way to leave a map early.
                return Err(de::Error::custom(""));
            }
            fields.next_value::<IgnoredAny>()?;
        }
        Ok(())
    }
}

/// One page of a list, with its items not yet decoded.
#[derive(Deserialize)]
pub(crate) struct RawPage<'a> {
    #[serde(default)]
    kind: String,
    #[serde(default)]
    pub(crate) metadata: ListMeta,
    #[serde(borrow, default)]
    items: Option<Vec<&'a RawValue>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ListMeta {
    pub(crate) resource_version: String,
    r#continue: Option<String>,
}

impl<'a> RawPage<'a> {
    pub(crate) fn of(body: &'a [u8]) -> Result<Self> {
        let page: Self = serde_json::from_str(text(body)?)?;
        // Any JSON object parses as an empty page, a proxy's `{"status": "ok"}` included.
        let is_list = page.items.is_some()
            || !page.metadata.resource_version.is_empty()
            || page.kind.ends_with("List");
        if is_list {
            Ok(page)
        } else {
            Err(Error::new(ErrorKind::Decode, "the answer is not a list"))
        }
    }

    pub(crate) fn items(&self) -> impl Iterator<Item = &'a str> {
        self.items.iter().flatten().map(|item| item.get())
    }

    pub(crate) fn next_token(&self) -> Option<String> {
        self.metadata.r#continue.clone().filter(|token| !token.is_empty())
    }
}

#[derive(Clone, Copy, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "UPPERCASE")]
pub(crate) enum EventType {
    Added,
    Modified,
    Deleted,
    Bookmark,
    Error,
}

/// The type and the object of one line of a watch. An `ERROR` event is an `Err`.
pub(crate) fn watch_event(line: &[u8]) -> Result<(EventType, &str)> {
    #[derive(Deserialize)]
    struct Event<'a> {
        r#type: EventType,
        #[serde(borrow)]
        object: &'a RawValue,
    }
    let event: Event<'_> = serde_json::from_str(text(line)?)?;
    if event.r#type == EventType::Error {
        return Err(serde_json::from_str::<kube_core::Status>(event.object.get())?.into());
    }
    Ok((event.r#type, event.object.get()))
}

/// The object of an `ADDED` or `MODIFIED` line in the usual layout, found without parsing the line.
/// If the result does not decode, the layout may be another, so fall back to [`watch_event`].
pub(crate) fn object_if_put(line: &[u8]) -> Option<&str> {
    let starts = [r#"{"type":"MODIFIED","object":"#, r#"{"type":"ADDED","object":"#];
    let rest: &[u8] = starts.iter().find_map(|start| line.strip_prefix(start.as_bytes()))?;
    str::from_utf8(rest.trim_ascii_end().strip_suffix(b"}")?).ok()
}

pub(crate) fn text(bytes: &[u8]) -> Result<&str> {
    str::from_utf8(bytes).map_err(|error| Error::caused_by(ErrorKind::Decode, error))
}

/// The one place where an object's decoder is instantiated. An error names the object.
pub(crate) fn decode<T: DeserializeOwned>(object: &str) -> Result<T> {
    serde_json::from_str(object).map_err(|error| name_undecodable(error, object))
}

fn name_undecodable(error: serde_json::Error, object: &str) -> Error {
    let key = RawMeta::of(object).unwrap_or_default().key();
    let what = if key.name().is_empty() { "the answer".to_owned() } else { key.to_string() };
    Error::undecodable(error).during(format_args!("decode {what}"))
}
