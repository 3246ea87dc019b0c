//! `exec`, `attach` and port forwarding in a test cluster, answered by the test's scripts.

mod open;
mod scripted;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;
use steadyloop::Context;
use steadyloop_kube::ObjectKey;

use super::TestCluster;

type Script = dyn Fn(&PodCall) -> PodAnswer + Send + Sync;

/// By the subresource that they answer.
#[derive(Default)]
pub(super) struct Scripts(Mutex<BTreeMap<&'static str, Arc<Script>>>);

/// What a controller asks of a pod, for [`TestCluster::on_exec`] and its like.
#[derive(Clone)]
#[non_exhaustive]
pub struct PodCall {
    /// The pod, which is running.
    pub pod: ObjectKey,
    /// One of its containers. Empty for a port.
    pub container: String,
    /// For an exec, the program and its arguments.
    pub command: Vec<String>,
    /// For a port, its number.
    pub port: u16,
    /// What the controller has sent.
    pub input: Vec<u8>,
    /// The caller's context. Sleep on it to be slow.
    pub context: Context,
}

/// What a pod answers to a [`PodCall`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct PodAnswer {
    output: Vec<u8>,
    stderr: Vec<u8>,
    code: i32,
    failure: Option<String>,
    changed_nothing: bool,
}

impl PodAnswer {
    /// A command prints this and exits with 0, or a port replies with it.
    pub fn output(bytes: impl Into<Vec<u8>>) -> Self {
        Self { output: bytes.into(), ..Self::default() }
    }

    /// The command cannot be started, or the port refuses the connection.
    pub fn failure(why: &str) -> Self {
        Self { failure: Some(why.to_owned()), changed_nothing: true, ..Self::default() }
    }

    /// The command also prints this as an error.
    pub fn stderr(self, bytes: impl Into<Vec<u8>>) -> Self {
        Self { stderr: bytes.into(), ..self }
    }

    /// The command exits with this code.
    pub fn exit(self, code: i32) -> Self {
        Self { code, ..self }
    }

    /// The call only looked, as a health check does. Any other counts as a write, so a controller
    /// that repeats it never settles.
    pub fn changed_nothing(self) -> Self {
        Self { changed_nothing: true, ..self }
    }
}

impl TestCluster {
    /// Answers every `exec` from now on. `script` is called once for each, as soon as the input has
    /// ended or the controller waits for output.
    ///
    /// In a simulation the stream can fail to open, break before the script is called, or break
    /// after it with part of the output sent. Without a script, an `exec` is refused.
    pub fn on_exec(&self, script: impl Fn(&PodCall) -> PodAnswer + Send + Sync + 'static) {
        self.scripts.0.lock().insert("exec", Arc::new(script));
    }

    /// Like [`on_exec`](Self::on_exec), for `attach`.
    pub fn on_attach(&self, script: impl Fn(&PodCall) -> PodAnswer + Send + Sync + 'static) {
        self.scripts.0.lock().insert("attach", Arc::new(script));
    }

    /// Like [`on_exec`](Self::on_exec), for forwarded ports. `script` is called each time the
    /// controller waits for a reply, with what it has sent since the last. If that is nothing, the
    /// connection ends, except at the first read, which may be for a greeting.
    pub fn on_port_forward(&self, script: impl Fn(&PodCall) -> PodAnswer + Send + Sync + 'static) {
        self.scripts.0.lock().insert("portforward", Arc::new(script));
    }
}

impl fmt::Debug for PodCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("PodCall");
        fields
            .field("pod", &self.pod)
            .field("program", &self.command.first())
            .finish_non_exhaustive()
    }
}
