//! Credential plugins: programs that print a token or a certificate.

use std::io::{self, Read};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};
use steadyloop::crossbeam_channel::{bounded, select};
use steadyloop::{Context, Stop, Stopped};

use super::credentials::{AuthConfig, Credential, DataOrFile, Expiry};
use super::misconfigured;
use crate::error::Result;

const MAX_OUTPUT: u64 = 1 << 20;

/// A kubeconfig's `exec` section. The program gets no standard input, and shares standard error.
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ExecPlugin {
    pub(super) command: PathBuf,
    pub(super) provide_cluster_info: bool,
    /// The `ExecCredential`'s `spec.cluster`, if `provideClusterInfo` is set.
    #[serde(skip)]
    pub(super) cluster: Option<Value>,
    api_version: String,
    args: Vec<String>,
    env: Vec<EnvVar>,
    install_hint: String,
    interactive_mode: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct EnvVar {
    name: String,
    value: String,
}

#[derive(Deserialize)]
struct ExecCredential {
    status: ExecCredentialStatus,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ExecCredentialStatus {
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
    expiration_timestamp: Option<jiff::Timestamp>,
}

impl ExecPlugin {
    pub(super) fn check(&self) -> Result<(), &'static str> {
        if self.command.as_os_str().is_empty() {
            Err("exec.command is missing")
        } else if !self.api_version.starts_with("client.authentication.k8s.io/") {
            Err("exec.apiVersion must be client.authentication.k8s.io/v1, or v1beta1")
        } else if self.interactive_mode == "Always" {
            Err("exec.interactiveMode is Always, but plugins are run with no terminal")
        } else {
            Ok(())
        }
    }

    pub(super) fn run(&self, stop: &Stop, timeout: Duration) -> Result<Credential> {
        let failed = |why: String| {
            misconfigured(format!("the credential plugin {} {why}", self.command.display()))
        };
        let mut child = self.command().spawn().map_err(|error| {
            failed(format!("cannot be run: {error}. {}", self.install_hint).trim_end().to_owned())
        })?;
        let limited = Context::new(stop).with_timeout(timeout);
        let output = output_of(&mut child, &limited).map_err(|error| {
            kill(&mut child);
            match (stop.is_stopped(), limited.stop().is_stopped()) {
                (true, _) => Stopped.into(),
                (_, true) => failed(format!("did not finish within {timeout:?}")),
                _ => failed(format!("failed: {error}")),
            }
        })?;
        // The parser's own message could quote the secret.
        let printed: ExecCredential = serde_json::from_slice(&output)
            .map_err(|_| failed("did not print an ExecCredential as JSON".to_owned()))?;
        printed.status.credential().map_err(|error| failed(format!("gave no credential: {error}")))
    }

    fn command(&self) -> Command {
        let mut request = json!({
            "apiVersion": self.api_version,
            "kind": "ExecCredential",
            "spec": { "interactive": false },
        });
        if let Some(cluster) = &self.cluster {
            request["spec"]["cluster"] = cluster.clone();
        }
        let mut command = Command::new(&self.command);
        command
            .args(&self.args)
            .envs(self.env.iter().map(|variable| (&variable.name, &variable.value)));
        command.env("KUBERNETES_EXEC_INFO", request.to_string());
        command.stdin(Stdio::null()).stdout(Stdio::piped());
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(&mut command, 0);
        command
    }
}

impl ExecCredentialStatus {
    fn credential(self) -> Result<Credential> {
        let data_or_file = |text: Option<String>| {
            text.filter(|text| !text.is_empty()).map(|text| DataOrFile::Data(text.into()))
        };
        let certificate =
            data_or_file(self.client_certificate_data).zip(data_or_file(self.client_key_data));
        let (token, certificate) = (data_or_file(self.token), certificate.map(Into::into));
        if token.is_none() && certificate.is_none() {
            return Err(misconfigured("it needs a token, or a certificate with its key"));
        }
        let expiry = self.expiration_timestamp.map_or(Expiry::Never, |end| Expiry::At(end.into()));
        Ok(Credential {
            expiry,
            ..AuthConfig { token, certificate, ..AuthConfig::default() }.read()?
        })
    }
}

/// What `child` printed before it exited with success.
fn output_of(child: &mut Child, cx: &Context) -> io::Result<Vec<u8>> {
    let stdout = child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
    let (sender, receiver) = bounded(1);
    // A read from a pipe cannot be stopped. This thread ends when the plugin is killed.
    thread::Builder::new().name("plugin-output".to_owned()).spawn(move || {
        let mut output = Vec::new();
        let _ = sender.send(stdout.take(MAX_OUTPUT).read_to_end(&mut output).map(|_| output));
    })?;
    let output = select! {
        recv(receiver) -> output => output.map_err(io::Error::other)??,
        recv(cx.stop().receiver()) -> _ => return Err(Stopped.into()),
    };
    loop {
        match child.try_wait()? {
            Some(status) if status.success() => return Ok(output),
            Some(status) => return Err(io::Error::other(status.to_string())),
            None => cx.sleep(Duration::from_millis(2))?,
        }
    }
}

/// Plugins are often shell scripts, whose own children would keep the pipe open.
fn kill(child: &mut Child) {
    #[cfg(unix)]
    {
        use rustix::process::{Pid, Signal, kill_process_group};
        let _ = kill_process_group(Pid::from_child(child), Signal::KILL);
    }
    let _ = child.kill();
    let _ = child.wait();
}
