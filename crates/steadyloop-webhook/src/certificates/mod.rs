//! The certificate that a replica serves with: from files, or made by the replicas themselves.

mod files;
mod injection;
mod issue;
mod keeper;
mod rotation;

use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use steadyloop::Config;
use steadyloop_http::Identity;

pub(crate) use files::Files;
pub(crate) use issue::Keys;
pub(crate) use keeper::Keeper;

/// What a controller of this module tells the server.
#[derive(Default)]
pub(crate) struct Serving {
    identity: Mutex<Option<Identity>>,
    /// Never cleared: an outage of the API server must not take every replica out of the Service.
    is_ready: AtomicBool,
}

impl Serving {
    pub(crate) fn identity(&self) -> Option<Identity> {
        self.identity.lock().clone()
    }

    pub(crate) fn is_ready(&self) -> bool {
        self.is_ready.load(Ordering::Acquire)
    }

    fn set_identity(&self, identity: Identity) {
        let previous = self.identity.lock().replace(identity.clone());
        if previous.is_some_and(|previous| previous != identity) {
            log::info!("the webhooks are served with a new certificate");
        }
    }

    fn set_ready(&self) {
        self.is_ready.store(true, Ordering::Release);
    }
}

fn controller_config() -> Config {
    Config::new().name("webhook-certificates").workers(1).on_every_replica()
}
