//! Running the command and the examples.

use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, fs};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use steadyloop::Context;
use steadyloop_kube::Client;
use steadyloop_kube::transport::http::Request;
use tempfile::{NamedTempFile, TempDir};

/// Long enough for an overloaded machine. Only a failing test waits it out.
const TIMEOUT: Duration = Duration::from_secs(120);

/// A path in this release's folder.
pub(crate) fn released(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Today's command, with `arguments` split at spaces.
pub(crate) fn steadyloop(arguments: &str) -> Command {
    let mut command = built("steadyloop");
    command.args(arguments.split_whitespace());
    command
}

pub(crate) fn example(name: &str) -> Command {
    built(&format!("examples/{}-{name}", env!("CARGO_PKG_NAME")))
}

fn built(path: &str) -> Command {
    let profile_folder = env::current_exe().unwrap().ancestors().nth(2).unwrap().to_owned();
    let mut command = Command::new(profile_folder.join(path));
    command.current_dir(released("")).stdin(Stdio::null()).env_remove("RUST_LOG");
    // No program may find the developer's own cluster.
    command.env("KUBECONFIG", released("absent")).env_remove("KUBERNETES_SERVICE_HOST");
    command
}

/// Runs `command` to its end, and returns its standard output.
#[track_caller]
pub(crate) fn exits(command: &mut Command, status: i32) -> String {
    let mut program = Program::spawn(command);
    program.ends_with(status);
    fs::read_to_string(&program.stdout).unwrap()
}

#[track_caller]
pub(crate) fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let cx = Context::background().with_timeout(TIMEOUT);
    // Not `Loop`, which would catch a failed assertion in `probe` and try again.
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(cx.sleep(Duration::from_millis(5)).is_ok(), "gave up waiting until {what}");
    }
}

/// A running program, which is killed when this is dropped.
pub(crate) struct Program {
    child: Child,
    description: String,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Program {
    pub(crate) fn spawn(command: &mut Command) -> Self {
        let stdout = NamedTempFile::new().unwrap();
        let stderr = NamedTempFile::new().unwrap();
        command.stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap());
        let description = format!("{command:?}");
        let child = command.spawn().unwrap_or_else(|error| panic!("{description}: {error}"));
        Self { child, description, stdout, stderr }
    }

    /// Waits for `probe` to give a value, and fails at once if the program ends.
    #[track_caller]
    pub(crate) fn until<T>(&mut self, what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
        eventually(what, || {
            assert_eq!(self.child.try_wait().unwrap(), None, "{}", self.report());
            probe()
        })
    }

    #[track_caller]
    pub(crate) fn stops_cleanly(mut self) {
        assert_eq!(self.child.try_wait().unwrap(), None, "{}", self.report());
        kill_process(Pid::from_child(&self.child), Signal::TERM).unwrap();
        self.ends_with(0);
    }

    #[track_caller]
    fn ends_with(&mut self, status: i32) {
        let ended =
            eventually(&format!("{} ends", self.description), || self.child.try_wait().unwrap());
        assert_eq!(ended.code(), Some(status), "{}", self.report());
    }

    fn report(&self) -> String {
        format!("{}\n{}", self.description, fs::read_to_string(&self.stderr).unwrap())
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// `steadyloop up` as an API server on loopback.
pub(crate) struct Server {
    pub(crate) program: Program,
    pub(crate) client: Client,
    pub(crate) kubeconfig: PathBuf,
    _folder: TempDir,
}

impl Server {
    pub(crate) fn start(up: &mut Command) -> Self {
        let folder = TempDir::new().unwrap();
        let kubeconfig = folder.path().join("kubeconfig");
        up.args(["--listen", "127.0.0.1:0", "--write-kubeconfig"]).arg(&kubeconfig);
        let mut program = Program::spawn(up);
        let client = program
            .until("it has written its kubeconfig", || Client::from_kubeconfig(&kubeconfig).ok());
        program.until("it answers", || get(&client, "/version"));
        Self { program, client, kubeconfig, _folder: folder }
    }
}

/// The JSON at `path`, if it is served.
pub(crate) fn get(client: &Client, path: &str) -> Option<Value> {
    let request = Request::get(path).body(Vec::new()).unwrap();
    let response = client.transport().send(&Context::background(), request).ok()?;
    response.status().is_success().then(|| serde_json::from_slice(response.body()).unwrap())
}
