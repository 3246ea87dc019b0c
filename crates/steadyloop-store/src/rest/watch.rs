//! Watch streams.
//!
//! A write is offered to each subscriber of its kind and queued only for those that it concerns, so
//! no other thread wakes. Queues hold shared objects; the reader's thread makes the line.

use std::collections::VecDeque;
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::task::Poll;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use steadyloop::crossbeam_channel::{Receiver, Select, Sender, TryRecvError, unbounded};
use steadyloop::{Clock, Stop, Stopped};

use crate::model::filter::Filter;
use crate::model::json::Json;
use crate::model::object::{Change, Object};
use crate::model::status::StatusError;
use crate::rest::present::Presenter;
use crate::rest::request::ApiRequest;
use crate::storage::state::ClusterState;

/// The body of a watch: events as lines of JSON, each with its newline.
///
/// It ends at its `timeoutSeconds`, after an `ERROR` event, when its reader falls a whole history
/// behind, and when the store is dropped.
pub struct Watch {
    first: VecDeque<Event>,
    live: Receiver<Event>,
    presenter: Presenter,
    clock: Clock,
    deadline: Option<Instant>,
    /// Tells the subscriber that somebody still reads, and whether they came back for more in vain.
    reader_waits: Arc<AtomicBool>,
}

/// The store's end of a [`Watch`].
pub(crate) struct Subscriber {
    filter: Filter,
    events: Sender<Event>,
    reader_waits: Weak<AtomicBool>,
    bookmarks: bool,
    /// The version up to which the reader has been told.
    told: u64,
}

enum Event {
    Added(Arc<Object>),
    Modified(Arc<Object>),
    /// The last state that matched, and the version at which it was deleted or ceased to match.
    Deleted(Arc<Object>, u64),
    Bookmark {
        version: u64,
        ends_initial_events: bool,
    },
    Error(Box<StatusError>),
}

impl Event {
    fn of(change: &Change, filter: &Filter) -> Option<Self> {
        let before = change.previous.as_ref().filter(|previous| filter.matches(previous));
        let object = || Arc::clone(&change.object);
        match (before, !change.deleted && filter.matches(&change.object)) {
            (None, false) => None,
            (None, true) => Some(Self::Added(object())),
            (Some(_), true) => Some(Self::Modified(object())),
            (Some(_), false) if change.deleted => Some(Self::Deleted(object(), change.version())),
            (Some(before), false) => Some(Self::Deleted(Arc::clone(before), change.version())),
        }
    }
}

impl Subscriber {
    /// Queues the change if it concerns this watch. False once the watch should end.
    pub(crate) fn offer(&mut self, change: &Change, backlog: usize) -> bool {
        match Event::of(change, &self.filter) {
            Some(event) => self.tell(event, change.version(), backlog),
            None => self.is_watched(),
        }
    }

    pub(crate) fn bookmark(&mut self, version: u64) -> bool {
        // A reader that is behind has no use for one, and must not be buried in them.
        if !self.bookmarks || self.events.len() > 16 {
            return self.is_watched();
        }
        self.tell(Event::Bookmark { version, ends_initial_events: false }, version, usize::MAX)
    }

    pub(crate) fn is_watched(&self) -> bool {
        self.reader_waits.strong_count() > 0
    }

    /// The queue is looked at first, since the reader lowers its flag before it takes an event.
    pub(crate) fn is_drained(&self) -> bool {
        let waits = self.reader_waits.upgrade();
        waits.is_none_or(|waits| self.events.is_empty() && waits.load(Ordering::SeqCst))
    }

    fn tell(&mut self, event: Event, version: u64, backlog: usize) -> bool {
        if version <= self.told {
            return true;
        }
        self.told = version;
        self.events.len() < backlog && self.events.send(event).is_ok()
    }
}

impl Watch {
    pub(crate) fn start(
        state: &mut ClusterState,
        call: &ApiRequest,
        clock: &Clock,
    ) -> Result<Self, StatusError> {
        let filter = Filter::of(call)?;
        let from = call.query.number("resourceVersion")?.unwrap_or(0);
        let timeout = call.query.number("timeoutSeconds")?.filter(|seconds| *seconds > 0);
        let (events, live) = unbounded();
        let reader_waits = Arc::default();
        let first = match first_events(state, call, &filter, from) {
            Ok(first) => {
                let subscriber = Subscriber {
                    filter,
                    events,
                    reader_waits: Arc::downgrade(&reader_waits),
                    bookmarks: call.query.flag("allowWatchBookmarks"),
                    told: state.version,
                };
                state.subscribe(&call.resource.id, subscriber);
                first
            }
            Err(refusal) => [Event::Error(Box::new(refusal))].into(),
        };
        Ok(Self {
            first,
            live,
            presenter: Presenter::new(call, clock),
            clock: clock.clone(),
            deadline: timeout.map(|seconds| clock.deadline(Duration::from_secs(seconds))),
            reader_waits,
        })
    }

    /// Waits for the next line, which is `None` once the watch has ended.
    pub fn next(&mut self, stop: &Stop) -> Result<Option<Vec<u8>>, Stopped> {
        loop {
            stop.check()?;
            if let Poll::Ready(line) = self.try_next() {
                return Ok(line);
            }
            self.reader_waits.store(true, Ordering::SeqCst);
            let mut either = Select::new();
            either.recv(&self.live);
            either.recv(stop.receiver());
            match self.time_left() {
                Some(left) => either.ready_timeout(left).ok(),
                None => Some(either.ready()),
            };
            self.reader_waits.store(false, Ordering::SeqCst);
        }
    }

    /// Like [`next`](Self::next), but pending where that would wait.
    pub fn try_next(&mut self) -> Poll<Option<Vec<u8>>> {
        match self.first.pop_front().map_or_else(|| self.live.try_recv(), Ok) {
            Ok(event) => Poll::Ready(Some(self.line(event))),
            Err(TryRecvError::Empty) if self.time_left() != Some(Duration::ZERO) => Poll::Pending,
            Err(_) => Poll::Ready(None),
        }
    }

    /// Whether [`next`](Self::next) would return at once, with a line or with the end.
    pub fn is_ready(&mut self) -> bool {
        if self.first.is_empty() {
            match self.live.try_recv() {
                Ok(event) => self.first.push_back(event),
                Err(TryRecvError::Empty) => return self.time_left() == Some(Duration::ZERO),
                Err(TryRecvError::Disconnected) => {}
            }
        }
        true
    }

    fn time_left(&self) -> Option<Duration> {
        self.deadline.map(|deadline| deadline.saturating_duration_since(self.clock.now()))
    }

    fn line(&self, event: Event) -> Vec<u8> {
        let presenter = &self.presenter;
        match event {
            Event::Added(object) => line("ADDED", &presenter.object(&object)),
            Event::Modified(object) => line("MODIFIED", &presenter.object(&object)),
            Event::Deleted(object, version) if object.version() == version => {
                line("DELETED", &presenter.object(&object))
            }
            Event::Deleted(object, version) => {
                let mut value = object.value();
                value["metadata"].set("resourceVersion", version.to_string());
                line("DELETED", &presenter.value(value))
            }
            Event::Bookmark { version, ends_initial_events } => {
                let mut metadata = json!({ "resourceVersion": version.to_string() });
                if ends_initial_events {
                    metadata.set("annotations", json!({ "k8s.io/initial-events-end": "true" }));
                }
                line("BOOKMARK", &presenter.bookmark(metadata))
            }
            Event::Error(refusal) => line("ERROR", &Value::to_bytes(&refusal.to_status())),
        }
    }
}

/// What a watch says before the writes that are yet to come.
fn first_events(
    state: &ClusterState,
    call: &ApiRequest,
    filter: &Filter,
    from: u64,
) -> Result<VecDeque<Event>, StatusError> {
    let resource = &call.resource.id;
    let asked_for_objects = call.query.flag("sendInitialEvents");
    if from > 0 && !asked_for_objects {
        let changes = state.history(resource, from)?;
        return Ok(changes.filter_map(|change| Event::of(change, filter)).collect());
    }
    state.check_reached(from)?;
    let mut events = VecDeque::new();
    if asked_for_objects || call.query.text("sendInitialEvents").is_empty() {
        let objects = state.page(resource, filter, state.version, "", usize::MAX)?;
        events.extend(objects.into_iter().map(Event::Added));
    }
    if asked_for_objects {
        events.push_back(Event::Bookmark { version: state.version, ends_initial_events: true });
    }
    Ok(events)
}

fn line(kind: &str, object: &[u8]) -> Vec<u8> {
    [br#"{"type":""#, kind.as_bytes(), br#"","object":"#, object, b"}\n"].concat()
}

impl fmt::Debug for Watch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Watch").field("queued", &(self.first.len() + self.live.len())).finish()
    }
}
