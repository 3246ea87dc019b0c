//! Metrics, health checks and a live page for a steadyloop [`Manager`].
//!
//! ```
//! use steadyloop::Manager;
//!
//! let manager = steadyloop_observe::serve(Manager::new(), "127.0.0.1:0")?;
//! # std::io::Result::Ok(())
//! ```
//!
//! | path | gives |
//! |---|---|
//! | `/` | a live page: what needs attention, each controller, and each key's timeline |
//! | `/state.json` | that page's data; `?key=TEXT` searches the keys |
//! | `/metrics` | Prometheus metrics, under client-go's and controller-runtime's names |
//! | `/healthz`, `/readyz` | named checks, with status 200 or 503 |
//! | `/retry`, `/pause`, `/resume` | the page's [controls](Observe::controls), if they are turned on |
//!
//! [`Observe`] adds checks and metrics of your own, and gives [`Handlers`] to mount in another server.

mod controls;
mod handlers;
mod health;
mod histogram;
mod history;
mod metrics;
mod page;
mod query;
mod search;
mod state;
mod troubles;

use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use steadyloop::{BoxError, Manager};
pub use steadyloop_http::http;
use steadyloop_http::{Reply, Server};

use controls::Controls;
pub use handlers::Handlers;
use handlers::{Audience, Site};
use health::Check;
use history::History;

const MAX_CONNECTIONS: usize = 64;
/// Browsers send the cookies of everything else on the same host.
const MAX_HEAD: usize = 32 * 1024;
const SLOW_CLIENT: Duration = Duration::from_secs(10);

type MetricsText = Box<dyn Fn() -> String + Send + Sync>;

/// Serves the metrics, the checks and the page on `address` for as long as `manager` runs.
///
/// The address is bound now. See [`Observe::listen`] for who may see keys and errors.
pub fn serve<'a>(manager: Manager<'a>, address: impl ToSocketAddrs) -> io::Result<Manager<'a>> {
    Ok(Observe::new().listen(address)?.attach(manager).0)
}

/// What to serve about a manager.
///
/// ```
/// use steadyloop::Manager;
/// use steadyloop_observe::Observe;
///
/// let observe = Observe::new().ready_check("disk", || std::fs::metadata(".").map(drop));
/// let (manager, _) = observe.listen("127.0.0.1:0")?.attach(Manager::new());
/// # std::io::Result::Ok(())
/// ```
#[derive(Default)]
#[must_use]
pub struct Observe {
    health_checks: Vec<Check>,
    ready_checks: Vec<Check>,
    metrics: Vec<MetricsText>,
    recorded: Arc<metrics::Recorded>,
    show_keys: bool,
    controls: Controls,
    server: Option<Server>,
}

impl Observe {
    /// Only what the manager itself reports.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a check to `/healthz`, whose failure should get the process restarted.
    pub fn health_check<E: Into<BoxError>>(
        mut self,
        name: &str,
        check: impl Fn() -> Result<(), E> + Send + Sync + 'static,
    ) -> Self {
        self.health_checks.push(Check::new(name, check));
        self
    }

    /// Adds a check to `/readyz`, whose failure should keep traffic away.
    pub fn ready_check<E: Into<BoxError>>(
        mut self,
        name: &str,
        check: impl Fn() -> Result<(), E> + Send + Sync + 'static,
    ) -> Self {
        self.ready_checks.push(Check::new(name, check));
        self
    }

    /// Adds metrics of your own to `/metrics`. `text` returns them in Prometheus's text format.
    ///
    /// A `process_`, `rest_client_` or webhook family that `text` has replaces the built-in one.
    pub fn metrics(mut self, text: impl Fn() -> String + Send + Sync + 'static) -> Self {
        self.metrics.push(Box::new(text));
        self
    }

    /// Shows keys and errors, which may hold users' data, to everyone who can reach the handlers.
    pub fn show_keys(self, show_keys: bool) -> Self {
        Self { show_keys, ..self }
    }

    /// Gives the page buttons that retry a key, and pause and resume a controller. Off by default.
    ///
    /// There is no authentication: everyone who can reach the handlers can use them. Another site
    /// cannot, through a visitor's browser. Retrying needs keys to be [shown](Self::show_keys).
    pub fn controls(mut self, are_on: bool) -> Self {
        self.controls.are_on = are_on;
        self
    }

    /// Lets the [controls](Self::controls) be used from a page at this host, such as `ops.example.com`.
    ///
    /// Otherwise they need `localhost` or an IP address, since any site can point its own name at this server.
    /// A listener on a loopback address also serves its page under this name.
    pub fn control_host(mut self, host: &str) -> Self {
        self.controls.hosts.push(host.to_owned());
        self
    }

    /// Binds `address` now, to serve on it for as long as the manager runs.
    ///
    /// On a loopback address keys and errors are shown, and the page refuses a `Host` that is not
    /// loopback. On any other they are hidden, unless [`show_keys`](Self::show_keys) is set.
    pub fn listen(self, address: impl ToSocketAddrs) -> io::Result<Self> {
        let server = Server::bind(address)?
            .max_connections(MAX_CONNECTIONS)
            .max_head(MAX_HEAD)
            .max_body(0)
            .read_timeout(SLOW_CLIENT)
            .write_timeout(SLOW_CLIENT);
        Ok(Self { server: Some(server), ..self })
    }

    /// The address that [`listen`](Self::listen) bound, with its port.
    pub fn address(&self) -> Option<SocketAddr> {
        self.server.as_ref().map(Server::local_addr)
    }

    /// Starts observing `manager`. Returns it, and the handlers for a server of your own, which
    /// without [`listen`](Self::listen) hide keys and errors unless asked to show them.
    pub fn attach(mut self, manager: Manager<'_>) -> (Manager<'_>, Handlers) {
        let audience = Audience::of(self.address().map(|address| address.ip()), self.show_keys);
        let (server, history) = (self.server.take(), Arc::<History>::default());
        let mut manager = manager.observer(Arc::clone(&history)).meter(self.recorded.clone());
        let handlers =
            Handlers(Arc::new(Site { manager: manager.handle(), history, audience, extras: self }));
        if let Some(server) = server {
            let handlers = handlers.clone();
            manager = manager.task("observe", move |cx| {
                server.serve(cx.stop(), |request, _| handlers.respond(&request).map(Reply::from))
            });
        }
        (manager, handlers)
    }
}

impl fmt::Debug for Observe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Observe").field("show_keys", &self.show_keys).finish_non_exhaustive()
    }
}
