//! A schema's defaults and CEL rules, which are checked against the compiled schema.

use std::cell::Cell;

use crate::model::{Ownership, Schema, Shape, Value};
use crate::rules::cel::{EXPRESSIONS, MAX_REQUEST, Transitions, compile, follow, least_size};
use crate::rules::{Field, Pass};

/// A real server's limits on the estimated cost of one expression, and of all in a schema.
const MAX_COST: f64 = 10_000_000.0;
const MAX_TOTAL_COST: f64 = 100_000_000.0;
const ADVICE: &str = "try simplifying the rule, or adding maxItems, maxProperties, and maxLength";
const REASONS: [&str; 4] =
    ["FieldValueDuplicate", "FieldValueForbidden", "FieldValueInvalid", "FieldValueRequired"];

/// What the lists and maps around a schema mean for it.
#[derive(Clone, Copy)]
struct Place<'a> {
    /// How many values one object can have here, if that is bounded.
    count: Option<f64>,
    /// Whether a value can be matched with the one that it replaces.
    has_old_value: bool,
    /// A real server checks no default within a map.
    is_in_map: bool,
    total_cost: &'a Cell<f64>,
}

pub(super) fn check(openapi: Field, schema: &Schema) {
    let total_cost = Cell::new(0.0);
    walk(
        openapi,
        schema,
        Place { count: Some(1.0), has_old_value: true, is_in_map: false, total_cost: &total_cost },
    );
    let what = "x-kubernetes-validations estimated rule cost total for entire OpenAPIv3 schema";
    check_cost(openapi, what, total_cost.get() / MAX_TOTAL_COST);
}

fn walk(openapi: Field, schema: &Schema, place: Place) {
    openapi
        .field("x-kubernetes-validations")
        .each()
        .for_each(|rule| check_rule(rule, schema, place));
    if openapi.get("default").is_some() && !place.is_in_map && schema.shape != Shape::IntOrText {
        check_default(openapi.field("default"), schema);
    }
    for (name, property) in openapi.field("properties").each_entry() {
        walk(property, schema.field(name), place);
    }
    for (name, bound) in [("items", "maxItems"), ("additionalProperties", "maxProperties")] {
        let count =
            place.count.zip(openapi[bound].as_f64()).map(|(outer, inner)| outer * inner.max(0.0));
        let has_keys: bool =
            schema.shape != Shape::List || matches!(schema.ownership, Ownership::ByKeys(_));
        if openapi[name].is_object() {
            let is_in_map: bool = place.is_in_map || name != "items";
            let place =
                Place { count, has_old_value: place.has_old_value && has_keys, is_in_map, ..place };
            walk(openapi.field(name), schema.element(), place);
        }
    }
}

fn check_default(default: Field, schema: &Schema) {
    let mut conformed: Value = default.value.clone();
    let findings = schema.conform(&mut conformed, &Value::Null, Pass::Pruning);
    default.spend(findings.values * 100);
    let is_unknown = |path: &String| !path.starts_with("metadata.") && !path.contains(".metadata.");
    default.must(
        !schema.is_custom || !findings.unknown.iter().any(is_unknown),
        "must not have unknown fields",
    );
    default.must(findings.mistyped.is_empty(), "must have valid metadata");
    schema.check_whole(default, None, Transitions::Skipped, Vec::new);
}

fn check_rule(rule: Field, schema: &Schema, place: Place) {
    let is_blank = |field: Field| field.is_set() && field.text().trim().is_empty();
    let has_lines = |field: Field| field.text().trim().contains(['\n', '\r']);
    let [text, message, path] = ["rule", "message", "fieldPath"].map(|name| rule.field(name));
    if text.text().trim().is_empty() {
        return text.missing("rule is not specified");
    }
    message.must(!is_blank(message), "must be non-empty if specified");
    message.must(!has_lines(message), "must not contain line breaks");
    if has_lines(text) && !message.is_set() && rule.get("messageExpression").is_none() {
        message.missing("must be specified if the rule contains line breaks");
    }
    rule.field("reason").one_of(&REASONS);
    path.must(follow(schema, path.text()).is_some(), "must be a valid path");

    for part in EXPRESSIONS.into_iter().filter(|(name, _)| rule.get(name).is_some()) {
        let (expression, is_condition) = (rule.field(part.0), part.0 == "rule");
        let (program, mut cost) =
            match compile(schema, &rule, part, &|steps| expression.spend(steps)) {
                Ok(compiled) => compiled,
                Err(why) => {
                    expression.invalid(format_args!("compilation failed: {why}"));
                    continue;
                }
            };
        if is_condition {
            cost *=
                place.count.unwrap_or_else(|| (MAX_REQUEST / (least_size(schema) + 1.0)).floor());
            let why = "oldSelf cannot be used on the uncorrelatable portion of the schema";
            expression.must(place.has_old_value || !program.reads_old_self, why);
            let optional = rule.field("optionalOldSelf");
            optional.must(
                optional.is_null() || program.reads_old_self,
                "may not be set if oldSelf is not used in rule",
            );
        }
        check_cost(expression, &format!("estimated {} cost", part.0), cost / MAX_COST);
        place.total_cost.set(place.total_cost.get() + cost);
    }
}

fn check_cost(field: Field, what: &str, share: f64) {
    if share > 1.0 {
        let factor = if share > 100.0 { "more than 100".to_owned() } else { format!("{share:.1}") };
        field.forbidden(format_args!("{what} exceeds budget by factor of {factor}x ({ADVICE})"));
    }
}
