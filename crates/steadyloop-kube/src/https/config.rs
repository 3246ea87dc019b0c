//! A server's address, TLS settings and credentials.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fmt};

use http::header::USER_AGENT;
use http::{HeaderMap, HeaderName, HeaderValue, Uri};
use steadyloop_http::Proxy;

use super::credentials::{AuthConfig, Authenticator, DataOrFile};
use super::roots::RootsFile;
use super::{HttpsTransport, Kubeconfig, misconfigured};
use crate::error::Result;
use crate::metrics::RequestMetrics;

const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

/// How to reach one API server, for [`Client::from_config`](crate::Client::from_config).
#[derive(Clone)]
#[must_use]
#[doc(alias = "RestConfig")]
pub struct ClientConfig {
    pub(super) server: String,
    pub(super) namespace: String,
    pub(super) roots: Option<DataOrFile>,
    pub(super) is_insecure: bool,
    pub(super) tls_server_name: Option<String>,
    pub(super) proxy_url: Option<String>,
    pub(super) auth: AuthConfig,
    pub(super) impersonation: Vec<(String, String)>,
    user_agent: Option<String>,
    timeout: Duration,
    idle_timeout: Duration,
}

impl ClientConfig {
    /// A server such as `https://192.0.2.1:6443`, with the system's root certificates, the
    /// environment's proxies and no credentials.
    pub fn new(server: &str) -> Self {
        Self {
            server: server.to_owned(),
            namespace: "default".to_owned(),
            roots: None,
            is_insecure: false,
            tls_server_name: None,
            proxy_url: None,
            auth: AuthConfig::default(),
            impersonation: Vec::new(),
            user_agent: None,
            timeout: Duration::from_secs(60),
            idle_timeout: Duration::from_secs(120),
        }
    }

    /// The current context of [the kubeconfig that kubectl would read](Kubeconfig::find) or, if
    /// there is none, [the pod's own cluster](Self::in_cluster).
    pub fn infer() -> Result<Self> {
        let kubeconfig = Kubeconfig::find()?;
        if !kubeconfig.is_empty() {
            return kubeconfig.current();
        }
        Self::in_cluster().map_err(|error| {
            misconfigured(format!(
                "found no cluster in $KUBECONFIG or, without that, in ~/.kube/config; and {error}"
            ))
        })
    }

    /// The cluster in which this pod runs, as its service account, following the rotation of its
    /// token and its certificate authority.
    pub fn in_cluster() -> Result<Self> {
        let variable = |name: &str| {
            let value = env::var(name).ok().filter(|value| !value.is_empty());
            value.ok_or_else(|| misconfigured(format!("this is not a pod: ${name} is not set")))
        };
        let host = variable("KUBERNETES_SERVICE_HOST")?;
        let port = variable("KUBERNETES_SERVICE_PORT")?;
        Ok(Self::of_service_account(&host, &port, Path::new(SERVICE_ACCOUNT)))
    }

    /// The namespace of the pod in which this runs, if it runs in one.
    pub(super) fn pod_namespace() -> Option<String> {
        Self::in_cluster().ok().map(|config| config.namespace)
    }

    fn of_service_account(host: &str, port: &str, folder: &Path) -> Self {
        let host = if host.contains(':') { format!("[{host}]") } else { host.to_owned() };
        let mut config = Self::new(&format!("https://{host}:{port}"));
        config.roots = Some(DataOrFile::File(folder.join("ca.crt")));
        if let Ok(namespace) = DataOrFile::File(folder.join("namespace")).text() {
            config.namespace = namespace;
        }
        config.token_file(folder.join("token"))
    }

    /// Trusts only the authorities in this PEM text.
    #[doc(alias("CAData", "certificate_authority"))]
    pub fn roots(self, pem: impl Into<Vec<u8>>) -> Self {
        Self { roots: Some(DataOrFile::Data(pem.into())), is_insecure: false, ..self }
    }

    /// Sends this bearer token.
    pub fn token(mut self, token: &str) -> Self {
        self.auth.token = Some(DataOrFile::Data(token.into()));
        self
    }

    /// Sends the bearer token in this file, which is read again every minute and after a 401.
    pub fn token_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.auth.token = Some(DataOrFile::File(path.into()));
        self
    }

    /// Presents this client certificate and its key, both as PEM text.
    pub fn certificate(mut self, chain: impl Into<Vec<u8>>, key: impl Into<Vec<u8>>) -> Self {
        self.auth.certificate = Some([chain.into(), key.into()].map(DataOrFile::Data));
        self
    }

    /// The name in the server's audit log. The default starts with the program's file name.
    pub fn user_agent(self, user_agent: &str) -> Self {
        Self { user_agent: Some(user_agent.to_owned()), ..self }
    }

    /// Bounds each request, the start of each stream, and each run of a credential plugin. The
    /// default is a minute.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// How long a watch may be silent before it is opened again. The default is two minutes, which
    /// is twice the time between a server's bookmarks.
    pub fn idle_timeout(self, idle_timeout: Duration) -> Self {
        Self { idle_timeout, ..self }
    }

    /// The server's address.
    pub fn server(&self) -> &str {
        &self.server
    }

    pub(super) fn into_transport(self) -> Result<HttpsTransport> {
        let server = self.checked_server()?;
        let headers = self.headers()?;
        let mut builder = self.http_builder()?;
        let anonymous_http = builder.clone().build().map_err(misconfigured)?;
        if let Some(name) = &self.tls_server_name {
            builder = builder.server_name(name);
        }
        let http = builder.build().map_err(misconfigured)?;
        let roots_file = match self.roots {
            Some(DataOrFile::File(path)) => {
                Some(RootsFile::new(path, [http.clone(), anonymous_http.clone()]))
            }
            _ => None,
        };
        // As with kubectl, credentials never travel in the clear.
        let auth = if server.starts_with("https:") { self.auth } else { AuthConfig::default() };
        let authenticator = Authenticator::new(auth, self.timeout)?;
        let Self { timeout, idle_timeout, .. } = self;
        // `checked_server` has refused an address with a user or a password in it.
        let host = server.split('/').nth(2).unwrap_or_default().to_owned();
        Ok(HttpsTransport {
            metrics: RequestMetrics { host },
            http,
            anonymous_http,
            server,
            headers,
            authenticator,
            roots_file,
            timeout,
            idle_timeout,
        })
    }

    fn checked_server(&self) -> Result<String> {
        let wants_tls = self.roots.is_some() || self.is_insecure || self.auth.certificate.is_some();
        let default_scheme = if wants_tls { "https" } else { "http" };
        let (scheme, rest) =
            self.server.split_once("://").unwrap_or((default_scheme, &self.server));
        let server = format!("{}://{}", scheme.to_ascii_lowercase(), rest.trim_end_matches('/'));
        let is_usable = server.parse::<Uri>().is_ok_and(|uri| {
            matches!(uri.scheme_str(), Some("http" | "https")) && !rest.contains(['@', '?', '#'])
        });
        // Not quoted, because it may hold a password.
        let expected = "the server's address must look like https://HOST[:PORT][/PATH]";
        if is_usable { Ok(server) } else { Err(misconfigured(expected)) }
    }

    fn headers(&self) -> Result<HeaderMap> {
        let user_agent = (USER_AGENT.to_string(), self.user_agent.clone().unwrap_or_else(program));
        let mut headers = HeaderMap::new();
        for (name, value) in self.impersonation.iter().chain([&user_agent]) {
            let unfit = || misconfigured(format!("{value:?} cannot be sent as {name}"));
            let name = HeaderName::try_from(name).map_err(|_| unfit())?;
            let value = HeaderValue::try_from(value).map_err(|_| unfit())?;
            headers.try_append(name, value).map_err(|_| unfit())?;
        }
        Ok(headers)
    }

    fn http_builder(&self) -> Result<steadyloop_http::ClientBuilder> {
        let mut http = steadyloop_http::Client::builder().insecure_skip_verify(self.is_insecure);
        if let Some(roots) = &self.roots {
            http = http.roots(roots.bytes()?);
        }
        if let Some(url) = &self.proxy_url {
            http = http.proxy(Proxy::url(url).map_err(misconfigured)?);
        }
        Ok(http)
    }
}

/// The default `User-Agent`. A server takes the part before the slash as the field manager.
fn program() -> String {
    let path = env::args_os().next().map(PathBuf::from).unwrap_or_default();
    let mut name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
    name.retain(|c| c.is_ascii_graphic());
    format!("{name}/steadyloop-{}", env!("CARGO_PKG_VERSION"))
}

impl fmt::Debug for ClientConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientConfig")
            .field("server", &self.checked_server().ok())
            .field("namespace", &self.namespace)
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_uses_its_service_account_on_either_address_family() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("namespace"), "shop\n").unwrap();
        let config = ClientConfig::of_service_account("::1", "443", folder.path());
        assert_eq!(config.checked_server().unwrap(), "https://[::1]:443");
        assert_eq!(config.namespace, "shop");
        assert!(
            matches!(config.auth.token, Some(DataOrFile::File(path)) if path.ends_with("token"))
        );
    }
}
