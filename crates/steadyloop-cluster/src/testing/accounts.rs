//! Controllers that run as a service account.

use std::io;
use std::sync::Arc;

use steadyloop::{Context, Controller, Manager};
use steadyloop_kube::Client;
use steadyloop_kube::transport::http::{Request, Response};
use steadyloop_kube::transport::{Lines, Transport};
use steadyloop_sim::Process;
use steadyloop_store::User;

use super::{TestCluster, key_in_namespace};

impl TestCluster {
    /// Like [`controller`](Self::controller), but with only the rights that roles give to a service
    /// account, which is named as `name` or `namespace/name`. The ServiceAccount need not exist.
    pub fn controller_as<C: Controller + 'static>(
        &self,
        account: &str,
        name: &str,
        factory: impl Fn(&Client) -> C + Send + Sync + 'static,
    ) -> Process {
        self.process_as(account, name, move |client| Manager::new().controller(factory(client)))
    }

    /// Like [`controller_as`](Self::controller_as), for a manager with several, or with an election.
    pub fn process_as(
        &self,
        account: &str,
        name: &str,
        factory: impl Fn(&Client) -> Manager<'static> + Send + Sync + 'static,
    ) -> Process {
        let account: String = account.to_owned();
        self.process(name, move |client| factory(&signed_in(client, &account)))
    }

    /// Like [`client`](Self::client), with only the rights of a service account.
    pub fn client_as(&self, account: &str) -> Client {
        signed_in(&self.client, account)
    }

    /// Creates what a served cluster starts with: the stock roles, such as `view`, the `kubernetes`
    /// Service, the `system-` priority classes and two ConfigMaps in `kube-system`.
    #[must_use]
    pub fn with_startup_objects(self) -> Self {
        self.store.add_startup_objects(6443, "");
        self
    }
}

/// As in a pod, the client's namespace is the account's.
fn signed_in(client: &Client, account: &str) -> Client {
    let account = key_in_namespace(account);
    let user = Arc::new(User::service_account(account.namespace(), account.name()));
    Client::new(SignedIn { inner: Arc::clone(client.transport()), user })
        .with_namespace(account.namespace())
}

struct SignedIn {
    inner: Arc<dyn Transport>,
    user: Arc<User>,
}

impl SignedIn {
    fn sign(&self, mut request: Request<Vec<u8>>) -> Request<Vec<u8>> {
        request.extensions_mut().insert(Arc::clone(&self.user));
        request
    }
}

impl Transport for SignedIn {
    fn send(&self, cx: &Context, request: Request<Vec<u8>>) -> io::Result<Response<Vec<u8>>> {
        self.inner.send(cx, self.sign(request))
    }

    fn stream(
        &self,
        cx: &Context,
        request: Request<Vec<u8>>,
    ) -> io::Result<Response<Box<dyn Lines>>> {
        self.inner.stream(cx, self.sign(request))
    }
}
