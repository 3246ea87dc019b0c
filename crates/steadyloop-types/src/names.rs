//! The shapes that names take.

use crate::SyntaxError;

/// A rule for a name, a label key or a label value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Name {
    /// Most objects' names: DNS labels joined by dots.
    Subdomain,
    /// Names of namespaces and containers: one DNS label.
    DnsLabel,
    /// A DNS label that starts with a letter, as a Service's name does.
    ServiceName,
    /// Anything that can stand between two slashes of a URL, as a Role's name does.
    PathSegment,
    /// Label keys, annotation keys and finalizers, such as `example.com/tier`.
    Qualified,
    /// The value of a label, which may be empty.
    LabelValue,
}

impl Name {
    /// Whether `text` follows this rule.
    pub fn check(self, text: &str) -> Result<(), SyntaxError> {
        if self.allows(text) { Ok(()) } else { Err(SyntaxError::new("name", text, self.rule())) }
    }

    fn allows(self, text: &str) -> bool {
        match self {
            Self::Subdomain => text.len() <= 253 && text.split('.').all(is_dns_word),
            Self::DnsLabel => text.len() <= 63 && is_dns_word(text),
            Self::ServiceName => {
                Self::DnsLabel.allows(text) && text.starts_with(|c: char| c.is_ascii_lowercase())
            }
            Self::PathSegment => !matches!(text, "" | "." | "..") && !text.contains(['/', '%']),
            Self::Qualified => match text.split_once('/') {
                Some((prefix, name)) => Self::Subdomain.allows(prefix) && is_label_word(name),
                None => is_label_word(text),
            },
            Self::LabelValue => text.is_empty() || is_label_word(text),
        }
    }

    fn rule(self) -> &'static str {
        match self {
            Self::Subdomain => {
                "must be at most 253 lower-case letters, digits, '-' and '.', \
                 with a letter or digit at each end"
            }
            Self::DnsLabel => {
                "must be at most 63 lower-case letters, digits and '-', \
                 with a letter or digit at each end"
            }
            Self::ServiceName => {
                "must be at most 63 lower-case letters, digits and '-', \
                 starting with a letter and ending with a letter or digit"
            }
            Self::PathSegment => "may not be empty, '.' or '..', or contain '/' or '%'",
            Self::Qualified => {
                "must be at most 63 letters, digits, '-', '_' and '.', with a letter or digit \
                 at each end, after an optional prefix such as 'example.com/'"
            }
            Self::LabelValue => {
                "must be empty, or at most 63 letters, digits, '-', '_' and '.', \
                 with a letter or digit at each end"
            }
        }
    }
}

fn is_dns_word(text: &str) -> bool {
    is_word(text, |byte| byte.is_ascii_lowercase() || byte.is_ascii_digit(), b"-")
}

fn is_label_word(text: &str) -> bool {
    text.len() <= 63 && is_word(text, |byte| byte.is_ascii_alphanumeric(), b"-_.")
}

fn is_word(text: &str, anywhere: impl Fn(u8) -> bool, inside: &[u8]) -> bool {
    text.bytes().next().is_some_and(&anywhere)
        && text.bytes().last().is_some_and(&anywhere)
        && text.bytes().all(|byte| anywhere(byte) || inside.contains(&byte))
}
