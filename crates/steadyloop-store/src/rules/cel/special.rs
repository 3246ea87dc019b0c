//! The types that Kubernetes adds to CEL, with their methods.

use std::any::Any;
use std::cmp::Ordering;
use std::collections::HashMap;
use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use cel::common::types::{CelDouble, CelInt, CelMap, CelMapKey, CelString, Type};
use cel::common::value::{StaticVal, Val};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use steadyloop_types::{Amount, Name};

use super::functions::{Boxed, Result, failure, integer, list, optional, string, truth};
use super::meter::{Meter, VALUE_COST};
use crate::rules::formats::{FORMAT_COST, Url, has_format};

const ESCAPED_IN_PATHS: &AsciiSet =
    &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`').add(b'{').add(b'}');

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Special {
    Url(String),
    Quantity(Amount),
    Version(semver::Version),
    /// A name such as `dns1123Label`.
    Format(String),
}

impl Special {
    /// The bytes that it holds.
    pub(super) fn weight(&self) -> usize {
        match self {
            Self::Url(text) => text.len(),
            Self::Version(version) => version.pre.len() + version.build.len(),
            Self::Quantity(_) | Self::Format(_) => 0,
        }
    }

    /// `None` if it has no such method.
    pub(super) fn method<'v>(
        &self,
        name: &str,
        argument: Option<&dyn Val>,
        meter: &Meter,
    ) -> Result<Option<Boxed<'v>>> {
        let other: Option<&Self> = argument.and_then(|argument| argument.downcast_ref());
        let order: Ordering = match (self, other) {
            (Self::Quantity(ours), Some(Self::Quantity(theirs)))
                if !matches!(name, "add" | "sub") =>
            {
                ours.cmp(theirs)
            }
            (Self::Version(ours), Some(Self::Version(theirs))) => ours.cmp_precedence(theirs),
            (Self::Url(text), _) => {
                meter.pay(if name == "getQuery" { 4 * VALUE_COST * text.len() } else { 0 })?;
                return Ok(Url::parse(text).and_then(|url| part_of_url(url, name)));
            }
            (Self::Quantity(amount), _) => return on_quantity(*amount, name, argument),
            (Self::Version(version), _) => {
                let numbers =
                    [("major", version.major), ("minor", version.minor), ("patch", version.patch)];
                let number = numbers.into_iter().find(|(each, _)| *each == name);
                return Ok(number.map(|(_, number)| integer(number.try_into().unwrap_or(i64::MAX))));
            }
            (Self::Format(format), _) => {
                let Some(text) = argument.and_then(|argument| argument.downcast_ref::<CelString>())
                else {
                    return Ok(None);
                };
                meter.pay(FORMAT_COST * text.inner().len())?;
                return Ok(Some(optional(
                    fault_in(text.inner(), format).map(|why| list([string(&why)])),
                )));
            }
        };
        Ok(match name {
            "isGreaterThan" => Some(truth(order.is_gt())),
            "isLessThan" => Some(truth(order.is_lt())),
            "compareTo" => Some(integer(order as i64)),
            _ => None,
        })
    }
}

fn part_of_url<'v>(url: Url, method: &str) -> Option<Boxed<'v>> {
    Some(match method {
        "getScheme" => string(&url.scheme.to_ascii_lowercase()),
        "getHost" => string(url.host),
        "getHostname" => {
            let host: &str = url.host.strip_suffix(url.port)?;
            string(host.strip_suffix(':').unwrap_or(host).trim_matches(['[', ']']))
        }
        "getPort" => string(url.port),
        "getEscapedPath" => string(&utf8_percent_encode(url.path, ESCAPED_IN_PATHS).to_string()),
        "getQuery" => {
            let mut values: HashMap<CelMapKey, Vec<Boxed>> = HashMap::new();
            for (key, value) in form_urlencoded::parse(url.query.as_bytes()) {
                values.entry(key.into_owned().into()).or_default().push(string(&value));
            }
            let lists: HashMap<_, _> =
                values.into_iter().map(|(key, values)| (key, list(values))).collect();
            Box::new(CelMap::from(lists))
        }
        _ => return None,
    })
}

fn on_quantity<'v>(
    amount: Amount,
    method: &str,
    argument: Option<&dyn Val>,
) -> Result<Option<Boxed<'v>>> {
    let other: Option<Amount> = argument.and_then(|argument| match argument.downcast_ref() {
        Some(Special::Quantity(other)) => Some(*other),
        _ => Some(Amount::from(*argument.downcast_ref::<CelInt>()?.inner())),
    });
    let is_whole: bool = Amount::from(amount.units()) == amount;
    Ok(Some(match (method, other) {
        ("add", Some(other)) => Box::new(Special::Quantity(amount + other)),
        ("sub", Some(other)) => Box::new(Special::Quantity(amount - other)),
        ("sign", _) => integer(amount.cmp(&Amount::default()) as i64),
        ("isInteger", _) => truth(is_whole),
        ("asInteger", _) if is_whole => integer(amount.units()),
        ("asInteger", _) => return Err(failure("the quantity is not an integer")),
        ("asApproximateFloat", _) if is_whole => Box::new(CelDouble::from(amount.units() as f64)),
        ("asApproximateFloat", _) => {
            Box::new(CelDouble::from((amount * 1_000_000).millis() as f64 / 1e9))
        }
        _ => return Ok(None),
    }))
}

fn fault_in(text: &str, format: &str) -> Option<String> {
    let whole: &str = format.trim_end_matches("Prefix");
    let rule: Name = match whole {
        "dns1123Label" => Name::DnsLabel,
        "dns1123Subdomain" => Name::Subdomain,
        "dns1035Label" => Name::ServiceName,
        "qualifiedName" => Name::Qualified,
        "labelValue" => Name::LabelValue,
        "byte" => return STANDARD.decode(text).is_err().then(|| "invalid base64".into()),
        _ => return (!has_format(text, format)).then(|| format!("invalid {format}")),
    };
    let completed = text
        .strip_suffix('-')
        .filter(|start| whole != format && !start.is_empty())
        .map(|start| format!("{start}a"));
    rule.check(completed.as_deref().unwrap_or(text)).err().map(|error| error.reason().to_string())
}

impl StaticVal for Special {}

impl Val for Special {
    fn get_type(&self) -> &Type {
        Self::cel_type()
    }

    fn cel_type() -> &'static Type {
        static TYPE: LazyLock<Type> = LazyLock::new(|| Type::new_opaque_type("kubernetes.Value"));
        &TYPE
    }

    fn equals(&self, other: &dyn Val) -> bool {
        other.downcast_ref::<Self>() == Some(self)
    }

    fn clone_as_boxed<'v>(&self) -> Box<dyn Val + 'v>
    where
        Self: 'v,
    {
        Box::new(self.clone())
    }

    fn as_any(&self) -> Option<&dyn Any> {
        Some(self)
    }
}
