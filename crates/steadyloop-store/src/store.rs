//! The store's handle, and the way of a request through it.

use std::fmt;
use std::net::Ipv4Addr;
use std::path::Path;
use std::sync::Arc;

use http::header::{CONTENT_TYPE, WARNING};
use http::{HeaderValue, Request, Response, StatusCode};
use parking_lot::Mutex;
use serde_json::json;
use steadyloop::{Clock, Random};

use crate::model::json::Json;
use crate::model::object::{Change, Object};
use crate::model::resources::{Catalog, Resource};
use crate::model::status::StatusError;
use crate::registry;
use crate::rest::discovery;
use crate::rest::request::{ApiRequest, Route};
use crate::rest::watch::Watch;
use crate::storage::disk::{Disk, DiskError};
use crate::storage::state::ClusterState;

/// The largest request body, as on a real API server.
pub const MAX_BODY_BYTES: usize = 3 << 20;
const MAX_WARNINGS: usize = 50;

/// How a [`Store`] is set up.
#[derive(Clone, Debug)]
pub struct Options {
    pub(crate) clock: Clock,
    pub(crate) random: Random,
    pub(crate) service_range: (Ipv4Addr, u8),
    history: Option<usize>,
}

impl Options {
    /// Timestamps come from `clock`; UIDs, generated names and addresses from `random`.
    pub fn new(clock: Clock, random: Random) -> Self {
        Self { clock, random, service_range: (Ipv4Addr::new(10, 96, 0, 0), 12), history: None }
    }

    /// The network from which Services get their addresses: `10.96.0.0/12` by default.
    ///
    /// A loopback network also allows loopback addresses in Endpoints and EndpointSlices.
    /// The prefix length is kept between 8 and 29.
    #[must_use]
    pub fn service_range(self, network: Ipv4Addr, prefix_length: u8) -> Self {
        Self { service_range: (network, prefix_length.clamp(8, 29)), ..self }
    }

    /// How many writes each kind remembers for watches and paged lists.
    ///
    /// By default, 10,000 or as many as it has objects, whichever is more.
    #[must_use]
    pub fn history(self, writes: usize) -> Self {
        Self { history: Some(writes), ..self }
    }
}

impl Default for Options {
    fn default() -> Self {
        Self::new(Clock::system(), Random::new())
    }
}

/// The body of a response.
#[derive(Debug)]
pub enum Body {
    /// One JSON document.
    Bytes(Vec<u8>),
    /// Events, for as long as the watch lasts.
    Watch(Watch),
}

/// A Kubernetes API server without the network. Clones share one store.
#[derive(Clone)]
pub struct Store(Arc<Shared>);

struct Shared {
    options: Options,
    state: Mutex<ClusterState>,
    disk: Option<Disk>,
}

/// A successful answer.
pub(crate) struct Reply {
    pub(crate) code: u16,
    pub(crate) body: Body,
}

impl Reply {
    pub(crate) fn new(code: u16, json: impl Into<Vec<u8>>) -> Self {
        Self { code, body: Body::Bytes(json.into()) }
    }
}

impl Store {
    /// A store in memory that holds only the four namespaces of a new cluster.
    pub fn new(options: Options) -> Self {
        let store = Self::of(ClusterState::new(options.history), None, options);
        store.create_first_namespaces();
        store
    }

    /// The store that is kept in `folder`, which is made if need be. A write is answered, and shown to
    /// others, only once it is on disk.
    pub fn open(folder: impl AsRef<Path>, options: Options) -> Result<Self, DiskError> {
        let mut state = ClusterState::new(options.history);
        let disk = Disk::open(folder.as_ref(), &mut state)?;
        let store = Self::of(state, Some(disk), options);
        if !store.create_first_namespaces() {
            let why = "the first namespaces could not be written; is the disk full?";
            return Err(DiskError::Io(folder.as_ref().to_owned(), why.into()));
        }
        Ok(store)
    }

    /// A separate store in memory that starts with this one's objects, for trying writes out.
    #[must_use]
    pub fn copy_in_memory(&self) -> Self {
        let options = Options { random: self.0.options.random.fork(), ..self.0.options.clone() };
        Self::of(self.0.state.lock().copy(), None, options)
    }

    /// Makes all the writes that were made to `trial`, a [copy](Self::copy_in_memory) of this store, at
    /// once. Returns false, having made none, if this store has changed since or cannot keep them.
    pub fn adopt(&self, trial: &Self) -> bool {
        let Some((start, changes)) = trial.0.state.lock().changes_since_start() else {
            return false;
        };
        let adopted = self.locked(|state| {
            let is_unchanged: bool = state.version == start;
            if is_unchanged {
                changes.into_iter().for_each(|change| _ = state.commit(change));
            }
            Ok(is_unchanged)
        });
        adopted.unwrap_or(false)
    }

    fn of(state: ClusterState, disk: Option<Disk>, options: Options) -> Self {
        Self(Arc::new(Shared { options, state: Mutex::new(state), disk }))
    }

    /// What [`set_credentials`](Self::set_credentials) last put into the data folder.
    pub fn credentials(&self) -> Result<Option<Vec<u8>>, DiskError> {
        self.0.disk.as_ref().map_or(Ok(None), |disk| disk.database.lock().credentials())
    }

    /// Keeps a server's keys in the data folder, out of the API's reach. Without a folder it does nothing.
    pub fn set_credentials(&self, credentials: &[u8]) -> Result<(), DiskError> {
        self.0
            .disk
            .as_ref()
            .map_or(Ok(()), |disk| disk.database.lock().set_credentials(credentials))
    }

    /// Whether they all exist now.
    fn create_first_namespaces(&self) -> bool {
        ["default", "kube-node-lease", "kube-public", "kube-system"].iter().all(|name| {
            let body = json!({ "metadata": { "name": name } }).to_bytes();
            let request = Request::post("/api/v1/namespaces").body(body);
            !self.handle(&request.expect("the path is valid")).status().is_server_error()
        })
    }

    /// Answers a request. A failure is a response too, with a `Status` in its body.
    pub fn handle(&self, request: &Request<Vec<u8>>) -> Response<Body> {
        let mut warnings = Vec::new();
        let reply = (self.answer(request, &mut warnings))
            .unwrap_or_else(|refusal| Reply::new(refusal.code, refusal.to_status().to_bytes()));
        let mut response = Response::new(reply.body);
        *response.status_mut() = StatusCode::from_u16(reply.code).expect("codes are constants");
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        for warning in warnings.iter().take(MAX_WARNINGS) {
            headers.append(WARNING, warning_header(warning));
        }
        response
    }

    fn answer(
        &self,
        request: &Request<Vec<u8>>,
        warnings: &mut Vec<String>,
    ) -> Result<Reply, StatusError> {
        if request.body().len() > MAX_BODY_BYTES {
            return Err(StatusError::too_large(format!("a body may have {MAX_BODY_BYTES} bytes")));
        }
        match Route::parse(request.uri().path()) {
            Route::Discovery(path) if request.method() == "GET" => {
                let document = self.locked(|state| discovery::document(&state.catalog, &path))?;
                Ok(Reply::new(200, document.to_bytes()))
            }
            Route::Discovery(_) => Err(StatusError::not_allowed("only GET is served at this path")),
            Route::Objects { group, version, plural, target } => {
                // Built-in kinds need no lock, and are what most requests are for.
                let resource = (Catalog::default().find(&group, &version, &plural))
                    .or_else(|_| self.0.state.lock().catalog.find(&group, &version, &plural))?;
                registry::serve(self, &ApiRequest::new(request, resource, target)?, warnings)
            }
        }
    }

    /// Runs `work` alone on the state, and returns once all that it wrote or saw is durable.
    pub(crate) fn locked<T>(
        &self,
        work: impl FnOnce(&mut ClusterState) -> Result<T, StatusError>,
    ) -> Result<T, StatusError> {
        let mut state = self.0.state.lock();
        let result = work(&mut state);
        if let Some(disk) = &self.0.disk {
            disk.settle(&mut state)?;
        }
        result
    }

    pub(crate) fn options(&self) -> &Options {
        &self.0.options
    }

    /// The version of the latest write. Each write adds one.
    pub fn version(&self) -> u64 {
        self.0.state.lock().version
    }

    /// The writes after `version`, oldest first, or `None` if the history has lost some.
    pub fn changes_since(&self, version: u64) -> Option<Vec<Change>> {
        self.0.state.lock().changes_since(version)
    }

    /// Every object, in order of resource, namespace and name.
    pub fn objects(&self) -> Vec<Arc<Object>> {
        self.0.state.lock().every_object().cloned().collect()
    }

    /// Every kind that is served now, once for each of its API versions.
    pub fn resources(&self) -> Vec<Arc<Resource>> {
        self.0.state.lock().catalog.all().cloned().collect()
    }

    /// Tells `listener` of each kind that has objects, and later of each that gets its first, until
    /// it returns false. It runs with the store locked, so it must not use the store.
    pub fn on_kind_in_use(&self, listener: impl Fn(&Resource) -> bool + Send + 'static) {
        self.0.state.lock().on_kind_in_use(Box::new(listener));
    }

    /// Forgets the history, so that a watch or a page from an earlier version gets a 410.
    pub fn compact(&self) {
        self.0.state.lock().compact();
    }

    /// Whether the reader of every open watch has taken all its events, and is blocked in
    /// [`Watch::next`] for more.
    pub fn watches_are_drained(&self) -> bool {
        self.0.state.lock().watches_are_drained()
    }

    /// Ends every open watch after the events that it has queued, as a server's restart would.
    pub fn end_watches(&self) {
        self.0.state.lock().end_watches();
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store").finish_non_exhaustive()
    }
}

/// A warning may quote a user's field names, so all but printable ASCII is replaced.
fn warning_header(text: &str) -> HeaderValue {
    let printable = |c: char| if c == ' ' || c.is_ascii_graphic() { c } else { '?' };
    let text: String = text.chars().take(400).map(printable).collect();
    let quoted = text.replace('\\', "\\\\").replace('"', "\\\"");
    HeaderValue::try_from(format!("299 - \"{quoted}\"")).expect("the text is printable ASCII")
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
        let limit_pages = |pages| store.0.disk.as_ref().unwrap().database.lock().limit_pages(pages);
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
