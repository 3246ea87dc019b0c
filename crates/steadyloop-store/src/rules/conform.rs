//! Gives a value its schema's shape, so that all later code can trust its types.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiff::Timestamp;
use steadyloop_types::Amount;

use smol_str::SmolStr;

use super::field::{MAX_CAUSES, Path};
use crate::model::{Cause, Schema, Shape, Value, plain, schema_of_schemas};

/// Defaults can make a list of empty items a thousand times larger, so values are counted.
pub(crate) const MAX_VALUES: usize = 300_000;

/// In seconds from 1970. An earlier time has no spelling in RFC 3339.
const YEAR_ZERO: i64 = -62_167_219_200;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Pass {
    /// A whole object: defaults are filled in, and zeroes that Go would omit are dropped.
    Object,
    /// An apply configuration, which must go on saying exactly what its manager has an opinion on.
    Configuration,
    /// A custom object in a version other than the stored one, whose defaults it does not get.
    Pruning,
}

#[derive(Default)]
pub(crate) struct Findings {
    /// The paths of the fields that were dropped because the schema does not know them.
    pub(crate) unknown: Vec<String>,
    pub(crate) mistyped: Vec<Cause>,
    /// The walk gave up after [`MAX_VALUES`].
    pub(crate) too_large: bool,
    /// How many it has visited or added.
    pub(crate) values: usize,
}

/// About how many small values a default is worth, besides itself.
fn weight(value: &Value) -> usize {
    match value {
        Value::Array(items) => items.iter().map(|item| 1 + weight(item)).sum(),
        Value::Object(fields) => {
            fields.iter().map(|(name, field)| 1 + name.len() / 64 + weight(field)).sum()
        }
        scalar => scalar.text().len() / 64,
    }
}

impl Schema {
    /// Drops nulls and unknown fields, and writes quantities and times in their one form. The parts
    /// that `value` shares with `old`, which has been through this, are passed over.
    pub(crate) fn conform(&self, value: &mut Value, old: &Value, pass: Pass) -> Findings {
        let mut walk = Walk { pass, findings: Findings::default() };
        walk.value(self, value, old, &Path::Root);
        walk.findings.too_large = walk.findings.values > MAX_VALUES;
        walk.findings
    }
}

struct Walk {
    pass: Pass,
    findings: Findings,
}

impl Walk {
    fn value(&mut self, schema: &Schema, value: &mut Value, old: &Value, path: &Path) {
        self.findings.values += 1;
        match (schema.shape, &*value) {
            _ if self.findings.values > MAX_VALUES || value.is_same(old) => {}
            (_, Value::Null) if schema.nullable => {}
            (Shape::Object, Value::Object(_)) => self.object(schema, value, old, path),
            (Shape::Schema, Value::Object(_)) => self.object(schema_of_schemas(), value, old, path),
            (Shape::List, Value::Array(_)) => {
                for (index, item) in value.items_mut().iter_mut().enumerate() {
                    if item.is_null() && schema.omits_zero && self.pass == Pass::Object {
                        *item = zero_of(schema.element().shape);
                    }
                    self.default_element(schema, item);
                    self.value(schema.element(), item, &old[index], &Path::Index(path, index));
                }
            }
            (shape, _) => {
                // A custom object's types are checked with its constraints, and ratcheted with them.
                let is_checked_later: bool = schema.is_custom && self.pass != Pass::Configuration;
                if let Err(expected) = scalar(shape, value)
                    && !is_checked_later
                {
                    self.mistyped(path, expected, value);
                }
            }
        }
    }

    fn object(&mut self, schema: &Schema, object: &mut Value, old: &Value, path: &Path) {
        object.retain_fields(|name, value| self.field(schema, name, value, &old[name], path));
        let mut added: Vec<(SmolStr, Option<Value>)> = Vec::new();
        for (name, default) in schema.defaults.entries() {
            if self.pass == Pass::Object
                && self.findings.values <= MAX_VALUES
                && object.get(name).is_none()
            {
                self.findings.values += weight(default);
                let mut value = default.clone();
                self.value(schema.field(name), &mut value, &Value::Null, &Path::Field(path, name));
                added.push((name.clone(), Some(value)));
            }
        }
        if !added.is_empty() {
            *object = object.edited(added);
        }
    }

    fn default_element(&mut self, parent: &Schema, element: &mut Value) {
        let is_due: bool =
            element.is_null() && !parent.element().nullable && self.pass == Pass::Object;
        if is_due && self.findings.values <= MAX_VALUES {
            self.findings.values += weight(&parent.element_default);
            element.clone_from(&parent.element_default);
        }
    }

    /// Whether the field stays.
    fn field(
        &mut self,
        parent: &Schema,
        name: &str,
        value: &mut Value,
        old: &Value,
        path: &Path,
    ) -> bool {
        let (schema, path) = match (parent.properties.get(name), &parent.element) {
            (Some(schema), _) => (schema, Path::Field(path, name)),
            (None, Some(schema)) => {
                self.default_element(parent, value);
                (&**schema, Path::Key(path, name))
            }
            (None, None) if parent.keeps_unknown => return true,
            (None, None) => {
                if self.findings.unknown.len() < MAX_CAUSES {
                    self.findings.unknown.push(Path::Field(path, name).to_string());
                }
                return false;
            }
        };
        if value.is_null() && !schema.nullable {
            // In a built-in map, `key:` with nothing after it means the zero of the values' type.
            *value = match schema.shape {
                Shape::Text | Shape::Base64 if parent.omits_zero => "".into(),
                Shape::Quantity if parent.omits_zero => "0".into(),
                _ => return self.pass == Pass::Configuration && parent.declares(name),
            };
        }
        self.value(schema, value, old, &path);
        !(schema.omits_zero && self.pass == Pass::Object && is_zero(value))
    }

    fn mistyped(&mut self, path: &Path, expected: &str, found: &Value) {
        // A string is never repeated: it may be a Secret's.
        let found = match found {
            Value::String(_) => "this string".into(),
            Value::Array(_) => "a list".into(),
            Value::Object(_) => "an object".into(),
            other => other.to_string(),
        };
        if self.findings.mistyped.len() < MAX_CAUSES {
            self.findings.mistyped.push(Cause {
                reason: "FieldValueTypeInvalid",
                field: path.to_string(),
                message: format!("expected {expected}, not {found}"),
            });
        }
    }
}

/// The OpenAPI type that a custom value should have had, if it has another.
pub(super) fn misfit(schema: &Schema, value: &Value) -> Option<&'static str> {
    let expected: &str = match (schema.shape, value) {
        (_, Value::Null) if schema.nullable => return None,
        (Shape::Object, Value::Object(_)) | (Shape::List, Value::Array(_)) => return None,
        (Shape::Base64, Value::String(text)) if text.is_empty() => return Some("byte"),
        (Shape::Base64, Value::String(_)) => "byte",
        (Shape::IntOrText, _) => "integer,string",
        _ => schema.type_name(),
    };
    scalar(schema.shape, &mut value.clone()).is_err().then_some(expected)
}

/// Rewrites a scalar in its canonical form, or says what it should have been.
fn scalar(shape: Shape, value: &mut Value) -> Result<(), &'static str> {
    let (fits, expected) = match shape {
        Shape::Any | Shape::Schema => return Ok(()),
        Shape::Object => (false, "an object"),
        Shape::List => (false, "a list"),
        Shape::Text => (value.as_str().is_some(), "a string"),
        Shape::Boolean => (matches!(value, Value::Bool(_)), "true or false"),
        Shape::Number => (value.as_f64().is_some(), "a number"),
        Shape::Int64 => (integer(value).is_some(), "an integer"),
        Shape::Int32 => (is_int32(value), "a 32-bit integer"),
        Shape::IntOrText => {
            (value.as_str().is_some() || integer(value).is_some(), "an integer or a string")
        }
        Shape::Int32OrText => {
            (value.as_str().is_some() || is_int32(value), "a 32-bit integer or a string")
        }
        Shape::Base64 => (base64(value), "a string in base64"),
        Shape::Time => (time(value, "%FT%TZ"), "a time such as 2006-01-02T15:04:05Z"),
        Shape::MicroTime => {
            let digits = value.text().bytes().skip(20).take_while(u8::is_ascii_digit).count();
            (digits == 6 && time(value, "%FT%T%.6fZ"), "a time such as 2006-01-02T15:04:05.000000Z")
        }
        Shape::Quantity => (quantity(value), "a quantity such as 250m or 1.5Gi"),
    };
    if fits { Ok(()) } else { Err(expected) }
}

fn integer(value: &mut Value) -> Option<i64> {
    let whole =
        |float: &f64| value.as_i64().is_none() && float.fract() == 0.0 && float.abs() < 9e15;
    if let Some(float) = value.as_f64().filter(whole) {
        *value = (float as i64).into();
    }
    value.as_i64()
}

fn is_int32(value: &mut Value) -> bool {
    integer(value).is_some_and(|number| i32::try_from(number).is_ok())
}

fn base64(value: &mut Value) -> bool {
    let Value::String(text) = value else { return false };
    if text.contains(['\n', '\r']) {
        *text = text.replace(['\n', '\r'], "").into();
    }
    STANDARD.decode(text.as_bytes()).is_ok()
}

fn time(value: &mut Value, format: &str) -> bool {
    let Some(time) = rfc_3339(value.text()) else { return false };
    let canonical = !format.contains('f') && value.text().len() == "2006-01-02T15:04:05Z".len();
    if !canonical {
        *value = time.strftime(format).to_string().into();
    }
    true
}

/// jiff also reads much of ISO 8601. One such time in a list would make Go's clients refuse it all.
pub(super) fn rfc_3339(text: &str) -> Option<Timestamp> {
    let fits = |text: &[u8], pattern: &[u8]| {
        let fits = |(byte, wanted): (&u8, &u8)| match wanted {
            b'0'..=b'9' => (b'0'..=*wanted).contains(byte),
            _ => byte == wanted,
        };
        text.len() == pattern.len() && text.iter().zip(pattern).all(fits)
    };
    let (start, rest) = text.split_at_checked(19)?;
    let zone = rest.trim_start_matches(|c: char| c.is_ascii_digit() || ".,".contains(c));
    let has_zone = zone == "Z" || zone.as_bytes().get(1..).is_some_and(|it| fits(it, b"29:59"));
    let time: Timestamp = text.parse().ok()?;
    (fits(start.as_bytes(), b"9999-19-39T29:59:59") && has_zone && time.as_second() >= YEAR_ZERO)
        .then_some(time)
}

fn quantity(value: &mut Value) -> bool {
    let Ok(amount) = plain(value).trim().parse::<Amount>() else { return false };
    *value = amount.to_string().into();
    true
}

/// What Go reads for a null in a built-in kind's list.
fn zero_of(shape: Shape) -> Value {
    match shape {
        Shape::Object => Value::empty_object(),
        Shape::Text => "".into(),
        Shape::Int32 | Shape::Int64 => 0.into(),
        _ => Value::Null,
    }
}

fn is_zero(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(set) => !set,
        Value::Number(number) => number.as_i64() == Some(0),
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
    }
}
