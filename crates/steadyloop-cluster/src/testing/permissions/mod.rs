//! RBAC from the tests: `access` says what a request needs, and `roles` what to grant for that.

mod access;
mod roles;

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};
use steadyloop_kube::k8s_openapi::api::core::v1::Namespace;
use steadyloop_kube::transport::http::Request;
use steadyloop_store::Store;

use super::TestCluster;
use access::Access;

/// The permissions that a program has needed under test, over any number of clusters and seeds.
/// Clones share one record.
///
/// ```
/// use steadyloop::Action;
/// use steadyloop_cluster::{Permissions, TestCluster};
/// use steadyloop_kube::k8s_openapi::api::core::v1::Pod;
/// use steadyloop_kube::{Reconciler, json};
///
/// let permissions = Permissions::new("census", "census-system");
/// let cluster = TestCluster::new();
/// cluster.record(&permissions);
/// cluster.controller("census", |client| Reconciler::new(client.api::<Pod>(), |_, _| Ok(Action::Done)));
/// cluster.settle();
///
/// let manifests = permissions.manifests();
/// let role = manifests.iter().find(|object| object["kind"] == "ClusterRole").unwrap();
/// assert_eq!(role["rules"], json!([{ "apiGroups": [""], "resources": ["pods"], "verbs": ["list", "watch"] }]));
/// ```
#[derive(Clone, Debug)]
#[doc(alias = "RBAC")]
pub struct Permissions {
    name: String,
    namespace: String,
    needed: Arc<Mutex<BTreeSet<Access>>>,
}

impl Permissions {
    /// An empty record, for a program that runs as the ServiceAccount `name` in `namespace`.
    pub fn new(name: &str, namespace: &str) -> Self {
        Self { name: name.to_owned(), namespace: namespace.to_owned(), needed: Arc::default() }
    }

    /// The Namespace, the ServiceAccount, and the least roles that allow all that was recorded, with
    /// their bindings. They have no wildcard, and their order does not depend on the requests'.
    ///
    /// A request gets a Role if it was in the program's own namespace, if its resource is watched in
    /// that namespace and not across the cluster, or if the program watches nothing across the
    /// cluster. Otherwise its namespace stands for all, so it goes in the ClusterRole.
    pub fn manifests(&self) -> Vec<Value> {
        let Self { name, namespace, needed } = self;
        let account = json!({
            "apiVersion": "v1", "kind": "ServiceAccount",
            "metadata": { "name": name, "namespace": namespace },
        });
        let roles = roles::manifests(name, namespace, &needed.lock());
        [self.home(), account].into_iter().chain(roles).collect()
    }

    pub(super) fn namespace(&self) -> &str {
        &self.namespace
    }

    /// Called before any fault can strike, since a request that is lost was still sent.
    pub(super) fn note_request<B>(&self, request: &Request<B>) {
        let Some(access) = Access::of(request) else { return };
        // A stream is asked for as a create, and its handshake is a `GET`.
        let is_stream: bool = request.headers().contains_key("sec-websocket-protocol");
        self.needed
            .lock()
            .extend(is_stream.then(|| access.with_verb("get")).into_iter().chain([access]));
    }

    /// Called after a request that took the store on from the version `before`.
    pub(super) fn note_effect<B>(&self, request: &Request<B>, store: &Store, before: u64) {
        let needed = Access::of(request).map(|access| access.for_effect(store, before));
        self.needed.lock().extend(needed.into_iter().flatten());
    }

    fn home(&self) -> Value {
        json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": self.namespace } })
    }
}

impl TestCluster {
    /// Records in `permissions` what the processes that are added from now on need. As in a pod,
    /// their clients have its namespace, which is created here.
    #[track_caller]
    pub fn record(&self, permissions: &Permissions) {
        if self.get::<Namespace>(&permissions.namespace).is_none() {
            self.apply(permissions.home());
        }
        *self.permissions.lock() = Some(permissions.clone());
    }
}
