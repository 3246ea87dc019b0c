//! The service: `POST /TENANT` stores a message, and controllers deliver it at least once.
//!
//! Each tenant with messages has a controller of its own, so one that is throttled delays no other.

use std::collections::HashMap;
use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use steadyloop::{
    Action, BoxError, Config, Context, Controller, ControllerHandle, Limiter, Manager,
    ManagerHandle, Rate, Sources, source,
};

use crate::http::{self, Reply};
use crate::outbox::Outbox;

pub(crate) const WORKERS: usize = 2;
const POLL: Duration = Duration::from_millis(200);

pub(crate) fn run(
    outbox: Outbox,
    listen: SocketAddr,
    receiver: SocketAddr,
    cx: &Context,
) -> Result<(), BoxError> {
    let (outbox, manager) = (Arc::new(outbox), Manager::new());
    let tenants = Tenants {
        outbox: outbox.clone(),
        receiver,
        manager: manager.handle(),
        running: Mutex::default(),
    };
    // A task is started again with backoff, so a port that is still taken is only a delay.
    let manager = manager.controller(tenants).task("http", |cx| {
        let listener = TcpListener::bind(listen)?;
        println!("listening on {}", listener.local_addr()?);
        http::serve(&listener, cx, |path, body| accept(&outbox, path, body, cx))
    });
    Ok(manager.run_until(WORKERS, cx.stop())?)
}

fn accept(outbox: &Outbox, path: &str, body: &str, cx: &Context) -> Reply {
    let is_name =
        |name: &&str| !name.is_empty() && name.chars().all(|it| it.is_ascii_alphanumeric());
    let Some(tenant) = path.strip_prefix('/').filter(is_name) else {
        return Reply(404, None);
    };
    match outbox.insert(cx, tenant, body) {
        Ok(()) => Reply(202, None),
        Err(error) => {
            log::error!("cannot store a message: {error}");
            Reply(503, Some(1))
        }
    }
}

/// Starts a tenant's controller when it has messages, and stops it when it has none.
struct Tenants {
    outbox: Arc<Outbox>,
    receiver: SocketAddr,
    manager: ManagerHandle,
    running: Mutex<HashMap<String, ControllerHandle>>,
}

impl Controller for Tenants {
    type Key = String;
    type Error = BoxError;

    fn sources(&self) -> Sources<'_, String> {
        Sources::new().with(source::poll(POLL, |cx| self.outbox.tenants(cx)))
    }

    fn reconcile(&self, tenant: &String, cx: &Context) -> Result<Action, BoxError> {
        let has_messages = !self.outbox.ids(cx, tenant)?.is_empty();
        let mut running = self.running.lock().unwrap();
        if !has_messages {
            running.remove(tenant);
        } else if !running.contains_key(tenant) {
            let deliveries = Deliveries {
                tenant: tenant.clone(),
                outbox: self.outbox.clone(),
                receiver: self.receiver,
                limiter: Limiter::new(Rate::per_second(50.0).burst(5)),
            };
            running.insert(tenant.clone(), self.manager.start(deliveries));
        }
        Ok(Action::Done)
    }
}

/// Sends one tenant's rows to the receiver, and deletes each once it has been taken.
struct Deliveries {
    tenant: String,
    outbox: Arc<Outbox>,
    receiver: SocketAddr,
    limiter: Limiter,
}

impl Controller for Deliveries {
    type Key = i64;
    type Error = BoxError;

    fn sources(&self) -> Sources<'_, i64> {
        Sources::new().with(source::poll(POLL, |cx| self.outbox.ids(cx, &self.tenant)))
    }

    fn reconcile(&self, &id: &i64, cx: &Context) -> Result<Action, BoxError> {
        let Some(body) = self.outbox.body(cx, id)? else {
            return Ok(Action::Done);
        };
        self.limiter.acquire(cx)?;
        match http::post(self.receiver, &format!("/{}/{id}", self.tenant), &body)? {
            // A crash just here sends the message again, under the same id.
            Reply(200..300, _) => self.outbox.delete(cx, id).map(|()| Action::Done),
            Reply(_, Some(seconds)) => {
                let pause = Duration::from_secs(seconds);
                self.limiter.pause(cx, pause);
                Ok(Action::RequeueAfter(pause))
            }
            Reply(status, None) => Err(format!("the receiver answered {status}").into()),
        }
    }

    fn config(&self) -> Config {
        Config::new().name(format!("deliveries-{}", self.tenant))
    }
}
