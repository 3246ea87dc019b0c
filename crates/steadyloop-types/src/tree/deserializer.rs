//! Decoding a tree into any type, with the result that its JSON text would give.

use serde::de::value::{MapAccessDeserializer, MapDeserializer, SeqDeserializer};
use serde::de::{DeserializeOwned, IntoDeserializer, Visitor};
use serde::{Deserializer, forward_to_deserialize_any};
use serde_json::{Error, Result};

use super::Value;

impl Value {
    /// The parts that `T` ignores cost nothing. The keys of a map must be strings.
    pub fn decode<T: DeserializeOwned>(&self) -> Result<T> {
        T::deserialize(Node::Value(self))
    }
}

#[derive(Clone, Copy)]
enum Node<'de> {
    Value(&'de Value),
    /// A field's name.
    Name(&'de str),
}

fn fields(
    object: &Value,
) -> MapDeserializer<'_, impl Iterator<Item = (Node<'_>, Node<'_>)>, Error> {
    MapDeserializer::new(object.entries().map(|(name, it)| (Node::Name(name), Node::Value(it))))
}

impl<'de> IntoDeserializer<'de, Error> for Node<'de> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'de> Deserializer<'de> for Node<'de> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self {
            Self::Name(text) => visitor.visit_borrowed_str(text),
            Self::Value(Value::String(text)) => visitor.visit_borrowed_str(text),
            Self::Value(Value::Null) => visitor.visit_unit(),
            Self::Value(Value::Bool(flag)) => visitor.visit_bool(*flag),
            Self::Value(Value::Number(number)) => number.deserialize_any(visitor),
            Self::Value(Value::Array(items)) => {
                SeqDeserializer::new(items.iter().map(Node::Value)).deserialize_any(visitor)
            }
            Self::Value(object) => fields(object).deserialize_any(visitor),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self {
            Self::Value(Value::Null) => visitor.visit_none(),
            _ => visitor.visit_some(self),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value> {
        match self {
            // No struct has such a name. It is a `RawValue`, which only serde_json can make.
            Self::Value(value) if name.starts_with('$') => {
                let text: Vec<u8> = value.to_bytes();
                serde_json::Deserializer::from_reader(&text[..])
                    .deserialize_newtype_struct(name, visitor)
            }
            _ => visitor.visit_newtype_struct(self),
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        match self {
            Self::Name(variant) => visitor.visit_enum(variant.into_deserializer()),
            Self::Value(Value::String(text)) => {
                visitor.visit_enum(text.as_str().into_deserializer())
            }
            Self::Value(other) => visitor.visit_enum(MapAccessDeserializer::new(fields(other))),
        }
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_unit()
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit
        unit_struct seq tuple tuple_struct map struct identifier
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use serde::{Deserialize, Serialize};
    use serde_json::value::RawValue;

    use super::*;

    #[derive(Deserialize, Serialize, PartialEq, Eq, PartialOrd, Ord)]
    struct Word(String);

    #[derive(Deserialize, Serialize)]
    enum Choice {
        Plain,
        Holding(u8),
    }

    #[derive(Default, Deserialize, Serialize)]
    #[serde(default)]
    struct Sample {
        count: Option<u32>,
        ratio: f64,
        words: BTreeMap<Word, Option<Word>>,
        choices: Vec<Choice>,
        pair: (bool, i64),
        raw: Option<Box<RawValue>>,
    }

    #[test]
    fn a_tree_decodes_as_its_text_does() {
        let cases = [
            (r#"{"count":7,"ratio":2,"pair":[true,-1],"unknown":[{"a":1}]}"#, true),
            (r#"{"count":null,"ratio":0.5,"words":{"a\"":"é","b":null}}"#, true),
            (r#"{"choices":["Plain",{"Holding":3}],"raw":{"a":[1,"\n"]}}"#, true),
            (r#"{"count":5000000000}"#, false),
            (r#"{"count":"7"}"#, false),
            (r#"{"pair":[true,1,2]}"#, false),
            (r#"{"choices":["Other"]}"#, false),
            (r#"{"choices":[7]}"#, false),
            (r#"{"words":null}"#, false),
        ];
        for (text, fits) in cases {
            let shown = |sample: Result<Sample>| serde_json::to_string(&sample.ok()?).ok();
            let of_tree = shown(serde_json::from_str::<Value>(text).unwrap().decode());
            assert_eq!(of_tree, shown(serde_json::from_str(text)), "{text}");
            assert_eq!(of_tree.is_some(), fits, "{text}");
        }
    }
}
