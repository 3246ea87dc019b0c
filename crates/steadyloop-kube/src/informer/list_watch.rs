//! Lists and watches, decoded object by object straight into the type that a cache keeps.

use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use steadyloop::Context;
use steadyloop::informer::{BoxWatch, Event, Item, ListWatch, Page, Watch, WatchError};

use super::versions::Versions;
use super::write_effect::selects;
use crate::api::{Filter, PAGE_SIZE};
use crate::call::{Call, Target, Verb};
use crate::connection::{Connection, broken};
use crate::error::{Error, ErrorKind, Result};
use crate::key::ObjectKey;
use crate::kind::Kind;
use crate::object::Object;
use crate::transport::Lines;
use crate::wire::{self, EventType, RawMeta, RawPage};

/// The kind, namespace and selectors of one list and watch.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Scope {
    pub(super) kind: Kind,
    /// Empty for all.
    pub(super) namespace: String,
    pub(super) filter: Filter,
}

impl Scope {
    pub(super) fn covers(&self, namespace: &str) -> bool {
        self.namespace.is_empty() || self.namespace == namespace
    }
}

pub(super) struct ListWatcher<K> {
    scope: Scope,
    connection: Connection,
    versions: Arc<Versions>,
    /// Set when a continue token expires. Another list in pages would take as long, and fail too.
    lists_unpaged: AtomicBool,
    /// Whether the next watch must check that the server was not restored from a backup. A list
    /// clears it, and so does a watch that delivered events and was then closed normally.
    may_be_restored: Arc<AtomicBool>,
    /// Whether any list has had a number as its version.
    has_listed_a_number: AtomicBool,
    /// Taken by the first try to open a watch after it.
    last_list: Mutex<Option<LastList>>,
    decoded_as: PhantomData<fn() -> K>,
}

#[derive(Default)]
struct LastList {
    version: String,
    /// Kept only if `version` is empty, since a watch from there first sends every object again.
    object_versions: BTreeMap<ObjectKey, String>,
}

impl<K> ListWatcher<K> {
    pub(super) fn new(scope: Scope, connection: Connection, versions: Arc<Versions>) -> Self {
        Self {
            scope,
            connection,
            versions,
            lists_unpaged: AtomicBool::new(false),
            may_be_restored: Arc::default(),
            has_listed_a_number: AtomicBool::new(false),
            last_list: Mutex::default(),
            decoded_as: PhantomData,
        }
    }

    /// Fails as expired if the server is behind `cached`, as after a restore from a backup.
    /// kube-apiserver accepts a watch from such a version, and stays silent until it gets there.
    fn check_server_version(&self, cached: u64, cx: &Context) -> Result<(), WatchError> {
        let Scope { kind, namespace, filter } = &self.scope;
        // Only the list's version matters. A label selector would make the server scan for a match.
        // The field selector stays, because RBAC may allow no list without it.
        let any =
            Filter { fields: filter.fields.clone(), is_metadata_only: true, ..Filter::default() };
        let body = match self.connection.read(cx, &any.list(kind, namespace, Some(1), "")) {
            // An authorizer may insist on the label selector, and then the real list must decide.
            Err(error) if error.kind() == ErrorKind::Forbidden => {
                return Err(WatchError::expired(error));
            }
            body => body?,
        };
        match self.versions.numeric(&RawPage::of(&body)?.metadata.resource_version) {
            Some(version) if version < cached => Err(WatchError::expired(format!(
                "the server is at version {version}, and the cache is at {cached}"
            ))),
            _ => Ok(()),
        }
    }
}

impl<K: Object> ListWatch for ListWatcher<K> {
    type Key = ObjectKey;
    type Object = K;

    fn name(&self) -> String {
        self.scope.to_string()
    }

    fn metric_label(&self) -> String {
        self.scope.kind.to_string()
    }

    /// A list with no `resourceVersion`, which is a consistent read and can be paged.
    fn list(&self, token: Option<&str>, cx: &Context) -> Result<Page<ObjectKey, K>, WatchError> {
        let Scope { kind, namespace, filter } = &self.scope;
        let limit = (!self.lists_unpaged.swap(false, Ordering::Relaxed)).then_some(PAGE_SIZE);
        let call = filter.list(kind, namespace, limit, token.unwrap_or_default());
        let body = self.connection.read(cx, &call).inspect_err(|error| {
            let has_token_expired = token.is_some() && error.kind() == ErrorKind::Expired;
            self.lists_unpaged.store(has_token_expired, Ordering::Relaxed);
        })?;
        let page = RawPage::of(&body)?;
        let listed_at = &page.metadata.resource_version;
        if listed_at.is_empty() && self.has_listed_a_number.load(Ordering::Relaxed) {
            return Err(WatchError::failed("the list has no version, unlike those before it"));
        }
        let version = self.versions.next(listed_at);
        self.has_listed_a_number.fetch_or(!self.versions.are_opaque(), Ordering::Relaxed);
        let earlier_pages = self.last_list.lock().take().filter(|_| token.is_some());
        let mut object_versions = earlier_pages.unwrap_or_default().object_versions;
        let items = page.items().map(|object| {
            let (meta, decoded) = decode(object, filter.keeps_managed_fields)?;
            if listed_at.is_empty() && !meta.resource_version.is_empty() {
                object_versions.insert(meta.key(), meta.resource_version.to_string());
            }
            Ok(item(&meta, self.versions.of_listed(&meta.resource_version, object), decoded))
        });
        let items = items.collect::<Result<_>>()?;
        let next = page.next_token().unwrap_or_default();
        self.may_be_restored.store(false, Ordering::Relaxed);
        *self.last_list.lock() = Some(LastList { version: listed_at.clone(), object_versions });
        Ok(Page::new(items, version).next_token(next))
    }

    fn watch(&self, after: u64, cx: &Context) -> Result<BoxWatch<ObjectKey, K>, WatchError> {
        let Scope { kind, namespace, filter } = &self.scope;
        let is_opaque = self.versions.are_opaque();
        let LastList { version: from, object_versions } = match self.last_list.lock().take() {
            _ if !is_opaque => LastList { version: after.to_string(), ..LastList::default() },
            Some(last_list) => last_list,
            None => {
                let why = "its resource versions are not numbers, so a watch cannot resume";
                return Err(WatchError::expired(why));
            }
        };
        let may_be_restored = self.may_be_restored.swap(true, Ordering::Relaxed);
        let lines = self.connection.stream(cx, &filter.watch(cx, kind, namespace, &from))?;
        // Checked after the watch is open, because a later restore closes it and is checked in turn.
        if may_be_restored && !is_opaque {
            self.check_server_version(after, cx)?;
        }
        Ok(Box::new(WatchStream {
            lines,
            keeps_managed_fields: filter.keeps_managed_fields,
            versions: Arc::clone(&self.versions),
            listed: object_versions,
            has_delivered: false,
            may_be_restored: Arc::clone(&self.may_be_restored),
            cx: cx.clone(),
        }))
    }

    /// A GET with no `resourceVersion`, which is a consistent read.
    fn current_version(&self, key: &ObjectKey, cx: &Context) -> Result<Option<u64>, WatchError> {
        let Scope { kind, filter, .. } = &self.scope;
        let (namespace, name) = (key.namespace(), key.name());
        let call = Call::new(Verb::Get, Target::Objects { kind, namespace, name, subresource: "" });
        let body = match self.connection.read(cx, &call.metadata_only(filter.fields.is_empty())) {
            Err(error) if error.is_not_found() => return Ok(None),
            Err(error) if error.status().is_some_and(|status| status.code == 405) => {
                return Err(WatchError::refused(error));
            }
            answer => answer?,
        };
        let object = wire::text(&body)?;
        let meta = RawMeta::of(object)?;
        let version = self.versions.numeric(&meta.resource_version);
        let version = version.ok_or_else(|| WatchError::refused("its version is not a number"))?;
        Ok(selects(&self.scope, &meta, object).then_some(version))
    }
}

struct WatchStream {
    lines: Box<dyn Lines>,
    keeps_managed_fields: bool,
    versions: Arc<Versions>,
    /// The listed objects that the watch may yet send again, unchanged.
    listed: BTreeMap<ObjectKey, String>,
    has_delivered: bool,
    may_be_restored: Arc<AtomicBool>,
    cx: Context,
}

impl WatchStream {
    fn next_event<K: Object>(&mut self, cx: &Context) -> Result<Option<Event<ObjectKey, K>>> {
        if let Some(decode_tree) = K::TREE_DECODER
            && let Some(tree) = self.lines.next_tree(cx)
        {
            self.has_delivered = true;
            // The text gives the same error as it would from a real server.
            let decoded = decode_tree(&tree).or_else(|_| wire::decode(&tree.to_string()));
            let meta = RawMeta::of_tree(&tree);
            let version = self.versions.next(&meta.resource_version);
            return Ok(Some(Event::Put(item(&meta, version, decoded))));
        }
        let Some(line) = self.lines.next(cx).map_err(|error| broken(error, cx.stop()))? else {
            let has_ended_well = self.has_delivered && !cx.stop().is_stopped();
            self.may_be_restored.store(!has_ended_well, Ordering::Relaxed);
            return Ok(None);
        };
        self.has_delivered = true;
        if let Some(object) = wire::object_if_put(line)
            && let Ok((meta, decoded @ Ok(_))) = decode(object, self.keeps_managed_fields)
        {
            return Ok(Some(put(&meta, decoded, &self.versions, &mut self.listed)));
        }
        let (event, object) = wire::watch_event(line)?;
        if matches!(event, EventType::Added | EventType::Modified) {
            let (meta, decoded) = decode(object, self.keeps_managed_fields)?;
            return Ok(Some(put(&meta, decoded, &self.versions, &mut self.listed)));
        }
        let meta = RawMeta::of(object)?;
        let version = &*meta.resource_version;
        Ok(Some(match event {
            EventType::Deleted => Event::Delete(meta.key(), self.versions.next(version)),
            _ => self.versions.numeric(version).map_or_else(no_event, Event::Progress),
        }))
    }
}

fn put<K>(
    meta: &RawMeta<'_>,
    decoded: Result<K>,
    versions: &Versions,
    listed: &mut BTreeMap<ObjectKey, String>,
) -> Event<ObjectKey, K> {
    let version = &*meta.resource_version;
    if !listed.is_empty() && listed.remove(&meta.key()).is_some_and(|listed| listed == version) {
        return no_event();
    }
    Event::Put(item(meta, versions.next(version), decoded))
}

fn no_event<K>() -> Event<ObjectKey, K> {
    Event::Together(Vec::new())
}

impl<K: Object> Watch<ObjectKey, K> for WatchStream {
    fn next(&mut self, cx: &Context) -> Result<Option<Event<ObjectKey, K>>, WatchError> {
        match self.next_event(cx) {
            Err(error) if error.kind() == ErrorKind::Stopped => Ok(None),
            other => Ok(other?),
        }
    }

    fn is_ready(&mut self) -> bool {
        self.lines.is_ready(&self.cx)
    }
}

/// Fails if the metadata cannot be read. The inner error is for an object that does not fit `K`.
fn decode<K: Object>(object: &str, keeps_managed_fields: bool) -> Result<(RawMeta<'_>, Result<K>)> {
    let meta = RawMeta::of(object)?;
    let kept =
        if keeps_managed_fields { object.into() } else { meta.without_managed_fields(object) };
    Ok((meta, wire::decode(&kept)))
}

fn item<K>(meta: &RawMeta<'_>, version: u64, decoded: Result<K>) -> Item<ObjectKey, K> {
    let item = match decoded {
        Ok(object) => Item::new(meta.key(), version, object),
        Err(error) => Item::unreadable(meta.key(), version, error),
    };
    item.uid(&*meta.uid)
}

impl From<Error> for WatchError {
    fn from(error: Error) -> Self {
        let error = error.without_attempt();
        match error.kind() {
            ErrorKind::Expired => Self::expired(error),
            ErrorKind::Unauthorized
            | ErrorKind::Forbidden
            | ErrorKind::Invalid
            | ErrorKind::Config => Self::refused(error),
            _ => Self::failed(error),
        }
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.kind)?;
        let Filter { labels, fields, .. } = &self.filter;
        let narrowings =
            [("in", &self.namespace), ("with", &labels.to_string()), ("where", fields)];
        let mut narrowings = narrowings.into_iter().filter(|(_, text)| !text.is_empty());
        narrowings.try_for_each(|(word, text)| write!(f, " {word} {text}"))
    }
}
