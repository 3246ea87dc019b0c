//! What a YAML scalar means to kubectl, whose rules are neither quite YAML 1.1's nor 1.2's.

use base64::prelude::{BASE64_STANDARD, Engine};
use granit_parser::Tag;
use serde_json::Value;

pub(super) fn resolve(text: &str, is_plain: bool, tag: Option<&Tag>) -> Result<Value, String> {
    let tagged = |name: &str| tag.is_some_and(|tag| is_tag(tag, name));
    let checked = |fits: fn(&Value) -> bool| match untagged(text)? {
        value if fits(&value) => Ok(value),
        _ => Err("a value does not fit its tag".to_owned()),
    };
    match tag {
        None if is_plain => untagged(text),
        _ if tagged("null") => checked(Value::is_null),
        _ if tagged("bool") => checked(Value::is_boolean),
        _ if tagged("int") => checked(|value| value.is_i64() || value.is_u64()),
        _ if tagged("float") => checked(Value::is_number),
        _ if tagged("binary") => (BASE64_STANDARD.decode(text.replace(['\r', '\n'], "")))
            .map(|bytes| String::from_utf8_lossy(&bytes).into())
            .map_err(|_| "a !!binary value is not base64".to_owned()),
        _ => Ok(text.into()),
    }
}

/// Whether `tag` is `!!NAME`.
pub(super) fn is_tag(tag: &Tag, name: &str) -> bool {
    tag.suffix_in_namespace("tag:yaml.org,2002:").is_some_and(|suffix| suffix == name)
}

fn untagged(text: &str) -> Result<Value, String> {
    Ok(match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "true" | "True" | "TRUE" => {
            true.into()
        }
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "false" | "False" | "FALSE" => {
            false.into()
        }
        _ if matches!(text, ".nan" | ".NaN" | ".NAN")
            || matches!(unsigned(text), ".inf" | ".Inf" | ".INF") =>
        {
            return Err("JSON has no .inf or .nan; put it in quotes".to_owned());
        }
        _ if text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)) => {
            let digits: String = text.replace('_', "");
            integer(&digits).or_else(|| decimal(&digits)).unwrap_or_else(|| text.into())
        }
        _ => text.into(),
    })
}

fn unsigned(text: &str) -> &str {
    text.strip_prefix(['+', '-']).unwrap_or(text)
}

/// With the prefixes of Go's literals, so `0644` is octal.
fn integer(text: &str) -> Option<Value> {
    let magnitude: &str = unsigned(text);
    let (radix, digits) = match magnitude.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, &magnitude[2..]),
        [b'0', b'o' | b'O', ..] => (8, &magnitude[2..]),
        [b'0', b'b' | b'B', ..] => (2, &magnitude[2..]),
        [b'0', ..] => (8, magnitude),
        _ => (10, magnitude),
    };
    let magnitude = u64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'))?;
    match text.starts_with('-') {
        true => 0i64.checked_sub_unsigned(magnitude).map(Value::from),
        false => Some(magnitude.into()),
    }
}

/// What is too large for a number stays text, as a commit such as `123e4567` must.
fn decimal(text: &str) -> Option<Value> {
    text.parse().ok().filter(|float: &f64| float.is_finite()).map(number)
}

/// kubectl writes `1.0` and `1e3` as integers.
pub(super) fn number(float: f64) -> Value {
    float.to_string().parse::<i64>().map_or(float.into(), Value::from)
}
