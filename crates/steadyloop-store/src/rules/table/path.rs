//! The paths in a table.
//!
//! | path | leads to |
//! |---|---|
//! | `a.b` | a field, if `a` is there |
//! | `a[]`, `a{}`, `a{keys}` | each item of a list, each value of a map, each key |
//! | `a[tls.crt]` | one entry of a map |
//! | `@` | the value that has the heading's type |
//! | `old.a`, `/a` | a field before the update, and one of the whole object |

use smol_str::SmolStr;

use crate::model::Value;
use crate::rules::Field;

/// Where a rule is applied.
#[derive(Clone, Copy)]
pub(in crate::rules) struct Scope<'a> {
    pub(in crate::rules) this: &'a Value,
    /// What stood in its place before the update, or null.
    pub(in crate::rules) old: &'a Value,
    pub(in crate::rules) root: &'a Value,
}

pub(in crate::rules) struct FieldPath {
    pub(in crate::rules) text: SmolStr,
    start: Start,
    steps: Vec<Step>,
}

#[derive(PartialEq)]
enum Start {
    Here,
    Old,
    Root,
}

enum Step {
    Field(SmolStr),
    Entry(SmolStr),
    Items,
    Values,
    Keys,
}

impl FieldPath {
    pub(in crate::rules) fn parse(text: &str) -> Self {
        let (start, mut rest) = match (text.strip_prefix("old."), text.strip_prefix('/')) {
            (Some(rest), _) => (Start::Old, rest),
            (_, Some(rest)) => (Start::Root, rest),
            _ => (Start::Here, text),
        };
        let mut steps = Vec::new();
        while !matches!(rest, "" | "@") {
            let end = match rest.as_bytes()[0] {
                b'[' | b'{' => rest.find([']', '}']).expect("a bracket is closed") + 1,
                _ => rest.find(['.', '[', '{']).unwrap_or(rest.len()),
            };
            steps.push(match &rest[..end] {
                "[]" => Step::Items,
                "{}" => Step::Values,
                "{keys}" => Step::Keys,
                entry if entry.starts_with('[') => Step::Entry(entry[1..end - 1].into()),
                name => Step::Field(name.into()),
            });
            rest = rest[end..].trim_start_matches('.');
        }
        Self { text: text.into(), start, steps }
    }

    pub(super) fn starts_here(&self) -> bool {
        self.start == Start::Here
    }

    pub(super) fn first_field(&self) -> Option<&SmolStr> {
        if let Some(Step::Field(name)) = self.steps.first() { Some(name) } else { None }
    }

    fn origin<'a>(&self, scope: Scope<'a>) -> &'a Value {
        match self.start {
            Start::Here => scope.this,
            Start::Old => scope.old,
            Start::Root => scope.root,
        }
    }

    /// The value of a path that leads to no more than one.
    pub(in crate::rules) fn value<'a>(&self, scope: Scope<'a>) -> &'a Value {
        self.steps.iter().fold(self.origin(scope), |value, step| match step {
            Step::Field(name) | Step::Entry(name) => &value[name],
            _ => &Value::Null,
        })
    }

    /// Whether `accept` is true of any value that is there.
    pub(super) fn any(&self, scope: Scope, accept: &mut dyn FnMut(&Value) -> bool) -> bool {
        any(&self.steps, self.origin(scope), accept)
    }

    /// Visits each place below `this`. The last step need not lead to a value.
    pub(in crate::rules) fn visit(&self, this: Field, visitor: &mut dyn FnMut(Field)) {
        visit(&self.steps, this, visitor);
    }

    /// Visits each object that has the last step's field, or could have it.
    pub(in crate::rules) fn edit(
        &self,
        this: &mut Value,
        editor: &mut dyn FnMut(&mut Value, &str),
    ) {
        edit(&self.steps, this, editor);
    }
}

fn any(steps: &[Step], value: &Value, accept: &mut dyn FnMut(&Value) -> bool) -> bool {
    match steps {
        _ if value.is_null() => false,
        [] => accept(value),
        [Step::Field(name) | Step::Entry(name), rest @ ..] => any(rest, &value[name], accept),
        [Step::Items, rest @ ..] => value.items().iter().any(|item| any(rest, item, accept)),
        [Step::Values, rest @ ..] => value.entries().any(|(_, each)| any(rest, each, accept)),
        [Step::Keys, ..] => value.entries().any(|(key, _)| accept(&key.clone().into())),
    }
}

fn visit(steps: &[Step], field: Field, visitor: &mut dyn FnMut(Field)) {
    match steps {
        [] => visitor(field),
        [Step::Entry(key), rest @ ..] => visit(rest, field.entry(key), visitor),
        _ if field.is_null() => {}
        [Step::Field(name), rest @ ..] => visit(rest, field.field(name), visitor),
        [Step::Items, rest @ ..] => field.each().for_each(|item| visit(rest, item, visitor)),
        [Step::Values, rest @ ..] => {
            field.each_entry().for_each(|(_, entry)| visit(rest, entry, visitor));
        }
        [Step::Keys, ..] => {
            field.each_entry().for_each(|(key, entry)| visitor(entry.holding(&key.into())));
        }
    }
}

fn edit(steps: &[Step], value: &mut Value, editor: &mut dyn FnMut(&mut Value, &str)) {
    match steps {
        [Step::Field(name)] => editor(value, name),
        [Step::Field(name), rest @ ..] => {
            if let Some(inner) = value.get_mut(name) {
                edit(rest, inner, editor);
            }
        }
        [Step::Items, rest @ ..] => {
            value.items_mut().iter_mut().for_each(|item| edit(rest, item, editor));
        }
        _ => {}
    }
}

#[cfg(test)]
impl FieldPath {
    pub(super) fn exists_in(&self, type_name: &str) -> bool {
        let resolve = |schema: &Value| match schema["$ref"].as_str() {
            Some(name) => crate::model::builtin_definition(name),
            None => Some(schema.clone()).filter(Value::is_object),
        };
        let top = crate::model::json!({ "$ref": type_name });
        let end = self.steps.iter().try_fold(top, |schema, step| {
            let schema = resolve(&resolve(&schema)?)?;
            match step {
                Step::Field(name) => schema["properties"].get(name).cloned(),
                Step::Items => schema.get("items").cloned(),
                _ => schema.get("additionalProperties").cloned(),
            }
        });
        self.start == Start::Root || end.is_some()
    }
}
