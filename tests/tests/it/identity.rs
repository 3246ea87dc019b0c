//! Service accounts on a served cluster and in a `TestCluster`.

use std::fs;
use std::net::Ipv4Addr;
use std::path::Path;
use std::time::Duration;

use serde_json::{Value, json};
use steadyloop::{Action, Context, Controller, Sources, Stop};
use steadyloop_cluster::{Cluster, Manifests, StockControllers, TestCluster};
use steadyloop_kube::k8s_openapi::api::core::v1::{ConfigMap, Secret, Service};
use steadyloop_kube::transport::http::Request;
use steadyloop_kube::{Client, Informer, ObjectKey};

const ROBOT: &str = "
{apiVersion: v1, kind: ServiceAccount, metadata: {name: robot}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: robot}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: view}
subjects: [{kind: ServiceAccount, name: robot}]";
const TOKEN: &str = "/api/v1/namespaces/default/serviceaccounts/robot/token";

fn send(client: &Client, request: Request<Vec<u8>>) -> (u16, Value) {
    let response = client.transport().send(&Context::background(), request).unwrap();
    (response.status().as_u16(), serde_json::from_slice(response.body()).unwrap_or_default())
}

fn get(client: &Client, path: &str) -> u16 {
    send(client, Request::get(path).body(Vec::new()).unwrap()).0
}

fn post(client: &Client, path: &str, body: &Value) -> Value {
    let (code, answer) = send(client, Request::post(path).body(body.to_string().into()).unwrap());
    assert_eq!(code, 201, "{answer}");
    answer
}

fn token(client: &Client, spec: &Value) -> String {
    post(client, TOKEN, &json!({ "spec": spec }))["status"]["token"].as_str().unwrap().to_owned()
}

/// Serves the cluster in `folder` while `work` runs, which can make a client for any token.
fn serve<T>(folder: &Path, work: impl FnOnce(&Cluster, &dyn Fn(&str) -> Client) -> T) -> T {
    let none = StockControllers::new().select("").unwrap();
    let builder = Cluster::builder().nodes(0).stock_controllers(none).data_dir(folder.join("data"));
    let cluster = builder.listen((Ipv4Addr::LOCALHOST, 0)).build().unwrap();
    cluster.apply(&Manifests::parse("robot.yaml", ROBOT).unwrap()).unwrap();
    let kubeconfig = folder.join("kubeconfig");
    cluster.write_kubeconfig(&kubeconfig).unwrap();
    let text = fs::read_to_string(&kubeconfig).unwrap();
    let with_token = |token: &str| {
        let start = text.split_once("token: ").unwrap().0;
        fs::write(&kubeconfig, format!("{start}token: {token}\n")).unwrap();
        Client::from_kubeconfig(&kubeconfig).unwrap()
    };
    let manager = cluster.manager();
    std::thread::scope(|scope| {
        let (_stops_on_drop, stop) = Stop::new();
        scope.spawn(move || manager.run_until(1, &stop).unwrap());
        work(&cluster, &with_token)
    })
}

#[test]
fn a_token_has_its_accounts_rights_outlasts_a_restart_and_opens_no_other_cluster() {
    const PODS: &str = "/api/v1/namespaces/default/pods";
    let [folder, other] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let (issued, objects) = serve(folder.path(), |cluster, with_token| {
        let issued = token(cluster.client(), &json!({}));
        let robot = with_token(&issued);
        let paths =
            [PODS, "/apis", "/openapi/v3", "/api/v1/namespaces/default/secrets", "/api/v1/pods"];
        assert_eq!(paths.map(|path| get(&robot, path)), [200, 200, 200, 403, 403]);
        let logs =
            ["default", "kube-system"].map(|it| format!("/api/v1/namespaces/{it}/pods/a/log"));
        assert_eq!(logs.map(|path| get(&robot, &path)), [404, 403]);
        let as_administrator = Request::get(PODS).header("impersonate-user", "admin");
        let as_administrator = as_administrator.header("impersonate-group", "system:masters");
        assert_eq!(send(&robot, as_administrator.body(Vec::new()).unwrap()).0, 403);

        let foreign = token(cluster.client(), &json!({ "audiences": ["vault"] }));
        for refused in [&foreign, &issued[..issued.len() - 4], "a.b.c"] {
            assert_eq!(get(&with_token(refused), PODS), 401);
        }
        (issued, cluster.objects())
    });
    serve(other.path(), |_, with_token| assert_eq!(get(&with_token(&issued), PODS), 401));
    serve(folder.path(), |cluster, with_token| {
        assert_eq!(cluster.objects(), objects, "a restart changes no start-up object");
        assert_eq!(get(&with_token(&issued), PODS), 200);
        let account = Request::delete(TOKEN.trim_end_matches("/token")).body(Vec::new());
        assert_eq!(send(cluster.client(), account.unwrap()).0, 200);
        assert_eq!(get(&with_token(&issued), PODS), 401);
    });
}

#[test]
fn a_token_expires() {
    let cluster = TestCluster::builder().nodes(0).controllers([]).build();
    cluster.apply(ROBOT);
    let question = json!({ "spec": { "token": token(cluster.client(), &json!({ "expirationSeconds": 600 })) } });
    let status = |wait: u64| {
        cluster.advance(Duration::from_secs(wait));
        post(cluster.client(), "/apis/authentication.k8s.io/v1/tokenreviews", &question)["status"]
            .take()
    };
    assert_eq!(status(599)["authenticated"], true);
    assert_eq!(status(2)["error"], "service account token has expired");
}

#[test]
fn a_test_cluster_has_the_startup_objects_only_when_asked() {
    let counts = |cluster: &TestCluster| {
        (cluster.list::<Service>().len(), cluster.list::<ConfigMap>().len())
    };
    let cluster = TestCluster::new();
    assert_eq!(counts(&cluster), (0, 0));
    cluster.apply(ROBOT);
    let maps = |cluster: &TestCluster| {
        let path = "/api/v1/namespaces/default/configmaps";
        send(&cluster.client_as("robot"), Request::get(path).body(Vec::new()).unwrap())
    };
    let message = maps(&cluster).1["message"].to_string();
    assert!(message.contains("view\\\" not found"), "{message}");

    let cluster = cluster.with_startup_objects();
    cluster.settle();
    assert_eq!((counts(&cluster), maps(&cluster).0), ((1, 2), 200));
}

/// Makes a Secret for each ConfigMap.
struct Copier {
    client: Client,
    maps: Informer<ConfigMap>,
}

impl Controller for Copier {
    type Key = ObjectKey;
    type Error = steadyloop_kube::Error;

    fn sources(&self) -> Sources<'_, ObjectKey> {
        Sources::new().with(self.maps.keys())
    }

    fn reconcile(&self, key: &ObjectKey, cx: &Context) -> steadyloop_kube::Result<Action> {
        let secret = json!({ "metadata": { "namespace": key.namespace(), "name": key.name() } });
        self.client.api::<Secret>().create(cx, &serde_json::from_value(secret).unwrap())?;
        Ok(Action::Done)
    }
}

#[test]
fn a_controller_that_runs_as_an_account_works_once_its_role_is_whole() {
    let cluster = TestCluster::builder().nodes(0).controllers([]).build();
    let allow = |resources: &[&str]| {
        cluster.apply(json!({
            "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": { "name": "copier" },
            "rules": [{ "verbs": ["list", "watch", "create"], "apiGroups": [""], "resources": resources }],
        }));
    };
    cluster.apply(json!({
        "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRoleBinding", "metadata": { "name": "copier" },
        "roleRef": { "apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "copier" },
        "subjects": [{ "kind": "ServiceAccount", "namespace": "tools", "name": "copier" }],
    }));
    cluster.apply("{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}");
    allow(&["configmaps"]);
    cluster.controller_as("tools/copier", "copier", |client| Copier {
        client: client.clone(),
        maps: client.informer(),
    });
    cluster.advance(Duration::from_secs(5));
    assert!(cluster.list::<Secret>().is_empty());
    assert!(
        cluster.writes().iter().any(|write| write.contains("Forbidden")),
        "{:?}",
        cluster.writes()
    );

    allow(&["configmaps", "secrets"]);
    cluster.settle();
    assert_eq!(cluster.list::<Secret>().len(), 1);
}
