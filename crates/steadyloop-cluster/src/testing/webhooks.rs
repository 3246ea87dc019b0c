//! Webhooks in a test cluster, called with no socket.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::json;
use steadyloop_kube::Client;
use steadyloop_kube::k8s_openapi::api::core::v1::Namespace;
use steadyloop_sim::{Process, Sim};
use steadyloop_store::{WebhookCall, WebhookCaller};
use steadyloop_webhook::Webhooks;

use super::TestCluster;
use super::objects::succeeded;
use crate::webhook_caller::successful_body;

/// The store's way to the handlers. Their processes own them, since each holds the store in turn.
#[derive(Default)]
pub(super) struct Routes(Mutex<Vec<Weak<Handlers>>>);

struct Handlers {
    webhooks: Webhooks,
    origin: String,
    sim: Sim,
    /// That of their process's latest life.
    client: Mutex<Client>,
}

impl TestCluster {
    /// Installs `webhooks` as in a real cluster: their namespace, their definitions and their
    /// manifests. From then on the store calls their handlers, and no other webhook.
    ///
    /// The process that is returned has their name. It keeps their certificates, and its client is
    /// the one that handlers get. The handlers answer even while it is down, as other replicas would.
    /// In a simulation, a call that a controller's write causes can fail as a read can. To see what
    /// happens when all are down, delete the Service.
    #[track_caller]
    pub fn webhooks(&self, webhooks: &Webhooks) -> Process {
        let handlers = Arc::new(Handlers {
            webhooks: webhooks.clone(),
            origin: webhooks.origin(),
            sim: self.sim.clone(),
            client: Mutex::new(self.client.clone()),
        });
        self.webhook_routes.0.lock().push(Arc::downgrade(&handlers));
        self.store.call_webhooks(Arc::clone(&self.webhook_routes) as _);
        if self.get::<Namespace>(webhooks.namespace()).is_none() {
            let metadata = json!({ "name": webhooks.namespace() });
            self.apply(json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": metadata }));
        }
        for definition in webhooks.definitions() {
            succeeded(self.client.install_definition(self.context(), &definition));
        }
        self.apply(webhooks.manifests());
        let process = self.process(webhooks.name(), move |client| {
            *handlers.client.lock() = client.clone();
            succeeded(handlers.webhooks.simulated_manager(client))
        });
        // The certificates take a few steps, each a millisecond after the last.
        self.advance(Duration::from_millis(10));
        process
    }
}

impl Routes {
    fn find<'a>(&self, url: &'a str) -> Option<(Arc<Handlers>, &'a str)> {
        self.0.lock().iter().rev().filter_map(Weak::upgrade).find_map(|handlers| {
            let path = url.strip_prefix(&handlers.origin).filter(|path| path.starts_with('/'))?;
            Some((handlers, path))
        })
    }
}

impl WebhookCaller for Routes {
    fn calls(&self, url: &str) -> bool {
        self.find(url).is_some()
    }

    fn call(&self, call: &WebhookCall) -> Result<Vec<u8>, String> {
        let (handlers, path) = self.find(&call.url).ok_or("the test has ended")?;
        let Handlers { webhooks, sim, .. } = &*handlers;
        // A failed conversion is a failed request or a broken watch, which are injected already.
        if !call.is_conversion {
            sim.read(format_args!("call webhook {}", &path[1..]), || ())
                .map_err(|fault| fault.to_string())?;
        }
        let client: Client = handlers.client.lock().clone();
        let cx = sim.context().with_timeout(call.timeout);
        let response = webhooks.answer(path, &call.body, &client, &cx);
        cx.stop().check().map_err(|_| "context deadline exceeded")?;
        successful_body(response)
    }
}
