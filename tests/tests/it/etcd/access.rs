use std::time::Duration;

use steadyloop::election::{Lock, Record};
use steadyloop::{Context, report};
use steadyloop_etcd::{ErrorKind, LeaseLock};
use steadyloop_tests::{Authority, EtcdCluster, eventually};

use super::{insist, wait_cached};

#[test]
#[ignore = "needs etcd"]
fn tls_checks_both_sides() {
    let (authority, cx) = (Authority::generate(), Context::background());
    let etcd = EtcdCluster::start_with(1, Some(&authority), &[]);
    let own = authority.issue("controller");
    let with_certificate = || etcd.client_of(0).certificate(&*own.pem, &*own.key);

    let keys = with_certificate().roots(authority.pem()).build().unwrap().prefix("/");
    let _running = keys.informer().start(&cx).unwrap();
    wait_cached(&keys, &[""; 0]);
    insist(&keys, "a", "1");
    wait_cached(&keys, &["a=1"]);

    let anonymous = etcd.client_of(0).roots(authority.pem());
    for refused in [anonymous, with_certificate().roots(Authority::generate().pem())] {
        let error = refused.build().unwrap().prefix("/").get(&cx, "a").unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unavailable, "{}", report(&error));
    }
}

#[test]
#[ignore = "needs etcd"]
fn a_login_is_renewed_when_its_token_is_revoked_and_a_denial_is_reported() {
    let etcd = EtcdCluster::start_with(1, None, &["--bcrypt-cost=4"]);
    let as_root =
        |line: &str| etcd.etcdctl(&Vec::from_iter(line.split(' ').chain(["--user=root:r"])));
    for line in [
        "user add root:r",
        "user add app:secret",
        "role add app",
        "role grant-permission app --prefix readwrite /app/",
        "user grant-role app app",
        "auth enable",
    ] {
        etcd.etcdctl(&Vec::from_iter(line.split(' ')));
    }
    let revoke_tokens = || {
        as_root("auth disable");
        etcd.etcdctl(&["auth", "enable"]);
    };
    let cx = Context::background();
    let client = |password| {
        let builder = etcd.client_of(0).idle_timeout(Duration::from_millis(200));
        builder.login("app", password).build().unwrap()
    };

    // Separate clients, so that each kind of call has to log in for itself.
    let (keys, writer) = (client("secret").prefix("/app/"), client("secret").prefix("/app/"));
    let lock = LeaseLock::new(&client("secret"), "/app/");
    let _running = keys.informer().start(&cx).unwrap();
    for value in ["1", "2", "3"] {
        // Long enough for the idle watch to be opened again with a token that no longer works.
        cx.sleep(Duration::from_millis(500)).unwrap();
        writer.put(&cx, "a", value).unwrap();
        wait_cached(&keys, &[format!("a={value}")]);
        let mut claim = Record::default();
        claim.holder = Some("me".into());
        claim.duration = Duration::from_secs(600);
        let held = lock.write("x", &claim, &cx).unwrap().unwrap();
        revoke_tokens();
        let renewed = lock.write("x", &held, &cx).unwrap().unwrap();
        lock.remove("x", &renewed.revision, &cx).unwrap();
    }

    let nameless = etcd.client_of(0).build().unwrap().prefix("/app/");
    for denied in [client("wrong").prefix("/app/"), client("secret").prefix("/other/"), nameless] {
        let error = denied.put(&cx, "a", "1").unwrap_err();
        assert_eq!(
            (error.kind(), error.is_outcome_unknown()),
            (ErrorKind::Denied, false),
            "{error}"
        );
    }
    let forbidden = client("secret").prefix("/other/");
    let _running = forbidden.informer().start(&cx).unwrap();
    eventually("the refused list is reported", || {
        let problem = forbidden.informer().list().unwrap_err().to_string();
        (problem.contains("list etcd:/other/") && problem.contains("permission denied"))
            .then_some(())
    });
}

#[test]
#[ignore = "needs etcd"]
fn a_login_beside_a_certificate_needs_one_without_a_common_name() {
    let authority = Authority::generate();
    let etcd = EtcdCluster::start_with(1, Some(&authority), &["--bcrypt-cost=4"]);
    etcd.etcdctl(&["user", "add", "root:secret"]);
    etcd.etcdctl(&["auth", "enable"]);
    let put_as = |name| {
        let own = authority.issue(name);
        let client = etcd.client_of(0).roots(authority.pem()).certificate(own.pem, own.key);
        client.login("root", "secret").build()?.prefix("/").put(&Context::background(), "a", "1")
    };
    put_as("").unwrap();
    let error = put_as("root").unwrap_err().to_string();
    assert!(error.contains("CommonName"), "{error}");
}
