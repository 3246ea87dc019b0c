//! The client of one etcd cluster, and its settings.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use steadyloop::{BoxError, Election};
use steadyloop_http::Identity;
use steadyloop_http::http::Uri;

use crate::error::{Error, ErrorKind};
use crate::gateway::{Gateway, Login};
use crate::lock::LeaseLock;
use crate::prefix::{Entry, Prefix};

/// The client of one etcd cluster. Its clones share their connections and their login.
#[derive(Clone)]
pub struct Client(pub(crate) Arc<Gateway>);

/// The settings of a [`Client`].
#[must_use]
pub struct ClientBuilder {
    endpoints: Vec<String>,
    roots: Option<Vec<u8>>,
    certificate_and_key: Option<(Vec<u8>, Vec<u8>)>,
    login: Option<Login>,
    timeout: Duration,
    idle_timeout: Duration,
    page_size: usize,
}

impl Client {
    /// Starts from the client addresses of the cluster's members, such as `https://etcd-0:2379`.
    /// One with no scheme uses TLS if roots or a certificate are given.
    pub fn builder(endpoints: impl IntoIterator<Item = impl Into<String>>) -> ClientBuilder {
        ClientBuilder {
            endpoints: endpoints.into_iter().map(Into::into).collect(),
            roots: None,
            certificate_and_key: None,
            login: None,
            timeout: Duration::from_secs(5),
            idle_timeout: Duration::from_secs(30),
            page_size: 500,
        }
    }

    /// The keys that start with `prefix`, cached as they are. Each call makes a cache of its own;
    /// clone the result to share one.
    pub fn prefix(&self, prefix: &str) -> Prefix {
        self.prefix_with(prefix, Ok::<_, BoxError>)
    }

    /// Like [`prefix`](Self::prefix), but caches the result of `decode` for each entry. An entry
    /// that fails to decode is reported with its key, and the cache keeps the last value that
    /// decoded.
    pub fn prefix_with<T: Send + Sync + 'static, E: Into<BoxError>>(
        &self,
        prefix: &str,
        decode: impl Fn(Entry) -> Result<T, E> + Send + Sync + 'static,
    ) -> Prefix<T> {
        Prefix::new(&self.0, prefix, Arc::new(move |entry| decode(entry).map_err(Into::into)))
    }

    /// An election called `name`, on a [`LeaseLock`] under `/steadyloop/locks/`.
    pub fn election(&self, name: &str) -> Election {
        Election::new(LeaseLock::new(self, "/steadyloop/locks/"), name)
    }
}

impl ClientBuilder {
    /// Trusts only the CA certificates in this PEM text, in place of the system's.
    pub fn roots(self, pem: impl Into<Vec<u8>>) -> Self {
        Self { roots: Some(pem.into()), ..self }
    }

    /// Presents a client certificate. Both are PEM, and the key is PKCS#8, PKCS#1 or SEC1.
    pub fn certificate(self, chain: impl Into<Vec<u8>>, key: impl Into<Vec<u8>>) -> Self {
        Self { certificate_and_key: Some((chain.into(), key.into())), ..self }
    }

    /// Logs in as `user` when etcd asks for it, and again whenever the token expires.
    pub fn login(self, user: &str, password: &str) -> Self {
        Self { login: Some(Login::new(user, password)), ..self }
    }

    /// How long one endpoint has to answer one request. By default 5 seconds.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// How long a watch may be silent before it is opened again, which is how a frozen member is
    /// noticed. By default 30 seconds.
    pub fn idle_timeout(self, idle_timeout: Duration) -> Self {
        Self { idle_timeout, ..self }
    }

    /// How many keys a list asks for at once. By default 500; 0 asks for all of them.
    pub fn page_size(self, page_size: usize) -> Self {
        Self { page_size, ..self }
    }

    /// Checks the settings. It opens no connection and starts no thread.
    pub fn build(self) -> Result<Client, Error> {
        if self.endpoints.is_empty() {
            return Err(Error::new(ErrorKind::Invalid, "no etcd endpoint was given"));
        }
        let wants_tls = self.roots.is_some() || self.certificate_and_key.is_some();
        let endpoints = (self.endpoints.iter().zip(1..))
            .map(|(endpoint, number)| {
                // Named by its number, because a bad one may hold a password.
                base_url(endpoint.trim(), wants_tls).map_err(|why| {
                    Error::new(ErrorKind::Invalid, format!("etcd endpoint number {number} {why}"))
                })
            })
            .collect::<Result<_, _>>()?;
        let http = http_client(self.roots, self.certificate_and_key).map_err(|cause| {
            Error::new(ErrorKind::Invalid, "etcd's TLS settings cannot be used").caused_by(cause)
        })?;
        let Self { login, timeout, idle_timeout, page_size, .. } = self;
        let preferred = Default::default();
        let gateway =
            Gateway { http, endpoints, login, timeout, idle_timeout, page_size, preferred };
        Ok(Client(Arc::new(gateway)))
    }
}

fn http_client(
    roots: Option<Vec<u8>>,
    certificate_and_key: Option<(Vec<u8>, Vec<u8>)>,
) -> Result<steadyloop_http::Client, steadyloop_http::ConfigError> {
    let mut builder = steadyloop_http::Client::builder();
    if let Some(roots) = roots {
        builder = builder.roots(roots);
    }
    if let Some((certificate, key)) = certificate_and_key {
        builder = builder.identity(Identity::from_pem(&certificate, &key)?);
    }
    builder.build()
}

fn base_url(endpoint: &str, wants_tls: bool) -> Result<String, &'static str> {
    const MALFORMED: &str = "is not http://HOST:PORT or https://HOST:PORT";
    let uri: Uri = endpoint.parse().map_err(|_| MALFORMED)?;
    let authority = uri.authority().ok_or(MALFORMED)?;
    if authority.as_str().contains('@') {
        return Err("holds a user name; give it to `login` instead");
    }
    let has_bad_port = authority.port().is_none() && authority.as_str() != authority.host();
    if has_bad_port || uri.query().is_some() {
        return Err(MALFORMED);
    }
    let scheme = match uri.scheme_str() {
        Some("http") if wants_tls => return Err("is http://, but TLS settings were given"),
        Some(scheme @ ("http" | "https")) => scheme,
        Some(_) => return Err(MALFORMED),
        None if wants_tls => "https",
        None => "http",
    };
    Ok(format!("{scheme}://{authority}{}", uri.path().trim_end_matches('/')))
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("endpoints", &self.0.endpoints).finish_non_exhaustive()
    }
}

impl fmt::Debug for ClientBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientBuilder").finish_non_exhaustive()
    }
}
