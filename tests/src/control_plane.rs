//! A real etcd and kube-apiserver on loopback, for the length of one test.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use rcgen::KeyPair;
use serde_json::{Value, json};
use steadyloop::{Context, Rate};
use steadyloop_kube::Client;
use steadyloop_kube::transport::http::Request;
use tempfile::TempDir;

use crate::authority::Authority;
use crate::program::{Program, eventually, free_port};

/// A cluster with RBAC, and with no nodes or controllers. Dropping it ends its programs and deletes
/// its files. Tests that use it are `#[ignore]`d, and run by `cargo xtask e2e`.
#[derive(Debug)]
pub struct ControlPlane {
    api_server: Option<Program>,
    etcd: Program,
    etcd_url: String,
    port: u16,
    flags: Vec<String>,
    token: String,
    authority: Authority,
    folder: TempDir,
}

impl ControlPlane {
    /// Starts one, and waits until it is ready.
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    /// With more flags for kube-apiserver, such as `--watch-cache=false`.
    pub fn start_with(flags: &[&str]) -> Self {
        let folder = tempfile::Builder::new().prefix("control-plane-").tempdir().unwrap();
        let etcd_url = format!("http://127.0.0.1:{}", free_port());
        let mut plane = Self {
            api_server: None,
            etcd: start_etcd(folder.path(), &etcd_url),
            etcd_url,
            port: free_port(),
            flags: flags.iter().map(|flag| (*flag).to_owned()).collect(),
            token: secret(),
            authority: Authority::generate(),
            folder,
        };
        plane.write_files();
        plane.restart_api_server();
        plane
    }

    /// An administrator's client, with no rate limit and informers of its own.
    pub fn client(&self) -> Client {
        Client::from_kubeconfig(self.kubeconfig()).unwrap().with_rate(Rate::UNLIMITED)
    }

    /// An administrator's kubeconfig.
    pub fn kubeconfig(&self) -> PathBuf {
        self.folder().join("kubeconfig")
    }

    /// Such as `https://127.0.0.1:20123`.
    pub fn server(&self) -> String {
        format!("https://127.0.0.1:{}", self.port)
    }

    /// The administrator's bearer token.
    pub fn token(&self) -> &str {
        &self.token
    }

    /// Signed the server's certificate, and is trusted for those of clients.
    pub fn authority(&self) -> &Authority {
        &self.authority
    }

    /// A folder that is deleted with the control plane. The authority is in its `ca.crt`.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Runs kubectl as the administrator and returns what it printed. Panics if it fails.
    #[track_caller]
    pub fn kubectl(&self, args: &[&str]) -> String {
        let mut kubectl = Program::command("kubectl");
        kubectl.arg("--kubeconfig").arg(self.kubeconfig());
        output_of(kubectl.arg("--cache-dir").arg(self.folder().join("kubectl")).args(args))
    }

    /// Starts kube-controller-manager with `flags`, such as `--controllers=replicaset`. It holds no
    /// election unless they say so, and runs until the result is dropped.
    pub fn controller_manager(&self, flags: &[&str]) -> Program {
        let mut command = Program::command("kube-controller-manager");
        command.arg("--kubeconfig").arg(self.kubeconfig());
        command.args(["--secure-port=0", "--leader-elect=false"]).args(flags);
        Program::spawn(&mut command, &self.folder().join("kube-controller-manager.log"))
    }

    /// Waits for so many nodes, and takes off the taint that a new one gets, as a node lifecycle
    /// controller would.
    pub fn remove_not_ready_taints(&self, nodes: usize) {
        let names = eventually("the nodes have registered", || {
            let names = self.kubectl(&["get", "nodes", "-o", "name"]);
            (names.lines().count() == nodes).then_some(names)
        });
        for name in names.lines() {
            self.kubectl(&["patch", name, "-p", r#"{"spec": {"taints": null}}"#]);
        }
    }

    /// The running kube-apiserver, to freeze or to measure.
    pub fn api_server(&mut self) -> &mut Program {
        self.api_server.as_mut().expect("the API server is running")
    }

    /// Kills kube-apiserver. The data stays in etcd.
    pub fn kill_api_server(&mut self) {
        self.api_server = None;
    }

    /// Kills kube-apiserver if it runs, starts it at the same address, and waits until it is ready.
    /// Watches from before then get a 410, unless nothing has changed.
    pub fn restart_api_server(&mut self) {
        self.kill_api_server();
        let log = self.folder().join("kube-apiserver.log");
        let mut server = Program::spawn(&mut self.api_server_command(), &log);
        let client = self.client();
        eventually("the API server is ready", || {
            assert_eq!(server.exit_status(), None, "kube-apiserver ended");
            let mut checks = ["/readyz", "/api/v1/namespaces/default"].into_iter();
            checks.all(|path| answers(&client, path)).then_some(())
        });
        self.api_server = Some(server);
    }

    /// Makes etcd forget its history. Started with `--watch-cache=false`, the server then answers
    /// 410 to a watch or a page from an earlier version.
    pub fn compact(&self) {
        let written = self.etcdctl(&["put", "compaction-marker", "now", "--write-out=json"]);
        let revision = &serde_json::from_str::<Value>(&written).unwrap()["header"]["revision"];
        self.etcdctl(&["compact", "--physical", &revision.to_string()]);
    }

    /// Saves a snapshot of etcd, for [`restore`](Self::restore).
    pub fn back_up(&self) {
        self.etcdctl(&["snapshot", "save", "backup.db"]);
    }

    /// Stops both servers and starts them from the snapshot, so that resource versions go back.
    pub fn restore(&mut self) {
        self.kill_api_server();
        self.etcd.terminate();
        fs::remove_dir_all(self.folder().join("etcd")).unwrap();
        self.etcdctl(&["snapshot", "restore", "backup.db", "--data-dir=etcd"]);
        self.etcd = start_etcd(self.folder(), &self.etcd_url);
        self.restart_api_server();
    }

    fn etcdctl(&self, args: &[&str]) -> String {
        let mut etcdctl = Program::command("etcdctl");
        output_of(
            etcdctl.current_dir(self.folder()).args(["--endpoints", &self.etcd_url]).args(args),
        )
    }

    fn write_files(&self) {
        let write = |name: &str, text: &str| fs::write(self.folder().join(name), text).unwrap();
        let (serving, signing) = (self.authority.issue("server"), KeyPair::generate().unwrap());
        write("ca.crt", &self.authority.pem());
        write("server.crt", &serving.pem);
        write("server.key", &serving.key);
        write("accounts.key", &signing.serialize_pem());
        write("accounts.pub", &signing.public_key_pem());
        write("tokens.csv", &format!("{},admin,1,\"system:masters\"\n", self.token));
        let authority = self.folder().join("ca.crt");
        let cluster = json!({ "server": self.server(), "certificate-authority": authority });
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "clusters": [{ "name": "test", "cluster": cluster }],
            "users": [{ "name": "admin", "user": { "token": self.token } }],
            "contexts": [{ "name": "test", "context": { "cluster": "test", "user": "admin" } }],
        });
        write("kubeconfig", &kubeconfig.to_string());
    }

    fn api_server_command(&self) -> Command {
        let mut command = Program::command("kube-apiserver");
        command.current_dir(self.folder()).args([
            &format!("--etcd-servers={}", self.etcd_url),
            &format!("--secure-port={}", self.port),
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--tls-cert-file=server.crt",
            "--tls-private-key-file=server.key",
            "--client-ca-file=ca.crt",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--service-account-key-file=accounts.pub",
            "--service-account-signing-key-file=accounts.key",
            "--service-account-issuer=https://127.0.0.1",
            "--service-cluster-ip-range=198.51.100.0/24",
            "--allow-privileged=true",
            "--disable-admission-plugins=ServiceAccount",
        ]);
        command.args(&self.flags);
        command
    }
}

fn start_etcd(folder: &Path, url: &str) -> Program {
    let peer = format!("http://127.0.0.1:{}", free_port());
    let mut command = Program::command("etcd");
    command.arg("--data-dir").arg(folder.join("etcd")).args([
        &format!("--listen-client-urls={url}"),
        &format!("--advertise-client-urls={url}"),
        &format!("--listen-peer-urls={peer}"),
        &format!("--initial-advertise-peer-urls={peer}"),
        &format!("--initial-cluster=default={peer}"),
        "--unsafe-no-fsync",
    ]);
    Program::spawn(&mut command, &folder.join("etcd.log"))
}

/// Other users of the machine can reach loopback too.
fn secret() -> String {
    let key = KeyPair::generate().unwrap();
    key.public_key_raw().iter().take(17).map(|byte| format!("{byte:02x}")).collect()
}

fn answers(client: &Client, path: &str) -> bool {
    let cx = Context::background().with_timeout(Duration::from_secs(10));
    let answer = client.transport().send(&cx, Request::get(path).body(Vec::new()).unwrap());
    answer.is_ok_and(|answer| answer.status().is_success())
}

#[track_caller]
fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}
