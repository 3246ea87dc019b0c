//! Which proxy, if any, a request goes through.

use std::net::IpAddr;

use super::origin::Origin;
use super::proxy_server::ProxyServer;
use crate::tls::ConfigError;

/// The proxies of a [`Client`](crate::Client). The default is none.
///
/// `http://`, `https://` and `socks5://` proxies are supported. An HTTP proxy forwards a request
/// for an `http://` address. Every other request is tunnelled.
#[derive(Clone, Debug, Default)]
pub struct Proxy {
    http: Option<Result<ProxyServer, ConfigError>>,
    https: Option<Result<ProxyServer, ConfigError>>,
    no_proxy: Vec<NoProxyRule>,
}

#[derive(Clone, Debug)]
enum NoProxyRule {
    Everything,
    Loopback,
    Network { base: IpAddr, bits: u32 },
    Address { ip: IpAddr, port: Option<u16> },
    Domain { dotted: String, itself: bool, port: Option<u16> },
}

impl Proxy {
    /// No proxy, whatever the environment says.
    pub fn none() -> Self {
        Self::default()
    }

    /// This proxy for every request. As with a kubeconfig's `proxy-url`, that includes loopback,
    /// which then means the proxy's own host.
    pub fn url(url: &str) -> Result<Self, ConfigError> {
        let proxy = Some(Ok(ProxyServer::parse(url)?));
        Ok(Self { http: proxy.clone(), https: proxy, no_proxy: Vec::new() })
    }

    /// `HTTP_PROXY`, `HTTPS_PROXY` and `NO_PROXY`, or their lower-case twins, as Go reads them.
    /// Loopback is never proxied. A bad address fails the requests that would have used it.
    pub fn from_env() -> Self {
        Self::from_variables(|name| std::env::var(name).ok())
    }

    /// [`from_env`](Self::from_env) over any set of variables.
    pub fn from_variables(variable: impl Fn(&str) -> Option<String>) -> Self {
        let read = |name: &str| {
            let set = |name: &str| variable(name).filter(|value| !value.trim().is_empty());
            set(name).or_else(|| set(&name.to_ascii_lowercase()))
        };
        let proxy = |name: &str| {
            let parsed = ProxyServer::parse(read(name)?.trim());
            Some(parsed.map_err(|error| ConfigError(format!("{name}: {error}"))))
        };
        let listed = read("NO_PROXY").unwrap_or_default().to_ascii_lowercase();
        let listed = listed.split(',').filter_map(|entry| NoProxyRule::parse(entry.trim()));
        Self {
            http: proxy("HTTP_PROXY"),
            https: proxy("HTTPS_PROXY"),
            no_proxy: listed.chain([NoProxyRule::Loopback]).collect(),
        }
    }

    pub(super) fn server_for(&self, origin: &Origin) -> Result<Option<&ProxyServer>, ConfigError> {
        match if origin.tls { &self.https } else { &self.http } {
            Some(proxy) if !self.no_proxy.iter().any(|rule| rule.covers(origin)) => {
                proxy.as_ref().map(Some).map_err(Clone::clone)
            }
            _ => Ok(None),
        }
    }
}

impl NoProxyRule {
    fn parse(entry: &str) -> Option<Self> {
        if entry == "*" {
            return Some(Self::Everything);
        }
        if let Some((base, bits)) = entry.split_once('/') {
            return Some(Self::Network { base: base.parse().ok()?, bits: bits.parse().ok()? });
        }
        let (host, port) = match entry.rsplit_once(':') {
            Some((host, port)) if !host.contains(':') || host.ends_with(']') => {
                (host, Some(port.parse().ok()?))
            }
            _ => (entry, None),
        };
        if let Ok(ip) = host.trim_matches(['[', ']']).parse() {
            return Some(Self::Address { ip, port });
        }
        let below = host.strip_prefix("*.").or_else(|| host.strip_prefix('.'));
        let dotted = format!(".{}", below.unwrap_or(host));
        (dotted.len() > 1).then_some(Self::Domain { dotted, itself: below.is_none(), port })
    }

    fn covers(&self, origin: &Origin) -> bool {
        let address = origin.ip().map(|ip| ip.to_canonical());
        let on = |port: &Option<u16>| port.is_none_or(|port| port == origin.port);
        match self {
            Self::Everything => true,
            Self::Loopback => {
                origin.host == "localhost" || address.is_some_and(|ip| ip.is_loopback())
            }
            Self::Network { base, bits } => address.is_some_and(|ip| is_within(ip, *base, *bits)),
            Self::Address { ip, port } => address == Some(*ip) && on(port),
            Self::Domain { dotted, itself, port } => {
                let named = origin.host.ends_with(dotted) || *itself && origin.host == dotted[1..];
                address.is_none() && named && on(port)
            }
        }
    }
}

fn is_within(ip: IpAddr, base: IpAddr, bits: u32) -> bool {
    match (ip, base) {
        (IpAddr::V4(ip), IpAddr::V4(base)) => {
            (ip.to_bits() ^ base.to_bits()).leading_zeros() >= bits
        }
        (IpAddr::V6(ip), IpAddr::V6(base)) => {
            (ip.to_bits() ^ base.to_bits()).leading_zeros() >= bits
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_proxied(variables: &[(&str, &str)], url: &str) -> Result<bool, ConfigError> {
        let proxy = Proxy::from_variables(|name| {
            variables.iter().find(|(key, _)| *key == name).map(|(_, value)| (*value).to_owned())
        });
        Ok(proxy.server_for(&Origin::of(&url.parse().unwrap()).unwrap())?.is_some())
    }

    #[test]
    fn no_proxy_is_read_as_go_reads_it() {
        for (no_proxy, host, proxied) in [
            ("", "api.example", true),
            ("", "localhost:6443", false),
            ("", "127.8.0.1", false),
            ("", "[::1]", false),
            ("*", "api.example", false),
            ("a.example, API.Example ,", "api.example", false),
            ("api.example", "eu.api.example", false),
            ("api.example", "myapi.example", true),
            (".api.example", "api.example", true),
            ("*.api.example", "eu.api.example", false),
            ("api.example:443", "api.example", false),
            ("api.example:443", "api.example:6443", true),
            ("192.0.2.0/25", "192.0.2.127", false),
            ("192.0.2.0/25", "192.0.2.128", true),
            ("192.0.2.0/99", "192.0.2.0", true),
            ("192.0.2.1:6443", "192.0.2.1:6443", false),
            ("2.1", "192.0.2.1", true),
            ("2001:db8::/32", "[2001:db8::7]", false),
            ("2001:db8::7", "[2001:db8::7]:1", false),
            ("[2001:db8::7]:2", "[2001:db8::7]:1", true),
        ] {
            let variables = [("https_proxy", "proxy.example:3128"), ("NO_PROXY", no_proxy)];
            let found = is_proxied(&variables, &format!("https://{host}")).unwrap();
            assert_eq!(found, proxied, "{host} with NO_PROXY={no_proxy}");
        }
    }

    #[test]
    fn a_bad_proxy_fails_only_its_own_requests_and_keeps_its_password() {
        let variables = [("HTTPS_PROXY", "ftp://me:secret@proxy.example")];
        let error = is_proxied(&variables, "https://api.example").unwrap_err().to_string();
        assert!(error.contains("HTTPS_PROXY") && !error.contains("secret"), "{error}");
        assert!(!is_proxied(&variables, "http://api.example").unwrap());
        assert!(!is_proxied(&variables, "https://localhost").unwrap());
    }
}
