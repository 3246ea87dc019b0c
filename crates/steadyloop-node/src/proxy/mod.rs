//! Forwards TCP and UDP from each Service's address to its ready endpoints.
//!
//! - A port keeps its listener, and its connections, while its endpoints change.
//! - Unless told otherwise, it listens on and dials loopback addresses only.
//! - Removing a port, or dropping the proxy, closes its connections and joins their threads.

mod balancer;
mod listener;
mod routes;
mod tcp;
mod udp;

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use k8s_openapi::api::core::v1::{Endpoints, Service};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use parking_lot::Mutex;
use steadyloop::{Action, Backoff, Config, Context, Controller, Sources};
use steadyloop_kube::{Client, Error, Index, Informer, Object, ObjectKey, Recorder, Result};

use listener::Listener;
use routes::{Port, Route};

/// The service proxy, as a controller of Services.
#[must_use]
pub struct Proxy {
    services: Informer<Service>,
    endpoints: Informer<Endpoints>,
    slices: Informer<EndpointSlice>,
    slices_of: Index<ObjectKey, EndpointSlice>,
    recorder: Recorder,
    allows_remote: bool,
    udp_idle: Duration,
    listeners: Mutex<BTreeMap<ObjectKey, BTreeMap<Port, Listener>>>,
}

impl Proxy {
    /// `recorder` hears of the ports that cannot be served.
    pub fn new(client: &Client, recorder: &Recorder) -> Self {
        let slices = client.informer();
        Self {
            services: client.informer(),
            endpoints: client.informer(),
            slices_of: slices.index(service_of),
            slices,
            recorder: recorder.named("service-proxy"),
            allows_remote: false,
            udp_idle: Duration::from_secs(30),
            listeners: Mutex::default(),
        }
    }

    /// Also listens on and dials addresses that are not loopback. Whoever may write Services and
    /// their endpoints can then reach whatever this machine can.
    pub fn allow_remote(self, allows_remote: bool) -> Self {
        Self { allows_remote, ..self }
    }

    /// How long a UDP session lasts with no datagram either way. By default 30 seconds.
    pub fn udp_idle(self, udp_idle: Duration) -> Self {
        Self { udp_idle, ..self }
    }

    fn wanted_routes(&self, service: &Service) -> Result<BTreeMap<Port, Route>> {
        let key = service.key();
        let (slices, endpoints) = (self.slices_of.get(&key)?, self.endpoints.get(&key)?);
        // The embedded API server's Service leads nowhere, and only root may listen on its port.
        if key == ObjectKey::new("default", "kubernetes")
            && slices.is_empty()
            && endpoints.is_none()
        {
            return Ok(BTreeMap::new());
        }
        let mut routes = routes::of_service(service, &slices, endpoints.as_deref());
        if !self.allows_remote {
            for address in routes::keep_to_loopback(&mut routes) {
                log::info!("service {key}: leaving out {address}, which is not loopback");
            }
        }
        Ok(routes)
    }

    /// Gives every route a listener, and returns the last failure to open one.
    fn follow(
        &self,
        cx: &Context,
        listeners: &mut BTreeMap<Port, Listener>,
        routes: BTreeMap<Port, Route>,
    ) -> Result<()> {
        listeners.retain(|port, listener| routes.contains_key(port) && listener.is_serving());
        let mut outcome = Ok(());
        for (port, route) in routes {
            if let Some(listener) = listeners.get(&port) {
                listener.reroute(route);
                continue;
            }
            match Listener::open(cx, port, route, self.udp_idle) {
                Ok(listener) => drop(listeners.insert(port, listener)),
                Err(error) => {
                    outcome = Err(Error::other(format!("cannot listen on {port}: {error}")));
                }
            }
        }
        outcome
    }
}

fn service_of(slice: &EndpointSlice) -> Option<ObjectKey> {
    Some(slice.key().sibling(slice.metadata.labels.as_ref()?.get("kubernetes.io/service-name")?))
}

impl Controller for Proxy {
    type Key = ObjectKey;
    type Error = Error;

    fn config(&self) -> Config {
        let backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(30));
        Config::new().name("service-proxy").backoff(backoff).sync_timeout(Duration::MAX)
    }

    fn sources(&self) -> Sources<'_, ObjectKey> {
        Sources::new()
            .with(self.services.keys())
            .with(self.endpoints.keys())
            .with(self.slices.map(service_of))
    }

    fn reconcile(&self, key: &ObjectKey, cx: &Context) -> Result<Action> {
        let service = self.services.get(key)?;
        let routes = service.as_deref().map(|service| self.wanted_routes(service)).transpose()?;
        // Taken out, so that closing one service's connections holds up no other service.
        let mut listeners = self.listeners.lock().remove(key).unwrap_or_default();
        let outcome = self.follow(cx, &mut listeners, routes.unwrap_or_default());
        if !listeners.is_empty() {
            self.listeners.lock().insert(key.clone(), listeners);
        }
        if let (Err(error), Some(service)) = (&outcome, service) {
            self.recorder.warning(cx, &*service, "CannotListen", error.to_string());
        }
        outcome.map(|()| Action::Done)
    }
}

impl fmt::Debug for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Proxy").field("allows_remote", &self.allows_remote).finish_non_exhaustive()
    }
}
