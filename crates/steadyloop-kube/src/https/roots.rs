//! Following a certificate authority's file as it rotates.

use std::path::PathBuf;
use std::time::Instant;

use parking_lot::Mutex;
use steadyloop::Context;

use super::credentials::{DataOrFile, RELOAD_INTERVAL};
use super::misconfigured;
use crate::error::Result;

/// Reloads a CA bundle into the HTTP clients. While the file is unusable, the last roots stay.
pub(super) struct RootsFile {
    path: PathBuf,
    clients: [steadyloop_http::Client; 2],
    loaded: Mutex<Loaded>,
}

#[derive(Default)]
struct Loaded {
    pem: Vec<u8>,
    /// Counts changes, so that a failed handshake is retried only if the roots have changed since.
    generation: u64,
    next_reload: Option<Instant>,
}

impl RootsFile {
    pub(super) fn new(path: PathBuf, clients: [steadyloop_http::Client; 2]) -> Self {
        Self { path, clients, loaded: Mutex::default() }
    }

    /// Reloads once a minute, so that an authority that was removed is not trusted for long.
    /// Returns the generation in use.
    pub(super) fn reload_if_due(&self, cx: &Context) -> u64 {
        let mut loaded = self.loaded.lock();
        if loaded.next_reload.is_some_and(|due| cx.now() < due) {
            return loaded.generation;
        }
        loaded.next_reload = Some(cx.clock().deadline(RELOAD_INTERVAL));
        drop(loaded);
        if let Err(error) = self.try_reload() {
            log::warn!("keeping the last certificate authority: {error}");
        }
        self.loaded.lock().generation
    }

    /// Reloads at once, and returns the generation in use.
    pub(super) fn reload(&self) -> u64 {
        // This can run for every request, so an error is left for `reload_if_due` to log.
        let _ = self.try_reload();
        self.loaded.lock().generation
    }

    fn try_reload(&self) -> Result<()> {
        let pem = DataOrFile::File(self.path.clone()).bytes()?;
        let mut loaded = self.loaded.lock();
        if loaded.pem != pem {
            for client in &self.clients {
                let named = |error| misconfigured(format!("{}: {error}", self.path.display()));
                client.set_roots(&pem).map_err(named)?;
            }
            loaded.pem = pem;
            loaded.generation += 1;
        }
        Ok(())
    }
}
