//! Checking a value against what its schema asks beyond a type.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, Ipv6Addr};

use super::ownership::item_step;
use crate::model::{Constraints, Ownership, Pattern, Schema, Value};
use crate::rules::Field;

/// What a look at one value costs, in the steps of a pattern's match.
const VISIT_COST: usize = 100;
/// About how much memory a pattern has for each step that one byte of text may take.
const BYTES_PER_STEP: usize = 32;

impl Constraints {
    fn check(&self, field: Field) {
        let steps = self.pattern.as_ref().map_or(1, |pattern| pattern.bytes / BYTES_PER_STEP);
        if !field.spend(self.size + steps.saturating_mul(field.text().len() + 1)) {
            return;
        }
        let choices: &[Value] = self.keywords["enum"].items();
        if !choices.is_empty() && !choices.contains(field.value) {
            field.unsupported(&self.keywords["enum"]);
        }
        match field.value {
            Value::Number(number) => self.number(field, number.as_f64().unwrap_or_default()),
            Value::String(text) => self.text(field, text),
            Value::Array(items) => self.size(field, items.len(), "Items", "items"),
            Value::Object(fields) => {
                self.size(field, fields.len(), "Properties", "fields");
                let required = self.keywords["required"].items().iter().map(Value::text);
                for name in required.filter(|name| field.get(name).is_none()) {
                    field.field(name).holding(&Value::Null).required();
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
        if let Some(Pattern { regex, .. }) = &self.pattern {
            field.must(regex.is_match(text), format_args!("must match {regex}"));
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
        let passes = |schema: &&Schema| field.passes(|root| schema.check(root));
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
        if !field.spend(VISIT_COST) {
            return;
        }
        if let Some(constraints) = self.constraints.as_ref().filter(|_| !field.is_null()) {
            constraints.check(field);
        }
        if self.properties.is_empty() && self.element.is_none() {
            return;
        }
        field.members().for_each(|(name, member)| self.field(name).check(member));
        field.each().for_each(|item| self.element().check(item));
    }

    /// Checks that no set or keyed list has an item twice. Built-in kinds are not held to this.
    pub(crate) fn check_unique(&self, field: Field) {
        field.members().for_each(|(name, member)| self.field(name).check_unique(member));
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
