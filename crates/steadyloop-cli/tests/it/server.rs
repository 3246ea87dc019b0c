//! The API server's own rules. The store's are in the conformance suite.

use std::fs::{self, Permissions};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use steadyloop_kube::{Client, Kubeconfig};
use tempfile::TempDir;

use crate::command::{Served, get, repository, run, send, steadyloop};

const CREATE: &str = "POST /api/v1/namespaces/default/configmaps";
const ONCE: &str = "up --nodes 0 --controllers= --until-converged --timeout 3m";

#[test]
fn only_the_token_gets_past_the_health_checks() {
    let served = Served::bare();
    let kubeconfig = fs::read_to_string(served.kubeconfig()).unwrap();
    let token = kubeconfig.split_whitespace().last().unwrap();
    let config = Kubeconfig::read([served.kubeconfig()]).unwrap().current().unwrap();
    for wrong in ["x", &token[1..], &format!("{token}0"), &token.to_uppercase()] {
        let stranger = Client::from_config(config.clone().token(wrong)).unwrap();
        for path in ["/api/v1/secrets", "/openapi/v3", "/version/../api/v1/secrets", "/"] {
            assert_eq!(get(&stranger, path)["reason"], "Unauthorized", "{path}");
        }
        assert_eq!(send(&stranger, "GET /healthz", "", "").unwrap().0, 200);
        assert_eq!(get(&stranger, "/version")["major"], "1");
    }
    assert_eq!(get(&served.client, "/api/v1/secrets")["kind"], "SecretList");
    assert!(!served.program.output().contains(token));
}

#[test]
fn what_cannot_be_read_or_is_not_served_gets_a_status() {
    let served = Served::bare();
    let (json, protobuf) = ("application/json", "application/vnd.kubernetes.protobuf");
    let unknown_kind = b"k8s\0\n\x09\n\x02v1\x12\x03Toy".to_vec();
    for (request, content_type, body, code) in [
        ("POST /api/v1/namespaces/default/pods/a/exec", json, vec![], 404),
        ("GET /api/v1/namespaces/default/pods/a/log", json, vec![], 404),
        ("GET /openapi/v3/apis/nothing/v1", json, vec![], 404),
        ("GET /metrics", json, vec![], 404),
        (CREATE, json, vec![b' '; (3 << 20) + 1], 413),
        (CREATE, json, vec![b'['; 100_000], 400),
        (CREATE, "application/yaml", vec![b'['; 100_000], 400),
        (CREATE, protobuf, b"k8s\0\n\x7f".to_vec(), 400),
        (CREATE, protobuf, unknown_kind, 415),
        (CREATE, "text/html", b"<p>".to_vec(), 415),
    ] {
        let (status, answer) = send(&served.client, request, content_type, body).unwrap();
        assert_eq!((status, &answer["code"]), (code, &code.into()), "{request}: {answer}");
        assert_eq!(answer["kind"], "Status");
    }
}

#[test]
fn an_apply_may_be_yaml() {
    let served = Served::bare();
    let request = "PATCH /api/v1/namespaces/default/configmaps/a?fieldManager=test";
    let yaml = "apiVersion: v1\nkind: ConfigMap\ndata:\n  k: v\n";
    let (status, answer) =
        send(&served.client, request, "application/apply-patch+yaml", yaml).unwrap();
    assert_eq!((status, &answer["data"]["k"]), (201, &"v".into()));
}

#[test]
fn the_kubeconfig_is_private_and_never_replaces_another_clusters() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("config");
    let up = || run(steadyloop(ONCE).arg("--write-kubeconfig").arg(&path), "");
    up().exits(0);
    fs::set_permissions(&path, Permissions::from_mode(0o644)).unwrap();
    up().exits(0);
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);

    for (text, cause) in [
        ("clusters: [{name: production}]\n", "would lose its cluster \"production\""),
        ("users: [{name: me}]\n", "would lose its user \"me\""),
        ("clusters: [{name: production}\n", "cannot be read"),
        ("kind: Pod\n", "something other than one kubeconfig"),
    ] {
        fs::write(&path, text).unwrap();
        up().exits(2).says(cause);
        assert_eq!(fs::read_to_string(&path).unwrap(), text);
    }
}

#[test]
fn an_address_in_use_is_named() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    let ran = run(steadyloop(ONCE).args(["--listen", &address]), "");
    ran.exits(2).says(&format!("cannot listen on {address}"));
}

fn go_run(program: &str) -> Command {
    let mut go = Command::new("go");
    go.current_dir(repository().join("tests/go")).args(["run", program]);
    go
}

#[test]
#[ignore = "needs Go"]
fn client_go_follows_writes_and_may_send_protobuf() {
    let served = Served::bare();
    (run(go_run("./informer").arg(served.kubeconfig()), "").exits(0))
        .prints("added listed updated watched deleted watched protobuf and JSON agree");
}

#[test]
#[ignore = "needs Go"]
fn the_protobuf_table_is_that_of_client_go() {
    let table = repository().join("crates/steadyloop-cluster/src/server/wire_table.txt");
    let generated = run(&mut go_run("./wiretable"), "").exits(0).stdout;
    assert!(generated == fs::read_to_string(table).unwrap(), "see tests/go/wiretable");
}
