//! Checking a value against what its schema asks. The messages have a real server's phrases,
//! which operators' tests match on.

use std::collections::BTreeSet;
use std::fmt::Arguments;

use hashbrown::HashMap;
use smol_str::SmolStr;
use steadyloop_types::Name;

use super::conform::misfit;
use super::formats::{FORMAT_COST, has_format};
use super::ownership::item_step;
use crate::model::{Constraints, Ownership, Schema, Value};
use crate::rules::Field;

/// What a look at one value costs, in the steps of a pattern's match.
pub(super) const VISIT_COST: usize = 100;

fn should(field: Field, holds: bool, what: Arguments) {
    field.must(holds, format_args!("{} in body should {what}", field.path()));
}

fn mistyped(field: Field, expected: &str) {
    let message = format_args!(
        "Invalid value{}: {} in body must be of type {expected}",
        field.quoted(),
        field.path()
    );
    field.report("FieldValueTypeInvalid", message);
}

impl Constraints {
    fn check(&self, field: Field) {
        if !field.spend(self.size + field.text().len()) {
            return;
        }
        let choices: &[Value] = self.keywords["enum"].items();
        if !choices.is_empty() && !choices.contains(field.value) {
            let choices: Vec<String> =
                choices.iter().map(|choice| format!("{:?}", crate::model::plain(choice))).collect();
            field.unsupported(choices.join(", "));
        }
        match field.value {
            Value::Number(number) => self.number(field, number.as_f64().unwrap_or_default()),
            Value::String(text) => self.text(field, text),
            Value::Array(items) => self.size(field, items.len(), ["minItems", "maxItems"], "items"),
            Value::Object(fields) => {
                self.size(field, fields.len(), ["minProperties", "maxProperties"], "properties");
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
                should(field, margin > 0.0, format_args!("be {word} than {bound}"));
            } else {
                should(field, margin >= 0.0, format_args!("be {word} than or equal to {bound}"));
            }
        }
        if let Some(step) = self.keywords["multipleOf"].as_f64() {
            let steps = number / step;
            let whole = (steps - steps.round()).abs() < 1e-9;
            should(field, whole, format_args!("be a multiple of {step}"));
        }
    }

    fn text(&self, field: Field, text: &str) {
        let length = text.chars().count() as i64;
        let least: i64 = self.keywords["minLength"].int();
        should(field, length >= least, format_args!("be at least {least} chars long"));
        if let Some(most) = self.keywords["maxLength"].as_i64().filter(|most| length > *most) {
            field.too_long(most.max(0) as usize);
        }
        if let Some(pattern) = &self.pattern
            && let Some(matcher) = pattern.matcher()
            && field.spend(matcher.cost(text))
        {
            should(field, matcher.is_match(text), format_args!("match '{}'", pattern.text));
        }
        if let Some(format) = self.keywords["format"].as_str()
            && field.spend(FORMAT_COST * text.len())
            && !has_format(text, format)
        {
            mistyped(field, format);
        }
    }

    fn size(&self, field: Field, size: usize, keywords: [&str; 2], unit: &str) {
        let (size, least) = (size as i64, self.keywords[keywords[0]].int());
        should(field, size >= least, format_args!("have at least {least} {unit}"));
        if let Some(most) = self.keywords[keywords[1]].as_i64().filter(|most| size > *most) {
            let plural = if most == 1 { "" } else { "s" };
            field.report(
                "FieldValueTooMany",
                format_args!("Too many: {size}: must have at most {most} item{plural}"),
            );
        }
    }

    fn alternatives(&self, field: Field) {
        let passes = |schema: &&Schema| field.passes(|root| schema.check(root));
        self.all_of.iter().for_each(|schema| schema.check(field));
        let any = self.any_of.is_empty() || self.any_of.iter().any(|schema| passes(&schema));
        field.must(any, "must validate at least one schema (anyOf)");
        let one = self.one_of.is_empty() || self.one_of.iter().filter(passes).count() == 1;
        field.must(one, "must validate one and only one schema (oneOf)");
        field
            .must(self.not.as_ref().filter(passes).is_none(), "must not validate the schema (not)");
    }
}

impl Schema {
    /// Checks a value that has been conformed, and all within it. CEL rules are left out.
    pub(crate) fn check(&self, field: Field) {
        self.check_changes(field, None);
    }

    /// Passes over the parts that are as they were in `old`, so that a stricter schema does not
    /// lock its older objects. Kubernetes calls this ratcheting.
    pub(super) fn check_changes(&self, field: Field, old: Option<&Value>) {
        if !field.spend(VISIT_COST) || old == Some(field.value) {
            return;
        }
        if self.is_custom
            && let Some(expected) = misfit(self, field.value)
        {
            return mistyped(field, expected);
        }
        if let Some(constraints) = self.constraints.as_ref().filter(|_| !field.is_null()) {
            constraints.check(field);
        }
        if self.is_embedded && field.is_object() {
            check_embedded(field, old);
        }
        if self.properties.is_empty() && self.element.is_none() {
            return;
        }
        for (name, member) in field.members() {
            self.field(name).check_changes(member, old.and_then(|old| old.get(name)));
        }
        let before = self.old_items(old);
        field.each().for_each(|item| self.element().check_changes(item, before(item.value)));
    }

    /// Finds what an item of this list was in `old`. Only the items of a keyed list can be told.
    pub(super) fn old_items<'a>(
        &'a self,
        old: Option<&'a Value>,
    ) -> impl Fn(&Value) -> Option<&'a Value> {
        let old = old.filter(|_| matches!(self.ownership, Ownership::ByKeys(_)));
        let by_key: Option<HashMap<SmolStr, &Value>> =
            old.map(|old| old.items().iter().map(|item| (item_step(self, item), item)).collect());
        move |item| by_key.as_ref()?.get(&item_step(self, item)).copied()
    }

    /// Checks that no set or keyed list has an item twice. Built-in kinds are held to this only in an apply.
    pub(super) fn check_unique(&self, field: Field) {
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

/// An object within another needs its type, but no name.
fn check_embedded(object: Field, old: Option<&Value>) {
    let changed =
        |name| old.is_none_or(|old| old[name] != object[name]).then(|| object.field(name));
    for part in ["apiVersion", "kind"].into_iter().filter_map(changed) {
        if part.is_null() {
            part.required();
        }
        part.must(*part.value != "", "must not be empty");
    }
    if let Some(version) = changed("apiVersion") {
        version.must(
            version.text().matches('/').count() <= 1,
            "must be a version, or a group and a version",
        );
    }
    if let Some(kind) = changed("kind").filter(Field::is_set) {
        kind.spells(&kind.text().to_lowercase(), Name::ServiceName);
    }
    let Some(metadata) = changed("metadata") else { return };
    metadata.field("name").named(Name::PathSegment);
    metadata.field("namespace").named(Name::DnsLabel);
    let [labels, annotations, finalizers] =
        ["labels", "annotations", "finalizers"].map(|name| metadata.field(name));
    for (key, value) in labels.entries() {
        labels.spells(key, Name::Qualified);
        labels.spells(value.text(), Name::LabelValue);
    }
    annotations
        .entries()
        .for_each(|(key, _)| annotations.spells(&key.to_lowercase(), Name::Qualified));
    finalizers.items().iter().for_each(|name| finalizers.spells(name.text(), Name::Qualified));
}
