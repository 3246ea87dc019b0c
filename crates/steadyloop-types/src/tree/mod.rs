//! JSON trees that share their unchanged parts. The embedded store keeps its objects as these, and
//! informers in its process decode from them.
//!
//! - A clone costs one reference count, and an edit copies only the way to what it changes.
//! - Reading treats a missing field as its type's zero, as Kubernetes does.
//! - Adding or removing one field or item copies its siblings, so many are changed with
//!   [`Value::edited`] or a `collect`, never in a loop.

mod deserializer;
mod encoding;

use std::ops::{Index, IndexMut};
use std::sync::Arc;
use std::{iter, mem};

use serde_json::Number;
use smol_str::SmolStr;

use crate::Amount;

/// [`Value::decode`] for one type.
pub type Decoder<T> = fn(&Value) -> serde_json::Result<T>;

#[derive(Clone, Debug, Default, Eq, Hash)]
#[allow(clippy::derived_hash_with_manual_eq, reason = "`eq` only adds a short cut")]
pub enum Value {
    #[default]
    Null,
    Bool(bool),
    Number(Number),
    String(SmolStr),
    Array(Arc<[Value]>),
    /// Sorted by name, with no name twice.
    Object(Arc<[(SmolStr, Value)]>),
}

impl Value {
    pub fn empty_object() -> Self {
        Self::Object(Arc::default())
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    pub fn is_true(&self) -> bool {
        matches!(self, Self::Bool(true))
    }

    pub fn is_array(&self) -> bool {
        matches!(self, Self::Array(_))
    }

    pub fn is_object(&self) -> bool {
        matches!(self, Self::Object(_))
    }

    pub fn as_str(&self) -> Option<&str> {
        if let Self::String(text) = self { Some(text) } else { None }
    }

    pub fn as_i64(&self) -> Option<i64> {
        if let Self::Number(number) = self { number.as_i64() } else { None }
    }

    pub fn as_f64(&self) -> Option<f64> {
        if let Self::Number(number) = self { number.as_f64() } else { None }
    }

    pub fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    pub fn int(&self) -> i64 {
        self.as_i64().unwrap_or_default()
    }

    pub fn amount(&self) -> Amount {
        self.text().parse().unwrap_or_default()
    }

    pub fn items(&self) -> &[Self] {
        if let Self::Array(items) = self { items } else { &[] }
    }

    pub fn fields(&self) -> &[(SmolStr, Self)] {
        if let Self::Object(fields) = self { fields } else { &[] }
    }

    pub fn entries(&self) -> impl Iterator<Item = (&SmolStr, &Self)> {
        self.fields().iter().map(|(name, value)| (name, value))
    }

    /// Whether this is a list that holds the string `text`.
    pub fn holds(&self, text: &str) -> bool {
        self.items().iter().any(|item| item == text)
    }

    /// A scan is the quicker way through a few fields, since most differ in length.
    fn position(&self, field: &str) -> Option<usize> {
        match self.fields() {
            few if few.len() <= 24 => few.iter().position(|(name, _)| name.as_str() == field),
            many => many.binary_search_by(|(name, _)| name.as_str().cmp(field)).ok(),
        }
    }

    pub fn get(&self, field: &str) -> Option<&Self> {
        self.position(field).map(|position| &self.fields()[position].1)
    }

    /// The value at a path such as `spec.replicas` or `.spec.replicas`.
    pub fn at(&self, path: &str) -> &Self {
        let fields = path.split(['.']).filter(|field| !field.is_empty());
        fields.fold(self, |value, field| &value[field])
    }

    /// How many levels of objects and lists it has.
    pub fn depth(&self) -> usize {
        let parts = self.items().iter().chain(self.entries().map(|(_, value)| value));
        usize::from(self.is_array() || self.is_object()) + parts.map(Self::depth).max().unwrap_or(0)
    }

    fn fields_mut(&mut self) -> &mut [(SmolStr, Self)] {
        if let Self::Object(fields) = self { Arc::make_mut(fields) } else { &mut [] }
    }

    pub fn entries_mut(&mut self) -> impl Iterator<Item = (&SmolStr, &mut Self)> {
        self.fields_mut().iter_mut().map(|(name, value)| (&*name, value))
    }

    pub fn items_mut(&mut self) -> &mut [Self] {
        if let Self::Array(items) = self { Arc::make_mut(items) } else { &mut [] }
    }

    pub fn get_mut(&mut self, field: &str) -> Option<&mut Self> {
        self.position(field).map(|position| &mut self.fields_mut()[position].1)
    }

    /// The items of the list in `field`. Unlike indexing, this adds no field.
    pub fn items_in(&mut self, field: &str) -> &mut [Self] {
        self.get_mut(field).map_or(&mut [], Self::items_mut)
    }

    /// This object with each named field set, or removed for `None`. Of two edits to one field, the
    /// later counts.
    pub fn edited(&self, edits: impl IntoIterator<Item = (SmolStr, Option<Self>)>) -> Self {
        let edits: Vec<(SmolStr, Option<Self>)> = sorted_by_name(edits.into_iter().collect());
        let mut fields: Vec<(SmolStr, Self)> =
            Vec::with_capacity(self.fields().len() + edits.len());
        let mut rest: &[(SmolStr, Self)] = self.fields();
        for (name, value) in edits {
            let (before, from) = rest.split_at(rest.partition_point(|(own, _)| *own < name));
            fields.extend_from_slice(before);
            rest = &from[usize::from(from.first().is_some_and(|(own, _)| *own == name))..];
            fields.extend(value.map(|value| (name, value)));
        }
        fields.extend_from_slice(rest);
        Self::Object(fields.into())
    }

    pub fn remove(&mut self, field: &str) -> Option<Self> {
        let (before, rest) = self.fields().split_at(self.position(field)?);
        let removed: Self = rest[0].1.clone();
        *self = Self::Object(before.iter().chain(&rest[1..]).cloned().collect());
        Some(removed)
    }

    /// Sets a field, or removes it if `value` is null.
    pub fn set(&mut self, field: &str, value: impl Into<Self>) {
        match value.into() {
            Self::Null => drop(self.remove(field)),
            value if self.is_object() || self.is_null() => self[field] = value,
            _ => {}
        }
    }

    pub fn set_default(&mut self, field: &str, value: impl Into<Self>) {
        if self[field].is_null() {
            self.set(field, value);
        }
    }

    /// Adds to the map in `field` each of the entries of `defaults` that it lacks.
    pub fn fill_map(&mut self, field: &str, defaults: &Self) {
        let mut lacking = defaults.entries().filter(|(key, _)| self[field][key].is_null());
        if let Some(first) = lacking.next() {
            let added = iter::once(first).chain(lacking);
            let map = self[field].edited(added.map(|(key, new)| (key.clone(), Some(new.clone()))));
            self.set(field, map);
        }
    }

    /// Makes a field what it is in `source`, present or not.
    pub fn copy(&mut self, field: &str, source: &Self) {
        if self[field] != source[field] {
            self.set(field, source[field].clone());
        }
    }

    /// Adds to the list in `field`.
    pub fn append(&mut self, field: &str, item: impl Into<Self>) {
        let items = self[field].items().iter().cloned().chain([item.into()]);
        self.set(field, Self::Array(items.collect()));
    }

    /// Filters the list in `field`, and removes it once it is empty.
    pub fn retain_in(&mut self, field: &str, mut keep: impl FnMut(&Self) -> bool) {
        if let Self::Array(items) = &self[field] {
            let kept: Vec<Self> = items.iter().filter(|item| keep(item)).cloned().collect();
            self.set(field, Some(kept).filter(|kept| !kept.is_empty()));
        }
    }

    /// Edits each field of an object, and removes those for which `keep` says false.
    pub fn retain_fields(&mut self, mut keep: impl FnMut(&str, &mut Self) -> bool) {
        let mut removals: Vec<(SmolStr, Option<Self>)> = Vec::new();
        for (name, value) in self.entries_mut() {
            if !keep(name, value) {
                removals.push((name.clone(), None));
            }
        }
        if !removals.is_empty() {
            *self = self.edited(removals);
        }
    }

    /// Whether both are one list or object in memory, and so equal without a look inside.
    pub fn is_same(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Array(own), Self::Array(other)) => Arc::ptr_eq(own, other),
            (Self::Object(own), Self::Object(other)) => Arc::ptr_eq(own, other),
            _ => false,
        }
    }

    /// Replaces each part that is equal in `other` by that one, so that memory holds it once, and
    /// says whether the whole is equal. It does not go into parts that are shared already.
    pub fn deduplicate(&mut self, other: &Self) -> bool {
        let mut is_equal: bool = mem::discriminant(self) == mem::discriminant(other);
        match self {
            Self::Array(items) if Arc::strong_count(items) == 1 => {
                is_equal &= items.len() == other.items().len();
                for (item, other) in Arc::make_mut(items).iter_mut().zip(other.items()) {
                    is_equal &= item.deduplicate(other);
                }
            }
            Self::Object(fields) if Arc::strong_count(fields) == 1 => {
                is_equal &= fields.len() == other.fields().len();
                for (index, (name, value)) in Arc::make_mut(fields).iter_mut().enumerate() {
                    is_equal &= other.get_near(index, name).is_some_and(|it| value.deduplicate(it));
                }
            }
            _ => is_equal = self == other,
        }
        if is_equal && !self.is_same(other) {
            self.clone_from(other);
        }
        is_equal
    }

    /// A field that is likely to stand at `index`, as it does in a similar object.
    fn get_near(&self, index: usize, field: &SmolStr) -> Option<&Self> {
        let guess = self.fields().get(index).filter(|(name, _)| name == field);
        guess.map(|(_, value)| value).or_else(|| self.get(field))
    }

    /// About how many bytes of memory this value takes beyond what it shares with `other`.
    pub fn bytes_beyond(&self, other: &Self) -> usize {
        let item =
            |(index, item): (usize, &Self)| size_of::<Self>() + item.bytes_beyond(&other[index]);
        let field = |(index, (name, value)): (usize, &(SmolStr, Self))| {
            let other = other.get_near(index, name).unwrap_or(&Self::Null);
            size_of::<(SmolStr, Self)>() + name.len() / 2 + value.bytes_beyond(other)
        };
        match self {
            _ if self.is_same(other) => 0,
            Self::Array(items) => items.iter().enumerate().map(item).sum(),
            Self::Object(fields) => fields.iter().enumerate().map(field).sum(),
            Self::String(text) if text.as_ptr() != other.text().as_ptr() => text.len(),
            _ => 0,
        }
    }
}

/// Sorts the fields, and keeps the last of those that have one name.
fn sorted_by_name<T>(mut fields: Vec<(SmolStr, T)>) -> Vec<(SmolStr, T)> {
    if !fields.is_sorted_by(|(earlier, _), (later, _)| earlier < later) {
        fields.sort_by(|(one, _), (other, _)| one.cmp(other));
        fields.reverse();
        fields.dedup_by(|(one, _), (other, _)| one == other);
        fields.reverse();
    }
    fields
}

/// A scalar as a selector or a table shows it: a string without quotes, and null as nothing.
pub fn plain(value: &Value) -> String {
    match value {
        Value::Null | Value::String(_) => value.text().to_owned(),
        other => other.to_string(),
    }
}

impl<Name: AsRef<str> + ?Sized> Index<&Name> for Value {
    type Output = Self;

    fn index(&self, field: &Name) -> &Self {
        self.get(field.as_ref()).unwrap_or(&Self::Null)
    }
}

impl Index<usize> for Value {
    type Output = Self;

    fn index(&self, index: usize) -> &Self {
        self.items().get(index).unwrap_or(&Self::Null)
    }
}

impl IndexMut<&str> for Value {
    /// Adds the field as null if it is missing, and makes an object of anything else.
    fn index_mut(&mut self, field: &str) -> &mut Self {
        let position = self.position(field).unwrap_or_else(|| {
            let position = self.fields().partition_point(|(name, _)| name.as_str() < field);
            let (before, after) = self.fields().split_at(position);
            let added = [(field.into(), Self::Null)];
            *self = Self::Object(before.iter().chain(&added).chain(after).cloned().collect());
            position
        });
        &mut self.fields_mut()[position].1
    }
}

impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Null, Self::Null) => true,
            (Self::Bool(own), Self::Bool(other)) => own == other,
            (Self::Number(own), Self::Number(other)) => own == other,
            (Self::String(own), Self::String(other)) => own == other,
            (Self::Array(own), Self::Array(other)) => Arc::ptr_eq(own, other) || own == other,
            (Self::Object(own), Self::Object(other)) => Arc::ptr_eq(own, other) || own == other,
            _ => false,
        }
    }
}

impl PartialEq<str> for Value {
    fn eq(&self, text: &str) -> bool {
        self.as_str() == Some(text)
    }
}

impl PartialEq<&str> for Value {
    fn eq(&self, text: &&str) -> bool {
        self == *text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tree(json: &str) -> Value {
        serde_json::from_str(json).unwrap()
    }

    #[test]
    fn edits_set_and_remove_fields_in_any_order_and_the_later_counts() {
        let edits = [("e", Some(5)), ("b", None), ("a", Some(0)), ("d", Some(7)), ("d", Some(4))];
        let edits = edits.map(|(name, value)| (name.into(), value.map(Value::from)));
        let edited = tree(r#"{"b":2,"c":3,"d":0,"f":6}"#).edited(edits);
        assert_eq!(edited.to_string(), r#"{"a":0,"c":3,"d":4,"e":5,"f":6}"#);
    }

    #[test]
    fn equal_parts_are_shared_and_no_value_changes() {
        let (text, other) =
            (r#"{"a":{"x":[1]},"b":[{"y":1},2]}"#, tree(r#"{"a":{"x":[1]},"b":[{"y":1}]}"#));
        let mut value = tree(text);
        assert!(!value.deduplicate(&other));
        assert!(value["a"].is_same(&other["a"]) && value["b"][0].is_same(&other["b"][0]));
        assert_eq!(value.to_string(), text);
    }

    #[test]
    fn a_fraction_is_a_number_under_arbitrary_precision_too() {
        assert_eq!(tree(r#"{"$serde_json::private::Number":"0.5"}"#).as_f64(), Some(0.5));
    }
}
