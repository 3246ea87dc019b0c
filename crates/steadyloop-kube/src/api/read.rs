//! Reads that go to the server.

use std::collections::BTreeSet;
use std::marker::PhantomData;
use std::{fmt, iter};

use k8s_openapi::api::core::v1::Pod;
use serde::de::DeserializeOwned;
use steadyloop::Context;

use super::{Api, Collection, Logs};
use crate::call::Verb;
use crate::connection::broken;
use crate::error::{Error, ErrorKind, Result};
use crate::key::ObjectKey;
use crate::object::Object;
use crate::transport::Lines;
use crate::wire::{self, EventType, RawMeta, RawPage};

pub(crate) const PAGE_SIZE: usize = 500;
/// A list with more pages than this may never end.
const MOST_PAGES: usize = 100_000;

/// One page of a list.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Page<K> {
    /// Its objects. There may be none even when more pages follow.
    pub items: Vec<K>,
    /// The resource version of the whole list, to [watch](Api::watch) from.
    pub version: String,
    /// The continue token for the next page, unless this is the last.
    pub next: Option<String>,
}

/// A change that a [`Watch`] saw.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum WatchEvent<K> {
    /// The object was created, or came to match the selectors.
    Added(K),
    /// The object changed.
    Modified(K),
    /// The object, in its last state, was deleted or no longer matches.
    Deleted(K),
    /// A bookmark: the watch has reached this resource version.
    Bookmark(String),
}

/// The changes of one watch request, as an iterator that blocks. It ends after an error, a stop
/// included, or when the server closes it. An [`Informer`](crate::Informer) reconnects instead.
pub struct Watch<K> {
    cx: Context,
    lines: Option<Box<dyn Lines>>,
    decoded_as: PhantomData<fn() -> K>,
}

impl<K: Object> Api<K> {
    /// The object as the server has it now, or `None` if there is none.
    pub fn get(&self, cx: &Context, key: &ObjectKey) -> Result<Option<K>> {
        self.get_subresource(cx, key, "")
    }

    /// A subresource such as `scale`, or `None` if the object or the subresource does not exist.
    pub fn get_subresource<T: DeserializeOwned>(
        &self,
        cx: &Context,
        key: &ObjectKey,
        subresource: &str,
    ) -> Result<Option<T>> {
        let body = self.collection.get(cx, key, subresource)?;
        body.map(|body| wire::decode(wire::text(&body)?)).transpose()
    }

    /// All the objects as the server has them now, fetched in pages. If a continue token
    /// expires, they are fetched again without paging.
    pub fn list(&self, cx: &Context) -> Result<Vec<K>> {
        let mut items = Vec::new();
        for namespace in self.collection.namespaces() {
            let earlier = items.len();
            self.collection.each_page(cx, namespace, &mut |page, is_first| {
                if is_first {
                    items.truncate(earlier);
                }
                for item in page.items() {
                    items.push(wire::decode(item)?);
                }
                Ok(())
            })?;
        }
        Ok(items)
    }

    /// At most `limit` objects: the first ones, or those after a page's [`next`](Page::next).
    pub fn page(&self, cx: &Context, limit: usize, next: Option<&str>) -> Result<Page<K>> {
        let namespace = self.collection.sole_namespace()?;
        let body = self.collection.page(cx, namespace, Some(limit), next.unwrap_or_default())?;
        let page = RawPage::of(&body)?;
        let items = page.items().map(wire::decode).collect::<Result<_>>()?;
        Ok(Page { items, next: page.next_token(), version: page.metadata.resource_version })
    }

    /// The changes after a resource `version`, such as a [`Page`]'s.
    pub fn watch(&self, cx: &Context, version: &str) -> Result<Watch<K>> {
        let Collection { client, kind, filter, .. } = &self.collection;
        let call = filter.watch(cx, kind, self.collection.sole_namespace()?, version);
        let lines = Some(client.connection.stream(cx, &call)?);
        Ok(Watch { cx: cx.clone(), lines, decoded_as: PhantomData })
    }
}

impl Api<Pod> {
    /// A container's log, line by line and without the line ends.
    pub fn logs(
        &self,
        cx: &Context,
        key: &ObjectKey,
        which: &Logs,
    ) -> Result<impl Iterator<Item = Result<String>> + Send + use<>> {
        let call = which.added_to(self.collection.call(Verb::Get, key, "log"));
        let mut open = Some(self.collection.client.connection.stream(cx, &call)?);
        let cx = cx.clone();
        Ok(iter::from_fn(move || {
            next_line(&cx, &mut open, |line| {
                Ok(String::from_utf8_lossy(line.strip_suffix(b"\n").unwrap_or(line)).into_owned())
            })
        }))
    }
}

impl Collection {
    fn page(
        &self,
        cx: &Context,
        namespace: &str,
        limit: Option<usize>,
        token: &str,
    ) -> Result<Vec<u8>> {
        self.client.connection.read(cx, &self.filter.list(&self.kind, namespace, limit, token))
    }

    /// Calls `take` with each page, and with whether it is a first page. A second first page means
    /// that a continue token expired, and that the list has started again without paging.
    fn each_page(
        &self,
        cx: &Context,
        namespace: &str,
        take: &mut dyn FnMut(&RawPage<'_>, bool) -> Result<()>,
    ) -> Result<()> {
        let mut limit = Some(PAGE_SIZE);
        let mut used_tokens = BTreeSet::new();
        let mut next = Some(String::new());
        while let Some(token) = next {
            if !used_tokens.insert(token.clone()) || used_tokens.len() > MOST_PAGES {
                let problem = format!(
                    "a page points to itself or an earlier one, or there are over {MOST_PAGES}"
                );
                let error = Error::new(ErrorKind::Decode, problem);
                return Err(error.during(format_args!("list {}", self.kind)));
            }
            let may_restart = limit.is_some() && !token.is_empty();
            let body = match self.page(cx, namespace, limit, &token) {
                Err(error) if may_restart && error.kind() == ErrorKind::Expired => {
                    limit = None;
                    used_tokens.clear();
                    next = Some(String::new());
                    continue;
                }
                body => body?,
            };
            let page = RawPage::of(&body)
                .map_err(|error| error.during(format_args!("list {}", self.kind)))?;
            take(&page, token.is_empty())?;
            next = page.next_token();
        }
        Ok(())
    }
}

/// Reads and parses one line, and closes the stream at its end or at the first error.
fn next_line<T>(
    cx: &Context,
    open: &mut Option<Box<dyn Lines>>,
    parse: impl FnOnce(&[u8]) -> Result<T>,
) -> Option<Result<T>> {
    let line = open.as_mut()?.next(cx).map_err(|error| broken(error, cx.stop()));
    let item = line.transpose().map(|line| parse(line?));
    if !matches!(item, Some(Ok(_))) {
        *open = None;
    }
    item
}

impl<K: Object> Iterator for Watch<K> {
    type Item = Result<WatchEvent<K>>;

    fn next(&mut self) -> Option<Self::Item> {
        next_line(&self.cx, &mut self.lines, |line| {
            Ok(match wire::watch_event(line)? {
                (EventType::Added, object) => WatchEvent::Added(wire::decode(object)?),
                (EventType::Modified, object) => WatchEvent::Modified(wire::decode(object)?),
                (EventType::Deleted, object) => WatchEvent::Deleted(wire::decode(object)?),
                (_, object) => WatchEvent::Bookmark(RawMeta::of(object)?.resource_version.into()),
            })
        })
    }
}

impl<K> fmt::Debug for Watch<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Watch").field("open", &self.lines.is_some()).finish_non_exhaustive()
    }
}
