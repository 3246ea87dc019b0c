//! etcd's messages as its JSON gateway spells them: bytes in base64, 64-bit numbers in strings,
//! and fields left out when they are zero or empty.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

pub(crate) fn encode(bytes: impl AsRef<[u8]>) -> String {
    BASE64_STANDARD.encode(bytes)
}

/// The fields that select every key under `prefix`, from `start` on.
pub(crate) fn span(prefix: &str, start: &[u8]) -> Value {
    let mut end = prefix.as_bytes().to_vec();
    match end.last_mut() {
        // No byte of UTF-8 is 0xff, so there is never a carry.
        Some(last) => *last += 1,
        None => end.push(0),
    }
    let start = if start.is_empty() { &[0] } else { start };
    json!({ "key": encode(start), "range_end": encode(end) })
}

/// The condition that `key` was last changed at `revision`, or is absent if that is 0.
pub(crate) fn is_at(key: &str, revision: u64) -> Value {
    json!({ "key": encode(key), "target": "MOD", "mod_revision": revision.to_string() })
}

/// A transaction's step that sets `key`, on `lease` unless that is 0.
pub(crate) fn put(key: &str, value: &[u8], lease: i64) -> Value {
    let put = json!({ "key": encode(key), "value": encode(value), "lease": lease.to_string() });
    json!({ "request_put": put })
}

/// A transaction's step that deletes `key`.
pub(crate) fn delete(key: &str) -> Value {
    json!({ "request_delete_range": { "key": encode(key) } })
}

fn bytes<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
    BASE64_STANDARD.decode(String::deserialize(deserializer)?).map_err(D::Error::custom)
}

fn number<'de, D, N>(deserializer: D) -> Result<N, D::Error>
where
    D: Deserializer<'de>,
    N: std::str::FromStr<Err = std::num::ParseIntError>,
{
    String::deserialize(deserializer)?.parse().map_err(D::Error::custom)
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Header {
    #[serde(deserialize_with = "number")]
    pub(crate) revision: u64,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct KeyValue {
    #[serde(deserialize_with = "bytes")]
    pub(crate) key: Vec<u8>,
    #[serde(deserialize_with = "bytes")]
    pub(crate) value: Vec<u8>,
    #[serde(deserialize_with = "number")]
    pub(crate) create_revision: u64,
    #[serde(deserialize_with = "number")]
    pub(crate) mod_revision: u64,
    #[serde(deserialize_with = "number")]
    pub(crate) lease: i64,
}

/// The header is required, so that some other server's JSON never reads as an empty range.
#[derive(Debug, Deserialize)]
pub(crate) struct Range {
    pub(crate) header: Header,
    #[serde(default)]
    pub(crate) kvs: Vec<KeyValue>,
    #[serde(default)]
    pub(crate) more: bool,
    #[serde(default, deserialize_with = "number")]
    pub(crate) count: u64,
}

#[derive(Debug, Deserialize)]
pub(crate) struct Transaction {
    pub(crate) header: Header,
    #[serde(default)]
    pub(crate) succeeded: bool,
    #[serde(default)]
    pub(crate) responses: Vec<Operation>,
}

#[derive(Debug, Deserialize)]
pub(crate) struct Operation {
    pub(crate) response_range: Option<Range>,
    pub(crate) response_delete_range: Option<Deletion>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Deletion {
    #[serde(deserialize_with = "number")]
    pub(crate) deleted: u64,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Lease {
    #[serde(rename = "ID", deserialize_with = "number")]
    pub(crate) id: i64,
    /// Seconds. Not above zero once the lease has run out.
    #[serde(rename = "TTL", deserialize_with = "number")]
    pub(crate) ttl: i64,
}

#[derive(Deserialize)]
pub(crate) struct Session {
    pub(crate) token: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Watched {
    pub(crate) header: Header,
    pub(crate) created: bool,
    pub(crate) canceled: bool,
    pub(crate) cancel_reason: String,
    #[serde(deserialize_with = "number")]
    pub(crate) compact_revision: u64,
    pub(crate) events: Vec<Event>,
}

#[derive(Debug, Deserialize)]
pub(crate) struct Event {
    #[serde(default, rename = "type")]
    pub(crate) kind: EventKind,
    pub(crate) kv: KeyValue,
}

#[derive(Debug, Default, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "UPPERCASE")]
pub(crate) enum EventKind {
    #[default]
    Put,
    Delete,
}

/// One line of a streaming call.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Streamed<T> {
    Result(T),
    Error(Status),
}

/// A gRPC status. In a stream, etcd before 3.6 calls the code `grpc_code`.
#[derive(Debug, Deserialize)]
pub(crate) struct Status {
    #[serde(alias = "grpc_code")]
    pub(crate) code: u32,
    pub(crate) message: String,
}
