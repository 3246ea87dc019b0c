//! What a schema asks of a value beyond its type.

use std::collections::{BTreeSet, HashSet};
use std::net::{Ipv4Addr, Ipv6Addr};

use regex_lite::Regex;
use serde_json::Value;

use super::{Ownership, Schema};
use crate::model::json::Json;
use crate::rules::field::{Field, inspect};
use crate::rules::ownership::item_step;

const KEYWORDS: &str = "enum required minimum maximum exclusiveMinimum exclusiveMaximum multipleOf \
    minLength maxLength minItems maxItems minProperties maxProperties pattern allOf anyOf oneOf not";
const FORMATS: [&str; 4] = ["date-time", "date", "ipv4", "ipv6"];

#[derive(Debug)]
pub(super) struct Constraints {
    /// The keywords as they were written.
    keywords: Value,
    /// Those of `enum`.
    choices: HashSet<Value>,
    pattern: Option<Regex>,
    all_of: Vec<Schema>,
    any_of: Vec<Schema>,
    one_of: Vec<Schema>,
    not: Option<Schema>,
}

impl Constraints {
    pub(super) fn of(openapi: &Value) -> Option<Self> {
        let keywords: serde_json::Map<_, _> = (openapi.entries())
            .filter(|(key, value)| match &***key {
                "format" => FORMATS.contains(&value.text()),
                key => KEYWORDS.split(' ').any(|keyword| keyword == key),
            })
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect();
        let schemas = |key: &str| openapi[key].items().iter().map(Schema::from_openapi).collect();
        (!keywords.is_empty()).then(|| Self {
            keywords: keywords.into(),
            choices: openapi["enum"].items().iter().cloned().collect(),
            pattern: openapi["pattern"].as_str().and_then(|pattern| Regex::new(pattern).ok()),
            all_of: schemas("allOf"),
            any_of: schemas("anyOf"),
            one_of: schemas("oneOf"),
            not: openapi.get("not").map(Schema::from_openapi),
        })
    }

    fn check(&self, field: Field) {
        if !self.choices.is_empty() && !self.choices.contains(field.value) {
            field.unsupported(&self.keywords["enum"]);
        }
        match field.value {
            Value::Number(number) => self.number(field, number.as_f64().unwrap_or_default()),
            Value::String(text) => self.text(field, text),
            Value::Array(items) => self.size(field, items.len(), "Items", "items"),
            Value::Object(fields) => {
                self.size(field, fields.len(), "Properties", "fields");
                let required = self.keywords["required"].items().iter().map(Json::text);
                for name in required.filter(|name| !fields.contains_key(*name)) {
                    field.member(name).required();
                }
            }
            _ => {}
        }
        self.alternatives(field);
    }

    fn number(&self, field: Field, number: f64) {
        for (bound, exclusive, sign, word) in [
            ("minimum", "exclusiveMinimum", 1.0, "greater"),
            ("maximum", "exclusiveMaximum", -1.0, "less"),
        ] {
            let Some(bound) = self.keywords[bound].as_f64() else { continue };
            let margin = (number - bound) * sign;
            if self.keywords[exclusive].is_true() {
                field.must(margin > 0.0, format_args!("must be {word} than {bound}"));
            } else {
                field.must(margin >= 0.0, format_args!("must be {word} than or equal to {bound}"));
            }
        }
        if let Some(step) = self.keywords["multipleOf"].as_f64() {
            let steps = number / step;
            let whole = (steps - steps.round()).abs() < 1e-9;
            field.must(whole, format_args!("must be a multiple of {step}"));
        }
    }

    fn text(&self, field: Field, text: &str) {
        self.size(field, text.chars().count(), "Length", "characters");
        if let Some(pattern) = &self.pattern {
            field.must(pattern.is_match(text), format_args!("must match {pattern}"));
        }
        let format = self.keywords["format"].text();
        let fits = match format {
            "date-time" => text.parse::<jiff::Timestamp>().is_ok(),
            "date" => text.parse::<jiff::civil::Date>().is_ok(),
            "ipv4" => text.parse::<Ipv4Addr>().is_ok(),
            "ipv6" => text.parse::<Ipv6Addr>().is_ok(),
            _ => true,
        };
        field.must(fits, format_args!("must be of format {format}"));
    }

    fn size(&self, field: Field, size: usize, keyword: &str, unit: &str) {
        for (key, bound) in self.keywords.entries() {
            let size = size as i64;
            match key.strip_suffix(keyword) {
                Some("min") if size < bound.int() => {
                    field.invalid(format_args!("must have at least {bound} {unit}"));
                }
                Some("max") if size > bound.int() => {
                    field.invalid(format_args!("must have at most {bound} {unit}"));
                }
                _ => {}
            }
        }
    }

    fn alternatives(&self, field: Field) {
        let passes = |schema: &&Schema| inspect(field.value, |root| schema.check(root)).is_empty();
        self.all_of.iter().for_each(|schema| schema.check(field));
        let any = self.any_of.is_empty() || self.any_of.iter().any(|schema| passes(&schema));
        field.must(any, "must fit at least one schema of anyOf");
        let one = self.one_of.is_empty() || self.one_of.iter().filter(passes).count() == 1;
        field.must(one, "must fit exactly one schema of oneOf");
        field.must(self.not.as_ref().filter(passes).is_none(), "must not fit the schema of not");
    }
}

impl Schema {
    /// Checks the constraints of a value that has been conformed, and of all within it.
    pub(crate) fn check(&self, field: Field) {
        if let Some(constraints) = self.constraints.as_ref().filter(|_| !field.is_null()) {
            constraints.check(field);
        }
        if self.properties.is_empty() && self.element.is_none() {
            return;
        }
        field.entries().for_each(|(name, _)| self.field(name).check(field.member(name)));
        field.each().for_each(|item| self.element().check(item));
    }

    /// Checks that no set or keyed list has an item twice. Built-in kinds are not held to this.
    pub(crate) fn check_unique(&self, field: Field) {
        field.entries().for_each(|(name, _)| self.field(name).check_unique(field.member(name)));
        let keyed = matches!(self.ownership, Ownership::ByKeys(_) | Ownership::ByValue);
        let mut seen = BTreeSet::new();
        for item in field.each() {
            if keyed && !seen.insert(item_step(self, item.value)) {
                item.duplicate();
            }
            self.element().check_unique(item);
        }
    }
}
