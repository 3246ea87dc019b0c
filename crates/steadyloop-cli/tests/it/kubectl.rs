//! The real kubectl, with no special flags, against `steadyloop up`.

use std::process::Command;

use steadyloop_tests::{Program, eventually};

use crate::command::{Ran, Served, WIDGET_DEFINITION, repository, run, steadyloop, web};

struct Kubectl(Served);

impl Kubectl {
    fn start() -> Self {
        Self(Served::start(&mut steadyloop("up")))
    }

    fn with_shop() -> Self {
        let kubectl = Self::start();
        kubectl.ok("apply -f examples/manifests/shop").prints("deployment.apps/web created");
        kubectl.rolled_out();
        kubectl
    }

    fn command(&self, args: &str) -> Command {
        let mut command = Program::command("kubectl");
        command.current_dir(repository()).env("KUBECONFIG", self.0.kubeconfig());
        command.env("KUBECACHEDIR", self.0.folder.path()).args(args.split_whitespace());
        command
    }

    /// Succeeds, and has nothing to warn of.
    #[track_caller]
    fn feed(&self, args: &str, stdin: &str) -> Ran {
        let ran = run(&mut self.command(args), stdin).exits(0);
        assert_eq!(ran.stderr, "", "{args}");
        ran
    }

    #[track_caller]
    fn ok(&self, args: &str) -> Ran {
        self.feed(args, "")
    }

    #[track_caller]
    fn refused(&self, args: &str, stdin: &str) -> Ran {
        run(&mut self.command(args), stdin).exits(1)
    }

    #[track_caller]
    fn rolled_out(&self) {
        self.ok("rollout status deployment/web --timeout=3m").prints("successfully rolled out");
    }
}

#[test]
#[ignore = "needs kubectl"]
fn get_describe_wait_logs_and_explain() {
    let kubectl = Kubectl::with_shop();
    kubectl.ok("wait --for=condition=Complete job/migrate --timeout=3m").prints("condition met");
    kubectl.ok("get pods").prints("NAME READY STATUS RESTARTS AGE").prints("1/1 Running 0");
    kubectl.ok("get all --all-namespaces -o wide").prints("deployment.apps/web 3/3 3 3");
    kubectl.ok("get nodes").prints("node-0 Ready");
    kubectl.ok("describe deployment web").prints("3 desired | 3 updated");
    kubectl.ok("describe pods,services,nodes,namespaces,jobs,statefulsets").prints("Name: db-0");
    kubectl.ok("explain deployment.spec").prints("replicas <integer>");
    kubectl.ok("version").prints("Server Version: v1.34");
    assert_eq!(kubectl.ok("logs deployment/web --all-pods --prefix=false").stdout, "");
    kubectl.refused("logs db-0 --container other", "").says("other");
    kubectl.refused("exec db-0 -- true", "").says("does not serve pods/exec");
}

#[test]
#[ignore = "needs kubectl"]
fn patch_label_scale_set_image_rollout_and_delete() {
    let kubectl = Kubectl::with_shop();
    let container = "get deployment web -o jsonpath={.spec.template.spec.containers[0]}";
    kubectl.ok("label deployment web tier=front").prints("labeled");
    kubectl.ok("scale deployment --selector tier=front --replicas 2").prints("web scaled");
    kubectl.ok("set image deployment/web web=nginx:2").prints("image updated");
    kubectl.rolled_out();
    kubectl.ok("rollout history deployment/web").prints("1 <none> 2 <none>");
    kubectl.ok("rollout undo deployment/web").prints("rolled back");
    kubectl.rolled_out();
    let tty = r#"{"spec":{"template":{"spec":{"containers":[{"name":"web","tty":true}]}}}}"#;
    kubectl.ok(&format!("patch deployment web --patch {tty}"));
    kubectl.ok(container).prints(r#""image":"nginx:1.29""#).prints(r#""tty":true"#);
    kubectl.ok(r#"patch configmap web --type merge --patch {"data":{"a":"b"}}"#).prints("patched");
    kubectl.ok(r#"patch configmap web --type json --patch [{"op":"remove","path":"/data/a"}]"#);
    kubectl.ok("rollout restart deployment/web");
    kubectl.rolled_out();
    kubectl.ok("delete -f examples/manifests/shop --cascade=foreground --timeout=3m");
    kubectl.ok("get pods -o jsonpath={.items}").prints("[]");
}

#[test]
#[ignore = "needs kubectl"]
fn apply_on_either_side() {
    let kubectl = Kubectl::start();
    kubectl.feed("apply -f -", &web(1, "a: b")).prints("web created");
    kubectl.feed("apply -f -", &web(1, "a: b")).prints("replicaset.apps/web unchanged");
    kubectl.feed("apply -f -", &web(2, "").replace("80", "81")).prints("web configured");
    kubectl.ok("get service web -o jsonpath=[{.spec.ports[*].port}]").prints("[81]");
    kubectl.refused("apply --server-side --field-manager=other -f -", &web(3, "")).says("conflict");
    let forced = "apply --server-side --force-conflicts -f -";
    kubectl.feed(forced, &web(3, "").replace("80", "81")).prints("web serverside-applied");
    kubectl
        .refused("apply -f -", &web(1, "").replace("replicas", "replicsa"))
        .says("unknown field");
    let list =
        "apiVersion: v1\nkind: List\nitems: [{apiVersion: v1, kind: Secret, metadata: {name: a}}]";
    kubectl.feed("apply -f -", list).prints("secret/a created");
}

#[test]
#[ignore = "needs kubectl"]
fn create_sends_protobuf_and_get_watches() {
    let kubectl = Kubectl::start();
    let log = kubectl.0.folder.path().join("watch.log");
    let watch = Program::spawn(&mut kubectl.command("get namespaces --watch"), &log);
    let shows = |words| eventually(words, || watch.output().contains(words).then_some(()));
    shows("kube-system");
    for what in [
        "namespace shop",
        "configmap a --from-literal=k=v",
        "secret generic a --from-literal=k=v",
        "deployment a --image=web --replicas=0 --port=80",
        "cronjob a --image=web --schedule=@daily",
        "job a --from=cronjob/a",
        "service clusterip a --tcp=80:http",
        "quota a --hard=cpu=1500m",
        "role a --verb=get --resource=pods",
        "ingress a --rule=example.com/a=a:80",
    ] {
        kubectl.ok(&format!("create --namespace shop {what}")).prints("created");
    }
    let fields = "jsonpath={..data.k}/{..spec.replicas}/{..targetPort}/{..spec.hard.cpu}";
    let get = format!("get --namespace shop secret/a deployment/a service/a quota/a -o {fields}");
    kubectl.ok(&get).prints("dg==/0/http/1500m");
    kubectl.ok("delete namespace shop --timeout=3m");
    shows("Terminating");
}

#[test]
#[ignore = "needs kubectl"]
fn custom_resources() {
    let kubectl = Kubectl::start();
    let widget = |size| {
        format!(
            "apiVersion: example.com/v1\nkind: Widget\nmetadata: {{name: a}}\nspec: {{size: {size}}}"
        )
    };
    kubectl.feed("apply -f -", WIDGET_DEFINITION);
    kubectl.ok("wait --for=condition=Established crd/widgets.example.com");
    kubectl.feed("apply -f -", &widget("1")).prints("created");
    kubectl.feed("apply -f -", &widget("2")).prints("configured");
    kubectl.refused("apply -f -", &widget("big")).says("spec.size");
    kubectl.ok("get widgets").prints("NAME SIZE a 2");
    kubectl.ok("delete widget a").prints("deleted");
}
