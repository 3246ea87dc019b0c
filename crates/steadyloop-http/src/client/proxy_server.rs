//! One proxy's address and login, and tunnels through it by HTTP `CONNECT` or SOCKS 5.

use std::fmt;
use std::io::{self, BufReader};
use std::net::IpAddr;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::Uri;
use percent_encoding::percent_decode_str;

use super::head::read_response;
use super::origin::Origin;
use crate::message::ProtocolError;
use crate::socket::ReadWrite;
use crate::tls::ConfigError;

#[derive(Clone)]
pub(super) struct ProxyServer {
    pub(super) address: Origin,
    socks: bool,
    login: Option<Login>,
}

#[derive(Clone)]
struct Login {
    user: Vec<u8>,
    password: Vec<u8>,
}

impl ProxyServer {
    pub(super) fn parse(url: &str) -> Result<Self, ConfigError> {
        Self::try_parse(url).ok_or_else(|| {
            ConfigError("the proxy is not an http://, https:// or socks5:// address".into())
        })
    }

    fn try_parse(url: &str) -> Option<Self> {
        let uri: Uri = url.parse().ok()?;
        let (socks, tls, port) = match uri.scheme_str() {
            None | Some("http") => (false, false, 80),
            Some("https") => (false, true, 443),
            Some("socks5" | "socks5h") => (true, false, 1080),
            Some(_) => return None,
        };
        let login = uri.authority()?.as_str().rsplit_once('@').map(|(login, _)| {
            let (user, password) = login.split_once(':').unwrap_or((login, ""));
            let [user, password] = [user, password].map(|text| percent_decode_str(text).collect());
            Login { user, password }
        });
        Some(Self { address: Origin::with_defaults(&uri, tls, port)?, socks, login })
    }

    /// Whether requests for `target` go to the proxy itself, and not through a tunnel. Many proxies
    /// allow `CONNECT` only to port 443.
    pub(super) fn forwards_to(&self, target: &Origin) -> bool {
        !self.socks && !target.tls
    }

    /// The value of `Proxy-Authorization`.
    pub(super) fn authorization(&self) -> Option<String> {
        let Login { user, password } = self.login.as_ref()?;
        Some(format!("Basic {}", BASE64_STANDARD.encode([user, &b":"[..], password].concat())))
    }

    /// Turns a connection to the proxy into one to `target`.
    pub(super) fn open_tunnel(&self, wire: &mut dyn ReadWrite, target: &Origin) -> io::Result<()> {
        if self.socks {
            self.greet_socks(wire)?;
            self.open_socks(wire, target)
        } else {
            self.open_http(wire, target)
        }
    }

    fn open_http(&self, wire: &mut dyn ReadWrite, target: &Origin) -> io::Result<()> {
        let target = target.authority();
        let mut request = format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n");
        if let Some(authorization) = self.authorization() {
            request += &format!("Proxy-Authorization: {authorization}\r\n");
        }
        send(wire, &[request.as_bytes(), b"\r\n"])?;
        // Byte by byte, because what follows the head belongs to the tunnel.
        match read_response(&mut BufReader::with_capacity(1, wire)) {
            Ok(head) if head.status().is_success() => Ok(()),
            Ok(head) => Err(self.failure(&format!("answered {}", head.status().as_u16()))),
            Err(error) if ProtocolError::is_in(&error) => Err(self.failure("does not speak HTTP")),
            Err(error) => Err(error),
        }
    }

    /// RFC 1928, section 3, and RFC 1929.
    fn greet_socks(&self, wire: &mut dyn ReadWrite) -> io::Result<()> {
        const ANONYMOUS: u8 = 0;
        const PASSWORD: u8 = 2;
        let methods: &[u8] =
            if self.login.is_some() { &[ANONYMOUS, PASSWORD] } else { &[ANONYMOUS] };
        send(wire, &[&[5], &length_prefixed(methods)?])?;
        match (receive(wire)?, &self.login) {
            ([5, ANONYMOUS], _) => Ok(()),
            ([5, PASSWORD], Some(login)) => {
                send(
                    wire,
                    &[&[1], &length_prefixed(&login.user)?, &length_prefixed(&login.password)?],
                )?;
                let [_, status] = receive(wire)?;
                if status == 0 { Ok(()) } else { Err(self.failure("refused the password")) }
            }
            _ => Err(self.failure("accepts none of our ways to log in")),
        }
    }

    /// RFC 1928, sections 4 to 6. The proxy looks names up.
    fn open_socks(&self, wire: &mut dyn ReadWrite, target: &Origin) -> io::Result<()> {
        const IPV4: u8 = 1;
        const NAME: u8 = 3;
        const IPV6: u8 = 4;
        let (kind, address) = match target.ip() {
            Some(IpAddr::V4(ip)) => (IPV4, ip.octets().to_vec()),
            Some(IpAddr::V6(ip)) => (IPV6, ip.octets().to_vec()),
            None => (NAME, length_prefixed(target.host.as_bytes())?),
        };
        send(wire, &[&[5, 1, 0, kind], &address, &target.port.to_be_bytes()])?;
        let bound_address = match receive(wire)? {
            [5, 0, _, IPV4] => 4,
            [5, 0, _, IPV6] => 16,
            [5, 0, _, NAME] => usize::from(receive::<1>(wire)?[0]),
            [_, code, ..] => return Err(self.failure(&format!("answered SOCKS code {code}"))),
        };
        wire.read_exact(&mut vec![0; bound_address + size_of::<u16>()])
    }

    pub(super) fn failure(&self, what: &str) -> io::Error {
        io::Error::other(format!("the proxy {} {what}", self.address.authority()))
    }
}

fn send(wire: &mut dyn ReadWrite, parts: &[&[u8]]) -> io::Result<()> {
    wire.write_all(&parts.concat())?;
    wire.flush()
}

fn receive<const N: usize>(wire: &mut dyn ReadWrite) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    wire.read_exact(&mut bytes)?;
    Ok(bytes)
}

fn length_prefixed(bytes: &[u8]) -> io::Result<Vec<u8>> {
    let length = u8::try_from(bytes.len())
        .map_err(|_| io::Error::other("a SOCKS name or password is over 255 bytes"))?;
    Ok([&[length], bytes].concat())
}

impl fmt::Debug for ProxyServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tunnel").field("proxy", &self.address).finish_non_exhaustive()
    }
}
