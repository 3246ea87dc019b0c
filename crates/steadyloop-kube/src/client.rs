//! The handle on one cluster.

use std::fmt;
use std::sync::Arc;

use steadyloop::{Context, Limiter, Rate};

use crate::api::Api;
use crate::call::Call;
use crate::connection::Connection;
use crate::error::Result;
use crate::informer::{Informer, Registry};
use crate::kind::Kind;
use crate::object::{Object, Typed};
use crate::transport::Transport;
use crate::warnings::LogWarnings;

/// A blocking client of one cluster. Cheap to clone, and it starts no thread.
///
/// Clones share connections, the rate limit and [informers](Self::informer). A write made with a
/// reconcile's `cx` holds that key back until those informers show it, so the next reconcile never
/// reads a cache that is older than its own write.
///
/// ```no_run
/// use steadyloop::{Context, Rate};
/// use steadyloop_kube::Client;
/// use steadyloop_kube::k8s_openapi::api::core::v1::Node;
///
/// let client = Client::infer()?.with_field_manager("census").with_rate(Rate::per_second(5.0));
/// println!("{} nodes", client.api::<Node>().list(&Context::background())?.len());
/// # Ok::<(), steadyloop_kube::Error>(())
/// ```
#[derive(Clone)]
pub struct Client {
    pub(crate) connection: Connection,
    pub(crate) informers: Arc<Registry>,
    pub(crate) field_manager: Option<Arc<str>>,
    namespace: Arc<str>,
}

impl Client {
    /// A client over `transport`, with no rate limit and informers of its own.
    pub fn new(transport: impl Transport + 'static) -> Self {
        Self {
            connection: Connection {
                transport: Arc::new(LogWarnings::new(transport)),
                limiter: None,
            },
            informers: Arc::default(),
            field_manager: None,
            namespace: "default".into(),
        }
    }

    /// This client with a rate limit of its own. Watches and leases are never rate limited.
    #[must_use]
    #[doc(alias = "QPS")]
    pub fn with_rate(&self, rate: Rate) -> Self {
        let mut client = self.clone();
        client.connection.limiter = (rate != Rate::UNLIMITED).then(|| Limiter::new(rate));
        client
    }

    /// This client with `fieldManager` set on its writes. Without one, server-side
    /// apply uses `steadyloop`; two programs that apply to one object need different names.
    #[must_use]
    pub fn with_field_manager(&self, name: &str) -> Self {
        Self { field_manager: Some(name.into()), ..self.clone() }
    }

    /// This client with another default [namespace](Self::namespace).
    #[must_use]
    pub fn with_namespace(&self, namespace: &str) -> Self {
        Self { namespace: namespace.into(), ..self.clone() }
    }

    /// Where objects that name no namespace go: the kubeconfig context's, or the pod's own.
    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    /// Reads and writes of `K`'s kind, in every namespace.
    pub fn api<K: Typed>(&self) -> Api<K> {
        self.dynamic(&K::served_as())
    }

    /// Reads and writes of a kind that is known only at run time, usually decoded as
    /// [`DynamicObject`](crate::DynamicObject) or [`Metadata`](crate::Metadata).
    pub fn dynamic<K: Object>(&self, kind: &Kind) -> Api<K> {
        Api::new(self.clone(), kind.clone())
    }

    /// The shared cache of all objects of `K`'s kind. [`Api::informer`] gives narrower ones.
    pub fn informer<K: Typed>(&self) -> Informer<K> {
        self.api().informer()
    }

    /// The underlying transport, for requests that have no method here. Such requests
    /// bypass the rate limit and the informers.
    pub fn transport(&self) -> &Arc<dyn Transport> {
        &self.connection.transport
    }

    pub(crate) fn write(&self, cx: &Context, call: &Call<'_>) -> Result<Vec<u8>> {
        let outcome = self.connection.send(cx, call);
        self.informers.record_write(cx, &self.connection, call, &outcome);
        outcome.map_err(|failure| failure.error)
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("namespace", &self.namespace).finish_non_exhaustive()
    }
}
