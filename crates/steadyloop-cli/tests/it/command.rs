//! Running the binary, to its end or as a server.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;
use steadyloop::{Context, Rate};
use steadyloop_kube::Client;
use steadyloop_kube::transport::http::Request;
use steadyloop_tests::{Program, eventually};
use tempfile::TempDir;

/// The binary, run from the repository's root. `args` are split at spaces.
pub(crate) fn steadyloop(args: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_steadyloop"));
    command.current_dir(repository()).env_remove("RUST_LOG").args(args.split_whitespace());
    command
}

pub(crate) fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// How a program ended.
#[derive(Debug)]
pub(crate) struct Ran {
    pub(crate) status: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

pub(crate) fn run(command: &mut Command, stdin: impl AsRef<[u8]>) -> Ran {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    // It may stop reading early.
    let _ = child.stdin.take().unwrap().write_all(stdin.as_ref());
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ran { status: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
}

impl Ran {
    #[track_caller]
    pub(crate) fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "{}{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub(crate) fn says(self, words: &str) -> Self {
        assert!(self.stderr.contains(words), "expected {words:?} in\n{}", self.stderr);
        self
    }

    /// Columns may be any number of spaces apart.
    #[track_caller]
    pub(crate) fn prints(self, words: &str) -> Self {
        let stdout = self.stdout.split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(stdout.contains(words), "expected {words:?} in\n{}{}", self.stdout, self.stderr);
        self
    }

    /// The objects of one kind in the `List` on stdout.
    pub(crate) fn objects(&self, kind: &str) -> Vec<Value> {
        let list: Value = serde_json::from_str(&self.stdout).unwrap();
        assert_eq!(list["kind"], "List");
        list["items"].as_array().unwrap().iter().filter(|it| it["kind"] == kind).cloned().collect()
    }
}

/// `steadyloop up` as an API server.
pub(crate) struct Served {
    pub(crate) program: Program,
    pub(crate) client: Client,
    pub(crate) folder: TempDir,
}

impl Served {
    /// With no nodes and no controllers.
    pub(crate) fn bare() -> Self {
        Self::start(&mut steadyloop("up --nodes 0 --controllers="))
    }

    pub(crate) fn start(up: &mut Command) -> Self {
        Self::start_at(up, "127.0.0.1:0")
    }

    pub(crate) fn start_at(up: &mut Command, address: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let kubeconfig = folder.path().join("kubeconfig");
        up.args(["--listen", address, "--write-kubeconfig"]).arg(&kubeconfig);
        let mut program = Program::spawn(up, &folder.path().join("up.log"));
        eventually("it listens", || {
            assert_eq!(program.exit_status(), None);
            program.output().contains("listening on").then_some(())
        });
        let client = Client::from_kubeconfig(kubeconfig).unwrap().with_rate(Rate::UNLIMITED);
        Self { program, client, folder }
    }

    pub(crate) fn kubeconfig(&self) -> PathBuf {
        self.folder.path().join("kubeconfig")
    }
}

/// The status and the JSON of the answer, or `None` if there is no answer.
pub(crate) fn send(
    client: &Client,
    method_and_path: &str,
    content_type: &str,
    body: impl Into<Vec<u8>>,
) -> Option<(u16, Value)> {
    let (method, path) = method_and_path.split_once(' ').unwrap();
    let request = Request::builder().method(method).uri(path).header("content-type", content_type);
    let request = request.body(body.into()).unwrap();
    let response = client.transport().send(&Context::background(), request).ok()?;
    Some((response.status().as_u16(), serde_json::from_slice(response.body()).unwrap_or_default()))
}

pub(crate) fn get(client: &Client, path: &str) -> Value {
    send(client, &format!("GET {path}"), "", "").unwrap().1
}

/// A ReplicaSet called `web` and its Service, with these annotations on its pods.
pub(crate) fn web(replicas: usize, annotations: &str) -> String {
    format!(
        "\
apiVersion: apps/v1
kind: ReplicaSet
metadata: {{name: web}}
spec:
  replicas: {replicas}
  selector: {{matchLabels: {{app: web}}}}
  template:
    metadata: {{labels: {{app: web}}, annotations: {{{annotations}}}}}
    spec: {{containers: [{{name: web, image: web}}]}}
---
apiVersion: v1
kind: Service
metadata: {{name: web}}
spec: {{selector: {{app: web}}, ports: [{{port: 80}}]}}
"
    )
}

pub(crate) const WIDGET_DEFINITION: &str = "\
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Widget, plural: widgets}
  versions:
    - name: v1
      served: true
      storage: true
      additionalPrinterColumns: [{name: Size, type: integer, jsonPath: .spec.size}]
      schema:
        openAPIV3Schema:
          type: object
          properties: {spec: {type: object, properties: {size: {type: integer}}}}
";
