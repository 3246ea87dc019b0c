//! Edits as patches, now and then with an operation or a directive that few clients send.

use serde_json::{Map, Value, json};

use super::mutation::{Edit, Mutator, field_schema, places};

impl Mutator<'_> {
    pub(super) fn json_patch(&self, edits: &[Edit], object: &Value) -> Value {
        let operation = |edit: &Edit| match edit {
            Edit::Remove(path) => json!({ "op": "remove", "path": path }),
            Edit::Insert(path, value) => json!({ "op": "add", "path": path, "value": value }),
            Edit::Set(path, value) => {
                json!({ "op": self.pick(&["add", "replace", "replace"]), "path": path, "value": value })
            }
        };
        if !self.one_in(4) {
            return edits.iter().map(operation).collect();
        }
        let places = places(object, &Value::Null);
        let pointer = || {
            let pointer = &self.pick(&places[1..]).pointer;
            let last = self.pick(&["-", "-1", "-9", "00", "9", "absent"]);
            match self.one_in(2) {
                true => format!("{}/{last}", pointer.rsplit_once('/').unwrap().0),
                false => pointer.clone(),
            }
        };
        let (from, path) = (pointer(), pointer());
        let value = object.pointer(if self.one_in(2) { &from } else { &path });
        let kind = self.pick(&["add", "remove", "replace", "move", "copy", "test"]);
        json!([{ "op": kind, "from": from, "path": path, "value": value }])
    }

    /// A strategic merge patch from `old` to `new`, or with no schema a merge patch.
    pub(super) fn difference(&self, schema: &Value, old: &Value, new: &Value) -> Value {
        let (Value::Object(before), Value::Object(after)) = (old, new) else { return new.clone() };
        let mut patch = Map::new();
        for name in before.keys().chain(after.keys()).filter(|name| old[name] != new[name]) {
            let schema = field_schema(schema, name);
            let strategy = schema["x-kubernetes-patch-strategy"].as_str().unwrap_or_default();
            match (&old[name], &new[name]) {
                _ if patch.contains_key(name) => {}
                (Value::Array(old), Value::Array(new)) if strategy.contains("merge") => {
                    patch.extend(self.list_difference(name, schema, old, new));
                }
                (old, new) => drop(patch.insert(name.clone(), self.difference(schema, old, new))),
            }
        }
        if !schema.is_null() && self.one_in(16) {
            let (directive, value) = match self.one_in(2) {
                true => ("$patch", json!(self.pick(&["replace", "delete", "merge"]))),
                false => {
                    ("$retainKeys", after.keys().filter(|_| !self.one_in(6)).cloned().collect())
                }
            };
            patch.insert(directive.into(), value);
        }
        patch.into()
    }

    fn list_difference(
        &self,
        name: &str,
        schema: &Value,
        old: &[Value],
        new: &[Value],
    ) -> Map<String, Value> {
        let key = schema["x-kubernetes-patch-merge-key"].as_str();
        let identity = |item: &Value| key.map_or(item.clone(), |key| json!({ key: item[key] }));
        let find =
            |list: &'_ [Value], item| list.iter().position(|each| identity(each) == identity(item));
        let (mut items, mut patch) = (Vec::new(), Map::new());
        for item in new.iter().filter(|item| !old.contains(item)) {
            let before = find(old, item).map_or(&Value::Null, |index| &old[index]);
            let mut change = self.difference(&schema["items"], before, item);
            if let (Some(key), true) = (key, before.is_object()) {
                change[key] = item[key].clone();
            }
            items.push(change);
        }
        let gone: Vec<&Value> = old.iter().filter(|item| find(new, item).is_none()).collect();
        match key {
            Some(key) => {
                items.extend(gone.iter().map(|item| json!({ key: item[key], "$patch": "delete" })))
            }
            None => drop(patch.insert(format!("$deleteFromPrimitiveList/{name}"), json!(gone))),
        }
        if key.is_some() && self.one_in(12) {
            items.push(json!({ "$patch": "replace" }));
        }
        if self.one_in(2) {
            let mut order: Vec<Value> = new.iter().map(identity).collect();
            if self.one_in(3) {
                order.reverse();
            }
            patch.insert(format!("$setElementOrder/{name}"), order.into());
        }
        patch.insert(name.into(), items.into());
        patch
    }
}
