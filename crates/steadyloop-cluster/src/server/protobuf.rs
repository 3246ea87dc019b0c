//! Reads Kubernetes' protobuf bodies as the JSON that they stand for.
//!
//! `kubectl create` and client-go send built-in kinds this way and never fall back, though they
//! accept JSON answers. The field numbers are in `wire_table.txt`, which `tests/go/wiretable` writes
//! and explains. No message in it contains itself, so the table bounds the nesting.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Map, Value, json};

const MAGIC: &[u8] = b"k8s\0";
/// Two bytes can stand for a whole object, so the size of a body is too loose a bound.
const MOST_FIELDS: usize = 250_000;

static MESSAGES: LazyLock<BTreeMap<&str, Vec<Field>>> = LazyLock::new(|| {
    let message = |line: &'static str| {
        let mut words = line.split(' ');
        Some((words.next()?, words.map(Field::parse).collect::<Option<_>>()?))
    };
    let messages: Option<_> = include_str!("wire_table.txt").lines().map(message).collect();
    messages.expect("the table is well formed")
});

#[derive(Debug, PartialEq, thiserror::Error)]
pub(super) enum Unreadable {
    #[error("cannot read {0} as protobuf; send application/json")]
    UnknownKind(String),
    #[error("cannot read the body as protobuf: {0}")]
    Malformed(&'static str),
}

type Result<T> = std::result::Result<T, Unreadable>;

const CUT_SHORT: Unreadable = Unreadable::Malformed("it is cut short");
const MISTYPED: Unreadable = Unreadable::Malformed("a field has the wrong type");

struct Field {
    number: u64,
    name: &'static str,
    kind: &'static str,
}

/// A field's value as it is on the wire.
#[derive(Clone, Copy)]
enum Wire<'a> {
    Number(u64),
    Bytes(&'a [u8]),
}

/// The numbered fields of one message, in order.
struct Fields<'a>(Vec<(u64, Wire<'a>)>);

struct Decoder {
    fields_left: usize,
}

pub(super) fn decode(body: &[u8]) -> Result<Value> {
    let envelope = body.strip_prefix(MAGIC).ok_or(Unreadable::Malformed("it has no k8s prefix"))?;
    let mut decoder = Decoder { fields_left: MOST_FIELDS };
    let envelope = decoder.fields(envelope)?;
    let type_meta = decoder.fields(envelope.bytes(1)?)?;
    let (api_version, kind) = (text(type_meta.bytes(1)?)?, text(type_meta.bytes(2)?)?);
    // Each API version has these options under its own name.
    let name = if kind == "DeleteOptions" { kind.into() } else { format!("{api_version}/{kind}") };
    let mut object = decoder.message(&name, envelope.bytes(2)?)?;
    object.insert("apiVersion".into(), api_version.into());
    object.insert("kind".into(), kind.into());
    Ok(object.into())
}

impl Decoder {
    fn message(&mut self, name: &str, bytes: &[u8]) -> Result<Map<String, Value>> {
        let known = MESSAGES.get(name).ok_or_else(|| Unreadable::UnknownKind(name.into()))?;
        let mut object = Map::new();
        for (number, wire) in self.fields(bytes)?.0 {
            // A newer client's fields are dropped, as a real server drops them.
            if let Some(field) = known.iter().find(|field| field.number == number) {
                self.place(field, wire, &mut object)?;
            }
        }
        Ok(object)
    }

    fn place(&mut self, field: &Field, wire: Wire, object: &mut Map<String, Value>) -> Result<()> {
        let Field { name, kind, .. } = *field;
        if name.is_empty() {
            object.extend(self.message(kind, wire.bytes()?)?);
        } else if let Some(kind) = kind.strip_prefix("[]") {
            let list = object.entry(name).or_insert(json!([])).as_array_mut().ok_or(MISTYPED)?;
            list.push(self.value(kind, wire)?);
        } else if let Some(kind) = kind.strip_prefix("{}") {
            let entry = self.fields(wire.bytes()?)?;
            let map = object.entry(name).or_insert(json!({})).as_object_mut().ok_or(MISTYPED)?;
            let value = self.value(kind, entry.get(2).unwrap_or(Wire::Bytes(&[])))?;
            map.insert(text(entry.bytes(1)?)?.into(), value);
        } else {
            let value = self.value(kind.trim_start_matches('?'), wire)?;
            let is_zero = matches!(wire, Wire::Number(0) | Wire::Bytes([]));
            if !(value.is_null() || is_zero && kind.starts_with('?')) {
                object.insert(name.into(), value);
            }
        }
        Ok(())
    }

    fn value(&mut self, kind: &str, wire: Wire) -> Result<Value> {
        Ok(match kind {
            "bool" => (wire.number()? != 0).into(),
            "int" => wire.number()?.into(),
            "string" => text(wire.bytes()?)?.into(),
            "bytes" => BASE64_STANDARD.encode(wire.bytes()?).into(),
            _ if MESSAGES.contains_key(kind) => self.message(kind, wire.bytes()?)?.into(),
            _ => special(kind, &self.fields(wire.bytes()?)?)?,
        })
    }

    fn fields<'a>(&mut self, mut rest: &'a [u8]) -> Result<Fields<'a>> {
        let mut fields = Vec::new();
        while !rest.is_empty() {
            let fields_left = self.fields_left.checked_sub(1);
            self.fields_left =
                fields_left.ok_or(Unreadable::Malformed("it has too many fields"))?;
            let tag = varint(&mut rest)?;
            let length = match tag & 7 {
                0 => {
                    fields.push((tag >> 3, Wire::Number(varint(&mut rest)?)));
                    continue;
                }
                1 => 8,
                2 => usize::try_from(varint(&mut rest)?).unwrap_or(usize::MAX),
                5 => 4,
                _ => return Err(MISTYPED),
            };
            fields.push((tag >> 3, Wire::Bytes(rest.split_off(..length).ok_or(CUT_SHORT)?)));
        }
        Ok(Fields(fields))
    }
}

/// The types whose JSON form is not that of their fields.
fn special(kind: &str, fields: &Fields) -> Result<Value> {
    Ok(match kind {
        "Quantity" => text(fields.bytes(1)?)?.into(),
        "IntOrString" if fields.number(1)? == 0 => fields.number(2)?.into(),
        "IntOrString" => text(fields.bytes(3)?)?.into(),
        "ExtraValue" => fields.0.iter().map(|(_, it)| text(it.bytes()?)).collect::<Result<_>>()?,
        _ if fields.0.is_empty() => Value::Null,
        "Time" => format!("{:.0}", timestamp(fields)?).into(),
        "MicroTime" => format!("{:.6}", timestamp(fields)?).into(),
        "FieldsV1" | "RawExtension" => serde_json::from_slice(fields.bytes(1)?)
            .map_err(|_| Unreadable::Malformed("an embedded object is not JSON"))?,
        _ => return Err(Unreadable::UnknownKind(kind.into())),
    })
}

fn timestamp(fields: &Fields) -> Result<Timestamp> {
    let (seconds, nanoseconds) = (fields.number(1)?, fields.number(2)?);
    let time = nanoseconds.try_into().ok().and_then(|nanos| Timestamp::new(seconds, nanos).ok());
    time.ok_or(Unreadable::Malformed("a time is out of range"))
}

fn varint(rest: &mut &[u8]) -> Result<u64> {
    let mut number = 0;
    for shift in (0..u64::BITS).step_by(7) {
        let byte = rest.split_off_first().ok_or(CUT_SHORT)?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte & 0x80 == 0 {
            return Ok(number);
        }
    }
    Err(Unreadable::Malformed("a number is too long"))
}

fn text(bytes: &[u8]) -> Result<&str> {
    str::from_utf8(bytes).map_err(|_| Unreadable::Malformed("a text is not UTF-8"))
}

impl Field {
    fn parse(word: &'static str) -> Option<Self> {
        let mut parts = word.split(':');
        Some(Self { number: parts.next()?.parse().ok()?, name: parts.next()?, kind: parts.next()? })
    }
}

impl<'a> Wire<'a> {
    fn number(self) -> Result<i64> {
        if let Self::Number(number) = self { Ok(number.cast_signed()) } else { Err(MISTYPED) }
    }

    fn bytes(self) -> Result<&'a [u8]> {
        if let Self::Bytes(bytes) = self { Ok(bytes) } else { Err(MISTYPED) }
    }
}

/// An absent field is zero or empty, and of several the last counts.
impl<'a> Fields<'a> {
    fn get(&self, number: u64) -> Option<Wire<'a>> {
        self.0.iter().rfind(|(each, _)| *each == number).map(|(_, wire)| *wire)
    }

    fn number(&self, number: u64) -> Result<i64> {
        self.get(number).map_or(Ok(0), Wire::number)
    }

    fn bytes(&self, number: u64) -> Result<&'a [u8]> {
        self.get(number).map_or(Ok(&[]), Wire::bytes)
    }
}

#[cfg(test)]
mod tests {
    use steadyloop::Random;

    use super::*;

    /// What `kubectl create namespace a` sends.
    const NAMESPACE: &[u8] = b"k8s\0\n\x0f\n\x02v1\x12\tNamespace\x12\x19\n\x11\n\x01a\x12\0\x1a\0\
        \"\0*\x002\x008\0B\0\x12\0\x1a\x02\n\0\x1a\0\"\0";

    #[test]
    fn the_zeros_that_go_always_sends_are_left_out() {
        let expected = json!({
            "apiVersion": "v1", "kind": "Namespace",
            "metadata": { "name": "a" }, "spec": {}, "status": {},
        });
        assert_eq!(decode(NAMESPACE), Ok(expected));
    }

    #[test]
    fn a_damaged_body_is_refused_or_read_and_never_panics() {
        assert_eq!(decode(&NAMESPACE[..30]), Err(CUT_SHORT));
        let random = Random::seeded(1);
        let refused = (0..5000).filter(|_| {
            let mut body = NAMESPACE.to_vec();
            for _ in 0..2 {
                body[random.below(NAMESPACE.len())] = random.next_u64() as u8;
            }
            decode(&body).is_err()
        });
        assert!(refused.count() > 2500);
    }

    #[test]
    fn a_flood_of_empty_fields_is_refused() {
        let body = [MAGIC, &b"\x12\0".repeat(MOST_FIELDS + 1)].concat();
        assert_eq!(decode(&body), Err(Unreadable::Malformed("it has too many fields")));
    }

    #[test]
    fn no_message_contains_itself() {
        fn nests_within(name: &str, levels: usize) -> bool {
            let inner = |field: &Field| field.kind.trim_start_matches(['[', ']', '{', '}', '?']);
            let mut fields = MESSAGES.get(name).into_iter().flatten();
            levels > 0 && fields.all(|field| nests_within(inner(field), levels - 1))
        }
        assert!(MESSAGES.keys().all(|name| nests_within(name, 20)));
    }
}
