//! The certificate authority and the token, which a data folder keeps across restarts.

use std::net::IpAddr;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use serde::{Deserialize, Serialize};
use steadyloop::{BoxError, report};
use steadyloop_http::Identity;
use steadyloop_store::Store;

use crate::error::Error;

const FORMAT: u32 = 1;

/// No `Debug`, so that it cannot end up in a log.
#[derive(Serialize, Deserialize)]
pub(super) struct Credentials {
    format: u32,
    /// The authority's certificate, in PEM.
    pub(super) authority: String,
    authority_key: String,
    pub(super) token: String,
    /// The port that was last listened on.
    pub(super) port: Option<u16>,
}

impl Credentials {
    /// Those that `store` keeps, or else new ones.
    pub(super) fn of(store: &Store) -> Result<Self, Error> {
        let Some(kept) = store.credentials().map_err(|error| Error::setup(report(&error)))? else {
            return Self::generate().map_err(cannot_generate);
        };
        let kept = serde_json::from_slice(&kept).ok().filter(|it: &Self| it.format == FORMAT);
        kept.ok_or_else(|| {
            Error::setup("the data folder's credentials are damaged, or from a newer steadyloop")
        })
    }

    pub(super) fn keep_in(&self, store: &Store) -> Result<(), Error> {
        let bytes = serde_json::to_vec(self).expect("it holds only text and numbers");
        store.set_credentials(&bytes).map_err(|error| Error::setup(report(&error)))
    }

    /// Whether this is the administrator's token. The time taken does not tell how near it is.
    pub(super) fn admits(&self, token: &str) -> bool {
        verify_slices_are_equal(token.as_bytes(), self.token.as_bytes()).is_ok()
    }

    /// Signs service account tokens. It comes from the one secret that no client is given, so that
    /// tokens outlast a restart with nothing more stored.
    pub(super) fn token_key(&self) -> String {
        format!("service account tokens\n{}", self.authority_key)
    }

    /// A new certificate for loopback and `address`, which may differ from the last run's.
    pub(super) fn identity(&self, address: IpAddr) -> Result<Identity, Error> {
        self.issue(address).map_err(cannot_generate)
    }

    fn generate() -> Result<Self, BoxError> {
        let key = KeyPair::generate()?;
        let mut secret = [0; 32];
        aws_lc_rs::rand::fill(&mut secret)?;
        Ok(Self {
            format: FORMAT,
            authority: authority().self_signed(&key)?.pem(),
            authority_key: key.serialize_pem(),
            token: secret.iter().map(|byte| format!("{byte:02x}")).collect(),
            port: None,
        })
    }

    fn issue(&self, address: IpAddr) -> Result<Identity, BoxError> {
        let names = ["localhost", "127.0.0.1", "::1", &address.to_string()].map(String::from);
        let mut server = CertificateParams::new(names)?;
        server.distinguished_name.push(DnType::CommonName, "steadyloop");
        server.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        server.use_authority_key_identifier_extension = true;
        let issuer = Issuer::new(authority(), KeyPair::from_pem(&self.authority_key)?);
        let key = KeyPair::generate()?;
        let certificate = server.signed_by(&key, &issuer)?.pem();
        Ok(Identity::from_pem(certificate.as_bytes(), key.serialize_pem().as_bytes())?)
    }
}

/// Kept authorities are matched by this name, so it must never change.
fn authority() -> CertificateParams {
    let mut authority = CertificateParams::default();
    authority.distinguished_name.push(DnType::CommonName, "steadyloop authority");
    authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    authority
}

fn cannot_generate(error: BoxError) -> Error {
    Error::setup(format_args!("cannot make the server's credentials: {}", report(&*error)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use steadyloop_store::Options;

    use super::*;

    #[test]
    fn credentials_of_format_1_keep_opening_and_newer_ones_are_refused() {
        let (folder, key) = (tempfile::tempdir().unwrap(), KeyPair::generate().unwrap());
        let store = Store::open(folder.path(), Options::default()).unwrap();
        let open = |format: u32| {
            let kept = json!({
                "format": format, "authority": "a certificate", "authority_key": key.serialize_pem(),
                "token": "0123", "port": 6443,
            });
            store.set_credentials(kept.to_string().as_bytes()).unwrap();
            Credentials::of(&store)
        };
        let kept = open(1).unwrap();
        assert_eq!((&*kept.authority, kept.port), ("a certificate", Some(6443)));
        assert!(kept.admits("0123") && kept.identity([127, 0, 0, 1].into()).is_ok());
        assert!(open(2).is_err_and(|error| error.to_string().contains("a newer steadyloop")));
    }
}
