use std::io::Write;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use rustls::pki_types::PrivateKeyDer;
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig, ServerConnection, StreamOwned};
use steadyloop_http::{ClientBuilder, ErrorKind, Identity};

use crate::peers::*;

fn params(name: &str) -> CertificateParams {
    CertificateParams::new([name.to_owned()]).unwrap()
}

fn authority(mut params: CertificateParams) -> CertifiedIssuer<'static, KeyPair> {
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(rcgen::DnType::CommonName, "test authority");
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

fn identity(certificate: &str, key: &KeyPair) -> Identity {
    Identity::from_pem(certificate.as_bytes(), key.serialize_pem().as_bytes()).unwrap()
}

/// A server's identity for `name`, and the authority that vouches for it.
pub(crate) fn issue(name: &str) -> (Identity, String) {
    let (authority, key) = (authority(params("ca")), KeyPair::generate().unwrap());
    (identity(&params(name).signed_by(&key, &authority).unwrap().pem(), &key), authority.pem())
}

fn reach(identity: &Identity, client: ClientBuilder) -> Result<(), ErrorKind> {
    let server = Running::echo(server().tls(identity.clone()));
    let response = get(&client.build().unwrap(), &format!("https://{}", server.address));
    response.map(drop).map_err(|error| {
        assert!(!error.may_have_been_sent());
        error.kind()
    })
}

fn pem(label: &str, der: &[u8]) -> String {
    format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", BASE64_STANDARD.encode(der))
}

#[test]
fn a_server_is_believed_only_for_its_name_and_by_its_authority() {
    let (by_ip, ip_roots) = issue("127.0.0.1");
    let (by_name, name_roots) = issue("api.example");
    let refused = Err(ErrorKind::Tls);
    assert_eq!(reach(&by_ip, direct().roots(&*ip_roots)), Ok(()));
    assert_eq!(reach(&by_ip, direct().roots(&*name_roots)), refused);
    assert_eq!(reach(&by_ip, direct()), refused);
    assert_eq!(reach(&by_name, direct().roots(&*name_roots)), refused);
    assert_eq!(reach(&by_name, direct().roots(&*name_roots).server_name("api.example")), Ok(()));
    assert_eq!(reach(&by_name, direct().insecure_skip_verify(true)), Ok(()));
    let as_saved = format!("\u{feff}{ip_roots}# note\n{name_roots}").replace('\n', "\r\n");
    assert_eq!(reach(&by_ip, direct().roots(as_saved)), Ok(()));
}

#[test]
fn a_trusted_authority_may_serve_as_itself_within_its_name_and_dates() {
    let mut expired = params("127.0.0.1");
    expired.not_after = rcgen::date_time_ymd(2001, 1, 1);
    for (params, accepted) in
        [(params("127.0.0.1"), true), (params("other"), false), (expired, false)]
    {
        let own = authority(params);
        let identity = identity(&own.pem(), own.key());
        assert_eq!(reach(&identity, direct().roots(own.pem())).is_ok(), accepted);
        assert_eq!(reach(&identity, direct().roots(issue("a").1)), Err(ErrorKind::Tls));
    }
}

#[test]
fn a_servers_own_certificate_is_trusted_without_its_issuer_within_its_name_dates_and_usage() {
    let mut expired = params("127.0.0.1");
    expired.not_after = rcgen::date_time_ymd(2001, 1, 1);
    let mut for_clients = params("127.0.0.1");
    for_clients.extended_key_usages = vec![rcgen::ExtendedKeyUsagePurpose::ClientAuth];
    let mut named_as_its_issuer = params("127.0.0.1");
    named_as_its_issuer.distinguished_name.push(rcgen::DnType::CommonName, "test authority");
    let issuer = authority(params("ca"));
    let sibling = params("127.0.0.1").signed_by(&KeyPair::generate().unwrap(), &issuer).unwrap();
    for (params, accepted) in [
        (params("127.0.0.1"), true),
        (named_as_its_issuer, true),
        (params("other"), false),
        (expired, false),
        (for_clients, false),
    ] {
        let key = KeyPair::generate().unwrap();
        let own = params.signed_by(&key, &issuer).unwrap().pem();
        for chain in [own.clone(), own.clone() + &issuer.pem()] {
            let identity = identity(&chain, &key);
            assert_eq!(reach(&identity, direct().roots(&*own)).is_ok(), accepted);
            assert_eq!(reach(&identity, direct().roots(sibling.pem())), Err(ErrorKind::Tls));
        }
    }
}

#[test]
fn client_keys_of_every_format_are_presented_and_can_be_replaced() {
    let authority = authority(params("ca"));
    let curve = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
    let rsa = KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256).unwrap();
    // The older formats are cut out of PKCS#8, whose offsets are fixed for these two algorithms.
    let (p256, named_curve) =
        (curve.serialize_der(), b"\xa0\x0a\x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07");
    let sec1 = [b"\x30\x77", &p256[31..68], named_curve, &p256[68..]].concat();
    let clients = [
        (&curve, curve.serialize_pem()),
        (&curve, pem("EC PARAMETERS", &named_curve[2..]) + &pem("EC PRIVATE KEY", &sec1)),
        (&rsa, pem("RSA PRIVATE KEY", &rsa.serialize_der()[26..])),
    ];

    let mut roots = RootCertStore::empty();
    roots.add(authority.der().clone()).unwrap();
    let own = params("127.0.0.1").signed_by(&curve, &authority).unwrap();
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), Arc::clone(&provider));
    let config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_client_cert_verifier(verifier.build().unwrap())
        .with_single_cert(vec![own.der().clone()], PrivateKeyDer::Pkcs8(p256.into()));
    let config = Arc::new(config.unwrap());
    let (address, _server) = scripted(move |listener| {
        [(); 3].map(|()| {
            let session = ServerConnection::new(Arc::clone(&config)).unwrap();
            let mut stream = StreamOwned::new(session, listener.accept().unwrap().0);
            read_head(&mut stream);
            let seen = BASE64_STANDARD.encode(&stream.conn.peer_certificates().unwrap()[0]);
            write!(stream, "HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{seen}", seen.len())
                .unwrap();
            stream
        })
    });

    let client = direct().roots(authority.pem()).build().unwrap();
    for (number, (pair, key)) in clients.into_iter().enumerate() {
        let certificate = params(&format!("user{number}")).signed_by(pair, &authority).unwrap();
        let identity = Identity::from_pem(certificate.pem().as_bytes(), key.as_bytes()).unwrap();
        client.set_identity(Some(identity));
        let seen = text(get(&client, &format!("https://{address}")).unwrap());
        assert_eq!(seen, BASE64_STANDARD.encode(certificate.der()));
    }
}

#[test]
fn bad_keys_and_certificates_are_errors() {
    let good = authority(params("ca"));
    let key = good.key().serialize_pem();
    for (certificate, key, complaint) in [
        (good.pem(), String::new(), "private key is not"),
        (good.pem(), key[..60].to_owned(), "private key is not"),
        (good.pem(), pem("ENCRYPTED PRIVATE KEY", b"x"), "private key is not"),
        (good.pem(), pem("EC PRIVATE KEY", b"nonsense"), "cannot be used"),
        (good.pem(), KeyPair::generate().unwrap().serialize_pem(), "does not belong"),
        (key.clone(), key.clone(), "BEGIN CERTIFICATE"),
    ] {
        let error = Identity::from_pem(certificate.as_bytes(), key.as_bytes()).unwrap_err();
        assert!(error.to_string().contains(complaint), "{error}");
    }
    assert!(direct().roots(pem("CERTIFICATE", b"nonsense")).build().is_err());
    assert!(direct().server_name("not a name").build().is_err());
}
