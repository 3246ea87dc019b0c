use std::ffi::OsStr;
use std::process::Command;
use std::{env, fs};

use k8s_openapi::api::coordination::v1::Lease;
use serde_json::json;
use steadyloop::Context;
use steadyloop_kube::ObjectKey;
use steadyloop_tests::{ControlPlane, Program, eventually};

use crate::scenarios;

fn start(plane: &ControlPlane, example: &str, kubeconfigs: impl AsRef<OsStr>) -> Program {
    let examples = env::current_exe().unwrap().ancestors().nth(2).unwrap().join("examples");
    let log = plane.folder().join(format!("{example}.log"));
    Program::spawn(Command::new(examples.join(example)).env("KUBECONFIG", kubeconfigs), &log)
}

fn until(what: &str, holds: &dyn Fn() -> bool) {
    eventually(what, || holds().then_some(()));
}

#[test]
#[ignore = "needs a real control plane"]
fn the_budget_controller_works_on_a_real_server() {
    let plane = ControlPlane::start();
    let _running = start(&plane, "budgets", plane.kubeconfig());
    scenarios::a_budget_is_made_and_restored(&plane.client(), &until);
}

#[test]
#[ignore = "needs a real control plane"]
fn the_operator_works_on_a_real_server_within_its_rbac_manifest_and_hands_over() {
    const NAME: &str = "website-operator";
    let strict = "--enable-admission-plugins=OwnerReferencesPermissionEnforcement";
    let plane = ControlPlane::start_with(&[strict]);
    let (client, cx) = (plane.client(), Context::background());
    let manifest =
        |name: &str| format!("--filename={}/operator/{name}", env!("CARGO_MANIFEST_DIR"));
    plane.kubectl(&["apply", &manifest("rbac.yaml")]);
    let token = plane.kubectl(&["create", "token", NAME, "--namespace", NAME]);
    let account = json!({
        "current-context": NAME,
        "users": [{ "name": NAME, "user": { "token": token } }],
        "contexts": [{ "name": NAME, "context": { "cluster": "test", "user": NAME, "namespace": NAME } }],
    });
    let files = [plane.folder().join("absent"), plane.folder().join("account"), plane.kubeconfig()];
    fs::write(&files[1], account.to_string()).unwrap();
    let kubeconfigs = env::join_paths(files).unwrap();
    let holder = || {
        let lease = client.api::<Lease>().get(&cx, &ObjectKey::new(NAME, NAME)).unwrap();
        lease?.spec?.holder_identity.filter(|holder| !holder.is_empty())
    };

    let mut leader = start(&plane, "operator", &kubeconfigs);
    let first = eventually("it leads", holder);
    let _standby = start(&plane, "operator", &kubeconfigs);
    scenarios::a_website_is_served_and_cleaned_up(&client, NAME, &until);
    assert!(leader.terminate().success());
    assert_ne!(holder(), Some(first));
    plane.kubectl(&["apply", &manifest("hello.yaml")]);
    plane.kubectl(&["wait", "--for=condition=Ready", "website/hello", "--timeout=180s"]);
    assert!(!leader.output().contains("forbidden"), "{}", leader.output());
}
