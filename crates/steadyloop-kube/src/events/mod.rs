//! Events about objects, as `kubectl describe` shows them.
//!
//! - Recording never waits for the server, and what is waiting to be sent has a bound.
//! - Repeats become a count, and many similar messages become one event.
//! - No flood of normal events keeps a warning out.

mod correlator;
mod forgotten;

use std::fmt;
use std::sync::Arc;

use k8s_openapi::api::core::v1::{Event, ObjectReference};
use log::Level;
use parking_lot::Mutex;
use serde_json::json;
use steadyloop::crossbeam_channel::{Receiver, Sender, unbounded};
use steadyloop::{Action, Config, Context, Controller, Sources, source};

use crate::api::{Api, Patch};
use crate::client::Client;
use crate::error::{Error, ErrorKind, Result};
use crate::key::ObjectKey;
use crate::kind::Kind;
use crate::object::{Object, Typed};
use correlator::{AggregateKey, Correlator, Unsent};
use forgotten::ForgottenCheck;

/// After this many tries an event is given up, so that an outage leaves no backlog for ever.
const MAX_ATTEMPTS: u32 = 12;

/// Records events without ever blocking. Cheap to clone.
///
/// It has no thread: it is itself the [`Controller`] that sends its events, so add one clone to
/// the manager. Every event also goes to the log, warnings at `info` and the rest at `debug`.
///
/// ```no_run
/// use steadyloop::{Context, Manager};
/// use steadyloop_kube::k8s_openapi::api::core::v1::Pod;
/// use steadyloop_kube::{Client, Recorder};
///
/// let events = Recorder::new(&Client::infer()?, "backups");
/// let manager = Manager::new().controller(events.clone());
///
/// // In a reconcile of another controller of that manager:
/// # let (cx, pod) = (&Context::background(), Pod::default());
/// events.warning(cx, &pod, "BackupFailed", "the volume is full");
/// # Ok::<(), steadyloop_kube::Error>(())
/// ```
#[derive(Clone)]
pub struct Recorder {
    component: Arc<str>,
    sink: Option<Arc<EventSink>>,
}

struct EventSink {
    events: Api<Event>,
    correlator: Mutex<Correlator>,
    due: (Sender<ObjectKey>, Receiver<ObjectKey>),
    forgotten: ForgottenCheck,
}

impl Recorder {
    /// A recorder that sends events to the server, as coming from `component`.
    pub fn new(client: &Client, component: &str) -> Self {
        let sink = EventSink {
            events: client.api(),
            correlator: Mutex::default(),
            due: unbounded(),
            forgotten: ForgottenCheck::new(component),
        };
        Self { component: component.into(), sink: Some(Arc::new(sink)) }
    }

    /// A recorder that only logs, and need not be added to a manager.
    pub fn log_only(component: &str) -> Self {
        Self { component: component.into(), sink: None }
    }

    /// This recorder under another component's name. The two share one sender.
    #[must_use]
    pub fn named(&self, component: &str) -> Self {
        Self { component: component.into(), sink: self.sink.clone() }
    }

    /// Records a `Normal` event. `reason` is one `CamelCase` word.
    pub fn normal(
        &self,
        cx: &Context,
        about: impl Into<Subject>,
        reason: &str,
        message: impl fmt::Display,
    ) {
        self.record(cx, about.into(), false, reason, message.to_string());
    }

    /// Records a `Warning` event. `reason` is one `CamelCase` word.
    pub fn warning(
        &self,
        cx: &Context,
        about: impl Into<Subject>,
        reason: &str,
        message: impl fmt::Display,
    ) {
        self.record(cx, about.into(), true, reason, message.to_string());
    }

    fn record(&self, cx: &Context, about: Subject, is_warning: bool, reason: &str, text: String) {
        let level = if is_warning { Level::Info } else { Level::Debug };
        let component = self.component.clone();
        log::log!(level, component = &*component; "{} {}: {reason}: {text}", about.kind.name(), about.key);
        let Some(sink) = &self.sink else { return };
        sink.forgotten.recorded(cx.now());
        let aggregate = AggregateKey { about, is_warning, component, reason: reason.to_owned() };
        let due = sink.correlator.lock().record(cx, aggregate, text);
        if let Some(key) = due {
            let _ = sink.due.0.send(key);
        }
    }
}

impl EventSink {
    fn send(&self, cx: &Context, key: &ObjectKey, unsent: &Unsent) -> Result<()> {
        let Unsent { event, may_exist } = unsent;
        if *may_exist {
            let patch = json!({
                "count": event.count,
                "lastTimestamp": event.last_timestamp,
                "message": event.message,
            });
            match self.events.patch(cx, key, Patch::Merge(patch)) {
                // The Event's TTL ran out, or the earlier create was not stored. Create it below.
                Err(error) if error.is_not_found() => {}
                other => return other.map(drop),
            }
        }
        self.events.create(cx, event).map(drop)
    }
}

impl Controller for Recorder {
    type Key = ObjectKey;
    type Error = Error;

    fn sources(&self) -> Sources<'_, ObjectKey> {
        let Some(sink) = &self.sink else { return Sources::new() };
        sink.forgotten.manager_started();
        Sources::new().with(source::channel(sink.due.1.clone()))
    }

    fn config(&self) -> Config {
        Config::new().on_every_replica()
    }

    fn reconcile(&self, key: &ObjectKey, cx: &Context) -> Result<Action> {
        let Some(sink) = &self.sink else { return Ok(Action::Done) };
        let Some(unsent) = sink.correlator.lock().begin_send(key) else { return Ok(Action::Done) };
        if let Err(error) = sink.send(cx, key, &unsent) {
            let is_final = matches!(
                error.kind(),
                ErrorKind::Forbidden | ErrorKind::Invalid | ErrorKind::NotFound
            );
            if !is_final && cx.attempt() < MAX_ATTEMPTS {
                return Err(error);
            }
            // The server routinely rejects events in a terminating namespace.
            let is_routine = error.is_not_found() || error.message().contains("being terminated");
            let level = if is_routine { Level::Debug } else { Level::Warn };
            log::log!(level, "dropped an event: {error}");
        }
        if sink.correlator.lock().finish_send(key, &unsent) {
            let _ = sink.due.0.send(key.clone());
        }
        Ok(Action::Done)
    }
}

impl fmt::Debug for Recorder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Recorder").field("component", &self.component).finish_non_exhaustive()
    }
}

/// The object that an event is about. A reference to any [`Typed`] object converts into one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Subject {
    kind: Kind,
    key: ObjectKey,
    uid: String,
}

impl Subject {
    /// For an object of which you have only the key, or whose kind is known only at run time.
    pub fn new(kind: &Kind, key: &ObjectKey, uid: &str) -> Self {
        Self { kind: kind.clone(), key: key.clone(), uid: uid.to_owned() }
    }

    fn reference(&self) -> ObjectReference {
        let unless_empty = |text: &str| (!text.is_empty()).then(|| text.to_owned());
        ObjectReference {
            api_version: unless_empty(self.kind.api_version()),
            kind: unless_empty(self.kind.name()),
            namespace: unless_empty(self.key.namespace()),
            name: unless_empty(self.key.name()),
            uid: unless_empty(&self.uid),
            ..ObjectReference::default()
        }
    }
}

impl<K: Typed> From<&K> for Subject {
    fn from(object: &K) -> Self {
        Self { kind: K::served_as(), key: Object::key(object), uid: object.uid().to_owned() }
    }
}
