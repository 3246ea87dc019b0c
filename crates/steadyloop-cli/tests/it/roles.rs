//! The roles and the Deployment in `examples/manifests/controllers`.

use std::fs;

use steadyloop_controllers::StockControllers;
use steadyloop_tests::{ControlPlane, Program, eventually};

use crate::command::{repository, run, steadyloop};

const EXAMPLE: &str = "examples/manifests/controllers";

/// Each ClusterRole's name, and the controllers that it claims to be enough for.
fn roles() -> Vec<(String, String)> {
    let up =
        format!("up --nodes 0 --controllers= --until-converged -o json -f {EXAMPLE}/rbac.yaml");
    let roles = run(&mut steadyloop(&up), "").exits(0).objects("ClusterRole");
    let claim = |role: &serde_json::Value| {
        let list = role["metadata"]["annotations"]["steadyloop/controllers"].as_str()?;
        Some((role["metadata"]["name"].as_str()?.to_owned(), list.to_owned()))
    };
    roles.iter().filter_map(claim).collect()
}

#[test]
fn every_controller_for_a_real_cluster_has_a_role() {
    let roles = roles();
    let mut covered: Vec<_> = roles.iter().flat_map(|(_, list)| list.split(',')).collect();
    let mut real: Vec<_> = StockControllers::catalogue().iter().map(|it| it.name()).collect();
    real.retain(|name| !name.starts_with("simulated-"));
    covered.sort_unstable();
    real.sort_unstable();
    assert_eq!(covered, real);
}

#[test]
#[ignore = "needs a real API server"]
fn each_role_alone_allows_all_that_its_controllers_do() {
    let plane = ControlPlane::start_with(&[
        "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
    ]);
    let cluster = Cluster(&plane);
    cluster.apply(&format!("{EXAMPLE}/rbac.yaml"));
    cluster.kubectl(&format!("apply --dry-run=server -f {}", repository().join(EXAMPLE).display()));

    // Each under an account of its own, since the broad roles would make up for any other.
    let roles = roles();
    for (role, _) in &roles {
        cluster.kubectl(&format!("create serviceaccount {role} -n kube-system"));
        cluster.kubectl(&format!(
            "create clusterrolebinding only-{role} --clusterrole={role} --serviceaccount=kube-system:{role}"
        ));
    }
    let flags = "--leader-elect=false --node-monitor-period=200ms --node-monitor-grace-period=4s \
                 --node-eviction-rate=100";
    let start = |(role, list): &(String, String)| {
        cluster.run_as(role, &format!("controllers --controllers={list} {flags}"))
    };
    let mut programs: Vec<_> = roles.iter().map(start).collect();
    let mut agent = steadyloop("agent --heartbeat=300ms --bind-pods=false --kubeconfig");
    let _agent = Program::spawn(agent.arg(plane.kubeconfig()), &plane.folder().join("agent.log"));

    cluster.apply("examples/manifests/shop");
    cluster.apply("crates/steadyloop-cli/tests/it/roles.yaml");
    lose_a_node(&cluster);
    change_the_workloads(&cluster);
    delete_a_namespace(&cluster);
    programs.iter_mut().for_each(was_refused_nothing);

    let deployment =
        fs::read_to_string(repository().join(EXAMPLE).join("deployment.yaml")).unwrap();
    let list = deployment.lines().find_map(|line| line.trim().strip_prefix("- --controllers="));
    let mut whole =
        cluster.run_as("steadyloop", &format!("controllers --controllers={}", list.unwrap()));
    cluster.kubectl("scale replicationcontroller/old --replicas=2");
    cluster.until("replicationcontroller/old", ".status.replicas", "2");
    was_refused_nothing(&mut whole);
}

fn was_refused_nothing(program: &mut Program) {
    assert_eq!(program.terminate().code(), Some(0));
    let output = program.output();
    let is_refusal = |line: &&str| line.contains("forbidden") && !line.contains("being terminated");
    assert_eq!(output.lines().find(is_refusal), None);
}

fn lose_a_node(cluster: &Cluster) {
    cluster.patch_status("pvc/disk -n doomed", r#"{"phase":"Bound"}"#);
    cluster.until("volumeattachments", ".items[*].spec.nodeName", "lost");
    let attachment = cluster.kubectl("get volumeattachments -o name");
    cluster.patch_status(&attachment, r#"{"attached":true}"#);
    cluster.until(
        "node/lost",
        ".status.volumesAttached[*].name",
        "kubernetes.io/csi/example.com^1",
    );
    cluster.until("pod/stray -n doomed", ".status.conditions[*].reason", "DeletionByTaintManager");
    cluster.kubectl("taint node lost node.kubernetes.io/out-of-service=down:NoExecute");
    cluster.until("pods -n doomed", ".items[*].metadata.name", "");
    cluster.until("volumeattachments", ".items[*].metadata.name", "");
    cluster.kubectl("delete node lost");
}

fn change_the_workloads(cluster: &Cluster) {
    cluster.until("deployment/web", ".status.readyReplicas", "3");
    cluster.until("poddisruptionbudget/web", ".status.disruptionsAllowed", "1");
    cluster.until("daemonset/logs", ".status.numberReady", "1");
    cluster.until("replicationcontroller/old", ".status.readyReplicas", "1");
    cluster.until("endpoints", ".items[*].metadata.name", "db web");
    cluster.until("endpointslices", ".items[*].metadata.ownerReferences[*].name", "db web");
    // Nothing binds its claim.
    cluster.until("pod/db-0", ".status.conditions[*].reason", "Unschedulable");
    cluster.until("events --field-selector=reason=FailedScheduling", ".items[0].type", "Warning");

    cluster.kubectl("set image deployment/web web=other");
    cluster.until(
        "deployment/web",
        ".metadata.annotations.deployment\\.kubernetes\\.io/revision",
        "2",
    );
    cluster.patch_status("cronjob/nightly", r#"{"lastScheduleTime":"2020-01-01T00:00:00Z"}"#);
    cluster.until("events --field-selector=reason=SawCompletedJob", ".items[0].type", "Normal");
    cluster.kubectl(r#"patch job/migrate -p {"spec":{"ttlSecondsAfterFinished":0}}"#);
    cluster.kubectl("scale statefulset/db replicationcontroller/old --replicas=0");
    cluster.kubectl(
        "delete cronjob/nightly daemonset/logs deployment/web --cascade=foreground --timeout=3m",
    );
    cluster.until("pods,jobs,replicasets", ".items[*].metadata.name", "");
}

fn delete_a_namespace(cluster: &Cluster) {
    cluster.until("serviceaccounts -n doomed", ".items[*].metadata.name", "default");
    cluster.until("quota/maps -n doomed", ".status.used.configmaps", "1");
    cluster.kubectl("delete namespace doomed --wait=false");
    let remaining = r#".status.conditions[?(@.type=="NamespaceFinalizersRemaining")].status"#;
    cluster.until("namespace/doomed", remaining, "True");
    cluster.kubectl(r#"patch configmap/held -n doomed -p {"metadata":{"finalizers":null}}"#);
    cluster.until("namespace/doomed", ".metadata.name", "");
}

struct Cluster<'a>(&'a ControlPlane);

impl Cluster<'_> {
    /// `args` are split at spaces.
    fn kubectl(&self, args: &str) -> String {
        self.0.kubectl(&Vec::from_iter(args.split_whitespace()))
    }

    fn apply(&self, path: &str) {
        self.0.kubectl(&["apply", "-f", repository().join(path).to_str().unwrap()]);
    }

    fn patch_status(&self, object: &str, status: &str) {
        self.kubectl(&format!(
            r#"patch {object} --subresource=status --type=merge -p {{"status":{status}}}"#
        ));
    }

    fn until(&self, objects: &str, path: &str, wanted: &str) {
        let get = format!("get {objects} --ignore-not-found -o jsonpath={{{path}}}");
        let what = format!("{path} of {objects} is {wanted:?}");
        eventually(&what, || (self.kubectl(&get) == wanted).then_some(()));
    }

    fn run_as(&self, account: &str, args: &str) -> Program {
        let Self(plane) = self;
        let token = self.kubectl(&format!("create token {account} -n kube-system"));
        let kubeconfig = plane.folder().join(account);
        let as_administrator = fs::read_to_string(plane.kubeconfig()).unwrap();
        fs::write(&kubeconfig, as_administrator.replace(plane.token(), token.trim())).unwrap();
        let mut command = steadyloop(args);
        command.arg("--kubeconfig").arg(&kubeconfig).env("RUST_LOG", "steadyloop=debug");
        Program::spawn(&mut command, &kubeconfig.with_extension("log"))
    }
}
