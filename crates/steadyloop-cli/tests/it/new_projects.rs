//! The programs that `steadyloop new` writes, as `cargo xtask e2e` has built them.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use steadyloop_tests::{ControlPlane, Program, eventually, free_port};

use crate::command::run;

const NAME: &str = "new-operator";
const HOME: &str = "new-operator-system";

fn built(path: &str) -> PathBuf {
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name(path);
    assert!(path.exists(), "{path:?} is missing; run this test with `cargo xtask e2e`");
    path
}

/// A replica with the ServiceAccount's token, and the port of its webhooks.
fn start_replica(plane: &ControlPlane) -> (Program, u16) {
    let (port, observe_port) = (free_port(), free_port());
    let token = plane.kubectl(&["create", "token", NAME, "--namespace", HOME]);
    let cluster = json!({ "server": plane.server(), "certificate-authority": "ca.crt" });
    let account = json!({
        "current-context": NAME,
        "clusters": [{ "name": NAME, "cluster": cluster }],
        "users": [{ "name": NAME, "user": { "token": token.trim() } }],
        "contexts": [{ "name": NAME, "context": { "cluster": NAME, "user": NAME } }],
    });
    let kubeconfig = plane.folder().join(format!("account-{port}"));
    fs::write(&kubeconfig, account.to_string()).unwrap();
    let mut command = Command::new(built("debug/new-operator"));
    command.env("KUBECONFIG", kubeconfig).env("WEBHOOK_URL", format!("https://127.0.0.1:{port}"));
    command.env("WEBHOOK_ADDRESS", format!("127.0.0.1:{port}"));
    command.env("OBSERVE_ADDRESS", format!("127.0.0.1:{observe_port}"));
    (Program::spawn(&mut command, &plane.folder().join(format!("{port}.log"))), port)
}

/// There is no kubelet, so a URL stands in for the Service. Each `caBundle` is left to the operator.
fn route_webhooks_to(plane: &ControlPlane, port: u16) {
    for (kind, verb) in [("mutating", "default"), ("validating", "validate")] {
        let config =
            json!({ "url": format!("https://127.0.0.1:{port}/{verb}.v1.apps.example.com") });
        let patch =
            json!([{ "op": "replace", "path": "/webhooks/0/clientConfig", "value": config }]);
        plane.kubectl(&[
            "patch",
            &format!("{kind}webhookconfiguration/{NAME}"),
            "--type=json",
            &format!("--patch={patch}"),
        ]);
    }
}

/// The requests of the operator's account that were answered, and those that were forbidden.
fn audited(plane: &ControlPlane) -> (usize, Vec<String>) {
    let log = fs::read_to_string(plane.folder().join("audit.log")).unwrap();
    let events =
        Vec::from_iter(log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok()));
    let forbidden = events.iter().filter(|event| event["responseStatus"]["code"] == 403);
    (events.len(), forbidden.map(|event| event["responseStatus"]["message"].to_string()).collect())
}

#[test]
#[ignore = "needs a real control plane"]
fn a_new_operator_lives_its_whole_life_under_the_roles_from_its_tests() {
    let policy = tempfile::NamedTempFile::new().unwrap();
    let rule =
        json!({ "level": "Metadata", "users": [format!("system:serviceaccount:{HOME}:{NAME}")] });
    fs::write(
        &policy,
        json!({ "apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [rule] }).to_string(),
    )
    .unwrap();
    let plane = ControlPlane::start_with(&[
        "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
        "--audit-log-path=audit.log",
        &format!("--audit-policy-file={}", policy.path().display()),
    ]);
    let file =
        |name: &str| format!("--filename={}", built(&format!("new/{NAME}/{name}")).display());
    assert!(
        !fs::read_to_string(built("new/new-operator/deploy/2-rbac.yaml")).unwrap().contains('*')
    );
    plane.kubectl(&["apply", &file("deploy")]);
    let until = |object: &str, path: &str, wanted: &str| {
        eventually(&format!("{path} of {object} is {wanted}"), || {
            let output = format!("--output=jsonpath={{{path}}}");
            let args = Vec::from_iter(
                ["get", "--ignore-not-found", &output].into_iter().chain(object.split(' ')),
            );
            (plane.kubectl(&args) == wanted).then_some(())
        });
    };
    let kubectl = |args: &[&str]| {
        run(Program::command("kubectl").arg("--kubeconfig").arg(plane.kubeconfig()).args(args), "")
    };
    let apply_example = || {
        eventually("the webhooks answer", || {
            (kubectl(&["apply", &file("example.yaml")]).status == Some(0)).then_some(())
        });
    };
    let patch = |object: &str, patch: Value| {
        let patch = format!("--patch={patch}");
        plane.kubectl(&Vec::from_iter(
            ["patch", "--type=merge", &patch].into_iter().chain(object.split(' ')),
        ));
    };
    let (app, reason) = ("app.example.com/hello", ".status.conditions[0].reason");
    let greeting = ".spec.template.spec.containers[0].env[0].value";

    let (mut leader, port) = start_replica(&plane);
    route_webhooks_to(&plane, port);
    apply_example();
    until(app, ".spec.replicas", "1");
    until(app, reason, "RollingOut");
    let untagged = r#"--patch={"spec": {"image": "nginx"}}"#;
    kubectl(&["patch", app, "--type=merge", untagged]).exits(1).says("needs a tag");
    let status =
        json!({ "observedGeneration": 1, "replicas": 1, "updatedReplicas": 1, "readyReplicas": 1 });
    patch("deployment/hello --subresource=status", json!({ "status": status }));
    until(app, reason, "Running");

    // The second rollout repeats an event.
    patch("configmap/hello", json!({ "data": { "GREETING": "hi" } }));
    until("deployment/hello", greeting, "hi");
    until("events --field-selector=reason=RollingOut", ".items[*].count", "2");
    patch("deployment/hello", json!({ "metadata": { "ownerReferences": null } }));
    until("deployment/hello", ".metadata.ownerReferences[0].kind", "App");
    plane.kubectl(&["delete", "deployment/hello"]);
    until("deployment/hello", greeting, "hi");

    let (mut standby, port) = start_replica(&plane);
    assert!(leader.terminate().success(), "{}", leader.output());
    route_webhooks_to(&plane, port);
    apply_example();
    until("deployment/hello", greeting, "hello");

    let secret = format!("secret/{NAME}-webhook-certificates --namespace={HOME}");
    plane.kubectl(&Vec::from_iter(["delete"].into_iter().chain(secret.split(' '))));
    until(&secret, ".type", "Opaque");
    plane.kubectl(&["delete", app]);
    apply_example();
    let uid = plane.kubectl(&["get", app, "--output=jsonpath={.metadata.uid}"]);
    until("deployment/hello", ".metadata.ownerReferences[*].uid", &uid);
    assert!(standby.terminate().success(), "{}", standby.output());

    let (requests, forbidden) = audited(&plane);
    assert!(requests > 50, "the audit log has only {requests} requests");
    assert_eq!(forbidden, [""; 0]);
}

#[test]
#[ignore = "needs the project that `cargo xtask e2e` builds"]
fn a_new_service_does_what_its_readme_says() {
    let scratch = tempfile::tempdir().unwrap();
    let service = |args: &[&str]| {
        let mut command = Command::new(built("debug/new-service"));
        command.current_dir(scratch.path()).env("OBSERVE_ADDRESS", "127.0.0.1:0").args(args);
        command
    };
    let file = scratch.path().join("data/tenants/acme");
    run(&mut service(&["set", "acme", "gold"]), "").exits(0);
    let mut running = Program::spawn(&mut service(&[]), &scratch.path().join("log"));
    eventually("the file has the plan", || {
        fs::read_to_string(&file).ok().filter(|plan| plan == "gold")
    });
    run(&mut service(&["remove", "acme"]), "").exits(0);
    eventually("the file is gone", || (!file.exists()).then_some(()));
    assert!(running.terminate().success(), "{}", running.output());
}
