//! Verifying a server's certificate.

use std::sync::{Arc, OnceLock};

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};

use crate::tls::{self, ConfigError, Identity};

#[derive(Debug)]
enum Roots {
    /// Read at the first handshake, so that a client of plain HTTP never pays for them.
    System(OnceLock<Option<Arc<WebPkiServerVerifier>>>),
    Given(Vec<CertificateDer<'static>>, Arc<WebPkiServerVerifier>),
    Insecure,
}

#[derive(Debug)]
pub(super) struct ServerVerifier {
    roots: Roots,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerVerifier {
    pub(super) fn system() -> Arc<Self> {
        Self::new(Roots::System(OnceLock::new()))
    }

    pub(super) fn insecure() -> Arc<Self> {
        Self::new(Roots::Insecure)
    }

    pub(super) fn roots(pem: &[u8]) -> Result<Arc<Self>, ConfigError> {
        let roots = tls::certificates(pem, "the certificate authority")?;
        let verifier = webpki_verifier(roots.clone()).ok_or_else(|| {
            ConfigError("the certificate authority holds no valid certificate".into())
        })?;
        Ok(Self::new(Roots::Given(roots, verifier)))
    }

    fn new(roots: Roots) -> Arc<Self> {
        Arc::new(Self { roots, algorithms: tls::provider().signature_verification_algorithms })
    }

    /// Each has an empty session cache, so no session of an earlier identity is resumed.
    pub(super) fn config(self: &Arc<Self>, identity: Option<&Identity>) -> Arc<ClientConfig> {
        let builder = tls::with_versions(ClientConfig::builder_with_provider(tls::provider()))
            .dangerous()
            .with_custom_certificate_verifier(Arc::clone(self) as _);
        Arc::new(match identity {
            Some(identity) => builder.with_client_cert_resolver(identity.resolver()),
            None => builder.with_no_client_auth(),
        })
    }
}

fn webpki_verifier(roots: Vec<CertificateDer<'static>>) -> Option<Arc<WebPkiServerVerifier>> {
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(roots);
    WebPkiServerVerifier::builder_with_provider(Arc::new(store), tls::provider()).build().ok()
}

/// Whether webpki, which checks a certificate's dates first, objects only to who signed it or to
/// its being a CA certificate, as `openssl req -x509` makes them.
fn objects_only_to_issuer(error: &Error) -> bool {
    match error {
        Error::InvalidCertificate(CertificateError::Other(other)) => {
            format!("{other:?}").contains("CaUsedAsEndEntity")
        }
        Error::InvalidCertificate(error) => {
            matches!(error, CertificateError::UnknownIssuer | CertificateError::BadSignature)
        }
        _ => false,
    }
}

impl ServerCertVerifier for ServerVerifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match &self.roots {
            Roots::Insecure => Ok(ServerCertVerified::assertion()),
            Roots::System(loaded) => loaded
                .get_or_init(|| webpki_verifier(rustls_native_certs::load_native_certs().certs))
                .as_ref()
                .ok_or_else(|| Error::General("this system has no root certificates".into()))?
                .verify_server_cert(leaf, chain, name, ocsp, now),
            // As in Go, a certificate that is itself among the roots needs no issuer.
            Roots::Given(roots, verifier) if roots.contains(leaf) => {
                match verifier.verify_server_cert(leaf, &[], name, ocsp, now) {
                    Err(error) if objects_only_to_issuer(&error) => {
                        let leaf = ParsedCertificate::try_from(leaf)?;
                        rustls::client::verify_server_name(&leaf, name)?;
                        Ok(ServerCertVerified::assertion())
                    }
                    verdict => verdict,
                }
            }
            Roots::Given(_, verifier) => verifier.verify_server_cert(leaf, chain, name, ocsp, now),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
