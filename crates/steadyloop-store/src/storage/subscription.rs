//! The queue between the store and one watcher.
//!
//! A write is offered to each subscriber of its kind and queued only for those that it concerns, so
//! no other thread wakes. Queues hold shared objects; the reader's thread makes the line.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::task::Poll;
use std::time::Duration;

use steadyloop::Stop;
use steadyloop::crossbeam_channel::{Receiver, Select, Sender, TryRecvError, unbounded};

use crate::model::{Change, Filter, Object, Printed, Result, StatusError, WatchOptions};
use crate::storage::ClusterState;

pub(crate) enum WatchEvent {
    /// Its type, the object, and the version of the write. An object that ceased to match is shown
    /// as deleted, in the last state that did.
    Object(&'static str, Arc<Object>, u64, Printed),
    Bookmark {
        version: u64,
        ends_initial_events: bool,
    },
    Error(Box<StatusError>),
}

/// The reader's end. It ends after an error, when it falls too far behind, and with the store.
pub(crate) struct Subscription {
    first: VecDeque<WatchEvent>,
    /// With each event, the bytes of memory that it holds.
    live: Receiver<(WatchEvent, usize)>,
    reader: Arc<ReaderState>,
}

/// The store's end.
pub(super) struct Subscriber {
    filter: Filter,
    events: Sender<(WatchEvent, usize)>,
    reader: Weak<ReaderState>,
    bookmarks: bool,
    /// The version up to which the reader has been told.
    told: u64,
}

#[derive(Default)]
struct ReaderState {
    /// Whether it came back for more in vain.
    waits: AtomicBool,
    queued_bytes: AtomicUsize,
}

impl WatchEvent {
    fn of(change: &Change, filter: &Filter) -> Option<Self> {
        let before = change.previous.as_ref().filter(|previous| filter.matches(&previous.value));
        let matches: bool = !change.deleted && filter.matches(&change.object.value);
        let (kind, object, printed) = match (before, matches) {
            (None, false) => return None,
            (None, true) => ("ADDED", &change.object, &change.printed),
            (Some(_), true) => ("MODIFIED", &change.object, &change.printed),
            (Some(_), false) if change.deleted => ("DELETED", &change.object, &change.printed),
            (Some(before), false) => ("DELETED", before, &None),
        };
        Some(Self::Object(kind, Arc::clone(object), change.version(), printed.clone()))
    }
}

impl ClusterState {
    pub(crate) fn subscribe(&mut self, resource: &Arc<str>, options: WatchOptions) -> Subscription {
        let (events, live) = unbounded();
        let reader: Arc<ReaderState> = Arc::default();
        let first = match self.first_events(resource, &options) {
            Ok(first) => first,
            Err(error) => {
                let first = [WatchEvent::Error(error.into())].into();
                return Subscription { first, live, reader };
            }
        };
        let WatchOptions { filter, bookmarks, .. } = options;
        let (told, weak) = (self.version, Arc::downgrade(&reader));
        let subscribers = &mut self.collection(resource).subscribers;
        subscribers.retain(|each| each.reader.strong_count() > 0);
        subscribers.push(Subscriber { filter, events, reader: weak, bookmarks, told });
        Subscription { first, live, reader }
    }

    /// What a watch says before the writes that are yet to come.
    fn first_events(&self, resource: &str, options: &WatchOptions) -> Result<VecDeque<WatchEvent>> {
        let asked_for_objects: bool = options.send_initial_events == Some(true);
        if options.version > 0 && !asked_for_objects {
            let changes = self.history(resource, options.version)?;
            return Ok(changes
                .filter_map(|change| WatchEvent::of(change, &options.filter))
                .collect());
        }
        self.check_reached(options.version)?;
        let mut events = VecDeque::new();
        if options.send_initial_events != Some(false) {
            for object in self.page(resource, &options.filter, self.version, "", usize::MAX)? {
                let version = object.version;
                events.push_back(WatchEvent::Object("ADDED", object, version, None));
            }
        }
        if asked_for_objects {
            events.push_back(WatchEvent::Bookmark {
                version: self.version,
                ends_initial_events: true,
            });
        }
        Ok(events)
    }
}

impl Subscriber {
    /// Whether somebody still reads, and has less than this left to read.
    pub(super) fn is_within(&self, events: usize, bytes: usize) -> bool {
        let reader = self.reader.upgrade().filter(|_| self.events.len() < events);
        reader.is_some_and(|reader| reader.queued_bytes.load(Ordering::Relaxed) <= bytes)
    }

    /// Queues the change if it concerns this watch. False once the reader has gone.
    pub(super) fn offer(&mut self, change: &Change) -> bool {
        let (version, bytes) = (change.version(), change.object.size + change.retained);
        WatchEvent::of(change, &self.filter).is_none_or(|event| self.tell(event, version, bytes))
    }

    pub(super) fn bookmark(&mut self, version: u64) -> bool {
        // A reader that is behind has no use for one, and must not be buried in them.
        if !self.bookmarks || self.events.len() > 16 {
            return self.reader.strong_count() > 0;
        }
        self.tell(WatchEvent::Bookmark { version, ends_initial_events: false }, version, 0)
    }

    /// The queue is looked at first, since the reader lowers its flag before it takes an event.
    pub(super) fn is_drained(&self) -> bool {
        let reader = self.reader.upgrade();
        reader.is_none_or(|reader| self.events.is_empty() && reader.waits.load(Ordering::SeqCst))
    }

    fn tell(&mut self, event: WatchEvent, version: u64, bytes: usize) -> bool {
        let Some(reader) = self.reader.upgrade() else { return false };
        if version <= self.told {
            return true;
        }
        self.told = version;
        reader.queued_bytes.fetch_add(bytes, Ordering::Relaxed);
        self.events.send((event, bytes)).is_ok()
    }
}

impl Subscription {
    /// Whether there is an event to take, or else the end.
    pub(crate) fn poll(&mut self) -> Poll<()> {
        if self.first.is_empty() {
            match self.live.try_recv() {
                Ok((event, bytes)) => {
                    self.reader.queued_bytes.fetch_sub(bytes, Ordering::Relaxed);
                    self.first.push_back(event);
                }
                Err(TryRecvError::Empty) => return Poll::Pending,
                Err(TryRecvError::Disconnected) => {}
            }
        }
        Poll::Ready(())
    }

    /// The event that [`poll`](Self::poll) found, if it `is_wanted`.
    pub(crate) fn take_if(&mut self, is_wanted: fn(&WatchEvent) -> bool) -> Option<WatchEvent> {
        self.first.pop_front_if(|event| is_wanted(event))
    }

    /// Blocks until there may be something to poll for.
    pub(crate) fn wait(&self, stop: &Stop, timeout: Option<Duration>) {
        self.reader.waits.store(true, Ordering::SeqCst);
        let mut either = Select::new();
        either.recv(&self.live);
        either.recv(stop.receiver());
        match timeout {
            Some(timeout) => either.ready_timeout(timeout).ok(),
            None => Some(either.ready()),
        };
        self.reader.waits.store(false, Ordering::SeqCst);
    }
}
