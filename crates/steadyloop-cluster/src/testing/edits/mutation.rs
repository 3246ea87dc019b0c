//! Random edits of a spec that follow its schema. The cluster has the last word on what is valid.

use serde_json::{Map, Value, json};
use steadyloop::Random;

/// Below this depth a new value gets only its required fields.
const MAX_OPTIONAL_DEPTH: usize = 2;
/// Any number may be a count of pods, so they stay small unless the schema or the sample says more.
const SMALL_NUMBERS: [i64; 5] = [0, 1, 2, 3, 5];
/// The last is valid text that Kubernetes refuses in a name or a label.
const WORDS: [&str; 5] = ["alpha", "beta", "2", "", "Not a name!"];

pub(super) struct Mutator<'a> {
    schema: &'a Value,
    fixed: &'a [String],
}

/// A field or an item that a spec has, or could be given.
struct Site<'a> {
    /// As a JSON pointer, of the object or list that holds it.
    parent: String,
    /// A field's name, or an index.
    member: String,
    /// Such as `spec.ports.name`.
    path: String,
    schema: &'a Value,
    is_required: bool,
}

impl<'a> Mutator<'a> {
    #[track_caller]
    pub(super) fn new(schema: &'a Value, sample: &Value, fixed: &'a [String]) -> Self {
        for path in fixed {
            assert!(
                has_field(schema, path),
                "the fixed field {path:?} is not in the schema; a path is like spec.replicas"
            );
        }
        let mutator = Self { schema, fixed };
        assert!(!mutator.sites_in(sample).is_empty(), "the spec has no field that may be edited");
        mutator
    }

    /// `spec` with one edit, and a description of it. `None` if the edit that was drawn changes nothing.
    pub(super) fn mutate(&self, spec: &Value, random: &Random) -> Option<(Value, String)> {
        let sites: Vec<Site<'_>> = self.sites_in(spec);
        let site: &Site<'_> = {
            // Not by position, so that leaving out an earlier edit seldom moves this one.
            let salt: u64 = random.next_u64();
            sites.iter().min_by_key(|site| site.rank(salt))?
        };
        let mut edited: Value = if spec.is_null() { json!({}) } else { spec.clone() };
        let parent: &mut Value = edited.pointer_mut(&site.parent)?;
        let index: Option<usize> = site.member.parse().ok().filter(|_| parent.is_array());
        let old: Option<Value> =
            index.map_or(parent.get(&site.member), |index| parent.get(index)).cloned();
        let is_container: bool = old.as_ref().is_some_and(|old| old.is_object() || old.is_array());
        // What is inside a container has sites of its own.
        let is_removal: bool =
            old.is_some() && !site.is_required && (is_container || random.below(3) == 0);
        if (is_container && !is_removal)
            || self.fixed.iter().any(|fixed| is_within(fixed, &site.path))
        {
            return None;
        }
        let like: Option<&Value> = old.as_ref().or_else(|| parent.as_array()?.last());
        let new: Option<Value> = (!is_removal).then(|| generate(site.schema, like, 0, random));
        let what: String = match (&old, &new) {
            _ if old == new => return None,
            (None, Some(new)) if index.is_some() => format!("{} gains {new}", site.path),
            (Some(old), None) if index.is_some() => format!("{} loses {old}", site.path),
            (_, Some(new)) => format!("{}={new}", site.path),
            (_, None) => format!("no {}", site.path),
        };
        match (parent, index) {
            (Value::Array(items), Some(index)) => {
                items.splice(index..items.len().min(index + 1), new);
            }
            (Value::Object(fields), _) => match new {
                Some(new) => drop(fields.insert(site.member.clone(), new)),
                None => drop(fields.remove(&site.member)),
            },
            _ => return None,
        }
        Some((edited, what))
    }

    fn sites_in(&self, spec: &Value) -> Vec<Site<'a>> {
        let mut sites: Vec<Site<'a>> = Vec::new();
        let empty: Value = json!({});
        self.collect(
            self.schema,
            if spec.is_null() { &empty } else { spec },
            "",
            "spec",
            &mut sites,
        );
        sites
    }

    fn collect(
        &self,
        schema: &'a Value,
        value: &Value,
        pointer: &str,
        path: &str,
        sites: &mut Vec<Site<'a>>,
    ) {
        let members: Vec<(String, String, &'a Value)> = match value {
            Value::Array(items) => (0..=items.len())
                .map(|index| (index.to_string(), path.to_owned(), &schema["items"]))
                .collect(),
            Value::Object(fields) => {
                let member = |name: &str, schema: &'a Value| {
                    (name.to_owned(), format!("{path}.{name}"), schema)
                };
                match (schema["properties"].as_object(), &schema["additionalProperties"]) {
                    (Some(known), _) => {
                        known.iter().map(|(name, schema)| member(name, schema)).collect()
                    }
                    (None, entry) => {
                        let added = Some(WORDS[0])
                            .filter(|name| entry.is_object() && !fields.contains_key(*name));
                        fields
                            .keys()
                            .map(String::as_str)
                            .chain(added)
                            .map(|name| member(name, entry))
                            .collect()
                    }
                }
            }
            _ => Vec::new(),
        };
        for (member, path, member_schema) in members {
            if self.fixed.iter().any(|fixed| is_within(&path, fixed)) {
                continue;
            }
            let own_pointer = format!("/{}", member.replace('~', "~0").replace('/', "~1"));
            if let Some(inner) = value.pointer(&own_pointer) {
                self.collect(
                    member_schema,
                    inner,
                    &format!("{pointer}{own_pointer}"),
                    &path,
                    sites,
                );
            }
            let is_required: bool = is_required(schema, &member);
            sites.push(Site {
                parent: pointer.to_owned(),
                member,
                path,
                schema: member_schema,
                is_required,
            });
        }
    }
}

impl Site<'_> {
    fn rank(&self, salt: u64) -> u64 {
        let bytes = self.parent.bytes().chain(self.member.bytes());
        let seed: u64 =
            bytes.fold(salt, |seed, byte| seed.wrapping_mul(31).wrapping_add(byte.into()));
        Random::seeded(seed).next_u64()
    }
}

fn is_within(path: &str, ancestor: &str) -> bool {
    path.strip_prefix(ancestor).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

fn is_required(schema: &Value, field: &str) -> bool {
    schema["required"].as_array().is_some_and(|required| required.iter().any(|name| name == field))
}

/// Any path is taken below a map, or below a part that has no schema.
fn has_field(spec_schema: &Value, path: &str) -> bool {
    let Some(fields) = path.strip_prefix("spec.") else { return false };
    let mut schema: &Value = spec_schema;
    for field in fields.split('.') {
        while let Some(items) = schema.get("items") {
            schema = items;
        }
        match schema.get("properties").map(|known| known.get(field)) {
            Some(Some(inner)) => schema = inner,
            Some(None) => return false,
            None => return schema["type"].as_str().is_none_or(|kind| kind == "object"),
        }
    }
    true
}

/// A value for `schema`. One that is `like` another is more likely to fit a pattern or a rule.
fn generate(schema: &Value, like: Option<&Value>, depth: usize, random: &Random) -> Value {
    let like: Option<&Value> = like.or(schema.get("default")).or(schema.get("example"));
    if let Some(choices) = schema["enum"].as_array() {
        return choices.get(random.below(choices.len())).cloned().unwrap_or_default();
    }
    let kind: &str = schema["type"].as_str().unwrap_or(match like {
        Some(Value::Bool(_)) => "boolean",
        Some(Value::Number(_)) => "integer",
        Some(Value::Array(_)) => "array",
        Some(Value::Object(_)) => "object",
        _ => "string",
    });
    match kind {
        "boolean" => {
            json!(like.and_then(Value::as_bool).map_or(random.below(2) == 0, |flag| !flag))
        }
        "integer" | "number" => json!(number(schema, like.and_then(Value::as_i64), random)),
        "array" => {
            let count: u64 = schema["minItems"].as_u64().unwrap_or(0).max(1);
            let item = |_| {
                generate(&schema["items"], like.and_then(|like| like.get(0)), depth + 1, random)
            };
            (0..count).map(item).collect()
        }
        "object" => {
            let mut fields: Map<String, Value> = Map::new();
            for (name, field) in schema["properties"].as_object().into_iter().flatten() {
                let like: Option<&Value> = like.and_then(|like| like.get(name));
                let is_drawn: bool = depth < MAX_OPTIONAL_DEPTH && random.below(3) == 0;
                if is_required(schema, name) || like.is_some() || is_drawn {
                    fields.insert(name.clone(), generate(field, like, depth + 1, random));
                }
            }
            if let entry @ Value::Object(_) = &schema["additionalProperties"] {
                fields.insert(WORDS[0].to_owned(), generate(entry, None, depth + 1, random));
            }
            Value::Object(fields)
        }
        _ => json!(text(schema, like.and_then(Value::as_str).unwrap_or_default(), random)),
    }
}

fn number(schema: &Value, like: Option<i64>, random: &Random) -> i64 {
    let bound = |name: &str| schema[name].as_f64().map(|bound| bound as i64);
    let small: i64 = SMALL_NUMBERS[random.below(SMALL_NUMBERS.len())];
    let drawn: i64 = match like {
        Some(like) if random.below(2) == 0 => like.saturating_add([-1, 1][random.below(2)]),
        _ => bound("minimum").unwrap_or(0).max(0).saturating_add(small),
    };
    drawn.max(bound("minimum").unwrap_or(i64::MIN)).min(bound("maximum").unwrap_or(i64::MAX))
}

fn text(schema: &Value, like: &str, random: &Random) -> String {
    let word: &str = WORDS[random.below(WORDS.len())];
    let last_digit: Option<usize> = like.rfind(|character: char| character.is_ascii_digit());
    match (last_digit, schema["format"].as_str()) {
        // Versions, quantities, times and durations keep their form.
        (Some(at), _) if random.below(4) > 0 => {
            format!("{}{}{}", &like[..at], 1 + random.below(9), &like[at + 1..])
        }
        (_, Some("date-time")) => format!("2026-01-0{}T00:00:00Z", 1 + random.below(9)),
        (_, Some("byte")) => "YWxwaGE=".to_owned(),
        _ if !like.is_empty() && random.below(2) == 0 => format!("{like}{word}"),
        _ => word.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn schema() -> Value {
        let port = json!({ "type": "object", "required": ["number"], "properties": {
            "number": { "type": "integer", "minimum": 1024, "maximum": 1030 },
            "kind": { "type": "string", "enum": ["TCP", "UDP"] },
        }});
        json!({ "type": "object", "required": ["size"], "properties": {
            "size": { "type": "string" },
            "ports": { "type": "array", "items": port },
            "labels": { "type": "object", "additionalProperties": { "type": "string" } },
            "disk": { "type": "object", "properties": { "class": { "type": "string" }, "is_fast": { "type": "boolean" } } },
        }})
    }

    #[test]
    fn edits_reach_every_field_and_keep_bounds_and_fixed_fields() {
        let (schema, fixed) = (schema(), ["spec.disk.class".to_owned()]);
        let mut spec =
            json!({ "size": "1Gi", "disk": { "class": "ssd" }, "labels": { "a/b": "c" } });
        let (mutator, random) = (Mutator::new(&schema, &spec, &fixed), Random::seeded(0));
        let mut edits = BTreeSet::new();
        for _ in 0..1000 {
            let Some((edited, what)) = mutator.mutate(&spec, &random) else { continue };
            assert!(
                edited != spec && edited["size"].is_string() && edited["disk"]["class"] == "ssd",
                "{what}"
            );
            for port in edited["ports"].as_array().into_iter().flatten() {
                assert!((1024..=1030).contains(&port["number"].as_i64().unwrap()), "{what}");
            }
            spec = edited;
            edits.insert(what);
        }
        for edit in [
            "spec.size=",
            "spec.ports gains",
            "spec.ports loses",
            "spec.ports.kind=\"UDP\"",
            "no spec.labels",
            "spec.disk.is_fast=",
        ] {
            assert!(edits.iter().any(|what| what.starts_with(edit)), "{edit}");
        }
    }

    #[test]
    #[should_panic(expected = "\"spec.ports.numbr\" is not in the schema")]
    fn a_misspelt_fixed_field_is_refused() {
        Mutator::new(
            &schema(),
            &json!({}),
            &["spec.ports.number".into(), "spec.ports.numbr".into()],
        );
    }
}
