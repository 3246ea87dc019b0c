//! One run of a credential plugin, which any number of requests can wait for.

use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use steadyloop::{Stop, Trigger};

use super::credentials::Credential;
use super::exec::ExecPlugin;
use super::misconfigured;
use crate::error::{ErrorKind, Result};

/// An exec plugin on a thread of its own. It keeps running when a request times out, because a
/// plugin slower than a Lease's renew deadline could otherwise never finish. Dropping this kills it.
pub(super) struct PluginRun {
    outcome: Arc<OnceLock<Result<Arc<Credential>>>>,
    finished: Stop,
    cancel: Trigger,
    thread: Option<JoinHandle<()>>,
}

impl PluginRun {
    /// Calls `keep` with the plugin's answer before the run counts as finished.
    pub(super) fn start(
        plugin: ExecPlugin,
        timeout: Duration,
        keep: impl FnOnce(Arc<Credential>) + Send + 'static,
    ) -> Result<Self> {
        let (cancel, cancelled) = Stop::new();
        let (finish, finished) = Stop::new();
        let outcome = Arc::new(OnceLock::new());
        let published = Arc::clone(&outcome);
        let run = move || {
            match published.get_or_init(|| plugin.run(&cancelled, timeout).map(Arc::new)) {
                Ok(credential) => keep(Arc::clone(credential)),
                Err(error) if error.kind() == ErrorKind::Stopped => {}
                // Logged here, because every request that waited for it may have timed out.
                Err(error) => log::warn!("{error}"),
            }
            finish.stop();
        };
        let thread = thread::Builder::new().name("credential-plugin".to_owned()).spawn(run);
        let thread = thread.map_err(|error| {
            misconfigured(format!("cannot start a thread for the credential plugin: {error}"))
        })?;
        Ok(Self { outcome, finished, cancel, thread: Some(thread) })
    }

    pub(super) fn has_finished(&self) -> bool {
        self.finished.is_stopped()
    }

    pub(super) fn wait(&self, stop: &Stop) -> Result<Arc<Credential>> {
        self.finished.or(stop).wait();
        stop.check()?;
        match self.outcome.get() {
            Some(Ok(credential)) => Ok(Arc::clone(credential)),
            Some(Err(error)) => Err(misconfigured(error.message())),
            None => Err(misconfigured("the credential plugin's thread panicked")),
        }
    }
}

impl Drop for PluginRun {
    fn drop(&mut self) {
        self.cancel.stop();
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}
