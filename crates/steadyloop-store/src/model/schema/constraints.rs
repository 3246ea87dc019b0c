//! What a schema asks of a value beyond its type.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use smol_str::SmolStr;

use super::{Pattern, Schema};
use crate::model::Value;

const KEYWORDS: &str = "enum required minimum maximum exclusiveMinimum exclusiveMaximum multipleOf \
    minLength maxLength minItems maxItems minProperties maxProperties pattern";
/// These are part of a [`Shape`](super::Shape).
const FORMATS_OF_SHAPES: [&str; 4] = ["byte", "double", "int32", "int64"];
const NESTED: [&str; 5] = ["allOf", "anyOf", "oneOf", "not", "x-kubernetes-validations"];

#[derive(Debug)]
pub(crate) struct Constraints {
    /// The keywords as they were written, but for those that hold schemas or rules.
    pub(crate) keywords: Value,
    /// The length of their JSON.
    pub(crate) size: usize,
    /// The bytes of the longest choice of `enum`.
    pub(crate) longest_choice: Option<usize>,
    /// The fewest bytes that the `required` fields take, once a rule's cost has needed them.
    pub(crate) required_size: OnceLock<f64>,
    pub(crate) pattern: Option<Pattern>,
    pub(crate) all_of: Vec<Schema>,
    pub(crate) any_of: Vec<Schema>,
    pub(crate) one_of: Vec<Schema>,
    pub(crate) not: Option<Schema>,
    pub(crate) rules: Vec<Rule>,
}

/// An item of `x-kubernetes-validations`.
#[derive(Debug)]
pub(crate) struct Rule {
    pub(crate) source: Value,
    /// Its `rule` and its `messageExpression`, once they have been needed and if they are valid.
    pub(crate) programs: OnceLock<[Option<Program>; 2]>,
}

/// A CEL expression that has been checked, and made to pay for what it does.
#[derive(Debug)]
pub(crate) struct Program {
    pub(crate) expression: cel::IdedExpr,
    pub(crate) nodes: usize,
    /// The patterns that it spells out.
    pub(crate) patterns: Arc<BTreeMap<String, Pattern>>,
    pub(crate) reads_old_self: bool,
}

impl Constraints {
    pub(super) fn of(openapi: &Value) -> Option<Self> {
        let is_keyword = |(key, value): &&(SmolStr, Value)| match key.as_str() {
            "format" => !FORMATS_OF_SHAPES.contains(&value.text()),
            key => KEYWORDS.split(' ').any(|keyword| keyword == key),
        };
        let keywords: Value = openapi.fields().iter().filter(is_keyword).cloned().collect();
        let nests: bool = NESTED.iter().any(|key| openapi.get(key).is_some());
        let schemas = |key: &str| openapi[key].items().iter().map(Schema::from_openapi).collect();
        let rule = |source: &Value| Rule { source: source.clone(), programs: OnceLock::new() };
        (nests || !keywords.fields().is_empty()).then(|| Self {
            size: keywords.to_bytes().len(),
            longest_choice: keywords["enum"].items().iter().map(|each| each.text().len()).max(),
            required_size: OnceLock::new(),
            keywords,
            pattern: openapi["pattern"].as_str().map(Pattern::new),
            all_of: schemas("allOf"),
            any_of: schemas("anyOf"),
            one_of: schemas("oneOf"),
            not: openapi.get("not").map(Schema::from_openapi),
            rules: openapi["x-kubernetes-validations"].items().iter().map(rule).collect(),
        })
    }
}

impl Schema {
    /// The value of a keyword such as `maxItems`, or null.
    pub(crate) fn keyword(&self, name: &str) -> &Value {
        self.constraints.as_ref().map_or(&Value::Null, |constraints| &constraints.keywords[name])
    }

    pub(crate) fn rules(&self) -> &[Rule] {
        self.constraints.as_ref().map_or(&[], |constraints| &constraints.rules)
    }
}
