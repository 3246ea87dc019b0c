//! Throw-away certificates.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

/// A certificate authority that lives for one test.
#[derive(Debug)]
pub struct Authority(CertifiedIssuer<'static, KeyPair>);

/// A certificate with its key, both as PEM text.
#[derive(Clone, Debug)]
pub struct Certificate {
    /// The certificate.
    pub pem: String,
    /// Its key, in PKCS#8.
    pub key: String,
}

impl Authority {
    /// One with a new key.
    pub fn generate() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    /// Its own certificate, for others to trust.
    pub fn pem(&self) -> String {
        self.0.pem()
    }

    /// A certificate for the user called `name`, or for a server at `127.0.0.1`.
    pub fn issue(&self, name: &str) -> Certificate {
        self.sign(name, &["127.0.0.1"])
    }

    /// A certificate for a server that has these names or addresses.
    pub fn issue_for(&self, hosts: &[&str]) -> Certificate {
        self.sign("server", hosts)
    }

    fn sign(&self, name: &str, hosts: &[&str]) -> Certificate {
        let hosts: Vec<String> = hosts.iter().map(ToString::to_string).collect();
        let mut params = CertificateParams::new(hosts).unwrap();
        params.distinguished_name.push(DnType::CommonName, name);
        let key = KeyPair::generate().unwrap();
        Certificate {
            pem: params.signed_by(&key, &self.0).unwrap().pem(),
            key: key.serialize_pem(),
        }
    }
}
