//! The formats that a schema can ask of a string.

use std::net::{IpAddr, Ipv6Addr};
use std::sync::LazyLock;

use super::conform::rfc_3339;
use crate::model::Pattern;

/// Each line is a format, without its dashes, and what its strings match as a whole.
const PATTERNS: &str = r#"
bsonobjectid [[:xdigit:]]{24}
duration -?(\d*\.?\d+(ns|us|µs|ms|s|m|h))+|0|.*\d\s*(?i:[nuµm]?s|m|hr?|d|wk?|(nano|micro|milli|sec|min|hour|day|week)[a-z]*)([^A-Za-z].*)?
email ([^<>]*<)?([^\s"(),:;<>@\[\\\]]+|"[^"]+")@[^\s"(),:;<>@\\]+>?
hexcolor #?([[:xdigit:]]{3}){1,2}
hostname ([\pL\pS\d]([-\pL\pS\d]*[\pL\pS\d])?\.)+\pL\pL+|[\pL\pS\d]-?[\pL\pS\d]*
mac [[:xdigit:]]{2}((:[[:xdigit:]]{2}){5}|(-[[:xdigit:]]{2}){5}|([:-][[:xdigit:]]{2}){7}|([:-][[:xdigit:]]{2}){19})|[[:xdigit:]]{4}(\.[[:xdigit:]]{4}){2,3}
rgbcolor rgb\((\s*(1?\d?\d|2[0-4]\d|25[0-5])\s*,){2}\s*(1?\d?\d|2[0-4]\d|25[0-5])\s*\)
ssn \d{3}[- ]\d\d[- ]\d{4}
uuid (?i)[\da-f]{8}(-?[\da-f]{4}){3}-?[\da-f]{12}
uuid3 (?i)[\da-f]{8}-?[\da-f]{4}-?3[\da-f]{3}-?[\da-f]{4}-?[\da-f]{12}
uuid4 (?i)[\da-f]{8}-?[\da-f]{4}-?4[\da-f]{3}-?[89ab][\da-f]{3}-?[\da-f]{12}
uuid5 (?i)[\da-f]{8}-?[\da-f]{4}-?5[\da-f]{3}-?[89ab][\da-f]{3}-?[\da-f]{12}"#;

static COMPILED: LazyLock<Vec<(&str, Pattern)>> = LazyLock::new(|| {
    let lines = PATTERNS.lines().filter_map(|line| line.split_once(' '));
    lines.map(|(name, pattern)| (name, Pattern::new(&format!("^({pattern})$")))).collect()
});

/// The most steps that [`has_format`] takes for each byte.
pub(super) const FORMAT_COST: usize = 100;

/// Any text has a format that is not known.
pub(super) fn has_format(text: &str, format: &str) -> bool {
    let matches = |name: &str| {
        let pattern = COMPILED.iter().find(|(each, _)| *each == name);
        pattern.is_none_or(|(_, pattern)| pattern.matcher().expect("it is valid").is_match(text))
    };
    match &*format.replace('-', "") {
        "datetime" => rfc_3339(&text.to_ascii_uppercase()).is_some(),
        "date" => text.len() == 10 && rfc_3339(&format!("{text}T00:00:00Z")).is_some(),
        "ipv4" => is_ipv4(text) || text.contains('.') && text.parse::<Ipv6Addr>().is_ok(),
        "ipv6" => text.parse::<Ipv6Addr>().is_ok(),
        "cidr" => text.split_once('/').is_some_and(|(address, length)| {
            let most: u8 = if address.contains(':') { 128 } else { 32 };
            let fits: bool = length.parse::<u8>().is_ok_and(|length| length <= most);
            fits && (is_ipv4(address) || address.parse::<IpAddr>().is_ok())
        }),
        "uri" => Url::parse(text).is_some(),
        "hostname" => {
            text.len() <= 255
                && text.split('.').all(|label| label.len() <= 63)
                && matches("hostname")
        }
        "isbn" => has_format(text, "isbn10") || has_format(text, "isbn13"),
        "isbn10" => checks_out(text, 10..=10, 11, |place, digit| (place + 1) * digit),
        "isbn13" => checks_out(text, 13..=13, 10, |place, digit| (1 + place % 2 * 2) * digit),
        "creditcard" => checks_out(text, 13..=16, 10, |place, digit| {
            let weighted: u32 = (1 + place % 2) * digit;
            weighted / 10 + weighted % 10
        }),
        other => matches(other),
    }
}

/// As in old releases of Go, a number may have zeroes in front.
fn is_ipv4(text: &str) -> bool {
    let is_byte = |part: &str| !part.starts_with('+') && part.parse::<u8>().is_ok();
    text.split('.').count() == 4 && text.split('.').all(is_byte)
}

/// Whether the digits' weights, by their place from the right, add up to a multiple of `modulus`.
fn checks_out(
    text: &str,
    length: std::ops::RangeInclusive<usize>,
    modulus: u32,
    weigh: fn(u32, u32) -> u32,
) -> bool {
    let digit = |each: char| each.to_digit(10).or((each == 'X' && modulus == 11).then_some(10));
    let digits: Option<Vec<u32>> =
        text.chars().rev().filter(|each| !" -".contains(*each)).map(digit).collect();
    digits.filter(|digits| length.contains(&digits.len())).is_some_and(|digits| {
        (0..).zip(digits).map(|(place, digit)| weigh(place, digit)).sum::<u32>() % modulus == 0
    })
}

/// An absolute URL or an absolute path, divided as Go divides it.
#[derive(Clone, Copy, Default)]
pub(super) struct Url<'a> {
    pub(super) scheme: &'a str,
    /// With the port.
    pub(super) host: &'a str,
    pub(super) port: &'a str,
    pub(super) path: &'a str,
    pub(super) query: &'a str,
}

impl<'a> Url<'a> {
    pub(super) fn parse(text: &'a str) -> Option<Self> {
        let is_scheme = |(scheme, _): &(&str, &str)| {
            scheme.starts_with(|first: char| first.is_ascii_alphabetic())
                && scheme.chars().all(|each| each.is_ascii_alphanumeric() || "+-.".contains(each))
        };
        let (scheme, rest) = text.split_once(':').filter(is_scheme).unwrap_or(("", text));
        let rest: &str = rest.split('#').next()?;
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, path) = match rest.strip_prefix("//") {
            Some(rest) => rest.split_at(rest.find('/').unwrap_or(rest.len())),
            None if rest.starts_with('/') => ("", rest),
            None if scheme.is_empty() => return None,
            None => ("", ""),
        };
        let host: &str = authority.rsplit('@').next()?;
        let after_address: &str =
            if host.starts_with('[') { host.split_once(']')?.1 } else { host };
        let port: &str = after_address.rsplit_once(':').map_or("", |(_, port)| port);
        let is_escape =
            |tail: &str| tail.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
        let is_valid: bool = !text.contains(|each: char| each.is_ascii_control())
            && !authority.contains([' ', '\\', '^', '`', '{', '|', '}'])
            && port.bytes().all(|byte| byte.is_ascii_digit())
            && [authority, path].iter().all(|part| part.split('%').skip(1).all(is_escape));
        is_valid.then_some(Self { scheme, host, port, path, query })
    }
}
