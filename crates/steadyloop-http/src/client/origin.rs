//! Where a request goes.

use std::fmt;
use std::net::IpAddr;

use http::Uri;

/// A scheme, a host and a port. Requests to one origin share connections.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Origin {
    pub(super) tls: bool,
    /// In lower case, and without the brackets of an IPv6 address.
    pub(super) host: String,
    pub(super) port: u16,
}

impl Origin {
    pub(super) fn of(uri: &Uri) -> Option<Self> {
        match uri.scheme_str()? {
            "http" => Self::with_defaults(uri, false, 80),
            "https" => Self::with_defaults(uri, true, 443),
            _ => None,
        }
    }

    pub(super) fn with_defaults(uri: &Uri, tls: bool, port: u16) -> Option<Self> {
        let host = uri.host()?;
        // `Uri::port` reads a port that is out of range as none at all.
        let port = match uri.authority()?.as_str().rsplit('@').next()?.strip_prefix(host)? {
            "" | ":" => port,
            given => given.strip_prefix(':')?.parse().ok()?,
        };
        let host = host.trim_matches(['[', ']']).to_ascii_lowercase();
        (!host.is_empty()).then_some(Self { tls, host, port })
    }

    pub(super) fn ip(&self) -> Option<IpAddr> {
        self.host.parse().ok()
    }

    pub(super) fn authority(&self) -> String {
        let Self { host, port, .. } = self;
        if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}", if self.tls { "https" } else { "http" }, self.authority())
    }
}
