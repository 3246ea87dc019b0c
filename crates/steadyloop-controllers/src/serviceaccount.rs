//! Keeps a ServiceAccount called `default` in every namespace.

use k8s_openapi::api::core::v1::ServiceAccount;
use serde_json::json;
use steadyloop::{Action, Context, Controller, Sources};
use steadyloop_kube::{Client, Error, Informer, Kind, ObjectKey, Result};

use crate::namespace::Namespace;
use crate::requests::{create, is_namespace_ending};
use crate::view::AnyObject;

const NAME: &str = "default";

/// Gives each namespace its default ServiceAccount, and restores one that is deleted.
pub struct ServiceAccountController {
    client: Client,
    namespaces: Informer<Namespace>,
    accounts: Informer<AnyObject>,
}

impl ServiceAccountController {
    /// A controller for every namespace.
    pub fn new(client: &Client) -> Self {
        let accounts = client.dynamic(&Kind::of::<ServiceAccount>()).informer();
        Self { client: client.clone(), namespaces: client.informer(), accounts }
    }
}

impl Controller for ServiceAccountController {
    type Key = ObjectKey;
    type Error = Error;

    fn sources(&self) -> Sources<'_, ObjectKey> {
        let accounts = self.accounts.map(|AnyObject { meta }| {
            (meta.name() == NAME).then(|| ObjectKey::cluster(meta.namespace()))
        });
        Sources::new().with(self.namespaces.keys()).with(accounts)
    }

    fn reconcile(&self, key: &ObjectKey, cx: &Context) -> Result<Action> {
        let is_active = self.namespaces.get(key)?.is_some_and(|it| !it.meta.is_terminating());
        if !is_active || self.accounts.get(&ObjectKey::new(key.name(), NAME))?.is_some() {
            return Ok(Action::Done);
        }
        let account = json!({ "metadata": { "namespace": key.name(), "name": NAME } });
        match create::<ServiceAccount>(cx, &self.client, account) {
            Err(error) if !is_namespace_ending(&error) => Err(error),
            _ => Ok(Action::Done),
        }
    }
}
