//! A stream of JSON values.

use std::fmt;

use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::text::newlines;
use super::tree::{Pass, Tree};
use super::{Document, Malformed, scalar};

pub(super) enum Fault {
    /// The text is not JSON, but may be YAML.
    Syntax(Malformed),
    Content(Malformed),
}

pub(super) fn parse(text: &str, pass: Pass) -> Result<Vec<Document>, Fault> {
    let (mut tree, mut documents) = (Tree::new(pass), Vec::new());
    let (mut line, mut counted) = (1, 0);
    for raw in serde_json::Deserializer::from_str(text).into_iter::<&RawValue>() {
        let source: &str = raw.map_err(|error| Fault::Syntax(located(1, &error)))?.get();
        let start: usize = source.as_ptr().addr() - text.as_ptr().addr();
        line += newlines(&text.as_bytes()[counted..start]);
        counted = start;
        let value = Builder(&mut tree).deserialize(&mut serde_json::Deserializer::from_str(source));
        let value: Value = value.map_err(|error| Fault::Content(located(line, &error)))?;
        let document = tree.finish(line, value);
        documents.extend(document.map_err(|why| Fault::Content(Malformed::at(line, why)))?);
    }
    Ok(documents)
}

/// From an error in text that starts on `first_line`. serde_json ends its message with the place.
fn located(first_line: usize, error: &serde_json::Error) -> Malformed {
    let message: String = error.to_string();
    let cause: &str = message.rsplit_once(" at line ").map_or(&message, |(cause, _)| cause);
    Malformed::at(first_line + error.line().saturating_sub(1), cause)
}

/// Deserializes a `Value`, counting it against the limits of a [`Tree`].
struct Builder<'a>(&'a mut Tree);

impl Builder<'_> {
    fn scalar<E: de::Error>(self, value: impl Into<Value>) -> Result<Value, E> {
        self.0.value().map(|()| value.into()).map_err(E::custom)
    }
}

impl<'de> DeserializeSeed<'de> for Builder<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Builder<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    fn visit_unit<E: de::Error>(self) -> Result<Value, E> {
        self.scalar(())
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<Value, E> {
        self.scalar(value)
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<Value, E> {
        self.scalar(value)
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<Value, E> {
        self.scalar(value)
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<Value, E> {
        self.scalar(scalar::number(value))
    }

    fn visit_str<E: de::Error>(self, value: &str) -> Result<Value, E> {
        self.scalar(value)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Value, A::Error> {
        self.0.list().map_err(de::Error::custom)?;
        let mut items: Vec<Value> = Vec::new();
        loop {
            self.0.enter_item(items.len());
            let item: Option<Value> = list.next_element_seed(Builder(self.0))?;
            self.0.leave();
            let Some(item) = item else { return Ok(items.into()) };
            items.extend(self.0.keeps_values().then_some(item));
        }
    }

    fn visit_map<A: MapAccess<'de>>(self, mut mapping: A) -> Result<Value, A::Error> {
        self.0.mapping().map_err(de::Error::custom)?;
        let mut fields: Map<String, Value> = Map::new();
        while let Some(key) = mapping.next_key()? {
            self.0.enter_field(key);
            let value: Value = mapping.next_value_seed(Builder(self.0))?;
            self.0.leave_into(&mut fields, value);
        }
        Ok(fields.into())
    }
}
