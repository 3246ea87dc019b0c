//! Which servers each `sslmode` believes, and what SCRAM binds itself to.

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
};
use sha2::{Digest, Sha256, Sha384, Sha512};
use x509_cert::Certificate;
use x509_cert::der::{Decode, Encode};

use super::settings::{Settings, SslMode};
use crate::error::Error;

#[derive(Debug)]
struct Verifier {
    /// With none, the connection is encrypted and the server unproven.
    roots: Option<Vec<CertificateDer<'static>>>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

/// Read for each connection, so that renewed certificates are picked up.
pub(super) fn client_config(settings: &Settings) -> Result<Arc<ClientConfig>, Error> {
    let Settings { ssl_mode, root_certificates, certificate, private_key, .. } = settings;
    let roots = if root_certificates == Path::new("system") {
        Some(rustls_native_certs::load_native_certs().certs)
    } else if *ssl_mode >= SslMode::VerifyCa || root_certificates.exists() {
        Some(certificates(root_certificates)?)
    } else {
        None
    };
    let provider = aws_lc_rs::default_provider();
    let algorithms = provider.signature_verification_algorithms;
    let verifier = Verifier { roots, checks_name: *ssl_mode == SslMode::VerifyFull, algorithms };
    let builder = ClientConfig::builder_with_provider(Arc::new(provider))
        .with_safe_default_protocol_versions()
        .map_err(Error::permanent)?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    if !certificate.exists() {
        return Ok(Arc::new(builder.with_no_client_auth()));
    }
    // The parser's own errors can quote the key.
    let key = PrivateKeyDer::from_pem_file(private_key)
        .map_err(|_| unusable(private_key, "it is missing, or no unencrypted key in PEM"))?;
    let config = builder.with_client_auth_cert(certificates(certificate)?, key);
    Ok(Arc::new(config.map_err(|error| unusable(certificate, error))?))
}

/// The `tls-server-end-point` of RFC 5929: a hash of the certificate, by its signature's function.
pub(super) fn channel_binding(certificate: &CertificateDer<'_>) -> Option<Vec<u8>> {
    let algorithm = Certificate::from_der(certificate).ok()?.signature_algorithm().oid.to_string();
    // Each with RSA, then with ECDSA.
    match algorithm.strip_prefix("1.2.840.")? {
        "113549.1.1.11" | "10045.4.3.2" => Some(Sha256::digest(certificate).to_vec()),
        "113549.1.1.12" | "10045.4.3.3" => Some(Sha384::digest(certificate).to_vec()),
        "113549.1.1.13" | "10045.4.3.4" => Some(Sha512::digest(certificate).to_vec()),
        _ => None,
    }
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, Error> {
    match CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(found) if !found.is_empty() => Ok(found),
        _ => Err(unusable(path, "it is missing, or holds no certificate in PEM")),
    }
}

fn unusable(path: &Path, why: impl Display) -> Error {
    Error::permanent(format!("cannot use {}: {why}", path.display()))
}

fn is_in_date(certificate: &CertificateDer<'_>, now: UnixTime) -> bool {
    Certificate::from_der(certificate).is_ok_and(|certificate| {
        let validity = certificate.tbs_certificate().validity();
        let [from, until] = [validity.not_before, validity.not_after];
        (from.to_unix_duration().as_secs()..=until.to_unix_duration().as_secs())
            .contains(&now.as_secs())
    })
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let Some(roots) = &self.roots else {
            return Ok(ServerCertVerified::assertion());
        };
        let parsed = ParsedCertificate::try_from(leaf)?;
        // PostgreSQL's manual makes a self-signed certificate that is its own authority, which
        // webpki would refuse as a leaf.
        if !(roots.contains(leaf) && is_in_date(leaf, now)) {
            let mut store = RootCertStore::empty();
            store.add_parsable_certificates(roots.iter().cloned());
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                &store,
                chain,
                now,
                self.algorithms.all,
            )?;
        }
        if self.checks_name {
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        // By the bare key, because webpki cannot parse version 1, which older OpenSSL makes.
        let key = Certificate::from_der(certificate)
            .and_then(|parsed| parsed.tbs_certificate().subject_public_key_info().to_der())
            .map_err(|_| CertificateError::BadEncoding)?;
        crypto::verify_tls13_signature_with_raw_key(
            message,
            &key.into(),
            signature,
            &self.algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
