//! What a schema asks of a value beyond its type.

use regex_lite::{Regex, RegexBuilder};

use smol_str::SmolStr;

use super::Schema;
use crate::model::Value;

const KEYWORDS: &str = "enum required minimum maximum exclusiveMinimum exclusiveMaximum multipleOf \
    minLength maxLength minItems maxItems minProperties maxProperties pattern";
const FORMATS: [&str; 4] = ["date-time", "date", "ipv4", "ipv6"];
const COMBINATORS: [&str; 4] = ["allOf", "anyOf", "oneOf", "not"];

#[derive(Debug)]
pub(crate) struct Constraints {
    /// The keywords as they were written, but for those that hold schemas.
    pub(crate) keywords: Value,
    /// The length of their JSON.
    pub(crate) size: usize,
    pub(crate) pattern: Option<Pattern>,
    pub(crate) all_of: Vec<Schema>,
    pub(crate) any_of: Vec<Schema>,
    pub(crate) one_of: Vec<Schema>,
    pub(crate) not: Option<Schema>,
}

#[derive(Debug)]
pub(crate) struct Pattern {
    pub(crate) regex: Regex,
    /// It takes no more memory than this, and a match takes time in proportion.
    pub(crate) bytes: usize,
}

impl Pattern {
    pub(crate) const MAX_BYTES: usize = 10 << 20;

    /// The library does not tell a pattern's size, so ever larger limits are tried.
    pub(crate) fn new(text: &str) -> Result<Self, regex_lite::Error> {
        let within =
            |bytes| Ok(Self { regex: RegexBuilder::new(text).size_limit(bytes).build()?, bytes });
        let mut smaller = (6..=11).map(|power| within(1 << (2 * power)));
        smaller.find(Result::is_ok).unwrap_or_else(|| within(Self::MAX_BYTES))
    }
}

impl Constraints {
    pub(super) fn of(openapi: &Value) -> Option<Self> {
        let is_keyword = |(key, value): &&(SmolStr, Value)| match key.as_str() {
            "format" => FORMATS.contains(&value.text()),
            key => KEYWORDS.split(' ').any(|keyword| keyword == key),
        };
        let keywords: Value = openapi.fields().iter().filter(is_keyword).cloned().collect();
        let combines: bool = COMBINATORS.iter().any(|key| openapi.get(key).is_some());
        let schemas = |key: &str| openapi[key].items().iter().map(Schema::from_openapi).collect();
        (combines || !keywords.fields().is_empty()).then(|| Self {
            size: keywords.to_bytes().len(),
            keywords,
            pattern: openapi["pattern"].as_str().and_then(|pattern| Pattern::new(pattern).ok()),
            all_of: schemas("allOf"),
            any_of: schemas("anyOf"),
            one_of: schemas("oneOf"),
            not: openapi.get("not").map(Schema::from_openapi),
        })
    }
}
