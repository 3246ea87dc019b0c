//! Certificates and keys, read from PEM.

use std::fmt;
use std::sync::Arc;

use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ConfigBuilder, ConfigSide, InconsistentKeys, WantsVerifier, WantsVersions};

/// A certificate, key, name or proxy address that cannot be used. It never quotes a secret.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(pub(crate) String);

/// A certificate chain with its private key, by which a client or a server proves who it is.
#[derive(Clone)]
#[doc(alias = "Certificate")]
pub struct Identity(Arc<CertifiedKey>);

impl Identity {
    /// Reads a chain, leaf first, and an unencrypted PKCS#8, PKCS#1 or SEC1 key.
    pub fn from_pem(chain: &[u8], key: &[u8]) -> Result<Self, ConfigError> {
        let chain = certificates(chain, "the certificate")?;
        // The parser's own errors can quote the key.
        let key = PrivateKeyDer::from_pem_slice(without_bom(key)).map_err(|_| {
            ConfigError("the private key is not unencrypted PKCS#8, PKCS#1 or SEC1 in PEM".into())
        })?;
        let key = (provider().key_provider.load_private_key(key))
            .map_err(|error| ConfigError(format!("the private key cannot be used: {error}")))?;
        let certified = CertifiedKey::new(chain, key);
        match certified.keys_match() {
            Err(rustls::Error::InconsistentKeys(InconsistentKeys::KeyMismatch)) => {
                Err(ConfigError("the private key does not belong to the certificate".into()))
            }
            // Other errors are left to the peer: Go accepts X.509 version 1, and rustls does not.
            _ => Ok(Self(Arc::new(certified))),
        }
    }

    pub(crate) fn resolver(&self) -> Arc<SingleCertAndKey> {
        Arc::new(Arc::clone(&self.0).into())
    }
}

impl PartialEq for Identity {
    fn eq(&self, other: &Self) -> bool {
        self.0.cert == other.0.cert
    }
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Identity").finish_non_exhaustive()
    }
}

/// A server's identity, which may change between handshakes.
pub(crate) struct CurrentIdentity(pub(crate) Box<dyn Fn() -> Option<Identity> + Send + Sync>);

impl ResolvesServerCert for CurrentIdentity {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        (self.0)().map(|identity| identity.0)
    }
}

impl fmt::Debug for CurrentIdentity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CurrentIdentity").finish_non_exhaustive()
    }
}

/// Passed to rustls explicitly, so that nothing depends on the process's default provider.
pub(crate) fn provider() -> Arc<CryptoProvider> {
    Arc::new(aws_lc_rs::default_provider())
}

pub(crate) fn with_versions<S: ConfigSide>(
    builder: ConfigBuilder<S, WantsVersions>,
) -> ConfigBuilder<S, WantsVerifier> {
    builder.with_safe_default_protocol_versions().expect("aws-lc-rs has TLS 1.2 and 1.3")
}

/// One certificate or more. `what` names them in errors.
pub(crate) fn certificates(
    pem: &[u8],
    what: &str,
) -> Result<Vec<CertificateDer<'static>>, ConfigError> {
    match CertificateDer::pem_slice_iter(without_bom(pem)).collect::<Result<Vec<_>, _>>() {
        Ok(found) if !found.is_empty() => Ok(found),
        Ok(_) => Err(ConfigError(format!("{what} has no PEM `BEGIN CERTIFICATE` block"))),
        Err(_) => Err(ConfigError(format!("{what} has a damaged PEM block"))),
    }
}

fn without_bom(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}
