//! Seeded edits of an object, guided by its schema.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use steadyloop::Random;

const TEXTS: &str = "|a|web|Web|a.b|a_b|a b|-a|a-|1a|80|50%|150%|*|*.example.com|example.com|\
    example.com/a|a/b/c|/|/a|/a//b|../a|a/../b|..a|.|a:b|a=b| a|é|None|192.0.2.3|127.0.0.1|\
    198.51.100.7|2001:db8::1|192.0.2.0/24|192.0.2.1/24|https://127.0.0.1/a|kubernetes.io/a|cpu";
const INTEGERS: [i64; 18] =
    [-1, 0, 0, 1, 1, 2, 3, 31, 80, 101, 511, 644, 3601, 30002, 65535, 65536, 100_001, 1 << 31];
const QUANTITIES: [&str; 10] = ["0", "1", "-1", "500m", "0.5", "3", "1Mi", "2Gi", "1e3", "100u"];
const TIMES: [&str; 3] = ["2020-01-01T00:00:00Z", "2020-06-01T00:00:00.000000Z", "monday"];

/// A change at a JSON pointer.
#[derive(Debug)]
pub(super) enum Edit {
    Set(String, Value),
    Insert(String, Value),
    Remove(String),
}

impl Edit {
    pub(super) fn pointer(&self) -> &str {
        let (Self::Set(pointer, _) | Self::Insert(pointer, _) | Self::Remove(pointer)) = self;
        pointer
    }

    /// Does nothing if the place is gone.
    pub(super) fn apply(&self, object: &mut Value) {
        let (parent, last) = self.pointer().rsplit_once('/').unwrap();
        let (name, index) = (last.replace("~1", "/"), last.parse().unwrap_or(usize::MAX));
        match (object.pointer_mut(parent), self) {
            (Some(Value::Object(fields)), Self::Set(_, value)) => {
                fields.insert(name, value.clone());
            }
            (Some(Value::Object(fields)), Self::Remove(_)) => drop(fields.remove(&name)),
            (Some(Value::Array(items)), edit) if index < items.len() => match edit {
                Self::Set(_, value) => items[index] = value.clone(),
                Self::Insert(_, value) => items.insert(index, value.clone()),
                Self::Remove(_) => drop(items.remove(index)),
            },
            _ => {}
        }
    }
}

/// A value within an object.
pub(super) struct Place<'a> {
    pub(super) pointer: String,
    /// The nearest field's name, with `[]` for an item.
    name: String,
    value: &'a Value,
    schema: &'a Value,
}

pub(super) fn field_schema<'a>(schema: &'a Value, name: &str) -> &'a Value {
    schema["properties"].get(name).unwrap_or(&schema["additionalProperties"])
}

/// Every value in `object` but its type, with the object itself first.
pub(super) fn places<'a>(object: &'a Value, schema: &'a Value) -> Vec<Place<'a>> {
    let mut all =
        vec![Place { pointer: String::new(), name: String::new(), value: object, schema }];
    let mut next = 0;
    while let Some(parent) = all.get(next) {
        let child = |step: &str, name: String, value, schema| {
            let pointer = format!("{}/{}", parent.pointer, step.replace('/', "~1"));
            Place { pointer, name, value, schema }
        };
        let fields = (parent.value.as_object().into_iter().flatten())
            .filter(|(name, _)| next > 0 || !matches!(name.as_str(), "apiVersion" | "kind"))
            .map(|(name, value)| {
                child(name, name.clone(), value, field_schema(parent.schema, name))
            });
        let items =
            parent.value.as_array().into_iter().flatten().enumerate().map(|(index, item)| {
                child(
                    &index.to_string(),
                    format!("{}[]", parent.name),
                    item,
                    &parent.schema["items"],
                )
            });
        let children: Vec<Place> = fields.chain(items).collect();
        all.extend(children);
        next += 1;
    }
    all
}

/// The values that the samples have in fields of each name. They make edits that are nearly right.
#[derive(Default)]
pub(super) struct Vocabulary(BTreeMap<String, Vec<Value>>);

impl Vocabulary {
    pub(super) fn learn(&mut self, object: &Value, schema: &Value) {
        for place in places(object, schema) {
            self.0.entry(place.name).or_default().push(place.value.clone());
        }
    }
}

pub(super) struct Mutator<'a> {
    pub(super) random: &'a Random,
    pub(super) vocabulary: &'a Vocabulary,
}

impl Mutator<'_> {
    pub(super) fn pick<'a, T>(&self, choices: &'a [T]) -> &'a T {
        &choices[self.random.below(choices.len())]
    }

    pub(super) fn one_in(&self, times: usize) -> bool {
        self.random.below(times) == 0
    }

    /// An edit at or below the pointer `within`.
    pub(super) fn edit(&self, object: &Value, schema: &Value, within: &str) -> Edit {
        let mut places = places(object, schema);
        places.retain(|place| place.pointer.starts_with(within));
        let Place { pointer, name, value, schema } = self.pick(&places);
        let is_top = pointer == within;
        match value {
            _ if !is_top && self.one_in(5) => Edit::Remove(pointer.clone()),
            Value::Object(_) if is_top || !self.one_in(6) => {
                let field = self.field_name(name, schema);
                let value = self.value(&field, field_schema(schema, &field), 0);
                Edit::Set(format!("{pointer}/{}", field.replace('/', "~1")), value)
            }
            Value::Array(items) if !items.is_empty() && !self.one_in(4) => {
                let item = match self.one_in(2) {
                    true => self.pick(items).clone(),
                    false => self.value(&format!("{name}[]"), &schema["items"], 0),
                };
                Edit::Insert(format!("{pointer}/{}", self.random.below(items.len())), item)
            }
            _ => Edit::Set(pointer.clone(), self.value(name, schema, 0)),
        }
    }

    /// A field that an object's schema has, or a key for a map.
    fn field_name(&self, owner: &str, schema: &Value) -> String {
        let known = self.vocabulary.0.get(owner).filter(|_| self.one_in(2));
        let fields = schema["properties"].as_object();
        match fields.or_else(|| self.pick(known?).as_object()).filter(|all| !all.is_empty()) {
            Some(fields) => self.pick(&Vec::from_iter(fields.keys())).to_string(),
            None => self.text(),
        }
    }

    fn text(&self) -> String {
        match self.one_in(12) {
            true => "a".repeat(*self.pick(&[16, 63, 64, 254, 1025])),
            false => self.pick(&Vec::from_iter(TEXTS.split('|'))).to_string(),
        }
    }

    fn value(&self, name: &str, schema: &Value, depth: usize) -> Value {
        if depth == 0 && self.one_in(25) {
            return self.pick(&[json!(null), json!(null), json!(7), json!("a"), json!([])]).clone();
        }
        if let Some(choices) = schema["enum"].as_array().filter(|_| !self.one_in(4)) {
            return self.pick(choices).clone();
        }
        if let Some(known) = self.vocabulary.0.get(name).filter(|_| self.one_in(3)) {
            return self.pick(known).clone();
        }
        let some = || 0..if depth < 4 { self.random.below(4) } else { 0 };
        match (schema["type"].as_str(), schema["format"].as_str()) {
            (Some("boolean"), _) => json!(self.one_in(2)),
            (Some("integer"), _) => json!(self.pick(&INTEGERS)),
            (_, Some("byte")) => json!(self.pick(&["", "YQ==", "e30=", "W10=", "not base64"])),
            (_, Some("date-time")) => json!(self.pick(&TIMES)),
            (Some("string"), _) => json!(self.text()),
            (Some("array"), _) => some()
                .map(|_| self.value(&format!("{name}[]"), &schema["items"], depth + 1))
                .collect(),
            (Some("object"), _) => (some().map(|_| self.field_name(name, schema)))
                .map(|field| {
                    (field.clone(), self.value(&field, field_schema(schema, &field), depth + 1))
                })
                .collect(),
            // A quantity, a port or a percentage.
            _ => match self.random.below(4) {
                0 => json!(self.pick(&INTEGERS)),
                1 => json!(self.text()),
                _ => json!(self.pick(&QUANTITIES)),
            },
        }
    }
}
