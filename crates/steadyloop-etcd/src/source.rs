//! A prefix as something that an informer can list and watch.

use std::collections::VecDeque;
use std::iter;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use steadyloop::informer::{BoxWatch, Event, Item, ListWatch, Page, Watch, WatchError};
use steadyloop::{BoxError, Context, Panic};
use steadyloop_http::{Body, ErrorKind as HttpErrorKind};

use crate::error::{Error, ErrorKind};
use crate::fault::Fault;
use crate::gateway::{Attempt, Gateway, MAX_MESSAGE, Repeat};
use crate::prefix::Entry;
use crate::wire::{self, EventKind, KeyValue, Range, Streamed, Watched};

/// A prefix of up to this many keys is cheap enough to compare after every silent watch.
const FEW_KEYS: u64 = 10_000;

pub(crate) type Decode<T> = dyn Fn(Entry) -> Result<T, BoxError> + Send + Sync;

pub(crate) struct Source<T> {
    gateway: Arc<Gateway>,
    prefix: Arc<str>,
    decode: Arc<Decode<T>>,
}

/// Where a page starts. Revision 0 is the present.
struct Cursor {
    revision: u64,
    start: Vec<u8>,
}

/// The answer to a request for a watch, with etcd's present revision.
enum Opened {
    Watch {
        body: Body,
        revision: u64,
    },
    /// The whole cluster has gone back, as after a restore from a snapshot.
    ClusterIsBehind {
        revision: u64,
    },
}

struct Changes<T> {
    source: Source<T>,
    endpoint: usize,
    /// `None` once it has been silent for too long.
    body: Option<Body>,
    /// etcd's revision when it confirmed the watch.
    opened_at: u64,
    /// The cache has the events up to this revision already.
    after: u64,
    unread: VecDeque<wire::Event>,
}

impl Cursor {
    fn parse(token: &str) -> Option<Self> {
        let (revision, start) = token.split_once(' ')?;
        Some(Self { revision: revision.parse().ok()?, start: BASE64_STANDARD.decode(start).ok()? })
    }

    fn token_after(key: &[u8], revision: u64) -> String {
        format!("{revision} {}", wire::encode([key, &[0]].concat()))
    }
}

impl<T> Source<T> {
    pub(crate) fn new(gateway: &Arc<Gateway>, prefix: &Arc<str>, decode: Arc<Decode<T>>) -> Self {
        Self { gateway: Arc::clone(gateway), prefix: Arc::clone(prefix), decode }
    }

    /// `Err` holds a printable form of a key that is not UTF-8. It starts with U+FFFD, so that such
    /// a key is not taken for an ordinary one that looks like its escapes.
    fn key(&self, whole: &[u8]) -> Result<String, String> {
        let bytes = whole.get(self.prefix.len()..).unwrap_or_default();
        String::from_utf8(bytes.to_vec()).map_err(|_| format!("\u{fffd}{}", bytes.escape_ascii()))
    }

    fn item(&self, kv: KeyValue) -> Item<String, T> {
        let revision = kv.mod_revision;
        let key = match self.key(&kv.key) {
            Ok(key) => key,
            Err(printable) => return Item::unreadable(printable, revision, "the key is not UTF-8"),
        };
        let entry = Entry { key: key.clone(), value: kv.value, revision };
        match Panic::catch(|| (self.decode)(entry)).unwrap_or_else(|panic| Err(panic.into())) {
            Ok(object) => Item::new(key, revision, object).uid(kv.create_revision),
            Err(error) => Item::unreadable(key, revision, error),
        }
    }

    fn event(&self, event: wire::Event) -> Event<String, T> {
        match event.kind {
            EventKind::Put => Event::Put(self.item(event.kv)),
            EventKind::Delete => {
                let (Ok(key) | Err(key)) = self.key(&event.kv.key);
                Event::Delete(key, event.kv.mod_revision)
            }
        }
    }

    fn read_page(&self, attempt: &Attempt<'_>, cursor: &Cursor) -> Result<Range, Fault> {
        let mut request = wire::span(&self.prefix, &cursor.start);
        request["revision"] = cursor.revision.to_string().into();
        let mut limit = self.gateway.page_size;
        loop {
            request["limit"] = limit.to_string().into();
            match attempt.call("kv/range", &request) {
                Err(fault) if fault.is_too_large() && limit > 1 => limit = limit.div_ceil(8),
                outcome => return outcome,
            }
        }
    }

    /// Whether the prefix is known to hold the same at both revisions. It does if no key is newer
    /// than the first, and none is missing.
    fn is_unchanged(&self, attempt: &Attempt<'_>, from: u64, to: u64) -> Result<bool, Fault> {
        let read = |revision: u64, options: Value| {
            let mut request = wire::span(&self.prefix, self.prefix.as_bytes());
            request["revision"] = revision.to_string().into();
            for (name, value) in options.as_object().into_iter().flatten() {
                request[name] = value.clone();
            }
            attempt.call::<Range>("kv/range", &request)
        };
        let count_at =
            |revision| Ok::<_, Fault>(read(revision, json!({ "count_only": true }))?.count);
        let count = count_at(to)?;
        // etcd reads every value to find the newer keys, which must cost less than the history does.
        if count > FEW_KEYS.max(to - from) || count != count_at(from)? {
            return Ok(false);
        }
        let newer = (from + 1).to_string();
        let options = json!({ "min_mod_revision": newer, "keys_only": true, "limit": "1" });
        Ok(read(to, options)?.kvs.is_empty())
    }

    fn open(&self, attempt: &Attempt<'_>, after: u64) -> Result<Opened, Fault> {
        let mut request = wire::span(&self.prefix, self.prefix.as_bytes());
        // Not `after + 1`: when that very revision was compacted, older versions of etcd accept the
        // watch and leave out its deletions.
        request["start_revision"] = after.to_string().into();
        request["progress_notify"] = true.into();
        let mut body = attempt.open("watch", &json!({ "create_request": request }))?;
        match read_message(&mut body)? {
            Some(first) if first.canceled => Err(Fault::from_cancellation(&first.cancel_reason)),
            // etcd would wait in silence for the revision to come.
            Some(first) if first.created && first.header.revision < after => {
                // A linearizable read gives the cluster's revision, however far this member lags.
                let count = json!({ "key": wire::encode(format!("{}\0", self.prefix)), "count_only": true });
                let revision = attempt.call::<Range>("kv/range", &count)?.header.revision;
                if revision < after {
                    return Ok(Opened::ClusterIsBehind { revision });
                }
                let revision = first.header.revision;
                Err(Fault::unavailable(format!("it is at revision {revision}, behind {after}")))
            }
            Some(first) if first.created => {
                Ok(Opened::Watch { body, revision: first.header.revision })
            }
            _ => Err(Fault::Garbled("a watch that was never confirmed".into())),
        }
    }
}

impl<T: Send + Sync + 'static> ListWatch for Source<T> {
    type Key = String;
    type Object = T;

    fn name(&self) -> String {
        format!("etcd:{}", self.prefix)
    }

    fn list(&self, token: Option<&str>, cx: &Context) -> Result<Page<String, T>, WatchError> {
        let cursor = match token {
            None => Cursor { revision: 0, start: self.prefix.as_bytes().to_vec() },
            Some(token) => {
                Cursor::parse(token).ok_or_else(|| WatchError::expired("a bad token"))?
            }
        };
        let range = (self.gateway)
            .run(&without_grace(cx), Repeat::Freely, |attempt| self.read_page(attempt, &cursor))
            .map_err(classify)?;
        // The header always names the present revision, even for a page of an earlier one.
        let revision = if token.is_some() { cursor.revision } else { range.header.revision };
        let last = range.kvs.last().filter(|_| range.more);
        let next = last.map(|kv| Cursor::token_after(&kv.key, revision)).unwrap_or_default();
        let items = range.kvs.into_iter().map(|kv| self.item(kv)).collect();
        Ok(Page::new(items, revision).next_token(next))
    }

    fn watch(&self, after: u64, cx: &Context) -> Result<BoxWatch<String, T>, WatchError> {
        let open = |attempt: &Attempt<'_>| Ok((self.open(attempt, after)?, attempt.endpoint));
        let (opened, endpoint) =
            self.gateway.run(&without_grace(cx), Repeat::Freely, open).map_err(classify)?;
        let (mut body, opened_at) = match opened {
            Opened::Watch { body, revision } => (body, revision),
            Opened::ClusterIsBehind { revision } => {
                let why = format!("etcd is at revision {revision}, and the cache is at {after}");
                return Err(WatchError::expired(why));
            }
        };
        body.set_idle_timeout(self.gateway.idle_timeout);
        let source = Self::new(&self.gateway, &self.prefix, Arc::clone(&self.decode));
        Ok(Box::new(Changes {
            source,
            endpoint,
            body: Some(body),
            opened_at,
            after,
            unread: VecDeque::new(),
        }))
    }

    fn current_version(&self, key: &String, cx: &Context) -> Result<Option<u64>, WatchError> {
        let request =
            json!({ "key": wire::encode(format!("{}{key}", self.prefix)), "keys_only": true });
        let range: Range = (self.gateway)
            .call("kv/range", &request, Repeat::Freely, &without_grace(cx))
            .map_err(classify)?;
        Ok(range.kvs.first().map(|kv| kv.mod_revision))
    }
}

impl<T> Changes<T> {
    /// All the unread events of the oldest revision. etcd never splits one between two messages.
    fn next_revision(&mut self) -> Option<Event<String, T>> {
        let revision = self.unread.front()?.kv.mod_revision;
        self.after = revision;
        let events =
            iter::from_fn(|| self.unread.pop_front_if(|it| it.kv.mod_revision == revision));
        Some(Event::Together(events.map(|event| self.source.event(event)).collect()))
    }

    /// How far a watch that has gone silent is known to have come, if that is past its last event.
    ///
    /// etcd reports progress only every ten minutes, and a request for it cannot be sent later on
    /// the gateway's stream. Silence alone proves nothing, since the connection may be dead. So the
    /// member must answer, and show that there was nothing to send when the watch was opened. A
    /// later revision would not do: a key may just have come and gone, with its events on their way.
    fn silent_progress(&self, cx: &Context) -> Option<u64> {
        if self.opened_at <= self.after {
            return None;
        }
        let compare = |attempt: &Attempt<'_>| {
            Ok(attempt.endpoint == self.endpoint
                && self.source.is_unchanged(attempt, self.after, self.opened_at)?)
        };
        // If this fails, so will the next watch, which reports it.
        let is_unchanged = self.source.gateway.run(&without_grace(cx), Repeat::Freely, compare);
        is_unchanged.ok()?.then_some(self.opened_at)
    }

    fn failure(&self, fault: Fault) -> WatchError {
        let gateway = &self.source.gateway;
        if fault.blames_endpoint() {
            gateway.avoid(self.endpoint);
        }
        // Resuming would meet the same message again, while a list comes in pages.
        let is_too_large = fault.is_too_large();
        let error = fault.into_error(&gateway.endpoints[self.endpoint]);
        if is_too_large { WatchError::expired(error) } else { classify(error) }
    }
}

impl<T> Watch<String, T> for Changes<T> {
    fn next(&mut self, cx: &Context) -> Result<Option<Event<String, T>>, WatchError> {
        loop {
            if let Some(event) = self.next_revision() {
                return Ok(Some(event));
            }
            let Some(body) = &mut self.body else { return Ok(None) };
            let message = match read_message(body) {
                Ok(Some(message)) => message,
                Ok(None) => return Ok(None),
                Err(Fault::Transport(error)) if error.kind() == HttpErrorKind::Stopped => {
                    return Ok(None);
                }
                Err(Fault::Transport(error)) if error.kind() == HttpErrorKind::TimedOut => {
                    self.body = None;
                    return Ok(self.silent_progress(cx).map(Event::Progress));
                }
                Err(fault) => return Err(self.failure(fault)),
            };
            if message.compact_revision > 0 {
                let why = format!("history before {} is compacted", message.compact_revision);
                return Err(WatchError::expired(why));
            } else if message.canceled {
                return Err(self.failure(Fault::from_cancellation(&message.cancel_reason)));
            } else if message.events.is_empty() {
                self.after = self.after.max(message.header.revision);
                return Ok(Some(Event::Progress(message.header.revision)));
            }
            self.unread
                .extend(message.events.into_iter().filter(|it| it.kv.mod_revision > self.after));
        }
    }
}

fn read_message(body: &mut Body) -> Result<Option<Watched>, Fault> {
    let mut line = Vec::new();
    while body.next_line(&mut line, MAX_MESSAGE)? {
        if !line.trim_ascii().is_empty() {
            return serde_json::from_slice::<Streamed<Watched>>(&line)?.into_result().map(Some);
        }
    }
    Ok(None)
}

/// A read has nothing to finish, so it ends with the stop itself.
fn without_grace(cx: &Context) -> Context {
    cx.with_stop(cx.stop())
}

fn classify(error: Error) -> WatchError {
    match error.kind() {
        ErrorKind::Compacted => WatchError::expired(error),
        ErrorKind::Denied => WatchError::refused(error),
        _ => WatchError::failed(error),
    }
}
