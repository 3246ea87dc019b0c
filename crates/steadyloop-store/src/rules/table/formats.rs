//! The formats that a table can name.

use std::net::IpAddr;

use steadyloop_types::{Amount, Name};

use crate::model::Value;
use crate::rules::field::name_phrase;

pub(in crate::rules) struct Format {
    name: &'static str,
    pub(super) fits: fn(&Value) -> bool,
    rule: Explanation,
}

enum Explanation {
    Name(Name),
    Text(&'static str),
}

macro_rules! name {
    ($name:literal, $rule:ident) => {
        Format {
            name: $name,
            fits: |value| is(Name::$rule, value.text()),
            rule: Explanation::Name(Name::$rule),
        }
    };
}

const fn format(name: &'static str, fits: fn(&Value) -> bool, rule: &'static str) -> Format {
    Format { name, fits, rule: Explanation::Text(rule) }
}

#[rustfmt::skip]
static FORMATS: &[Format] = &[
    name!("dns-label", DnsLabel),
    name!("subdomain", Subdomain),
    name!("service-name", ServiceName),
    name!("path-segment", PathSegment),
    name!("qualified", Qualified),
    name!("label-value", LabelValue),
    format("any-case-qualified", |value| is(Name::Qualified, &value.text().to_ascii_lowercase()),
        "must be a qualified name, such as 'example.com/Name'"),
    format("any-case-subdomain", |value| is(Name::Subdomain, &value.text().to_ascii_lowercase()),
        "must be a domain name"),
    format("rooted-subdomain", |value| is(Name::Subdomain, value.text().strip_suffix('.').unwrap_or(value.text())),
        "must be a lowercase RFC 1123 subdomain, which may end in '.'"),
    format("wildcard-host", |value| is(Name::Subdomain, value.text().strip_prefix("*.").unwrap_or(value.text())),
        "must be a lowercase RFC 1123 subdomain, which may start with '*.'"),
    format("search-domain", |value| value == "." || is_search_domain(value.text()),
        "must be a lowercase RFC 1123 subdomain, which may contain '_'"),
    format("domain-path", |value| is_domain_path(value.text()),
        "must be a domain-prefixed path (such as \"acme.io/foo\")"),
    format("config-key", |value| is_config_key(value.text()),
        "a valid config key must consist of alphanumeric characters, '-', '_' or '.', be no more than 253 characters, and not be '.' or start with '..'"),
    format("variable-name", |value| value.text().bytes().all(|byte| (b' '..=b'~').contains(&byte) && byte != b'='),
        "a valid environment variable name must consist only of printable ASCII characters other than '='"),
    format("trimmed", |value| value.text().trim() == value.text(),
        "must not have leading or trailing whitespace"),
    format("relative", |value| !value.text().starts_with('/'), "must be a relative path"),
    format("absolute", |value| value.text().starts_with('/'), "must be an absolute path"),
    format("descending", |value| value.text().split('/').all(|part| part != ".."), "must not contain '..'"),
    format("unreserved", |value| !value.text().starts_with(".."), "must not start with '..'"),
    format("port", |value| value.as_i64().map_or_else(|| is_port_name(value.text()), |port| (1..=65535).contains(&port)),
        "must be between 1 and 65535, inclusive, or a name that must be no more than 15 characters (a-z, 0-9 and '-') and must contain at least one letter"),
    format("count-or-percent", |value| value.int() >= 0 && value.as_str().is_none_or(|text| percent(text).is_some()),
        "must be greater than or equal to 0, as an integer or a percentage such as 25%"),
    format("up-to-100%", |value| percent(value.text()).is_none_or(|percent| percent <= 100),
        "must not be greater than 100%"),
    format("not-negative", |value| value.amount() >= Amount::ZERO, "must be greater than or equal to 0"),
    format("positive", |value| value.amount() > Amount::ZERO, "must be greater than zero"),
    format("ip", |value| value.text().parse::<IpAddr>().is_ok(), "must be a valid IP address"),
    format("not-ip", |value| value.text().parse::<IpAddr>().is_err(), "must be a DNS name, not an IP address"),
    format("cidr", |value| network_of(value.text()).is_some(), "must be a valid CIDR value"),
    format("padded-cidr", |value| network_of(value.text().trim()).is_some(), "must be a valid CIDR value"),
];

impl Format {
    pub(super) fn named(name: &str) -> &'static Self {
        let found = FORMATS.iter().find(|format| format.name == name);
        found.unwrap_or_else(|| panic!("a table names the unknown test {name:?}"))
    }

    pub(super) fn explain(&self, value: &Value) -> String {
        match self.rule {
            Explanation::Name(rule) => name_phrase(rule, value.text()),
            Explanation::Text(text) => text.into(),
        }
    }
}

fn is(rule: Name, text: &str) -> bool {
    rule.check(text).is_ok()
}

fn is_search_domain(text: &str) -> bool {
    let labels = text.strip_suffix('.').unwrap_or(text).split('.');
    let labels = labels.map(|label| label.strip_prefix('_').unwrap_or(label).replace('_', "-"));
    is(Name::Subdomain, &labels.collect::<Vec<_>>().join("."))
}

fn is_domain_path(text: &str) -> bool {
    let in_path = |c: char| c.is_ascii_alphanumeric() || "/-._~%!$&'()*+,;=:".contains(c);
    text.split_once('/').is_some_and(|(domain, path)| {
        is(Name::Subdomain, domain) && !path.is_empty() && path.chars().all(in_path)
    })
}

fn is_config_key(key: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    (1..=253).contains(&key.len())
        && key != "."
        && !key.starts_with("..")
        && key.bytes().all(allowed)
}

fn is_port_name(name: &str) -> bool {
    is(Name::DnsLabel, name)
        && name.len() <= 15
        && !name.contains("--")
        && name.contains(|c: char| c.is_ascii_lowercase())
}

fn percent(text: &str) -> Option<u64> {
    text.strip_suffix('%').filter(|digits| !digits.starts_with('+'))?.parse().ok()
}

/// An address, and the length of its network's prefix.
pub(in crate::rules) fn network_of(text: &str) -> Option<(IpAddr, u32)> {
    let (address, length) = text.split_once('/').filter(|(_, length)| !length.starts_with('+'))?;
    let (address, length): (IpAddr, u32) = (address.parse().ok()?, length.parse().ok()?);
    (length <= if address.is_ipv4() { 32 } else { 128 }).then_some((address, length))
}
