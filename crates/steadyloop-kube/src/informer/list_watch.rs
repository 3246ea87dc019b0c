//! Lists and watches, decoded object by object straight into the type that a cache keeps.

use std::fmt;
use std::marker::PhantomData;

use steadyloop::Context;
use steadyloop::informer::{BoxWatch, Event, Item, ListWatch, Page, Watch, WatchError};

use crate::api::{Filter, PAGE_SIZE};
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
    decoded_as: PhantomData<fn() -> K>,
}

impl<K> ListWatcher<K> {
    pub(super) fn new(scope: Scope, connection: Connection) -> Self {
        Self { scope, connection, decoded_as: PhantomData }
    }
}

impl<K: Object> ListWatch for ListWatcher<K> {
    type Key = ObjectKey;
    type Object = K;

    fn name(&self) -> String {
        self.scope.to_string()
    }

    /// It names no version, so that the answer is a consistent read, and comes in pages.
    fn list(&self, token: Option<&str>, cx: &Context) -> Result<Page<ObjectKey, K>, WatchError> {
        let Scope { kind, namespace, filter } = &self.scope;
        let call = filter.list(kind, namespace, Some(PAGE_SIZE), token.unwrap_or_default());
        let body = self.connection.read(cx, &call)?;
        let page = RawPage::of(&body)?;
        let items = page.items().map(|object| {
            let (meta, decoded) = decode(object, filter.keeps_managed_fields)?;
            Ok(item(&meta, meta.version()?, decoded))
        });
        let version = wire::parse_version(&page.metadata.resource_version)?;
        let next = page.next_token().unwrap_or_default();
        Ok(Page::new(items.collect::<Result<_>>()?, version).next_token(next))
    }

    fn watch(&self, after: u64, cx: &Context) -> Result<BoxWatch<ObjectKey, K>, WatchError> {
        let Scope { kind, namespace, filter } = &self.scope;
        let call = filter.watch(cx, kind, namespace, &after.to_string());
        Ok(Box::new(WatchStream {
            lines: self.connection.stream(cx, &call)?,
            keeps_managed_fields: filter.keeps_managed_fields,
            cx: cx.clone(),
        }))
    }
}

struct WatchStream {
    lines: Box<dyn Lines>,
    keeps_managed_fields: bool,
    cx: Context,
}

impl WatchStream {
    fn next_event<K: Object>(&mut self, cx: &Context) -> Result<Option<Event<ObjectKey, K>>> {
        let line = self.lines.next(cx).map_err(|error| broken(error, cx.stop()))?;
        if let Some(object) = line.and_then(wire::object_if_put)
            && let Ok((meta, decoded @ Ok(_))) = decode(object, self.keeps_managed_fields)
        {
            return Ok(Some(Event::Put(item(&meta, meta.version()?, decoded))));
        }
        let Some((event, object)) = line.map(wire::watch_event).transpose()? else {
            return Ok(None);
        };
        if matches!(event, EventType::Added | EventType::Modified) {
            let (meta, decoded) = decode(object, self.keeps_managed_fields)?;
            return Ok(Some(Event::Put(item(&meta, meta.version()?, decoded))));
        }
        let meta = RawMeta::of(object)?;
        Ok(Some(match event {
            EventType::Deleted => Event::Delete(meta.key(), meta.version()?),
            _ => Event::Progress(meta.version()?),
        }))
    }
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
