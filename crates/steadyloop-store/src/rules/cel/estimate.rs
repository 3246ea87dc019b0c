//! The worst-case cost by which a real server refuses a rule over unbounded lists or strings.
//!
//! Where its figure is not known here, a lower one is taken, so no rule is refused in error.

use super::checker::Checked;
use super::types::is_map;
use crate::model::{MAX_BODY_BYTES, Schema, Shape};

/// What bounds a value whose schema does not.
pub(in crate::rules) const MAX_REQUEST: f64 = MAX_BODY_BYTES as f64;

/// The length that a real server takes for a string that it knows nothing of, such as `string(1)`.
const UNBOUNDED: f64 = u64::MAX as f64;

/// How large a value can be.
#[derive(Clone, Copy)]
pub(super) struct Extent<'a> {
    /// In items or bytes.
    pub(super) size: f64,
    pub(super) schema: Option<&'a Schema>,
}

impl<'a> Extent<'a> {
    pub(super) const UNKNOWN: Self = Self::exactly(0);

    pub(super) const fn exactly(size: usize) -> Self {
        Self { size: size as f64, schema: None }
    }

    pub(super) fn of(schema: &'a Schema) -> Self {
        let bound = |keyword: &str| schema.keyword(keyword).as_f64();
        let that_fit = |overhead: f64| {
            ((MAX_REQUEST - 2.0) / (least_size(schema.element()) + overhead)).floor()
        };
        let longest_choice = schema.constraints.as_ref().and_then(|own| own.longest_choice);
        let size: f64 = match schema.shape {
            Shape::List => bound("maxItems").unwrap_or_else(|| that_fit(1.0)),
            Shape::Object if is_map(schema) => {
                bound("maxProperties").unwrap_or_else(|| that_fit(6.0))
            }
            Shape::Text
                if matches!(schema.keyword("format").text(), "date" | "date-time" | "duration") =>
            {
                0.0
            }
            // A character can take four bytes.
            Shape::Text | Shape::IntOrText => (bound("maxLength").map(|length| length * 4.0))
                .or(longest_choice.map(|length| length as f64))
                .unwrap_or(MAX_REQUEST - 2.0),
            Shape::Base64 => bound("maxLength").unwrap_or(MAX_REQUEST - 2.0),
            _ => 0.0,
        };
        Self { size: size.max(0.0), schema: Some(schema) }
    }

    /// Of a list's items or a map's values.
    pub(super) fn element(self) -> Self {
        self.schema.and_then(|schema| schema.element.as_deref()).map_or(Self::UNKNOWN, Self::of)
    }
}

/// The fewest bytes of JSON that a value of this schema takes.
pub(in crate::rules) fn least_size(schema: &Schema) -> f64 {
    match (schema.shape, schema.keyword("format").text()) {
        (Shape::Boolean, _) => 4.0,
        (Shape::Text, "duration") => 3.0,
        (Shape::Text, "date") => 12.0,
        (Shape::Text, "date-time") => 21.0,
        (Shape::Text | Shape::Base64 | Shape::List, _) => 2.0,
        (Shape::Object, _) => {
            let known = schema.constraints.as_ref().map(|own| &own.required_size);
            2.0 + known.map_or(0.0, |size| *size.get_or_init(|| required_size(schema)))
        }
        _ => 1.0,
    }
}

fn required_size(schema: &Schema) -> f64 {
    let required: std::collections::BTreeSet<&str> =
        schema.keyword("required").items().iter().map(|name| name.text()).collect();
    let given = required.into_iter().filter(|name| schema.defaults.get(name).is_none());
    let size = |name: &str| {
        let property =
            schema.properties.get(name).filter(|property| property.shape != Shape::Any)?;
        Some(name.len() as f64 + least_size(property) + 4.0)
    };
    given.filter_map(size).sum()
}

/// The cost of a call with its operands, and the extent of its result, which may be a string.
pub(super) fn call<'a>(name: &str, operands: &[Checked<'a>], is_text: bool) -> (f64, Extent<'a>) {
    let size = |index: usize| operands.get(index).map_or(0.0, |operand| operand.extent.size);
    let scan = |size: f64| (size * 0.1).ceil();
    let first_is = |kind: &str| operands.first().is_some_and(|first| first.kind.is(kind));
    let sized = |size: f64| Extent { size, schema: None };
    let inner: f64 = operands.iter().map(|operand| operand.cost).sum();
    let (own, extent): (f64, Extent) = match name.trim_start_matches('.') {
        "_?_:_" => (-operands[1].cost.min(operands[2].cost), sized(size(1).max(size(2)))),
        "_&&_" | "_||_" => (0.0, Extent::UNKNOWN),
        "_[_]" => (1.0, operands[0].extent.element()),
        "_==_" | "_!=_" => (scan(size(0).min(size(1))), Extent::UNKNOWN),
        "_<_" | "_<=_" | "_>_" | "_>=_" if first_is("string") => {
            (scan(size(0).min(size(1))), Extent::UNKNOWN)
        }
        "_+_" if first_is("string") => (scan(size(0) + size(1)), sized(size(0) + size(1))),
        "_+_" if first_is("list") => (1.0, sized(size(0) + size(1))),
        "@in" if operands[1].kind.is("list") => (size(1), Extent::UNKNOWN),
        "startsWith" | "endsWith" => (scan(size(1)), Extent::UNKNOWN),
        "contains" => (scan(size(0)) * scan(size(1)), Extent::UNKNOWN),
        "matches" | "find" | "findAll" => {
            (scan(size(0) + 1.0) * (size(1) * 0.25).ceil(), Extent::UNKNOWN)
        }
        "lowerAscii" | "upperAscii" | "trim" | "substring" => (scan(size(0)), sized(size(0))),
        "join" => {
            let length: f64 =
                size(0) * operands[0].extent.element().size + (size(0) - 1.0).max(0.0) * size(1);
            (scan(length), sized(length))
        }
        "string" | "format" | "value" | "orValue" if is_text => (0.0, sized(UNBOUNDED)),
        "replace" => (scan(2.0 * size(0)), Extent::UNKNOWN),
        "split" => (scan(2.0 * size(0)), sized(if operands.len() == 2 { size(0) } else { 0.0 })),
        "isSorted" | "sum" | "min" | "max" | "indexOf" | "lastIndexOf" if first_is("list") => {
            let item: Extent = operands[0].extent.element();
            let has_text: bool = item.schema.is_some_and(|schema| schema.shape == Shape::Text);
            (size(0) * (1.0 + if has_text { scan(item.size) } else { 0.0 }), Extent::UNKNOWN)
        }
        "indexOf" | "lastIndexOf" | "url" | "quantity" | "isQuantity" | "isIP" | "isCIDR"
        | "cidr" => (scan(size(0)), Extent::UNKNOWN),
        "sets.contains" | "sets.equivalent" | "sets.intersects" => {
            (size(0) * size(1), Extent::UNKNOWN)
        }
        "size" | "!_" | "@not_strictly_false" | "_+_" | "_-_" | "_<_" | "_<=_" | "_>_" | "_>=_" => {
            (1.0, Extent::UNKNOWN)
        }
        _ => (0.0, Extent::UNKNOWN),
    };
    (inner + own, extent)
}
