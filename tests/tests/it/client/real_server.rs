//! What only a real server can show: TLS, RBAC, restarts and compaction.

use std::fs;
use std::time::Duration;

use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use serde_json::{Value, json};
use steadyloop::Context;
use steadyloop_kube::{Client, ClientConfig, ErrorKind, Logs, Metadata, Object};
use steadyloop_tests::{ControlPlane, eventually};

use super::{config_map, key, pod};

pub(super) fn client_as(plane: &ControlPlane, user: Value) -> Client {
    let mut kubeconfig: Value =
        serde_json::from_slice(&fs::read(plane.kubeconfig()).unwrap()).unwrap();
    kubeconfig["users"][0]["user"] = user;
    let path = plane.folder().join("other-kubeconfig");
    fs::write(&path, kubeconfig.to_string()).unwrap();
    Client::from_kubeconfig(path).unwrap()
}

pub(super) fn who_is(client: &Client, cx: &Context) -> String {
    let review = client.api().create(cx, &SelfSubjectReview::default()).unwrap().object().unwrap();
    review.status.unwrap().user_info.unwrap().username.unwrap()
}

#[test]
#[ignore = "needs a real control plane"]
fn the_server_knows_each_kind_of_credential() {
    let (plane, cx) = (ControlPlane::start(), Context::background());
    let write = |name: &str, text: &str| fs::write(plane.folder().join(name), text).unwrap();

    let carrier = plane.authority().issue("carrier");
    write("user.crt", &carrier.pem);
    write("user.key", &carrier.key);
    let by_files = json!({ "client-certificate": "user.crt", "client-key": "user.key" });
    let by_files = client_as(&plane, by_files);
    assert_eq!(who_is(&by_files, &cx), "carrier");
    let refusal = by_files.api::<Pod>().list(&cx).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Forbidden);
    assert!(refusal.to_string().starts_with("cannot list pods: "), "{refusal}");

    let printed = plane.folder().join("printed.json");
    let exec = json!({
        "apiVersion": "client.authentication.k8s.io/v1", "command": "cat", "args": [printed],
    });
    let by_plugin = client_as(&plane, json!({ "exec": exec }));
    for name in ["first", "second"] {
        let issued = plane.authority().issue(name);
        let status = json!({
            "clientCertificateData": issued.pem,
            "clientKeyData": issued.key,
            "expirationTimestamp": "2001-01-01T00:00:00Z",
        });
        write("printed.json", &json!({ "status": status }).to_string());
        assert_eq!(who_is(&by_plugin, &cx), name);
    }

    let disguised = json!({ "token": plane.token(), "as": "visitor", "as-user-extra": { "a.example/b": ["c"] } });
    assert_eq!(who_is(&client_as(&plane, disguised), &cx), "visitor");
    let stranger = client_as(&plane, json!({ "token": "wrong" }));
    assert_eq!(stranger.api::<Pod>().list(&cx).unwrap_err().kind(), ErrorKind::Unauthorized);
    let untrusting = Client::from_config(ClientConfig::new(&plane.server())).unwrap();
    assert_eq!(untrusting.api::<Pod>().list(&cx).unwrap_err().kind(), ErrorKind::Connection);

    let pods = plane.client().api::<Pod>();
    pods.create(&cx, &pod("unplaced")).unwrap();
    assert_eq!(pods.logs(&cx, &key("unplaced"), &Logs::new().tail(5)).unwrap().count(), 0);
    assert!(pods.logs(&cx, &key("absent"), &Logs::new()).is_err_and(|error| error.is_not_found()));
}

#[test]
#[ignore = "needs a real control plane"]
fn informers_outlive_a_compaction_a_restart_and_a_freeze() {
    let mut plane = ControlPlane::start_with(&["--watch-cache=false"]);
    let (client, cx) = (plane.client(), Context::background());
    let maps = client.api::<ConfigMap>().within("default");
    let create = |name: &str| maps.create(&cx, &config_map(name, json!({}))).unwrap();
    let old = create("early").version();
    let cache = client.api::<Metadata<ConfigMap>>().within("default").informer();
    let running = cache.start(&cx).unwrap();
    assert_eq!(cache.get(&key("early")).unwrap().unwrap().metadata.managed_fields, None);
    let shows = |name: &str| {
        eventually("the cache catches up", || {
            let keys: Vec<_> =
                cache.list().unwrap().iter().map(|map| Object::key(&**map)).collect();
            (keys == [key(name)]).then_some(())
        })
    };

    client.api().create(&cx, &pod("unrelated")).unwrap();
    plane.compact();
    let expired = maps.watch(&cx, &old).unwrap().next().unwrap().unwrap_err();
    assert_eq!(expired.kind(), ErrorKind::Expired);
    plane.restart_api_server();
    create("late");
    maps.delete(&cx, &key("early")).unwrap();
    shows("late");

    plane.api_server().freeze();
    let unanswered = maps.list(&cx.with_timeout(Duration::from_millis(100))).unwrap_err();
    assert_eq!(unanswered.kind(), ErrorKind::Stopped);
    drop(running);
    assert_eq!(cache.list().unwrap_err().kind(), ErrorKind::NotSynced);
}
