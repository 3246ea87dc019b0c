//! The store's handle, and the way of a request through it.

mod identity;
mod protection;
mod startup;

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use http::{Request, Response};

use crate::admission::relabelling_warning;
use crate::model::WebhookCaller;
use crate::model::{Catalog, Change, Object, Options, Resource, Result, json};
use crate::registry::{authorize_request, execute};
use crate::rest::{Body, Route, StreamingBody, discovery_document, document, parse, respond};
use crate::storage::{ClusterState, Disk, DiskError, Storage};

const FIRST_NAMESPACES: [&str; 4] = ["default", "kube-node-lease", "kube-public", "kube-system"];

/// A Kubernetes API server without the network. Clones share one store.
#[derive(Clone)]
pub struct Store {
    options: Options,
    storage: Arc<Storage>,
}

impl Store {
    /// A store in memory that holds only the four namespaces of a new cluster.
    pub fn new(options: Options) -> Self {
        let store = Self::of(ClusterState::new(options.history), None, options);
        store.create_first_namespaces();
        store.derive_token_key();
        store
    }

    /// The store that is kept in `folder`, which is made if need be. A write is answered, and shown to
    /// others, only once it is on disk.
    pub fn open(folder: impl AsRef<Path>, options: Options) -> Result<Self, DiskError> {
        let mut state = ClusterState::new(options.history);
        let disk = Disk::open(folder.as_ref(), &mut state, options.now().as_second())?;
        let store = Self::of(state, Some(disk), options);
        if !store.create_first_namespaces() {
            let why = "the first namespaces could not be written; is the disk full?";
            return Err(DiskError::Io(folder.as_ref().to_owned(), why.into()));
        }
        store.derive_token_key();
        Ok(store)
    }

    /// A separate store in memory that starts with this one's objects, for trying writes out.
    #[must_use]
    pub fn copy_in_memory(&self) -> Self {
        let options = Options { random: self.options.random.fork(), ..self.options.clone() };
        let copy = Self::of(self.storage.lock().copy(), None, options);
        if let Some(caller) = self.storage.webhooks.get() {
            copy.call_webhooks(Arc::clone(caller));
        }
        copy
    }

    /// From now on, calls the admission and conversion webhooks that its objects configure. A store
    /// keeps the first caller that it is given.
    pub fn call_webhooks(&self, caller: Arc<dyn WebhookCaller>) {
        self.storage.webhooks.get_or_init(|| caller);
    }

    /// Makes all the writes that were made to `trial`, a [copy](Self::copy_in_memory) of this store, at
    /// once. Returns false, having made none, if this store has changed since or cannot keep them.
    pub fn adopt(&self, trial: &Self) -> bool {
        let start: u64 = trial.storage.lock().compacted;
        let Some(changes) = trial.changes_since(start) else { return false };
        let adopted = self.storage.durably(|state| {
            let is_unchanged: bool = state.version == start;
            if is_unchanged {
                changes.into_iter().for_each(|change| state.commit(change));
            }
            Ok(is_unchanged)
        });
        adopted.unwrap_or(false)
    }

    fn of(state: ClusterState, disk: Option<Disk>, options: Options) -> Self {
        Self { options, storage: Arc::new(Storage::new(state, disk)) }
    }

    /// What [`set_credentials`](Self::set_credentials) last put into the data folder.
    pub fn credentials(&self) -> Result<Option<Vec<u8>>, DiskError> {
        self.storage.disk.as_ref().map_or(Ok(None), |disk| disk.database.lock().credentials())
    }

    /// Keeps a server's keys in the data folder, out of the API's reach. Without a folder it does nothing.
    pub fn set_credentials(&self, credentials: &[u8]) -> Result<(), DiskError> {
        self.storage
            .disk
            .as_ref()
            .map_or(Ok(()), |disk| disk.database.lock().set_credentials(credentials))
    }

    /// Whether they all exist now.
    fn create_first_namespaces(&self) -> bool {
        FIRST_NAMESPACES.iter().all(|name| {
            let body = json!({ "metadata": { "name": name } }).to_bytes();
            let request = Request::post("/api/v1/namespaces").body(body);
            !self.handle(&request.expect("the path is valid")).status().is_server_error()
        })
    }

    /// Answers a request. A failure is a response too, with a `Status` in its body.
    pub fn handle(&self, request: &Request<Vec<u8>>) -> Response<Body> {
        self.handle_streaming(request).map(|body| match body {
            StreamingBody::Plain(body) => body,
            StreamingBody::List(list) => list.into(),
        })
    }

    /// Like [`handle`](Self::handle), but leaves a large list to be printed as it is sent.
    #[doc(hidden)]
    pub fn handle_streaming(&self, request: &Request<Vec<u8>>) -> Response<StreamingBody> {
        let mut warnings: Vec<String> = Vec::new();
        let answer = self.answer(request, &mut warnings);
        respond(request, answer, &warnings)
    }

    /// Authorizes between parsing and executing, where the verb and its objects are known. Every
    /// user may read discovery.
    fn answer(
        &self,
        request: &Request<Vec<u8>>,
        warnings: &mut Vec<String>,
    ) -> Result<(u16, StreamingBody)> {
        // Built-in kinds need no lock, and are what most requests are for.
        let find = |group: &str, version: &str, plural: &str| {
            let builtin = Catalog::default().find(group, version, plural);
            builtin.or_else(|| self.storage.lock().catalog.find(group, version, plural))
        };
        let user = self.user_of(request)?;
        match parse(request, &self.options.clock, find)? {
            Route::Discovery(path) => {
                let found =
                    self.storage.durably(|state| discovery_document(&state.catalog, &path))?;
                Ok(document(200, &found))
            }
            Route::Objects(mut info, verb, presenter) => {
                info.user = user;
                authorize_request(&self.storage, &info, request.method().as_str(), &verb)?;
                warnings.extend(relabelling_warning(&info, &verb, &self.storage));
                let outcome = execute(&self.storage, &self.options, &info, *verb, warnings);
                warnings.append(&mut info.webhook_warnings.borrow_mut());
                let mut answer = presenter.present(outcome?);
                if let StreamingBody::Plain(Body::Watch(watch)) = &mut answer.1 {
                    watch.convert_by(&self.storage);
                }
                Ok(answer)
            }
        }
    }

    /// The version of the latest write. Each write adds one.
    pub fn version(&self) -> u64 {
        self.storage.lock().version
    }

    /// The writes after `version`, oldest first, or `None` if the history has lost some.
    pub fn changes_since(&self, version: u64) -> Option<Vec<Change>> {
        self.storage.lock().changes_since(version)
    }

    /// Every object, in order of resource, namespace and name.
    pub fn objects(&self) -> Vec<Arc<Object>> {
        self.storage.lock().every_object().cloned().collect()
    }

    /// The objects of a resource such as `pods` or `replicasets.apps`, in order of namespace and name.
    #[doc(hidden)]
    pub fn objects_of(&self, resource: &str) -> Vec<Arc<Object>> {
        self.storage.lock().objects(resource, "", "").cloned().collect()
    }

    /// Every kind that is served now, once for each of its API versions.
    pub fn resources(&self) -> Vec<Arc<Resource>> {
        self.storage.lock().catalog.all().cloned().collect()
    }

    /// Tells `listener` of each kind that has objects, and later of each that gets its first, until
    /// it returns false. It runs with the store locked, so it must not use the store.
    pub fn on_kind_in_use(&self, listener: impl Fn(&Resource) -> bool + Send + 'static) {
        self.storage.lock().on_kind_in_use(Box::new(listener));
    }

    /// Says which stock controllers run, by their short names. Only then do claims and volumes get
    /// protection finalizers, and does an eviction wait for a new disruption budget's status.
    #[doc(hidden)]
    pub fn set_controllers(&self, names: Vec<&'static str>) {
        for warning in self.stranded_finalizers(&names) {
            log::warn!("{warning}");
        }
        self.storage.lock().controllers = names;
    }

    /// Forgets the history, so that a watch or a page from an earlier version gets a 410.
    pub fn compact(&self) {
        self.storage.lock().compact();
    }

    /// Whether the reader of every open watch has taken all its events, and is blocked in
    /// [`Watch::next`](crate::rest::Watch::next) for more.
    pub fn watches_are_drained(&self) -> bool {
        self.storage.lock().watches_are_drained()
    }

    /// Ends every open watch after the events that it has queued, as a server's restart would.
    pub fn end_watches(&self) {
        self.storage.lock().end_watches();
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_disk_refuses_the_write_and_keeps_the_rest() {
        const MAPS: &str = "/api/v1/namespaces/default/configmaps";
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(folder.path(), Options::default()).unwrap();
        let create = |name: &str| {
            let body =
                json!({ "metadata": { "name": name }, "data": { "k": "v".repeat(100_000) } });
            store.handle(&Request::post(MAPS).body(body.to_bytes()).unwrap())
        };
        let limit_pages =
            |pages| store.storage.disk.as_ref().unwrap().database.lock().limit_pages(pages);
        let watch =
            store.handle(&Request::get(format!("{MAPS}?watch=1")).body(Vec::new()).unwrap());
        let Body::Watch(mut watch) = watch.into_body() else { panic!("not a watch") };
        let (version, objects) = (store.version(), store.objects().len());

        limit_pages(1);
        let Body::Bytes(status) = create("refused").into_body() else { panic!("a watch") };
        assert!(String::from_utf8(status).unwrap().contains("the disk is full"));
        assert_eq!((store.version(), store.objects().len()), (version, objects));
        assert!(!watch.is_ready() && store.changes_since(version).unwrap().is_empty());

        limit_pages(1000);
        assert_eq!(create("kept").status(), 201);
        assert!(watch.is_ready());
        drop(store);
        let reopened = Store::open(folder.path(), Options::default()).unwrap();
        assert_eq!((reopened.version(), reopened.objects().len()), (version + 1, objects + 1));
    }
}
