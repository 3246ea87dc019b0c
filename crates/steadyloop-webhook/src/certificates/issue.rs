//! Making a certificate, under an authority of its own whose key is then thrown away.

use std::time::Duration;

use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, date_time_ymd,
};
use serde::{Deserialize, Serialize};
use steadyloop_http::{ConfigError, Identity};

/// How far behind ours an API server's clock may be, in seconds.
const CLOCK_SKEW: u64 = 3600;
/// What comes before the 32 bytes of an Ed25519 key in PKCS#8, by RFC 8410.
const ED25519_PREFIX: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";

/// Where private keys come from.
#[derive(Clone, Copy)]
pub(crate) enum Keys {
    /// P-256, from the system's randomness. A `Context`'s is not fit for keys.
    Secret,
    /// Ed25519, from the date. Its signatures take no randomness either.
    Repeatable,
}

/// A serving certificate, with times in seconds from 1970. No `Debug`, because of the key.
#[derive(Clone, Deserialize, PartialEq, Serialize)]
pub(super) struct Certificate {
    pub(super) authority: String,
    pub(super) certificate: String,
    pub(super) key: String,
    pub(super) hosts: Vec<String>,
    pub(super) expires: u64,
}

impl Certificate {
    pub(super) fn issue(
        hosts: &[String],
        now: u64,
        lifetime: u64,
        keys: Keys,
    ) -> Result<Self, rcgen::Error> {
        // Rounded, so that a simulation makes the same one whether or not faults have delayed it.
        let start: u64 = now - now % (lifetime / 100).max(1);
        let expires: u64 = start + lifetime;
        let described = |hosts: &[String], name: String| {
            let date = |seconds: u64| date_time_ymd(1970, 1, 1) + Duration::from_secs(seconds);
            let mut params = CertificateParams::new(hosts)?;
            params.distinguished_name.push(DnType::CommonName, name);
            (params.not_before, params.not_after) =
                (date(start.saturating_sub(CLOCK_SKEW)), date(expires));
            Ok::<_, rcgen::Error>(params)
        };
        let mut authority = described(&[], format!("steadyloop webhook authority {expires}"))?;
        authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let mut server = described(hosts, "steadyloop webhook".into())?;
        server.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        server.use_authority_key_identifier_extension = true;

        let (authority_key, key) = (keys.make(2 * expires)?, keys.make(2 * expires + 1)?);
        Ok(Self {
            authority: authority.self_signed(&authority_key)?.pem(),
            certificate: server.signed_by(&key, &Issuer::new(authority, authority_key))?.pem(),
            key: key.serialize_pem(),
            hosts: hosts.to_vec(),
            expires,
        })
    }

    pub(super) fn identity(&self) -> Result<Identity, ConfigError> {
        Identity::from_pem(self.certificate.as_bytes(), self.key.as_bytes())
    }
}

impl Keys {
    fn make(self, seed: u64) -> Result<KeyPair, rcgen::Error> {
        match self {
            Self::Secret => KeyPair::generate(),
            Self::Repeatable => [ED25519_PREFIX, &seed.to_be_bytes().repeat(4)].concat().try_into(),
        }
    }
}
