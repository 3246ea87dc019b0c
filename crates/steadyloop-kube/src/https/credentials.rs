//! Authentication, with credentials that can rotate while the client runs.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::HeaderValue;
use parking_lot::Mutex;
use steadyloop::{Context, Stop};
use steadyloop_http::Identity;

use super::exec::ExecPlugin;
use super::misconfigured;
use super::plugin_run::PluginRun;
use crate::documents::{from_utf16, read_bounded};
use crate::error::Result;

pub(super) const RELOAD_INTERVAL: Duration = Duration::from_secs(60);

/// A token, a key or certificates: given directly, or in a file.
#[derive(Clone)]
pub(super) enum DataOrFile {
    Data(Vec<u8>),
    File(PathBuf),
}

impl DataOrFile {
    pub(super) fn bytes(&self) -> Result<Vec<u8>> {
        let bytes = match self {
            Self::Data(bytes) => bytes.clone(),
            Self::File(path) => (File::open(path).and_then(read_bounded)).map_err(|error| {
                misconfigured(format!("cannot read {}: {error}", path.display()))
            })?,
        };
        let bytes: Vec<u8> = from_utf16(&bytes).map_or(bytes, String::into_bytes);
        match (self, bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).trim_ascii()) {
            (Self::File(path), []) => Err(misconfigured(format!("{} is empty", path.display()))),
            (_, content) => Ok(content.to_vec()),
        }
    }

    pub(super) fn text(&self) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.bytes()?).into_owned())
    }
}

/// The ways to authenticate that a kubeconfig's user has.
#[derive(Clone, Default)]
pub(super) struct AuthConfig {
    pub(super) token: Option<DataOrFile>,
    /// `user:password`.
    pub(super) basic: Option<String>,
    /// The chain and the key.
    pub(super) certificate: Option<[DataOrFile; 2]>,
    pub(super) plugin: Option<ExecPlugin>,
}

impl AuthConfig {
    /// As with kubectl, a plugin is used only if there is no other credential.
    fn plugin_in_use(&self) -> Option<&ExecPlugin> {
        let has_other = self.token.is_some() || self.basic.is_some() || self.certificate.is_some();
        self.plugin.as_ref().filter(|_| !has_other)
    }

    pub(super) fn read(&self) -> Result<Credential> {
        let authorization = match (&self.token, &self.basic) {
            (Some(token), _) => Some(format!("Bearer {}", token.text()?)),
            (None, Some(basic)) => Some(format!("Basic {}", BASE64_STANDARD.encode(basic))),
            (None, None) => None,
        };
        let mut authorization = (authorization.map(HeaderValue::try_from).transpose())
            .map_err(|_| misconfigured("the token has a line break or a control character"))?;
        if let Some(value) = &mut authorization {
            value.set_sensitive(true);
        }
        let identity = self.certificate.as_ref().map(|[chain, key]| {
            Identity::from_pem(&chain.bytes()?, &key.bytes()?).map_err(misconfigured)
        });
        Ok(Credential { authorization, identity: identity.transpose()?, expiry: Expiry::Never })
    }
}

/// The `Authorization` header and the client certificate that a request is sent with.
#[derive(Clone)]
pub(super) struct Credential {
    pub(super) authorization: Option<HeaderValue>,
    pub(super) identity: Option<Identity>,
    pub(super) expiry: Expiry,
}

#[derive(Clone, Copy)]
pub(super) enum Expiry {
    Never,
    Reread(Instant),
    At(SystemTime),
}

impl Credential {
    pub(super) fn has_same_identity(&self, other: &Self) -> bool {
        self.authorization == other.authorization && self.identity == other.identity
    }

    fn is_fresh(&self, cx: &Context) -> bool {
        match self.expiry {
            Expiry::Never => true,
            Expiry::Reread(due) => cx.now() < due,
            Expiry::At(end) => cx.wall() < end,
        }
    }
}

pub(super) struct Authenticator {
    auth: AuthConfig,
    plugin_timeout: Duration,
    latest: Arc<Mutex<Option<Arc<Credential>>>>,
    last_run: Mutex<Option<Arc<PluginRun>>>,
}

impl Authenticator {
    /// Reads files once, so that a mistake shows at start-up, but runs no plugin yet.
    pub(super) fn new(auth: AuthConfig, plugin_timeout: Duration) -> Result<Self> {
        auth.read()?;
        Ok(Self { auth, plugin_timeout, latest: Arc::default(), last_run: Mutex::default() })
    }

    /// A credential that has not expired, and is newer than the one that the server `rejected`.
    pub(super) fn current(
        &self,
        cx: &Context,
        stop: &Stop,
        rejected: Option<&Arc<Credential>>,
    ) -> Result<Arc<Credential>> {
        let usable = || {
            let latest = self.latest.lock().clone().filter(|credential| credential.is_fresh(cx));
            latest.filter(|credential| {
                !rejected.is_some_and(|rejected| Arc::ptr_eq(rejected, credential))
            })
        };
        if let Some(credential) = usable() {
            return Ok(credential);
        }
        let Some(plugin) = self.auth.plugin_in_use() else { return self.reread(cx) };
        stop.check()?;
        let mut last_run = self.last_run.lock();
        let run = match last_run.clone().filter(|run| !run.has_finished()) {
            Some(run) => run,
            None => {
                // A run may have finished since the first check.
                if let Some(credential) = usable() {
                    return Ok(credential);
                }
                let latest = Arc::clone(&self.latest);
                let keep = move |credential| *latest.lock() = Some(credential);
                let run = PluginRun::start(plugin.clone(), self.plugin_timeout, keep)?;
                Arc::clone(last_run.insert(Arc::new(run)))
            }
        };
        drop(last_run);
        run.wait(stop)
    }

    fn reread(&self, cx: &Context) -> Result<Arc<Credential>> {
        // During a rotation a file can be missing, or the key can be newer than the certificate.
        let credential = self.auth.read().or_else(|error| {
            log::warn!("keeping the last credentials: {error}");
            self.latest.lock().as_deref().cloned().ok_or(error)
        })?;
        let expiry = Expiry::Reread(cx.clock().deadline(RELOAD_INTERVAL));
        Ok(Arc::clone(self.latest.lock().insert(Arc::new(Credential { expiry, ..credential }))))
    }
}
