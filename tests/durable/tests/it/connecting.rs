//! Locations, authentication and TLS.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::time::Duration;
use std::{fs, thread};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use steadyloop::Context;
use steadyloop::durable::Store;
use steadyloop_durable_tests::{Postgres, Session, program};
use steadyloop_sql::{Database, Error};

use crate::site::{Site, patient};

/// Whether the connection has TLS, or why there is none.
fn reach(location: &str) -> Result<bool, Error> {
    let sql = "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()";
    Ok(Database::new(location)?.query(&patient(), sql, &[])?[0].get::<String>(0)? == "t")
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T, Error>, why: &str) {
    let error = result.unwrap_err();
    let text = format!("{error} {error:?}");
    assert!(text.contains(why) && !text.contains("hunter") && !error.is_transient(), "{text}");
}

#[test]
fn a_bad_location_is_explained_without_its_password() {
    let cases = [
        ("mysql://ada:hunter2@db/app", "must start with postgres://"),
        ("jdbc:postgresql://ada:hunter2@db/app", "must start with postgres://"),
        ("postgres://ada:hunter2/x@db/app", "`port` must be a number"),
        ("postgres://ada:x@hunter2@db/app", "%40"),
        ("postgres://ada:hunter2%@db/app", "%25"),
        ("postgres://ada:hunter2%00@db/app", "NUL"),
        ("postgres://ada:hunter2@[::1/app", "IPv6"),
        ("postgres://db?password=x&hunter2=y", "unknown parameter"),
        ("postgres://db?password=x&hunter2", "has no ="),
        ("postgres://db?sslmode=hunter2", "`sslmode` must be one of"),
        ("postgres://db?sslrootcert=system&sslmode=require", "one of verify-full"),
        ("postgres://db?sslcrl=list.pem", "`sslcrl` is not supported"),
        ("host=db password='hunter2", "closing quote"),
        ("host= password=hunter2", "`host` has no value"),
        ("postgres:/ada:hunter2@db", "must start with postgres://"),
        ("\u{feff}host=db password=hunter2", "must start with postgres://"),
        ("host=a,b,c port=1,2", "equally many"),
        (":memory:", "MemoryStore"),
        ("", "path"),
    ];
    for (location, why) in cases {
        assert_refused(Database::new(location), why);
    }
    let database = Database::new("postgres://ada:hunter2@db/app").unwrap();
    assert_eq!(format!("{database:?}"), "Database(\"PostgreSQL at db:5432\")");
}

#[test]
fn a_file_that_is_no_database_is_named_and_left_alone() {
    let site = Site::sqlite();
    let text = "a shopping list\n".repeat(100);
    fs::write(site.location(), &text).unwrap();
    assert_refused(
        site.database().query(&patient(), "SELECT 1", &[]),
        "app.db: file is not a database",
    );
    assert_eq!(fs::read_to_string(site.location()).unwrap(), text);
}

#[test]
fn a_server_that_is_silent_gone_or_not_postgres_is_told_apart() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("postgres://ada@{}?sslmode=disable", listener.local_addr().unwrap());
    thread::scope(|scope| {
        scope.spawn(|| {
            let (mut stream, _) = listener.accept().unwrap();
            stream.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n").unwrap();
            let _ = stream.read_to_end(&mut Vec::new());
        });
        assert_refused(reach(&url), "not in PostgreSQL's protocol");
    });
    let brief = Context::background().with_timeout(Duration::from_millis(50));
    assert!(
        Database::new(&url).unwrap().query(&brief, "SELECT 1", &[]).unwrap_err().is_transient()
    );
    drop(listener);
    assert!(reach(&url).unwrap_err().is_transient());
}

#[test]
#[ignore = "needs PostgreSQL"]
fn each_way_to_name_a_server_and_give_a_password_works() {
    let mut server = Postgres::start();
    Session::new(&server.url()).run(
        "SET password_encryption = md5; SET client_min_messages = error;
         CREATE ROLE old SUPERUSER LOGIN PASSWORD 'hunter3';
         CREATE ROLE plain SUPERUSER LOGIN PASSWORD 'hunter4';
         CREATE DATABASE latin ENCODING LATIN1 TEMPLATE template0;
         CREATE SCHEMA app",
    );
    let rules = "host all old 127.0.0.1/32 md5\nhost all plain 127.0.0.1/32 password
        host all ada 127.0.0.1/32 scram-sha-256\nlocal all all trust\n";
    server.write("data/pg_hba.conf", rules);
    server.restart();
    let (port, folder) = (server.port(), server.folder().display());
    let at = format!("127.0.0.1:{port}/postgres");
    let passwords = server.write("pgpass", "*:*:*:ada:hunter2\n");
    for location in [
        format!("postgresql://old:hunter3@{at}"),
        format!("postgres://plain:hunter%34@{at}"),
        format!("postgres://ada@{at}?passfile={}", passwords.display()),
        format!("postgres:///postgres?host={folder}&port={port}&user=ada"),
        format!(
            "host={folder}/gone,127.0.0.1 port={port} dbname=postgres user=ada password=hunter2"
        ),
    ] {
        assert!(!reach(&location).unwrap());
    }
    assert_refused(
        reach(&format!("postgres://ada:hunter9@{at}")),
        "password authentication failed",
    );
    assert_refused(
        reach(&format!("postgres://ada@{at}?passfile={folder}/gone")),
        "wants a password",
    );
    assert_refused(reach(&format!("{}?sslmode=require", server.url())), "has no TLS");
    assert_refused(reach(&format!("{}?channel_binding=require", server.url())), "SCRAM over TLS");
    assert_refused(reach(&format!("{}?dbname=latin", server.url())), "LATIN1");

    Session::new(&server.url()).run("DROP TABLE steadyloop_format CASCADE");
    reach(&format!("{}?options=-csearch_path%3Dapp", server.url())).unwrap();
    assert_eq!(Session::new(&server.url()).run("SELECT version FROM app.steadyloop_format"), ["1"]);
}

fn authority(name: &str) -> CertifiedIssuer<'static, KeyPair> {
    let mut params = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, name);
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

#[test]
#[ignore = "needs PostgreSQL"]
fn each_sslmode_checks_what_libpq_checks() {
    let mut server = Postgres::start();
    let (ours, other) = (authority("ours"), authority("other"));
    for (file, name) in [("data/server", "server"), ("client", "bob")] {
        let mut params = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
        params.distinguished_name.push(DnType::CommonName, name);
        let key = KeyPair::generate().unwrap();
        server.write(&format!("{file}.crt"), &params.signed_by(&key, &ours).unwrap().pem());
        server.write(&format!("{file}.key"), &key.serialize_pem());
    }
    server.write("ours.crt", &ours.pem());
    server.write("other.crt", &other.pem());
    Session::new(&server.url()).run(
        "CREATE ROLE bob SUPERUSER LOGIN;
         ALTER SYSTEM SET ssl = on; ALTER SYSTEM SET ssl_ca_file = '../ours.crt'",
    );
    let rules = "hostssl all bob 127.0.0.1/32 cert\nhost all ada 127.0.0.1/32 scram-sha-256\n";
    server.write("data/pg_hba.conf", rules);
    server.restart();
    let (url, folder) = (server.url(), format!("={}/", server.folder().display()));
    let with = |query: &str| reach(&format!("{url}?{}", query.replace("=./", &folder)));

    assert!(!with("sslmode=disable").unwrap() && !with("sslmode=allow").unwrap());
    assert!(with("").unwrap() && with("sslmode=require&channel_binding=require").unwrap());
    assert!(with("sslmode=verify-full&sslrootcert=./ours.crt").unwrap());
    assert!(with("user=bob&sslmode=allow&sslcert=./client.crt&sslkey=./client.key").unwrap());
    let misnamed = "host=db.example&hostaddr=127.0.0.1&sslrootcert=./ours.crt";
    assert!(with(&format!("{misnamed}&sslmode=verify-ca")).unwrap());
    assert_refused(with(&format!("{misnamed}&sslmode=verify-full")), "not valid for name");
    assert_refused(with("sslmode=require&sslrootcert=./other.crt"), "UnknownIssuer");
    assert_refused(with("sslrootcert=system"), "UnknownIssuer");
    assert_refused(with("sslmode=verify-ca&sslrootcert=./gone.crt"), "gone.crt");

    server.write("data/server.crt", &other.pem());
    server.write("data/server.key", &other.key().serialize_pem());
    server.restart();
    assert!(with("sslmode=verify-full&sslrootcert=./other.crt").unwrap());

    let version_1 = "req -new -x509v1 -subj /CN=db -key data/server.key -out data/server.crt";
    let mut openssl = program("openssl");
    assert!(
        openssl.args(version_1.split(' ')).current_dir(server.folder()).status().unwrap().success()
    );
    server.restart();
    assert!(with("").unwrap() && with("sslmode=require").unwrap());
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_key_that_is_not_utf_8_holds_up_no_other_in_a_sql_ascii_database() {
    let server = Postgres::start();
    Session::new(&server.url()).run("CREATE DATABASE bytes ENCODING SQL_ASCII TEMPLATE template0");
    let (database, cx) =
        (Database::new(&format!("{}?dbname=bytes", server.url())).unwrap(), patient());
    let insert = r"INSERT INTO steadyloop_changes (queue, key) VALUES ('q', E'caf\xe9')";
    database.query(&cx, insert, &[]).unwrap();
    database.enqueue("q", &["thé"], &cx).unwrap();
    let changes = database.changes("q", 0, 9, &cx).unwrap();
    assert_eq!(Vec::from_iter(changes.iter().map(|change| &change.key)), ["caf\u{fffd}", "thé"]);
}
