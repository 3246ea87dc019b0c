//! An object's values, as rules see them.

use std::any::Any;
use std::fmt;
use std::sync::{Arc, OnceLock};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use cel::ExecutionError;
use cel::common::traits::{self, Container, Indexer, Iterable, Sizer, Zeroer};
use cel::common::types::{
    CelBool, CelBytes, CelDouble, CelInt, CelNull, CelString, LIST_TYPE, MAP_TYPE, Type,
};
use cel::common::value::{CowVal, StaticVal, Val};

use super::ENVIRONMENT;
use super::types::{is_map, unescape};
use crate::model::{Ownership, Schema, Shape, Value};

/// A list, a map or an object. It is converted one level at a time, and is cheap to clone, which
/// the library does with the item in each iteration. Keys come in order, so results replay.
#[derive(Clone)]
pub(super) struct Node(Arc<Inner>);

struct Inner {
    value: Value,
    schema: Schema,
    parts: OnceLock<Parts>,
}

pub(super) struct Parts {
    /// Empty for a list.
    pub(super) keys: Vec<Box<dyn Val>>,
    pub(super) values: Vec<Box<dyn Val>>,
}

pub(super) fn to_cel(value: &Value, schema: &Schema) -> Box<dyn Val> {
    match value {
        Value::Null => Box::new(CelNull),
        Value::Bool(truth) => Box::new(CelBool::from(*truth)),
        Value::Number(number) => match number.as_i64().filter(|_| schema.shape != Shape::Number) {
            Some(integer) => Box::new(CelInt::from(integer)),
            None => Box::new(CelDouble::from(number.as_f64().unwrap_or_default())),
        },
        Value::String(text) => {
            let converted: Option<Box<dyn Val>> =
                match (schema.shape, schema.keyword("format").text()) {
                    (Shape::Base64, _) => STANDARD
                        .decode(text.as_bytes())
                        .ok()
                        .map(|bytes| Box::new(CelBytes::from(bytes)) as _),
                    (Shape::Text, "date-time") => convert("timestamp", text),
                    (Shape::Text, "date") => convert("timestamp", &format!("{text}T00:00:00Z")),
                    (Shape::Text, "duration") => convert("duration", text),
                    _ => None,
                };
            converted.unwrap_or_else(|| Box::new(CelString::from(text.to_string())))
        }
        Value::Array(_) | Value::Object(_) => {
            let (value, schema) = (value.clone(), schema.clone());
            Box::new(Node(Arc::new(Inner { value, schema, parts: OnceLock::new() })))
        }
    }
}

/// Calls the library's `duration` or `timestamp`.
pub(super) fn convert(function: &str, text: &str) -> Option<Box<dyn Val>> {
    let arguments = vec![CowVal::owned(CelString::from(text.to_owned()))];
    ENVIRONMENT.find_overload(function, &arguments)?(arguments).ok().map(CowVal::into_owned)
}

impl Node {
    pub(super) fn parts(&self) -> &Parts {
        let Inner { value, schema, parts } = &*self.0;
        parts.get_or_init(|| {
            let items = value.items().iter().map(|item| to_cel(item, schema.element()));
            let mut parts = Parts { keys: Vec::new(), values: items.collect() };
            // A field that is null counts as absent.
            for (name, field) in
                value.entries().filter(|(_, field)| !field.is_null() || is_map(schema))
            {
                parts.keys.push(Box::new(CelString::from(name.to_string())));
                parts.values.push(to_cel(field, schema.field(name)));
            }
            parts
        })
    }

    pub(super) fn value(&self) -> &Value {
        &self.0.value
    }

    /// Whether it is a set or a keyed list, whose order does not count.
    pub(super) fn is_unordered(&self) -> bool {
        matches!(self.0.schema.ownership, Ownership::ByKeys(_) | Ownership::ByValue)
    }

    /// What identifies each of its items, if it [is unordered](Self::is_unordered).
    pub(super) fn identities(&self, by: &Self) -> impl Iterator<Item = smol_str::SmolStr> {
        self.0
            .value
            .items()
            .iter()
            .map(|item| crate::rules::ownership::item_step(&by.0.schema, item))
    }

    /// The value at exactly this key.
    pub(super) fn find(&self, key: &str) -> Option<&(dyn Val + 'static)> {
        let Parts { keys, values } = self.parts();
        let found = keys.binary_search_by(|each| {
            each.downcast_ref::<CelString>().map(CelString::inner).cmp(&Some(key))
        });
        found.ok().map(|index| &*values[index])
    }
}

impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.get_type().name())
    }
}

impl StaticVal for Node {}

impl Val for Node {
    fn get_type(&self) -> &Type {
        if self.0.value.is_array() { &LIST_TYPE } else { Self::cel_type() }
    }

    fn cel_type() -> &'static Type {
        &MAP_TYPE
    }

    fn as_container(&self) -> Option<&dyn Container> {
        Some(self)
    }

    fn as_indexer<'b, 'v>(&'b self) -> Option<&'b (dyn Indexer + 'v)>
    where
        Self: 'v,
    {
        Some(self)
    }

    fn as_iterable<'b, 'v>(&'b self) -> Option<&'b (dyn Iterable + 'v)>
    where
        Self: 'v,
    {
        Some(self)
    }

    fn as_sizer(&self) -> Option<&dyn Sizer> {
        Some(self)
    }

    fn as_zeroer(&self) -> Option<&dyn Zeroer> {
        Some(self)
    }

    fn equals(&self, other: &dyn Val) -> bool {
        super::equality::equal(self, other)
    }

    fn clone_as_boxed<'v>(&self) -> Box<dyn Val + 'v>
    where
        Self: 'v,
    {
        Box::new(self.clone())
    }

    fn as_any(&self) -> Option<&dyn Any> {
        Some(self)
    }
}

impl Container for Node {
    /// For a map. `in` on a list does not come here.
    fn contains(&self, key: &dyn Val) -> Result<bool, ExecutionError> {
        Ok(key.downcast_ref::<CelString>().is_some_and(|key| self.find(key.inner()).is_some()))
    }
}

impl Indexer for Node {
    fn get<'b, 'v>(&'b self, index: &dyn Val) -> Result<CowVal<'b, 'v>, ExecutionError>
    where
        Self: 'v,
    {
        let found: Result<&(dyn Val + 'static), _> =
            match (index.downcast_ref::<CelString>(), index.downcast_ref::<CelInt>()) {
                (Some(key), _) if self.0.value.is_object() => {
                    let key: &str = key.inner();
                    let is_escaped: bool = !is_map(&self.0.schema) && key.contains("__");
                    let found = if is_escaped { self.find(&unescape(key)) } else { self.find(key) };
                    found.ok_or_else(|| ExecutionError::no_such_key(key))
                }
                (_, Some(index)) if self.0.value.is_array() => {
                    let item = usize::try_from(*index.inner())
                        .ok()
                        .and_then(|index| self.parts().values.get(index));
                    item.map(|item| &**item)
                        .ok_or(ExecutionError::IndexOutOfBounds((*index.inner()).into()))
                }
                _ => Err(ExecutionError::no_such_overload("_[_]", Vec::new())),
            };
        Ok(CowVal::Borrowed(found?))
    }

    fn steal<'v>(self: Box<Self>, index: &dyn Val) -> Result<Box<dyn Val + 'v>, ExecutionError>
    where
        Self: 'v,
    {
        self.get(index).map(CowVal::into_owned)
    }
}

impl Iterable for Node {
    fn iter<'b, 'v>(&'b self) -> Box<dyn traits::Iterator<'b, 'v> + 'b>
    where
        Self: 'v,
    {
        let Parts { keys, values } = self.parts();
        Box::new(Items(if self.0.value.is_array() { values.iter() } else { keys.iter() }))
    }
}

struct Items<'b>(std::slice::Iter<'b, Box<dyn Val>>);

impl<'b, 'v> traits::Iterator<'b, 'v> for Items<'b> {
    fn next(&mut self) -> Option<&'b (dyn Val + 'v)> {
        Some(&**self.0.next()?)
    }
}

impl Sizer for Node {
    fn size(&self) -> CelInt {
        (self.parts().values.len() as i64).into()
    }
}

impl Zeroer for Node {
    fn is_zero_value(&self) -> bool {
        self.parts().values.is_empty()
    }
}
