//! Reading and editing objects as JSON trees.

use serde_json::Value;
use steadyloop_types::Amount;

/// Accessors that treat a missing field as its type's zero, as Kubernetes does.
pub(crate) trait Json {
    fn text(&self) -> &str;
    fn int(&self) -> i64;
    fn is_true(&self) -> bool;
    fn amount(&self) -> Amount;
    fn items(&self) -> &[Value];
    fn entries(&self) -> impl Iterator<Item = (&String, &Value)>;
    /// Whether this is a list that holds the string `text`.
    fn holds(&self, text: &str) -> bool;
    /// The items of the list in `field`. Unlike indexing, this adds no field.
    fn items_in(&mut self, field: &str) -> &mut [Value];
    fn remove(&mut self, field: &str) -> Option<Value>;
    /// Sets a field, or removes it if `value` is null.
    fn set(&mut self, field: &str, value: impl Into<Value>);
    fn set_default(&mut self, field: &str, value: impl Into<Value>);
    /// Adds to the map in `field` each of the entries of `defaults` that it lacks.
    fn fill_map(&mut self, field: &str, defaults: &Value);
    /// Makes a field what it is in `source`, present or not.
    fn copy(&mut self, field: &str, source: &Value);
    /// Adds to the list in `field`.
    fn append(&mut self, field: &str, item: impl Into<Value>);
    /// Filters the list in `field`, and removes it once it is empty.
    fn retain_in(&mut self, field: &str, keep: impl FnMut(&Value) -> bool);
    /// The value at a path such as `spec.replicas` or `.spec.replicas`.
    fn at(&self, path: &str) -> &Value;
    fn to_bytes(&self) -> Vec<u8>;
}

impl Json for Value {
    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn int(&self) -> i64 {
        self.as_i64().unwrap_or_default()
    }

    fn is_true(&self) -> bool {
        self.as_bool().unwrap_or_default()
    }

    fn amount(&self) -> Amount {
        self.text().parse().unwrap_or_default()
    }

    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn entries(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.as_object().into_iter().flatten()
    }

    fn holds(&self, text: &str) -> bool {
        self.items().iter().any(|item| item == text)
    }

    fn items_in(&mut self, field: &str) -> &mut [Value] {
        self.get_mut(field).and_then(Value::as_array_mut).map_or(&mut [], Vec::as_mut_slice)
    }

    fn remove(&mut self, field: &str) -> Option<Value> {
        self.as_object_mut()?.remove(field)
    }

    fn set(&mut self, field: &str, value: impl Into<Value>) {
        match value.into() {
            Value::Null => drop(self.remove(field)),
            value if self.is_object() || self.is_null() => self[field] = value,
            _ => {}
        }
    }

    fn set_default(&mut self, field: &str, value: impl Into<Value>) {
        if self[field].is_null() {
            self.set(field, value);
        }
    }

    fn fill_map(&mut self, field: &str, defaults: &Value) {
        defaults.entries().for_each(|(key, value)| self[field].set_default(key, value.clone()));
    }

    fn copy(&mut self, field: &str, source: &Value) {
        if self[field] != source[field] {
            self.set(field, source[field].clone());
        }
    }

    fn append(&mut self, field: &str, item: impl Into<Value>) {
        match self.get_mut(field) {
            Some(Value::Array(items)) => items.push(item.into()),
            _ => self.set(field, vec![item.into()]),
        }
    }

    fn retain_in(&mut self, field: &str, keep: impl FnMut(&Value) -> bool) {
        if let Some(Value::Array(items)) = self.get_mut(field) {
            items.retain(keep);
            if items.is_empty() {
                self.remove(field);
            }
        }
    }

    fn at(&self, path: &str) -> &Value {
        path.split('.').filter(|field| !field.is_empty()).fold(self, |value, field| &value[field])
    }

    fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(2048);
        serde_json::to_writer(&mut bytes, self).expect("a JSON tree serializes");
        bytes
    }
}

/// A scalar as a selector or a table shows it: a string without quotes, and null as nothing.
pub(crate) fn plain(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// The condition of this type in an object's status, if its status is `True`.
pub(crate) fn true_condition<'a>(object: &'a Value, kind: &str) -> Option<&'a Value> {
    let conditions = object["status"]["conditions"].items();
    conditions.iter().find(|each| each["type"] == kind && each["status"] == "True")
}

/// The init containers of a pod's spec, and then the others.
pub(crate) fn containers(spec: &Value) -> impl Iterator<Item = &Value> {
    spec["initContainers"].items().iter().chain(spec["containers"].items())
}

/// Edits each of the [`containers`].
pub(crate) fn edit_containers(spec: &mut Value, mut edit: impl FnMut(&mut Value)) {
    for list in ["initContainers", "containers"] {
        spec.items_in(list).iter_mut().for_each(&mut edit);
    }
}
