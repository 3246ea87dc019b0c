//! Values from and to JSON text and Rust's types.

use std::fmt;

use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Number;
use smol_str::SmolStr;

use super::{Value, sorted_by_name};

macro_rules! value_from {
    ($($source:ty => $variant:ident),+) => {$(
        impl From<$source> for Value {
            fn from(source: $source) -> Self {
                Self::$variant(source.into())
            }
        }
    )+};
}
value_from!(bool => Bool, i32 => Number, i64 => Number, u32 => Number, Vec<Value> => Array);
value_from!(&str => String, String => String, SmolStr => String);

impl<T: Into<Self>> From<Option<T>> for Value {
    fn from(source: Option<T>) -> Self {
        source.map_or(Self::Null, Into::into)
    }
}

impl From<serde_json::Value> for Value {
    fn from(source: serde_json::Value) -> Self {
        Self::deserialize(source).expect("any JSON is a value")
    }
}

impl<T: Into<Self>> FromIterator<T> for Value {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Self::Array(items.into_iter().map(Into::into).collect())
    }
}

impl FromIterator<(SmolStr, Self)> for Value {
    fn from_iter<I: IntoIterator<Item = (SmolStr, Self)>>(fields: I) -> Self {
        Self::Object(sorted_by_name(fields.into_iter().collect()).into())
    }
}

impl Value {
    /// Adds the value's JSON to `out`.
    pub fn print(&self, out: &mut Vec<u8>) {
        serde_json::to_writer(out, self).expect("a JSON tree serializes");
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("a JSON tree serializes")
    }

    /// A whole copy, for the libraries that take no other kind of tree.
    pub fn to_serde(&self) -> serde_json::Value {
        serde_json::to_value(self).expect("a JSON tree serializes")
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&serde_json::to_string(self).map_err(|_| fmt::Error)?)
    }
}

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Null => serializer.serialize_unit(),
            Self::Bool(flag) => serializer.serialize_bool(*flag),
            Self::Number(number) => number.serialize(serializer),
            Self::String(text) => serializer.serialize_str(text),
            Self::Array(items) => serializer.collect_seq(items.iter()),
            Self::Object(_) => serializer.collect_map(self.entries()),
        }
    }
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ValueVisitor)
    }
}

struct ValueVisitor;

impl<'de> Visitor<'de> for ValueVisitor {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any JSON value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Value, E> {
        Ok(flag.into())
    }

    fn visit_i64<E>(self, number: i64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_u64<E>(self, number: u64) -> Result<Value, E> {
        Ok(Value::Number(number.into()))
    }

    fn visit_f64<E>(self, number: f64) -> Result<Value, E> {
        Ok(Number::from_f64(number).map_or(Value::Null, Value::Number))
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(text.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| items.next_element::<Value>().transpose()).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut fields: Vec<(SmolStr, Value)> = Vec::with_capacity(12);
        while let Some(field) = entries.next_entry()? {
            fields.push(field);
        }
        // A fraction arrives like this if any crate of the build turns on `arbitrary_precision`.
        if let [(name, digits)] = &fields[..]
            && name == "$serde_json::private::Number"
            && let Ok(number) = digits.text().parse()
        {
            return Ok(Value::Number(number));
        }
        Ok(Value::from_iter(fields))
    }
}
