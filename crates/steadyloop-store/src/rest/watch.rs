//! Watch streams.

use std::fmt;
use std::sync::{Arc, Weak};
use std::task::Poll;
use std::time::{Duration, Instant};

use steadyloop::{Stop, Stopped};

use crate::admission::Converter;
use crate::model::{Value, json};
use crate::rest::Presenter;
use crate::storage::{Storage, Subscription, WatchEvent};

/// The body of a watch: events as lines of JSON, each with its newline.
///
/// It ends at its `timeoutSeconds`, after an `ERROR` event, when its reader falls too far behind,
/// and when the store is dropped.
pub struct Watch {
    events: Subscription,
    presenter: Presenter,
    deadline: Option<Instant>,
    /// The store whose webhook converts the objects, if one does.
    converted_by: Option<Weak<Storage>>,
    has_failed: bool,
}

impl Watch {
    pub(super) fn new(events: Subscription, presenter: Presenter) -> Self {
        let deadline = presenter.timeout.map(|timeout| presenter.clock.deadline(timeout));
        Self { events, presenter, deadline, converted_by: None, has_failed: false }
    }

    pub(crate) fn convert_by(&mut self, storage: &Arc<Storage>) {
        let converter = Converter::to(&self.presenter.resource, storage);
        self.converted_by = converter.map(|_| Arc::downgrade(storage));
    }

    /// Waits for the next line, which is `None` once the watch has ended.
    pub fn next(&mut self, stop: &Stop) -> Result<Option<Vec<u8>>, Stopped> {
        self.wait(stop)?;
        Ok(self.next_line())
    }

    /// Waits for the next event. If it adds or modifies an object, takes it and gives the whole
    /// object unprinted. Anything else is left for [`next`](Self::next).
    #[doc(hidden)]
    pub fn next_tree(&mut self, stop: &Stop) -> Option<Value> {
        if self.converted_by.is_some() {
            return None;
        }
        self.wait(stop).ok()?;
        let is_put = |event: &_| matches!(event, WatchEvent::Object("ADDED" | "MODIFIED", ..));
        let WatchEvent::Object(_, object, ..) = self.events.take_if(is_put)? else { return None };
        Some(self.presenter.resource.to_served(object.value.clone()))
    }

    fn wait(&mut self, stop: &Stop) -> Result<(), Stopped> {
        stop.check()?;
        while !self.is_ready() {
            self.events.wait(stop, self.time_left());
            stop.check()?;
        }
        Ok(())
    }

    fn next_line(&mut self) -> Option<Vec<u8>> {
        if self.has_failed {
            return None;
        }
        let mut event = self.events.take_if(|_| true)?;
        if let (Some(storage), WatchEvent::Object(_, object, _, printed)) =
            (&self.converted_by, &mut event)
        {
            *printed = None;
            let storage: Arc<Storage> = storage.upgrade()?;
            let converter = Converter::to(&self.presenter.resource, &storage)?;
            if let Err(error) = converter.all(std::slice::from_mut(object)) {
                self.has_failed = true;
                event = WatchEvent::Error(Box::new(error));
            }
        }
        Some(self.line(event))
    }

    /// Like [`next`](Self::next), but pending where that would wait.
    pub fn try_next(&mut self) -> Poll<Option<Vec<u8>>> {
        if self.is_ready() { Poll::Ready(self.next_line()) } else { Poll::Pending }
    }

    /// Whether [`next`](Self::next) would return at once, with a line or with the end.
    pub fn is_ready(&mut self) -> bool {
        self.has_failed || self.events.poll().is_ready() || self.time_left() == Some(Duration::ZERO)
    }

    fn time_left(&self) -> Option<Duration> {
        self.deadline.map(|end| end.saturating_duration_since(self.presenter.clock.now()))
    }

    fn line(&self, event: WatchEvent) -> Vec<u8> {
        let (kind, size) = match &event {
            WatchEvent::Object(kind, object, ..) => (*kind, object.size),
            WatchEvent::Bookmark { .. } => ("BOOKMARK", 0),
            WatchEvent::Error(_) => ("ERROR", 0),
        };
        let mut line: Vec<u8> = Vec::with_capacity(size + 32);
        for part in [r#"{"type":""#, kind, r#"","object":"#] {
            line.extend_from_slice(part.as_bytes());
        }
        match event {
            WatchEvent::Object(_, object, version, printed) => {
                let mut value: Value = object.value.clone();
                if object.version != version {
                    value["metadata"].set("resourceVersion", version.to_string());
                }
                self.presenter.object(&value, printed, &mut line);
            }
            WatchEvent::Bookmark { version, ends_initial_events } => {
                let mut metadata = json!({ "resourceVersion": version.to_string() });
                if ends_initial_events {
                    metadata.set("annotations", json!({ "k8s.io/initial-events-end": "true" }));
                }
                self.presenter.envelope("", metadata).print(&mut line);
            }
            WatchEvent::Error(error) => error.to_status().print(&mut line),
        }
        line.extend_from_slice(b"}\n");
        line
    }
}

impl fmt::Debug for Watch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Watch").finish_non_exhaustive()
    }
}
